//! Whether a trace holds enough to be judged.

use crate::trace::{Counter, Ending, Scope, Severity, StreamKind, Trace};
use crate::units;

/// A capture that starts or stops mid-run always leaves a few records without their partner.
const MAX_UNPAIRED_SHARE: f64 = 0.05;

/// With nothing at all to look at, no rule passes, whatever the user allows.
pub fn emptiness(trace: &Trace, scope: &Scope) -> Option<&'static str> {
    match scope.ops(trace).next() {
        None if trace.ops.is_empty() => Some("it has no GPU records"),
        None => Some("no GPU operation lies in the span"),
        Some(_) => None,
    }
}

/// What is missing, if anything, in clauses about the trace.
pub fn losses(trace: &Trace, scope: &Scope) -> Option<String> {
    let mut losses = Vec::new();
    match &trace.recording {
        Some(recording) if recording.stall.is_some() => losses.push("the run hung".into()),
        Some(recording) if recording.ending != Ending::Finished => {
            losses.push("the run did not finish".into());
        }
        _ => {}
    }
    let blind = scope.blind_ns(trace);
    if blind > 0 {
        losses.push(format!("GPU records are missing for {}", units::duration(blind)));
    }
    let lost = trace.quality.entries().filter(|(counter, _)| counter.severity() == Severity::Loss);
    losses.extend(
        lost.map(|(counter, count)| format!("{}: {count}", counter.name().replace('_', " "))),
    );

    let is_many = |count: u64, of: usize| count as f64 > MAX_UNPAIRED_SHARE * of as f64;
    let unfinished = trace.quality.count(Counter::LaunchWithoutOp);
    if is_many(unfinished, trace.ops.len()) {
        losses.push(format!("no GPU record exists for {}", units::count(unfinished, "launch")));
    }
    let ops =
        scope.ops(trace).filter(|(_, op)| trace.streams[op.stream].kind != StreamKind::Migrations);
    let (all, unlaunched) = ops.fold((0, 0), |(all, unlaunched), (_, op)| {
        (all + 1, unlaunched + u64::from(op.call.is_none()))
    });
    if is_many(unlaunched, all) {
        losses.push(format!("no call is recorded for {}", units::count(unlaunched, "operation")));
    }
    (!losses.is_empty()).then(|| losses.join("; "))
}
