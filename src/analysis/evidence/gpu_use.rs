//! When each context and each GPU had work running.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use crate::trace::{ContextFamily, ContextId, DeviceId, IdVec, IntervalSet, IntervalSum, Trace};

pub struct GpuUse<'t> {
    trace: &'t Trace,
    activity: OnceLock<FxHashMap<ContextFamily, IntervalSet>>,
    loads: OnceLock<IdVec<DeviceId, IntervalSum>>,
}

impl<'t> GpuUse<'t> {
    pub fn new(trace: &'t Trace) -> Self {
        Self { trace, activity: OnceLock::new(), loads: OnceLock::new() }
    }

    /// When a context of the same family had an operation running, migrations aside.
    pub fn activity(&self, context: ContextId) -> &IntervalSet {
        &self.families()[&self.trace.contexts[context].family()]
    }

    fn families(&self) -> &FxHashMap<ContextFamily, IntervalSet> {
        self.activity.get_or_init(|| {
            let families =
                self.trace.contexts.iter().map(|context| (context.family(), Default::default()));
            let mut sets = FxHashMap::<_, IntervalSet>::from_iter(families);
            for (id, op) in self.trace.ops.entries() {
                if !self.trace.transfer(id).is_some_and(|copy| copy.is_migration) {
                    let family = self.trace.context_of(op.stream).family();
                    sets.entry(family).or_default().push(op.interval());
                }
            }
            sets
        })
    }

    /// The same, summed over a device's contexts.
    pub fn load(&self, device: DeviceId) -> &IntervalSum {
        let sum_up = || {
            let mut sets = IdVec::from(vec![Vec::new(); self.trace.devices.len()]);
            for (family, set) in self.families() {
                sets[family.device].push(set);
            }
            let sum =
                |sets: &Vec<&IntervalSet>| IntervalSum::new(sets.iter().flat_map(|set| set.iter()));
            sets.iter().map(sum).collect()
        };
        &self.loads.get_or_init(sum_up)[device]
    }
}
