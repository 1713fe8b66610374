//! The steps or requests and how they vary, start-up, and what tracing cost.

use super::accounts::NOTABLE;
use super::{Page, Section, each};
use crate::analysis::attribution::paths::COMPARED;
use crate::analysis::cause::Cause;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::analysis::findings::slow_steps::{Extra, StepTimes};
use crate::analysis::findings::tail::RequestTimes;
use crate::analysis::reason::Reason;
use crate::analysis::rounds::Source;
use crate::plumbing::ratio::Ratio;
use crate::plumbing::units::{count, duration, percent};
use crate::trace::{Frame, Ns, Trace};

/// Start-up gets its line if it is longer than a step or, without steps, than this share of the run.
const LONG_START_UP: Ratio = Ratio::percent(10);
/// Less would hardly show in the three digits of a step's time.
const NOTABLE_TRACING: Ratio = Ratio::percent(1);

/// `32 steps of the loop at train.py:70`.
pub fn named(
    trace: &Trace,
    number: usize,
    site: Option<Frame>,
    annotation: Option<&str>,
) -> String {
    let steps = count(number, "step");
    match (site, annotation) {
        (Some(site), _) => format!("{steps} of the loop at {}", trace.frame_site(&site)),
        (None, Some(name)) => format!("{steps} (\"{name}\")"),
        (None, None) => steps,
    }
}

/// What came before the steady state, in one sentence.
pub struct StartUp<'a>(pub &'a Diagnosis);

impl Section for StartUp<'_> {
    fn text(&self, page: &mut Page) {
        const NAMED: usize = 3;
        let Diagnosis { start_up, steps, .. } = self.0;
        let all: Ns = start_up.iter().map(|(_, time)| time).sum();
        let notable =
            start_up.iter().take(NAMED).filter(|(_, time)| NOTABLE.is_reached(*time, all));
        let costs = notable.map(|(cost, time)| format!("{} {}", cost.names().1, duration(*time)));
        let costs = Vec::from_iter(costs).join(", ");
        let is_long = match steps {
            Some(steps) => all > steps.mean_ns,
            None => LONG_START_UP.is_exceeded(all, self.0.replay_ns),
        };
        if is_long {
            page.paragraph(&format!("Start-up took {}, once: {costs}.", duration(all)));
        }
    }
}

pub struct StepSpread<'a> {
    pub trace: &'a Trace,
    pub diagnosis: &'a Diagnosis,
}

impl StepSpread<'_> {
    fn extra(&self, extra: &Extra) -> String {
        let trace = self.trace;
        match *extra {
            Extra::Work(work) => {
                format!("GPU work (mostly {})", trace.work_label(&trace.works[work]))
            }
            Extra::Lost { cause, reason, site } => {
                let site = site.map(|frame| format!(" at {}", trace.frame_site(&frame)));
                format!(
                    "{}{}",
                    reason.map_or(cause.name(), |it| it.name()),
                    site.unwrap_or_default()
                )
            }
        }
    }

    fn extras(&self, extras: &[(Extra, Ns)]) -> String {
        let more = |(extra, time): &(Extra, Ns)| {
            format!("{} more of {}", duration(*time), self.extra(extra))
        };
        each(extras.iter().take(2), more).join(", and ")
    }

    fn requests(&self, requests: &RequestTimes, page: &mut Page) {
        let marked = requests.annotation.as_ref().map(|name| format!(" (\"{name}\")"));
        let [p50, p99, worst] = [requests.p50_ns, requests.p99_ns, requests.worst_ns].map(duration);
        let slow = Some(self.extras(&requests.extras)).filter(|extras| !extras.is_empty());
        page.blank();
        page.paragraph(&format!(
            "{}{}: p50 {p50}, p99 {p99}, worst {worst}, without their time in a queue.{}",
            count(requests.count, "request"),
            marked.unwrap_or_default(),
            slow.map(|extras| format!(" The slowest 1% average {extras}.")).unwrap_or_default()
        ));
    }

    /// A sentence after a space, or nothing.
    pub fn slow_ones(&self) -> String {
        let Some(steps) = &self.diagnosis.steps else { return String::new() };
        match (steps.slow_count, self.extras(&steps.extras)) {
            (0, _) => String::new(),
            (slow, extras) if extras.is_empty() => {
                format!(" No one thing explains the {}.", count(slow, "slow one"))
            }
            (1, extras) => format!(" The slow one has {extras}."),
            (slow @ ..=COMPARED, extras) => format!(" The {slow} slow ones average {extras}."),
            (slow, extras) => {
                format!(" Of {slow} slow ones, the slowest {COMPARED} average {extras}.")
            }
        }
    }

    /// Says how to choose another step, where that may be wanted.
    fn other_loops(&self, steps: &StepTimes) -> Option<String> {
        let flag = |(site, rounds): &(Frame, usize)| {
            format!("--step {} ({})", self.trace.frame_site(site), count(*rounds, "round"))
        };
        match steps.source {
            Source::Flag => None,
            _ if !steps.nest.is_empty() => {
                Some(format!("Other loops: {}.", each(steps.nest.iter().take(2), flag).join(", ")))
            }
            Source::Records if steps.site.is_none() => Some(
                "The steps are told from the order of the kernels; --step names others.".into(),
            ),
            _ => None,
        }
    }

    fn tracing(&self, steps: &StepTimes) -> Option<String> {
        let added = steps.mean_ns - steps.untraced_ns;
        if !NOTABLE_TRACING.is_reached(added, steps.mean_ns) {
            return None;
        }
        let each = steps.tracing_ns.map(|cost| format!(", {} a call", duration(cost)));
        Some(format!(
            "Tracing added about {} to a step ({}{}). The verdict and the gains are without it.",
            duration(added),
            percent(added, steps.untraced_ns),
            each.unwrap_or_default()
        ))
    }
}

