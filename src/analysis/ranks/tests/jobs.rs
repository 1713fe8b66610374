//! Simulates a job, and gives each rank's trace on a clock of its own.

use crate::analysis::ranks::{Job, Summary};
use crate::formats::Capture;
use crate::output::report::ranks::summarise;
use crate::trace::sketch::Sketch;
use crate::trace::{Ending, Exchange, Interval, MICROSECOND, Ns, Recording, Scope, Stall};

const GAP: Ns = 5 * MICROSECOND;

#[derive(Clone, Debug)]
pub enum Act {
    Host(Ns),
    /// The kernel's name, and its duration.
    Kernel(&'static str, Ns),
    Comm(Comm),
    /// Waits for the GPU.
    Sync,
    /// The rank goes no further.
    Stop,
}

#[derive(Clone, Debug)]
pub struct Comm {
    pub function: &'static str,
    pub communicator: u64,
    pub members: Vec<u32>,
    pub peer: Option<u32>,
    pub bytes: u64,
    pub datatype: &'static str,
    pub transfer: Ns,
}

pub fn all_reduce(communicator: u64, members: impl IntoIterator<Item = u32>, transfer: Ns) -> Comm {
    let members = members.into_iter().collect();
    Comm {
        function: "ncclAllReduce",
        communicator,
        members,
        peer: None,
        bytes: 1 << 20,
        datatype: "f32",
        transfer,
    }
}

/// An offset, and a drift in millionths.
pub type Clock = (Ns, Ns);

#[derive(Default)]
struct Runner {
    next: usize,
    host: Ns,
    gpu: Ns,
    /// For each act that was begun: its call, and its kernel unless that never ended.
    log: Vec<(Interval, Option<Interval>)>,
    /// Since when it has been in a collective.
    arrival: Option<Ns>,
}

fn run(programs: &[Vec<Act>]) -> Vec<Runner> {
    let mut runners = Vec::from_iter(programs.iter().map(|_| Runner::default()));
    loop {
        for (it, program) in runners.iter_mut().zip(programs) {
            while let Some(act) = program.get(it.next).filter(|_| it.arrival.is_none()) {
                let begun = it.host;
                it.host += if let Act::Host(ns) = act { *ns } else { GAP };
                let (start, mut kernel) = (it.gpu.max(it.host + GAP), None);
                match act {
                    Act::Stop => break,
                    Act::Sync => it.host = it.host.max(it.gpu + GAP),
                    Act::Kernel(_, ns) => {
                        (it.gpu, kernel) = (start + ns, Some(Interval::new(start, start + ns)))
                    }
                    Act::Comm(_) => it.arrival = Some(start),
                    Act::Host(_) => {}
                }
                it.log.push((Interval::new(begun + 100, it.host), kernel));
                it.next += 1;
            }
        }
        let collective = |rank: usize| match &programs[rank][runners[rank].next.checked_sub(1)?] {
            Act::Comm(comm) => Some((comm, runners[rank].arrival?)),
            _ => None,
        };
        let complete = (0..programs.len()).find_map(|rank| {
            let (comm, _) = collective(rank)?;
            let ranks = comm.peer.map_or(comm.members.clone(), |peer| vec![rank as u32, peer]);
            let is_partner = |it: &Comm| {
                it.communicator == comm.communicator
                    && it.peer.is_none_or(|peer| ranks.contains(&peer))
            };
            let arrivals = ranks
                .iter()
                .map(|&it| collective(it as usize).filter(|it| is_partner(it.0)).map(|it| it.1));
            let last = arrivals.collect::<Option<Vec<_>>>()?.into_iter().max()?;
            Some((ranks, last + comm.transfer))
        });
        let Some((ranks, end)) = complete else { return runners };
        for rank in ranks {
            let it = &mut runners[rank as usize];
            (it.log.last_mut().unwrap().1, it.gpu) =
                (it.arrival.take().map(|start| Interval::new(start, end)), end);
        }
    }
}

/// How long the job takes.
pub fn length(programs: &[Vec<Act>]) -> Ns {
    run(programs).iter().map(|it| it.gpu).max().unwrap()
}

pub fn summaries(programs: &[Vec<Act>], clocks: &[Clock]) -> Vec<(String, Summary)> {
    let runners = run(programs);
    let stalled = runners
        .iter()
        .any(|it| it.arrival.is_some())
        .then(|| runners.iter().map(|it| it.host).max().unwrap());
    let summary = |(rank, runner): (usize, &Runner)| {
        let (offset, drift) = clocks.get(rank).copied().unwrap_or_default();
        let local = |time: Ns| time + time * drift / 1_000_000;
        let range = |time: Interval| local(time.start)..local(time.end);
        let (mut sketch, mut counts) = (Sketch::new(), std::collections::BTreeMap::<_, u64>::new());
        for (act, &(call, kernel)) in programs[rank].iter().zip(&runner.log) {
            match act {
                Act::Kernel(name, _) => sketch.kernel(name, 7, range(call), range(kernel.unwrap())),
                Act::Sync => _ = sketch.call_on("cudaDeviceSynchronize", range(call), None, None),
                Act::Comm(comm) => {
                    kernel.inspect(|&it| {
                        sketch.kernel("ncclDevKernel_Generic", 7, range(call), range(it))
                    });
                    let count = counts
                        .entry((comm.communicator, comm.peer.map(|it| (it, comm.function))))
                        .or_default();
                    let time = Interval::new(local(call.start) - 10, local(call.end) + 10);
                    sketch.builder.exchange(Exchange {
                        communicator: Some(comm.communicator),
                        sequence: Some(std::mem::replace(count, *count + 1)),
                        member: comm
                            .members
                            .iter()
                            .position(|&it| it as usize == rank)
                            .map(|it| it as u32),
                        size: Some(comm.members.len() as u32),
                        peer: comm.peer,
                        bytes: Some(comm.bytes),
                        datatype: Some(comm.datatype.into()),
                        ..Exchange::new(time, sketch.thread, comm.function.into())
                    });
                }
                Act::Host(_) | Act::Stop => {}
            }
        }
        let mut trace = sketch.finish();
        let stall = stalled.map(|since| Stall {
            since: local(since),
            until: 2 * local(since),
            ..Stall::default()
        });
        let ending = if stall.is_some() { Ending::Running } else { Ending::Finished };
        trace.origin.rank = Some(rank as u32);
        trace.recording = Some(Recording {
            stall,
            ending,
            zero: Some((1 << 60) + offset),
            ..Recording::default()
        });
        let scope = Scope::whole(&trace);
        (rank.to_string(), summarise(&Capture::from(trace), &scope).unwrap())
    };
    runners.iter().enumerate().map(summary).collect()
}

pub fn job(programs: &[Vec<Act>], clocks: &[Clock]) -> Job {
    Job::new(summaries(programs, clocks))
}
