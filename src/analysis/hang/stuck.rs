//! The threads that wait, and why their calls might not return.

use std::collections::BTreeMap;

use super::run::StalledRun;
use super::status;
use crate::analysis::cause::Cause;
use crate::trace::{CallId, CallKind, Framework, Memory, Ns, ThreadId};

pub struct Stuck {
    /// The outermost open call, or the latest of the queries.
    pub call: CallId,
    /// The open calls inside it, outermost first.
    pub inner: Vec<CallId>,
    pub waited: Ns,
    pub is_polling: bool,
    pub waits_for: Awaited,
}

/// What a call waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// The work that it names, as asked.
    Wait,
    /// Its own copy, and the program would wait for that next anyway.
    CopyThenWait,
    /// Its own work.
    Own(Cause),
    /// All earlier work of its context.
    Context(Cause),
    /// Room in its stream's launch queue.
    Queue,
    /// Another thread's call.
    Lock,
    /// Nothing: it is a query that keeps failing.
    Error(i32),
    Unknown,
}

impl Awaited {
    /// The cause, where the program did not ask to wait.
    pub fn implicit_wait(self) -> Option<Cause> {
        match self {
            Self::Own(Cause::BlockingCopy) => None,
            Self::Own(cause) | Self::Context(cause) => Some(cause),
            Self::Queue => Some(Cause::LaunchQueueFull),
            Self::Lock => Some(Cause::DriverLock),
            Self::Wait | Self::CopyThenWait | Self::Error(_) | Self::Unknown => None,
        }
    }
}

impl Stuck {
    /// The innermost open call that loads code.
    pub fn load(&self, run: &StalledRun) -> Option<CallId> {
        let is_load =
            |&&call: &&CallId| matches!(run.kind(call), CallKind::Load | CallKind::KernelLookup);
        [self.call].iter().chain(&self.inner).rfind(is_load).copied()
    }

    /// The ways in which the call can block, the likeliest first.
    pub fn possibly_awaited(&self, run: &StalledRun) -> Vec<Awaited> {
        use Awaited::{Lock, Own, Queue};
        use CallKind::*;
        let (call, arguments) = (self.call, run.arguments(self.call));
        let load = Awaited::Context(Cause::ModuleLoad);
        let drain = Awaited::Context(Cause::Reconfiguration);
        let unexplained = Awaited::Context(Cause::Unexplained);
        match run.kind(call) {
            _ if self.load(run).is_some() => vec![load],
            StreamQuery | EventQuery => match arguments.status {
                Some(code) if status::is_error(code) => vec![Awaited::Error(code)],
                _ => vec![Awaited::Wait],
            },
            StreamSync | EventSync | DeviceSync | Context | Profiler => vec![Awaited::Wait],
            Launch | GraphLaunch => {
                let blocks = run.rules.settings_of(call).launches_block;
                let own = blocks.then_some(Own(Cause::LaunchBlocking));
                let load = run.loads_its_kernel(call).then_some(load);
                [own, Some(Queue), load, Some(Lock), Some(drain)].into_iter().flatten().collect()
            }
            CopyAsync if run.is_pageable(call) && waits_after_copies(run, call) => {
                vec![Awaited::CopyThenWait]
            }
            CopyAsync if run.is_pageable(call) => vec![Own(Cause::PageableCopy)],
            CopyAsync if arguments.host_memory == Some(Memory::Unknown) => {
                vec![Queue, Own(Cause::PageableCopy), Lock, Own(Cause::BlockingCopy)]
            }
            CopyAsync => vec![Queue, Lock, Own(Cause::BlockingCopy)],
            Copy if run.trace.api(call).is_peer_fence() => {
                vec![Queue, Lock, Own(Cause::BlockingCopy)]
            }
            Copy | Memset => vec![Own(Cause::BlockingCopy)],
            Free if !run.rules.free_drains(call) => vec![Lock, unexplained],
            Free => vec![Awaited::Context(Cause::AllocFree)],
            Allocate | AllocateAsync | FreeAsync => vec![Lock, Awaited::Context(Cause::AllocFree)],
            Configure => vec![Lock, drain],
            // Reading a kernel's attributes loads it.
            Other if is_about_a_kernel(&run.trace.api(call).name) => vec![load],
            _ => vec![Queue, Lock, unexplained],
        }
    }
}

fn is_about_a_kernel(name: &str) -> bool {
    ["FuncGetAttribute", "Occupancy", "GetSymbol", "GetGlobal"]
        .iter()
        .any(|part| name.contains(part))
}

/// PyTorch's `.cpu()` and many helpers are an Async copy and then a wait for it.
fn waits_after_copies(run: &StalledRun, copy: CallId) -> bool {
    let trace = run.trace;
    let stack = trace.calls[copy].stack;
    let thread = trace.calls[copy].thread;
    let own = trace.calls.entries().filter(|(_, call)| call.thread == thread && !call.is_nested);
    let mut next_kind = None;
    for (id, call) in own.rev().filter(|(id, _)| *id < copy && run.kind(*id) != CallKind::Other) {
        if run.kind(id) == CallKind::CopyAsync && stack.is_some() && call.stack == stack {
            return next_kind == Some(CallKind::StreamSync);
        }
        next_kind = Some(run.kind(id));
    }
    trace.origin.framework == Some(Framework::PyTorch)
}

/// The threads with a call open, or a query polled, through at least the second half of the stall.
pub fn find(run: &StalledRun) -> Vec<Stuck> {
    let (trace, stall) = (run.trace, run.stall);
    let middle = stall.since.midpoint(stall.until);
    let is_query = |id| run.kind(id).is_query();
    let mut threads: BTreeMap<ThreadId, (Stuck, Ns)> = BTreeMap::new();
    for (id, call) in trace.calls.entries() {
        let stuck = |is_polling| Stuck {
            call: id,
            inner: vec![],
            waited: 0,
            is_polling,
            waits_for: Awaited::Unknown,
        };
        let has_failed = is_query(id) && run.arguments(id).status.is_some();
        match threads.get_mut(&call.thread) {
            Some((outer, _)) if call.is_nested && call.is_open => outer.inner.push(id),
            _ if call.is_nested => {}
            Some((poller, _)) if poller.is_polling && has_failed => poller.call = id,
            // A loop may also query things that are done, or be caught inside a query.
            Some((poller, _)) if poller.is_polling && is_query(id) => {}
            _ if call.is_open => drop(threads.insert(call.thread, (stuck(false), call.start))),
            _ if has_failed => {
                threads.insert(call.thread, (stuck(true), call.start.max(stall.since)));
            }
            Some(_) if run.kind(id) != CallKind::Other => drop(threads.remove(&call.thread)),
            _ => {}
        }
    }
    let lasting = threads.into_values().filter_map(|(stuck, since)| {
        let last = &trace.calls[stuck.call];
        let until = if last.is_open && last.end >= stall.since { stall.until } else { last.end };
        (since <= middle && until >= middle).then_some(Stuck { waited: until - since, ..stuck })
    });
    let mut lasting = Vec::from_iter(lasting);
    lasting.sort_by_key(|stuck| (stuck.is_polling, stuck.call));
    lasting
}
