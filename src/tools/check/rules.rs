//! Applies each rule to a trace.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use super::completeness::{emptiness, losses};
use super::config::{BLOCKING_ASYNC, MAX_IDLE, MIN_OVERLAP};
use super::exceptions::Exceptions;
use super::offences::{self, Offence};
use super::{Denied, Grounds, Judgement, Lack, Limit, OffendingSite, Rules, Ruling, Status};
use crate::analysis::Analysis;
use crate::analysis::attribution::occurrences::Occurrence;
use crate::analysis::cause::Cause;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::analysis::findings::part::Instance;
use crate::analysis::findings::tail::RequestTimes;
use crate::analysis::headroom::HeadroomKind;
use crate::analysis::rounds::Rounds;
use crate::analysis::stats::{self, DeviceUsage, HostIndex, Lane, Usage};
use crate::plumbing::ratio::Ratio;
use crate::tools::diff::{Basis, Diff, DiffSide};
use crate::trace::{IdVec, Ns, Scope, Trace, Work};

/// Just above the 3% by which `diff` takes two runs of one program to differ.
const DEFAULT_TOLERANCE: Limit = Limit::Percent(5.0);

/// The difference from a baseline does not outlive this call, so `tell` is asked what to keep of it.
pub fn judge(
    trace: &Trace,
    scope: &Scope,
    rules: &Rules,
    baseline: Option<(&Trace, &Scope)>,
    tell: fn(&Diff) -> String,
) -> Judgement {
    let (rounds, whole) = (Rounds::find(trace, scope), scope);
    let narrowed = rules.steady.then(|| whole.within(rounds.steady));
    let scope = narrowed.as_ref().unwrap_or(whole);
    let analysis = &Analysis::of_rounds(trace, scope, rounds, None);
    let (host, exceptions) = (HostIndex::new(trace), Exceptions::new(analysis, &rules.allow));
    let judge =
        Judge { trace, scope, rules, analysis, host, exceptions, diagnosis: OnceCell::new() };
    let mut rulings = judge.denials();
    if rules.deny_blocking_async {
        rulings.push(judge.blocking_async());
    }
    let about_calls = if emptiness(trace, scope).is_some() { 0 } else { rulings.len() };
    rulings.extend(rules.max_idle.map(|limit| judge.max_idle(limit)));
    rulings.extend(rules.min_overlap.map(|limit| judge.min_overlap(limit)));
    rulings.extend(rules.max_p99.map(|limit| judge.max_p99(limit)));
    rulings.extend(baseline.map(|(trace, scope)| judge.baseline((trace, scope), whole, tell)));

    // A call that held work up did so whatever else is missing; a figure may be wrong either way.
    if let Some(grounds) = judge.lack(trace, scope, false) {
        for (at, ruling) in rulings.iter_mut().enumerate() {
            if at >= about_calls || ruling.status != Status::Failed {
                *ruling = undecided(&ruling.rule, grounds.clone());
            }
        }
    }
    let allowed = if rules.allow_incomplete { losses(trace, scope) } else { Vec::new() };
    let is_all = scope.span.hull() == whole.span.hull();
    Judgement {
        rulings,
        steady: rules.steady.then(|| (analysis.rounds().clone(), is_all)),
        unused: judge.exceptions.unused(),
        allowed,
    }
}

struct Judge<'a> {
    trace: &'a Trace,
    scope: &'a Scope,
    rules: &'a Rules,
    analysis: &'a Analysis<'a>,
    host: HostIndex<'a>,
    exceptions: Exceptions<'a>,
    diagnosis: OnceCell<Diagnosis>,
}

