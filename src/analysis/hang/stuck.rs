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
    pub hold: Awaited,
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
    pub fn surprise(self) -> Option<Cause> {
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
    pub fn possible_holds(&self, run: &StalledRun) -> Vec<Awaited> {
        use CallKind::*;
        let (call, arguments) = (self.call, run.arguments(self.call));
        let load = Awaited::Context(Cause::ModuleLoad);
        let drain = Awaited::Context(Cause::Reconfiguration);
        let when = |condition: bool, hold| condition.then_some(hold);
        let holds: &[Option<Awaited>] = match run.kind(call) {
            _ if self.load(run).is_some() => &[Some(load)],
            StreamQuery | EventQuery if arguments.status.is_some_and(status::is_error) => {
                &[arguments.status.map(Awaited::Error)]
            }
            StreamSync | EventSync | DeviceSync | StreamQuery | EventQuery => {
                &[Some(Awaited::Wait)]
            }
            Launch | GraphLaunch => &[
                when(
                    run.rules.settings_of(call).launches_block,
                    Awaited::Own(Cause::LaunchBlocking),
                ),
                Some(Awaited::Queue),
                when(run.loads_its_kernel(call), load),
                Some(Awaited::Lock),
                Some(drain),
            ],
            CopyAsync if run.is_pageable(call) && waits_after_copies(run, call) => {
                &[Some(Awaited::CopyThenWait)]
            }
            CopyAsync if run.is_pageable(call) => &[Some(Awaited::Own(Cause::PageableCopy))],
            CopyAsync => &[
                Some(Awaited::Queue),
                when(
                    arguments.host_memory == Some(Memory::Unknown),
                    Awaited::Own(Cause::PageableCopy),
                ),
                Some(Awaited::Lock),
                Some(Awaited::Own(Cause::BlockingCopy)),
            ],
            Copy if run.trace.api(call).is_peer_fence() => &[
                Some(Awaited::Queue),
                Some(Awaited::Lock),
                Some(Awaited::Own(Cause::BlockingCopy)),
            ],
            Copy | Memset => &[Some(Awaited::Own(Cause::BlockingCopy))],
            Free if !run.rules.free_drains(call) => {
                &[Some(Awaited::Lock), Some(Awaited::Context(Cause::Unexplained))]
            }
            Free => &[Some(Awaited::Context(Cause::AllocFree))],
            Allocate | AllocateAsync | FreeAsync => {
                &[Some(Awaited::Lock), Some(Awaited::Context(Cause::AllocFree))]
            }
            Configure => &[Some(Awaited::Lock), Some(drain)],
            Context | Profiler => &[Some(Awaited::Wait)],
            // Reading a kernel's attributes loads it.
            Other if is_about_a_kernel(&run.trace.api(call).name) => &[Some(load)],
            _ => &[
                Some(Awaited::Queue),
                Some(Awaited::Lock),
                Some(Awaited::Context(Cause::Unexplained)),
            ],
        };
        holds.iter().flatten().copied().collect()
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
            hold: Awaited::Unknown,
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
