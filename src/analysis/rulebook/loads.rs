//! Which launches have to load their kernel, and so wait for all earlier work of their context.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Settings;
use crate::trace::*;

#[derive(Clone, Copy)]
pub struct KernelLaunch {
    /// It is the kernel's first launch in its context.
    pub is_first: bool,
    pub loads: bool,
}

/// Follows a trace's calls in order, through `see` and `launch`.
#[derive(Default)]
pub struct LazyLoading {
    /// The calls in which the profiler saw code loaded or compiled.
    pub recorded: FxHashSet<CallId>,
    launched: FxHashSet<(Option<ContextId>, TextId)>,
    /// Each thread's lookup that no call has used yet, and the names that nothing has preloaded.
    looked_up: FxHashMap<ThreadId, Option<TextId>>,
    unloaded: FxHashSet<(ProcessId, TextId)>,
}

impl LazyLoading {
    pub fn new(trace: &Trace) -> Self {
        use OverheadKind::*;
        let is_load =
            |overhead: &&Overhead| matches!(overhead.kind, ModuleLoad | FunctionLoad | Compilation);
        let recorded =
            trace.overheads.iter().filter(is_load).filter_map(|overhead| overhead.call).collect();
        Self { recorded, ..Self::default() }
    }

    /// The runtime looks a kernel up in the first call that names it. If that is a launch, the
    /// launch loads it; if it is a query of attributes, the kernel is preloaded.
    pub fn see(&mut self, trace: &Trace, id: CallId) {
        let (call, api, process) = (&trace.calls[id], trace.api(id), || trace.process_of(id));
        if api.kind == CallKind::KernelLookup && !call.is_nested {
            let kernel = trace.arguments_of(id).kernel;
            self.looked_up.insert(call.thread, kernel);
            self.unloaded.extend(kernel.map(|name| (process(), name)));
        } else if !self.looked_up.is_empty()
            && (matches!(api.kind, CallKind::Load | CallKind::Configure)
                || api.name.contains("FuncGetAttribute"))
            && let Some(Some(name)) = self.looked_up.remove(&call.thread)
        {
            self.unloaded.remove(&(process(), name));
        }
    }

    pub fn launch(
        &mut self,
        trace: &Trace,
        id: CallId,
        (context, kernel): (Option<ContextId>, Option<TextId>),
        settings: &Settings,
    ) -> KernelLaunch {
        let is_first = kernel.is_none_or(|name| self.launched.insert((context, name)));
        let is_looked_up = self.looked_up.remove(&trace.calls[id].thread).is_some();
        let is_unloaded = || match trace.origin.recorder {
            Recorder::Cuwhy => {
                let key = kernel.map(|name| (trace.process_of(id), name));
                is_looked_up || key.is_some_and(|key| self.unloaded.contains(&key))
            }
            // Its traces start in mid-run, so their first launches are not the program's.
            Recorder::Kineto => false,
            Recorder::Nsys | Recorder::Xla => true,
        };
        let is_lazy = is_first && settings.loads_eagerly != Some(true) && is_unloaded();
        KernelLaunch { is_first, loads: is_lazy || self.recorded.contains(&id) }
    }
}
