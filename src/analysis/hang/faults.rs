//! Mistakes in a program's CUDA calls, whether or not it hung: the first error, and streams or
//! memory of one context used from another.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::backlog::enqueues;
use super::status;
use crate::trace::{CallId, CallKind, ContextId, Id, ProcessId, Recorder, StreamId, Trace};

pub struct Fault {
    pub kind: FaultKind,
    /// The first call that made it.
    pub call: CallId,
    pub status: Option<i32>,
    /// Calls that made the same mistake; for the first error, all that failed.
    pub count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FaultKind {
    FirstError,
    ForeignStream { stream: StreamId, user: ContextId },
    ForeignPointer { address: u64, owner: ContextId, user: ContextId },
}

impl FaultKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::FirstError => "first_error",
            Self::ForeignStream { .. } => "foreign_stream",
            Self::ForeignPointer { .. } => "foreign_pointer",
        }
    }
}

pub fn faults(trace: &Trace) -> Vec<Fault> {
    let mut faults = Vec::from_iter(first_error(trace));
    let mut processes = Vec::from_iter(trace.contexts.iter().map(|context| context.process));
    processes.sort_unstable();
    if processes.windows(2).any(|pair| pair[0] == pair[1]) {
        faults.extend(wrong_contexts(trace));
    }
    faults
}

pub fn error_of(trace: &Trace, call: CallId) -> Option<i32> {
    trace.arguments_of(call).status.filter(|&status| status::is_error(status))
}

/// Libraries probe with getters and lookups that they expect to fail, and the runtime recovers
/// from some errors of the calls inside its own. None of those count, unless the error is sticky.
fn first_error(trace: &Trace) -> Option<Fault> {
    trace.arguments.iter().find(|arguments| arguments.status.is_some_and(status::is_error))?;
    let outer = trace.calls.entries().filter(|(_, call)| !call.is_nested);
    let exit_calls = ExitCalls::new(trace);
    let mut failed = outer.filter_map(|(id, _)| {
        let status = error_of(trace, id).filter(|&status| !exit_calls.is_profilers(id, status))?;
        (status::is_sticky(status) || !trace.api(id).name.contains("Get")).then_some((id, status))
    });
    let (call, status) = failed.next()?;
    Some(Fault {
        kind: FaultKind::FirstError,
        call,
        status: Some(status),
        count: 1 + failed.count(),
    })
}

/// A profiler waits for the GPU through the driver as the program exits, so that its last records
/// arrive. That fails where the context is gone, or is not current on the profiler's own thread.
struct ExitCalls<'t> {
    trace: &'t Trace,
    /// By process, the last call that submitted work.
    last_submission: Vec<Option<CallId>>,
    /// By thread, whether it submitted work, and whether it did so through the runtime.
    submits: Vec<bool>,
    uses_runtime: Vec<bool>,
}

impl<'t> ExitCalls<'t> {
    fn new(trace: &'t Trace) -> Self {
        let mut last_submission = vec![None; trace.processes.len()];
        let mut submits = vec![false; trace.threads.len()];
        let mut uses_runtime = submits.clone();
        for (id, call) in trace.calls.entries().filter(|(_, call)| !call.is_nested) {
            if trace.api(id).kind.submits() {
                last_submission[trace.process_of(id).index()] = Some(id);
                submits[call.thread.index()] = true;
                uses_runtime[call.thread.index()] |= is_runtime(trace, id);
            }
        }
        Self { trace, last_submission, submits, uses_runtime }
    }

    /// A thread that does its work through the driver may as well have made the call itself.
    fn is_profilers(&self, call: CallId, status: i32) -> bool {
        let (trace, kind) = (self.trace, self.trace.api(call).kind);
        let thread = trace.calls[call].thread.index();
        trace.origin.recorder != Recorder::Cuwhy
            && status::lacks_context(status)
            && (kind.is_wait() || kind == CallKind::Profiler)
            && !is_runtime(trace, call)
            && self.last_submission[trace.process_of(call).index()] < Some(call)
            && (!self.submits[thread] || self.uses_runtime[thread])
    }
}

fn is_runtime(trace: &Trace, call: CallId) -> bool {
    trace.api(call).name.starts_with("cuda")
}

/// Device memory that is allocated, by process and start.
#[derive(Default)]
struct Allocations(BTreeMap<(ProcessId, u64), (u64, ContextId)>);

impl Allocations {
    fn owner(&self, process: ProcessId, address: u64) -> Option<ContextId> {
        let (&(_, start), &(bytes, context)) =
            self.0.range((process, 0)..=(process, address)).next_back()?;
        (address - start < bytes).then_some(context)
    }
}

