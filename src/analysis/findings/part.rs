//! One cause's part in a finding: where it is, its worst case, and what to do.

use std::collections::BTreeMap;

use crate::analysis::attribution::analysis::Analysis;
use crate::analysis::attribution::census::{Functions, Losses, Witness};
use crate::analysis::attribution::incident::{Actor, Incident};
use crate::analysis::attribution::path::{CriticalPath, largest_first};
use crate::analysis::attribution::piece::Piece;
use crate::analysis::cause::Cause;
use crate::analysis::causes::launch_bound;
use crate::analysis::causes::reasons::{self, Evidence};
use crate::analysis::causes::rule::Advice;
use crate::analysis::evidence::blame::{Blame, Tally, Target};
use crate::analysis::evidence::host::{self, Sign};
use crate::analysis::evidence::loss::{LossKind, Pause};
use crate::analysis::evidence::sites::SiteId;
use crate::analysis::graph::Dependency;
use crate::analysis::prediction::gain::Edit;
use crate::analysis::prediction::replays::Replays;
use crate::analysis::reason::Reason;
use crate::trace::{CallId, CallKind, Frame, Interval, Ns, OpId, RangeKind, StackId, ThreadId};

#[derive(Clone, Debug)]
pub struct Part {
    pub cause: Cause,
    /// What the host was doing for most of the time.
    pub reason: Option<Reason>,
    /// A clause that says what goes wrong.
    pub summary: &'static str,
    /// The lines to change, the costliest first.
    pub sites: Vec<Frame>,
    /// Most of the first line's time was put down to it by a neighbouring call's stack.
    pub is_borrowed: bool,
    /// The functions under those lines, with their shares of the time.
    pub under: Vec<(String, f64)>,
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
    /// In a finding of several causes: what this one's fix gains without the others.
    pub alone: Option<crate::analysis::prediction::gain::Gain>,
}

/// The worst case of a finding.
#[derive(Clone, Debug)]
pub struct Instance {
    pub interval: Interval,
    pub call: Option<CallId>,
    pub op: Option<OpId>,
    pub subject: Actor,
    pub incident: Incident,
    /// The framework's operator and the innermost annotation around the call.
    pub operator: Option<String>,
    pub range: Option<String>,
    /// Timing suggests this wait; the trace does not record it.
    pub is_inferred: bool,
    /// A thread waited for the GPU.
    pub is_host_wait: bool,
}

/// A cause's tallies at a target.
pub type Tallies<'p> = Vec<(Blame, &'p Tally)>;

impl CriticalPath {
    pub fn tallies(&self, cause: Cause, target: Target) -> Tallies<'_> {
        let own =
            self.by_blame.iter().filter(|(blame, _)| blame.cause == cause && blame.is_at(target));
        let mut tallies = Vec::from_iter(own.map(|(blame, tally)| (*blame, tally)));
        tallies.sort_by_key(|(blame, tally)| (-tally.time, *blame));
        tallies
    }
}

fn totals<K: Ord + Copy>(times: impl Iterator<Item = (K, Ns)>) -> Vec<(K, Ns)> {
    let mut totals = BTreeMap::new();
    times.for_each(|(key, time)| *totals.entry(key).or_default() += time);
    largest_first(totals.into_iter())
}

/// Where a cause's time on a path goes, and the loss that stands for it.
struct Account<'p> {
    cause: Cause,
    target: Target,
    /// Those of the reason, if there is one.
    tallies: Tallies<'p>,
    reason: Option<Reason>,
    sites: Vec<SiteId>,
    /// The tally of the first line.
    first: Option<&'p Tally>,
    typical: Typical,
    /// The time that the fix would leave of the path.
    left: Ns,
}

struct Typical {
    worst: Witness,
    /// How many calls of its function lost time, and whether they lost most of it.
    count: usize,
    is_most: bool,
}

