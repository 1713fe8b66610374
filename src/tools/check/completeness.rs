//! Whether a trace holds enough to be judged.

use crate::trace::{Counter, Ending, Id, Ns, Portion, Scope, Severity, StreamKind, Trace, Work};

/// A capture that starts or stops mid-run always leaves a few records without their partner.
const MAX_UNPAIRED_SHARE: f64 = 0.05;

#[derive(Clone, Copy, Debug)]
pub enum Lack {
    AnyOps,
    OpsInSpan,
    Hung,
    Crashed,
    Unfinished,
    AfterSizeLimit,
    Blind(Ns),
    Lost(Counter, u64),
    OpsOfLaunches(u64),
    CallsOfOps(u64),
}

/// With nothing at all to look at, no rule passes, whatever the user allows.
pub fn emptiness(trace: &Trace, scope: &Scope) -> Option<Lack> {
    let lack = if trace.ops.is_empty() { Lack::AnyOps } else { Lack::OpsInSpan };
    scope.ops(trace).next().is_none().then_some(lack)
}

pub fn losses(trace: &Trace, scope: &Scope) -> Vec<Lack> {
    let mut losses = Vec::from_iter(match &trace.recording {
        _ if trace.is_hung() => Some(Lack::Hung),
        _ if crate::analysis::hang::crash::fatal(trace).is_some() => Some(Lack::Crashed),
        Some(recording) if recording.ending != Ending::Finished => Some(Lack::Unfinished),
        _ => None,
    });
    let mut portions = trace.recording.iter().flat_map(|it| it.portions());
    let ends_earlier = scope.filter.to.zip(trace.ops.last()).is_some_and(|(to, op)| to <= op.end);
    if !ends_earlier && portions.any(|it| it == Portion::UpToSizeLimit) {
        losses.push(Lack::AfterSizeLimit);
    }
    losses.extend(Some(scope.blind_ns(trace)).filter(|&blind| blind > 0).map(Lack::Blind));
    let lost = trace.quality.entries().filter(|(counter, _)| counter.severity() == Severity::Loss);
    losses.extend(lost.map(|(counter, count)| Lack::Lost(counter, count)));

    let is_many = |count: u64, of: usize| count as f64 > MAX_UNPAIRED_SHARE * of as f64;
    let unfinished = trace.quality.count(Counter::LaunchWithoutOp);
    if is_many(unfinished, trace.ops.len()) {
        losses.push(Lack::OpsOfLaunches(unfinished));
    }
    let kinds = Pairing::by_kind(trace, scope);
    let sum = |count: fn(&Pairing) -> usize| kinds.iter().map(count).sum::<usize>();
    let unlaunched = sum(|kind| kind.unlaunched) as u64;
    if is_many(unlaunched, sum(|kind| kind.all))
        || kinds.iter().any(|kind| is_many(kind.lost as u64, kind.all))
    {
        losses.push(Lack::CallsOfOps(unlaunched));
    }
    losses
}

/// A few copies among many kernels can be all that a rule is about, so each kind counts by itself.
#[derive(Clone, Copy, Default)]
struct Pairing {
    all: usize,
    unlaunched: usize,
    /// Of those, the ones that follow recorded calls in their stream, and so are no backlog.
    lost: usize,
}

impl Pairing {
    fn by_kind(trace: &Trace, scope: &Scope) -> [Self; 3] {
        let mut kinds = [Self::default(); 3];
        let mut has_caught_up = vec![false; trace.streams.len()];
        for (_, op) in scope.ops(trace) {
            if trace.streams[op.stream].kind == StreamKind::Migrations {
                continue;
            }
            let kind = &mut kinds[match trace.works[op.work] {
                Work::Kernel(_) | Work::Graph { .. } => 0,
                Work::Copy(_) => 1,
                Work::Memset { .. } => 2,
            }];
            let has_caught_up = &mut has_caught_up[op.stream.index()];
            *has_caught_up |= op.call.is_some();
            kind.all += 1;
            kind.unlaunched += usize::from(op.call.is_none());
            kind.lost += usize::from(op.call.is_none() && *has_caught_up);
        }
        kinds
    }
}
