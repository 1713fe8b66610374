//! One cause's part in a finding: where it is, its worst case, and what to do.

use std::collections::BTreeMap;

use super::operators::{self, Culprit};
use crate::analysis::attribution::functions::{FunctionLosses, LossesByFunction};
use crate::analysis::attribution::incident::{Actor, Incident, is_inferred};
use crate::analysis::attribution::path::{
    BlamedTime, Blames, CriticalPath, is_mostly, largest_first, largest_sums,
};
use crate::analysis::attribution::saved_loss::SavedLoss;
use crate::analysis::cause::Cause;
use crate::analysis::causes::fix::GraphEdit;
use crate::analysis::causes::launch_bound;
use crate::analysis::causes::reasons::{self, Evidence};
use crate::analysis::causes::rule::{Advice, Depth};
use crate::analysis::evidence::blame::{Phase, Target};
use crate::analysis::evidence::case::Case;
use crate::analysis::evidence::loss::{Loss, LossKind, Pause};
use crate::analysis::evidence::sites::{SiteId, Sites};
use crate::analysis::evidence::workers::Workers;
use crate::analysis::graph::Dependency;
use crate::analysis::libraries::callee::function_under;
use crate::analysis::libraries::signs::Sign;
use crate::analysis::libraries::switch::Switches;
use crate::analysis::prediction::gain::Gain;
use crate::analysis::prediction::replays::Replays;
use crate::analysis::reason::Reason;
use crate::plumbing::ratio::Ratio;
use crate::plumbing::units::share;
use crate::trace::{
    CallId, CallKind, Columns, Frame, Interval, Ns, OpId, RangeKind, ThreadId, Trace,
};

/// A report has room for so many lines or functions of a part.
const MOST_LISTED: usize = 3;
/// A wait's gain needs all of its lines changed, so more of those are listed.
const MOST_WAITS_LISTED: usize = 6;
/// A wait in so many slices of the steady state comes back. A single one may lie across two.
const RECURRING: usize = 3;
/// One with less of the time than this is not worth that room.
const WORTH_LISTING: Ratio = Ratio::percent(10);
/// A line that is reached from so many others is in a helper.
const CALLERS_OF_HELPER: usize = 3;
/// A function whose stalls take this much more time than the worst stall's is the better example.
const MUCH_MORE: Ratio = Ratio::new(3, 1);

#[derive(Clone, Debug)]
pub struct Part {
    pub cause: Cause,
    /// What the host was doing for most of the time.
    pub reason: Option<Reason>,
    /// A clause that says what goes wrong.
    pub summary: String,
    /// What the user's line called, as the user would name it.
    pub operator: Option<String>,
    /// The lines to change, the costliest first.
    pub sites: Vec<Frame>,
    /// The time at each of them.
    pub site_times: Vec<Ns>,
    /// The expression that has most of the first line's time.
    pub mark: Option<Columns>,
    /// The costliest callers of the first line, and how many it has, if it is in a helper with many.
    pub callers: Option<(Vec<Frame>, usize)>,
    /// Most of the first line's time was put down to it by a neighbouring call's stack.
    pub is_borrowed: bool,
    /// The functions under those lines, with their shares of the time.
    pub under: Vec<(String, f64)>,
    /// Those of the data loader that the line waits for, with their costliest places.
    pub workers: Option<Workers>,
    /// The function that is to blame, and how many of its calls.
    pub function: Option<String>,
    pub count: usize,
    /// Those calls account for less than half of the cause's time.
    pub is_one_of_many: bool,
    /// The time is lost before that call, not in it.
    pub precedes_call: bool,
    pub instance: Instance,
    pub fix: String,
    /// How `cuwhy try` makes that fix.
    pub switches: Switches,
    /// Completes "if …".
    pub assumes: String,
    /// In a finding of several causes: what this one's fix gains without the others.
    pub alone: Option<Gain>,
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

/// Where a cause's time on a path goes.
struct Breakdown<'p> {
    /// Those of the reason, if there is one.
    blames: Blames<'p>,
    /// Their sum.
    lost: Ns,
    reason: Option<Reason>,
    sites: Vec<(SiteId, Ns)>,
    /// The costliest of the first line.
    first: Option<&'p BlamedTime>,
    /// The time is lost once, and not again and again in a loop.
    is_once: bool,
}

/// The loss that stands for a cause.
struct Example {
    saved: SavedLoss,
    /// How many calls of its function lost time, and whether they lost most of it.
    count: usize,
    is_most: bool,
}

