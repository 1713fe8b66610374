//! Where start-up ends.

use std::ops::Range;

use super::sequence::{HostWait, Sequence, Submission, submitted};
use crate::plumbing::quantile::quantile;
use crate::plumbing::ratio::Ratio;
use crate::trace::{CallKind, Interval, Ns, Scope, Trace};

/// Frameworks load, compile and capture during the first steps, one stage in each.
const SETTLING: usize = 4;
/// A warm-up runs the program's kernels briefly: it has at most this share of the GPU's work.
const WARM_UP_SHARE: f64 = 0.25;
/// A warm-up lies within the first part of the steps, of so many.
const WARM_UP_DIVISOR: usize = 3;
/// A step with up to this much of the usual number of submissions has no extra work.
const PLAIN_LENGTH: Ratio = Ratio::percent(110);
/// A slow step stands out from those that are over the usual time by under this share of its
/// excess.
const FAR_LESS: Ratio = Ratio::HALF;

/// The cuts of a loop without its warm-up, and without last steps that are set apart.
pub fn steps<'a>(sequence: &Sequence, cuts: &'a [usize]) -> &'a [usize] {
    let steps = LoopSteps::new(sequence, cuts);
    let (before_timed, after_timed) = steps.benchmark_waits();
    let start = steps.settled(before_timed).max(before_timed);
    let end = [after_timed, steps.odd_ending(start, before_timed > 0)].into_iter().flatten().min();
    cuts.get(start..=end.unwrap_or_else(|| steps.whole_periods())).unwrap_or_default()
}

/// For each round, whether it has a kernel or a kind of copy that none before it has.
fn have_new_work(sequence: &Sequence, cuts: &[usize]) -> Vec<bool> {
    let mut seen = vec![false; sequence.kinds.len()];
    Vec::from_iter(cuts.windows(2).map(|round| {
        let symbols = sequence.items[round[0]..round[1]].iter().map(|item| item.symbol as usize);
        symbols.filter(|&symbol| !std::mem::replace(&mut seen[symbol], true)).count() > 0
    }))
}

/// A loop soon runs out of new kernels. Straight code, such as the layers of one pass, does not,
/// although its pieces may be alike.
pub fn keeps_changing(sequence: &Sequence, cuts: &[usize]) -> bool {
    let rounds = have_new_work(sequence, cuts);
    Ratio::HALF.is_reached(rounds.iter().filter(|&&is_new| is_new).count(), rounds.len())
}

/// What is known of each step of a loop.
struct LoopSteps<'a> {
    sequence: &'a Sequence<'a>,
    cuts: &'a [usize],
    count: usize,
    times: Vec<Ns>,
    has_new_kernel: Vec<bool>,
    usual_time: Ns,
    usual_length: usize,
}

impl<'a> LoopSteps<'a> {
    fn new(sequence: &'a Sequence, cuts: &'a [usize]) -> Self {
        /// Above the median, since streams that overlap finish several steps at once.
        const USUAL_PERCENT: usize = 70;
        let steps = || cuts.windows(2).map(|step| step[0]..step[1]);
        let times = Vec::from_iter(steps().map(|step| sequence.time(step)));
        let has_new_kernel = have_new_work(sequence, cuts);
        let usual_time = quantile(times.iter().copied(), USUAL_PERCENT).unwrap_or(0);
        let usual_length = quantile(steps().map(|step| step.len()), USUAL_PERCENT).unwrap_or(0);
        Self { sequence, cuts, count: times.len(), times, has_new_kernel, usual_time, usual_length }
    }

    fn items(&self, step: usize) -> &[Submission] {
        &self.sequence.items[self.cuts[step]..self.cuts[step + 1]]
    }

    /// Where the last few steps begin: a tenth of them, or two, but at most a quarter.
    fn late(&self) -> usize {
        let (tenth, quarter) = (self.count / 10, self.count / 4);
        self.count - tenth.max(2).min(quarter)
    }

    /// Whether a step takes half as long again as usual, is mostly the host's time, and stands out
    /// from the others. A pipeline's first and last steps are slow too, but not because the host
    /// is.
    fn stands_out(&self, step: usize, others: Range<usize>) -> bool {
        let (trace, excess) = (self.sequence.trace, self.times[step] - self.usual_time);
        let Some(last) = self.items(step).last().map(|item| &trace.ops[item.op]) else {
            return false;
        };
        let submitted = last.call.map_or(last.start, |call| trace.calls[call].end.min(last.start));
        let host_time = submitted - self.sequence.boundary(self.cuts[step]).time;
        let is_far_less = |&other: &Ns| !FAR_LESS.is_reached(other - self.usual_time, excess);
        Ratio::HALF.is_exceeded(excess, self.usual_time)
            && Ratio::HALF.is_exceeded(host_time, self.times[step])
            && self.times[others].iter().all(is_far_less)
    }

