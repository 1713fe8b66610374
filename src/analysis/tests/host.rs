//! What the host was doing, for the evidence that no small recording has.

use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::blame::Target;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::analysis::reason::Reason;
use crate::trace::sketch::Sketch;
use crate::trace::{MICROSECOND as US, MILLISECOND as MS, Ns, Scope, ThreadState, Trace};

const MAIN: &str = "<module>|/home/ann/train.py|20";

/// Ten steps, in each of which the host pauses for 9 ms and the GPU then works for one.
fn pausing(mut in_pause: impl FnMut(&mut Sketch, Ns)) -> Trace {
    let mut sketch = Sketch::new();
    for at in (0..10).map(|step| step * 10 * MS) {
        in_pause(&mut sketch, at);
        sketch.kernel(
            "k",
            7,
            at + 9 * MS..at + 9 * MS + 5 * US,
            at + 9 * MS + 8 * US..at + 10 * MS - 5 * US,
        );
        sketch.call_on(
            "cudaStreamSynchronize",
            at + 9 * MS + 6 * US..at + 10 * MS - 2 * US,
            Some(7),
            None,
        );
    }
    sketch.finish()
}

fn diagnose(trace: &Trace) -> Diagnosis {
    Analysis::new(trace, &Scope::whole(trace)).diagnosis()
}

#[test]
fn a_reason_follows_from_the_state_and_the_library() {
    use ThreadState::*;
    let library = |function: &str, file: &str| {
        format!("{function}|/env/lib/python3.12/site-packages/{file}|7")
    };
    for (state, frame, reason, advice) in [
        (Running, library("backend_compile", "jax/_src/compiler.py"), Reason::Compiling, "ompile"),
        (Running, library("<module>", "torch/_dynamo/convert_frame.py"), Reason::Computing, "this"),
        (Running, library("_bench", "triton/runtime/autotuner.py"), Reason::Autotuning, "key"),
        (
            Running,
            library("fetch", "torch/utils/data/_utils/fetch.py"),
            Reason::DataLoading,
            "num_workers",
        ),
        (Collecting, library("loads", "yaml/parser.py"), Reason::GarbageCollection, "gc.freeze"),
        (Running, library("argsort", "numpy/_core/fromnumeric.py"), Reason::Computing, "cheaper"),
    ] {
        let trace =
            pausing(|sketch, at| _ = sketch.sample(state, at..at + 9 * MS, &[&frame, MAIN]));
        let first = diagnose(&trace).findings.remove(0);
        let fix = &first.parts[0].fix;
        assert_eq!((first.reason(), first.site().unwrap().line), (Some(reason), Some(20)));
        assert!(fix.contains(advice), "{fix}");
        assert_eq!(fix.contains("num_workers"), reason == Reason::DataLoading, "{fix}");
        assert!((first.gain.recorded_ns - 9 * MS).abs() < MS / 5, "{first:?}");
    }
}

#[test]
fn an_environment_named_after_a_library_is_not_that_library() {
    let frame = "sort|/opt/torch/utils/data/lib/python3.12/site-packages/pandas/core/frame.py|7";
    let trace = pausing(|sketch, at| {
        _ = sketch.sample(ThreadState::Running, at..at + 9 * MS, &[frame, MAIN])
    });
    assert_eq!(diagnose(&trace).findings[0].reason(), Some(Reason::Computing));
}

#[test]
fn each_task_in_a_pause_has_its_own_gain() {
    let trace = pausing(|sketch, at| {
        sketch.sample(ThreadState::Sleeping, at..at + 3 * MS, &["<module>|/home/ann/train.py|18"]);
        sketch.sample(ThreadState::Running, at + 3 * MS..at + 9 * MS, &[MAIN]);
    });
    let findings = diagnose(&trace).findings;
    let gains =
        findings.iter().take(2).map(|it| (it.reason(), (it.gain.recorded_ns + MS / 2) / MS));
    assert_eq!(Vec::from_iter(gains), [(Some(Reason::Computing), 6), (Some(Reason::Sleeping), 3)]);
}

