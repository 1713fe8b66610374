use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::trace::sketch::Sketch;
use crate::trace::{MICROSECOND, MILLISECOND, Memory, Ns};

/// What each word of a program takes.
const TICK: Ns = 10 * MICROSECOND;

/// A host-bound program, written as words.
struct Program {
    sketch: Sketch,
    now: Ns,
    stream: u32,
    stack: Vec<&'static str>,
    /// The timed part, and its steps.
    timed: (Interval, usize),
}

impl Program {
    fn new() -> Self {
        Self { sketch: Sketch::new(), now: 0, stream: 7, stack: vec![], timed: Default::default() }
    }

    /// `up`, `down`, `event`, `sync` (the device) and `wait` (the stream); `@2` goes on in thread 2; any
    /// other word is a kernel.
    fn run(&mut self, words: &str) -> &mut Self {
        for word in words.split_whitespace() {
            let (now, stream) = (self.now, self.stream);
            let (call, runs) = (now..now + TICK / 4, now + TICK / 2..now + TICK);
            match word {
                "up" => {
                    self.sketch.copy((Memory::Pinned, Memory::Device), 1 << 20, stream, call, runs)
                }
                "down" => self.sketch.copy((Memory::Device, Memory::Pinned), 8, stream, call, runs),
                "sync" => _ = self.sketch.call("cudaDeviceSynchronize", call),
                "event" => _ = self.sketch.call("cudaEventRecord", call),
                "wait" => _ = self.sketch.call("cudaStreamSynchronize", call),
                _ if word.starts_with('@') => self.sketch.on_thread(word[1..].parse().unwrap()),
                _ => self.sketch.kernel(word, stream, call, runs),
            }
            if !self.stack.is_empty() {
                let stack = self.sketch.stack(&self.stack);
                self.sketch.builder.trace.calls.last_mut().unwrap().stack = Some(stack);
            }
            self.now += TICK;
        }
        self
    }

    fn repeat(&mut self, times: usize, words: &str) -> &mut Self {
        self.run(&format!("{words} ").repeat(times))
    }

    fn pause(&mut self, time: Ns) -> &mut Self {
        self.now += time;
        self
    }

