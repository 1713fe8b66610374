//! Healthy programs with damaged records, and crowded or cut traces.

use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::analysis::stats::{self, Usage};
use crate::trace::sketch::Sketch;
use crate::trace::*;

const US: Ns = MICROSECOND;
const KERNEL: Ns = 300 * US;
const STEP: Ns = 12 * KERNEL + 20 * US;

/// Eight steps of twelve kernels that keep the GPU busy. `damage` gets each kernel's number and
/// times, and gives what is recorded of it.
fn busy(damage: impl Fn(Ns, Interval) -> Option<Interval>) -> Trace {
    let mut sketch = Sketch::new();
    sketch.builder.trace.origin.recorder = Recorder::Kineto;
    for step in 0..8 {
        let at = SECOND + step * STEP;
        for index in 0..12 {
            let (launch, start) = (at + index * 6 * US, at + 8 * US + index * KERNEL);
            match damage(step * 12 + index, Interval::new(start, start + KERNEL - US)) {
                Some(ran) => sketch.kernel("k", 7, launch..launch + 5 * US, ran.start..ran.end),
                None => _ = sketch.call("cudaLaunchKernel", launch..launch + 5 * US),
            }
        }
        sketch.call("cudaDeviceSynchronize", at + 80 * US..at + STEP - 10 * US);
    }
    sketch.finish()
}

fn skewed(ahead: impl Fn(Ns) -> Ns) -> Trace {
    let read = |time: Ns| time + ahead(time - SECOND);
    busy(|_, ran| Some(Interval::new(read(ran.start), read(ran.end))))
}

#[track_caller]
fn assert_nothing_to_gain(trace: &Trace, counter: Counter) {
    let scope = Scope::whole(trace);
    let (span, analysis) = (scope.span_ns(), Analysis::new(trace, &scope));
    assert!(trace.quality.count(counter) > 0, "{:?}", trace.quality);
    assert!(Usage::new(trace, &scope).total(|gpu| gpu.idle_ns) < span / 50);
    assert!(analysis.span_without(&Cause::ALL) > span - span / 50);
}

#[test]
fn a_clock_with_an_offset_or_a_drift_is_put_right() {
    let sound = busy(|_, ran| Some(ran));
    assert_eq!(sound.quality, Quality::default());
    for (offset, per_mille) in [(900, 0), (-2500, 0), (400_000, 0), (0, 30), (0, -80), (700, -50)] {
        let trace = skewed(|time| offset * US + time * per_mille / 1000);
        assert_nothing_to_gain(&trace, Counter::SkewedClocks);
        let errors = trace.ops.iter().zip(sound.ops.iter()).map(|(a, b)| (a.start - b.start).abs());
        assert!(errors.max() < Some(10 * US), "{offset} µs and {per_mille}‰");
        assert!(trace.blind.is_empty());
    }
}

#[test]
fn a_clock_that_jumps_leaves_its_time_unknown() {
    for jump in [2000 * US, -2000 * US] {
        let trace = skewed(|time| if time > 4 * STEP { jump } else { 0 });
        assert_nothing_to_gain(&trace, Counter::ClockJumps);
        assert!(trace.blind[0].start > SECOND + 3 * STEP);
    }
}

#[test]
fn one_stray_record_moves_no_other() {
    let trace = busy(|number, ran| {
        let early = if number == 48 { 500 * US } else { 0 };
        Some(Interval::new(ran.start - early, ran.end - early))
    });
    assert_eq!(trace.quality.count(Counter::SkewedClocks), 0);
    assert_eq!(trace.ops[OpId::new(0)].start, SECOND + 8 * US);
}

#[test]
fn lost_times_and_records_are_no_idle_time() {
    let choices: [fn(Ns) -> bool; 4] =
        [|it| it >= 30, |it| it < 50, |it| (20..70).contains(&it), |it| it % 2 == 1];
    for is_hit in choices {
        let zeroed =
            busy(|number, ran| Some(if is_hit(number) { Interval::default() } else { ran }));
        assert_nothing_to_gain(&zeroed, Counter::ZeroTimes);
        let instant = busy(|number, ran| {
            Some(Interval::new(ran.start, if is_hit(number) { ran.start } else { ran.end }))
        });
        assert_nothing_to_gain(&instant, Counter::ZeroTimes);
        let dropped = busy(|number, ran| (!is_hit(number)).then_some(ran));
        assert_nothing_to_gain(&dropped, Counter::LaunchWithoutOp);
    }
}

