//! The CUDA error that a program did not get past, and what can have caused it.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::faults::error_of;
use super::memory::MemoryInUse;
use super::status::{self, ASSERTION, OUT_OF_MEMORY};
use crate::analysis::libraries::names::{KernelName, Meaning};
use crate::analysis::libraries::symbols::short_function_name;
use crate::analysis::rulebook::Settings;
use crate::trace::*;

/// An exit status from here up stands for a signal, of which only an abort is the program's doing.
const SIGNALLED: u8 = 128;
const ABORTED: u8 = SIGNALLED + 6;

pub struct Crash {
    /// The first call that returned the error.
    pub call: CallId,
    pub status: i32,
    /// For a sticky error. The likeliest first, and else in the order of their launch.
    pub suspects: Vec<Suspect>,
    /// The assertion's message names these suspects' kernel, and the others are left out.
    pub is_named: bool,
    pub memory: Option<MemoryInUse>,
}

/// The launches of one kernel from one line.
pub struct Suspect {
    pub call: CallId,
    pub kernel: Option<TextId>,
    pub site: Option<Frame>,
    /// The line is that of an earlier launch like it.
    pub is_inferred: bool,
    /// The error is an assertion, and kernels of such a name assert on their input.
    pub checks_input: bool,
    pub count: usize,
}

pub fn crash(trace: &Trace) -> Option<Crash> {
    let (call, status) = fatal(trace)?;
    let mut suspects =
        if status::is_sticky(status) { suspects(trace, call, status) } else { Vec::new() };
    let message = trace.recording.as_ref().and_then(|recording| recording.assertion.as_deref());
    let is_in_message = |suspect: &Suspect| {
        let name = suspect.kernel.map(|name| short_function_name(&trace.texts[name]));
        let function = name.as_deref().and_then(|name| name.split('<').next()?.rsplit("::").next());
        let mut words =
            message.unwrap_or_default().split(|c: char| !c.is_alphanumeric() && c != '_');
        words.any(|word| Some(word) == function)
    };
    let is_named = status == ASSERTION && suspects.iter().any(is_in_message);
    suspects.retain(|suspect| !is_named || is_in_message(suspect));
    suspects.sort_by_key(|suspect| (!suspect.checks_input, suspect.site.is_none(), suspect.call));
    let memory = (status == OUT_OF_MEMORY).then(|| MemoryInUse::at(trace, call));
    Some(Crash { call, status, suspects, is_named, memory })
}

/// An error after which its process launched nothing more. One that is not sticky may have been
/// handled, so the program must also have failed.
pub fn fatal(trace: &Trace) -> Option<(CallId, i32)> {
    use CallKind::*;
    trace.arguments.iter().find(|arguments| arguments.status.is_some_and(status::is_error))?;
    let exit = trace.recording.as_ref().and_then(|recording| recording.exit_status);
    let mut last = FxHashMap::<ProcessId, (CallId, i32)>::default();
    for (id, call) in trace.calls.entries().filter(|(_, call)| !call.is_nested) {
        let (kind, process) = (trace.api(id).kind, trace.process_of(id));
        let known = last.get(&process).copied();
        let ends_program = |status| {
            let has_failed = match exit {
                Some(exit) => matches!(exit, 1..SIGNALLED | ABORTED),
                None => status == OUT_OF_MEMORY,
            };
            has_failed && (kind.submits() || matches!(kind, Allocate | AllocateAsync | Load))
        };
        match error_of(trace, id) {
            _ if known.is_some_and(|(failed, _)| call.start < trace.calls[failed].end) => {}
            Some(_) if known.is_some_and(|(_, status)| status::is_sticky(status)) => {}
            Some(status) if status::is_sticky(status) || ends_program(status) => {
                last.insert(process, (id, status));
            }
            None if matches!(kind, Launch | GraphLaunch) && !call.is_open => {
                _ = last.remove(&process)
            }
            // It freed its cache and tried again.
            None if known.is_some_and(|(failed, status)| {
                status == OUT_OF_MEMORY && trace.calls[failed].api == call.api
            }) =>
            {
                _ = last.remove(&process)
            }
            _ => {}
        }
    }
    last.into_values().min()
}

