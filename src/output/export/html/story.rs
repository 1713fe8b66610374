//! The page's words and tables, as JSON. `page/data.js` describes its shape.

use serde_json::{Value, json};

use super::columns::Tables;
use super::items::Layout;
use crate::analysis::cause::Cause;
use crate::analysis::findings::finding::Finding;
use crate::analysis::stats::Usage;
use crate::output::export::Subject;
use crate::output::export::subject::{Record, worst_instance};
use crate::output::export::tracks::{Owner, TrackKind};
use crate::output::report::accounts::NOTABLE;
use crate::output::report::crash::Crash;
use crate::output::report::hang::HangText;
use crate::output::report::{DataQuality, Headline, brief, verdict};
use crate::plumbing::units;
use crate::trace::{CallId, Interval, Ns, Severity, Trace};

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
    let of_findings = subject.diagnosis.findings.iter().flat_map(|finding| &finding.causes);
    let mut idling = Cause::ALL.to_vec();
    let is_notable =
        |time: Ns| subject.hang.is_none() && NOTABLE.is_exceeded(time, subject.scope.span_ns());
    idling.retain(|&cause| is_notable(idle[cause as usize]));
    idling.sort_by_key(|&cause| -idle[cause as usize]);
    of_hang.chain(of_findings).copied().chain(idling).collect()
}

fn idle_by_cause(subject: &Subject) -> [Ns; Cause::ALL.len()] {
    let mut totals = [0; Cause::ALL.len()];
    subject.idle.iter().for_each(|slice| totals[slice.cause as usize] += slice.interval.duration());
    totals
}

/// A prediction costs a few bytes for each operation, so a large page has only the best ones.
pub fn has_prediction(layout: &Layout, index: usize, finding: &Finding) -> bool {
    const BEST: usize = 3;
    const LARGE_PAGE: usize = 200_000;
    finding.has_fix() && (index < BEST || layout.items.len() < LARGE_PAGE)
}

fn pair(time: Interval) -> Value {
    json!([time.start, time.end])
}

pub fn tell(
    subject: &Subject,
    layout: &Layout,
    tables: &Tables,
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
            "fix": cause.explanation().fix,
            "idleNs": idle[*cause as usize],
            "isBlamed": blamed.contains(cause),
        })
    });
    let words = subject.findings();
    let findings = subject.diagnosis.findings.iter().enumerate().map(|(index, finding)| {
        let (worst, record) = worst_instance(finding);
        let gain = finding.gain;
        json!({
            "causes": Value::from_iter(finding.causes.iter().map(|&cause| rank(Some(cause)))),
            "gain": finding.has_fix().then(|| json!({
                "ns": gain.shown_ns, "ofNs": gain.of_ns, "unit": words.unit(gain), "spanNs": gain.span_ns,
            })),
            "lostNs": finding.lost_ns,
            "where": Value::from_iter(finding.parts.iter().map(|part| words.place(part))),
            "paragraphs": words.story(finding),
            "worst": pair(worst),
            "item": record.and_then(|record| layout.position(record)),
            "hasPrediction": has_prediction(layout, index, finding),
        })
    });
    let crash = crate::analysis::hang::crash::crash(trace).map(|crash| Crash::new(trace, &crash));
    let hints = subject
        .diagnosis
        .hints
        .iter()
        .enumerate()
        .filter(|_| crash.is_none() && subject.hang.is_none());
    let hints = hints.map(|(index, hint)| {
        let [gain, kind, place] = words.hint_row(hint);
        json!({ "gain": gain, "kind": kind, "where": place, "paragraphs": words.hint_story(index) })
    });
    let steady = &scope.within(brief::steady_window(&subject.analysis, scope));
    let headline = Headline { trace, scope: steady, usage: &Usage::new(trace, steady) }
        .sentence_of(brief::rounds(trace, &subject.diagnosis));
    json!({
        "title": title,
        "madeBy": made_by(trace),
        "verdict": crash.as_ref().map_or_else(|| verdict::sentence(trace, &subject.diagnosis), |it| format!("{} {}", it.summary, it.next)),
        "headline": headline,
        "notices": notices(subject, layout),
        "extent": pair(layout.extent.hull(home)),
        "home": pair(home),
        "spanNs": scope.span_ns(),
        "blind": Value::from_iter(trace.blind.iter().copied().map(pair)),
        "summarised": Value::from_iter(layout.summarised.iter().map(pair)),
        "causes": Value::from_iter(described),
        "findings": if crash.is_some() { json!([]) } else { Value::from_iter(findings) },
        "hints": Value::from_iter(hints),
        "hang": subject.hang.as_ref().map(|hang| tell_hang(subject, layout, hang)),
        "groups": groups(trace, layout),
        "labels": Value::from_iter(labels),
        "reasons": Value::from_iter(reasons),
        "places": Value::from_iter(places),
    })
}

fn tell_hang(subject: &Subject, layout: &Layout, hang: &HangText) -> Value {
    let trace = subject.trace;
    let entry = |call: CallId, relation: &str, what: String, is_inferred: bool| {
        // A step without a relation is the stuck call itself, and not the work that it submitted.
        let work =
            if relation.is_empty() { None } else { layout.position(Record::Unfinished(call)) };
        json!({
            "relation": relation,
            "what": what,
            "isInferred": is_inferred,
            "site": trace.call_site(call),
            "item": work.or(layout.position(Record::Call(call))),
        })
    };
    let chains = hang.chains.iter().filter(|chain| chain.len() > 1).map(|chain| {
        Value::from_iter(chain.iter().map(|step| {
            let what = match step.same_as {
                Some(earlier) => format!("step {}, which closes the circle", earlier + 1),
                None => step.what.clone(),
            };
            entry(step.call, step.relation, what, step.is_inferred)
        }))
    });
    let open_calls = hang.threads.iter().map(|stuck| {
        let calls = [stuck.call].into_iter().chain(stuck.inner.iter().copied());
        let names = Vec::from_iter(calls.map(|call| trace.api(call).name.as_str())).join(" › ");
        let verb = if stuck.is_polling { "has polled" } else { "has been in" };
        let thread = trace.thread_label(trace.calls[stuck.call].thread);
        let what = format!("{thread} {verb} {names} for {}", units::duration(stuck.waited));
        entry(stuck.call, "", what, false)
    });
    let lead = if hang.causes.is_empty() { "Next" } else { "Fix" };
    json!({
        "headline": hang.headline,
        "hasCause": !hang.causes.is_empty(),
        "stall": subject.stall().map(pair),
        "advice": Value::from_iter(hang.fixes.iter().map(|fix| format!("{lead}: {fix}"))),
        "chains": Value::from_iter(chains),
        "openCalls": Value::from_iter(open_calls),
        "doubts": hang.doubts,
    })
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
