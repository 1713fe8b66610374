//! One cause's part in a finding: where it is, its worst case, and what to do.

use std::collections::BTreeMap;

use super::blame::{Blame, Tally, Target};
use super::fix::Fix;
use super::host::{self, Reason, Sign};
use super::loss::{Loss, LossKind, Pause};
use super::path::largest_first;
use super::reasons::{self, Evidence};
use super::rule::Advice;
use super::rules::launch_bound;
use super::sites::SiteId;
use super::{Actor, Analysis, Cause, CriticalPath, Incident};
use crate::graph::Dependency;
use crate::trace::{CallId, CallKind, Frame, Id, Interval, Ns, OpId, RangeKind, StackId, ThreadId};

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
    pub alone: Option<super::Gain>,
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
    pub(super) fn tallies(&self, cause: Cause, target: Target) -> Tallies<'_> {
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

impl Analysis<'_> {
    /// `left` is the time that the fix would leave of the path.
    pub(super) fn part(
        &self,
        cause: Cause,
        target: Target,
        mut tallies: Tallies,
        left: Ns,
    ) -> Option<Part> {
        let (trace, case) = (self.trace(), &self.case);
        let all: Ns = tallies.iter().map(|(_, tally)| tally.time).sum();
        let reasons = totals(tallies.iter().map(|(blame, tally)| (blame.task.reason, tally.time)));
        let reason = reasons.first().filter(|(_, time)| 2 * time >= all).and_then(|it| it.0);
        tallies.retain(|(blame, _)| reason.is_none() || blame.task.reason == reason);
        let lost: Ns = tallies.iter().map(|(_, tally)| tally.time).sum();
        let by_site = totals(tallies.iter().map(|(blame, tally)| (blame.site, tally.time)));
        let notable = by_site.iter().filter(|(_, time)| 10 * time >= by_site[0].1).take(3);
        let mut sites = Vec::from_iter(notable.filter_map(|&(site, _)| site));
        let first = tallies.iter().find(|(blame, _)| blame.site == sites.first().copied());
        let first = first.or(tallies.first()).map(|(_, tally)| *tally);
        let worst = first.map(|tally| tally.worst).or_else(|| self.any_loss(cause))?;
        let (worst, count, is_most) = self.typical(worst, target);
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
        Some(Part {
            cause,
            reason,
            summary: summary.unwrap_or(cause.summary()),
            under: self.under(stacks, reason.is_some(), lost),
            sites: sites.into_iter().map(|site| *case.sites.frame(site)).collect(),
            is_borrowed,
            function: call.map(|call| trace.api(call).name.clone()),
            count,
            is_one_of_many: !is_most && cause == Cause::HostWork && reason.is_none(),
            precedes_call: pause.is_some()
                && cause != Cause::LaunchBound
                && (!has_own_line || is_borrowed),
            instance: Instance {
                interval: worst.interval,
                call,
                op: case.graph.op(worst.node),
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
        })
    }

    /// The functions that have a tenth of the time or more, at most three.
    fn under(
        &self,
        stacks: impl Iterator<Item = (StackId, Option<SiteId>, Ns)>,
        is_sampled: bool,
        lost: Ns,
    ) -> Vec<(String, f64)> {
        let (trace, mut times) = (self.trace(), BTreeMap::<String, Ns>::new());
        for (stack, site, time) in stacks {
            let site = site.map(|site| self.case.sites.frame(site));
            if let Some(label) = host::function_under(trace, &trace.stacks[stack], site, is_sampled)
            {
                *times.entry(label).or_default() += time;
            }
        }
        let times = largest_first(times.iter().map(|(label, &time)| (label, time)));
        let notable = times.into_iter().filter(|&(_, time)| 10 * time >= lost).take(3);
        notable.map(|(label, time)| (label.clone(), crate::units::share(time, lost))).collect()
    }

    pub(super) fn any_loss(&self, cause: Cause) -> Option<Loss> {
        let mut worst = None::<Loss>;
        self.labels.losses(&self.case, cause, |loss| {
            if worst.is_none_or(|worst| loss.interval.duration() > worst.interval.duration()) {
                worst = Some(loss);
            }
        });
        worst
    }

    /// The worst loss, the number of calls of its function that lost time, and whether they lost
    /// most of it. If another function loses several times as much, it is the one to tell of.
    fn typical(&self, worst: Loss, target: Target) -> (Loss, usize, bool) {
        let (trace, case) = (self.trace(), &self.case);
        let api = |loss: &Loss| case.culprit_of(loss).map(|call| trace.calls[call].api);
        let fix = Fix { case, labels: &self.labels, cause: worst.cause, target };
        let mut seen = vec![false; trace.calls.len()];
        let mut functions = BTreeMap::from([(api(&worst), (0, 0, worst))]);
        let hull = Some(self.rounds().steady).filter(|_| target != Target::Once);
        self.labels.losses(case, worst.cause, |loss| {
            let culprit = case.culprit_of(&loss);
            let counts = hull.is_none_or(|hull| hull.intersection(loss.interval).duration() > 0);
            if counts && fix.has_share(&loss) {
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
        // Any call may be the slowest among a step's launches, but the finding is about those.
        // Likewise the longest gap may be before a copy, but a graph closes those between kernels.
        let is_pace = matches!(worst.cause, Cause::LaunchBound | Cause::Dispatch);
        let sets_pace = |kind: CallKind| match worst.cause {
            Cause::Dispatch => kind == CallKind::Launch,
            _ => kind.submits(),
        };
        functions.retain(|api, _| !is_pace || api.is_some_and(|id| sets_pace(trace.apis[id].kind)));
        match functions.into_values().max_by_key(|(time, ..)| *time) {
            Some((time, count, longest))
                if is_stall && time > 3 * own_time || is_pace && api(&longest) != api(&worst) =>
            {
                (longest, count, 2 * time >= total)
            }
            _ => (worst, own_count.max(1), 2 * own_time >= total),
        }
    }

    /// The outermost operator, which is the one that the user called, or the innermost annotation.
    fn surrounding(&self, thread: ThreadId, time: Interval, kind: RangeKind) -> Option<String> {
        let trace = self.trace();
        let begun =
            &trace.ranges[..trace.ranges.partition_point(|range| range.start <= time.start)];
        let mut around =
            begun.iter().filter(|r| r.kind == kind && r.thread == thread && r.end >= time.end);
        let range = if kind == RangeKind::Operator { around.next() } else { around.next_back() };
        let name = &*trace.texts[range?.name];
        (self.scope().filter.range.as_deref() != Some(name)).then(|| name.to_owned())
    }
}
