//! Puts a GPU's times back on the host's clock. Work starts after its call does and ends before a
//! wait for it returns, so each such pair bounds how far the GPU's clock is ahead.

use std::collections::BTreeMap;

use crate::trace::*;

/// Sound recordings disagree by this much, and the analysis allows for it.
const TOLERANCE: Ns = 20 * MICROSECOND;
/// Bounds this close pin a clock down. A contradiction this small hides no gap worth a finding.
const TIGHT: Ns = 100 * MICROSECOND;
/// A launch or a wake-up takes about this long, so the truth lies that far inside a bound.
const LATENCY: Ns = 5 * MICROSECOND;
/// One contradiction may be one bad record. It takes this many to blame the clock.
const FEWEST_CONTRADICTIONS: usize = 2;
const STEEPEST_DRIFT: f64 = 0.5;

type Clock = (ProcessId, DeviceId);

/// At `at` on the GPU's clock, that clock is at most or at least `ahead` of the host's.
#[derive(Clone, Copy)]
struct Bound {
    at: Ns,
    ahead: Ns,
    is_upper: bool,
}

impl Bound {
    /// By how much it rules out that the clocks agree.
    fn excess(&self) -> Ns {
        if self.is_upper { -self.ahead } else { self.ahead }
    }
}

/// How far a GPU's clock is ahead: `offset` at `origin`, and `drift` more for each nanosecond.
#[derive(Clone, Copy)]
struct Skew {
    origin: Ns,
    offset: Ns,
    drift: f64,
}

impl Skew {
    fn on_host(&self, time: Ns) -> Ns {
        time - self.offset - (self.drift * (time - self.origin) as f64) as Ns
    }
}

/// Expects linked operations. Returns whether it moved any.
pub fn correct(trace: &mut Trace) -> bool {
    let mut clocks = BTreeMap::<Clock, Vec<Bound>>::new();
    visit_bounds(trace, |clock, bound| {
        if bound.excess() > TOLERANCE {
            clocks.entry(clock).or_default();
        }
    });
    if clocks.is_empty() {
        return false;
    }
    visit_bounds(trace, |clock, bound| {
        if let Some(all) = clocks.get_mut(&clock) {
            all.push(bound);
        }
    });
    let mut skews = BTreeMap::new();
    for (clock, mut bounds) in clocks {
        match fit(&bounds) {
            Some(skew) => _ = skews.insert(clock, skew),
            None => {
                let unknown = around_contradictions(&mut bounds);
                trace.quality.add(Counter::ClockJumps, unknown.len() as u64);
                trace.blind.extend(unknown);
            }
        }
    }
    let mut ops = std::mem::take(&mut trace.ops);
    for op in ops.iter_mut() {
        let Some(skew) = skews.get(&clock_of(trace, op)) else { continue };
        let moved = Interval::new(skew.on_host(op.start), skew.on_host(op.end));
        if moved.is_possible() {
            (op.start, op.end) = (moved.start, moved.end);
        }
    }
    trace.ops = ops;
    trace.quality.add(Counter::SkewedClocks, skews.len() as u64);
    !skews.is_empty()
}

fn clock_of(trace: &Trace, op: &Op) -> Clock {
    let context = trace.context_of(op.stream);
    (context.process, context.device)
}

/// The only one of something that each process has.
fn sole<T: Copy + PartialEq>(
    trace: &Trace,
    all: impl Iterator<Item = (ProcessId, T)>,
) -> Vec<Option<T>> {
    let mut sole = vec![None; trace.processes.len()];
    for (process, one) in all {
        sole[process.index()].get_or_insert(Some(one)).take_if(|other| *other != one);
    }
    sole.into_iter().map(Option::flatten).collect()
}

