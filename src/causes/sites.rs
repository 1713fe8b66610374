//! The line of the user's code that each call came from.

use rustc_hash::FxHashMap;

use crate::graph::Graph;
use crate::trace::{CallId, Frame, Id, IdVec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(std::num::NonZeroU32);

/// Stacks are sampled, so a call without one takes the site of the latest call that had one and
/// did the same: the same function and work, after the same function and work if there is one.
#[derive(Default)]
pub struct Sites {
    by_call: IdVec<CallId, Option<SiteId>>,
    frames: Vec<Frame>,
}

impl Sites {
    pub fn new(graph: &Graph) -> Self {
        let (trace, mut sites) = (graph.trace, Self::default());
        let mut ids = FxHashMap::default();
        let mut intern = |frame: &Frame| {
            let place = Frame { offset: frame.offset.filter(|_| frame.line.is_none()), ..*frame };
            *ids.entry(place).or_insert_with(|| {
                sites.frames.push(place);
                SiteId(std::num::NonZeroU32::MIN.saturating_add(sites.frames.len() as u32 - 1))
            })
        };
        let by_stack =
            Vec::from_iter(trace.stacks.iter().map(|stack| stack.user_frame().map(&mut intern)));
        if sites.frames.is_empty() {
            return sites;
        }
        sites.by_call = vec![None; trace.calls.len()].into();
        let mut before = vec![None; trace.threads.len()];
        let mut samples = FxHashMap::default();
        for (id, call) in trace.calls.entries().filter(|(_, call)| !call.is_nested) {
            let deed = (call.api, graph.submitted(id).map(|op| trace.ops[op].work));
            let previous = before[call.thread.index()].replace(deed);
            let keys = [(deed, previous), (deed, None)];
            sites.by_call[id] = match call.stack {
                Some(stack) => {
                    samples.extend(keys.map(|key| (key, by_stack[stack.index()])));
                    by_stack[stack.index()]
                }
                None => keys.iter().find_map(|key| samples.get(key)).copied().flatten(),
            };
        }
        sites
    }

    pub fn of(&self, call: CallId) -> Option<SiteId> {
        self.by_call.get(call.index()).copied().flatten()
    }

    pub fn frame(&self, site: SiteId) -> &Frame {
        &self.frames[site.0.get() as usize - 1]
    }

    pub fn all(&self) -> impl Iterator<Item = SiteId> + use<> {
        (1..=self.frames.len() as u32).filter_map(std::num::NonZeroU32::new).map(SiteId)
    }
}
