//! CUDA's rarer rules of order, where one GPU cannot record them. The recorded ones are in
//! tests/cli/ordering.rs.

use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::trace::sketch::Sketch;
use crate::trace::{MICROSECOND as US, MILLISECOND as MS, *};

#[track_caller]
fn assert_predicts(trace: &Trace, causes: &[Cause], expected: Ns) {
    let predicted = Analysis::new(trace, &Scope::whole(trace)).span_without(causes);
    assert!((predicted - expected).abs() < expected / 20, "{predicted} ns, not {expected}");
}

fn first_finding(trace: &Trace) -> Option<(Vec<Cause>, String)> {
    let finding =
        Analysis::new(trace, &Scope::whole(trace)).diagnosis().findings.into_iter().next()?;
    Some((finding.causes, finding.parts[0].fix.clone()))
}

fn give(sketch: &mut Sketch, arguments: Arguments) {
    let arguments = Some(sketch.builder.arguments(arguments));
    sketch.builder.trace.calls.last_mut().unwrap().arguments = arguments;
}

#[test]
fn a_peer_copy_lets_the_host_go_on_and_nothing_on_either_gpu_overlap() {
    let mut sketch = Sketch::new();
    let (near, process) = (sketch.context, ProcessId::new(0));
    let device = sketch.builder.device(1);
    let far = sketch.builder.context(process, device, 2);
    sketch.context = far;
    sketch.kernel("before", 23, 0..5 * US, 8 * US..10 * MS);
    sketch.context = near;
    sketch.call("cudaMemcpyPeer", 10 * US..20 * US);
    give(&mut sketch, Arguments { to_context: Some(far), ..Arguments::default() });
    let (from, to, direction) = (Memory::Device, Memory::Device, Direction::Peer);
    let copy = Transfer { direction, bytes: Some(1 << 20), from, to, is_migration: false };
    sketch.op(7, Work::Copy(copy), 10 * MS + 4 * US..10 * MS + 50 * US);
    sketch.kernel("after", 13, 30 * US..35 * US, 10 * MS + 54 * US..20 * MS);
    let trace = sketch.finish();
    let (causes, fix) = first_finding(&trace).unwrap();
    assert!(
        causes == [Cause::EventWait] && fix.contains("cudaMemcpyPeerAsync"),
        "{causes:?} {fix}"
    );
    assert_predicts(&trace, &causes, 10 * MS);
    assert_predicts(&trace, &[Cause::BlockingCopy], 20 * MS);
}

#[test]
fn a_wait_for_another_program_is_not_the_next_kernels_fault() {
    for (wait, imports, cause) in [
        ("cudaWaitExternalSemaphoresAsync", false, Cause::EventWait),
        ("cudaGraphicsMapResources", false, Cause::EventWait),
        ("cudaStreamWaitEvent", true, Cause::EventWait),
        ("cudaStreamWaitEvent", false, Cause::LateStart),
    ] {
        let mut sketch = Sketch::new();
        if imports {
            sketch.call("cudaIpcOpenEventHandle", 0..US);
        }
        for at in (0..10).map(|round| 2 * US + round * 3 * MS) {
            sketch.call_on(wait, at..at + 2 * US, Some(13), Some(1));
            sketch.kernel("k", 13, at + 3 * US..at + 8 * US, at + 2 * MS..at + 3 * MS - 10 * US);
            sketch.call_on(
                "cudaStreamSynchronize",
                at + 9 * US..at + 3 * MS - 5 * US,
                Some(13),
                None,
            );
        }
        let (causes, fix) = first_finding(&sketch.finish()).unwrap();
        assert_eq!(causes, [cause], "{wait}");
        assert_eq!(fix.contains("outside this trace"), cause == Cause::EventWait, "{fix}");
    }
}

/// Each kernel is awaited and then something is freed. Without the waits, only a free that drains
/// keeps the two streams from overlapping.
#[test]
fn only_a_free_of_plain_memory_takes_the_place_of_a_removed_wait() {
    for (allocation, address, takes, expected) in [
        ("cudaMalloc", Some(0x1000), 5 * US, 20 * MS),
        ("cudaMallocAsync", Some(0x1000), 5 * US, 10 * MS),
        ("cudaGetDevice", Some(0), 5 * US, 10 * MS),
        ("cudaGetDevice", None, 40 * US, 20 * MS),
        ("cudaGetDevice", None, US, 10 * MS),
    ] {
        let mut sketch = Sketch::new();
        sketch.call(allocation, 0..US);
        give(&mut sketch, Arguments { address, ..Arguments::default() });
        sketch.kernel("k", 13, 2 * US..7 * US, 10 * US..10 * MS);
        sketch.call("cudaExecutionCtxSynchronize", 8 * US..10 * MS + 3 * US);
        sketch.call("cudaFree", 10 * MS + 4 * US..10 * MS + 4 * US + takes);
        give(&mut sketch, Arguments { address, ..Arguments::default() });
        sketch.kernel("k", 14, 10 * MS + 50 * US..10 * MS + 55 * US, 10 * MS + 58 * US..20 * MS);
        assert_predicts(&sketch.finish(), &[Cause::ExplicitSync], expected);
    }
}
