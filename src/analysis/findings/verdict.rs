//! The one conclusion that a report opens with.

use std::collections::BTreeMap;

use super::candidates::WORTH_FIXING;
use super::finding::Finding;
use super::hints::Hint;
use crate::analysis::attribution::path::{Activity, CriticalPath};
use crate::analysis::attribution::totals::LossTotals;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::background::Background;
use crate::analysis::evidence::blame::Target;
use crate::analysis::evidence::loss::LossKind;
use crate::analysis::prediction::gain::{Gain, GainBaseline};
use crate::analysis::rulebook::Machine;
use crate::analysis::stats;
use crate::plumbing::ratio::Ratio;
use crate::trace::{ApiId, Direction, Id, IntervalSet, Ns, Trace, Work, WorkId};

/// Below this size a copy's set-up takes longer than its bytes.
const SMALL_COPY: u64 = 64 << 10;
/// From this part of the time on, gaps between queued operations are worth changing, although no
/// replay says what the change would gain.
const WORTH_NAMING: Ratio = Ratio::new(1, 8);
/// With this much of the time unrecorded, unexplained or missed by the replay, a report cannot say
/// that nothing is worth fixing.
const TOO_UNCERTAIN: Ratio = Ratio::percent(10);
/// A fix of so many percent matters even where most of the time is unexplained.
const OUTWEIGHS_UNEXPLAINED: Ns = 50;
/// An activity with this share of the path describes the program by itself.
const DOMINANT: Ratio = Ratio::percent(75);
/// A GPU with less idle time than this is called busy. The report's sentence has this figure.
const HARDLY_IDLE: Ratio = Ratio::percent(10);
/// Collectives, or turns on a copy engine, limit a program from this share of its path on.
const LIMITING: Ratio = Ratio::new(1, 3);
/// With this share of the copies' time in one direction, the other hardly counts.
const ONE_DIRECTION: Ratio = Ratio::percent(80);
/// A GPU with less of the busiest one's work than this is no partner of it.
const PARTNER: Ratio = Ratio::percent(25);
/// Labels are slow to make, and the chief kernel has one of the costliest launch shapes.
const MOST_LABELLED: usize = 256;

/// Times are those of the steps' critical path where there are steps, of the slowest requests' where
/// there are requests, and else of the span's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Verdict {
    #[default]
    NoWork,
    CountersOn,
    /// So much of the GPU's time for the work that a chosen range submits comes after that range.
    LeavesWorkQueued(Ns),
    /// The first finding's fix, made at so many call sites.
    Fix {
        gain: Gain,
        sites: usize,
    },
    /// The first hint.
    Headroom,
    Blind(Ns),
    /// The replay is off by this share, which is more than any fix gains in it.
    Misfit(f64),
    /// `function` is set if its calls take most of that time.
    Unexplained {
        time: Ns,
        function: Option<ApiId>,
    },
    NoPath,
    Communication(Ns),
    /// `most` is the busier direction, which `is_alone` if the other hardly counts.
    Link {
        time: Ns,
        most: Activity,
        is_alone: bool,
        rate: Option<f64>,
        are_small: bool,
    },
    PeerCopies(Ns),
    /// So many GPUs share the work, and more than one is busy only for `together`.
    Turns {
        gpus: usize,
        together: Ns,
    },
    /// The GPU rests between queued operations, mostly next to a memset or a copy or else not.
    Gaps {
        time: Ns,
        are_around_copies: bool,
    },
    Bound {
        by: Activity,
        time: Ns,
        detail: Detail,
        fills_gpu: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    None,
    /// Threads that wait for each other put host code on the path of a GPU that never rests.
    GpuIsBusy,
    ChiefKernel(WorkId),
}

/// Streams that only take turns on a copy engine look like a fault, and no finding speaks of it.
#[derive(Clone, Copy, Debug)]
pub struct EngineLimit {
    pub time: Ns,
    pub is_only_engine: bool,
}

impl EngineLimit {
    pub fn find(trace: &Trace, findings: &[Finding], path: &CriticalPath) -> Option<Self> {
        let mut named = findings.iter().flat_map(|finding| &finding.causes);
        let is_named = named.any(|cause| matches!(cause, Cause::CopyEngine | Cause::OneStream));
        let is_only_engine = trace.devices.iter().all(Machine::has_one_copy_engine);
        let time = path.lost(Cause::CopyEngine);
        (LIMITING.is_exceeded(time, path.length()) && !is_named)
            .then_some(Self { time, is_only_engine })
    }
}

