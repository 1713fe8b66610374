//! The default report, which fits one screen and speaks of the steady state.

use std::io::{self, Write};

use super::accounts::{NOTABLE, POOR_FIT};
use super::findings::Findings;
use super::hang::Failures;
use super::steps::StepSpread;
use super::timeline::Timeline;
use super::{DataQuality, Headline, Page, Section, kernels};
use crate::analysis::Analysis;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::analysis::stats::{self, Usage};
use crate::plumbing::progress::Progress;
use crate::plumbing::ratio::Ratio;
use crate::plumbing::units::{count, duration, percent};
use crate::trace::{Interval, Ns, Scope, Trace};

/// Copies that take less of the busy time are not worth overlapping.
const SOME_COPIES: Ratio = Ratio::percent(1);
/// A steady state with this much of the span may be called the span.
const NEARLY_THE_SPAN: Ratio = Ratio::percent(95);
const STREAMS: usize = 4;
/// Enough to show the pattern, and few enough to show its parts.
const STEPS_DRAWN: usize = 3;

/// The time that the headline is about.
pub fn steady_window(analysis: &Analysis, scope: &Scope) -> Interval {
    let (steady, hull) = (analysis.rounds().steady, scope.span.hull());
    // A short start-up is not worth two different lengths on one screen.
    if analysis.rounds().repeats()
        || !NEARLY_THE_SPAN.is_reached(scope.clip(steady), scope.span_ns())
    {
        steady
    } else {
        hull
    }
}

pub fn rounds(trace: &Trace, diagnosis: &Diagnosis) -> Option<String> {
    let steps = diagnosis.steps.as_ref().map(|steps| {
        super::steps::named(trace, steps.count, steps.site, steps.annotation.as_deref())
    });
    steps.or(diagnosis.requests.as_ref().map(|it| count(it.count, "request")))
}

pub fn write(out: &mut dyn Write, mut page: Page, trace: &Trace, scope: &Scope) -> io::Result<()> {
    let bar = Progress::new("Analysing", None);
    let analysis = &Analysis::new(trace, scope);
    let window = steady_window(analysis, scope);
    let steady = &scope.within(window);
    let (diagnosis, (usage, gaps)) = &rayon::join(
        || analysis.diagnosis(),
        || (Usage::new(trace, steady), gaps(analysis, steady)),
    );
    drop(bar);
    page.heading(&Headline { trace, scope: steady, usage }.sentence_of(rounds(trace, diagnosis)));
    let (trouble, quality) = (Failures::new(trace), DataQuality::new(trace, scope));
    if trouble.verdict(scope).is_some() || trace.ops.is_empty() {
        page.within_screen("--full adds the other threads and streams.", |page| {
            trouble.text(page);
            quality.text(page);
        });
        return super::write_text(out, page, &[]);
    }
    let length = page.as_str().len();
    trouble.text(&mut page);
    if page.as_str().len() > length {
        page.blank();
    }
    Findings { trace, span_ns: scope.span_ns(), diagnosis, told: 1 }.briefly(&mut page);
    quality.text(&mut page);
    if !usage.streams.is_empty() {
        let doubt = doubt(diagnosis, scope.span_ns());
        let has_figures = page.if_it_fits(|page| {
            StepSpread { trace, diagnosis }.text(page);
            if !diagnosis.repeats() {
                page.blank();
            }
            let figures =
                [kernels::in_brief(trace, steady), Some(overlap(analysis, usage)), gaps.clone()];
            figures.iter().flatten().chain(&doubt).for_each(|text| page.paragraph(text));
        });
        if !has_figures {
            page.blank();
            doubt.iter().for_each(|text| page.paragraph(text));
        }
        let (drawn, title) =
            typical_steps(analysis, diagnosis).unwrap_or((window, "Timeline".into()));
        let scope = &scope.within(drawn);
        page.if_it_fits(|page| {
            Timeline {
                trace,
                scope,
                usage: &Usage::new(trace, scope),
                top: STREAMS,
                title: &title,
            }
            .text(page);
            page.blank();
        });
        page.line("--full adds the tables of streams, waits, kernels, calls and gaps.");
    }
    super::write_text(out, page, &[])
}