    /// A benchmark waits for the device once before the steps that it times, and once after them.
    /// A wait that comes with more work, as a checkpoint's does, is something else.
    fn benchmark_waits(&self) -> (usize, Option<usize>) {
        let (early, late) = (self.count / 2, self.late());
        let is_plain =
            |step: usize| !PLAIN_LENGTH.is_exceeded(self.items(step).len(), self.usual_length);
        let wait_in =
            |step: usize| self.items(step).iter().position(|item| item.wait == HostWait::Device);
        let plain =
            (0..self.count).filter(|&step| is_plain(step) && (step <= 1 || is_plain(step - 1)));
        let waits = Vec::from_iter(plain.filter_map(|step| Some((step, wait_in(step)?))));
        let waits_throughout = waits.iter().any(|&(step, _)| early < step && step < late)
            || Ratio::HALF.is_exceeded(waits.len(), self.count);
        if waits_throughout {
            return (0, None);
        }
        let before = waits.iter().rfind(|&&(step, _)| step <= early);
        let after = waits.iter().find(|&&(step, _)| step >= late && step > early);
        (before.map_or(0, |&(step, at)| step + usize::from(at > 0)), after.map(|&(step, _)| step))
    }

    /// The step after the last early one that is slow in a way that no later step is.
    fn settled(&self, first_timed: usize) -> usize {
        let Self { count, ref times, .. } = *self;
        // The span begins with the first launch, and so lacks the host's work before that.
        let is_cut_off = self.cuts.first() == Some(&0)
            && count > SETTLING
            && times[1..].iter().all(|&time| !Ratio::HALF.is_reached(times[0], time));
        let is_cold = |&step: &usize| match step {
            0 => is_cut_off || self.stands_out(0, 0..0),
            _ => {
                (step < SETTLING && step != first_timed || self.has_new_kernel[step])
                    && self.stands_out(step, step + 1..count)
            }
        };
        (0..count / WARM_UP_DIVISOR).rfind(is_cold).map_or(0, |step| step + 1)
    }

    /// A late step that is slow for its new kernels, as when a short last batch is compiled for.
    /// Unless a benchmark times it, the very last may be slow for any reason.
    fn odd_ending(&self, start: usize, is_timed: bool) -> Option<usize> {
        let is_suspect =
            |&step: &usize| self.has_new_kernel[step] || !is_timed && step + 1 == self.count;
        let last_few = self.late().max(start + SETTLING)..self.count;
        last_few.filter(is_suspect).find(|&step| self.stands_out(step, start..step))
    }

    /// How many steps to keep. A checkpoint's time falls into the step after it, so one that
    /// follows the last step is in none. The mean would be too low, unless the steps since the
    /// checkpoint before are left out too.
    fn whole_periods(&self) -> usize {
        let extra = |step: usize| self.items(step).get(self.usual_length..).unwrap_or_default();
        let comes_again = |&step: &usize| {
            let after = self.sequence.items[self.cuts[self.count]..].iter().take(extra(step).len());
            extra(step).iter().map(|item| item.symbol).eq(after.map(|item| item.symbol))
        };
        let is_costly =
            |&step: &usize| self.stands_out(step, 0..0) || self.stands_out(step + 1, 0..0);
        let last =
            (self.count / 2..self.count.saturating_sub(2)).rfind(|&step| !extra(step).is_empty());
        last.filter(comes_again).filter(is_costly).map_or(self.count, |step| step + 2)
    }
}

/// For a program without a loop: the span from the end of its last long pause, or of its warm-up's
/// wait for the device, that has most of the GPU's work ahead. A chosen range or start is taken
/// as it is.
pub fn main_work(trace: &Trace, scope: &Scope) -> Interval {
    /// A pause is long if it is over this part of the time that follows it.
    const LONG_PAUSE_DIVISOR: Ns = 4;
    let (hull, work) = (scope.span.hull(), || scope.ops(trace));
    let mut allowance = WARM_UP_SHARE * work().map(|(_, op)| op.duration() as f64).sum::<f64>();
    if scope.filter.range.is_some() || scope.filter.from.is_some() {
        return hull;
    }
    let bulk = work().find(|(_, op)| {
        allowance -= op.duration() as f64;
        allowance < 0.0
    });
    let Some((bulk, _)) = bulk else { return hull };
    let (mut start, mut free_since, mut has_prepared) = (hull.start, hull.start, false);
    for (id, call) in
        trace.calls.entries().take_while(|(_, call)| call.start <= submitted(trace, bulk))
    {
        let kind = trace.apis[call.api].kind;
        has_prepared |=
            matches!(kind, CallKind::Load | CallKind::KernelLookup | CallKind::Allocate);
        if scope.contains_call(trace, id) {
            if call.start - free_since > (hull.end - call.start) / LONG_PAUSE_DIVISOR {
                start = call.start;
            }
            if kind == CallKind::DeviceSync && has_prepared && call.end <= trace.ops[bulk].start {
                start = call.end;
            }
            free_since = free_since.max(call.end);
        }
    }
    Interval::new(start, hull.end)
}