impl Verdict {
    /// Such a range holds the launches alone, and any finding in it would be about those.
    pub fn of_queued_work(Background { trace, scope, .. }: &Background) -> Option<Self> {
        scope.filter.range.as_ref()?;
        let submitted = trace
            .ops
            .iter()
            .filter(|op| op.call.is_some_and(|call| scope.contains_call(trace, call)));
        let (mut inside, mut after) = (0, 0);
        for op in submitted {
            let clipped = scope.clip(op.interval());
            (inside, after) = (inside + clipped, after + op.duration() - clipped);
        }
        (after > inside && after > scope.span_ns()).then_some(Self::LeavesWorkQueued(after))
    }

    /// `findings` are ranked.
    pub fn new(
        findings: &[Finding],
        hints: &[Hint],
        path: &CriticalPath,
        baseline: &GainBaseline,
    ) -> Self {
        let (whole, totals) = (baseline.replays.whole(), &baseline.replays.overview().totals);
        // Faster kernels lead if they gain more than that fix even at the low end of their range.
        let is_outdone = |fix: &Self| {
            matches!(fix, Self::Fix { gain, .. }
                if hints.first().is_some_and(|hint| hint.low.shown_ns > gain.shown_ns))
        };
        let found = best_fix(whole, findings, path).filter(|fix| !is_outdone(fix));
        let found = found.or_else(|| uncertainty(baseline, path));
        let found = found.or(hints.first().map(|_| Self::Headroom));
        found.unwrap_or_else(|| {
            let Some(&(by, time)) = path.activities().first() else { return Self::NoPath };
            (bound_by_transfers(whole, path))
                .or_else(|| bound_by_turns(whole, path))
                .or_else(|| bound_by_gaps(totals, path))
                .unwrap_or_else(|| bound_by_activity(whole, path, by, time))
        })
    }
}

fn best_fix(whole: &Background, findings: &[Finding], path: &CriticalPath) -> Option<Verdict> {
    let best = findings.first()?;
    if !best.has_fix() || best.gain.is_once && whole.rounds.requests.is_none() {
        return None;
    }
    // The call sites of one fault add up to one verdict, but the host's tasks do not.
    let is_one_of_many = |finding: &&Finding| {
        finding.causes == best.causes
            && !finding.gain.is_once
            && finding.reason().is_none()
            && finding.target != Target::Everywhere
            && finding.causes != [Cause::LaunchBound]
    };
    let sites =
        if is_one_of_many(&best) { findings.iter().filter(is_one_of_many).count() } else { 0 };
    let gain = if sites > 1 { best.everywhere.unwrap_or(best.gain) } else { best.gain };
    let is_mostly_unexplained =
        Ratio::HALF.is_exceeded(path.lost(Cause::Unexplained), path.length());
    let least = if is_mostly_unexplained { OUTWEIGHS_UNEXPLAINED } else { WORTH_FIXING };
    gain.is_at_least(least).then_some(Verdict::Fix { gain, sites })
}

/// Why the trace cannot say what limits the program.
fn uncertainty(baseline: &GainBaseline, path: &CriticalPath) -> Option<Verdict> {
    let Background { trace, scope, rounds, .. } = baseline.replays.whole();
    let blind = scope.within(rounds.steady).blind_ns(trace);
    let (unexplained, replayed) = (path.lost(Cause::Unexplained), baseline.unfixed.steady_ns);
    if TOO_UNCERTAIN.is_exceeded(blind, scope.clip(rounds.steady)) {
        Some(Verdict::Blind(blind))
    } else if TOO_UNCERTAIN.is_reached(unexplained, path.length()) {
        let function = slow_function(&baseline.replays.overview().totals, path);
        Some(Verdict::Unexplained { time: unexplained, function })
    } else if TOO_UNCERTAIN.is_reached(baseline.misfit_ns(), replayed) {
        Some(Verdict::Misfit(baseline.misfit_ns() as f64 / replayed.max(1) as f64))
    } else {
        None
    }
}

/// The function whose calls take most of the path's unexplained time.
fn slow_function(totals: &LossTotals, path: &CriticalPath) -> Option<ApiId> {
    let (_, costliest) = *path.blames(Cause::Unexplained, Target::Everywhere).first()?;
    if costliest.worst.loss.kind != LossKind::Cost {
        return None;
    }
    let slowest = costliest.worst.api?;
    let time = *totals.unexplained.get(&slowest)?;
    Ratio::HALF.is_exceeded(time, path.lost(Cause::Unexplained)).then_some(slowest)
}