    fn at(&mut self, stack: &[&'static str]) -> &mut Self {
        self.stack = stack.to_vec();
        self
    }

    /// Uploads weights, warms up with a slow first step, and runs the timed steps between waits.
    fn benchmark(warm_up: usize, steps: usize, step: impl Fn(&mut Self, usize)) -> Self {
        let mut program = Self::new();
        program.repeat(300, "up wait").pause(500 * MILLISECOND);
        (0..warm_up).for_each(|index| step(&mut program, index));
        let start = program.run("@1 sync").now;
        (warm_up..warm_up + steps).for_each(|index| step(&mut program, index));
        program.timed = (Interval::new(start, program.run("sync").now), steps);
        program.run("compare reduce down wait");
        program
    }

    fn rounds(self, filter: &Filter) -> Rounds {
        let trace = self.sketch.finish();
        Rounds::find(&trace, &Scope::new(&trace, filter).unwrap())
    }

    fn count(self) -> Option<usize> {
        self.rounds(&Filter::default()).steps.map(|steps| steps.count())
    }

    /// The mean step is the timed one, and the steps lie in the timed part.
    #[track_caller]
    fn assert_found(self) {
        let (timed, count) = self.timed;
        let steps = self.rounds(&Filter::default()).steps.expect("a loop");
        let mean = |time: Interval, count: usize| time.duration() as f64 / count as f64;
        let ratio = mean(steps.hull(), steps.count()) / mean(timed, count);
        assert!((ratio - 1.0).abs() < 0.1, "{} steps of {count}, {ratio}× as long", steps.count());
        assert!(steps.hull().start >= timed.start - 3 * TICK && steps.hull().end <= timed.end);
    }
}

const LAYER: &str = "norm gemm_a softmax gemm_b add gelu";
const CALL: &str = "_call_impl|/site-packages/torch/nn/modules/module.py|1";
const SWEEP: &str = "halo stencil scale subtract assign";

fn infer(program: &mut Program) {
    program.run("embed").repeat(12, LAYER).run("gemm_head argmax");
}

fn train(program: &mut Program) {
    infer(program);
    program.run("loss @2").repeat(12, "gemm_c gelu_back gemm_d norm_back").run("@1 adam");
}

#[test]
fn a_step_is_a_batch_and_not_a_layer_or_a_parameter() {
    Program::benchmark(3, 20, |program, _| infer(program)).assert_found();
    Program::benchmark(3, 20, |program, _| train(program)).assert_found();
    let by_parameter = |program: &mut Program, _| {
        train(program);
        program.repeat(400, "lerp multiply root divide");
    };
    Program::benchmark(3, 12, by_parameter).assert_found();
}

#[test]
fn boundaries_are_where_each_step_ends() {
    let program = Program::benchmark(2, 10, |program, _| _ = program.run("a a b c a"));
    let start = program.timed.0.start;
    let steps = program.rounds(&Filter::default()).steps.unwrap();
    let ends = Vec::from_iter(steps.iter().map(|step| step.end));
    assert_eq!(ends, Vec::from_iter((1..=10).map(|step| start + step * 5 * TICK)));
}

#[test]
fn something_extra_every_nth_step_counts_in_the_mean() {
    for (body, extra) in [(SWEEP, "norm down wait"), ("stencil", "down wait")] {
        for (every, phase, steps) in [(10, 0, 100), (10, 9, 45), (5, 0, 50), (25, 24, 100)] {
            let step = |program: &mut Program, index| {
                program.run(body);
                if index % every == phase {
                    program.run(extra).pause(20 * TICK);
                }
            };
            Program::benchmark(4, steps, step).assert_found();
        }
    }
}

#[test]
fn a_checkpoint_that_waits_for_the_device_ends_no_warm_up() {
    let step = |program: &mut Program, index| {
        train(program);
        if index % 10 == 4 && index > 4 {
            program.run("sync").repeat(50, "down wait").pause(20 * MILLISECOND);
        }
    };
    Program::benchmark(5, 30, step).assert_found();
}

#[test]
fn training_that_alternates_with_evaluation_has_training_steps() {
    for (every, batches) in [(10, 3), (10, 25), (4, 2)] {
        let step = |program: &mut Program, index| {
            program.run("up");
            train(program);
            for _ in 0..if index % every == 3 { batches } else { 0 } {
                program.run("up");
                infer(program);
                program.run("count down wait");
            }
        };
        Program::benchmark(2, 40, step).assert_found();
    }
}

#[test]
fn shapes_that_choose_other_kernels_make_no_longer_step() {
    let step = |program: &mut Program, index: usize| {
        program.run("embed").repeat(6, &LAYER.replace("gemm", &format!("gemm{}", index % 4)));
    };
    Program::benchmark(4, 40, step).assert_found();
}

#[test]
fn autotuning_in_every_step_belongs_to_the_step() {
    let step = |program: &mut Program, index: usize| {
        program.run("gemm");
        for candidate in 0..3 {
            program.run("swish sync event").repeat(5, "flush swish").run("event sync");
            program.repeat(15, "swish");
            program.repeat(90 + (index * 7 + candidate) % 9, "flush event swish event").run("sync");
        }
        program.run("swish");
    };
    let program = Program::benchmark(3, 20, step);
    // The wait after the warm-up is one of many, so only the slow first step is left out.
    assert_eq!(program.count(), Some(22));
}

#[test]
fn a_time_step_holds_its_inner_solver() {
    for (sweeps, varies) in [(20, 0), (20, 1), (1000, 0)] {
        let step = |program: &mut Program, index: usize| {
            program.run("advect force divergence").repeat(sweeps + varies * (index % 7), "jacobi");
            program.run("project");
        };
        Program::benchmark(3, 30, step).assert_found();
    }
}

#[test]
fn a_training_step_has_all_of_its_micro_batches() {
    let accumulating = |program: &mut Program, _| {
        for _ in 0..4 {
            program.run("up embed").repeat(3, LAYER).run("@2").repeat(6, "gemm back").run("@1");
        }
        program.run("adam");
    };
    Program::benchmark(3, 15, accumulating).assert_found();

    // Its stacks show an optimizer whose kernel has no telling name, and the loop.
    let by_stacks = |program: &mut Program, _| {
        for _ in 0..8 {
            program.at(&["main|train.py|7"]).run("up");
            program.at(&["main|train.py|8"]).run("embed").repeat(3, LAYER).run("down wait");
        }
        program
            .at(&["step|/site-packages/torch/optim/sgd.py|1", "main|train.py|10"])
            .run("add")
            .at(&[]);
    };
    Program::benchmark(3, 12, by_stacks).assert_found();
}

#[test]
fn a_loop_that_waits_in_each_round_can_be_part_of_a_step() {
    let by_cluster = "equal count down wait gather mean";
    let clustering = |program: &mut Program, _| _ = program.run("nearest").repeat(16, by_cluster);
    Program::benchmark(2, 12, clustering).assert_found();
    let mut waiting = Program::new();
    for _ in 0..12 {
        waiting.run("nearest").repeat(16, by_cluster).run("sync");
    }
    assert_eq!(waiting.count(), Some(12));
}

#[test]
fn a_step_goes_once_round_the_streams() {
    let step = |program: &mut Program, _| {
        for stream in 20..24 {
            program.stream = stream;
            program.run("prepare scan wait");
        }
    };
    Program::benchmark(1, 50, step).assert_found();
}

#[test]
fn a_generated_token_is_a_step() {
    let mut program = Program::new();
    for _ in 0..10 {
        program.run("up mask");
        for _ in 0..20 {
            infer(&mut program);
            program.run("down wait");
        }
    }
    assert_eq!(program.count(), Some(200));
}

#[test]
fn threads_that_each_run_the_loop_do_not_multiply_its_steps() {
    let words = Vec::from_iter(SWEEP.split(' '));
    let (mut program, mut done, mut random) = (Program::new(), [0; 4], 1u32);
    while done.iter().any(|&count| count < 40 * words.len()) {
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let thread = (random >> 30) as usize;
        if done[thread] < 40 * words.len() {
            program.run(&format!("@{thread} {}", words[done[thread] % words.len()]));
            done[thread] += 1;
        }
    }
    assert!(program.count().is_some_and(|count| (37..=40).contains(&count)));
}

#[test]
fn set_up_is_no_loop_however_long_it_takes() {
    let mut program = Program::new();
    for candidate in 0..30 {
        program.pause(100 * MILLISECOND).repeat(20, &format!("flush candidate{candidate} sync"));
    }
    program.pause(100 * MILLISECOND).repeat(25, SWEEP);
    assert_eq!(program.count(), Some(24));
}

#[test]
fn a_slow_start_is_left_out_unless_it_comes_back() {
    let count = |slow: &[usize]| {
        let mut program = Program::new();
        for index in 0..30 {
            let pause = if slow.contains(&index) { 50 * MILLISECOND } else { 0 };
            program.run("up").pause(pause).run(SWEEP);
        }
        program.count()
    };
    assert_eq!(count(&[]), Some(30));
    assert_eq!(count(&[0, 2]), Some(27));
    assert_eq!(count(&[0, 2, 11, 20]), Some(29));
    assert_eq!(count(&[29]), Some(29));
}

#[test]
fn the_layers_of_one_inference_are_no_steps() {
    let mut bare = Program::new();
    infer(bare.repeat(200, "up wait"));
    assert_eq!(bare.count(), None);

    // Its stacks show that this one is inside a model, although it waits in each layer.
    let mut python = Program::new();
    python.at(&["forward|model.py|5", CALL, "main|run.py|9"]).run("embed");
    for _ in 0..12 {
        python
            .at(&["forward|model.py|30", CALL, "forward|model.py|7", CALL, "main|run.py|9"])
            .run("route down wait");
        python
            .at(&["forward|model.py|31", CALL, "forward|model.py|7", CALL, "main|run.py|9"])
            .run("gemm_a add");
    }
    python.at(&["forward|model.py|8", CALL, "main|run.py|9"]).run("gemm_head");
    assert_eq!(python.count(), None);
}

#[test]
fn calls_of_a_wrapped_model_are_steps() {
    let mut program = Program::new();
    for _ in 0..20 {
        program.at(&["forward|model.py|5", "forward|wrapper.py|3", "main|run.py|9"]).run("embed");
        program.at(&["forward|model.py|7", "forward|wrapper.py|3", "main|run.py|9"]);
        program.repeat(4, LAYER);
    }
    program.run("embed norm");
    assert_eq!(program.count(), Some(20));
}

#[test]
fn without_a_loop_the_steady_state_follows_the_warm_up() {
    let rounds = |set_up: &str| {
        let mut program = Program::new();
        program.run("first").sketch.call(set_up, TICK..TICK + 1);
        let start = program.pause(TICK).run("sync").now;
        program.sketch.kernel("long", 7, start..start + 1, start + 2..start + 100 * TICK);
        program.rounds(&Filter::default())
    };
    let after_wait = Interval::new(2 * TICK + TICK / 4, 103 * TICK);
    assert_eq!(rounds("cudaMalloc").steady, after_wait);
    assert_eq!(rounds("cudaGetDevice").steady.start, 0);
}

#[test]
fn an_annotation_decides_only_if_it_says_step() {
    let steps = |name: &str, range: Option<&str>| {
        let mut program = Program::new();
        for index in 0..6 {
            let start = program.now;
            let end = program.repeat(4, &format!("up {SWEEP} down wait")).now;
            program.sketch.range(&format!("{name}{index}"), start..end);
            program.pause(TICK);
        }
        let filter = Filter { range: range.map(Into::into), ..Filter::default() };
        let steps = program.rounds(&filter).steps.unwrap();
        (steps.count(), steps.annotation)
    };
    let annotated = (6, Some("ProfilerStep".into()));
    assert_eq!(steps("ProfilerStep#", None), annotated);
    assert_eq!(steps("ProfilerStep#", Some("ProfilerStep#*")), annotated);
    assert_eq!(steps("epoch ", None), (24, None));
    assert_eq!(steps("epoch ", Some("epoch 2")), (4, None));
}

const WORDS: [&str; 10] = ["a", "b", "c", "d", "gemm", "up", "down", "wait", "sync", "@2"];

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_program_has_ordered_boundaries_inside_its_scope(
        parts in prop::collection::vec((prop::collection::vec(0..WORDS.len(), 1..6), 1..12usize, 0..3i64), 0..6)
    ) {
        let mut program = Program::new();
        for (words, times, pause) in parts {
            let words = Vec::from_iter(words.iter().map(|&word| WORDS[word])).join(" ");
            let start = program.pause(pause * MILLISECOND).now;
            let end = program.repeat(times, &words).run("@1").now;
            program.sketch.range(["step", "other"][times % 2], start..end);
        }
        let trace = program.sketch.finish();
        let scope = Scope::whole(&trace);
        let rounds = Rounds::find(&trace, &scope);
        assert_eq!(rounds.steady.intersection(scope.span.hull()), rounds.steady);
        if let Some(steps) = rounds.steps {
            assert!(steps.count() >= 2 && steps.bounds.is_sorted_by_key(|bound| bound.time));
        }
    }

