//! What the page says of a run that hung or crashed.

use serde_json::{Value, json};

use super::items::Layout;
use crate::output::export::Subject;
use crate::output::export::subject::Record;
use crate::output::report::hang::results::Fault;
use crate::output::report::hang::{HangText, silence};
use crate::plumbing::units;
use crate::trace::CallId;

/// `null` unless it crashed.
pub fn crash(subject: &Subject, layout: &Layout) -> Value {
    let Subject { crash, fatal, faults, .. } = subject;
    let earlier = faults.iter().filter(|fault| Some(fault.call) != *fatal);
    let earlier = Vec::from_iter(earlier.map(|fault| Fault::new(subject.trace, fault)));
    let item = fatal.and_then(|call| layout.position(Record::Call(call)));
    let shown = crash.as_ref().filter(|_| !subject.is_timed);
    shown.map_or(Value::Null, |crash| json!({ "error": crash, "earlier": earlier, "item": item }))
}

pub fn hang(subject: &Subject, layout: &Layout, hang: &HangText) -> Value {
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
    let silence = trace.silence();
    let stacks = silence.map(silence::stacks).unwrap_or_default();
    let lead = if hang.causes.is_empty() { "Next" } else { "Fix" };
    json!({
        "headline": hang.headline,
        "hasCause": !hang.causes.is_empty(),
        "stall": subject.stall().map(|time| [time.start, time.end]),
        "advice": Value::from_iter(hang.fixes.iter().map(|fix| format!("{lead}: {fix}"))),
        "chains": Value::from_iter(chains),
        "openCalls": Value::from_iter(open_calls),
        "stacks": Value::from_iter(stacks.iter().map(|(title, frames)| json!({ "title": title, "frames": frames }))),
        "doubts": Value::from_iter(hang.doubts.iter().cloned().chain(silence.and_then(silence::lock_circle))),
    })
}
