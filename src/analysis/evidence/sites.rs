//! The line of the user's code that each call came from.

use rustc_hash::FxHashMap;

use crate::analysis::graph::SharedFacts;
use crate::analysis::libraries::backward::ForwardLines;
use crate::trace::{CallId, Frame, Id, IdVec, StackId, Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(std::num::NonZeroU32);

/// Stacks are sampled, so a call without one takes that of the latest call that had one and did
/// the same: the same function and work, after the same function and work if there is one.
pub struct Sites<'t> {
    trace: &'t Trace,
    forward: ForwardLines,
    by_call: IdVec<CallId, Option<StackId>>,
    by_stack: IdVec<StackId, Option<SiteId>>,
    frames: Vec<Frame>,
    ids: FxHashMap<Frame, SiteId>,
}

impl<'t> Sites<'t> {
    pub fn new(shared: &SharedFacts<'t>) -> Self {
        let (trace, (by_call, by_stack, frames, ids)) = (shared.trace, Default::default());
        let mut sites =
            Self { trace, forward: ForwardLines::new(trace), by_call, by_stack, frames, ids };
        let lines = trace.stacks.ids().map(|id| {
            let stack = &trace.stacks[sites.forward.of(id).unwrap_or(id)];
            stack.user_frame().map(|frame| sites.add(frame))
        });
        sites.by_stack = lines.collect();
        if trace.stacks.is_empty() {
            return sites;
        }
        sites.by_call = vec![None; trace.calls.len()].into();
        let mut before = vec![None; trace.threads.len()];
        let mut samples = FxHashMap::default();
        for (id, call) in trace.calls.entries().filter(|(_, call)| !call.is_nested) {
            let activity = (call.api, shared.submitted(id).map(|op| trace.ops[op].work));
            let previous = before[call.thread.index()].replace(activity);
            let keys = [(activity, previous), (activity, None)];
            sites.by_call[id] = match call.stack {
                Some(stack) => {
                    samples.extend(keys.map(|key| (key, stack)));
                    Some(stack)
                }
                None => keys.iter().find_map(|key| samples.get(key)).copied(),
            };
        }
        sites
    }

    pub fn add(&mut self, frame: &Frame) -> SiteId {
        let offset = if frame.line.is_some() { None } else { frame.offset };
        let site = Frame { offset, ..*frame };
        *self.ids.entry(site).or_insert_with(|| {
            self.frames.push(site);
            SiteId(std::num::NonZeroU32::MIN.saturating_add(self.frames.len() as u32 - 1))
        })
    }

    pub fn of(&self, call: CallId) -> Option<SiteId> {
        self.of_stack(self.stack(call)?)
    }

    pub fn of_stack(&self, stack: StackId) -> Option<SiteId> {
        self.by_stack[stack]
    }

    pub fn stack(&self, call: CallId) -> Option<StackId> {
        self.by_call.get(call.index()).copied().flatten()
    }

    /// Its line is that of a call like it, or of the forward pass.
    pub fn is_borrowed(&self, call: CallId) -> bool {
        let own = self.trace.calls[call].stack;
        own.is_none_or(|stack| self.forward.of(stack).is_some()) && self.of(call).is_some()
    }

    pub fn frame(&self, site: SiteId) -> &Frame {
        &self.frames[site.0.get() as usize - 1]
    }

    pub fn all(&self) -> impl Iterator<Item = SiteId> + use<> {
        (1..=self.frames.len() as u32).filter_map(std::num::NonZeroU32::new).map(SiteId)
    }
}
