//! Generated jobs, each with a planted fault or none.

use std::collections::BTreeSet;

use super::jobs::{Act, Clock, Comm, all_reduce, job, length, summaries};
use crate::analysis::ledger;
use crate::analysis::ranks::timing::JobTiming;
use crate::analysis::ranks::{Job, desync, stragglers};
use crate::trace::{MICROSECOND, MILLISECOND, Ns, SECOND};

const STEPS: usize = 12;

/// Tensor-parallel groups inside data-parallel ones, with a tenth of jitter in all times.
struct Plan {
    random: fastrand::Rng,
    programs: Vec<Vec<Act>>,
    clocks: Vec<Clock>,
    step_ns: Ns,
}

impl Plan {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (width, groups, layers) = (random.u32(1..=3), random.u32(3..=4), random.usize(1..=3));
        let [host, kernel] = [(); 2].map(|()| random.i64(500..3000) * MICROSECOND);
        let program =
            |rank: u32| {
                let mut jitter = |ns: Ns| ns + ns * random.i64(-50..=50) / 1000;
                let (group, place, mut acts) = (rank / width, rank % width, Vec::new());
                for _ in 0..STEPS {
                    acts.push(Act::Host(jitter(host)));
                    for _ in 0..layers {
                        acts.push(Act::Kernel("layer", jitter(kernel)));
                        let members = group * width..(group + 1) * width;
                        acts.extend((width > 1).then(|| {
                            Act::Comm(all_reduce(group.into(), members, 100 * MICROSECOND))
                        }));
                    }
                    let peers = (0..groups).map(|it| it * width + place);
                    let gradients = Comm {
                        bytes: 1 << 24,
                        ..all_reduce(100 + u64::from(place), peers, 300 * MICROSECOND)
                    };
                    acts.extend([
                        Act::Kernel("loss", 50 * MICROSECOND),
                        Act::Comm(gradients),
                        Act::Kernel("update", 80 * MICROSECOND),
                        Act::Sync,
                    ]);
                }
                acts
            };
        let programs = Vec::from_iter((0..width * groups).map(program));
        let clocks = programs
            .iter()
            .map(|_| (random.i64(-SECOND..SECOND), random.i64(-200..=200)))
            .collect();
        Self { step_ns: length(&programs) / STEPS as Ns, random, programs, clocks }
    }

    fn rank(&mut self) -> usize {
        self.random.usize(..self.programs.len())
    }

    fn job(&self) -> Job {
        job(&self.programs, &self.clocks)
    }

    /// The place of one of a rank's collectives among data-parallel peers, after the first few.
    fn collective(&mut self, rank: usize) -> usize {
        let all = self.programs[rank].iter().enumerate();
        let mut places =
            all.filter(|(_, act)| matches!(act, Act::Comm(it) if it.communicator >= 100));
        places.nth(self.random.usize(3..STEPS)).unwrap().0
    }
}

fn timing(job: &Job) -> &JobTiming {
    job.timing().unwrap()
}

#[track_caller]
fn assert_predicts(job: &Job, step_ns: Ns, seed: u64) {
    let predicted = timing(job).predicted_step_ns();
    assert!((predicted - step_ns).abs() < step_ns / 10, "seed {seed}: {predicted} for {step_ns}");
}

#[test]
fn a_healthy_job_accuses_nobody() {
    for seed in 0..40 {
        let job = Plan::new(seed).job();
        let timing = timing(&job);
        assert!(
            job.stragglers().is_empty()
                && timing.delays.rotation.is_none()
                && timing.slow_link.is_none(),
            "seed {seed}"
        );
    }
}

#[test]
fn a_planted_straggler_is_found_with_its_kind_and_its_cost() {
    use stragglers::StragglerKind::*;
    for (seed, kind) in (0..60).zip([SlowHost, SlowGpu, MoreWork].into_iter().cycle()) {
        let mut plan = Plan::new(seed);
        let (rank, extra) = (plan.rank(), plan.step_ns * plan.random.i64(25..100) / 100);
        let change = |act: &Act| match (kind, act) {
            (SlowHost, Act::Host(ns)) => vec![Act::Host(ns + extra)],
            (SlowGpu, Act::Kernel("loss", ns)) => vec![Act::Kernel("loss", ns + extra)],
            (MoreWork, Act::Kernel("loss", _)) => vec![Act::Kernel("metrics", extra), act.clone()],
            _ => vec![act.clone()],
        };
        plan.programs[rank] = plan.programs[rank].iter().flat_map(change).collect();
        let job = plan.job();
        let found =
            Vec::from_iter(timing(&job).delays.stragglers.iter().map(|it| (it.rank, it.why.kind)));
        assert_eq!(found, [(rank, kind)], "seed {seed}");
        assert_predicts(&job, plan.step_ns, seed);
    }
}