/// Moving data is no fault of the order of things, but it is what to change.
fn bound_by_transfers(
    Background { trace, scope, .. }: &Background,
    path: &CriticalPath,
) -> Option<Verdict> {
    let [up, down, exchanging] =
        [Activity::Uploads, Activity::Downloads, Activity::Collectives].map(|it| path.time_in(it));
    let time = up + down;
    if LIMITING.is_reached(exchanging, path.length()) && exchanging > time {
        return Some(Verdict::Communication(exchanging));
    }
    let is_between_gpus =
        |work| matches!(trace.works[work], Work::Copy(copy) if copy.direction == Direction::Peer);
    let between_gpus = path
        .works()
        .into_iter()
        .filter(|&(work, _)| is_between_gpus(work))
        .map(|(_, time)| time)
        .sum();
    if Ratio::HALF.is_reached(between_gpus, path.length()) {
        return Some(Verdict::PeerCopies(between_gpus));
    }
    if !Ratio::HALF.is_reached(time, path.length()) {
        return None;
    }
    let (most, direction) = if up >= down {
        (Activity::Uploads, Direction::HostToDevice)
    } else {
        (Activity::Downloads, Direction::DeviceToHost)
    };
    let (mut count, mut bytes, mut busy) = (0, 0_u64, 0);
    for (id, op) in scope.ops(trace) {
        let copy = trace.transfer(id).filter(|copy| copy.direction == direction);
        if let Some(size) = copy.and_then(|copy| copy.bytes) {
            (count, bytes, busy) = (count + 1, bytes.saturating_add(size), busy + op.duration());
        }
    }
    let rate = (bytes > 0 && busy > 0).then(|| bytes as f64 * 1e9 / busy as f64);
    let is_alone = ONE_DIRECTION.is_reached(up.max(down), time);
    Some(Verdict::Link { time, most, is_alone, rate, are_small: bytes < count * SMALL_COPY })
}

/// GPUs that hand their results on keep the critical path busy, while each is mostly idle.
fn bound_by_turns(whole: &Background, path: &CriticalPath) -> Option<Verdict> {
    let (trace, scope) = (whole.trace, whole.scope.within(whole.rounds.steady));
    // A server's GPUs are idle for lack of requests.
    if trace.devices.len() <= 1 || whole.rounds.requests.is_some() {
        return None;
    }
    let mut each = vec![IntervalSet::default(); trace.devices.len()];
    let mut any = IntervalSet::default();
    for (id, op) in scope.ops(trace) {
        each[trace.device_of(id).index()].push(op.interval());
        any.push(op.interval());
    }
    let length = |set: &IntervalSet| set.intersect(&scope.span).length();
    let (each, any) = (Vec::from_iter(each.iter().map(length)), length(&any));
    let most = each.iter().copied().max()?;
    let gpus = each.iter().filter(|&&busy| PARTNER.is_reached(busy, most)).count();
    let together = each.iter().sum::<Ns>() - any;
    let is_mostly_busy = Ratio::HALF.is_exceeded(any, path.length());
    (gpus > 1 && is_mostly_busy && !WORTH_NAMING.is_reached(together, any))
        .then_some(Verdict::Turns { gpus, together })
}

fn bound_by_gaps(totals: &LossTotals, path: &CriticalPath) -> Option<Verdict> {
    let gaps = path.lost(Cause::Dispatch);
    let on_host = path.time_in(Activity::HostCode) + path.time_in(Activity::Calls);
    if gaps < on_host || !WORTH_NAMING.is_reached(gaps, path.length()) {
        return None;
    }
    let are_around_copies = Ratio::HALF.is_exceeded(totals.gaps_around_copies_ns, totals.gaps_ns);
    Some(Verdict::Gaps { time: gaps, are_around_copies })
}

/// The path spends most `time` in the activity `by`.
fn bound_by_activity(whole: &Background, path: &CriticalPath, by: Activity, time: Ns) -> Verdict {
    let (Background { trace, scope, rounds, .. }, length) = (whole, path.length());
    let idle = || {
        let gaps = stats::gaps(trace, scope, &whole.observed, false);
        gaps.map(|gap| gap.time.intersection(rounds.steady).duration()).sum::<Ns>()
    };
    let is_mixed = rounds.requests.is_none() && !DOMINANT.is_reached(time, length);
    let detail = if is_mixed && !HARDLY_IDLE.is_reached(idle(), length) {
        Detail::GpuIsBusy
    } else if by == Activity::Kernels {
        chief_kernel(trace, path).map_or(Detail::None, Detail::ChiefKernel)
    } else {
        Detail::None
    };
    let fills_gpu = Ratio::HALF.is_reached(path.lost(Cause::GpuFull), length);
    Verdict::Bound { by, time, detail, fills_gpu }
}

/// Kernels of one name count together.
fn chief_kernel(trace: &Trace, path: &CriticalPath) -> Option<WorkId> {
    let mut by_label = BTreeMap::<String, (Ns, WorkId)>::new();
    for (work, time) in path.works().into_iter().take(MOST_LABELLED) {
        by_label.entry(trace.work_label(&trace.works[work])).or_insert((0, work)).0 += time;
    }
    by_label.into_values().max_by_key(|&(time, _)| time).map(|(_, work)| work)
}
