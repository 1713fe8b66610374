//! What to say of each reason, as far as the evidence goes.

use super::rule::Advice;
use crate::analysis::evidence::case::Case;
use crate::analysis::evidence::workers::Workers;
use crate::analysis::libraries::switch::{Switch, Switches};
use crate::analysis::libraries::tags::{Sign, Situation};
use crate::analysis::reason::Reason;

pub struct Evidence<'a> {
    /// Whether a sign was seen for most of the lost time.
    pub mostly: &'a dyn Fn(Sign) -> bool,
    /// The time is lost again and again, in a loop.
    pub recurs: bool,
    /// The lost time over the time that would be left.
    pub ratio: f64,
    /// Those of the loader that the thread waits for, if they were sampled.
    pub workers: Option<&'a Workers>,
}

/// A clause that says what goes wrong, and the advice.
pub fn advise(case: &Case, reason: Reason, evidence: &Evidence) -> (&'static str, Advice) {
    let has = evidence.mostly;
    let tip = |situation| case.trace.tip_inside(situation, has).map(|tip| tip.fix);
    let (summary, fix, assumes) = match reason {
        Reason::DataLoading => return loading(case, evidence),
        Reason::Gil => (
            "the thread that feeds the GPU waits for the GIL, which another thread holds",
            tip(Situation::Gil).unwrap_or(
                "Move that thread's Python work to a process of its own (multiprocessing), or into \
                 a library that releases the GIL. A shorter sys.setswitchinterval() softens it.",
            ),
            "the feeding thread never waits for the GIL",
        ),
        Reason::GarbageCollection => (
            "the GPU waits while Python collects garbage",
            "Call gc.freeze() once start-up is over, so that collections skip what it made, or \
             gc.disable() and collect at times of your choice. The line shown allocates most \
             towards them.",
            "no collection runs",
        ),
        Reason::Compiling if !evidence.recurs => {
            let how = tip(Situation::CompilingOnce)
                .unwrap_or("Keep the compiler's cache from run to run, or compile ahead of time.");
            let fix = format!("Nothing shows that it is compiled twice. {how}");
            return (
                "the GPU waits while code is compiled",
                Advice::new(fix, "nothing is compiled there"),
            );
        }
        Reason::Compiling => (
            "the GPU waits while code is compiled",
            tip(Situation::Compiling).unwrap_or(
                "Compile each kernel once and keep it: pass what varies as an argument, not as a \
                 constant, a type or a part of its source.",
            ),
            "nothing is compiled there",
        ),
        Reason::Autotuning if has(Sign::MayTune) => (
            "cuDNN tries every algorithm for each new shape",
            tip(Situation::AlgorithmSearch).unwrap_or(
                "Search once for each shape and keep the result, or take cuDNN's heuristic choice.",
            ),
            "the algorithm chosen without trials is as fast",
        ),
        Reason::Autotuning => (
            "a library times its candidate kernels",
            tip(Situation::Tuning)
                .unwrap_or("Keep to a few shapes, or keep the tuner's results between uses."),
            "a choice made earlier is as fast",
        ),
        Reason::Io if has(Sign::Checkpoint) => (
            "the GPU waits while a checkpoint is written",
            "Save less often, or copy the state to the host and write it in another thread.",
            "saving leaves the thread that feeds the GPU",
        ),
        Reason::Io => (
            "the GPU waits while the host reads or writes",
            "Read ahead or write behind in another thread, in larger pieces or less often.",
            "that input and output leaves the thread that feeds the GPU",
        ),
        Reason::Sleeping if has(Sign::Batching) => (
            "each batch waits for a timer, to collect more requests",
            "Shorten the batching window, or drop it and take whatever is queued when the last \
             batch ends.",
            "a batch starts as soon as its first request is there, and takes as long as now",
        ),
        Reason::Sleeping => (
            "the GPU waits while the thread that feeds it sleeps",
            match has(Sign::Lock) || has(Sign::Queue) {
                true => {
                    "It waits for another thread or process. Let that one run further ahead, or hold its lock for less."
                }
                false => {
                    "Take the sleep or the wait out of the loop, or submit the next work before it."
                }
            },
            "the thread does not sleep there",
        ),
        Reason::CpuStarved => (
            "the thread that feeds the GPU waits for a CPU core",
            "Give the program more cores (taskset, the container's CPU limit), or run fewer \
             threads and processes beside it (OMP_NUM_THREADS, workers).",
            "the thread has a core whenever it can run",
        ),
        Reason::Mpi => (
            "the GPU waits while the host is in an MPI call",
            "Give `cuwhy report` the traces of all ranks, and it says whether one of them is late. \
             If none is, use the non-blocking call and launch work before waiting for it.",
            "the call neither waits nor keeps the thread from launching",
        ),
        Reason::Computing if has(Sign::Import) => (
            "the GPU waits while Python imports modules",
            "A process pays that once. It is quicker where the packages have cached bytecode \
             (python -m compileall).",
            "nothing is imported there",
        ),
        Reason::Computing => (
            "the GPU waits while the host computes",
            "Make this cheaper, move it to the GPU, or do it in another thread or process while \
             the GPU runs.",
            "all of this work leaves the thread that feeds the GPU",
        ),
    };
    (summary, Advice::new(fix, assumes))
}

