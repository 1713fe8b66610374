//! The page's words and tables, as JSON. `page/data.js` describes its shape.

use serde_json::{Value, json};

use super::columns::Tables;
use super::explanations::{Explanations, source};
use super::failures;
use super::items::Layout;
use crate::analysis::attribution::path::largest_sums;
use crate::analysis::cause::Cause;
use crate::analysis::findings::finding::Finding;
use crate::analysis::reason::Reason;
use crate::analysis::stats::Usage;
use crate::output::export::Subject;
use crate::output::export::subject::worst_instance;
use crate::output::export::tracks::{Owner, TrackKind};
use crate::output::report::accounts::NOTABLE;
use crate::output::report::findings::letter;
use crate::output::report::story::{Paragraph, Story};
use crate::output::report::{DataQuality, Headline, brief, verdict};
use crate::plumbing::units;
use crate::trace::{Interval, Ns, Severity, Trace};

const MAX_FRAMES: usize = 12;

/// Every cause, those that most deserve a colour first: by finding, then by idle time.
pub fn ranked_causes(subject: &Subject) -> Vec<Cause> {
    let mut causes = Cause::ALL.to_vec();
    let idle = idle_by_cause(subject);
    let blamed = blamed(subject, &idle);
    causes.sort_by_key(|cause| {
        (blamed.iter().position(|it| it == cause).unwrap_or(usize::MAX), -idle[*cause as usize])
    });
    causes
}

/// The causes of the hang and of the findings, and any that idles a GPU for long.
fn blamed(subject: &Subject, idle: &[Ns]) -> Vec<Cause> {
    let of_hang = subject.hang.iter().flat_map(|hang| &hang.causes);
    let of_findings = subject.advised().iter().flat_map(|finding| &finding.causes);
    let mut idling = Cause::ALL.to_vec();
    let is_notable =
        |time: Ns| subject.hang.is_none() && NOTABLE.is_exceeded(time, subject.scope.span_ns());
    idling.retain(|&cause| is_notable(idle[cause as usize]));
    idling.sort_by_key(|&cause| -idle[cause as usize]);
    of_hang.chain(of_findings).copied().chain(idling).collect()
}

fn idle_by_cause(subject: &Subject) -> [Ns; Cause::ALL.len()] {
    let mut totals = [0; Cause::ALL.len()];
    subject
        .idle
        .iter()
        .for_each(|slice| totals[slice.blame.cause as usize] += slice.interval.duration());
    totals
}

/// A prediction costs a few bytes for each operation, so a large page has only the best ones.
pub fn has_prediction(layout: &Layout, index: usize, finding: &Finding) -> bool {
    const BEST: usize = 3;
    const LARGE_PAGE: usize = 200_000;
    finding.has_fix() && (index < BEST || layout.items.len() < LARGE_PAGE)
}

fn paragraphs(story: &Story) -> Value {
    Value::from_iter(story.0.iter().map(|paragraph| match paragraph {
        Paragraph::Prose(text) => json!(text),
        Paragraph::Source(line) => source(line),
    }))
}

fn pair(time: Interval) -> Value {
    json!([time.start, time.end])
}