#[test]
fn a_straggler_that_changes_is_no_one_rank() {
    for seed in 0..20 {
        let mut plan = Plan::new(seed);
        let ranks = plan.programs.len();
        for step in 0..STEPS {
            let pauses = plan.programs[(step + seed as usize) % ranks].iter_mut();
            *pauses
                .filter_map(|it| if let Act::Host(ns) = it { Some(ns) } else { None })
                .nth(step)
                .unwrap() += plan.step_ns;
        }
        let job = plan.job();
        assert!(
            job.stragglers().is_empty() && timing(&job).delays.rotation.is_some(),
            "seed {seed}"
        );
        assert_predicts(&job, plan.step_ns, seed);
    }
}

#[test]
fn a_slow_link_is_no_straggler() {
    for seed in 0..20 {
        let mut plan = Plan::new(seed);
        let mut members = BTreeSet::new();
        for act in plan.programs.iter_mut().flatten() {
            if let Act::Comm(comm @ Comm { communicator: 1, .. }) = act {
                comm.transfer += plan.step_ns / 3;
                members.extend(comm.members.iter().map(|&it| it as usize));
            }
        }
        let job = plan.job();
        let found = timing(&job).slow_link.iter().flat_map(|it| it.ranks.iter().copied());
        assert_eq!(
            (BTreeSet::from_iter(found), job.stragglers().len()),
            (members, 0),
            "seed {seed}"
        );
        assert_predicts(&job, plan.step_ns, seed);
    }
}

#[test]
fn a_planted_mismatch_is_found_in_a_job_that_ended() {
    use desync::DesyncKind::*;
    for (seed, kind) in (0..30).zip([Function, Size, Datatype].into_iter().cycle()) {
        let mut plan = Plan::new(seed);
        let rank = plan.rank();
        let at = plan.collective(rank);
        let Act::Comm(comm) = &mut plan.programs[rank][at] else { unreachable!() };
        match kind {
            Function => comm.function = "ncclAllGather",
            Size => comm.bytes += 4,
            _ => comm.datatype = "f16",
        }
        let job = plan.job();
        let found = job.desync().unwrap();
        assert_eq!(
            (found.kind, Vec::from_iter(found.culprits.iter().map(|it| it.rank))),
            (kind, vec![rank]),
            "seed {seed}"
        );
        assert!(!job.is_hung());
    }
}

#[test]
fn of_the_ranks_that_are_absent_only_the_one_that_waits_for_nobody_is_named() {
    for seed in 0..30 {
        let mut plan = Plan::new(seed);
        let rank = plan.rank();
        let at = plan.collective(rank) - 3 * (seed as usize % 2);
        plan.programs[rank].insert(at - STEPS.min(at) / 2, Act::Stop);
        let mut all = summaries(&plan.programs, &plan.clocks);
        let job = Job::new(all.clone());
        let found = job.desync().unwrap();
        let culprits = Vec::from_iter(found.culprits.iter().map(|it| it.rank));
        assert_eq!(
            (found.kind, culprits),
            (desync::DesyncKind::Missing, vec![rank]),
            "seed {seed}"
        );
        assert_eq!(found.waiting.len(), plan.programs.len() - 1, "seed {seed}");

        all.remove(rank);
        let job = Job::new(all);
        let found = job.desync().unwrap();
        assert!(found.culprits.is_empty() && found.unseen == 1, "seed {seed}");
        assert!(
            job.unseen(found) == [rank as u32] || rank + 1 == plan.programs.len(),
            "seed {seed}"
        );
    }
}

