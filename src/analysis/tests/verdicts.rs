//! Traces that invite a confident wrong answer, beside look-alikes for which that answer is right.

use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::trace::sketch::Sketch;
use crate::trace::{
    Filter, Kernel, MICROSECOND as US, MILLISECOND as MS, Memory, Ns, Recorder, Scope, Trace, Work,
};

const UP: (Memory, Memory) = (Memory::Pinned, Memory::Device);

pub fn diagnose(trace: &Trace) -> Diagnosis {
    Analysis::new(trace, &Scope::whole(trace)).diagnosis()
}

pub fn verdict(trace: &Trace) -> String {
    crate::output::report::verdict::sentence(trace, &diagnose(trace))
}

/// The first finding's causes, if it gains a twentieth.
pub fn leading(trace: &Trace) -> Vec<Cause> {
    let diagnosis = diagnose(trace);
    let first = diagnosis.findings.first().filter(|it| 20 * it.gain.span_ns > diagnosis.replay_ns);
    first.map_or(Vec::new(), |it| it.causes.clone())
}

#[test]
fn work_from_before_the_trace_is_no_late_start() {
    let starting_late = |has_waited: bool| {
        let mut sketch = Sketch::new();
        sketch.builder.trace.origin.recorder = Recorder::Kineto;
        if has_waited {
            sketch.call("cudaDeviceSynchronize", 0..4 * US);
        }
        sketch.kernel("k", 7, 10 * US..15 * US, 50 * MS..60 * MS);
        sketch.call("cudaDeviceSynchronize", 20 * US..60 * MS + 2 * US);
        sketch.finish()
    };
    assert_eq!(leading(&starting_late(true)), [Cause::LateStart]);
    assert_eq!(leading(&starting_late(false)), []);
    assert!(verdict(&starting_late(false)).contains("records are missing"));
}

#[test]
fn a_wait_for_work_from_before_the_trace_is_no_idle_time() {
    let mut sketch = Sketch::new();
    sketch.builder.trace.origin.recorder = Recorder::Kineto;
    sketch.call("cudaDeviceSynchronize", 0..50 * MS);
    sketch.kernel("k", 7, 50 * MS..50 * MS + 5 * US, 50 * MS + 8 * US..60 * MS);
    let trace = sketch.finish();
    assert_eq!((leading(&trace), trace.blind[0].duration()), (vec![], 50 * MS));
}

#[test]
fn kernels_that_exchange_data_are_known_by_name() {
    let is_collective = |name: &str| {
        let mut sketch = Sketch::new();
        let name = sketch.builder.text(name);
        sketch.finish().is_collective(name)
    };
    for name in [
        "void vllm::cross_device_reduce_2stage<half, 8>(vllm::RankData*)",
        "void deep_ep::internode_ll::combine<false, 7168>(void*)",
        "void tensorrt_llm::kernels::oneShotAllReduceKernel<half, 4>(Params)",
        "void (anonymous namespace)::multimem_all_gather_kernel<16>(char*)",
    ] {
        assert!(is_collective(name), "{name}");
    }
    for name in [
        "triton_poi_fused_all_gather_into_tensor_3",
        "void deep_ep::layout::get_dispatch_layout<256>(long const*)",
        "void softmax<WarpAllReduce<float>>(AllReduceParams)",
        "void at::native::reduce_kernel<512, 1>(int)",
    ] {
        assert!(!is_collective(name), "{name}");
    }
}

#[test]
fn a_kernel_named_after_a_pattern_communicates_only_where_there_are_peers() {
    let communicates = |set_up: fn(&mut Sketch)| {
        let mut sketch = Sketch::new();
        set_up(&mut sketch);
        sketch.kernel("all_gather_columns(float*)", 7, 10 * US..15 * US, 18 * US..5 * MS);
        verdict(&sketch.finish()).starts_with("Communication bounds this")
    };
    assert!(!communicates(|_| {}));
    assert!(communicates(|sketch| sketch.builder.trace.origin.rank = Some(3)));
    assert!(communicates(|sketch| _ = sketch.call("cudaIpcOpenMemHandle", 0..5 * US)));
    assert!(communicates(|sketch| sketch.kernel(
        "ncclDevKernel_Broadcast",
        7,
        0..US,
        4 * US..6 * US
    )));
}

