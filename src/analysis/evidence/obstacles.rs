//! The waits that keep a step from being captured as a graph.

use std::collections::BTreeMap;

use super::host::Host;
use super::sites::Sites;
use crate::analysis::libraries::signs::Sign;
use crate::analysis::rounds::Steps;
use crate::trace::{CallKind, StackId, Trace};

/// With so many waits in a step, capturing the stretches between them is no practical fix.
const TOO_MANY: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Obstacles {
    pub per_step: usize,
    /// The stack with most of them.
    pub stack: Option<StackId>,
    pub forbid_graph: bool,
}

impl Obstacles {
    /// Where stacks show a model, only the waits inside it count. Those around it can stay outside
    /// the graph. Elsewhere a few waits may be at a step's ends, so only many count.
    pub fn find(trace: &Trace, steps: &Steps, sites: &Sites, host: &Host) -> Option<Self> {
        let (hull, mut has_model) = (steps.hull(), false);
        let [mut inside, mut all] = [(); 2].map(|()| BTreeMap::<Option<StackId>, usize>::new());
        let calls =
            trace.calls.entries().filter(|(_, call)| (hull.start..hull.end).contains(&call.start));
        for (id, call) in calls.filter(|(_, call)| !call.is_nested) {
            let signs = host.signs(sites.stack(id));
            let is_in_model = signs.has(Sign::Model) || signs.has(Sign::Backward);
            has_model |= is_in_model;
            let kind = trace.apis[call.api].kind;
            if kind.is_wait() || kind == CallKind::Copy {
                *all.entry(sites.stack(id)).or_default() += 1;
                *inside.entry(sites.stack(id)).or_default() += usize::from(is_in_model);
            }
        }
        let waits = if has_model { inside } else { all };
        let count: usize = waits.values().sum();
        let forbid_graph = count >= TOO_MANY * steps.unflagged_count;
        let (stack, _) = waits.into_iter().max_by_key(|&(_, count)| count)?;
        (forbid_graph || has_model && count >= steps.unflagged_count).then_some(Self {
            per_step: count.div_ceil(steps.count()),
            stack,
            forbid_graph,
        })
    }
}
