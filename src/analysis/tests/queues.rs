//! The hardware's queues and the launch queue, where a trace does not record them.

use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::trace::sketch::Sketch;
use crate::trace::{MICROSECOND as US, MILLISECOND as MS, Memory, Ns, Scope};

/// Twelve streams each run a kernel and download its result. The first kernel takes 10 ms, and the
/// last stream's download stands behind the first one's, although its own kernel took 1 ms.
#[test]
fn a_copy_that_stood_behind_another_streams_moves_with_that_one() {
    let mut sketch = Sketch::new();
    for index in 0..12 {
        let (stream, call): (_, Ns) = (13 + index as u32, index * 10 * US);
        let end = if index == 0 { 10 * MS } else { MS + index * 200 * US };
        sketch.kernel("k", stream, call..call + 4 * US, call + 7 * US..end);
        let start = if index == 11 { 10 * MS + 105 * US } else { end + 3 * US };
        let route = (Memory::Device, Memory::Pinned);
        sketch.copy(route, 2 << 20, stream, call + 5 * US..call + 9 * US, start..start + 100 * US);
    }
    let trace = sketch.finish();
    let scope = Scope::whole(&trace);
    let analysis = Analysis::new(&trace, &scope);
    let last = trace.ops.ids().last().unwrap();
    assert_eq!(analysis.links(false).ops[last].unwrap().cause, Some(Cause::SharedQueue));
    let diagnosis = analysis.diagnosis();
    assert_eq!(diagnosis.unmodelled_ns, 0);
    assert!((diagnosis.replay_ns - scope.span_ns()).abs() < 20 * US);
}

/// Without its waits, the host could hide each pause behind a hundred steps if no queue had an end.
#[test]
fn no_gain_counts_on_a_longer_launch_queue_than_the_run_had() {
    let (mut sketch, mut now) = (Sketch::new(), 0);
    for step in 0..300 {
        now += if step % 100 == 50 { 100 * MS } else { 0 };
        for kernel in 0..50 {
            let (call, start) = (now + kernel * 4 * US, now + 6 * US + kernel * 21 * US);
            sketch.kernel(&format!("k{kernel}"), 13, call..call + 3 * US, start..start + 20 * US);
        }
        sketch.call("cudaDeviceSynchronize", now + 200 * US..now + 1057 * US);
        now += 1058 * US;
    }
    let findings = super::verdicts::diagnose(&sketch.finish()).findings;
    assert_eq!(findings[0].causes, [Cause::HostWork]);
    assert!(findings.iter().all(|it| !it.causes.contains(&Cause::LaunchQueueFull)));
}
