//! The report's first sentence.

use super::headroom;
use super::incident::cut;
use crate::analysis::attribution::path::Activity;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::analysis::findings::hints::Hint;
use crate::analysis::findings::tail::RequestTimes;
use crate::analysis::findings::verdict::{Detail, EngineLimit, Verdict};
use crate::plumbing::ratio::Ratio;
use crate::plumbing::units::{self, duration, percent};
use crate::trace::{Trace, Work};

/// With more of a step spent on tracing, the headline's figures would seem to contradict the verdict's.
const HEAVY_TRACING: Ratio = Ratio::percent(5);
/// With this much of the critical path on the host, "nothing worth fixing" would mislead.
const HOST_BOUND: Ratio = Ratio::percent(75);

pub fn sentence(trace: &Trace, diagnosis: &Diagnosis) -> String {
    let (whole, steps) = (diagnosis.leading_ns, diagnosis.steps.as_ref());
    let step = steps.map(|steps| {
        let differs = HEAVY_TRACING.is_exceeded(steps.mean_ns - steps.untraced_ns, steps.mean_ns);
        let untraced = if differs { " untraced" } else { "" };
        format!("Each step takes {}{untraced}", duration(steps.untraced_ns))
    });
    let p99 = diagnosis.requests.as_ref().map(|it| {
        format!(
            "The slowest 1% of requests take {} or more (median {})",
            duration(it.p99_ns),
            duration(it.p50_ns)
        )
    });
    let step = step.or(p99);
    let (share, clause) =
        (|time| percent(time, whole), |is: bool, words| if is { words } else { "" });
    let first = diagnosis.findings.first().filter(|it| it.has_fix() && !it.gain.is_once);
    let first = first.map(|it| percent(it.gain.shown_ns, it.gain.of_ns));
    let bound = match diagnosis.verdict {
        Verdict::NoWork => return "Nothing to diagnose: there is no GPU work to explain.".into(),
        Verdict::CountersOn => {
            "Nothing to diagnose: CUPTI's counters were on, which makes kernels \
             run one by one."
                .into()
        }
        Verdict::LeavesWorkQueued(time) => format!(
            "Nothing to diagnose: the range ends while most of its work is still queued, and {} of \
             that runs later. Wait for the GPU at the end of the range, or leave --range out.",
            duration(time)
        ),
        Verdict::Fix { gain, sites } => {
            let (best, after) = (&diagnosis.findings[0], duration(gain.left_ns()));
            let what = if diagnosis.steady_from.is_some() && !gain.is_once {
                "After start-up, this"
            } else {
                "This"
            };
            let opening = match step {
                Some(step) if !gain.is_once => format!("{step} and could take {after}"),
                _ => {
                    format!("{what} could take about {after} instead of {}", duration(gain.of_ns))
                }
            };
            let opening = match best.parts.len() {
                1 => opening,
                count => format!("{opening} with {count} fixes together"),
            };
            let why = match best.parts.len() {
                1 => best.parts[0].summary.clone(),
                2 => format!("{}. Another cause hides behind that", best.parts[0].summary),
                _ => format!("{}. Other causes hide behind that", best.parts[0].summary),
            };
            let sites = if sites > 1 { format!(", at {sites} call sites") } else { String::new() };
            return format!("{opening}: {why}{sites}.");
        }
        Verdict::Headroom => {
            let Hint { low, high, summary, .. } = &diagnosis.hints[0];
            let left = headroom::range([high, low].map(|gain| duration(gain.left_ns())));
            return match step {
                Some(step) => format!("{step} and could take {left}: {summary}."),
                None => {
                    format!("This could take {left} instead of {}: {summary}.", duration(low.of_ns))
                }
            };
        }
        Verdict::Blind(time) => {
            format!(
                "No fix found, but the GPU's records are missing for {} of the time.",
                share(time)
            )
        }
        Verdict::Unexplained { time, function } => {
            let calls = function.map(|api| {
                let name = &trace.apis[api].name;
                format!(": {name} is slow, for no reason that the trace shows")
            });
            let news =
                format!("{} of the time is unexplained{}", share(time), calls.unwrap_or_default());
            match first {
                Some(gain) => format!("{news}. The first finding gains {gain}."),
                None => format!("No fix found, but {news}."),
            }
        }
        Verdict::Misfit(share) => format!(
            "No gain can be promised: the replay is {:.0}% off the recording, which is more than any fix gains in it.",
            100.0 * share
        ),
        Verdict::NoPath => return "Nothing worth fixing.".into(),
        Verdict::Communication(time) => format!(
            "Communication bounds this: collective kernels take {} of the critical path. They also \
             wait for the slowest rank, so compare the ranks; then exchange less, or behind other work.",
            share(time)
        ),
        Verdict::Link { time, most, is_alone, rate, are_small } => {
            let help = match most {
                _ if are_small => "Merge them into fewer, larger copies",
                Activity::Uploads => {
                    "Send less: keep data on the GPU, use smaller types, or decode and convert there"
                }
                _ => "Fetch less: reduce results on the GPU, or use smaller types",
            };
            let what = if is_alone { most.names().1 } else { "uploads and downloads" };
            let speed = rate.map(|rate| format!(", at {}", units::rate(rate))).unwrap_or_default();
            let path = format!("{} of the critical path{speed}", share(time));
            format!("The link to the host bounds this: {what} take {path}. {help}.")
        }
        Verdict::PeerCopies(time) => format!(
            "The link between the GPUs bounds this: copies from one to another take {} of the \
             critical path. Send less, or in a stream of its own while kernels run.",
            share(time)
        ),
        Verdict::Turns { gpus, together } => format!(
            "The {gpus} GPUs take turns: they work side by side for {} of the time. If each needs \
             the results of the one before, split the input, so that they work on different parts \
             of it at once.",
            share(together)
        ),
        Verdict::Gaps { time, are_around_copies } => {
            let help = match are_around_copies {
                true => {
                    ", mostly around memsets and copies. Let a neighbouring kernel do their work, \
                         or make one for many steps"
                }
                false => ". Fuse the kernels, or give each more work",
            };
            format!(
                "The GPU rests between queued operations for {} of the critical path{help}.",
                share(time)
            )
        }
        Verdict::Bound { by, time, detail, fills_gpu } => {
            let is_singular =
                matches!(by, Activity::HostCode | Activity::Latency | Activity::Teardown);
            let (what, s) = (by.names().1, clause(is_singular, "s"));
            let path = format!("{what} take{s} {} of the critical path", share(time));
            let bound = match detail {
                Detail::None => path,
                Detail::GpuIsBusy => "the GPU is busy for over 90% of the time".into(),
                Detail::ChiefKernel(work) => {
                    format!("{path}, {} most of all", cut(trace.work_label(&trace.works[work]), 48))
                }
            };
            let opening = match matches!(by, Activity::HostCode | Activity::Calls)
                && HOST_BOUND.is_reached(time, whole)
            {
                true => "No single fix gains much, although",
                false if by == Activity::Teardown => {
                    "Nothing worth fixing in the GPU's short work:"
                }
                false => "Nothing worth fixing:",
            };
            let gain = first.map(|gain| format!("; the first finding gains {gain}"));
            let fills = clause(fills_gpu, ", and they fill the GPU");
            let sentence = format!("{opening} {bound}{fills}{}.", gain.unwrap_or_default());
            if let Detail::ChiefKernel(work) = detail {
                let step = step.map(|step| format!(" {step}.")).unwrap_or_default();
                return format!("{sentence}{step}{}", look_inside(trace, &trace.works[work]));
            }
            sentence
        }
    };
    step.map_or(bound.clone(), |step| format!("{bound} {step}."))
}

