//! A thread that waits for the GPU by sleeping until its own host function wakes it.

use super::verdicts::diagnose;
use crate::analysis::attribution::path::Activity;
use crate::trace::sketch::Sketch;
use crate::trace::{MICROSECOND as US, MILLISECOND as MS, Ns, ThreadState};

/// What the critical path mostly does, if the thread is next seen `late` after each kernel's end.
fn busiest(call: &str, late: Ns, state: Option<ThreadState>) -> Activity {
    let mut sketch = Sketch::new();
    for at in (0..6).map(|round| round * (20 * MS + late)) {
        sketch.kernel("k", 13, at..at + 5 * US, at + 8 * US..at + 20 * MS);
        sketch.call_on(call, at + 6 * US..at + 12 * US, Some(13), None);
        if let Some(state) = state {
            sketch.sample(state, at + 12 * US..at + 20 * MS + late, &["main|solver.c|9"]);
        }
    }
    diagnose(&sketch.finish()).path.activities()[0].0
}

#[test]
fn a_thread_that_resumes_as_its_host_function_runs_has_waited_for_the_gpu() {
    assert_eq!(busiest("cuLaunchHostFunc", 400 * US, None), Activity::Kernels);
    assert_eq!(busiest("cuStreamAddCallback", 60 * US, Some(ThreadState::Io)), Activity::Kernels);
}

#[test]
fn it_has_not_if_it_ran_or_resumes_much_later_or_has_no_host_function() {
    let running = Some(ThreadState::Running);
    assert_eq!(busiest("cuLaunchHostFunc", 400 * US, running), Activity::HostCode);
    assert_eq!(busiest("cuLaunchHostFunc", 15 * MS, None), Activity::HostCode);
    assert_eq!(busiest("cuEventRecord", 400 * US, None), Activity::HostCode);
}
