//! What one GPU under Linux cannot record.

use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::trace::sketch::Sketch;
use crate::trace::{
    Arguments, Interval, MICROSECOND as US, MILLISECOND as MS, Memory, Platform, Scope, StreamKind,
    Trace,
};

fn diagnose(trace: &Trace) -> Diagnosis {
    Analysis::new(trace, &Scope::whole(trace)).diagnosis()
}

fn assert_first(trace: &Trace, cause: Cause, predicted: i64) -> String {
    let diagnosis = diagnose(trace);
    let first = &diagnosis.findings[0];
    assert_eq!(first.causes, [cause]);
    assert!(
        (Scope::whole(trace).span_ns() - first.gain.span_ns - predicted).abs() < predicted / 20,
        "{first:?}"
    );
    first.parts[0].fix.clone()
}

#[test]
fn batched_launches_start_late() {
    let mut sketch = Sketch::new();
    sketch.builder.trace.origin.platform = Platform::Windows;
    for at in (0..10).map(|round| round * 3 * MS) {
        sketch.kernel("k", 13, at..at + 5 * US, at + 2 * MS..at + 3 * MS - 10 * US);
        sketch.call_on("cudaStreamSynchronize", at + 6 * US..at + 3 * MS - 5 * US, Some(13), None);
    }
    let trace = sketch.finish();
    assert!(assert_first(&trace, Cause::LateStart, 10 * MS).contains("hardware-accelerated"));
    assert!(diagnose(&trace).unmodelled_ns > 19 * MS);
}

#[test]
fn one_engine_takes_copies_in_the_order_of_their_calls() {
    let mut sketch = Sketch::new();
    sketch.builder.trace.devices.iter_mut().for_each(|device| device.copy_engines = Some(1));
    for stream in 0..3 {
        let (call, at) =
            (i64::from(stream) * 30 * US, 10 * US + i64::from(stream) * (6 * MS + 9 * US));
        let (up, down) = ((Memory::Pinned, Memory::Device), (Memory::Device, Memory::Pinned));
        sketch.copy(up, 1 << 24, 13 + stream, call..call + 9 * US, at..at + MS);
        sketch.kernel(
            "k",
            13 + stream,
            call + 10 * US..call + 19 * US,
            at + MS + 3 * US..at + 5 * MS,
        );
        sketch.copy(
            down,
            1 << 24,
            13 + stream,
            call + 20 * US..call + 29 * US,
            at + 5 * MS + 3 * US..at + 6 * MS,
        );
    }
    assert!(assert_first(&sketch.finish(), Cause::CopyEngine, 8 * MS).contains("all uploads"));
}

/// Two ranks. The second pauses for 8 ms, while the first one's collective looks busy.
#[test]
fn a_collective_waits_for_its_slowest_peer() {
    let mut sketch = Sketch::new();
    for (rank, arrives) in [(0, MS), (1, 9 * MS)] {
        let (process, device) = (sketch.builder.process(1 + rank), sketch.builder.device(rank));
        sketch.context = sketch.builder.context(process, device, 1);
        sketch.on_thread(u64::from(rank) + 1);
        sketch.kernel("forward", 13, 0..5 * US, 5 * US..MS);
        sketch.kernel(
            "ncclDevKernel_AllReduce_Sum_f32",
            13,
            arrives - 5 * US..arrives,
            arrives + US..10 * MS,
        );
        sketch.call_on("cudaStreamSynchronize", arrives + US..10 * MS + 2 * US, Some(13), None);
    }
    assert_first(&sketch.finish(), Cause::HostWork, 2 * MS);
}

