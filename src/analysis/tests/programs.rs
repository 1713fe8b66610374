//! Random CUDA programs, run on a plain simulator that shares no code with the graph.

use proptest::prelude::*;

use crate::trace::sketch::Sketch;
use crate::trace::{MICROSECOND, Memory, Ns, StreamKind, Trace};

/// The legacy stream, two blocking streams and two non-blocking ones.
const STREAMS: [u32; 5] = [7, 13, 14, 15, 16];
const LAUNCH: Ns = 4 * MICROSECOND;
const LATENCY: Ns = 2 * MICROSECOND;

#[derive(Clone, Copy, Debug)]
pub enum Statement {
    Kernel { stream: usize, length: Ns },
    Download { stream: usize, is_pinned: bool, bytes: u64 },
    Record { stream: usize, event: u64 },
    WaitEvent { stream: usize, event: u64 },
    SyncStream { stream: usize },
    SyncDevice,
    Free,
    HostWork { length: Ns },
}

pub fn programs() -> impl Strategy<Value = Vec<Statement>> {
    use Statement::*;
    let (stream, length) = (0..STREAMS.len(), (1..900 as Ns).prop_map(|us| us * MICROSECOND));
    let statement = prop_oneof![
        8 => (stream.clone(), length.clone()).prop_map(|(stream, length)| Kernel { stream, length }),
        2 => (stream.clone(), any::<bool>(), prop_oneof![Just(4), Just(1 << 20)])
            .prop_map(|(stream, is_pinned, bytes)| Download { stream, is_pinned, bytes }),
        2 => (stream.clone(), 0..2u64).prop_map(|(stream, event)| Record { stream, event }),
        2 => (stream.clone(), 0..2u64).prop_map(|(stream, event)| WaitEvent { stream, event }),
        2 => stream.prop_map(|stream| SyncStream { stream }),
        1 => Just(SyncDevice),
        1 => Just(Free),
        2 => length.prop_map(|length| HostWork { length }),
    ];
    let first = Kernel { stream: 1, length: 100 * MICROSECOND };
    prop::collection::vec(statement, 1..60)
        .prop_map(move |middle| [vec![first], middle, vec![SyncDevice]].concat())
}

/// One call and, if it submitted one, its operation.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    statement: Statement,
    call: (Ns, Ns),
    runs: (Ns, Ns),
}

/// When everything in each stream is over, as CUDA's ordering rules have it.
#[derive(Default)]
struct Machine {
    streams: [Ns; STREAMS.len()],
    events: [Ns; 2],
}

impl Machine {
    fn ready(&self, stream: usize) -> Ns {
        match stream {
            0 => self.streams[..3].iter().copied().max().unwrap(),
            1 | 2 => self.streams[stream].max(self.streams[0]),
            _ => self.streams[stream],
        }
    }
}

pub fn simulate(program: &[Statement]) -> Vec<Record> {
    simulate_with_queue(program, usize::MAX)
}

/// The host pauses while the statement so many before its next is still running.
pub fn simulate_with_queue(program: &[Statement], depth: usize) -> Vec<Record> {
    let (mut machine, mut now, mut records) = (Machine::default(), 0, Vec::<Record>::new());
    for &statement in program {
        now = records.len().checked_sub(depth).map_or(now, |at| records[at].runs.1.max(now));
        let (start, mut runs) = (now, (0, 0));
        now += LAUNCH;
        match statement {
            Statement::Kernel { stream, length } => {
                let begins = now.max(machine.ready(stream) + LATENCY);
                (runs, machine.streams[stream]) = ((begins, begins + length), begins + length);
            }
            Statement::Download { stream, is_pinned, bytes } => {
                let begins = now.max(machine.ready(stream) + LATENCY);
                let ends = begins + LATENCY + bytes as Ns / if is_pinned { 24 } else { 8 };
                (runs, machine.streams[stream]) = ((begins, ends), ends);
                now = if is_pinned { now } else { ends + LATENCY };
            }
            Statement::Record { stream, event } => {
                machine.streams[stream] = machine.ready(stream);
                machine.events[event as usize] = machine.streams[stream];
            }
            Statement::WaitEvent { stream, event } => {
                machine.streams[stream] = machine.ready(stream).max(machine.events[event as usize]);
            }
            Statement::SyncStream { stream: 0 } => now = now.max(machine.ready(0) + LATENCY),
            Statement::SyncStream { stream } => now = now.max(machine.streams[stream] + LATENCY),
            Statement::SyncDevice | Statement::Free => {
                now = now.max(machine.streams.iter().max().unwrap() + LATENCY);
            }
            Statement::HostWork { length } => now += length,
        }
        records.push(Record { statement, call: (start, now), runs });
        now += MICROSECOND;
    }
    records
}

/// The trace of a run that began at `offset`, with its rows in the given order.
pub fn trace(records: &[Record], order: impl Iterator<Item = usize>, offset: Ns) -> Trace {
    let mut sketch = Sketch::new();
    for (index, number) in STREAMS.into_iter().enumerate() {
        use StreamKind::*;
        sketch.stream_kind(number, [Legacy, Blocking, Blocking, NonBlocking, NonBlocking][index]);
    }
    for Record { statement, call, runs } in order.map(|index| records[index]) {
        let (call, runs) = (call.0 + offset..call.1 + offset, runs.0 + offset..runs.1 + offset);
        let mut on = |name, stream: Option<usize>, event| {
            sketch.call_on(name, call.clone(), stream.map(|stream| STREAMS[stream]), event);
        };
        match statement {
            Statement::Record { stream, event } => on("cudaEventRecord", Some(stream), Some(event)),
            Statement::WaitEvent { stream, event } => {
                on("cudaStreamWaitEvent", Some(stream), Some(event))
            }
            Statement::SyncStream { stream } => on("cudaStreamSynchronize", Some(stream), None),
            Statement::SyncDevice => on("cudaDeviceSynchronize", None, None),
            Statement::Free => on("cudaFree", None, None),
            Statement::Kernel { stream, .. } => sketch.kernel("k", STREAMS[stream], call, runs),
            Statement::Download { stream, is_pinned, bytes } => {
                let host = if is_pinned { Memory::Pinned } else { Memory::Pageable };
                sketch.copy((Memory::Device, host), bytes, STREAMS[stream], call, runs);
            }
            Statement::HostWork { .. } => {}
        }
    }
    sketch.finish()
}
