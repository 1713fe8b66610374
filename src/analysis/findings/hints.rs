//! What faster kernels would gain the program, where they are launched, and what to change.

use super::candidates::WORTH_FIXING;
use super::plan::{Change, Stage};
use crate::analysis::attribution::path::largest_sums;
use crate::analysis::evidence::background::Background;
use crate::analysis::headroom::{Opportunity, Outlook, Waste};
use crate::analysis::libraries::switch::Switches;
use crate::analysis::libraries::tags::Situation;
use crate::analysis::prediction::gain::{Gain, GainBaseline};
use crate::plumbing::ratio::Ratio;
use crate::plumbing::units;
use crate::trace::{Frame, Ns, Trace, Work, WorkId};

/// Each costs two replays of the whole trace.
const MOST_HINTS: usize = 3;
/// A line with less of the time than this would not lead the reader to it.
const TELLING_LINE: Ratio = Ratio::percent(10);

#[derive(Clone, Debug)]
pub struct Hint {
    pub waste: Waste,
    /// What those operations take in a step, or in the steady state where there are no steps.
    pub time_ns: Ns,
    pub low: Gain,
    pub high: Gain,
    /// The line that launches most of them, and whether that is most of their time.
    pub site: Option<(Frame, bool)>,
    /// The costliest of them.
    pub example: WorkId,
    /// A clause that says what goes wrong.
    pub summary: String,
    pub fix: String,
    /// How `cuwhy try` makes that fix.
    pub switches: Switches,
    /// What the fix does to the results, if more than to reorder sums.
    pub numerics: Option<&'static str>,
}

impl Hint {
    pub fn middle(&self) -> Gain {
        middle(self.low, self.high)
    }
}

fn middle(low: Gain, high: Gain) -> Gain {
    Gain { shown_ns: low.shown_ns.midpoint(high.shown_ns), ..low }
}

/// The best first.
pub(super) fn find(baseline: &GainBaseline) -> Vec<Hint> {
    let whole = baseline.replays.whole();
    let steady_ns = whole.scope.clip(whole.rounds.steady);
    // Work that takes little of a step is not worth replays. A server's p99 is not its busy time, though.
    let may_gain = |found: &&Opportunity| {
        whole.rounds.requests.is_some()
            || Ratio::percent(WORTH_FIXING as u32).is_reached(found.time_ns, steady_ns)
    };
    let hints =
        whole.opportunities().iter().take(MOST_HINTS).filter(may_gain).filter_map(|found| {
            let [low, high] = [Outlook::Low, Outlook::High]
                .map(|outlook| baseline.gain_with(&[], &[found.waste], outlook));
            let is_worth_it = middle(low, high).is_at_least(WORTH_FIXING);
            (is_worth_it && !baseline.replays.has_guessed())
                .then(|| hint(whole, found, [low, high]))?
        });
    let mut hints = Vec::from_iter(hints);
    hints.sort_by_key(|hint| -hint.middle().shown_ns);
    hints
}

/// For the plan's changes that gain nothing before those ahead of them are made.
pub(super) fn of_later_stages(whole: &Background, plan: &[Stage], hints: &[Hint]) -> Vec<Hint> {
    let is_later = |found: &&Opportunity| {
        plan.iter().any(|stage| stage.change == Change::Kernels(found.waste))
            && hints.iter().all(|hint| hint.waste != found.waste)
    };
    let later = whole.opportunities().iter().filter(is_later);
    later.filter_map(|found| hint(whole, found, Default::default())).collect()
}

fn hint(whole: &Background, found: &Opportunity, mut gains: [Gain; 2]) -> Option<Hint> {
    let Background { trace, sites, rounds, .. } = whole;
    let ops = || found.ops().map(|op| &trace.ops[op]);
    // One kernel runs in several shapes, each of which is a work of its own.
    let works = largest_sums(ops().map(|op| (op.work, op.duration())));
    let name = |work: WorkId| trace.works[work].kernel_name();
    let (chief, _) = *largest_sums(works.iter().map(|&(work, time)| (name(work), time))).first()?;
    let &(example, _) = works.iter().find(|&&(work, _)| name(work) == chief)?;
    let lines = largest_sums(ops().filter_map(|op| Some((sites.of(op.call?)?, op.duration()))));
    let line = lines.first().filter(|&&(_, time)| TELLING_LINE.is_reached(time, found.time_ns));
    gains.sort_by_key(|gain| gain.shown_ns);
    let (summary, situation, fix) = advice(trace, found.waste, &trace.works[example]);
    Some(Hint {
        waste: found.waste,
        time_ns: found.time_ns / rounds.steps.as_ref().map_or(1, |steps| steps.count() as Ns),
        low: gains[0],
        high: gains[1],
        site: line.map(|&(site, time)| {
            (*sites.frame(site), Ratio::HALF.is_exceeded(time, found.time_ns))
        }),
        example,
        summary,
        fix: situation.and_then(|situation| trace.tip(situation)).unwrap_or(fix).into(),
        switches: situation.map_or(&[], |situation| trace.switches(situation)),
        numerics: match found.waste {
            Waste::NoTf32 => Some("TF32 rounds a product's inputs to about three digits."),
            Waste::NoHalves => Some("fp16 has about three digits, and overflows at 65504."),
            Waste::Doubles => Some("fp32 has about seven digits."),
            _ => None,
        },
    })
}

