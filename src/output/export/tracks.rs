//! Sorts a trace's records into the rows of a timeline.

use super::subject::{Record, Subject};
use crate::trace::{
    DeviceId, Id, IdVec, Interval, Ns, ProcessId, RangeKind, StreamId, StreamKind, ThreadId, Trace,
};

/// A GPU or a process, with its rows.
pub struct Group {
    pub name: String,
    pub owner: Owner,
    pub tracks: Vec<Track>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Gpu(DeviceId),
    Process(ProcessId),
    /// Overheads that the source ties to no thread.
    Nobody,
}

pub struct Track {
    pub name: String,
    pub kind: TrackKind,
    /// Sorted by start; never empty.
    pub records: Vec<Record>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrackKind {
    Steps,
    Idle,
    Stream(StreamId),
    Ranges(ThreadId, RangeKind),
    Calls(ThreadId),
    Overhead,
}

impl Track {
    /// What its name does not say.
    pub fn note(&self, trace: &Trace) -> &'static str {
        match self.kind {
            TrackKind::Stream(id) if trace.streams[id].kind == StreamKind::Legacy => "legacy",
            TrackKind::Idle => "by cause",
            TrackKind::Ranges(_, RangeKind::Annotation) => "ranges",
            TrackKind::Ranges(_, RangeKind::Operator) => "operators",
            TrackKind::Calls(_) => "calls",
            TrackKind::Steps | TrackKind::Stream(_) | TrackKind::Overhead => "",
        }
    }
}

#[derive(Default)]
struct ThreadRecords {
    annotations: Vec<Record>,
    operators: Vec<Record>,
    calls: Vec<Record>,
}

/// The GPUs, then the processes. Start-up and shutdown are in, unless the user chose a time.
pub fn groups(subject: &Subject) -> Vec<Group> {
    let filter = &subject.scope.filter;
    let window = match filter.range.is_some() || filter.from.is_some() || filter.to.is_some() {
        true => subject.scope.span.hull(),
        false => Interval::new(Ns::MIN, Ns::MAX),
    };
    let is_shown = |record: Record| {
        let time = record.time(subject);
        time.end >= window.start && time.start <= window.end
    };
    let mut groups = gpus(subject, &is_shown);
    groups.extend(processes(subject, &is_shown));
    for group in &mut groups {
        group.tracks.retain(|track| !track.records.is_empty());
    }
    groups.retain(|group| !group.tracks.is_empty());
    if let Some(top) = groups.first_mut()
        && !subject.phases.is_empty()
    {
        let records = (0..subject.phases.len() as u32).map(Record::Phase).collect();
        let name = if subject.analysis.rounds().requests.is_some() { "requests" } else { "steps" };
        top.tracks.insert(0, Track { name: name.into(), kind: TrackKind::Steps, records });
    }
    groups
}

fn gpus(subject: &Subject, is_shown: &impl Fn(Record) -> bool) -> Vec<Group> {
    let Subject { trace, scope, .. } = subject;
    let idle = || Track { name: "idle".into(), kind: TrackKind::Idle, records: Vec::new() };
    let mut groups = Vec::from_iter(trace.devices.ids().map(|id| Group {
        name: trace.device_label(id),
        owner: Owner::Gpu(id),
        tracks: vec![idle()],
    }));
    for (at, slice) in subject.idle.iter().enumerate() {
        groups[slice.device.index()].tracks[0].records.push(Record::Idle(at as u32));
    }
    let mut ops: IdVec<StreamId, Vec<Record>> = trace.streams.ids().map(|_| Vec::new()).collect();
    for (id, op) in trace.ops.entries() {
        if scope.contains_stream(op.stream) && is_shown(Record::Op(id)) {
            ops[op.stream].push(Record::Op(id));
        }
    }
    for (&call, &(stream, _)) in &subject.unfinished {
        if scope.contains_stream(stream) {
            ops[stream].push(Record::Unfinished(call));
            ops[stream].sort_by_key(|record| record.time(subject).start);
        }
    }
    let mut streams = Vec::from_iter(trace.streams.ids().filter(|&id| !ops[id].is_empty()));
    streams.sort_by_key(|&id| (trace.streams[id].context, trace.streams[id].number));
    let tags = trace.stream_tags();
    for id in streams {
        groups[trace.context_of(id).device.index()].tracks.push(Track {
            name: tags.label(id),
            kind: TrackKind::Stream(id),
            records: std::mem::take(&mut ops[id]),
        });
    }
    groups
}

fn processes(subject: &Subject, is_shown: &impl Fn(Record) -> bool) -> Vec<Group> {
    let Subject { trace, scope, .. } = subject;
    let mut threads: IdVec<ThreadId, ThreadRecords> =
        trace.threads.ids().map(|_| ThreadRecords::default()).collect();
    let add = |list: &mut Vec<Record>, record| {
        if is_shown(record) {
            list.push(record);
        }
    };
    for (id, call) in trace.calls.entries() {
        add(&mut threads[call.thread].calls, Record::Call(id));
    }
    for (at, range) in trace.ranges.iter().enumerate() {
        let list = match range.kind {
            RangeKind::Annotation => &mut threads[range.thread].annotations,
            RangeKind::Operator => &mut threads[range.thread].operators,
        };
        add(list, Record::Range(at as u32));
    }

    let mut groups = Vec::from_iter(trace.processes.entries().map(|(id, process)| Group {
        name: match &process.name {
            Some(name) => format!("{name} (pid {})", process.pid),
            None => format!("pid {}", process.pid),
        },
        owner: Owner::Process(id),
        tracks: Vec::new(),
    }));
    let mut order = Vec::from_iter(trace.threads.ids());
    order.retain(|&id| scope.contains_process(trace.threads[id].process));
    order.sort_by_key(|&id| (threads[id].calls.is_empty(), trace.threads[id].tid));
    for id in order {
        let ThreadRecords { annotations, operators, calls } = std::mem::take(&mut threads[id]);
        let lists = [
            (TrackKind::Ranges(id, RangeKind::Annotation), annotations),
            (TrackKind::Ranges(id, RangeKind::Operator), operators),
            (TrackKind::Calls(id), calls),
        ];
        let thread = &trace.threads[id];
        let name = match thread.name == trace.processes[thread.process].name {
            true => format!("thread {}", thread.tid),
            false => trace.thread_label(id),
        };
        let tracks = lists.map(|(kind, records)| Track { name: name.clone(), kind, records });
        groups[thread.process.index()].tracks.extend(tracks);
    }
    groups.push(Group { name: "Any process".into(), owner: Owner::Nobody, tracks: Vec::new() });

    let mut overheads = vec![Vec::new(); groups.len()];
    for (at, overhead) in trace.overheads.iter().enumerate() {
        let process = overhead.thread.map(|id| trace.threads[id].process);
        if process.is_none_or(|id| scope.contains_process(id)) {
            let group = process.map_or(groups.len() - 1, Id::index);
            add(&mut overheads[group], Record::Overhead(at as u32));
        }
    }
    for (group, records) in groups.iter_mut().zip(overheads) {
        let name = "driver and profiler".into();
        group.tracks.push(Track { name, kind: TrackKind::Overhead, records });
    }
    groups
}
