//! Names for the nodes of the wait-for graph and the links between them.

use rustc_hash::FxHashSet;

use crate::analysis::cause::Cause;
use crate::analysis::hang::chain::WaitPath;
use crate::analysis::hang::graph::{NodeRole, WaitId, WaitKind};
use crate::analysis::hang::stuck::{Awaited, Stuck};
use crate::analysis::hang::values::WaitCondition;
use crate::analysis::hang::{HangDiagnosis, HangKind};
use crate::analysis::libraries::symbols::short_function_name;
use crate::plumbing::units;
use crate::trace::{CallId, CallKind, Memory, Ns, StreamId, Trace};

/// Of a long chain, only the ends are shown.
const ENTRIES_AT_EACH_END: usize = 8;

/// A diagnosis in words.
pub struct HangText {
    pub stalled_for: Ns,
    pub verdict: HangKind,
    pub headline: String,
    pub causes: Vec<Cause>,
    pub fixes: Vec<String>,
    pub threads: Vec<Stuck>,
    /// Each leads from a stuck thread to where its wait ends, or comes round again.
    pub chains: Vec<Vec<ChainEntry>>,
    pub streams: Vec<StreamBacklog>,
    /// What the diagnosis could not see.
    pub doubts: Vec<String>,
}

pub struct ChainEntry {
    /// How the entry before depends on this one: `waits for`. Empty for the first.
    pub relation: &'static str,
    pub what: String,
    pub call: CallId,
    /// The relation follows from how the driver is known to behave, not from a call's arguments.
    pub is_inferred: bool,
    /// The index of an earlier entry that this one comes back to.
    pub same_as: Option<usize>,
}

pub struct StreamBacklog {
    pub stream: StreamId,
    /// Operations and waits that are not known to have finished.
    pub unfinished: usize,
    /// The one that the stream is taken to be at.
    pub oldest: CallId,
    pub what: String,
    pub waits_for: String,
}