fn overlap(analysis: &Analysis, usage: &Usage) -> String {
    let sum = |figure: fn(&stats::DeviceUsage) -> Ns| usage.total(figure);
    let (busy, overlap) = (sum(|gpu| gpu.busy_ns), sum(|gpu| gpu.concurrency.overlap_ns()));
    let (copies, hidden) =
        (sum(|gpu| gpu.concurrency.copy_ns), sum(|gpu| gpu.concurrency.copy_hidden_ns));
    let mut text = match overlap {
        _ if usage.streams.len() == 1 => "Overlap: all work is in one stream".into(),
        0 => "Overlap: none".into(),
        _ => format!("Overlap: {} of the busy time", percent(overlap, busy)),
    };
    if SOME_COPIES.is_reached(copies, busy) {
        text += &format!("; copies take {} of it", percent(copies, busy));
        if hidden > 0 {
            text += &format!(", {} of them behind kernels", percent(hidden, copies));
        }
    }
    if usage.streams.len() > 1
        && let Some(row) = analysis.serializations().first()
        && NOTABLE.is_reached(row.total_ns, busy)
    {
        let name = &analysis.trace().api(row.call).name;
        text += &format!(". {name} holds streams back for {}", duration(row.total_ns));
    }
    text + "."
}

fn gaps(analysis: &Analysis, steady: &Scope) -> Option<String> {
    let (trace, observed) = (analysis.trace(), steady.observed(analysis.trace()));
    let mut all = stats::gaps(trace, steady, &observed, false);
    let mut longest = all.next()?;
    let (mut number, mut idle) = (1, longest.time.duration());
    for gap in all {
        (number, idle) = (number + 1, idle + gap.time.duration());
        longest = std::cmp::max_by_key(longest, gap, |gap| gap.time.duration());
    }
    let cause = analysis.gap_causes(&[longest])[0];
    Some(format!(
        "Idle: {} in {}, the longest {}{}.",
        duration(idle),
        count(number, "gap"),
        duration(longest.time.duration()),
        cause.map(|cause| format!(" ({cause})")).unwrap_or_default()
    ))
}

fn doubt(diagnosis: &Diagnosis, span_ns: Ns) -> Option<String> {
    let error = (diagnosis.replay_ns - span_ns).abs();
    POOR_FIT.is_exceeded(error, span_ns).then(|| {
        format!(
            "The replay is {} off the recording, and the estimates are no better.",
            percent(error, span_ns)
        )
    })
}

/// The steps in a row that are most like the median.
fn typical_steps(analysis: &Analysis, diagnosis: &Diagnosis) -> Option<(Interval, String)> {
    let (steps, median) = (analysis.rounds().steps.as_ref()?, diagnosis.steps.as_ref()?.median_ns);
    let (durations, drawn) = (steps.durations(analysis.scope()), STEPS_DRAWN.min(steps.count()));
    let oddness = |row: &[Ns]| row.iter().map(|time| (time - median).abs()).sum::<Ns>();
    // With --range, most of the time from one step to the next may lie outside the span.
    let is_unbroken = |&(first, row): &(usize, &[Ns])| {
        let whole = steps.bounds[first + drawn].time - steps.bounds[first].time;
        Ratio::HALF.is_reached(row.iter().sum(), whole)
    };
    let (first, _) = durations
        .windows(drawn)
        .enumerate()
        .min_by_key(|row| (!is_unbroken(row), oddness(row.1)))?;
    let window = Interval::new(steps.bounds[first].time, steps.bounds[first + drawn].time);
    Some((window, format!("Timeline of {}", count(drawn, "typical step"))))
}