#[test]
fn a_wait_for_a_collective_is_not_offered_for_removal() {
    let waiting_for = |name: &str| {
        let mut sketch = Sketch::new();
        sketch.kernel(name, 20, 0..5 * US, 8 * US..5 * MS);
        sketch.call_on("cudaEventRecord", 6 * US..8 * US, Some(20), Some(1));
        sketch.call_on("cudaStreamWaitEvent", 9 * US..11 * US, Some(13), Some(1));
        sketch.kernel("use", 13, 12 * US..17 * US, 5 * MS + 2 * US..9 * MS);
        sketch.finish()
    };
    assert_eq!(leading(&waiting_for("statistics")), [Cause::EventWait]);
    let trace = waiting_for("ncclDevKernel_SendRecv");
    assert_eq!(leading(&trace), []);
    assert!(verdict(&trace).starts_with("Communication bounds this"));
}

#[test]
fn a_few_awaited_bytes_are_no_pageable_copy_but_check_still_denies_them() {
    let mut sketch = Sketch::new();
    for at in (0..50).map(|round| round * 100 * US) {
        sketch.kernel("k", 7, at..at + 5 * US, at + 8 * US..at + 55 * US);
        sketch.copy(
            (Memory::Device, Memory::Pageable),
            4,
            7,
            at + 6 * US..at + 62 * US,
            at + 57 * US..at + 59 * US,
        );
        sketch.call_on("cudaStreamSynchronize", at + 63 * US..at + 65 * US, Some(7), None);
    }
    let trace = sketch.finish();
    let scope = Scope::whole(&trace);
    let analysis = Analysis::new(&trace, &scope);
    assert_eq!(leading(&trace), [Cause::SmallReadback]);
    assert_eq!(analysis.holdups(Cause::PageableCopy), 0);
    assert!(analysis.occurrences(&[Cause::PageableCopy])[0].len() >= 49);
}

#[test]
fn a_full_link_is_named_as_the_bound() {
    let mut sketch = Sketch::new();
    for index in 0..12 {
        let (call, at) = (index * 8 * US, 10 * US + index * 2090 * US);
        sketch.copy(UP, 50 << 20, 13 + index as u32 % 3, call..call + 5 * US, at..at + 2 * MS);
    }
    let trace = sketch.finish();
    assert!(diagnose(&trace).findings.is_empty());
    assert!(["uploads take 9", "Send less"].iter().all(|words| verdict(&trace).contains(words)));
}

#[test]
fn small_copies_are_not_blamed_on_kernels() {
    let mut sketch = Sketch::new();
    for at in (0..400).map(|index| index * 7 * US) {
        sketch.copy(UP, 8 << 10, 13, at..at + 6 * US, at + 8 * US..at + 10 * US);
    }
    let trace = sketch.finish();
    assert!(verdict(&trace).contains("small copies"));
    assert!(diagnose(&trace).findings[0].parts[0].fix.starts_with("Merge the copies"));
}

#[test]
fn one_graph_is_one_finding() {
    let (mut sketch, mut call, mut free) = (Sketch::new(), 0, 0);
    for index in 0..1000 {
        let cost: Ns = if index % 20 < 15 { 3100 } else { 2000 };
        let start = (call + cost + 3 * US).max(free + 1200);
        sketch.kernel("k", 7, call..call + cost, start..start + 1800);
        (call, free) = (call + cost + 400, start + 1800);
    }
    let trace = sketch.finish();
    let scope = Scope::whole(&trace);
    let analysis = Analysis::new(&trace, &scope);
    let both = scope.span_ns() - analysis.span_without(&[Cause::LaunchBound, Cause::Dispatch]);
    let findings = diagnose(&trace).findings;
    assert_eq!((findings.len(), findings[0].gain.span_ns), (1, both));
}

#[test]
fn host_time_after_the_last_submission_is_no_gain() {
    let mut sketch = Sketch::new();
    sketch.kernel("k", 7, 0..5 * US, 8 * US..5 * MS);
    sketch.call("cudaDeviceSynchronize", 6 * US..5 * MS + 2 * US);
    sketch.call("cudaDeviceSynchronize", 50 * MS..50 * MS + 4 * US);
    assert_eq!(leading(&sketch.finish()), []);
}