/// What was logged of a call's arguments, as names and values.
pub fn arguments(trace: &Trace, id: CallId) -> Vec<(&'static str, String)> {
    let (call, arguments) = (&trace.calls[id], trace.arguments_of(id));
    let hex = |address: u64| format!("{address:#x}");
    let is_copy = matches!(trace.api(id).kind, CallKind::Copy | CallKind::CopyAsync);
    let host_memory = arguments.host_memory.filter(|&memory| memory != Memory::Unknown);
    let all = [
        ("kernel", arguments.kernel.map(|name| short_function_name(&trace.texts[name]))),
        ("stream", call.stream.map(|stream| trace.stream_tag(stream))),
        ("event", call.event.map(|event| trace.events[event].number.to_string())),
        (if is_copy { "to" } else { "address" }, arguments.address.map(hex)),
        ("from", arguments.source.map(hex)),
        ("bytes", arguments.bytes.map(|bytes| bytes.to_string())),
        ("value", arguments.value.map(|value| value.to_string())),
        ("direction", arguments.direction.map(|direction| direction.name().into())),
        ("host_memory", host_memory.map(|memory| memory.name().into())),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

impl HangDiagnosis<'_> {
    pub fn name(&self, call: CallId) -> &str {
        &self.run.trace.api(call).name
    }

    pub fn stream(&self, call: CallId) -> String {
        let trace = self.run.trace;
        trace.calls[call].stream.map_or("its stream".into(), |stream| trace.stream_label(stream))
    }

    pub fn kernel(&self, call: CallId) -> String {
        let name = self.run.arguments(call).kernel.map(|name| &self.run.trace.texts[name]);
        match name {
            Some(name) => format!("kernel {}", short_function_name(name)),
            None if self.run.kind(call) == CallKind::GraphLaunch => "a graph".into(),
            None => "a kernel".into(),
        }
    }

    /// `*0x7f00 >= 1`.
    pub fn condition(&self, wait: CallId) -> String {
        let arguments = self.run.arguments(wait);
        let Some((address, value)) = arguments.address.zip(arguments.value) else {
            return match self.run.kind(wait) {
                CallKind::WaitExternal => {
                    format!("a signal from outside CUDA ({})", self.name(wait))
                }
                CallKind::StreamWaitEvent => "another process's event".into(),
                _ => "a memory value".into(),
            };
        };
        match WaitCondition::of(arguments.flags) {
            WaitCondition::AtLeast => format!("*{address:#x} >= {value}"),
            WaitCondition::Equal => format!("*{address:#x} == {value}"),
            WaitCondition::And => format!("*{address:#x} & {value:#x}"),
            WaitCondition::Nor => format!("~(*{address:#x} | {value:#x})"),
        }
    }

    /// What a call put into its stream.
    pub fn work(&self, call: CallId) -> String {
        let (trace, arguments) = (self.run.trace, self.run.arguments(call));
        let size =
            arguments.bytes.map_or(String::new(), |bytes| format!("{} ", units::bytes(bytes)));
        let event = trace.calls[call].event.map(|event| trace.events[event].number);
        let event = event.map_or("an event".into(), |number| format!("event {number}"));
        match self.run.kind(call) {
            CallKind::Launch | CallKind::GraphLaunch => self.kernel(call),
            CallKind::Copy | CallKind::CopyAsync => {
                let pageable = if self.run.is_pageable(call) { "pageable " } else { "" };
                format!("the {size}{pageable}copy")
            }
            CallKind::Memset | CallKind::MemsetAsync => format!("the {size}memset"),
            CallKind::HostFunction => "a host function".into(),
            CallKind::EventRecord | CallKind::ContextRecordEvent => {
                format!("the record of {event}")
            }
            CallKind::StreamWaitEvent | CallKind::ContextWaitEvent => {
                format!("the wait for {event}")
            }
            CallKind::WaitValue => "the value wait".into(),
            CallKind::WriteValue => {
                arguments.value.map_or("the write".into(), |value| format!("the write of {value}"))
            }
            _ => self.name(call).into(),
        }
    }

    pub fn node(&self, id: WaitId) -> String {
        let node = &self.graph.nodes[id];
        match node.role {
            NodeRole::Load => format!("the lazy load of {}", self.kernel(node.call)),
            NodeRole::Queue => {
                format!("the hardware queue that it shares with {}", self.stream(node.call))
            }
            NodeRole::Thread(index) => {
                let (trace, stuck) = (self.run.trace, &self.threads[index]);
                let thread = trace.thread_label(trace.calls[node.call].thread);
                format!(
                    "{thread} {} {}",
                    if stuck.is_polling { "polling" } else { "in" },
                    self.open_call(stuck)
                )
            }
            _ if self.run.kind(node.call).is_context_wide() => {
                format!("{} by a whole context", self.work(node.call))
            }
            _ => format!("{} in {}", self.work(node.call), self.stream(node.call)),
        }
    }

    /// `cudaFree`, or `cuKernelGetFunction (inside cudaFuncSetAttribute)`.
    pub fn open_call(&self, stuck: &Stuck) -> String {
        match stuck.load(&self.run).filter(|&load| load != stuck.call) {
            Some(load) => format!("{} (inside {})", self.name(load), self.name(stuck.call)),
            None => self.name(stuck.call).into(),
        }
    }

    pub fn entries(&self, chain: &WaitPath) -> Vec<ChainEntry> {
        let mut from = self.graph.threads[chain.thread];
        let mut entries = vec![(("", false), from)];
        let mut seen = FxHashSet::default();
        for (index, &(link, to)) in chain.hops.iter().enumerate() {
            let next = chain.hops.get(index + 1).and_then(|hop| hop.0);
            let is_passed_through = matches!(
                (link, next),
                (Some(WaitKind::StreamOrder | WaitKind::Drain), Some(WaitKind::StreamOrder))
                    | (Some(WaitKind::Drain), Some(WaitKind::Drain))
            );
            if is_passed_through {
                continue;
            }
            let drains = matches!(self.graph.nodes[from].role, NodeRole::Load | NodeRole::Queue);
            let relation = self.relation(from, if drains { Some(WaitKind::Drain) } else { link });
            entries.push((relation, to));
            if !seen.insert(to) {
                break;
            }
            from = to;
        }
        if entries.len() > 2 * ENTRIES_AT_EACH_END {
            entries.drain(ENTRIES_AT_EACH_END..entries.len() - ENTRIES_AT_EACH_END);
            entries[ENTRIES_AT_EACH_END].0 = ("after more steps like these, needs", false);
        }
        let worded =
            entries.iter().enumerate().map(|(index, &((relation, is_inferred), id))| ChainEntry {
                relation,
                what: self.node(id),
                call: self.graph.nodes[id].call,
                is_inferred,
                same_as: entries[..index].iter().position(|earlier| earlier.1 == id),
            });
        worded.collect()
    }

    fn relation(&self, from: WaitId, link: Option<WaitKind>) -> (&'static str, bool) {
        let waits_for = match self.graph.nodes[from].role {
            NodeRole::Thread(index) => Some(self.threads[index].waits_for),
            _ => None,
        };
        match link {
            None => ("may need", true),
            Some(WaitKind::StreamOrder) => ("comes after", false),
            Some(WaitKind::Event | WaitKind::Release) => ("needs", false),
            Some(WaitKind::Legacy) => ("by the legacy stream's barrier, comes after", false),
            Some(WaitKind::Load | WaitKind::Queue) => ("is held up by", true),
            Some(WaitKind::Drain) => ("waits for", true),
            Some(WaitKind::Lock) => ("is kept out of the driver by", true),
            Some(WaitKind::Awaited) if waits_for == Some(Awaited::Queue) => {
                ("finds the launch queue full up to", true)
            }
            Some(WaitKind::Awaited) => {
                let is_documented = matches!(
                    waits_for,
                    Some(Awaited::Wait | Awaited::Own(_) | Awaited::CopyThenWait)
                );
                ("waits for", !is_documented)
            }
        }
    }

    pub fn streams(&self) -> Vec<StreamBacklog> {
        let (nodes, stuck) = (&self.graph.nodes, &self.is_stopped);
        let head = self.chains.first().and_then(|chain| chain.head);
        let is_work = |id: WaitId| self.run.kind(nodes[id].call) != CallKind::EventRecord;
        let streams = self.graph.streams.iter().filter_map(|(&stream, work)| {
            let stopped = work.iter().position(|&id| stuck[id]);
            let unconfirmed = || work.iter().position(|&id| nodes[id].role == NodeRole::Kernel);
            let rest = &work[stopped.or_else(unconfirmed)?..];
            let oldest = &nodes[rest[0]];
            let obstacle =
                oldest.waits.iter().find(|&&(link, to)| link != WaitKind::Release && stuck[to]);
            let waits_for = match (obstacle, oldest.role) {
                _ if stopped.is_none() => "nothing known; it may have finished".into(),
                (Some(&(WaitKind::Legacy, to)), _) => {
                    format!("the legacy barrier: {}", self.node(to))
                }
                (Some(&(_, to)), _) => self.node(to),
                (None, NodeRole::HostFunction) => "the callback to return, unless it has".into(),
                (None, NodeRole::Kernel) if self.graph.unended.contains(&rest[0]) => {
                    "nothing: it is running".into()
                }
                (None, NodeRole::Kernel) if head == Some(rest[0]) => {
                    "nothing: it is taken to be running".into()
                }
                (None, NodeRole::Kernel) => {
                    "nothing, or room on the GPU; it may have finished".into()
                }
                (None, role) => {
                    let source = match oldest.writers().next() {
                        Some(writer) => format!("which {} may bring", self.node(writer)),
                        None if role == NodeRole::MetValue => {
                            "which a finished write did not bring".into()
                        }
                        None => "which no logged call writes".into(),
                    };
                    format!("{}, {source}", self.condition(oldest.call))
                }
            };
            let unfinished = rest.iter().filter(|&&id| is_work(id)).count().max(1);
            Some(StreamBacklog {
                stream,
                unfinished,
                oldest: oldest.call,
                what: self.work(oldest.call),
                waits_for,
            })
        });
        let mut streams = Vec::from_iter(streams);
        let trace = self.run.trace;
        streams.sort_by_key(|row| {
            (trace.streams[row.stream].context, trace.streams[row.stream].number)
        });
        streams
    }

    /// Why a call waits although the program did not ask it to.
    pub fn implicit_wait(&self, stuck: &Stuck) -> Option<String> {
        let call = self.open_call(stuck);
        Some(match stuck.waits_for.implicit_wait()? {
            Cause::ModuleLoad => format!("{call} loads GPU code, which waits for all earlier work"),
            Cause::AllocFree => format!("{call} waits for all earlier work on its GPU"),
            Cause::Reconfiguration if self.run.kind(stuck.call) == CallKind::Launch => format!(
                "{call} waits for earlier work, as a launch does that makes the driver grow \
                 the stack or load code"
            ),
            Cause::PageableCopy => format!(
                "{call} blocks until its stream gets to it, because its host memory is pageable"
            ),
            Cause::LaunchBlocking => {
                format!("{call} waits for its kernel, because CUDA_LAUNCH_BLOCKING is 1")
            }
            Cause::LaunchQueueFull => format!(
                "{call} blocks because the launch queue of {} is full",
                self.stream(stuck.call)
            ),
            Cause::DriverLock => format!("{call} waits for another thread's call"),
            _ => format!("{call} appears to wait for all earlier work"),
        })
    }
}
