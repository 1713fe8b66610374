//! What the host does after the last operation is no gain.

use crate::analysis::Analysis;
use crate::analysis::attribution::path::Activity;
use crate::analysis::cause::Cause;
use crate::trace::sketch::Sketch;
use crate::trace::{MICROSECOND as US, MILLISECOND as MS, Ns, Scope, Trace};

/// Each pass runs a kernel for 20 ms, waits in `waits_in`, frees for 8 ms, and checks for 2 ms.
/// A last wait then stops the program's timer.
fn passes(count: Ns, waits_in: &str) -> Trace {
    let mut sketch = Sketch::new();
    for at in (0..count).map(|pass| pass * 30 * MS) {
        sketch.kernel("k", 7, at..at + 5 * US, at + 8 * US..at + 20 * MS);
        sketch.call(waits_in, at + 6 * US..at + 20 * MS + 2 * US);
        sketch.call("cudaFreeHost", at + 20 * MS + 3 * US..at + 28 * MS);
    }
    sketch.call("cudaDeviceSynchronize", count * 30 * MS..count * 30 * MS + 4 * US);
    sketch.finish()
}

/// What all fixes together gain, in whole milliseconds.
fn gain_of_everything(trace: &Trace) -> Ns {
    let scope = Scope::whole(trace);
    (scope.span_ns() - Analysis::new(trace, &scope).span_without(&Cause::ALL) + MS / 2) / MS
}

#[test]
fn teardown_is_neither_shortened_nor_hidden_behind_the_gpu() {
    for waits_in in ["cudaDeviceSynchronize", "cudaFree"] {
        let trace = passes(1, waits_in);
        let diagnosis = Analysis::new(&trace, &Scope::whole(&trace)).diagnosis();
        assert_eq!((diagnosis.findings.len(), gain_of_everything(&trace)), (0, 0), "{waits_in}");
        let (activity, time) = diagnosis.path.activities()[1];
        assert_eq!((activity, (time + MS / 2) / MS), (Activity::Teardown, 10));
    }
}

#[test]
fn the_same_work_between_passes_is_a_gain() {
    assert_eq!(gain_of_everything(&passes(3, "cudaDeviceSynchronize")), 20);
}