fn wrong_contexts(trace: &Trace) -> Vec<Fault> {
    use CallKind::*;
    let has_peers = trace.apis.iter().any(|api| api.name.contains("EnablePeerAccess"));
    let device = |context: ContextId| trace.contexts[context].device;
    let is_same_family =
        |a: ContextId, b: ContextId| trace.contexts[a].family() == trace.contexts[b].family();
    let mut allocations = Allocations::default();
    let mut faults: Vec<Fault> = Vec::new();
    let mut seen = FxHashMap::default();
    for (id, call) in trace.calls.entries().filter(|(_, call)| !call.is_nested) {
        let (api, arguments) = (trace.api(id), trace.arguments_of(id));
        let (process, status) = (trace.threads[call.thread].process, error_of(trace, id));
        let Some(current) = arguments.context else { continue };
        let of_stream = call.stream.map_or(current, |stream| trace.streams[stream].context);
        let mut report = |kind: FaultKind, owner: ContextId, user: ContextId| {
            let index = *seen.entry((kind.name(), owner, user, call.api)).or_insert_with(|| {
                faults.push(Fault { kind, call: id, status, count: 0 });
                faults.len() - 1
            });
            faults[index].count += 1;
        };

        // Copies, events and waits across GPUs are the normal way to join them.
        let is_copy = matches!(api.kind, Copy | CopyAsync);
        let is_local_work = enqueues(api.kind)
            && !matches!(api.kind, EventRecord | StreamWaitEvent | Prefetch | HostFunction)
            && !(is_copy && device(of_stream) != device(current));
        if let Some(stream) = call.stream
            && !is_same_family(of_stream, current)
            && (is_local_work || status.is_some_and(|status| !status::is_sticky(status)))
        {
            report(FaultKind::ForeignStream { stream, user: current }, of_stream, current);
        }

        match (api.kind, arguments.address) {
            (Allocate, Some(start)) if status.is_none() && is_device_allocation(&api.name) => {
                allocations.0.insert((process, start), (arguments.bytes.unwrap_or(1), current));
            }
            (Free | FreeAsync, Some(start)) => drop(allocations.0.remove(&(process, start))),
            (Copy | CopyAsync | Memset | MemsetAsync | WaitValue | WriteValue, _) => {
                let addresses = [arguments.address, arguments.source].into_iter().flatten();
                let mut owners =
                    addresses.filter_map(|at| Some((at, allocations.owner(process, at)?)));
                let is_own = owners.clone().any(|(_, owner)| is_same_family(owner, of_stream));
                let (Some((address, owner)), false) = (owners.next(), is_own) else { continue };
                let is_meant = api.name.contains("Peer")
                    || device(owner) != device(of_stream) && (has_peers || api.kind == Copy);
                if status.is_some() || !is_meant {
                    let kind = FaultKind::ForeignPointer { address, owner, user: of_stream };
                    report(kind, owner, of_stream);
                }
            }
            _ => {}
        }
    }
    faults
}

fn is_device_allocation(name: &str) -> bool {
    matches!(name, "cudaMalloc" | "cudaMallocPitch" | "cuMemAlloc" | "cuMemAllocPitch")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::sketch::Sketch;
    use crate::trace::{Arguments, Kernel, Ns, Work};

    /// Thread 1 launches with `launch` at the times 10 and 30. Is the other call's failure told?
    fn is_told(launch: &str, (thread, call, at): (u64, &str, Ns), status: i32) -> bool {
        let mut sketch = Sketch::new();
        sketch.builder.trace.origin.recorder = Recorder::Nsys;
        let kernel = Work::Kernel(Kernel::named(sketch.builder.text("k")));
        for at in [10, 30] {
            sketch.call(launch, at..at + 2);
            sketch.op(7, kernel, at + 3..at + 5);
        }
        let failure = Arguments { status: Some(status), ..Arguments::default() };
        let failure = sketch.builder.arguments(failure);
        sketch.on_thread(thread);
        sketch.call(call, at..at + 2).arguments = Some(failure);
        !faults(&sketch.finish()).is_empty()
    }

    #[test]
    fn the_profilers_wait_at_exit_is_no_error_of_the_program() {
        assert!(!is_told("cuLaunchKernel", (2, "cuCtxSynchronize", 50), 201));
        assert!(!is_told("cudaLaunchKernel", (1, "cuCtxSynchronize", 50), 709));
    }

    #[test]
    fn what_the_program_may_have_called_is_told() {
        assert!(is_told("cudaLaunchKernel", (2, "cuCtxSynchronize", 20), 201));
        assert!(is_told("cudaLaunchKernel", (2, "cuCtxSynchronize", 50), 700));
        assert!(is_told("cudaLaunchKernel", (2, "cuMemFree", 50), 201));
        assert!(is_told("cudaLaunchKernel", (1, "cudaDeviceSynchronize", 50), 709));
        assert!(is_told("cuLaunchKernel", (1, "cuCtxSynchronize", 50), 709));
    }
}