impl Analysis<'_> {
    /// `left` is the time that the fix would leave of the path.
    pub fn part(
        &self,
        replays: &Replays,
        edit @ (cause, target): Edit,
        mut tallies: Tallies,
        left: Ns,
    ) -> Option<Part> {
        let functions = Some(replays.functions(edit)).filter(|_| !replays.has_guessed())?;
        let all: Ns = tallies.iter().map(|(_, tally)| tally.time).sum();
        let reasons = totals(tallies.iter().map(|(blame, tally)| (blame.task.reason, tally.time)));
        let reason = reasons.first().filter(|(_, time)| 2 * time >= all).and_then(|it| it.0);
        tallies.retain(|(blame, _)| reason.is_none() || blame.task.reason == reason);
        let by_site = totals(tallies.iter().map(|(blame, tally)| (blame.site, tally.time)));
        let notable = by_site.iter().filter(|(_, time)| 10 * time >= by_site[0].1).take(3);
        let sites = Vec::from_iter(notable.filter_map(|&(site, _)| site));
        let first = tallies.iter().find(|(blame, _)| blame.site == sites.first().copied());
        let first = first.or(tallies.first()).map(|(_, tally)| *tally);
        let worst = first.map(|it| it.worst).or(self.survey().census.longest[cause as usize])?;
        let typical = self.typical(worst, functions);
        let account = Account { cause, target, tallies, reason, sites, first, typical, left };
        Some(self.in_piece(account.typical.worst.piece, |piece| piece.part(account)))
    }

    /// If another function loses several times as much as that of the worst loss, it is the one to
    /// tell of.
    fn typical(&self, worst: Witness, Functions(mut functions): Functions) -> Typical {
        let (own_time, own_count) =
            functions.get(&worst.api).map_or((0, 0), |it| (it.time, it.count));
        let total: Ns = functions.values().map(|it| it.time).sum();
        // Calls and pauses off the critical path cost nothing, however many there are.
        let is_stall = worst.loss.kind == LossKind::Stall;
        // Any call may be the slowest among a step's launches, but the finding is about those.
        // Likewise the longest gap may be before a copy, but a graph closes those between kernels.
        let is_pace = matches!(worst.loss.cause, Cause::LaunchBound | Cause::Dispatch);
        let sets_pace = |kind: CallKind| match worst.loss.cause {
            Cause::Dispatch => kind == CallKind::Launch,
            _ => kind.submits(),
        };
        let apis = &self.trace().apis;
        functions.retain(|api, _| !is_pace || api.is_some_and(|id| sets_pace(apis[id].kind)));
        match functions.into_values().max_by_key(|it| it.time) {
            Some(Losses { time, count, longest })
                if is_stall && time > 3 * own_time || is_pace && longest.api != worst.api =>
            {
                Typical { worst: longest, count, is_most: 2 * time >= total }
            }
            _ => Typical { worst, count: own_count.max(1), is_most: 2 * own_time >= total },
        }
    }
}