impl Part {
    /// `left` is the time that the fix would leave of the path.
    pub fn new(
        replays: &Replays,
        edit: GraphEdit,
        path: &CriticalPath,
        left: Ns,
        is_once: bool,
    ) -> Option<Self> {
        let ((cause, target), functions) = (edit, replays.functions(edit));
        if replays.has_guessed() {
            return None;
        }
        let breakdown = Breakdown::new(path.blames(cause, target), is_once);
        let longest = replays.overview().totals.longest[cause as usize];
        let worst = breakdown.first.map(|first| first.worst).or(longest)?;
        let example = Example::choose(replays.whole().trace, worst, functions);
        Some(replays.attribution.pieces.in_piece(example.saved.piece, |piece| {
            Self::describe(&piece.case, target, breakdown, example, left)
        }))
    }

    pub fn waits_at_several_lines(&self) -> bool {
        self.sites.len() > 1 && self.cause.rule().depth == Depth::Wait
    }

    /// The first line, with its mark.
    pub fn marked_site(&self) -> Option<Frame> {
        Some(Frame { columns: self.mark, ..*self.sites.first()? })
    }

    /// The case is of the example's piece.
    fn describe(
        case: &Case,
        target: Target,
        breakdown: Breakdown,
        example: Example,
        left: Ns,
    ) -> Self {
        let loss @ Loss { cause, .. } = example.saved.loss;
        let workers = breakdown.workers(case);
        let Advice { fix, assumes, summary, switches } =
            breakdown.advice(case, target, &loss, left, workers.as_ref());
        let (instance, under, callers) =
            (Instance::new(case, &loss), breakdown.under(case), breakdown.callers(case, cause));
        let culprits = operators::behind(&case.whole, cause, &breakdown.blames, instance.call);
        let (summary, fix) = advise_on(case.trace, &culprits)
            .unwrap_or_else(|| (summary.unwrap_or(cause.summary()).into(), fix));
        let mark = breakdown.mark(case.trace, &case.whole.sites);
        let cured = culprits.iter().find(|culprit| !culprit.operator.switches.is_empty());
        let Breakdown { reason, mut sites, first, .. } = breakdown;
        if sites.is_empty() {
            sites.extend(case.site_of(loss.node, loss.kind).map(|site| (site, 0)));
        }
        let has_own_line = reason.is_some() && !sites.is_empty();
        // Most launches have their line from one like them, and that is no doubt about a loop.
        let is_borrowed = cause != Cause::LaunchBound
            && first.is_some_and(|first| Ratio::HALF.is_exceeded(first.borrowed, first.time));
        let precedes_call = case.pause_in(&loss).is_some()
            && cause != Cause::LaunchBound
            && (!has_own_line || is_borrowed);
        Self {
            cause,
            reason,
            mark: mark.filter(|_| !precedes_call && !is_borrowed),
            summary,
            operator: culprits.first().map(|culprit| culprit.operator.name.clone()),
            under,
            workers,
            sites: sites.iter().map(|&(site, _)| *case.whole.sites.frame(site)).collect(),
            site_times: sites.iter().map(|&(_, time)| time).collect(),
            callers,
            is_borrowed,
            function: example.saved.api.map(|api| case.trace.apis[api].name.clone()),
            count: example.count,
            is_one_of_many: !example.is_most && cause == Cause::HostWork && reason.is_none(),
            precedes_call,
            instance,
            fix,
            switches: cured.map_or(switches, |culprit| culprit.operator.switches),
            assumes,
            alone: None,
        }
    }
}

/// What goes wrong in the first operator, and the fixes of the first two.
fn advise_on(trace: &Trace, culprits: &[Culprit]) -> Option<(String, String)> {
    let (problem, mut fix) = culprits.first()?.operator.advice.clone()?;
    if let Some(Culprit { operator, site }) = culprits.get(1)
        && let Some((other_problem, other_fix)) = &operator.advice
    {
        let place = site.map(|site| format!(" at {}", trace.frame_site(&site))).unwrap_or_default();
        fix += &format!(" Also{place}, {other_problem}. {other_fix}");
    }
    Some((problem, fix))
}