pub fn tell(
    subject: &Subject,
    layout: &Layout,
    tables: &Tables,
    mut explanations: Explanations,
    causes: &[Cause],
    title: &str,
) -> Value {
    let (trace, scope) = (subject.trace, &subject.scope);
    let rank = |cause: Option<Cause>| causes.iter().position(|&known| Some(known) == cause);
    let span = if scope.span.is_empty() { layout.extent } else { scope.span.hull() };
    let home = subject.stall().into_iter().fold(span, Interval::hull);
    let labels = tables.labels.all.iter().map(|label| {
        let mut value = json!({"name": label.name, "style": label.style});
        let optional = [
            ("full", label.full.as_ref().map(|full| json!(full))),
            ("cause", rank(label.cause).map(Value::from)),
            ("isOpen", label.is_open.then_some(true.into())),
            ("isSlow", label.is_slow.then_some(true.into())),
            ("facts", (!label.facts.is_empty()).then(|| json!(label.facts))),
        ];
        for (key, field) in optional.into_iter().filter_map(|(key, field)| Some((key, field?))) {
            value[key] = field;
        }
        value
    });
    let reasons = tables.reasons.iter().map(|reason| {
        json!({
            "text": reason.dependency.in_words(),
            "cause": rank(reason.cause),
            "isInferred": reason.is_inferred,
            "holdsEnd": reason.holds_end,
        })
    });
    let places = tables.places.iter().map(|place| {
        let frames = place.stack.map_or(place.site.as_slice(), |id| &trace.stacks[id].frames);
        let telling = frames.iter().filter(|frame| frame.is_user || place.site.is_none());
        let shown = telling.take(MAX_FRAMES).map(|frame| trace.frame_label(frame));
        let site = place.site.map(|frame| trace.frame_site(&frame));
        json!({"site": site.unwrap_or_default(), "frames": Value::from_iter(shown)})
    });
    let idle = idle_by_cause(subject);
    let blamed = blamed(subject, &idle);
    let described = causes.iter().map(|cause| {
        json!({
            "name": cause.name(),
            "summary": cause.summary(),
            "hasFix": cause.has_fix(),
            "idleNs": idle[*cause as usize],
            "isBlamed": blamed.contains(cause),
        })
    });
    let words = subject.findings();
    let findings = subject.advised().iter().enumerate().map(|(index, finding)| {
        let (worst, record) = worst_instance(finding);
        let gain = finding.gain;
        json!({
            "causes": Value::from_iter(finding.causes.iter().map(|&cause| rank(Some(cause)))),
            "gain": finding.has_fix().then(|| json!({
                "ns": gain.shown_ns, "ofNs": gain.of_ns, "unit": words.unit(gain), "spanNs": gain.span_ns,
                "drawnNs": if gain.is_once { gain.shown_ns } else { gain.recorded_ns },
            })),
            "reasons": Value::from_iter(finding.parts.iter().map(|part| part.reason.map(Reason::name))),
            "lostNs": finding.lost_ns,
            "where": Value::from_iter(finding.parts.iter().map(|part| words.place(part))),
            "paragraphs": paragraphs(&words.story(finding)),
            "worst": pair(worst),
            "item": record.and_then(|record| layout.position(record)),
            "explanation": explanations.of_finding(index),
            "hasPrediction": has_prediction(layout, index, finding),
        })
    });
    let findings = Value::from_iter(findings);
    let hints = subject.diagnosis.all_hints().enumerate().filter(|_| subject.is_timed);
    let hints = hints.map(|(index, hint)| {
        let [gain, kind, place] = words.hint_row(hint);
        json!({ "letter": letter(index), "gain": gain, "kind": kind, "where": place, "paragraphs": paragraphs(&words.hint_story(index)) })
    });
    let steady = &scope.within(brief::steady_window(&subject.analysis, scope));
    let headline = Headline { trace, scope: steady, usage: &Usage::new(trace, steady) }
        .sentence_of(brief::rounds(trace, &subject.diagnosis));
    json!({
        "title": title,
        "madeBy": made_by(trace),
        "verdict": verdict::sentence(trace, &subject.diagnosis),
        "headline": headline,
        "notices": notices(subject, layout),
        "extent": pair(layout.extent.hull(home)),
        "home": pair(home),
        "spanNs": scope.span_ns(),
        "blind": Value::from_iter(trace.blind.iter().copied().map(pair)),
        "summarised": Value::from_iter(layout.summarised.iter().map(pair)),
        "causes": Value::from_iter(described),
        "findings": findings,
        "plan": words.plan(subject.advised().len()).filter(|_| subject.is_timed),
        "gpuTime": gpu_time(subject),
        "heldBy": explanations.of_rounds(layout),
        "explanations": explanations.tell(|cause| rank(Some(cause))),
        "crash": failures::crash(subject, layout),
        "hintsLead": subject.findings().hints_lead(),
        "hints": Value::from_iter(hints),
        "hang": subject.hang.as_ref().map(|hang| failures::hang(subject, layout, hang)),
        "groups": groups(trace, layout),
        "labels": Value::from_iter(labels),
        "reasons": Value::from_iter(reasons),
        "places": Value::from_iter(places),
    })
}

/// The lines that launch most of the steady state's work. `null` where none is known.
fn gpu_time(subject: &Subject) -> Value {
    const MOST_LINES: usize = 6;
    let rows = subject.analysis.kernel_lines();
    let lines = largest_sums(rows.iter().map(|row| (row.site, row.total_ns)));
    if !subject.is_timed || lines.iter().all(|(site, _)| site.is_none()) {
        return Value::Null;
    }
    let all = lines.iter().map(|&(_, time)| time).fold(0, Ns::saturating_add);
    let steps = subject.diagnosis.steps.as_ref().map(|steps| steps.count as Ns);
    let lines = lines.iter().take(MOST_LINES).map(|(site, time)| {
        let site = site.map(|frame| subject.trace.frame_site(&frame));
        json!({ "site": site, "ns": time / steps.unwrap_or(1), "share": units::share(*time, all) })
    });
    json!({ "isPerStep": steps.is_some(), "lines": Value::from_iter(lines) })
}

fn made_by(trace: &Trace) -> String {
    let origin = &trace.origin;
    let version = origin.recorder_version.as_ref().map_or(String::new(), |it| format!(" {it}"));
    let recorder = origin.recorder.name();
    format!("Recorded by {recorder}{version}; drawn by cuwhy {}.", env!("CARGO_PKG_VERSION"))
}

fn notices(subject: &Subject, layout: &Layout) -> Vec<String> {
    let notes = DataQuality::new(subject.trace, &subject.scope).notes().into_iter();
    let mut notices =
        Vec::from_iter(notes.filter(|note| note.0 > Severity::Info).map(|(_, text)| text));
    if !layout.summarised.is_empty() {
        let kept = layout.items.iter().filter(|item| item.merged == 0).count();
        let has_focus = subject.hang.is_some() || !subject.diagnosis.findings.is_empty();
        notices.push(format!(
            "This trace is summarised: {} of its records are shown one by one, {}. The overview \
             hatches the rest; to see a part of that in full, give cuwhy view --from and --to. \
             The figures count every record.",
            units::percent(kept as i64, layout.record_count as i64),
            if has_focus { "around the findings" } else { "in the middle of the span" },
        ));
    }
    notices
}

fn groups(trace: &Trace, layout: &Layout) -> Value {
    let mut ranges = layout.tracks.iter();
    Value::from_iter(layout.groups.iter().map(|group| {
        let tracks = group.tracks.iter().zip(ranges.by_ref()).map(|(track, items)| {
            json!({
                "name": track.name,
                "note": track.note(trace),
                "kind": match track.kind {
                    TrackKind::Steps => "steps",
                    TrackKind::Idle => "idle",
                    TrackKind::Stream(_) => "stream",
                    TrackKind::Ranges(..) => "ranges",
                    TrackKind::Calls(_) => "calls",
                    TrackKind::Overhead => "overhead",
                },
                "from": items.start,
                "to": items.end,
            })
        });
        let is_gpu = matches!(group.owner, Owner::Gpu(_));
        json!({"name": group.name, "isGpu": is_gpu, "tracks": Value::from_iter(tracks)})
    }))
}