fn pipeline(stages: &[Ns]) -> Vec<Vec<Act>> {
    let last = stages.len() as u32 - 1;
    let message = |function, peer| {
        Act::Comm(Comm { function, peer: Some(peer), ..all_reduce(1, 0..=last, 50 * MICROSECOND) })
    };
    let program = |(rank, &ns): (u32, &Ns)| {
        let name = if rank == 0 {
            "embed"
        } else if rank == last {
            "head"
        } else {
            "layers"
        };
        let step = [
            (rank > 0).then(|| message("ncclRecv", rank - 1)),
            Some(Act::Kernel(name, ns * MILLISECOND)),
            (rank < last).then(|| message("ncclSend", rank + 1)),
            Some(Act::Sync),
        ];
        std::iter::repeat_n(step, 3 * STEPS).flatten().flatten().collect()
    };
    (0..).zip(stages).map(program).collect()
}

#[test]
fn stages_may_differ_but_those_with_the_same_work_compare() {
    let clocks = [(SECOND, 100), (0, -100), (-SECOND, 0), (5000, 50), (0, 0)];
    let uneven = job(&pipeline(&[1, 4, 4, 4, 7]), &clocks);
    assert!(uneven.stragglers().is_empty());
    assert_eq!(timing(&uneven).longest_stage, Some(4));
    let slow = job(&pipeline(&[1, 4, 8, 4, 3]), &clocks);
    assert_eq!(Vec::from_iter(slow.stragglers().iter().map(|it| it.0.number())), [Some(2)]);
    assert_predicts(&slow, timing(&job(&pipeline(&[1, 4, 4, 4, 3]), &clocks)).step_ns, 0);
}

#[test]
fn bus_bandwidth_leaves_out_the_waiting() {
    let program = |rank: Ns| {
        let step = [
            Act::Host((1 + rank) * MILLISECOND),
            Act::Comm(all_reduce(1, 0..4, 100 * MICROSECOND)),
            Act::Sync,
        ];
        Vec::from_iter(std::iter::repeat_n(step, STEPS).flatten())
    };
    let job = job(&[0, 1, 2, 3].map(program), &[]);
    let [traffic] = &timing(&job).traffic[..] else { panic!() };
    let expected = 1.5 * f64::from(1 << 20) / 100e-6;
    assert!((traffic.bus_bandwidth.unwrap() / expected - 1.0).abs() < 1e-6);
    assert!((traffic.wait_ns / traffic.count as Ns - 1500 * MICROSECOND).abs() < 10 * MICROSECOND);
}

#[test]
fn a_damaged_ledger_is_refused_or_merged_without_a_panic() {
    let mut plan = Plan::new(1);
    let (all, mut refused) = (summaries(&plan.programs, &plan.clocks), 0);
    for _ in 0..300 {
        let mut text = ledger::encode(all[0].1.ledger.clone().unwrap()).into_bytes();
        let at = plan.random.usize(2..text.len());
        text[at] = plan.random.alphanumeric() as u8;
        let mut damaged = all.clone();
        damaged[0].1.ledger = ledger::decode(std::str::from_utf8(&text).unwrap()).ok();
        refused += usize::from(damaged[0].1.ledger.is_none());
        assert_eq!(Job::new(damaged).workers, all.len());
    }
    assert!((1..300).contains(&refused));
}

#[test]
fn a_split_that_was_stored_with_its_parents_place_misses_only_its_own_member() {
    let program = |rank: u32| {
        let world = Act::Comm(all_reduce(7, 0..4, MILLISECOND));
        let pair =
            Act::Comm(all_reduce(8 + u64::from(rank % 2), [rank % 2, rank % 2 + 2], MILLISECOND));
        vec![world, pair.clone(), if rank == 1 { pair } else { Act::Stop }]
    };
    let mut all = summaries(&[0, 1, 2, 3].map(program), &[]);
    for (rank, (_, summary)) in (0..).zip(&mut all) {
        let signatures = &mut summary.ledger.as_mut().unwrap().signatures;
        signatures.iter_mut().for_each(|it| (it.size, it.member) = (Some(4), Some(rank)));
    }
    let job = Job::new(all);
    let found = job.desync().unwrap();
    assert_eq!(Vec::from_iter(found.culprits.iter().map(|it| it.rank)), [3]);
}