impl Judge<'_> {
    fn lack(&self, trace: &Trace, scope: &Scope, is_baseline: bool) -> Option<Grounds> {
        let lacks: Vec<Lack> = match emptiness(trace, scope) {
            None if !self.rules.allow_incomplete => losses(trace, scope),
            lack => lack.into_iter().collect(),
        };
        (!lacks.is_empty()).then_some(Grounds::Incomplete { is_baseline, lacks })
    }

    fn denials(&self) -> Vec<Ruling> {
        let deny = |(cause, offences): (Cause, Vec<Offence>)| {
            let (places, excuses) = self.unexcused(cause.name(), offences.into_iter());
            let rule = format!("deny {cause}");
            if let Some(slight) = self.if_slight(&rule, &places) {
                return slight;
            }
            // The other causes are inferred from timing where their records are missing.
            let needs_records = matches!(cause, Cause::LegacyStream | Cause::UnifiedMemory);
            let grounds = match (count(&places), self.analysis.blind_spot(cause)) {
                (0, Some(limit)) if needs_records && !self.rules.allow_incomplete => {
                    return undecided(&rule, Grounds::Unseen(limit));
                }
                (0, blind_spot) => Grounds::Absent { excuses, blind_spot },
                _ => Grounds::Present { excuses, cause },
            };
            ruling(&rule, places.is_empty(), grounds, || places)
        };
        let (mut causes, mut headroom) = (Vec::new(), Vec::new());
        for &denied in &self.rules.deny {
            match denied {
                Denied::Cause(cause) => causes.push(cause),
                Denied::Headroom(kind) => headroom.push(self.deny_headroom(kind)),
            }
        }
        self.offences_of(causes.into_iter()).map(deny).chain(headroom).collect()
    }

    /// The kernels decide, and not what a replay gains, since a test's host is often slower than
    /// the real one's.
    fn deny_headroom(&self, kind: HeadroomKind) -> Ruling {
        let found = self.analysis.opportunities().iter().filter(|found| found.waste.kind() == kind);
        let ops = BTreeSet::from_iter(found.flat_map(|found| found.ops()));
        let offences = ops.into_iter().map(|id| {
            let op = &self.trace.ops[id];
            Offence {
                call: op.call,
                op: Some(id),
                host_line: None,
                at: op.start,
                ns: op.duration(),
            }
        });
        let (places, excuses) = self.unexcused(kind.name(), offences);
        let rule = format!("deny {}", kind.name());
        if let Some(slight) = self.if_slight(&rule, &places) {
            return slight;
        }
        let mut works = self.scope.ops(self.trace).map(|(id, _)| self.trace.work(id));
        let has_graphs = works.any(|work| matches!(work, Work::Graph { .. }));
        let blind_spot = has_graphs.then_some("graphs were recorded without their kernels");
        let grounds = match (&places[..], blind_spot) {
            ([], Some(why)) if !self.rules.allow_incomplete => {
                return undecided(&rule, Grounds::Unseen(why));
            }
            ([], Some(_)) => Grounds::Absent { excuses, blind_spot },
            ([], None) => Grounds::NoHeadroom { excuses },
            _ => Grounds::Headroom { excuses, kind },
        };
        ruling(&rule, places.is_empty(), grounds, || places)
    }

    fn if_slight(&self, rule: &str, places: &[OffendingSite]) -> Option<Ruling> {
        let total = places.iter().map(|place| place.total_ns).fold(0, Ns::saturating_add);
        let is_slight = |limit: &Limit| total > 0 && total < limit.of(self.scope.span_ns());
        let limit = self.rules.ignore_below.filter(is_slight)?;
        Some(ruling(rule, true, Grounds::Slight(total, limit), Vec::new))
    }

    fn blocking_async(&self) -> Ruling {
        let mut first_ops: IdVec<_, _> = self.trace.calls.ids().map(|_| None).collect();
        for (id, op) in self.trace.ops.entries().rev() {
            if let Some(call) = op.call {
                first_ops[call] = Some(id);
            }
        }
        let offences = self.analysis.blocking_async_calls().into_iter().map(|id| {
            let call = &self.trace.calls[id];
            let (at, ns) = (call.start, call.duration());
            Offence { call: Some(id), op: first_ops[id], host_line: None, at, ns }
        });
        let (places, excuses) = self.unexcused(BLOCKING_ASYNC, offences);
        let grounds = Grounds::Blocking { excuses, calls: count(&places) };
        ruling("deny-blocking-async", places.is_empty(), grounds, || places)
    }

    fn max_idle(&self, limit: Limit) -> Ruling {
        let scope = self.exceptions.narrow(MAX_IDLE, self.scope);
        let (usage, observed) = (Usage::new(self.trace, &scope), scope.observed(self.trace));
        let Some(gpu) = in_use(&usage).max_by_key(|gpu| gpu.idle_ns) else {
            return undecided(MAX_IDLE, Grounds::AllExcused);
        };
        let (time, of) = (gpu.idle_ns, gpu.busy_ns + gpu.idle_ns);
        let grounds = Grounds::Idle { gpu: gpu.id, time, of, limit };
        ruling(MAX_IDLE, time <= limit.of(of), grounds, || {
            let gaps = stats::gaps(self.trace, &scope, &observed, false);
            let offences = gaps.filter(|gap| gap.lane == Lane::Device(gpu.id)).map(|gap| {
                let op = gap.after.filter(|&op| scope.contains_op(&self.trace.ops[op]));
                let call = op.or(gap.before).and_then(|op| self.trace.ops[op].call);
                let (at, ns) = (gap.time.start, gap.time.duration());
                (op.is_some(), Offence { call, op: op.or(gap.before), host_line: None, at, ns })
            });
            let (inner, last): (Vec<_>, Vec<_>) = offences.partition(|(is_ended, _)| *is_ended);
            let places = |gaps: Vec<(bool, Offence)>, about| {
                self.places(gaps.into_iter().map(|gap| gap.1), Some(about))
            };
            let mut places = [places(inner, "idle before"), places(last, "idle after")].concat();
            places.sort_by_key(|place| -place.total_ns);
            places
        })
    }

    fn min_overlap(&self, limit: Limit) -> Ruling {
        let usage = Usage::new(self.trace, &self.exceptions.narrow(MIN_OVERLAP, self.scope));
        let margin = |gpu: &&DeviceUsage| gpu.concurrency.overlap_ns() - limit.of(gpu.busy_ns);
        let Some(gpu) = in_use(&usage).min_by_key(margin) else {
            return undecided(MIN_OVERLAP, Grounds::AllExcused);
        };
        let (time, of) = (gpu.concurrency.overlap_ns(), gpu.busy_ns);
        let grounds = Grounds::Overlap { gpu: gpu.id, time, of, limit };
        ruling(MIN_OVERLAP, margin(&gpu) >= 0, grounds, || self.places_of_first_finding())
    }

    fn max_p99(&self, limit: Limit) -> Ruling {
        const RULE: &str = "max-p99";
        let Some(RequestTimes { p50_ns, p99_ns, .. }) = self.diagnosis().requests else {
            return undecided(RULE, Grounds::Unseen("no requests were found"));
        };
        let grounds = Grounds::Tail { p50_ns, p99_ns, limit };
        ruling(RULE, p99_ns <= limit.of(p50_ns), grounds, || self.places_of_first_finding())
    }

    fn places_of_first_finding(&self) -> Vec<OffendingSite> {
        self.places_of(self.diagnosis().findings.iter().take(1).flat_map(|it| it.causes.clone()))
    }

    /// `own` is this run's scope before any narrowing.
    fn baseline(
        &self,
        (trace, scope): (&Trace, &Scope),
        own: &Scope,
        tell: fn(&Diff) -> String,
    ) -> Ruling {
        const RULE: &str = "baseline";
        if let Some(grounds) = self.lack(trace, scope, true) {
            return undecided(RULE, grounds);
        }
        let runs = [(trace, scope), (self.trace, own)];
        let rounds = [Rounds::find(trace, scope), self.analysis.rounds().clone()];
        let basis = Basis::new(runs, rounds, self.rules.steady);
        let is_analysed = basis.scopes[1] == *self.scope;
        let now = if is_analysed { DiffSide::new(self.analysis) } else { basis.run(1, self.trace) };
        let before = basis.run(0, trace);
        let diff = Diff::new([&before, &now], &basis);
        if diff.doubt().is_some() {
            return undecided(RULE, Grounds::Unlike(tell(&diff)));
        }
        let ([a, b], tolerance) = (diff.spans(), self.rules.tolerance.unwrap_or(DEFAULT_TOLERANCE));
        let grounds = Grounds::Baseline(tell(&diff), tolerance);
        ruling(RULE, b - a <= tolerance.of(a), grounds, || self.places_of(diff.blamed()))
    }

    fn diagnosis(&self) -> &Diagnosis {
        self.diagnosis.get_or_init(|| self.analysis.diagnosis())
    }

    fn offences_of(
        &self,
        causes: impl Iterator<Item = Cause>,
    ) -> impl Iterator<Item = (Cause, Vec<Offence>)> {
        let causes = Vec::from_iter(causes);
        let found = if causes.is_empty() { Vec::new() } else { self.analysis.occurrences(&causes) };
        causes.into_iter().zip(found).map(|(cause, found)| (cause, self.offences(cause, found)))
    }

    /// A cause whose delays are each too short to count is caught by what they add up to.
    fn offences(&self, cause: Cause, occurrences: Vec<Occurrence>) -> Vec<Offence> {
        let mut offences = Vec::from_iter(occurrences.into_iter().map(|it| Offence {
            call: it.call,
            op: it.op,
            host_line: it.host_line,
            at: it.interval.start,
            ns: it.interval.duration(),
        }));
        // The wait that ends the warm-up returns just after the steps have begun, so an offence
        // counts only if most of it lies in them.
        if self.rules.steady {
            let from = self.scope.span.hull().start;
            offences.retain(|offence| !Ratio::HALF.is_reached(from - offence.at, offence.ns));
        }
        // One call can hold up several things at once, so only its longest offence counts.
        offences.sort_by_key(|offence| (offence.call, -offence.ns));
        offences.dedup_by(|next, kept| next.call.is_some() && next.call == kept.call);
        if offences.is_empty() && self.analysis.has_seen(cause) {
            let findings =
                self.diagnosis().findings.iter().filter(|finding| finding.causes == [cause]);
            offences.extend(findings.filter_map(|finding| {
                let Instance { call, op, interval, .. } = finding.parts.first()?.instance;
                Some(Offence { call, op, host_line: None, at: interval.start, ns: finding.lost_ns })
            }));
        }
        offences
    }

    fn places(
        &self,
        offences: impl Iterator<Item = Offence>,
        about: Option<&'static str>,
    ) -> Vec<OffendingSite> {
        offences::group(self.analysis, &self.host, offences, about)
    }

    /// Where the causes behind a broken limit are.
    fn places_of(&self, causes: impl Iterator<Item = Cause>) -> Vec<OffendingSite> {
        let places =
            |(cause, all): (Cause, Vec<_>)| self.places(all.into_iter(), Some(cause.name()));
        self.offences_of(causes).flat_map(places).collect()
    }

    /// The places that no exception covers, and whether any offence was excused.
    fn unexcused(
        &self,
        rule: &str,
        offences: impl Iterator<Item = Offence>,
    ) -> (Vec<OffendingSite>, bool) {
        let mut has_excused = false;
        let rest = offences.filter(|it| {
            let is_excused = self.exceptions.excuse(rule, it);
            has_excused |= is_excused;
            !is_excused
        });
        (self.places(rest, None), has_excused)
    }
}

fn in_use(usage: &Usage) -> impl Iterator<Item = &DeviceUsage> {
    usage.devices.iter().filter(|gpu| gpu.counts.total() > 0)
}

fn ruling(
    rule: &str,
    is_kept: bool,
    grounds: Grounds,
    places: impl FnOnce() -> Vec<OffendingSite>,
) -> Ruling {
    let (status, places) =
        if is_kept { (Status::Passed, Vec::new()) } else { (Status::Failed, places()) };
    Ruling { rule: rule.into(), status, grounds, places }
}

fn undecided(rule: &str, grounds: Grounds) -> Ruling {
    Ruling { rule: rule.into(), status: Status::Undecided, grounds, places: Vec::new() }
}

fn count(places: &[OffendingSite]) -> u64 {
    places.iter().map(|place| place.count).sum()
}
