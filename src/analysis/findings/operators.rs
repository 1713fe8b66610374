//! The operators behind a cause's time.

use rustc_hash::FxHashMap;

use crate::analysis::attribution::path::{Blames, largest_sums};
use crate::analysis::cause::Cause;
use crate::analysis::causes::small_readback::is_small_readback;
use crate::analysis::evidence::background::Background;
use crate::analysis::graph::NEARBY;
use crate::analysis::libraries::operators::{CallPath, Operator};
use crate::analysis::libraries::tags::Effect;
use crate::analysis::rulebook::Machine;
use crate::plumbing::ratio::Ratio;
use crate::trace::{CallId, CallKind, Direction, Frame, Id, Ns, RangeKind, StackId, Work};

/// So many of the costliest stacks are looked at.
const MOST_STACKS: usize = 24;
/// An operator with less of the time than this gets no advice of its own.
const WORTH_ADVICE: Ratio = Ratio::percent(15);

/// An operator, with the line at which it costs most.
pub struct Culprit {
    pub operator: Operator,
    pub site: Option<Frame>,
}

/// The costliest first. Empty unless they account for most of the time. `example` stands for all
/// calls in a trace without stacks.
pub fn behind(
    whole: &Background,
    cause: Cause,
    blames: &Blames,
    example: Option<CallId>,
) -> Vec<Culprit> {
    use Cause::*;
    if !matches!(
        cause,
        SmallReadback | ExplicitSync | PageableCopy | BlockingCopy | RepeatedCopy | AllocFree
    ) {
        return Vec::new();
    }
    let by_stack = blames.iter().flat_map(|(_, blamed)| &blamed.by_stack);
    let mut stacks = largest_sums(by_stack.map(|(&stack, &time)| (stack, time)));
    stacks.truncate(MOST_STACKS);
    let mut calls = calls_with(whole, cause, &stacks);
    if calls.is_empty() {
        calls.extend(example.map(|call| (call, 1)));
    }
    let total: Ns = calls.iter().map(|(_, time)| time).sum();
    let mut found = Vec::<(Culprit, Ns)>::new();
    for (call, time) in calls {
        let Some(mut operator) = operator_of(whole, cause, call) else { continue };
        if operator.is_plain_copy && !matches!(cause, SmallReadback | ExplicitSync) {
            operator.advice = None;
        }
        // Operators with one fix are one thing to change.
        let fix = |operator: &Operator| operator.advice.as_ref().map(|(_, fix)| fix.clone());
        match found.iter_mut().find(|(other, _)| fix(&other.operator) == fix(&operator)) {
            Some((_, sum)) => *sum += time,
            None => {
                let site = whole.sites.of(call).map(|site| *whole.sites.frame(site));
                found.push((Culprit { operator, site }, time));
            }
        }
    }
    if !Ratio::HALF.is_reached(found.iter().map(|(_, time)| time).sum::<Ns>(), total) {
        return Vec::new();
    }
    found.sort_by_key(|(_, time)| -time);
    let first = found.first().map_or(0, |(_, time)| *time);
    found.retain(|&(_, time)| time == first || WORTH_ADVICE.is_reached(time, total));
    found.into_iter().map(|(culprit, _)| culprit).collect()
}

/// For each stack, the last call with it that can have the cause.
fn calls_with(whole: &Background, cause: Cause, stacks: &[(StackId, Ns)]) -> Vec<(CallId, Ns)> {
    let (trace, mut found) = (whole.trace, FxHashMap::default());
    for (id, call) in trace.calls.entries().rev() {
        if found.len() == stacks.len() {
            break;
        }
        let Some(stack) = call.stack.filter(|stack| stacks.iter().any(|(own, _)| own == stack))
        else {
            continue;
        };
        // A Python stack is the same for all the calls of its line.
        let fits = match trace.apis[call.api].kind {
            CallKind::Allocate | CallKind::Free => cause == Cause::AllocFree,
            CallKind::Copy | CallKind::CopyAsync => cause != Cause::AllocFree,
            kind => kind.is_wait() && cause != Cause::AllocFree,
        };
        if fits {
            found.entry(stack).or_insert(id);
        }
    }
    stacks.iter().filter_map(|(stack, time)| Some((*found.get(stack)?, *time))).collect()
}

fn operator_of(whole: &Background, cause: Cause, id: CallId) -> Option<Operator> {
    let (trace, call) = (whole.trace, &whole.trace.calls[id]);
    let begun = &trace.ranges[..trace.ranges.partition_point(|range| range.start <= call.start)];
    let around = begun.iter().filter(|range| {
        range.kind == RangeKind::Operator && range.thread == call.thread && range.end >= call.end
    });
    let ranges = Vec::from_iter(around.map(|range| &*trace.texts[range.name]));
    let stack = whole.sites.stack(id).map(|stack| &trace.stacks[stack]);
    let effect = if cause == Cause::AllocFree { Effect::SetUp } else { effect_of(whole, id) };
    CallPath::new(trace, stack, &ranges, effect).operator()
}

/// A wait that follows a copy from the same line is that copy's.
fn effect_of(whole: &Background, id: CallId) -> Effect {
    let trace = whole.trace;
    let copied = |call| Some(trace.work(whole.shared.submitted(call)?));
    let earlier = (0..id.index()).rev().take(NEARBY).map(CallId::new);
    let before = earlier
        .filter(|&other| !trace.calls[other].is_nested)
        .find(|&other| trace.calls[other].thread == trace.calls[id].thread)
        .filter(|&other| whole.sites.of(other) == whole.sites.of(id));
    match copied(id).or_else(|| copied(before?)) {
        Some(work) if is_small_readback(work) => Effect::Readback,
        Some(Work::Copy(copy)) => match copy.direction {
            Direction::DeviceToHost => Effect::Download,
            Direction::HostToDevice
                if copy.bytes.is_some_and(|bytes| bytes <= Machine::STAGED_AT_ONCE) =>
            {
                Effect::SmallUpload
            }
            Direction::HostToDevice => Effect::Upload,
            _ => Effect::Wait,
        },
        _ => Effect::Wait,
    }
}
