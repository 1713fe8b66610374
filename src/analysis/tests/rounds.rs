//! What must not depend on the unit, and the gains that a producer or start-up bounds.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::blame::Target;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::analysis::findings::verdict::Verdict;
use crate::analysis::prediction::gain::GainBaseline;
use crate::analysis::reason::Reason;
use crate::analysis::rounds::{self, Source};
use crate::plumbing::units::share;
use crate::trace::sketch::Sketch;
use crate::trace::{
    Filter, MICROSECOND as US, MILLISECOND as MS, Memory, Ns, Scope, ThreadState, Trace,
};

/// One thread that feeds one stream.
struct Host {
    sketch: Sketch,
    now: Ns,
    gpu_free: Ns,
}

impl Host {
    fn new() -> Self {
        Self { sketch: Sketch::new(), now: MS, gpu_free: 0 }
    }

    fn stamp(&mut self, line: u32) {
        let stack = self.sketch.stack(&[&format!("main|app.py|{line}")]);
        self.sketch.builder.trace.calls.last_mut().unwrap().stack = Some(stack);
    }

    fn runs(&mut self, time: Ns) -> std::ops::Range<Ns> {
        let start = (self.now + 8 * US).max(self.gpu_free + US);
        self.gpu_free = start + time;
        start..self.gpu_free
    }

    fn launch(&mut self, name: &str, time: Ns, line: u32) {
        let runs = self.runs(time);
        self.sketch.kernel(name, 7, self.now..self.now + 5 * US, runs);
        self.stamp(line);
        self.now += 10 * US;
    }

    fn copy(&mut self, route: (Memory, Memory), bytes: u64, line: u32) {
        let runs = self.runs(3 * US);
        self.sketch.copy(route, bytes, 7, self.now..self.now + 5 * US, runs);
        self.stamp(line);
        self.now += 6 * US;
    }

    fn wait(&mut self, line: u32) {
        let end = self.now.max(self.gpu_free) + 3 * US;
        self.sketch.call_on("cudaStreamSynchronize", self.now..end, Some(7), None);
        self.stamp(line);
        self.now = end + US;
    }

    fn stay(&mut self, state: ThreadState, time: Ns, frames: &[&str]) {
        self.sketch.sample(state, self.now..self.now + time, frames);
        self.now += time;
    }
}

fn diagnose(trace: &Trace, step: Option<&str>) -> Diagnosis {
    let filter = Filter { step: step.map(Into::into), ..Filter::default() };
    Analysis::new(trace, &rounds::scope(trace, &filter).unwrap()).diagnosis()
}

