//! The intervals in which a GPU, or one stream, ran nothing.

use crate::trace::{DeviceId, Id, Interval, IntervalSet, Ns, OpId, Scope, StreamId, Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Device(DeviceId),
    Stream(StreamId),
}

/// A gap is cut where the span has a hole or records are missing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gap {
    pub lane: Lane,
    pub time: Interval,
    pub before: Option<OpId>,
    pub after: Option<OpId>,
}

/// Every gap of every GPU or of every stream. A GPU's gaps add up to its idle time. A stream has
/// gaps only between its operations in the span, since it may not exist before or after them.
pub fn gaps<'a>(
    trace: &'a Trace,
    scope: &'a Scope,
    observed: &'a IntervalSet,
    of_streams: bool,
) -> impl Iterator<Item = Gap> + 'a {
    let lanes = if of_streams { trace.streams.len() } else { trace.devices.len() };
    let mut latest: Vec<Option<OpId>> = vec![None; lanes];
    let end_of = |op: Option<OpId>| op.map_or(Ns::MIN, |op| trace.ops[op].end);
    let mut ops = trace.ops.entries().filter(move |(_, op)| {
        if of_streams { scope.contains_op(op) } else { scope.contains_stream(op.stream) }
    });
    // Only a GPU has a gap after its last operation.
    let mut devices = (0..if of_streams { 0 } else { lanes }).map(DeviceId::new);
    let uncut = std::iter::from_fn(move || {
        for (id, op) in ops.by_ref() {
            let device = trace.context_of(op.stream).device;
            let (lane, index) = match of_streams {
                true => (Lane::Stream(op.stream), op.stream.index()),
                false => (Lane::Device(device), device.index()),
            };
            let before = latest[index];
            let time = Interval::new(end_of(before), op.start);
            if op.end >= time.start {
                latest[index] = Some(id);
            }
            if time.start < time.end && (before.is_some() || !of_streams) {
                return Some(Gap { lane, time, before, after: Some(id) });
            }
        }
        let device = devices.find(|device| latest[device.index()].is_some())?;
        let before = latest[device.index()];
        let time = Interval::new(end_of(before), Ns::MAX);
        Some(Gap { lane: Lane::Device(device), time, before, after: None })
    });
    uncut.flat_map(|gap| observed.within(gap.time).map(move |time| Gap { time, ..gap }))
}