impl Section for StepSpread<'_> {
    fn text(&self, page: &mut Page) {
        self.diagnosis.requests.iter().for_each(|requests| self.requests(requests, page));
        let Some(steps) = &self.diagnosis.steps else { return };
        page.blank();
        let marked = steps.annotation.as_ref().map(|name| format!(" (\"{name}\")"));
        page.paragraph(&format!(
            "{}{}: median {}, p99 {}, worst {}.{}",
            count(steps.count, "step"),
            marked.unwrap_or_default(),
            duration(steps.median_ns),
            duration(steps.p99_ns),
            duration(steps.worst_ns),
            self.slow_ones()
        ));
        for text in [self.other_loops(steps), self.tracing(steps)].iter().flatten() {
            page.paragraph(text);
        }
    }
}

results! {
    /// The steps of the program's loop, as they were recorded.
    pub struct Steps(trace: &Trace, steps: &StepTimes) {
        /// How many the steady state has.
        pub count: usize = steps.count,
        /// Their mean time.
        pub mean_ns: Ns = steps.mean_ns,
        /// Their median time.
        pub median_ns: Ns = steps.median_ns,
        /// The time that 99% of them stay within.
        pub p99_ns: Ns = steps.p99_ns,
        worst_ns: Ns = steps.worst_ns,
        from_ns: Ns = steps.hull.start,
        to_ns: Ns = steps.hull.end,
        /// The mean without the tracer's own cost.
        pub untraced_ns: Ns = steps.untraced_ns,
        kernels_ns: Ns = steps.kernels_ns,
        /// The loop's first line, such as `train.py:70`, where stacks show it.
        pub site: Option<String> = steps.site.map(|it| trace.frame_site(&it)),
        source: Source = steps.source,
        annotation: Option<String> = steps.annotation.clone(),
        other_loops: Vec<Loop> = each(&steps.nest, |it| Loop::new(trace, it)),
        tracing_ns_per_call: Option<Ns> = steps.tracing_ns,
        slow_count: usize = steps.slow_count,
        slow_extras: Vec<SlowExtra> = each(&steps.extras, |it| SlowExtra::new(trace, it)),
    }

    struct Loop(trace: &Trace, other: &(Frame, usize)) { site: String = trace.frame_site(&other.0), count: usize = other.1 }

    /// The requests of a program that waits for its work to arrive. A request's time runs from a
    /// thread's taking it up to its answer.
    pub struct Requests(trace: &Trace, requests: &RequestTimes) {
        /// How many there are.
        pub count: usize = requests.count,
        /// Their median time.
        pub p50_ns: Ns = requests.p50_ns,
        /// The time that 99% of them stay within.
        pub p99_ns: Ns = requests.p99_ns,
        worst_ns: Ns = requests.worst_ns,
        from_ns: Ns = requests.hull.start,
        to_ns: Ns = requests.hull.end,
        idle_ns: Ns = requests.idle_ns,
        may_be_starved: bool = !requests.come_from_outside,
        batching_ns: Option<Ns> = requests.batching_ns,
        annotation: Option<String> = requests.annotation.clone(),
        slow_extras: Vec<SlowExtra> = each(&requests.extras, |it| SlowExtra::new(trace, it)),
    }
}

#[derive(Clone, Debug, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged)]
enum SlowExtra {
    Work { work: String, time_ns: Ns },
    Lost { cause: Cause, reason: Option<&'static str>, site: Option<String>, time_ns: Ns },
}

impl SlowExtra {
    fn new(trace: &Trace, &(extra, time_ns): &(Extra, Ns)) -> Self {
        match extra {
            Extra::Work(work) => {
                Self::Work { work: trace.work_name(&trace.works[work]).into(), time_ns }
            }
            Extra::Lost { cause, reason, site } => {
                let site = site.map(|frame| trace.frame_site(&frame));
                Self::Lost { cause, reason: reason.map(Reason::name), site, time_ns }
            }
        }
    }
}
