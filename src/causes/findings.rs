//! The diagnosis of a run: a verdict, and findings with all that a reader needs to act on them.

use std::collections::BTreeMap;

use super::path::largest_first;
use super::ranking::{Ranking, Related, Trial};
use super::rule::{Advice, Loss, LossKind};
use super::sites::SiteId;
use super::{Analysis, Cause, CriticalPath, verdict};
use crate::graph::Dependency;
use crate::trace::{CallId, Frame, Id, Interval, Ns, OpId, RangeKind};

#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    pub verdict: String,
    /// The replay with nothing fixed.
    pub replay_ns: Ns,
    /// How much of that comes from recorded stalls, not from the model.
    pub unmodelled_ns: Ns,
    /// Best first.
    pub findings: Vec<Finding>,
    pub path: CriticalPath,
    /// What keeps streams from overlapping, where no fix can change it.
    pub limit: Option<String>,
    /// Where the steady state begins, if start-up takes most of the span.
    pub steady_from: Option<Ns>,
    /// The causes that this trace cannot show in full, and why.
    pub not_checked: Vec<(Cause, &'static str)>,
}

#[derive(Clone, Debug)]
pub struct Finding {
    /// More than one if they hide each other.
    pub causes: Vec<Cause>,
    pub lost_ns: Ns,
    pub gain_ns: Ns,
    /// `None` for a cause that has no fix.
    pub predicted_ns: Option<Ns>,
    /// For a finding at one of several sites: the span with the same fix at all of them.
    pub everywhere_ns: Option<Ns>,
    /// One for each cause.
    pub parts: Vec<Part>,
    pub related: Vec<Related>,
    /// Set if the cause has findings at other sites too, and the gain is this site's alone.
    pub(super) only_site: Option<SiteId>,
}

impl Finding {
    /// The first line to change.
    pub fn site(&self) -> Option<&Frame> {
        self.parts.iter().flat_map(|part| &part.sites).next()
    }

    pub fn is_for_one_site(&self) -> bool {
        self.only_site.is_some()
    }
}

#[derive(Clone, Debug)]
pub struct Part {
    pub cause: Cause,
    /// The lines to change, the costliest first.
    pub sites: Vec<Frame>,
    /// The function that is to blame, and how many of its calls.
    pub function: Option<String>,
    pub count: usize,
    /// Those calls account for less than half of the cause's time.
    pub is_one_of_many: bool,
    /// The time is lost before that call, not in it.
    pub precedes_call: bool,
    pub instance: Instance,
    pub fix: String,
    /// Completes "if …".
    pub assumes: String,
}

/// The worst case of a finding.
#[derive(Clone, Debug)]
pub struct Instance {
    pub interval: Interval,
    pub call: Option<CallId>,
    pub op: Option<OpId>,
    pub text: String,
    /// The framework's operator and the innermost annotation around the call.
    pub operator: Option<String>,
    pub range: Option<String>,
    /// Timing suggests this wait; the trace does not record it.
    pub is_inferred: bool,
    /// A thread waited for the GPU.
    pub is_host_wait: bool,
}

