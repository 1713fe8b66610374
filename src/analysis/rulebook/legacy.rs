//! The barrier around the legacy default stream: its work follows all earlier work of its context's
//! blocking streams, and their later work follows it.

use crate::trace::{ContextId, IdVec, StreamId, StreamKind, Trace};

pub struct LegacyBarrier<'t> {
    trace: &'t Trace,
    /// The legacy stream once it has had work, and the blocking streams that have had some since.
    sides: IdVec<ContextId, (Option<StreamId>, Vec<StreamId>)>,
    is_listed: IdVec<StreamId, bool>,
}

impl<'t> LegacyBarrier<'t> {
    pub fn new(trace: &'t Trace) -> Self {
        let sides = vec![Default::default(); trace.contexts.len()].into();
        Self { trace, sides, is_listed: vec![false; trace.streams.len()].into() }
    }

    /// The other streams whose work so far comes before this one's next. A wait for the legacy
    /// stream takes them in too; of a wait for a blocking one, CUDA does not say so.
    pub fn ahead_of(&self, id: StreamId) -> &[StreamId] {
        let stream = &self.trace.streams[id];
        match stream.kind {
            StreamKind::Legacy => &self.sides[stream.context].1,
            StreamKind::Blocking if !self.is_listed[id] => self.sides[stream.context].0.as_slice(),
            _ => &[],
        }
    }

    /// The stream is given work, which has passed the barrier.
    pub fn enter(&mut self, id: StreamId) {
        let stream = &self.trace.streams[id];
        let (legacy, blocking) = &mut self.sides[stream.context];
        if stream.kind == StreamKind::Legacy {
            *legacy = Some(id);
            blocking.drain(..).for_each(|other| self.is_listed[other] = false);
        } else if stream.kind == StreamKind::Blocking && !self.is_listed[id] {
            self.is_listed[id] = true;
            blocking.push(id);
        }
    }
}
