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
    /// They are few and not inside a model, so a graph of the rest leaves them as they are.
    pub can_stay_outside: bool,
    pub forbid_graph: bool,
}

impl Obstacles {
    /// `None` unless every step has a wait. Those inside a model count first.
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
        // A wait that ends the last step comes after the steps.
        let in_each_step = |waits: &BTreeMap<_, usize>, least| {
            waits.values().sum::<usize>() >= least * steps.unflagged_count.saturating_sub(1).max(1)
        };
        let is_in_model = in_each_step(&inside, 1);
        let forbid_graph = in_each_step(if has_model { &inside } else { &all }, TOO_MANY);
        let waits =
            Some(if is_in_model { inside } else { all }).filter(|waits| in_each_step(waits, 1))?;
        Some(Self {
            per_step: ((waits.values().sum::<usize>() + steps.count() / 2) / steps.count()).max(1),
            stack: waits.into_iter().max_by_key(|&(_, count)| count)?.0,
            can_stay_outside: !is_in_model && !forbid_graph,
            forbid_graph,
        })
    }
}
