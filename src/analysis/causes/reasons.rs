//! What to say of each reason, as far as the evidence goes.

use super::rule::Advice;
use crate::analysis::evidence::case::Case;
use crate::analysis::evidence::host::Sign;
use crate::analysis::reason::Reason;
use crate::trace::Framework;

pub struct Evidence<'a> {
    /// Whether a sign was seen for most of the lost time.
    pub mostly: &'a dyn Fn(Sign) -> bool,
    /// The lost time over the time that would be left.
    pub ratio: f64,
}

/// A clause that says what goes wrong, and the advice.
pub fn advise(case: &Case, reason: Reason, evidence: &Evidence) -> (&'static str, Advice) {
    let (has, framework) = (evidence.mostly, case.trace.origin.framework);
    let (summary, fix, assumes): (_, String, _) = match reason {
        Reason::DataLoading => return loading(evidence),
        Reason::Gil => (
            "the thread that feeds the GPU waits for the GIL, which another thread holds",
            "Move that thread's Python work to a process of its own (multiprocessing), or into a \
             library that releases the GIL. A shorter sys.setswitchinterval() softens it."
                .into(),
            "the feeding thread never waits for the GIL",
        ),
        Reason::GarbageCollection => (
            "the GPU waits while Python collects garbage",
            "Call gc.freeze() once start-up is over, so that collections skip what it made, or \
             gc.disable() and collect at times of your choice. The line shown allocates most \
             towards them."
                .into(),
            "no collection runs",
        ),
        Reason::Compiling => (
            "the GPU waits while code is compiled",
            match framework {
                _ if has(Sign::Dynamo) => {
                    "torch.compile compiles anew when a shape or a Python value changes; \
                     TORCH_LOGS=recompiles says which. Pad inputs to a few sizes, drop the short \
                     last batch, or mark the dimension with torch._dynamo.mark_dynamic."
                }
                Some(Framework::Jax) => {
                    "jit compiles anew for each shape, static argument and function object; \
                     jax_explain_cache_misses says which. Pad inputs to a few sizes, and make \
                     the jitted function once."
                }
                _ => {
                    "Compile each kernel once and keep it: pass what varies as an argument, not \
                     as a constant, a type or a part of its source."
                }
            }
            .into(),
            "nothing is compiled there",
        ),
        Reason::Autotuning if has(Sign::MayTune) => (
            "cuDNN tries every algorithm for each new shape",
            case.words(
                "Search once for each shape and keep the result, or take cuDNN's heuristic choice.",
                "Set torch.backends.cudnn.benchmark = False, or pad inputs to a few sizes.",
            )
            .into(),
            "the algorithm chosen without trials is as fast",
        ),
        Reason::Autotuning => (
            "a library times its candidate kernels",
            match has(Sign::Triton) {
                true => {
                    "Triton tunes anew for each value of the autotune key. Take sizes that vary \
                     out of the key, or round them to a few buckets."
                }
                false => "Keep to a few shapes, or keep the tuner's results between uses.",
            }
            .into(),
            "a choice made earlier is as fast",
        ),
        Reason::Io if has(Sign::Checkpoint) => (
            "the GPU waits while a checkpoint is written",
            "Save less often, or copy the state to the host and write it in another thread.".into(),
            "saving leaves the thread that feeds the GPU",
        ),
        Reason::Io => (
            "the GPU waits while the host reads or writes",
            "Read ahead or write behind in another thread, in larger pieces or less often.".into(),
            "that input and output leaves the thread that feeds the GPU",
        ),
        Reason::Sleeping if has(Sign::Batching) => (
            "each batch waits for a timer, to collect more requests",
            "Shorten the batching window, or drop it and take whatever is queued when the last \
             batch ends."
                .into(),
            "a batch starts as soon as its first request is there, and takes as long as now",
        ),
        Reason::Sleeping => (
            "the GPU waits while the thread that feeds it sleeps",
            match has(Sign::Lock) || has(Sign::Queue) {
                true => "It waits for another thread or process. Let that one run further ahead, or hold its lock for less.",
                false => "Take the sleep or the wait out of the loop, or submit the next work before it.",
            }
            .into(),
            "the thread does not sleep there",
        ),
        Reason::CpuStarved => (
            "the thread that feeds the GPU waits for a CPU core",
            "Give the program more cores (taskset, the container's CPU limit), or run fewer \
             threads and processes beside it (OMP_NUM_THREADS, workers)."
                .into(),
            "the thread has a core whenever it can run",
        ),
        Reason::Mpi => (
            "the GPU waits while the host is in an MPI call",
            "Give `cuwhy report` the traces of all ranks, and it says whether one of them is late. \
             If none is, use the non-blocking call and launch work before waiting for it."
                .into(),
            "the call neither waits nor keeps the thread from launching",
        ),
        Reason::Computing => (
            "the GPU waits while the host computes",
            "Make this cheaper, move it to the GPU, or do it in another thread or process while \
             the GPU runs."
                .into(),
            "all of this work leaves the thread that feeds the GPU",
        ),
    };
    (summary, Advice::new(fix, assumes))
}

fn loading(evidence: &Evidence) -> (&'static str, Advice) {
    let has = evidence.mostly;
    let (summary, fix) = if has(Sign::StartsWorkers) {
        (
            "the GPU waits while the DataLoader starts its workers anew",
            "Give the DataLoader persistent_workers=True.".into(),
        )
    } else if has(Sign::AwaitsWorkers) {
        (
            "the GPU waits for the DataLoader, whose workers cannot keep up",
            format!(
                "Raise num_workers at least {:.1}-fold if there are cores for it, or make each \
                 sample cheaper to load.",
                (1.1 + evidence.ratio).min(64.0)
            ),
        )
    } else if has(Sign::LoadsInline) {
        (
            "the GPU waits for the DataLoader, which has no workers",
            format!(
                "Give the DataLoader num_workers={} or more.",
                (evidence.ratio.ceil() + 1.0).min(64.0)
            ),
        )
    } else if has(Sign::Queue) {
        (
            "the GPU waits for the thread or process that makes its input",
            "Run more producers, or make each item cheaper to produce.".into(),
        )
    } else {
        (
            "the GPU waits while its next input is loaded",
            "Load ahead in other threads or processes, while the GPU runs.".into(),
        )
    };
    (summary, Advice::new(fix, "each batch is ready when it is asked for"))
}
