//! What the verdict names where no fix gains much.

use super::verdicts::{diagnose, leading, verdict};
use crate::analysis::cause::Cause;
use crate::trace::sketch::Sketch;
use crate::trace::{MICROSECOND as US, MILLISECOND as MS, Memory, Ns, Trace, Work};

fn memset(sketch: &mut Sketch, bytes: u64, call: std::ops::Range<Ns>, runs: std::ops::Range<Ns>) {
    sketch.call("cudaMemsetAsync", call);
    sketch.op(7, Work::Memset { bytes, memory: Memory::Device }, runs);
}

/// The host is far ahead of a stream in which a memset and a kernel alternate, `gap` apart.
fn clearing(bytes: u64, [clearing, computing, gap]: [Ns; 3]) -> Trace {
    let mut sketch = Sketch::new();
    for step in 0..100 {
        let (call, at) = (step * 4 * US, 5 * US + step * (clearing + computing + 2 * gap));
        memset(&mut sketch, bytes, call..call + 2 * US, at..at + clearing);
        let start = at + clearing + gap;
        sketch.kernel("k", 7, call + 2 * US..call + 4 * US, start..start + computing);
    }
    sketch.finish()
}

#[test]
fn long_memsets_are_named_and_brief_ones_are_not() {
    let long = verdict(&clearing(512 << 20, [400 * US, 600 * US, US]));
    assert!(long.ends_with(": memsets take much of the GPU's time."), "{long}");
    let brief = verdict(&clearing(1 << 20, [3 * US, 600 * US, US]));
    assert!(brief.starts_with("Nothing worth fixing: kernels"), "{brief}");
}

#[test]
fn gaps_that_a_graph_would_leave_are_named_without_a_gain() {
    let trace = clearing(8, [US, 13 * US, 3 * US]);
    let text = verdict(&trace);
    assert_eq!(leading(&trace), []);
    assert!(text.contains("for 30% of the critical path, mostly around memsets"), "{text}");
}

#[test]
fn a_slow_call_that_takes_most_of_the_time_leads_the_verdict() {
    let with_call_of = |cost: Ns| {
        let mut sketch = Sketch::new();
        for at in (0..12).map(|step| step * (cost + 2 * MS)) {
            let end = at + cost;
            memset(&mut sketch, 8, at..end, end + 2 * US..end + 4 * US);
            sketch.kernel("k", 7, end + US..end + 5 * US, end + 7 * US..end + 2 * MS - 4 * US);
            sketch.call("cudaDeviceSynchronize", end + 6 * US..end + 2 * MS - 2 * US);
        }
        sketch.finish()
    };
    let (slow, hidden) = (with_call_of(8 * MS), with_call_of(MS));
    let text = verdict(&slow);
    assert!(text.contains("80% of the time is unexplained: cudaMemsetAsync is slow"), "{text}");
    assert_eq!(diagnose(&slow).findings[0].causes, [Cause::ExplicitSync]);
    // Without the wait, the GPU's work would hide all of the shorter call.
    assert!(verdict(&hidden).contains("the host waits for the GPU"), "{}", verdict(&hidden));
}