#[test]
fn a_gpu_that_rests_throughout_a_window_has_causes_for_that() {
    let mut sketch = Sketch::new();
    sketch.kernel("a", 13, 0..5 * US, 8 * US..500 * US);
    sketch.call("cudaDeviceSynchronize", 6 * US..502 * US);
    let (process, device) = (sketch.builder.process(1), sketch.builder.device(1));
    sketch.context = sketch.builder.context(process, device, 2);
    sketch.kernel("b", 23, 600 * US..605 * US, 608 * US..900 * US);
    let trace = sketch.finish();
    let scope = Scope::new(&trace, &Filter { to: Some(400 * US), ..Filter::default() }).unwrap();
    let causes = Analysis::new(&trace, &scope).idle_by_cause();
    assert_eq!(causes.iter().map(|(_, time)| time).sum::<Ns>(), 408 * US);
}

#[test]
fn samples_of_a_long_gap_find_the_cause_that_all_of_it_has() {
    for (kernel, pause, cause) in [(200, 2, Cause::ExplicitSync), (5, 400, Cause::HostWork)] {
        let mut sketch = Sketch::new();
        for round in 0..450 {
            let at = round * (kernel + pause + 10) * US;
            let (stream, end) = (13 + round as u32 % 150, at + (8 + kernel) * US);
            sketch.kernel("k", stream, at..at + 5 * US, at + 8 * US..end);
            sketch.call("cudaDeviceSynchronize", at + 6 * US..end + 2 * US);
        }
        let trace = sketch.finish();
        let scope = Scope::whole(&trace);
        let analysis = Analysis::new(&trace, &scope);
        let gaps = Vec::from_iter(stats::gaps(&trace, &scope, &scope.span, true));
        assert_eq!(gaps.len(), 300);
        assert_eq!(analysis.gap_causes(&gaps), [Some(cause); 300]);
        for gap in gaps.chunks(1) {
            assert_eq!(analysis.gap_causes(gap), [Some(cause)]);
        }
    }
}

#[test]
fn a_kernel_that_outlasts_its_streams_later_work_is_cut() {
    let sound = busy(|_, ran| Some(ran));
    // In mid-step, twice in a row, and as the last before a wait.
    let trace = busy(|number, ran| {
        let extra = if [5, 40, 41, 59].contains(&number) { 3 * STEP } else { 0 };
        Some(Interval::new(ran.start, ran.end + extra))
    });
    assert_eq!(Vec::from_iter(trace.quality.entries()), [(Counter::Overlong, 4)]);
    assert_eq!((&trace.ops, &trace.blind), (&sound.ops, &sound.blind));
}

#[test]
fn kernels_that_only_overlap_in_their_stream_keep_their_times() {
    let trace = busy(|number, ran| {
        let head_start = if number % 12 == 0 { 0 } else { 200 * US };
        Some(Interval::new(ran.start - head_start, ran.end))
    });
    assert_eq!(trace.quality.count(Counter::Overlong), 0);
}

/// A graph of 20 kernels is launched, and then five times a graph of which only the nodes `kept`
/// have records. `numbers` are the two graphs', and the later launches are done after `nodes`.
fn graph_launches(kept: std::ops::Range<Ns>, nodes: Ns, numbers: [u32; 2]) -> Trace {
    let mut sketch = Sketch::new();
    sketch.builder.trace.origin.recorder = Recorder::Nsys;
    let kernel = Work::Kernel(Kernel::named(sketch.builder.text("k")));
    let mut at = 0;
    for launch in 0..6 {
        let (kept, nodes) = if launch == 0 { (0..20, 20) } else { (kept.clone(), nodes) };
        sketch.call("cudaGraphLaunch", at..at + 20 * US);
        for start in kept.map(|node| at + 23 * US + node * KERNEL) {
            sketch.op(7, kernel, start..start + KERNEL - US);
            let op = *sketch.builder.trace.ops.last().unwrap();
            sketch.builder.graph_id(&op, numbers[usize::from(launch > 0)]);
        }
        let done = at + 25 * US + nodes * KERNEL;
        sketch.call("cudaDeviceSynchronize", at + 21 * US..done);
        at = done + 5 * US;
    }
    sketch.finish()
}

#[test]
fn time_in_which_a_graph_lacks_its_records_is_not_idle() {
    for (kept, numbers) in [(17..20, [4, 4]), (0..3, [4, 4]), (8..11, [0, 0])] {
        let trace = graph_launches(kept, 20, numbers);
        assert_eq!(trace.quality.count(Counter::GraphNodesLost), 5 * 17);
        assert_nothing_to_gain(&trace, Counter::GraphNodesLost);
    }
}

#[test]
fn a_smaller_graph_has_lost_nothing() {
    let ends_sooner = graph_launches(0..3, 3, [0, 0]);
    let is_another_and_starts_late = graph_launches(17..20, 20, [4, 9]);
    for trace in [ends_sooner, is_another_and_starts_late] {
        assert_eq!((trace.quality.count(Counter::GraphNodesLost), trace.blind.len()), (0, 0));
    }
}