#[test]
fn a_look_from_before_a_pause_does_not_speak_for_it() {
    let trace = pausing(|sketch, at| {
        sketch.sample(
            ThreadState::Running,
            (at - MS).max(0)..at + MS,
            &["launch|/home/ann/train.py|9", MAIN],
        );
        sketch.sample(ThreadState::Sleeping, at + MS..at + 9 * MS, &[MAIN]);
    });
    assert!(diagnose(&trace).findings.iter().all(|it| it.reason() != Some(Reason::Computing)));
}

#[test]
fn a_finding_names_the_range_that_its_pause_lies_in() {
    let trace = pausing(|sketch, at| sketch.range("gather", at + 10 * US..at + 8 * MS));
    let first = diagnose(&trace).findings.remove(0);
    assert_eq!(
        (first.causes[0], first.parts[0].instance.range.as_deref()),
        (Cause::HostWork, Some("gather"))
    );
}

#[test]
fn a_loaders_range_explains_a_wait_whose_stack_says_nothing() {
    let reason = |range: &str| {
        let trace = pausing(|sketch, at| {
            sketch.range(range, at + 10 * US..at + 9 * MS - 10 * US);
            let time = at + 50 * US..at + 9 * MS - 50 * US;
            sketch.sample(ThreadState::Waiting, time, &["sem_wait|/lib/libc.so.6"]);
        });
        diagnose(&trace).findings[0].reason()
    };
    let loader = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__";
    assert_eq!([loader, "handshake"].map(reason), [Some(Reason::DataLoading), None]);
}

#[test]
fn a_loader_gets_only_its_range_of_a_pause() {
    let loader = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__";
    let first = |range: std::ops::Range<Ns>| {
        let trace = pausing(|sketch, at| sketch.range(loader, at + range.start..at + range.end));
        diagnose(&trace).findings[0].reason()
    };
    // The short range covers the middle of the pause, and the long one more than half of it.
    assert_eq!([4 * MS..5 * MS, MS..8 * MS].map(first), [None, Some(Reason::DataLoading)]);
}

#[test]
fn a_thread_that_polls_in_mpi_does_not_compute() {
    let told = |frames: &[&str]| {
        let frames = [frames, &["swap_halos|/home/ann/heat.c|31"]].concat();
        let trace = pausing(|sketch, at| {
            sketch.sample(ThreadState::Running, at..at + 9 * MS, &frames);
        });
        let first = diagnose(&trace).findings.remove(0);
        (first.reason(), first.site().and_then(|site| site.line))
    };
    let in_mpi = (Some(Reason::Mpi), Some(31));
    assert_eq!(
        told(&["poll_fifo|/opt/lib/mca_btl_vader.so", "MPI_Wait|/opt/lib/libmpi.so"]),
        in_mpi
    );
    assert_eq!(told(&["cq_read|/opt/lib/verbs.so", "PMPI_Recv|/opt/lib/libmpich.so.12"]), in_mpi);
    assert_eq!(told(&["MPIR_Wait_impl|/home/ann/libstatic.so"]), in_mpi);
    assert_eq!(
        told(&["pack_for_MPI_send|/home/ann/heat.c|12"]),
        (Some(Reason::Computing), Some(12))
    );
}

#[test]
fn only_a_query_that_is_repeated_is_a_wait() {
    let lost_to_waits = |queries: Ns| {
        let mut sketch = Sketch::new();
        for at in (0..100).map(|step| step * 100 * US) {
            sketch.kernel("k", 7, at..at + 5 * US, at + 8 * US..at + 10 * US);
            for asked in (1..=queries).map(|query| at + query * 30 * US) {
                sketch.call_on("cudaStreamQuery", asked..asked + 2 * US, Some(8), None);
            }
        }
        let path = diagnose(&sketch.finish()).path;
        path.blames(Cause::ExplicitSync, Target::Everywhere).len()
    };
    assert_eq!(lost_to_waits(1), 0);
    assert!(lost_to_waits(3) > 0);
}
