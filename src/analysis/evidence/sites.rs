//! The line of the user's code that each call came from.

use rustc_hash::FxHashMap;

use super::backward::ForwardStacks;
use super::context;
use crate::analysis::graph::SharedFacts;
use crate::trace::{CallId, Frame, Id, IdVec, StackId, Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(std::num::NonZeroU32);

/// A program whose work never repeats would give each call keys of its own.
const MOST_CONTEXTS: usize = 1 << 18;
/// This many calls show most places of a loop, even where only one in ten has a stack.
const LOOK_AHEAD: usize = 1 << 17;

/// Stacks are sampled, so a call without one takes that of the latest call that had one and did
/// the same, after as much as possible of the same work. Failing that, it takes that of the next.
pub struct Sites<'t> {
    trace: &'t Trace,
    forward: ForwardStacks,
    by_call: IdVec<CallId, Option<StackId>>,
    by_stack: IdVec<StackId, Option<SiteId>>,
    frames: Vec<Frame>,
    ids: FxHashMap<Frame, SiteId>,
}

impl<'t> Sites<'t> {
    pub fn new(shared: &SharedFacts<'t>) -> Self {
        let (trace, by_call) = (shared.trace, borrow_stacks(shared));
        let forward = ForwardStacks::new(shared, &by_call);
        let (by_stack, frames, ids) = Default::default();
        let mut sites = Self { trace, forward, by_call, by_stack, frames, ids };
        let lines = trace.stacks.ids().map(|id| {
            let stack = &trace.stacks[sites.forward.of_stack(id).unwrap_or(id)];
            stack.user_frame().map(|frame| sites.add(frame))
        });
        sites.by_stack = lines.collect();
        sites
    }

    pub fn add(&mut self, frame: &Frame) -> SiteId {
        let site = frame.site();
        *self.ids.entry(site).or_insert_with(|| {
            self.frames.push(site);
            SiteId(std::num::NonZeroU32::MIN.saturating_add(self.frames.len() as u32 - 1))
        })
    }

    pub fn of(&self, call: CallId) -> Option<SiteId> {
        self.of_stack(self.origin(call)?)
    }

    /// The stack that has the call's line: in a backward pass, that of the forward operator.
    pub fn origin(&self, call: CallId) -> Option<StackId> {
        self.forward.of(call).or(self.stack(call))
    }

    pub fn of_stack(&self, stack: StackId) -> Option<SiteId> {
        self.by_stack[stack]
    }

    pub fn stack(&self, call: CallId) -> Option<StackId> {
        self.by_call.get(call.index()).copied().flatten()
    }

    /// Its line is that of a call like it, or of the forward pass.
    pub fn is_borrowed(&self, call: CallId) -> bool {
        let is_own = self.trace.calls[call].stack.is_some() && self.forward.of(call).is_none();
        !is_own && self.of(call).is_some()
    }

    pub fn frame(&self, site: SiteId) -> &Frame {
        &self.frames[site.0.get() as usize - 1]
    }

    pub fn all(&self) -> impl Iterator<Item = SiteId> + use<> {
        (1..=self.frames.len() as u32).filter_map(std::num::NonZeroU32::new).map(SiteId)
    }
}

/// Empty for a trace without stacks.
fn borrow_stacks(shared: &SharedFacts) -> IdVec<CallId, Option<StackId>> {
    if shared.trace.stacks.is_empty() {
        return IdVec::default();
    }
    let mut stacks: IdVec<CallId, _> = vec![None; shared.trace.calls.len()].into();
    // A window of a long run has no first rounds, in which the tracer takes nearly every stack.
    let mut latest = FxHashMap::default();
    for (_, call, keys) in context::calls(shared).take(LOOK_AHEAD) {
        for (key, stack) in keys.into_iter().filter_map(|key| Some((key, call.stack?))) {
            latest.entry(key).or_insert(stack);
        }
    }
    for (id, call, keys) in context::calls(shared) {
        stacks[id] = call.stack.or_else(|| keys.iter().find_map(|key| latest.get(key)).copied());
        if let Some(stack) = call.stack
            && latest.get(&keys[0]) != Some(&stack)
        {
            if latest.len() >= MOST_CONTEXTS {
                latest.clear();
            }
            latest.extend(keys.map(|key| (key, stack)));
        }
    }
    stacks
}