/// What goes wrong, what a library may have its own advice for, and the advice otherwise.
fn advice(
    trace: &Trace,
    waste: Waste,
    example: &Work,
) -> (String, Option<Situation>, &'static str) {
    let (summary, situation, fix) = match waste {
        Waste::NoTf32 => (
            "products run in plain fp32, and leave the tensor cores idle",
            Some(Situation::NoTf32),
            "Allow TF32: cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH), or CUDNN_TENSOR_OP_MATH \
             for convolutions.",
        ),
        Waste::NoHalves => (
            "products run in plain fp32, and leave the tensor cores idle",
            Some(Situation::NoHalves),
            "This GPU's tensor cores take only fp16. Give the products fp16 inputs, and accumulate in fp32.",
        ),
        Waste::Doubles => (
            "kernels compute in double precision",
            Some(Situation::Doubles),
            "If you do not need that precision, compute in float32.",
        ),
        Waste::OddSizes => (
            "products run on a slow kernel, since a dimension is odd",
            None,
            "Pad that dimension to a multiple of 8, or better of 64: a vocabulary of 50257 to 50304, for \
             instance. Leave the padding out of the results.",
        ),
        Waste::ChannelsFirst => (
            "tensors are in NCHW, which takes conversions and slower kernels",
            Some(Situation::ChannelsFirst),
            "Keep the tensors in NHWC throughout.",
        ),
        Waste::SpelledAttention => (
            "attention is spelled out, so its scores go through memory",
            Some(Situation::SpelledAttention),
            "Use a fused attention kernel, such as cuDNN's or FlashAttention.",
        ),
        Waste::SpelledOptimizer => (
            "the optimizer goes over all parameters once for each step of its arithmetic",
            Some(Situation::SpelledOptimizer),
            "Do the whole update in one kernel.",
        ),
        Waste::SeparateKernels => (
            "elementwise kernels in a row each read and write whole tensors",
            Some(Situation::SeparateKernels),
            "Fuse them into one kernel.",
        ),
        Waste::SmallGrid => return small_grid(trace, example),
        Waste::Memsets => (
            "memsets take much of the GPU's time",
            None,
            "Clear only what is read before it is written, or let the kernel that writes a buffer set \
             all of it.",
        ),
        Waste::DeviceCopies => (
            "copies within the GPU take much of its time",
            Some(Situation::DeviceCopies),
            "Swap pointers, or let kernels write where the data is needed.",
        ),
    };
    (summary.into(), situation, fix)
}

fn small_grid(trace: &Trace, work: &Work) -> (String, Option<Situation>, &'static str) {
    let shape =
        if let Work::Kernel(kernel) = work { kernel.blocks().zip(kernel.threads()) } else { None };
    let (name, (blocks, threads)) = (trace.work_label(work), shape.unwrap_or_default());
    let threads = units::count(threads, "thread");
    if trace.devices.iter().all(|device| device.sm_count.is_some_and(|sms| blocks >= sms.into())) {
        let summary = format!(
            "the kernel {name} has blocks of {threads}, which leave half of each warp idle, or more"
        );
        return (summary, None, "Give its blocks 128 threads or more, in a multiple of 32.");
    }
    let blocks = units::count(blocks, "block");
    (
        format!(
            "the kernel {name} runs alone with {blocks} of {threads}, which leaves most of the GPU empty"
        ),
        Some(Situation::SmallGrid),
        "If its work can be split, launch more blocks than the GPU has SMs, of 128 threads or more. If \
         not, run other work beside it in another stream.",
    )
}