    #[test]
    fn any_step_that_starts_or_ends_with_a_kernel_of_its_own_is_found(
        body in prop::collection::vec(0..4usize, 0..40), is_first in any::<bool>(),
        warm_up in 1..6usize, steps in 10..60usize,
    ) {
        let mut words = Vec::from_iter(body.iter().map(|&word| WORDS[word]));
        words.insert(if is_first { 0 } else { words.len() }, "once");
        let program = Program::benchmark(warm_up, steps, |program, _| _ = program.run(&words.join(" ")));
        assert_eq!(program.count(), Some(steps));
    }
}

#[test]
fn a_loop_inside_one_annotated_step_is_none() {
    let count = |name: &str, rest: Ns| {
        let mut program = Program::new();
        program
            .run("up embed attend")
            .pause(rest)
            .run("loss")
            .repeat(20, "square add root divide scale");
        program.sketch.range(name, 0..program.now);
        program.count()
    };
    assert_eq!(count("ProfilerStep#10", 10 * MILLISECOND), None);
    assert_eq!(count("ProfilerStep#10", 0), Some(20));
    assert!(count("main", 10 * MILLISECOND).is_some());
}

#[test]
fn layers_that_narrow_are_no_steps_although_nothing_follows_them() {
    let count = |narrows: bool| {
        let mut sketch = Sketch::new();
        sketch.kernel("prepare", 7, 0..1, 2..TICK);
        let mut now = TICK;
        for layer in 0..16 {
            for name in ["sgemm_128x64_nn", "bias", "activate"] {
                let time = TICK * if narrows { 17 - layer } else { 8 };
                sketch.kernel(name, 7, now..now + 1, now + 2..now + time);
                now += time;
            }
        }
        let trace = sketch.finish();
        Rounds::find(&trace, &Scope::whole(&trace)).steps.map(|steps| steps.count())
    };
    assert_eq!((count(true), count(false)), (None, Some(16)));
}