impl Piece<'_> {
    /// This is the piece of the account's typical loss.
    fn part(&self, account: Account) -> Part {
        let Account { cause, target, tallies, reason, mut sites, first, typical, left } = account;
        let Typical { worst: Witness { loss: worst, .. }, count, is_most } = typical;
        let (trace, case, graph) = (self.case.trace, &self.case, &self.case.graph);
        let lost: Ns = tallies.iter().map(|(_, tally)| tally.time).sum();
        let call = case.culprit_of(&worst);
        if sites.is_empty() {
            sites.extend(case.site_of(worst.node, worst.kind));
        }
        let mostly = |sign| 2 * tallies.iter().map(|(_, it)| it.time_with(sign)).sum::<Ns>() > lost;
        let evidence = Evidence { mostly: &mostly, ratio: lost as f64 / left.max(1) as f64 };
        let is_own_loop = cause == Cause::LaunchBound && matches!(target, Target::Site(_));
        let Advice { fix, assumes, summary } = match reason {
            Some(reason) => {
                let (summary, advice) = reasons::advise(case, reason, &evidence);
                advice.summarised(summary)
            }
            None if is_own_loop && !mostly(Sign::Model) && !mostly(Sign::Backward) => {
                launch_bound::advise_on_loop(mostly(Sign::Optimizer))
            }
            None => (cause.rule().advice)(case, &worst),
        };
        let pause = case.pause_in(&worst);
        let has_own_line = reason.is_some() && !sites.is_empty();
        // A range in which the thread paused says more than one around the next call.
        let moment = call.map(|call| (trace.calls[call].thread, trace.calls[call].interval()));
        let middle =
            pause.filter(|_| cause == Cause::HostWork).map(|Pause { thread, interval }| {
                let quarter = interval.duration() / 4;
                (thread, Interval::new(interval.start + quarter, interval.end - quarter))
            });
        let around = |at: Option<_>, kind| {
            at.and_then(|(thread, time)| self.surrounding(thread, time, kind))
        };
        // Most launches have their line from one like them, and that is no doubt about a loop.
        let is_borrowed = cause != Cause::LaunchBound
            && first.is_some_and(|tally| 2 * tally.borrowed > tally.time);
        let stacks = tallies.iter().flat_map(|(blame, tally)| {
            tally.by_stack.iter().map(|(&stack, &time)| (stack, blame.site, time))
        });
        Part {
            cause,
            reason,
            summary: summary.unwrap_or(cause.summary()),
            under: self.under(stacks, reason.is_some(), lost),
            sites: sites.into_iter().map(|site| *case.whole.sites.frame(site)).collect(),
            is_borrowed,
            function: call.map(|call| trace.api(call).name.clone()),
            count,
            is_one_of_many: !is_most && cause == Cause::HostWork && reason.is_none(),
            precedes_call: pause.is_some()
                && cause != Cause::LaunchBound
                && (!has_own_line || is_borrowed),
            instance: Instance {
                interval: worst.interval,
                call: call.map(|call| graph.whole_call(call)),
                op: graph.op(worst.node).map(|op| graph.whole_op(op)),
                subject: self.actor(worst.node),
                incident: self.incident(&worst),
                operator: around(moment, RangeKind::Operator),
                range: around(middle, RangeKind::Annotation)
                    .or_else(|| around(moment, RangeKind::Annotation)),
                is_inferred: self.is_inferred(&worst),
                is_host_wait: cause != Cause::HostWork
                    && matches!(worst.kind, LossKind::Held(edge) if case.graph.edge(edge).kind == Dependency::HostWait),
            },
            fix,
            assumes,
            alone: None,
        }
    }

    /// The functions that have a tenth of the time or more, at most three.
    fn under(
        &self,
        stacks: impl Iterator<Item = (StackId, Option<SiteId>, Ns)>,
        is_sampled: bool,
        lost: Ns,
    ) -> Vec<(String, f64)> {
        let (trace, mut times) = (self.case.trace, BTreeMap::<String, Ns>::new());
        for (stack, site, time) in stacks {
            let site = site.map(|site| self.case.whole.sites.frame(site));
            if let Some(label) = host::function_under(trace, &trace.stacks[stack], site, is_sampled)
            {
                *times.entry(label).or_default() += time;
            }
        }
        let times = largest_first(times.iter().map(|(label, &time)| (label, time)));
        let notable = times.into_iter().filter(|&(_, time)| 10 * time >= lost).take(3);
        notable
            .map(|(label, time)| (label.clone(), crate::plumbing::units::share(time, lost)))
            .collect()
    }

    /// The outermost operator, which is the one that the user called, or the innermost annotation.
    fn surrounding(&self, thread: ThreadId, time: Interval, kind: RangeKind) -> Option<String> {
        let trace = self.case.trace;
        let begun =
            &trace.ranges[..trace.ranges.partition_point(|range| range.start <= time.start)];
        let mut around =
            begun.iter().filter(|r| r.kind == kind && r.thread == thread && r.end >= time.end);
        let range = if kind == RangeKind::Operator { around.next() } else { around.next_back() };
        let name = &*trace.texts[range?.name];
        (self.case.scope.filter.range.as_deref() != Some(name)).then(|| name.to_owned())
    }
}