#[test]
fn a_thread_sleeps_while_another_launches_and_ends_with_an_event() {
    let mut sketch = Sketch::new();
    let launch = |sketch: &mut Sketch, at: Ns| {
        sketch.kernel("k", 7, at..at + 5 * US, at + 8 * US..at + 30 * US)
    };
    launch(&mut sketch, 0);
    sketch.on_thread(2);
    (1..500).for_each(|index| launch(&mut sketch, index * 40 * US));
    sketch.call_on("cudaEventRecord", 20 * MS..20 * MS + 2 * US, Some(7), Some(1));
    sketch.on_thread(1);
    launch(&mut sketch, 23 * MS);
    let trace = sketch.finish();
    let pauses =
        Analysis::new(&trace, &Scope::whole(&trace)).occurrences(&[Cause::HostWork]).remove(0);
    assert_eq!(Vec::from_iter(pauses.iter().map(|it| (it.interval.duration() + MS / 2) / MS)), [3]);
}

#[test]
fn a_buffer_missing_from_the_middle_of_a_cut_file_is_no_host_work() {
    let with_leap = |leap: u32| {
        let mut sketch = Sketch::new();
        sketch.builder.trace.origin.recorder = Recorder::Kineto;
        sketch.builder.trace.quality.add(crate::trace::Counter::CutShort, 1);
        sketch.kernel("k", 7, 0..5 * US, 8 * US..5 * MS);
        sketch.call("cudaEventRecord", 50 * MS..50 * MS + 2 * US).correlation += leap;
        sketch.kernel("k", 7, 50 * MS + 3 * US..50 * MS + 8 * US, 50 * MS + 11 * US..55 * MS);
        sketch.builder.trace.calls.last_mut().unwrap().correlation += leap;
        sketch.builder.trace.ops.last_mut().unwrap().correlation += leap;
        leading(&sketch.finish())
    };
    assert_eq!((with_leap(30), with_leap(9000)), (vec![Cause::HostWork], vec![]));
}

#[test]
fn the_profilers_own_stalls_are_taken_out_of_steps_and_not_offered_as_a_fix() {
    let mut sketch = Sketch::new();
    for at in (0..20).map(|step| step * 2 * MS) {
        sketch.kernel("k", 7, at..at + 5 * US, at + 8 * US..at + MS);
        sketch.call("cudaProfilerStart", at + 6 * US..at + 2 * MS - 2 * US);
    }
    let trace = sketch.finish();
    assert!(diagnose(&trace).findings.iter().all(|it| it.gain.is_once));
    assert!(verdict(&trace).contains("untraced"));
}

#[test]
fn a_range_that_ends_before_its_work_has_run_is_not_diagnosed() {
    let verdict = |range_end: Ns| {
        let mut sketch = Sketch::new();
        sketch.range("model", 0..range_end);
        for turn in 0..20 {
            let start = 10 * US + turn * MS;
            sketch.kernel("k", 7, turn * 9 * US..turn * 9 * US + 5 * US, start..start + MS - US);
        }
        let (trace, filter) =
            (sketch.finish(), Filter { range: Some("model".into()), ..Filter::default() });
        let diagnosis = Analysis::new(&trace, &Scope::new(&trace, &filter).unwrap()).diagnosis();
        crate::output::report::verdict::sentence(&trace, &diagnosis)
    };
    assert!(verdict(200 * US).contains("still queued, and 19.8 ms"), "{}", verdict(200 * US));
    assert!(verdict(21 * MS).starts_with("Nothing worth fixing"), "{}", verdict(21 * MS));
}

#[test]
fn nodes_of_a_graph_that_seem_to_overlap_by_a_hair_follow_each_other() {
    let mut sketch = Sketch::new();
    sketch.call("cudaGraphLaunch", 0..5 * US);
    for node in 0..10 {
        let kernel = Kernel {
            grid: [9999, 1, 1],
            block: [256, 1, 1],
            ..Kernel::named(sketch.builder.text("k"))
        };
        sketch.op(7, Work::Kernel(kernel), 10 * US + node * MS..10 * US + (node + 1) * MS + 90);
    }
    assert_eq!(diagnose(&sketch.finish()).path.lost(Cause::GpuFull), 0);
}

#[test]
fn a_collective_behind_an_unnamed_event_waits_for_its_input_and_not_for_room() {
    let mut sketch = Sketch::new();
    sketch.call("cudaLaunchKernel", 0..5 * US);
    let full = Kernel {
        grid: [9999, 1, 1],
        block: [256, 1, 1],
        ..Kernel::named(sketch.builder.text("k"))
    };
    sketch.op(7, Work::Kernel(full), 10 * US..5 * MS);
    sketch.call("cudaStreamWaitEvent", 6 * US..7 * US);
    sketch.kernel("ncclDevKernel_AllReduce(int)", 13, 8 * US..12 * US, 5 * MS + 3 * US..10 * MS);
    assert!(diagnose(&sketch.finish()).findings.is_empty());
}
