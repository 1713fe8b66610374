//! More streams than hardware queues, in a trace that does not record the queues.

use crate::causes::{Analysis, Cause};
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
    assert_eq!(analysis.links().ops[last].unwrap().cause, Some(Cause::SharedQueue));
    let diagnosis = analysis.diagnosis();
    assert_eq!(diagnosis.unmodelled_ns, 0);
    assert!((diagnosis.replay_ns - scope.span_ns()).abs() < 20 * US);
}