impl<'p> Breakdown<'p> {
    fn new(mut blames: Blames<'p>, is_once: bool) -> Self {
        let sum = |blames: &Blames| blames.iter().map(|(_, blamed)| blamed.time).sum::<Ns>();
        let reasons =
            largest_sums(blames.iter().map(|(blame, blamed)| (blame.task.reason, blamed.time)));
        let main = reasons.first().filter(|&&(_, time)| Ratio::HALF.is_reached(time, sum(&blames)));
        let reason = main.and_then(|&(reason, _)| reason);
        if reason.is_some() {
            blames.retain(|(blame, _)| blame.task.reason == reason);
        }
        let by_site = largest_sums(blames.iter().map(|(blame, blamed)| (blame.site, blamed.time)));
        // A wait is short if another came just before it, and takes that one's time once it is gone.
        let waits_again = |site| {
            blames.iter().any(|(blame, blamed)| {
                let slices = blamed.by_slice.iter().filter(|&&time| time > 0).count();
                blame.site == site && blame.cause.rule().depth == Depth::Wait && slices >= RECURRING
            })
        };
        let listed = by_site.iter().enumerate().filter(|&(rank, &(site, time))| {
            rank < MOST_LISTED && WORTH_LISTING.is_reached(time, by_site[0].1)
                || rank < MOST_WAITS_LISTED && waits_again(site)
        });
        let sites = Vec::from_iter(listed.filter_map(|(_, &(site, time))| Some((site?, time))));
        let first_site = sites.first().map(|&(site, _)| site);
        let first = blames.iter().find(|(blame, _)| blame.site == first_site);
        let first = first.or(blames.first()).map(|&(_, blamed)| blamed);
        Self { lost: sum(&blames), blames, reason, sites, first, is_once }
    }

    fn workers(&self, case: &Case) -> Option<Workers> {
        let awaits_them = self.reason == Some(Reason::DataLoading)
            && is_mostly(&self.blames, Sign::AwaitsWorkers)
            && !is_mostly(&self.blames, Sign::StartsWorkers);
        let mut workers = awaits_them.then(|| Workers::of(&case.whole))??;
        workers.places.truncate(MOST_LISTED);
        workers.places.retain(|&(_, share)| WORTH_LISTING.is_reached((100.0 * share) as Ns, 100));
        Some(workers)
    }

    fn advice(
        &self,
        case: &Case,
        target: Target,
        example: &Loss,
        left: Ns,
        workers: Option<&Workers>,
    ) -> Advice {
        let is_own_loop = example.cause == Cause::LaunchBound
            && matches!(target, Target::Site(_) | Target::Phase(_));
        match self.reason {
            Some(reason) => {
                let evidence = Evidence {
                    mostly: &|sign| is_mostly(&self.blames, sign),
                    workers,
                    recurs: !self.is_once && case.whole.rounds.repeats(),
                    ratio: self.lost as f64 / left.max(1) as f64,
                };
                let (summary, advice) = reasons::advise(case, reason, &evidence);
                advice.summarised(summary).tried_with(reasons::switches(case, reason, &evidence))
            }
            None if is_own_loop => launch_bound::advise_on_tensor_loop(
                case.trace,
                target == Target::Phase(Phase::Optimizer),
            ),
            None => (example.cause.rule().advice)(case, example),
        }
    }

    fn mark(&self, trace: &Trace, sites: &Sites) -> Option<Columns> {
        let &(site, time) = self.sites.first()?;
        let here = self.blames.iter().filter(|(blame, _)| blame.site == Some(site));
        let expressions =
            here.flat_map(|(_, blamed)| &blamed.by_stack).filter_map(|(&stack, &time)| {
                let frame = trace.stacks[stack]
                    .frames
                    .iter()
                    .find(|frame| frame.site() == *sites.frame(site))?;
                Some((frame.columns?, time))
            });
        let &(columns, marked) = largest_sums(expressions).first()?;
        Ratio::HALF.is_exceeded(marked, time).then_some(columns)
    }

    /// A wait in a helper that many lines call tells little without those lines.
    fn callers(&self, case: &Case, cause: Cause) -> Option<(Vec<Frame>, usize)> {
        let &(site, _) = self.sites.first().filter(|_| cause.rule().holds.is_some())?;
        let here = self.blames.iter().filter(|(blame, _)| blame.site == Some(site));
        let by_caller =
            here.flat_map(|(_, blamed)| &blamed.by_stack).filter_map(|(&stack, &time)| {
                let caller =
                    case.trace.stacks[stack].frames.iter().filter(|frame| frame.is_user).nth(1)?;
                Some((caller.whole_line(), time))
            });
        let callers = largest_sums(by_caller);
        let listed = callers.iter().take(MOST_LISTED).map(|&(frame, _)| frame);
        (callers.len() >= CALLERS_OF_HELPER).then(|| (listed.collect(), callers.len()))
    }