/// Time steps that each set up on the host, and then iterate with a readback after each sweep.
#[derive(Clone, Copy, Debug)]
struct Solver {
    steps: usize,
    sweeps: usize,
    host_percent: Ns,
    names: [&'static str; 6],
    jitter_seed: Option<u64>,
}

const NAMES: [&str; 6] = ["advect", "project", "sweep", "norm", "frame", "pass"];
const OTHER_NAMES: [[&str; 6]; 3] = [
    ["a", "b", "c", "d", "embed_query", "request"],
    ["sgemm_a", "adam", "sgemm_b", "allreduce_rows", "epoch", "iteration"],
    ["k1", "k2", "k3", "k4", "step", "batch"],
];

impl Solver {
    fn trace(self) -> Trace {
        let (mut host, mut random) = (Host::new(), self.jitter_seed.map(fastrand::Rng::with_seed));
        let mut vary = |time: Ns| random.as_mut().map_or(time, |it| time * it.i64(90..=110) / 100);
        let [advect, project, sweep, norm, outer, inner] = self.names;
        for _ in 0..self.steps {
            let start = host.now;
            let setting_up = self.sweeps as Ns * self.host_percent * US;
            host.stay(
                ThreadState::Running,
                vary(setting_up),
                &["prepare|app.py|3", "main|app.py|11"],
            );
            host.launch(advect, vary(30 * US), 12);
            for _ in 0..self.sweeps {
                let start = host.now;
                host.launch(sweep, vary(30 * US), 14);
                host.launch(norm, vary(10 * US), 15);
                host.copy((Memory::Device, Memory::Pinned), 8, 16);
                host.wait(16);
                host.now += vary(20 * US);
                host.sketch.range(inner, start..host.now);
            }
            host.launch(project, vary(30 * US), 18);
            host.wait(19);
            host.sketch.range(outer, start..host.now);
        }
        host.sketch.finish()
    }
}

type Subject = (Vec<Cause>, Option<Reason>);

/// The findings that a report would list, each with its share of a step.
fn shares(diagnosis: &Diagnosis) -> Vec<(Subject, f64)> {
    let listed = diagnosis.findings.iter().filter(|it| !it.gain.is_once && it.gain.is_at_least(5));
    listed
        .map(|it| ((it.causes.clone(), it.reason()), share(it.gain.shown_ns, it.gain.of_ns)))
        .collect()
}

#[track_caller]
fn assert_alike(one: &Diagnosis, other: &Diagnosis, tolerance: f64) {
    let (one, other) = (shares(one), shares(other));
    let is_same = |(a, b): (&(_, f64), &(_, f64))| a.0 == b.0 && (a.1 - b.1).abs() <= tolerance;
    assert!(
        one.len() > 1 && one.len() == other.len() && one.iter().zip(&other).all(is_same),
        "{one:?}\n{other:?}"
    );
}

fn solvers() -> impl Strategy<Value = Solver> {
    // The host's share is far enough from the readbacks' for their order to be certain.
    (16..24_usize, 12..40_usize, 150..300_i64).prop_map(|(steps, sweeps, host_percent)| Solver {
        steps,
        sweeps,
        host_percent,
        names: NAMES,
        jitter_seed: None,
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 12,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn another_loop_of_the_nest_changes_the_unit_alone(solver in solvers()) {
        let trace = solver.trace();
        let own = diagnose(&trace, None);
        let steps = own.steps.as_ref().unwrap();
        assert!(steps.count.abs_diff(solver.steps) <= 1 && steps.source == Source::Stacks);
        for (flag, each) in [("frame", 1), ("app.py:10", 1), ("pass", solver.sweeps), ("app.py:14", solver.sweeps)] {
            let flagged = diagnose(&trace, Some(flag));
            let found = flagged.steps.as_ref().unwrap();
            assert_eq!((found.count, found.source, found.hull), (each * steps.count, Source::Flag, steps.hull), "{flag}");
            assert_alike(&own, &flagged, 0.001);
        }
    }

    #[test]
    fn names_change_no_cause_and_no_share(solver in solvers(), names in prop::sample::select(&OTHER_NAMES[..])) {
        assert_alike(&diagnose(&solver.trace(), None), &diagnose(&Solver { names, ..solver }.trace(), None), 0.02);
    }

    #[test]
    fn jitter_and_a_longer_run_change_no_cause_and_no_share(solver in solvers(), seed in any::<u64>()) {
        let own = diagnose(&solver.trace(), None);
        for other in [Solver { jitter_seed: Some(seed), ..solver }, Solver { steps: 4 * solver.steps, ..solver }] {
            assert_alike(&own, &diagnose(&other.trace(), None), 0.02);
        }
    }
}

const WORKERS: [&str; 2] =
    ["_get_data|/site-packages/torch/utils/data/dataloader.py|9", "main|app.py|5"];
const INLINE: [&str; 2] =
    ["fetch|/site-packages/torch/utils/data/_utils/fetch.py|9", "main|app.py|5"];

/// Each step waits 4 ms for its batch, and launches for 6 ms what runs for 1.2.
fn loading(state: ThreadState, frames: &[&str]) -> Trace {
    let mut host = Host::new();
    for _ in 0..30 {
        host.stay(state, 4 * MS, frames);
        host.copy((Memory::Pinned, Memory::Device), 1 << 20, 6);
        (0..600).for_each(|index| host.launch(["a", "b", "c"][index % 3], US, 7));
    }
    host.wait(9);
    host.sketch.finish()
}

#[test]
fn a_loaders_workers_deliver_no_faster_for_a_faster_thread() {
    let gains = |trace: &Trace| {
        let scope = Scope::whole(trace);
        let analysis = Analysis::new(trace, &scope);
        [&["launch-bound"][..], &["data-loading"], &["data-loading", "launch-bound"]].map(|names| {
            let removals = Vec::from_iter(names.iter().map(|name| (name.parse().unwrap(), None)));
            let gain = analysis.whatif(&removals).unwrap().gain;
            (gain.recorded_ns as f64 / MS as f64).round()
        })
    };
    let paced = loading(ThreadState::Waiting, &WORKERS);
    assert_eq!(gains(&paced), [0.0, 4.0, 9.0]);
    // Without workers the thread makes each batch itself, and starts on it as soon as it is free.
    assert!(gains(&loading(ThreadState::Running, &INLINE))[0] >= 5.0);

    let first = &diagnose(&paced, None).findings[0];
    let hidden = first
        .related
        .iter()
        .find(|it| it.causes == [Cause::LaunchBound])
        .unwrap_or_else(|| panic!("{first:?}"));
    assert_eq!(first.reason(), Some(Reason::DataLoading));
    assert!(hidden.gain.is_at_least(80) && !hidden.alone.unwrap().is_at_least(5), "{hidden:?}");
}

/// A warm-up kernel, a long fill on the host, and one pass of 5 ms up, 2 ms of work and 5 ms down.
fn one_pass(memory: Memory) -> Trace {
    let mut host = Host::new();
    host.launch("warm", 2 * MS, 3);
    host.wait(4);
    host.stay(ThreadState::Running, 1000 * MS, &["main|app.py|5"]);
    let up = host.runs(5 * MS);
    host.sketch.copy((memory, Memory::Device), 256 << 20, 7, host.now..host.now + 5 * US, up);
    host.now += 6 * US;
    host.launch("warm", 2 * MS, 7);
    let down = host.runs(5 * MS);
    host.sketch.copy((Memory::Device, memory), 256 << 20, 7, host.now..host.now + 5 * US, down);
    host.now += 6 * US;
    host.wait(9);
    host.sketch.finish()
}

#[test]
fn without_a_loop_the_host_work_before_the_main_work_is_start_up() {
    let diagnosis = diagnose(&one_pass(Memory::Pinned), None);
    let Verdict::Fix { gain, .. } = diagnosis.verdict else { panic!("{diagnosis:?}") };
    assert_eq!(
        Vec::from_iter(diagnosis.findings.iter().map(|it| &it.causes[..])),
        [[Cause::OneStream]]
    );
    // Eight chunks leave the longest stage, and an eighth of each of the others.
    assert_eq!((gain.of_ns / MS, gain.left_ns() / (MS / 4)), (12, 23));
    assert!(diagnosis.start_up[0].1 >= 1000 * MS);
    let pageable = diagnose(&one_pass(Memory::Pageable), None);
    assert!(pageable.findings.iter().all(|it| it.causes != [Cause::OneStream]));
}

#[test]
fn each_cause_of_a_joint_finding_has_its_own_gain() {
    let mut host = Host::new();
    for _ in 0..40 {
        host.launch("a", 100 * US, 3);
        host.wait(4);
        host.copy((Memory::Device, Memory::Pinned), 8, 5);
        host.wait(5);
        host.now += 45 * US;
    }
    let first = &diagnose(&host.sketch.finish(), None).findings[0];
    let alone = Vec::from_iter(first.parts.iter().map(|part| part.alone.unwrap().shown_ns));
    assert!(alone.len() == 2 && alone.iter().sum::<Ns>() < first.gain.shown_ns, "{first:?}");
}

#[test]
fn a_replay_that_misses_by_more_than_the_gain_promises_nothing() {
    let trace = loading(ThreadState::Running, &INLINE);
    let scope = Scope::whole(&trace);
    let analysis = Analysis::new(&trace, &scope);
    let edits = [(Cause::HostWork, Target::Everywhere)];
    let gain_with_recorded = |percent: Ns| {
        analysis.with_replays(|replays| {
            let mut baseline = GainBaseline::new(replays);
            baseline.recorded_ns = baseline.recorded_ns * percent / 100;
            baseline.gain_of(&edits, replays.fixed(&edits)).shown_ns
        })
    };
    assert!(gain_with_recorded(120) > 3 * MS);
    assert_eq!(gain_with_recorded(150), 0);
}
