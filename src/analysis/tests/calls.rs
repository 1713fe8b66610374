//! Advice must fit the calls that lose the time.

use super::verdicts::{diagnose, leading};
use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::trace::sketch::Sketch;
use crate::trace::{MICROSECOND as US, MILLISECOND as MS, Memory, Ns, Scope, Work};

#[test]
fn pinning_is_promised_no_more_than_staging_can_take() {
    let uploading = |bytes: u64| {
        let mut sketch = Sketch::new();
        let route = (Memory::Pageable, Memory::Device);
        sketch.copy(route, bytes, 7, 0..9 * MS, 9 * MS - 20 * US..9 * MS - 5 * US);
        sketch.kernel("k", 7, 9 * MS + US..9 * MS + 6 * US, 9 * MS + 9 * US..20 * MS);
        sketch.finish()
    };
    assert_eq!(leading(&uploading(8 << 20)), [Cause::PageableCopy]);
    // The call returns at once for the first size, and waits for its copy with the second.
    for trace in [512, 128 << 10].map(uploading) {
        let scope = Scope::whole(&trace);
        let analysis = Analysis::new(&trace, &scope);
        assert!(scope.span_ns() - analysis.span_without(&[Cause::PageableCopy]) < 100 * US);
        assert_eq!(analysis.diagnosis().findings[0].causes, [Cause::Unexplained]);
    }
}

#[test]
fn copies_with_other_work_between_them_are_not_to_be_merged() {
    let mut sketch = Sketch::new();
    for at in (0..80).map(|step| step * 40 * US) {
        for at in [at, at + 7 * US] {
            sketch.call("cudaMemsetAsync", at..at + 6 * US);
            sketch.op(
                7,
                Work::Memset { bytes: 4, memory: Memory::Device },
                at + 8 * US..at + 9 * US,
            );
        }
        sketch.kernel("k", 7, at + 14 * US..at + 17 * US, at + 19 * US..at + 21 * US);
        let route = (Memory::Device, Memory::Pinned);
        sketch.copy(route, 4, 7, at + 18 * US..at + 36 * US, at + 38 * US..at + 39 * US);
    }
    let first = diagnose(&sketch.finish()).findings.remove(0);
    assert_eq!(first.causes, [Cause::LaunchBound]);
    assert!(first.parts[0].fix.starts_with("Capture the launches"), "{}", first.parts[0].fix);
}

#[test]
fn dispatch_is_told_of_the_many_gaps_between_kernels_not_of_the_longest() {
    let (mut sketch, mut free) = (Sketch::new(), 5 * US);
    for index in 0..600 {
        let call: Ns = index * 2 * US;
        if index % 150 == 149 {
            let (route, start) = ((Memory::Device, Memory::Pinned), free + 9 * US);
            sketch.copy(route, 8, 7, call..call + US, start..start + US);
            free = start + US;
        } else {
            sketch.kernel("k", 7, call..call + US, free + 1500..free + 6500);
            free += 6500;
        }
    }
    let part = diagnose(&sketch.finish()).findings.remove(0).parts.remove(0);
    assert_eq!((part.cause, part.function.as_deref()), (Cause::Dispatch, Some("cudaLaunchKernel")));
    // Only the steady steps count, which are at least three of the four.
    assert!(part.count >= 3 * 149, "{part:?}");
}