    /// The costliest functions under the lines, with their shares of the time.
    fn under(&self, case: &Case) -> Vec<(String, f64)> {
        let (trace, is_sampled) = (case.trace, self.reason.is_some());
        let mut times = BTreeMap::<String, Ns>::new();
        for (blame, blamed) in &self.blames {
            let site = blame.site.map(|site| case.whole.sites.frame(site));
            for (&stack, time) in &blamed.by_stack {
                if let Some(label) = function_under(trace, &trace.stacks[stack], site, is_sampled) {
                    *times.entry(label).or_default() += time;
                }
            }
        }
        let times = largest_first(times.iter().map(|(label, &time)| (label, time)));
        let listed =
            times.into_iter().filter(|&(_, time)| WORTH_LISTING.is_reached(time, self.lost));
        listed
            .take(MOST_LISTED)
            .map(|(label, time)| (label.clone(), share(time, self.lost)))
            .collect()
    }
}

impl Example {
    /// The worst loss, unless another function's stands better for the cause.
    fn choose(
        trace: &Trace,
        worst: SavedLoss,
        LossesByFunction(mut functions): LossesByFunction,
    ) -> Self {
        let (own_time, own_count) =
            functions.get(&worst.api).map_or((0, 0), |own| (own.time, own.count));
        let total: Ns = functions.values().map(|losses| losses.time).sum();
        // Any call may be the slowest among a step's launches, but the finding is about those.
        // Likewise the longest gap may be before a copy, but a graph closes those between kernels.
        let is_launching = matches!(worst.loss.cause, Cause::LaunchBound | Cause::Dispatch);
        let launches = |kind: CallKind| match worst.loss.cause {
            Cause::Dispatch => kind == CallKind::Launch,
            _ => kind.submits(),
        };
        if is_launching {
            functions.retain(|api, _| api.is_some_and(|api| launches(trace.apis[api].kind)));
        }
        // Calls and pauses off the critical path cost nothing, however many there are.
        let is_stall = worst.loss.kind == LossKind::Stall;
        let (saved, count, time) = match functions.into_values().max_by_key(|losses| losses.time) {
            Some(FunctionLosses { time, count, longest })
                if is_stall && MUCH_MORE.is_exceeded(time, own_time)
                    || is_launching && longest.api != worst.api =>
            {
                (longest, count, time)
            }
            _ => (worst, own_count.max(1), own_time),
        };
        Self { saved, count, is_most: Ratio::HALF.is_reached(time, total) }
    }
}

impl Instance {
    fn new(case: &Case, loss: &Loss) -> Self {
        let (trace, graph, call) = (case.trace, &case.graph, case.culprit_of(loss));
        let around_call = |kind| {
            let call = &trace.calls[call?];
            surrounding(case, call.thread, call.interval(), kind)
        };
        // A range in which the thread paused says more than one around the next call.
        let around_pause = match case.pause_in(loss) {
            Some(Pause { thread, interval }) if loss.cause == Cause::HostWork => {
                let quarter = interval.duration() / 4;
                let middle = Interval::new(interval.start + quarter, interval.end - quarter);
                surrounding(case, thread, middle, RangeKind::Annotation)
            }
            _ => None,
        };
        let waits = |edge| graph.edge(edge).kind == Dependency::HostWait;
        Self {
            interval: loss.interval,
            call: call.map(|call| graph.whole_call(call)),
            op: graph.op(loss.node).map(|op| graph.whole_op(op)),
            subject: Actor::of(case, loss.node),
            incident: Incident::of(case, loss),
            operator: around_call(RangeKind::Operator),
            range: around_pause.or_else(|| around_call(RangeKind::Annotation)),
            is_inferred: is_inferred(case, loss),
            is_host_wait: loss.cause != Cause::HostWork
                && matches!(loss.kind, LossKind::Held(edge) if waits(edge)),
        }
    }
}

/// The outermost operator, which is the one that the user called, or the innermost annotation.
fn surrounding(case: &Case, thread: ThreadId, time: Interval, kind: RangeKind) -> Option<String> {
    let trace = case.trace;
    let begun = &trace.ranges[..trace.ranges.partition_point(|range| range.start <= time.start)];
    let mut around = begun
        .iter()
        .filter(|range| range.kind == kind && range.thread == thread && range.end >= time.end);
    let range = if kind == RangeKind::Operator { around.next() } else { around.next_back() };
    let name = &*trace.texts[range?.name];
    (case.scope.filter.range.as_deref() != Some(name)).then(|| name.to_owned())
}
