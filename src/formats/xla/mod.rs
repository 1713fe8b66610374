//! The `trace.json.gz` of JAX and TensorFlow. Its events have no category: the name of a lane says
//! what they are, and the writer names all lanes first.

mod details;
mod sleeps;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::capture::Capture;
use super::chrome::Event;
use super::cuda::{self, is_negligible};
use crate::trace::*;

/// The writer keeps only so many of the earliest events, without a word. Releases differ.
const MOST_EVENTS: [u64; 2] = [1_000_000, 5_000_000];

#[derive(Clone, Copy)]
enum Plane {
    Host(ProcessId),
    Gpu(ProcessId, DeviceId),
    Tpu,
    Other,
}

pub struct XlaReader {
    builder: Builder,
    /// By `pid`.
    planes: FxHashMap<i64, Plane>,
    /// By the text before a plane's name, which only a file of several hosts has.
    hosts: FxHashMap<String, ProcessId>,
    /// By `pid` and `tid`. A GPU's other lanes repeat its work under other names.
    streams: FxHashMap<(i64, i64), u32>,
    events: u64,
}

impl XlaReader {
    pub fn new() -> Self {
        let (planes, hosts, streams) = Default::default();
        Self { builder: Builder::new(Recorder::Xla), planes, hosts, streams, events: 0 }
    }

    pub fn is_xla(&self) -> bool {
        !self.planes.is_empty()
    }

    pub fn count(&mut self, counter: Counter) {
        self.builder.trace.quality.add(counter, 1);
    }

    /// Returns whether the event was XLA's.
    pub fn take(&mut self, event: &Event) -> bool {
        if !event.category.0.is_empty() {
            return false;
        }
        let Some(pid) = event.pid.integer() else { return false };
        if (event.phase.0, event.name.0) == (b"M", b"process_name") {
            self.name_plane(pid, &event.label.text());
        }
        let Some(&plane) = self.planes.get(&pid) else { return false };
        let tid = event.tid.integer().unwrap_or(0);
        if (event.phase.0, event.name.0) == (b"M", b"thread_name") {
            self.name_lane(plane, (pid, tid), &event.label.text());
        } else if event.phase.0 == b"X" {
            self.events += 1;
            match plane {
                Plane::Host(process) => self.on_host(event, process, tid),
                Plane::Gpu(process, device) => {
                    let stream = self.streams.get(&(pid, tid)).copied();
                    self.on_gpu(event, process, device, stream);
                }
                Plane::Tpu | Plane::Other => {}
            }
        }
        true
    }

    /// `/host:CPU` or `/device:GPU:0`.
    fn name_plane(&mut self, pid: i64, name: &str) {
        let Some(at) = name.find("/device:").or_else(|| name.find("/host:")) else { return };
        let (host, name) = name.split_at(at);
        let (builder, count) = (&mut self.builder, self.hosts.len() as u32);
        let process = *self.hosts.entry(host.into()).or_insert_with(|| builder.process(count));
        let plane = match name.strip_prefix("/device:GPU:").and_then(details::leading_number) {
            Some(number) => {
                let taken = || builder.trace.devices.iter().map(|device| device.number);
                let number = match taken().max() {
                    Some(highest) if taken().any(|other| other == number) => {
                        highest.wrapping_add(1)
                    }
                    _ => number,
                };
                Plane::Gpu(process, builder.device(number))
            }
            None if name.starts_with("/host:CPU") => Plane::Host(process),
            None if name.starts_with("/device:TPU") => Plane::Tpu,
            None => Plane::Other,
        };
        self.planes.entry(pid).or_insert(plane);
    }

    /// A stream's lane is `Stream #13(Compute,MemcpyH2D)`.
    fn name_lane(&mut self, plane: Plane, lane: (i64, i64), name: &str) {
        if let Plane::Host(process) = plane {
            let thread = self.builder.thread(process, lane.1.cast_unsigned());
            self.builder.trace.threads[thread].name = Some(name.to_owned());
        } else if let Some(number) = name.strip_prefix("Stream #").and_then(details::leading_number)
        {
            self.streams.insert(lane, number);
        }
    }

    fn on_gpu(&mut self, event: &Event, process: ProcessId, device: DeviceId, stream: Option<u32>) {
        // One record of overhead in a stream gives its whole lane another name.
        let own = if event.details.0.is_empty() { None } else { event.tid.id() };
        let Some(number) = stream.or(own) else { return };
        let Some(work) = details::work(event, &mut self.builder) else { return };
        let context = details::leading_number(event.context.text().trim_start_matches('$'));
        let context = self.builder.context(process, device, context.unwrap_or(1));
        let stream = match work {
            Work::Copy(copy) if copy.is_migration => {
                self.builder.stream(context, 0, StreamKind::Migrations)
            }
            _ => self.builder.stream(context, number, StreamKind::Unknown),
        };
        let (time, work) = (event.time(), self.builder.work(work));
        let node = event.graph_node.integer().unwrap_or(0);
        self.builder.op(Op {
            graph_node: cuda::graph_node(node),
            ..Op::new(time.start, time.end, stream, work, event.correlation.id().unwrap_or(0))
        });
    }

    fn on_host(&mut self, event: &Event, process: ProcessId, tid: i64) {
        let (name, Interval { start, end }) = (event.name.text(), event.time());
        let thread = self.builder.thread(process, tid.cast_unsigned());
        if let Some(correlation) = event.correlation.id() {
            let api = self.builder.api(details::function(event, &name));
            if !is_negligible(&self.builder.trace.apis[api], start, end) {
                self.builder.call(Call::new(start, end, thread, api, correlation));
            }
            return;
        }
        sleeps::add_if_wait(&mut self.builder, &name, thread, event.time());
        // Python's calls name their files without folders, so the user's cannot be told from JAX's.
        if !name.starts_with('$') {
            // The runtime's own ranges look like the user's, but for these marks of C++.
            let is_internal = name.contains("::") || name.ends_with(')');
            let kind = if is_internal { RangeKind::Operator } else { RangeKind::Annotation };
            if name.starts_with("PjitFunction") {
                self.builder.trace.origin.framework = Some(Framework::Jax);
            }
            let name = self.builder.text(&name);
            self.builder.range(Range { start, end, thread, name, kind });
        }
    }

    pub fn finish(mut self) -> Result<Capture> {
        ensure!(
            !self.planes.values().any(|plane| matches!(plane, Plane::Tpu)),
            "it is a JAX or TensorFlow trace of a TPU, and cuwhy explains only GPUs"
        );
        if MOST_EVENTS.contains(&self.events) {
            self.count(Counter::CutShort);
        }
        sleeps::add_pools(&mut self.builder);
        let mut trace = self.builder.finish_renumbered();
        // XLA makes all its streams non-blocking.
        for stream in trace.streams.iter_mut().filter(|stream| stream.kind == StreamKind::Unknown) {
            (stream.kind, stream.kind_is_inferred) = (StreamKind::NonBlocking, true);
        }
        Ok(trace.into())
    }
}