#[test]
fn one_thread_that_waits_for_each_gpu_starves_the_other() {
    let mut sketch = Sketch::new();
    let process = sketch.builder.process(1);
    for round in 0..10 {
        let (device, at) = (sketch.builder.device(round % 2), i64::from(round) * MS);
        sketch.context = sketch.builder.context(process, device, 1 + round % 2);
        sketch.kernel("k", 13 + round % 2, at..at + 5 * US, at + 5 * US..at + MS - 5 * US);
        sketch.call("cudaDeviceSynchronize", at + 6 * US..at + MS - 2 * US);
    }
    let trace = sketch.finish();
    assert_first(&trace, Cause::ExplicitSync, 5 * MS);
    let idle = Analysis::new(&trace, &Scope::whole(&trace)).idle_by_cause();
    assert!(idle[0].0 == Cause::ExplicitSync && idle[0].1 > 9 * MS, "{idle:?}");
}

#[test]
fn an_unnamed_event_is_inferred_and_marked_so() {
    let mut sketch = Sketch::new();
    sketch.kernel("a", 13, 0..5 * US, 5 * US..5 * MS);
    sketch.call("cudaStreamWaitEvent", 6 * US..8 * US);
    sketch.kernel("b", 14, 10 * US..15 * US, 5 * MS + 3 * US..10 * MS);
    let trace = sketch.finish();
    assert_first(&trace, Cause::EventWait, 5 * MS);
    let diagnosis = diagnose(&trace);
    assert!(diagnosis.findings[0].parts[0].instance.is_inferred);
    assert!(diagnosis.not_checked.iter().any(|(cause, _)| *cause == Cause::EventWait));
}

#[test]
fn a_stall_without_evidence_is_unexplained_and_promises_nothing() {
    let mut sketch = Sketch::new();
    sketch.kernel("a", 13, 0..5 * US, 5 * US..8 * MS);
    sketch.kernel("b", 14, 10 * US..15 * US, 5 * MS..10 * MS);
    let diagnosis = diagnose(&sketch.finish());
    let [finding] = &diagnosis.findings[..] else { panic!("{diagnosis:?}") };
    assert_eq!((&finding.causes[..], finding.gain.span_ns), (&[Cause::Unexplained][..], 0));
    assert!(matches!(
        diagnosis.verdict,
        crate::analysis::findings::verdict::Verdict::Unexplained { .. }
    ));
}

#[test]
fn missing_records_are_not_blamed_as_idle_time() {
    let mut sketch = Sketch::new();
    sketch.kernel("a", 13, 0..5 * US, 5 * US..MS);
    sketch.kernel("a", 13, 9 * MS..9 * MS + 5 * US, 9 * MS + 5 * US..10 * MS);
    sketch.builder.trace.blind.push(Interval::new(MS, 9 * MS));
    let trace = sketch.finish();
    let idle = Analysis::new(&trace, &Scope::whole(&trace)).idle_by_cause();
    assert_eq!(idle.iter().map(|(_, time)| time).sum::<i64>(), 10 * US);
    // Only the first millisecond of the pause was observed.
    assert!(diagnose(&trace).findings.iter().all(|finding| finding.gain.span_ns <= MS + 10 * US));
}

#[test]
fn a_setting_that_is_in_force_is_not_advised() {
    let advice = |variables: &[(&str, &str)]| {
        let mut sketch = Sketch::new();
        let variables =
            Vec::from_iter(variables.iter().map(|&(name, value)| (name.into(), value.into())));
        sketch
            .builder
            .trace
            .processes
            .iter_mut()
            .for_each(|p| p.environment = Some(variables.clone()));
        sketch.kernel("first", 13, 0..20 * MS, 20 * MS..30 * MS);
        assert_first(&sketch.finish(), Cause::ModuleLoad, 10 * MS)
    };
    assert!(advice(&[]).contains("EAGER"));
    assert!(!advice(&[("CUDA_MODULE_LOADING", "EAGER")]).contains("EAGER"));
}

#[test]
fn streams_that_only_share_the_one_copy_engine_are_told_so() {
    let mut sketch = Sketch::new();
    sketch.builder.trace.devices.iter_mut().for_each(|device| device.copy_engines = Some(1));
    for stream in 0..4 {
        let (call, at) = (i64::from(stream) * 10 * US, 10 * US + i64::from(stream) * (MS + US));
        let up = (Memory::Pinned, Memory::Device);
        sketch.copy(up, 1 << 24, 13 + stream, call..call + 9 * US, at..at + MS);
    }
    let diagnosis = diagnose(&sketch.finish());
    assert!(diagnosis.findings.is_empty(), "{diagnosis:?}");
    assert!(diagnosis.limit.unwrap().is_only_engine);
}

