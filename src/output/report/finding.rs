//! A finding as the library returns it and `--json` prints it.

use super::headroom::Headroom;
use super::{each, incident};
use crate::analysis::cause::Cause;
use crate::analysis::evidence::blame::Phase;
use crate::analysis::evidence::workers::{WorkerPlace, Workers};
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::analysis::findings::finding;
use crate::analysis::findings::part::{self, Instance};
use crate::analysis::findings::plan::{Change, Stage};
use crate::analysis::prediction::confidence::Confidence;
use crate::analysis::prediction::gain;
use crate::analysis::reason::Reason;
use crate::formats::sources;
use crate::trace::{Frame, Ns, OpId, Trace};

/// What a gain can be taken off.
pub struct Units<'a> {
    pub diagnosis: &'a Diagnosis,
    pub span_ns: Ns,
}

results! {
    /// What a fix gains, in each unit that the trace has. The text prints the last that is there.
    struct Gain(gain: gain::Gain, units: &Units)
    with Diagnosis { steps, requests, .. } = units.diagnosis;
    with recurring = if gain.is_once { 0 } else { gain.shown_ns };
    {
        gain_ns: Ns = gain.span_ns,
        predicted_ns: Ns = units.span_ns - gain.span_ns,
        step_gain_ns: Option<Ns> = steps.as_ref().map(|_| gain.recorded_ns),
        untraced_step_gain_ns: Option<Ns> = steps.as_ref().map(|_| recurring),
        p99_gain_ns: Option<Ns> = requests.as_ref().map(|_| recurring),
        steady_gain_ns: Option<Ns> = (!units.diagnosis.repeats()).then_some(recurring),
    }

    /// A fix, and what it would gain.
    pub struct Finding(trace: &Trace, finding: &finding::Finding, units: &Units)
    with gain = Gain::new(finding.gain, units);
    {
        /// More than one if they hide each other.
        pub causes: Vec<Cause> = finding.causes.clone(),
        lost_ns: Ns = finding.lost_ns,
        /// What the fix takes off the span.
        pub gain_ns: Ns = gain.gain_ns,
        /// The span after the fix. Absent for a cause that has no fix.
        pub predicted_ns: Option<Ns> = finding.has_fix().then_some(gain.predicted_ns),
        /// What the fix takes off the mean step: 0 for a cost that is paid once. Absent without steps.
        pub step_gain_ns: Option<Ns> = gain.step_gain_ns,
        /// The same for the step without the tracer's own cost. This is the gain that the text prints.
        pub untraced_step_gain_ns: Option<Ns> = gain.untraced_step_gain_ns,
        p99_gain_ns: Option<Ns> = gain.p99_gain_ns,
        steady_gain_ns: Option<Ns> = gain.steady_gain_ns,
        /// The p99 of requests after the fix. Absent without requests, or without a fix.
        pub predicted_p99_ns: Option<Ns> = match (&units.diagnosis.requests, gain.p99_gain_ns) {
            (Some(requests), Some(gain)) if finding.has_fix() => Some((requests.p99_ns - gain).max(0)),
            _ => None,
        },
        /// What the host was doing, such as `data-loading`.
        pub reason: Option<&'static str> = finding.reason().map(Reason::name),
        /// How far the gain can be trusted.
        pub confidence: Confidence = finding.confidence,
        /// The line to change first, such as `train.py:35`.
        pub site: Option<String> = finding.site().map(|frame| trace.frame_site(frame)),
        /// The gain is that site's alone, although the cause is at others too.
        pub only_this_site: bool = finding.is_for_one_site(),
        everywhere_ns: Option<Ns> = finding.everywhere.map(|it| units.span_ns - it.span_ns),
        everywhere: Option<Gain> = finding.everywhere.map(|it| Gain::new(it, units)),
        margin_ns: Option<Ns> = finding.margin_ns(),
        /// One for each cause.
        pub parts: Vec<Part> =
            each(&finding.parts, |part| Part::new(trace, part, finding.has_fix(), units)),
        phases: Vec<PhaseGain> = each(&finding.phases, |&(phase, gain)| PhaseGain::new(phase, gain, units)),
        related: Vec<Related> = each(&finding.related, |it| Related::new(it, units)),
    }

    /// One cause's part in a finding.
    pub struct Part(trace: &Trace, part: &part::Part, has_fix: bool, units: &Units) {
        /// Why the time was lost.
        pub cause: Cause = part.cause,
        reason: Option<&'static str> = part.reason.map(Reason::name),
        /// A clause that says what goes wrong.
        pub summary: String = part.summary.clone(),
        call: Option<String> = part.function.clone(),
        count: usize = part.count,
        sites: Vec<Site> = each(part.sites.iter().zip(&part.site_times), |(frame, &time)| Site::new(trace, frame, time)),
        expression: Option<String> = part.marked_site()
            .and_then(|frame| sources::line(trace, &frame))
            .and_then(|line| Some(line.text[line.mark?].into())),
        site_is_borrowed: bool = part.is_borrowed,
        under: Vec<Callee> = each(&part.under, Callee::new),
        workers: Option<LoaderWorkers> = part.workers.as_ref().map(|workers| LoaderWorkers::new(trace, workers)),
        /// What the user's line called, such as `linalg.inv` or `thrust::sort`.
        pub operator: Option<String> = part.operator.clone().or(part.instance.operator.clone()),
        callers: Vec<String> = each(part.callers.iter().flat_map(|(listed, _)| listed), |frame| trace.frame_site(frame)),
        range: Option<String> = part.instance.range.clone(),
        inferred: bool = part.instance.is_inferred,
        instance: WorstCase = WorstCase::new(trace, &part.instance),
        alone: Option<Gain> = part.alone.map(|it| Gain::new(it, units)),
        /// What to change.
        pub fix: String = part.fix.clone(),
        /// What the prediction takes for granted.
        pub assumes: Option<String> = has_fix.then(|| part.assumes.clone()),
    }

    struct Site(trace: &Trace, frame: &Frame, time_ns: Ns) {
        site: String = trace.frame_site(frame),
        function: Option<String> = frame.function.map(|id| trace.texts[id].to_string()),
        file: Option<String> = frame.file.map(|id| trace.texts[id].to_string()),
        line: Option<u32> = frame.line,
        source: Option<String> = sources::line(trace, frame).map(|line| line.text),
        time_ns: Ns = time_ns,
    }

    /// One fix of the plan, and what it and those before it leave.
    pub(super) struct PlanStage(trace: &Trace, diagnosis: &Diagnosis, stage: &Stage) {
        finding: Option<usize> = diagnosis.finding_of(stage).map(|index| index + 1),
        causes: Vec<Cause> = match &stage.change {
            Change::Fix(causes, _) => causes.clone(),
            Change::Kernels(_) => Vec::new(),
        },
        headroom: Option<Headroom> = diagnosis.hint_of(stage).map(|(_, hint)| Headroom::new(trace, hint)),
        step_ns: Ns = stage.gain.left_ns(),
    }

    struct LoaderWorkers(trace: &Trace, workers: &Workers) {
        count: usize = workers.count,
        starved: bool = workers.is_starved,
        places: Vec<WorkerTime> = each(&workers.places, |(place, share)| WorkerTime::new(trace, place, *share)),
    }

    struct WorkerTime(trace: &Trace, place: &WorkerPlace, share: f64)
    with frame = if let WorkerPlace::Line(frame) = place { Some(frame) } else { None };
    {
        function: Option<String> = match place {
            WorkerPlace::Line(frame) => frame.function.map(|id| trace.texts[id].to_string()),
            WorkerPlace::Function(name) => Some(name.clone()),
        },
        file: Option<String> = frame.and_then(|frame| frame.file).map(|id| trace.texts[id].to_string()),
        line: Option<u32> = frame.and_then(|frame| frame.line),
        source: Option<String> = frame.and_then(|frame| sources::line(trace, frame)).map(|line| line.text),
        share: f64 = share,
    }

    struct PhaseGain(phase: Phase, gain: gain::Gain, units: &Units) {
        phase: &'static str = phase.into(),
        #[serde(flatten)]
        gain: Gain = Gain::new(gain, units),
    }

    struct Callee(row: &(String, f64)) { function: String = row.0.clone(), share: f64 = row.1 }

    struct WorstCase(trace: &Trace, instance: &Instance) {
        start_ns: Ns = instance.interval.start,
        duration_ns: Ns = instance.interval.duration(),
        op: Option<usize> = instance.op.map(OpId::number),
        text: String = incident::sentence(trace, instance),
    }

    struct Related(related: &finding::Related, units: &Units) {
        causes: Vec<Cause> = related.causes.clone(),
        #[serde(flatten)]
        gain: Gain = Gain::new(related.gain, units),
        alone: Option<Gain> = related.alone.map(|it| Gain::new(it, units)),
        instead: bool = related.is_alternative,
    }
}