/// Only waits that leave no doubt of what they wait for give a bound.
fn visit_bounds(trace: &Trace, mut visit: impl FnMut(Clock, Bound)) {
    let later = |a: Option<OpId>, b: OpId| a.filter(|&a| trace.ops[a].end > trace.ops[b].end);
    let mut last_of_call = vec![None; trace.calls.len()];
    for (id, op) in trace.ops.entries() {
        if let Some(call) = op.call {
            let last = &mut last_of_call[call.index()];
            *last = later(*last, id).or(Some(id));
        }
    }
    let sole_context =
        sole(trace, trace.contexts.entries().map(|(id, context)| (context.process, id)));
    let sole_stream = sole(trace, trace.streams.ids().map(|id| (trace.context_of(id).process, id)));
    let mut last_of_stream = vec![None; trace.streams.len()];
    let mut last_of_context = vec![None; trace.contexts.len()];
    for (id, call) in trace.calls.entries().filter(|(_, call)| !call.is_nested) {
        let (api, process) = (&trace.apis[call.api], trace.process_of(id).index());
        let awaited = match (api.kind, last_of_call[id.index()]) {
            (kind, Some(own)) => {
                let op = &trace.ops[own];
                let ahead = op.start - call.start;
                visit(clock_of(trace, op), Bound { at: op.start, ahead, is_upper: true });
                let last = &mut last_of_context[trace.streams[op.stream].context.index()];
                *last = later(*last, own).or(Some(own));
                // A graph's nodes may run in other streams than the one that it was given to.
                if kind != CallKind::GraphLaunch {
                    last_of_stream[op.stream.index()] = Some(own);
                }
                // Where the GPU can reach pageable memory, an Async download may return at once.
                let blocks = |copy: &Transfer| {
                    let is_staged = copy.to == Memory::Pageable && call.duration() > TIGHT;
                    copy.direction == Direction::DeviceToHost
                        && (kind == CallKind::Copy || kind == CallKind::CopyAsync && is_staged)
                };
                trace.transfer(own).is_some_and(blocks).then_some(own)
            }
            // An execution context is only a part of the context that records name.
            (CallKind::DeviceSync, None) if !api.name.contains("ExecutionCtx") => {
                let context = trace.arguments_of(id).context.or(sole_context[process]);
                context.and_then(|context| last_of_context[context.index()])
            }
            (CallKind::StreamSync, None) => {
                let has_blocked = call.duration() > TOLERANCE;
                let stream =
                    if has_blocked { call.stream.or(sole_stream[process]) } else { call.stream };
                stream.and_then(|stream| last_of_stream[stream.index()])
            }
            _ => None,
        };
        let Some(op) = awaited.map(|op| &trace.ops[op]) else { continue };
        // Another thread's launch may still have been under way.
        let was_queued =
            op.call.is_some_and(|launch| launch == id || trace.calls[launch].end <= call.start);
        if was_queued && !call.is_open && trace.arguments_of(id).status.is_none() {
            let bound = Bound { at: op.end, ahead: op.end - call.end, is_upper: false };
            visit(clock_of(trace, op), bound);
        }
    }
}

/// The line with the least drift that keeps all bounds, if the evidence is more than one record.
fn fit(bounds: &[Bound]) -> Option<Skew> {
    let origin = bounds.first()?.at;
    // The offsets that are possible with this drift.
    let room = |drift: f64| {
        bounds.iter().fold((f64::MIN / 4.0, f64::MAX / 4.0), |(least, most), bound| {
            let offset = bound.ahead as f64 - drift * (bound.at - origin) as f64;
            if bound.is_upper { (least, most.min(offset)) } else { (least.max(offset), most) }
        })
    };
    let width = |drift: f64| {
        let (least, most) = room(drift);
        most - least
    };
    let mut drift = 0.0;
    if width(0.0) < 0.0 {
        // The width is concave: it rises to one peak, and the least drift lies on the way there.
        let peak =
            bisect(-STEEPEST_DRIFT, STEEPEST_DRIFT, |drift| width(drift) >= width(drift + 1e-12));
        let enough = width(peak).min(LATENCY as f64);
        drift = bisect(0.0, peak, |drift| width(drift) >= enough);
    }
    let (least, most) = room(drift);
    let broken = bounds.iter().filter(|bound| bound.excess() > TOLERANCE).count();
    let is_pinned = drift == 0.0 && most - least <= TIGHT as f64;
    if most - least < -TOLERANCE as f64 || broken < FEWEST_CONTRADICTIONS && !is_pinned {
        return None;
    }
    // With room to spare, the offset is the one nearest to none.
    let margin = ((most - least) / 2.0).min(LATENCY as f64);
    let offset = 0f64.max(least + margin).min(most - margin);
    Some(Skew { origin, offset: offset as Ns, drift })
}

/// Where, on the way from `from` to `to`, `is_past` begins to hold.
fn bisect(mut from: f64, mut to: f64, is_past: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..40 {
        let middle = from.midpoint(to);
        if is_past(middle) { to = middle } else { from = middle }
    }
    to
}

/// Where no line fits, the GPU's times are unknown between the waits around each contradiction.
fn around_contradictions(bounds: &mut [Bound]) -> Vec<Interval> {
    let on_host = |bound: &Bound| bound.at - bound.ahead;
    bounds.sort_unstable_by_key(on_host);
    let mut begun = None;
    let stretches = bounds.split_inclusive(|bound| !bound.is_upper).filter_map(|stretch| {
        let end = on_host(stretch.last()?);
        let start = begun.replace(end).unwrap_or(on_host(&stretch[0]));
        let worst = stretch.iter().map(Bound::excess).max()?;
        (worst > TIGHT).then(|| Interval::new(start, end.saturating_add(worst)))
    });
    stretches.filter(|stretch| stretch.is_possible()).collect()
}