/// The launches before the failed call, unless a wait or a later record shows that they ended well.
fn suspects(trace: &Trace, failed: CallId, status: i32) -> Vec<Suspect> {
    let ran = FxHashMap::from_iter(trace.ops.iter().filter_map(|op| Some((op.call?, op))));
    let (mut cleared, mut events, mut open) =
        (FxHashSet::default(), FxHashSet::default(), Vec::new());
    let process = trace.process_of(failed);
    let launches_block = Settings::of(Some(&trace.processes[process])).launches_block;
    let earlier = trace.calls.ids().take(failed.index() + 1).rev();
    for id in earlier.filter(|&id| trace.process_of(id) == process) {
        let (call, kind, op) = (&trace.calls[id], trace.api(id).kind, ran.get(&id));
        let stream = call.stream.or(op.map(|op| op.stream));
        let has_succeeded = trace.arguments_of(id).status.is_none() && !call.is_open;
        match kind {
            _ if call.is_nested || call.is_captured => {}
            // A launch that waits for its kernel returns that kernel's own error.
            CallKind::Launch | CallKind::GraphLaunch if has_succeeded || launches_block => {
                if !cleared.contains(&stream) {
                    open.push(id);
                }
                if launches_block {
                    break;
                }
            }
            _ if !has_succeeded => {}
            CallKind::DeviceSync if trace.contexts.len() <= 1 => break,
            CallKind::DeviceSync => {
                let context = trace.arguments_of(id).context;
                let own =
                    trace.streams.entries().filter(|(_, stream)| Some(stream.context) == context);
                cleared.extend(own.map(|(stream, _)| Some(stream)));
            }
            CallKind::StreamSync => _ = cleared.insert(stream),
            CallKind::EventSync => _ = events.insert(call.event),
            CallKind::EventRecord if events.remove(&call.event) => _ = cleared.insert(stream),
            _ => {}
        }
        if op.is_some_and(|op| op.duration() > 0) {
            cleared.insert(stream);
        }
    }
    let kernel = |id: CallId| match ran.get(&id).map(|op| &trace.works[op.work]) {
        Some(Work::Kernel(recorded)) => trace.arguments_of(id).kernel.or(Some(recorded.name)),
        _ => trace.arguments_of(id).kernel,
    };
    let (lines, mut found) = (lines(trace, &open, kernel), IndexMap::<_, Suspect>::new());
    for &call in open.iter().rev() {
        let (kernel, site) = (kernel(call), lines.get(&call).copied());
        let checks_input = status == ASSERTION
            && kernel.is_some_and(|name| KernelName::ChecksInput.is_in(&trace.texts[name]));
        let is_inferred = site.is_some() && trace.calls[call].stack.is_none();
        let first = Suspect { call, kernel, site, is_inferred, checks_input, count: 0 };
        found.entry((kernel, site.map(|frame| (frame.file, frame.line)))).or_insert(first).count +=
            1;
    }
    found.into_values().collect()
}

/// The lines of these launches. One without a stack takes the line of the latest launch of the same
/// kernel that came after the same other kernel.
fn lines(
    trace: &Trace,
    wanted: &[CallId],
    kernel: impl Fn(CallId) -> Option<TextId>,
) -> FxHashMap<CallId, Frame> {
    let wanted = FxHashSet::from_iter(wanted);
    let (mut before, mut seen, mut found) =
        (vec![None; trace.threads.len()], FxHashMap::default(), FxHashMap::default());
    for (id, call) in trace.calls.entries().filter(|(_, call)| !call.is_nested) {
        if matches!(trace.api(id).kind, CallKind::Launch | CallKind::GraphLaunch) {
            let key = (kernel(id), std::mem::replace(&mut before[call.thread.index()], kernel(id)));
            if let Some(stack) = call.stack {
                seen.insert(key, trace.stacks[stack].user_frame().copied());
            }
            if wanted.contains(&id)
                && let Some(&Some(line)) = seen.get(&key)
            {
                found.insert(id, line);
            }
        }
    }
    found
}