#[test]
fn a_wait_names_the_long_work_behind_a_run_of_brief_operations() {
    let mut sketch = Sketch::new();
    sketch.stream_kind(7, StreamKind::Legacy);
    sketch.stream_kind(13, StreamKind::Blocking);
    sketch.kernel("long", 7, 0..5 * US, 6 * US..10 * MS);
    for at in [10 * US, 20 * US, 30 * US] {
        let start = 10 * MS + at - 8 * US;
        sketch.kernel("brief", 7, at..at + 5 * US, start..start + 8 * US);
    }
    sketch.kernel("held", 13, 40 * US..45 * US, 10 * MS + 33 * US..20 * MS);
    let trace = sketch.finish();
    let text = crate::output::report::incident::sentence(
        &trace,
        &diagnose(&trace).findings[0].parts[0].instance,
    );
    assert!(text.contains("queued behind long"), "{text}");
    let rows = Analysis::new(&trace, &Scope::whole(&trace)).serializations();
    assert_eq!(trace.op_label(rows[0].behind), "long");
}

#[test]
fn a_wait_that_fails_at_exit_does_not_stretch_the_span() {
    for (status, span) in [(None, 31 * MS), (Some(709), MS)] {
        let mut sketch = Sketch::new();
        sketch.kernel("k", 13, 0..5 * US, 6 * US..MS);
        let arguments = sketch.builder.arguments(Arguments { status, ..Arguments::default() });
        sketch.call("cuCtxSynchronize", 30 * MS..31 * MS).arguments = Some(arguments);
        assert_eq!(Scope::whole(&sketch.finish()).span_ns(), span);
    }
}

#[test]
fn a_chain_through_many_brief_calls_shows_the_long_pause() {
    let mut sketch = Sketch::new();
    sketch.kernel("first", 13, 0..5 * US, 6 * US..10 * US);
    for at in (0..200).map(|call| 100 * MS + call * 100 * US) {
        sketch.call("cudaEventCreate", at..at + 2 * US);
    }
    sketch.kernel("second", 13, 120 * MS..120 * MS + 5 * US, 120 * MS + 6 * US..121 * MS);
    let trace = sketch.finish();
    let second = trace.ops.ids().next_back().unwrap();
    let steps = Analysis::new(&trace, &Scope::whole(&trace)).chain(second).steps;
    assert!(steps.len() < 8 && steps.iter().any(|step| step.pause_ns > 99 * MS));
}

#[test]
fn an_allocation_that_makes_a_context_is_not_blamed_on_memory() {
    let first_finding = |before: &str, inside: Option<&str>| {
        let mut sketch = Sketch::new();
        sketch.kernel("k", 13, 0..5 * US, 10 * US..20 * US);
        sketch.call_on(before, 30 * US..40 * US, None, None);
        sketch.call_on("cudaMalloc", 50 * US..100 * MS, None, None);
        if let Some(inside) = inside {
            sketch.call_on(inside, 60 * US..99 * MS, None, None).is_nested = true;
        }
        sketch.kernel("k", 13, 100 * MS..100 * MS + 5 * US, 100 * MS + 10 * US..101 * MS);
        let part = diagnose(&sketch.finish()).findings.remove(0).parts.remove(0);
        (part.cause, part.fix.contains("making a context"))
    };
    assert_eq!(first_finding("cudaDeviceReset", None), (Cause::HostWork, true));
    let retain = Some("cuDevicePrimaryCtxRetain");
    assert_eq!(first_finding("cudaSetDevice", retain), (Cause::HostWork, true));
    assert_eq!(first_finding("cudaSetDevice", None), (Cause::AllocFree, false));
}