/// Thirty calls of a function with a long kernel, a readback and fifty tiny kernels.
fn long_kernel_then_tiny_ones() -> Trace {
    let mut program = Program::new();
    for _ in 0..30 {
        let now = program.now;
        program.sketch.kernel("solve", 7, now..now + TICK / 4, now + TICK / 2..now + 100 * TICK);
        let stack = program.sketch.stack(&["step|/a/b.py|36", "run|/a/b.py|24"]);
        program.sketch.builder.trace.calls.last_mut().unwrap().stack = Some(stack);
        program.pause(100 * TICK).at(&["step|/a/b.py|37", "run|/a/b.py|24"]).run("mean down wait");
        program.stream = 13;
        program.at(&["step|/a/b.py|39", "run|/a/b.py|24"]).repeat(50, "add");
        program.stream = 7;
    }
    program.sketch.finish()
}

#[test]
fn most_of_the_gpus_work_is_no_logging_around_an_inner_loop() {
    let trace = long_kernel_then_tiny_ones();
    let heading = Filter { step: Some("b.py:23".into()), ..Filter::default() };
    for filter in [Filter::default(), heading, Filter { streams: vec![13], ..Filter::default() }] {
        let steps = Rounds::find(&trace, &scope(&trace, &filter).unwrap()).steps.unwrap();
        assert!((28..=30).contains(&steps.count()), "{filter:?}: {}", steps.count());
    }
}