/// With a space before it.
fn look_inside(trace: &Trace, work: &Work) -> String {
    /// What fits on a line of the screen as one word.
    const LONGEST_NAME: usize = 72;
    if trace.apis.iter().any(|api| api.name.starts_with("hip")) {
        return String::new();
    }
    let label = trace.work_label(work);
    // The reader may paste this into a shell.
    let is_plain = |word: &str| {
        !word.is_empty()
            && word.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    };
    // A library's generic kernel is told from its kin by its template's argument, unless that is
    // only a number or a plain type.
    let inner = label
        .split_once('<')
        .and_then(|(_, rest)| rest.strip_suffix('>'))
        .filter(|inner| is_plain(inner));
    let name = label.split('<').next().unwrap_or_default();
    let part = |word: &str| String::from_iter(word.chars().take(LONGEST_NAME));
    let choice = match inner {
        _ if !is_plain(name) => String::new(),
        Some(inner)
            if inner.contains(|letter: char| letter == '_' || letter.is_ascii_uppercase()) =>
        {
            let both = format!("'regex:{name}.*{inner}'");
            let pattern =
                if both.len() > LONGEST_NAME { format!("regex:{}", part(inner)) } else { both };
            format!(" --kernel-name-base demangled -k {pattern} -c 1")
        }
        _ if name.len() > LONGEST_NAME => format!(" -k regex:{} -c 1", part(name)),
        _ => format!(" -k {name} -c 1"),
    };
    format!(" To see inside the kernels, use Nsight Compute: ncu{choice} PROGRAM")
}

pub fn limit(diagnosis: &Diagnosis) -> Option<String> {
    let EngineLimit { time, is_only_engine } = diagnosis.limit?;
    let engine = match is_only_engine {
        true => "the GPU's only copy engine, which serves both directions",
        false => "the copy engine of their direction",
    };
    Some(format!(
        "For {} of the critical path, copies wait their turn on {engine}. More streams cannot \
         change that; copying less can.",
        percent(time, diagnosis.leading_ns)
    ))
}

/// What the time between requests is.
pub fn idleness(requests: &RequestTimes) -> String {
    let share = percent(requests.idle_ns, requests.hull.duration());
    match requests.come_from_outside {
        true => format!("For {share} of the time there is no request to serve, which is no loss."),
        false => format!(
            "For {share} of the time no thread has work. Nothing shows that they wait for requests \
             from outside, so that counts as host-work; {} says that they do.",
            requests
                .annotation
                .as_ref()
                .map_or("a range around each, with --requests NAME,".into(), |it| format!(
                    "--requests {it:?}"
                ))
        ),
    }
}