impl Analysis<'_> {
    pub fn diagnosis(&self) -> Diagnosis {
        self.diagnosis_along(self.critical_path())
    }

    /// For a caller that has the critical path already.
    pub fn diagnosis_along(&self, path: CriticalPath) -> Diagnosis {
        let (trace, span) = (self.trace(), self.scope().span_ns());
        if self.scope().ops(trace).next().is_none() {
            let verdict = "Nothing to diagnose: there is no GPU work to explain.".into();
            return Diagnosis { verdict, replay_ns: self.whatif(&[]), ..Diagnosis::default() };
        }

        let Ranking { replay_ns, unmodelled_ns, trials, .. } = Ranking::new(self, &path);
        let beyond_fixing =
            path.causes().into_iter().filter(|&(c, lost)| !c.has_fix() && lost >= span / 20);
        let beyond_fixing = beyond_fixing.map(|(cause, _)| Trial {
            causes: vec![cause],
            site: None,
            predicted_ns: span,
            everywhere_ns: None,
            related: Vec::new(),
        });
        let trials =
            trials.into_iter().filter(|trial| trial.predicted_ns < span).chain(beyond_fixing);
        let findings = Vec::from_iter(trials.filter_map(|trial| self.finding(trial, &path)));
        let blind_spot = |cause: Cause| Some((cause, self.blind_spot(cause)?));
        let not_checked = Cause::ALL.into_iter().filter_map(blind_spot).collect();
        let verdict = verdict::verdict(self, &findings, &path);
        let limit = verdict::limit(self, &findings, &path);
        let ops_from =
            |time: Ns| self.scope().ops(trace).filter(|(_, op)| op.start >= time).count();
        let start_up = path
            .start_up()
            .filter(|&(time, end)| 2 * time > span && 2 * ops_from(end) > ops_from(Ns::MIN));
        let steady_from = start_up.map(|(_, end)| end);
        Diagnosis {
            verdict,
            replay_ns,
            unmodelled_ns,
            findings,
            path,
            limit,
            steady_from,
            not_checked,
        }
    }

    /// Why the trace cannot show a cause, or not all of it.
    pub fn blind_spot(&self, cause: Cause) -> Option<&'static str> {
        (cause.rule().blind_spot)(&self.case)
    }

    /// What a prediction for each of these causes takes for granted, where the trace has it.
    pub fn assumptions(&self, causes: &[Cause]) -> Vec<(Cause, Option<String>)> {
        let assumes = |cause: Cause| {
            let loss = self.any_loss(cause).filter(|_| cause.has_fix())?;
            Some((cause.rule().advice)(&self.case, &loss).assumes)
        };
        causes.iter().map(|&cause| (cause, assumes(cause))).collect()
    }

    fn finding(&self, trial: Trial, path: &CriticalPath) -> Option<Finding> {
        let Trial { causes, site, predicted_ns, everywhere_ns, related } = trial;
        let at_sites = |cause: Cause| {
            let all = path.by_site.iter();
            all.filter(move |((other, at), _)| *other == cause && (site.is_none() || *at == site))
        };
        let part = |&cause: &Cause| {
            let lost = largest_first(at_sites(cause).map(|((_, site), (lost, _))| (*site, *lost)));
            let worst = lost.first().map(|&(site, _)| path.by_site[&(cause, site)].1);
            let notable = lost.iter().filter(|(_, time)| 10 * time >= lost[0].1).take(3);
            let sites = Vec::from_iter(notable.filter_map(|&(site, _)| site));
            Some(self.part(worst.or_else(|| self.any_loss(cause))?, sites, site))
        };
        let parts = Vec::from_iter(causes.iter().filter_map(part));
        (!parts.is_empty()).then(|| Finding {
            lost_ns: causes
                .iter()
                .flat_map(|&cause| at_sites(cause))
                .map(|(_, (lost, _))| lost)
                .sum(),
            gain_ns: self.scope().span_ns() - predicted_ns,
            predicted_ns: causes[0].has_fix().then_some(predicted_ns),
            everywhere_ns,
            causes,
            parts,
            related,
            only_site: site,
        })
    }

    fn any_loss(&self, cause: Cause) -> Option<Loss> {
        let mut worst = None::<Loss>;
        self.labels.losses(&self.case, cause, |loss| {
            if worst.is_none_or(|worst| loss.interval.duration() > worst.interval.duration()) {
                worst = Some(loss);
            }
        });
        worst
    }

    fn part(&self, worst: Loss, mut sites: Vec<SiteId>, only_site: Option<SiteId>) -> Part {
        let (trace, case) = (self.trace(), &self.case);
        let (worst, count, is_most) = self.typical(worst, only_site);
        let call = case.culprit_of(&worst);
        if sites.is_empty() {
            sites.extend(call.and_then(|call| self.sites.of(call)));
        }
        let Advice { fix, assumes } = (worst.cause.rule().advice)(case, &worst);
        Part {
            cause: worst.cause,
            sites: sites.into_iter().map(|site| *self.sites.frame(site)).collect(),
            function: call.map(|call| trace.api(call).name.clone()),
            count,
            is_one_of_many: !is_most && worst.cause == Cause::HostWork,
            precedes_call: matches!(worst.kind, LossKind::Gap(edge) if matches!(case.graph.edge(edge).kind, Dependency::Pause | Dependency::Handoff)),
            instance: Instance {
                interval: worst.interval,
                call,
                op: case.graph.op(worst.node),
                text: self.narrate(&worst),
                operator: call.and_then(|call| self.surrounding(call, RangeKind::Operator)),
                range: call.and_then(|call| self.surrounding(call, RangeKind::Annotation)),
                is_inferred: self.is_inferred(&worst),
                is_host_wait: matches!(worst.kind, LossKind::Held(edge) if case.graph.edge(edge).kind == Dependency::HostWait),
            },
            fix,
            assumes,
        }
    }

    /// The worst loss, the number of calls of its function that lost time, and whether they lost
    /// most of it. If another function loses several times as much, it is the one to tell of.
    fn typical(&self, worst: Loss, only_site: Option<SiteId>) -> (Loss, usize, bool) {
        let (trace, case) = (self.trace(), &self.case);
        let api = |loss: &Loss| case.culprit_of(loss).map(|call| trace.calls[call].api);
        let mut seen = vec![false; trace.calls.len()];
        let mut functions = BTreeMap::from([(api(&worst), (0, 0, worst))]);
        self.labels.losses(case, worst.cause, |loss| {
            let culprit = case.culprit_of(&loss);
            if only_site.is_none() || culprit.and_then(|call| self.sites.of(call)) == only_site {
                let (time, count, longest) = functions.entry(api(&loss)).or_insert((0, 0, loss));
                *time += loss.interval.duration();
                *count += usize::from(
                    culprit.is_none_or(|call| !std::mem::replace(&mut seen[call.index()], true)),
                );
                if loss.interval.duration() > longest.interval.duration() {
                    *longest = loss;
                }
            }
        });
        let (own_time, own_count, _) = functions[&api(&worst)];
        let total: Ns = functions.values().map(|(time, ..)| time).sum();
        // Calls and pauses off the critical path cost nothing, however many there are.
        let is_stall = worst.kind == LossKind::Stall;
        match functions.into_values().max_by_key(|(time, ..)| *time) {
            Some((time, count, longest)) if is_stall && time > 3 * own_time => {
                (longest, count, 2 * time >= total)
            }
            _ => (worst, own_count.max(1), 2 * own_time >= total),
        }
    }

    /// The outermost operator, which is the one that the user called, or the innermost annotation.
    fn surrounding(&self, call: CallId, kind: RangeKind) -> Option<String> {
        let (trace, call) = (self.trace(), &self.trace().calls[call]);
        let begun =
            &trace.ranges[..trace.ranges.partition_point(|range| range.start <= call.start)];
        let mut around =
            begun.iter().filter(|r| r.kind == kind && r.thread == call.thread && r.end >= call.end);
        let range = if kind == RangeKind::Operator { around.next() } else { around.next_back() };
        let name = &*trace.texts[range?.name];
        (self.scope().filter.range.as_deref() != Some(name)).then(|| name.to_owned())
    }
}