#[test]
fn straight_code_whose_pieces_are_alike_is_no_loop() {
    let mut straight = Program::new();
    straight.run("arange fill ceil down wait ceil down wait place ceil down wait ceil down wait");
    assert_eq!(straight.count(), None);
    let mut short = Program::new();
    short.run("arange fill").repeat(5, "ceil down wait");
    assert!(short.count().is_some());
}

#[test]
fn a_loop_with_most_of_the_time_is_found_behind_many_short_launches() {
    let mut program = Program::new();
    program.run("clear").repeat(1500, "fill");
    for _ in 0..100 {
        let now = program.run("clear").now;
        program.sketch.kernel("relax", 7, now..now + TICK, now + TICK..now + 50 * MILLISECOND);
        program.pause(50 * MILLISECOND).run("down wait");
    }
    assert!(program.count().is_some_and(|count| (98..=100).contains(&count)));
}

#[test]
fn where_much_is_unknown_the_steps_are_those_that_were_seen() {
    let mut program = Program::new();
    let seen = program.repeat(30, SWEEP).now;
    let end = program.repeat(30, SWEEP).now;
    program.sketch.builder.trace.blind.push(Interval::new(seen + TICK, end));
    assert_eq!(program.count(), Some(30));
}

#[test]
fn layers_are_no_steps_where_a_function_has_one_line_for_all_it_does() {
    let (mut program, model) = (Program::new(), ["forward|model.py|3", CALL, "main|run.py|9"]);
    program.at(&model).run("embed scale");
    for _ in 0..10 {
        program.at(&[&["forward|model.py|20", CALL], &model[..]].concat()).run("route down wait");
        program.at(&[&["forward|model.py|40", CALL], &model[..]].concat()).run("gemm_a add");
    }
    assert_eq!(program.count(), None);
}

#[test]
fn the_products_of_two_passes_are_no_steps() {
    let mut program = Program::new();
    program.repeat(
        2,
        "clear gemm_a clear gemm_a clear gemm_a gemm_b scale softmax gemm_c move gemm_a",
    );
    assert_eq!(program.count(), None);
}

#[test]
fn blocks_with_two_alike_halves_are_layers_and_no_steps() {
    let mut program = Program::new();
    program.run("embed").repeat(9, "gemm_a norm relu gemm_b norm relu add").run("pool argmax");
    assert_eq!(program.count(), None);
}