/// How `cuwhy try` follows that advice.
pub fn switches(case: &Case, reason: Reason, evidence: &Evidence) -> Switches {
    let situation = match reason {
        Reason::GarbageCollection => return &[Switch::GcFreeze],
        Reason::DataLoading if !evidence.workers.is_some_and(|it| it.is_starved || it.has_idle) => {
            Situation::Loading
        }
        Reason::Autotuning if (evidence.mostly)(Sign::MayTune) => Situation::AlgorithmSearch,
        _ => return &[],
    };
    case.trace.tip_inside(situation, evidence.mostly).map_or(&[], |tip| tip.switches)
}

/// No advice asks for more workers than this, since few machines have the cores for them.
const MOST_WORKERS: f64 = 64.0;
/// Workers that only later fixes need are asked for up to this number.
const MOST_WORKERS_IN_ADVANCE: f64 = 12.0;

/// Later fixes shorten the step again, down to the time of its kernels, and the loader would then
/// fall behind once more.
fn with_room(case: &Case, evidence: &Evidence, needed: f64) -> f64 {
    let left = case.whole.rounds.steady.duration() as f64 / (evidence.ratio + 1.0);
    let in_the_end = needed * left / case.whole.kernel_time().max(1) as f64;
    in_the_end.min(MOST_WORKERS_IN_ADVANCE).round().max(needed.ceil()).min(MOST_WORKERS)
}

fn loading(case: &Case, evidence: &Evidence) -> (&'static str, Advice) {
    let (summary, fix) = if (evidence.mostly)(Sign::Queue) {
        (
            "the GPU waits for the thread or process that makes its input",
            "Run more producers, or make each item cheaper to produce.",
        )
    } else if (evidence.mostly)(Sign::Loader) && !case.trace.worker_samples.is_empty() {
        (
            "the GPU waits while the loader hands out indices and takes batches in",
            "Its workers keep up. This is paid for each batch, so use fewer and larger ones.",
        )
    } else {
        (
            "the GPU waits while its next input is loaded",
            "Load ahead in other threads or processes, while the GPU runs.",
        )
    };
    let tip = case.trace.tip_inside(Situation::Loading, evidence.mostly);
    let (summary, fix) =
        tip.map_or((summary, fix), |tip| (tip.summary.unwrap_or(summary), tip.fix));
    // Both leave a little to spare.
    let (needed, factor) = (evidence.ratio.ceil() + 1.0, evidence.ratio + 1.1);
    let workers = with_room(case, evidence, needed);
    let by = match evidence.workers.map(|workers| workers.count as f64) {
        Some(now) => {
            format!("from {now} to {}", with_room(case, evidence, now * factor).max(now + 1.0))
        }
        None => format!("at least {:.1}-fold", factor.min(MOST_WORKERS)),
    };
    let (summary, fix) = match evidence.workers {
        Some(workers) if workers.is_starved => (
            summary,
            "The workers wait for CPU cores, so more of them would not help. Give the program more \
             cores, or make each sample cheaper to load."
                .into(),
        ),
        Some(workers) if workers.has_idle => (
            "the GPU waits while the loader takes batches in from its workers",
            "Some workers stand idle, so more of them would not help. Each batch takes time \
             to hand over, so use fewer and larger ones."
                .into(),
        ),
        _ => (summary, fix.replace("{workers}", &workers.to_string()).replace("{by}", &by)),
    };
    (summary, Advice::new(fix, "each batch is ready when it is asked for"))
}
