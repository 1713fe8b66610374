//! A trace with its analysis, in the terms that the exports need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use crate::analysis::Analysis;
use crate::analysis::attribution::idle::IdleSlice;
use crate::analysis::attribution::links::{LastWait, Links};
use crate::analysis::attribution::paths;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::blame::Blame;
use crate::analysis::findings::diagnosis::Diagnosis;
use crate::analysis::findings::finding::Finding;
use crate::analysis::graph::{self, Dependency};
use crate::analysis::hang::Fault;
use crate::analysis::rounds::Rounds;
use crate::analysis::stats::{self, Gap};
use crate::output::report::crash::Crash;
use crate::output::report::findings::Findings;
use crate::output::report::hang::{Failures, HangText};
use crate::trace::{CallId, Frame, IdVec, Interval, Ns, OpId, Scope, StackId, StreamId, Trace};

pub struct Subject<'a> {
    pub trace: &'a Trace,
    /// What is drawn: a hung run's final stall too.
    pub scope: Scope,
    pub analysis: Analysis<'a>,
    pub diagnosis: Diagnosis,
    pub hang: Option<HangText>,
    /// The work that a hang is about, by its call: its stream, and since when it can have been due.
    pub unfinished: BTreeMap<CallId, (StreamId, Interval)>,
    /// In order. Empty if there is neither a loop nor any set-up.
    pub phases: Vec<(Phase, Interval)>,
    /// For each step or request, in order.
    pub are_slow: Vec<bool>,
    pub crash: Option<Crash>,
    /// The call that returned a crash's error.
    pub fatal: Option<CallId>,
    pub faults: Vec<Fault>,
    /// A report on this run would give findings, and not only its hang or its crash.
    pub is_timed: bool,
    /// By GPU, then by time.
    pub idle: Vec<IdleSlice>,
    /// Where an operation's stream ran dry before it: after which one, and the gap's main cause.
    gaps: IdVec<OpId, Option<(OpId, Cause)>>,
    /// Not every export shows these.
    links: OnceLock<Links>,
    /// Only the page asks for `blame`.
    is_for_page: bool,
}

/// Anything that a timeline shows. Ranges, overheads, idle slices and phases go by their position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Record {
    Op(OpId),
    Call(CallId),
    /// What this call submitted, which had not ended when the run hung.
    Unfinished(CallId),
    Range(u32),
    Overhead(u32),
    Idle(u32),
    Phase(u32),
}

impl Record {
    pub fn time(self, subject: &Subject) -> Interval {
        let trace = subject.trace;
        match self {
            Self::Op(op) => trace.ops[op].interval(),
            Self::Call(call) => trace.calls[call].interval(),
            Self::Unfinished(call) => subject.unfinished[&call].1,
            Self::Range(at) => {
                let range = &trace.ranges[at as usize];
                Interval::new(range.start, range.end)
            }
            Self::Overhead(at) => {
                let overhead = &trace.overheads[at as usize];
                Interval::new(overhead.start, overhead.end)
            }
            Self::Idle(at) => subject.idle[at as usize].interval,
            Self::Phase(at) => subject.phases[at as usize].1,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    StartUp,
    /// From one.
    Step(u32),
    Request(u32),
}

pub struct Wait {
    pub awaited: Record,
    pub reason: WaitReason,
    is_for_submission: bool,
}

impl Wait {
    fn new(link: LastWait, is_of_call: bool) -> Option<Self> {
        let awaited = match link.from {
            graph::RecordId::Op(op) => Record::Op(op),
            graph::RecordId::Call(call) => Record::Call(call),
            _ => return None,
        };
        let reason = WaitReason {
            dependency: link.kind,
            cause: link.cause,
            is_inferred: link.is_inferred,
            holds_end: is_of_call && !matches!(link.kind, Dependency::Pause | Dependency::Handoff),
        };
        Some(Self { awaited, reason, is_for_submission: link.is_for_submission })
    }
}

/// Why a record came no sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WaitReason {
    pub dependency: Dependency,
    pub cause: Option<Cause>,
    pub is_inferred: bool,
    /// It was the record's end that waited, as in a call that blocks, and not its start.
    pub holds_end: bool,
}

/// Where in the user's code a record comes from. A launch whose stack was not sampled has only
/// the site of the launch that it repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CodeLocation {
    pub site: Option<Frame>,
    pub stack: Option<StackId>,
}

impl<'a> Subject<'a> {
    pub fn new(trace: &'a Trace, scope: &'a Scope) -> Self {
        let analysis = Analysis::new(trace, scope);
        let mut idle = analysis.idle();
        let (diagnosis, gaps) = rayon::join(|| analysis.diagnosis(), || stream_gaps(&analysis));
        let failures = Failures::new(trace);
        let is_timed = failures.verdict(scope).is_none();
        let Failures { hang, crash, fatal, faults, .. } = failures;
        let are_slow = paths::are_slow(analysis.rounds(), scope);
        let phases = phases(analysis.rounds(), scope);
        // The analysis sees only work that ran, so a final stall is the hang's to explain.
        let root = hang.as_ref().and_then(|hang| hang.causes.first().copied());
        for device in BTreeSet::from_iter(scope.ops(trace).map(|(op, _)| trace.device_of(op))) {
            let slice = |(interval, cause)| IdleSlice { device, interval, blame: Blame::of(cause) };
            idle.extend(scope.stalled.iter().filter_map(|time| Some((time, root?))).map(slice));
        }
        idle.sort_by_key(|slice| slice.device);
        let (scope, unfinished) = (scope.with_stall(), unfinished(trace, hang.as_ref()));
        Self {
            trace,
            scope,
            analysis,
            diagnosis,
            hang,
            unfinished,
            phases,
            are_slow,
            crash,
            fatal,
            faults,
            is_timed,
            idle,
            gaps,
            links: OnceLock::new(),
            is_for_page: false,
        }
    }

    pub fn for_page(trace: &'a Trace, scope: &'a Scope) -> Self {
        Self { is_for_page: true, ..Self::new(trace, scope) }
    }

    /// A silence outside CUDA begins where the records end.
    pub fn stall(&self) -> Option<Interval> {
        let end =
            self.trace.calls.last().map_or(0, |call| call.end).max(self.scope.span.hull().end);
        let silence = self.trace.silence().filter(|silence| silence.is_hang);
        let silent = silence.map(|it| Interval::new(end, end + it.duration.clamp(0, 1 << 60)));
        self.trace.stall().map(|stall| Interval::new(stall.since, stall.until)).or(silent)
    }

    /// The findings in the report's words.
    pub fn findings(&self) -> Findings<'_> {
        let span_ns = self.analysis.scope().span_ns();
        Findings { trace: self.trace, span_ns, diagnosis: &self.diagnosis, told: 0 }
    }

    fn links(&self) -> &Links {
        self.links.get_or_init(|| self.analysis.links(self.is_for_page))
    }

    /// The one thing that the record waited for last.
    pub fn wait(&self, record: Record) -> Option<Wait> {
        match record {
            Record::Op(op) => Wait::new(self.links().ops[op]?, false),
            Record::Call(call) => {
                Wait::new(self.links().calls[call]?, true).map(|it| self.as_in_idle_row(it, call))
            }
            _ => None,
        }
    }

    /// The host's pause after a wait is that wait's fault, as the GPU's idle time says.
    fn as_in_idle_row(&self, mut wait: Wait, call: CallId) -> Wait {
        if wait.reason.cause == Some(Cause::HostWork) {
            let idle = self.idle_before(&wait, call);
            wait.reason.cause = idle.map(|idle| idle.blame.cause).or(wait.reason.cause);
        }
        wait
    }

    fn idle_before(&self, wait: &Wait, call: CallId) -> Option<&IdleSlice> {
        self.idle_at(wait.awaited.time(self).end.midpoint(self.trace.calls[call].start))
    }

    fn idle_at(&self, time: Ns) -> Option<&IdleSlice> {
        self.trace.devices.ids().find_map(|device| {
            let at = self
                .idle
                .partition_point(|idle| (idle.device, idle.interval.end) <= (device, time));
            self.idle.get(at).filter(|idle| idle.device == device && idle.interval.start <= time)
        })
    }

    /// Why a record is there, is so long or came so late, and a moment at which that time was lost.
    pub fn blame(&self, record: Record) -> Option<(Blame, Ns)> {
        let own = |record| self.links().blames.get(&record).copied();
        let time = record.time(self);
        match record {
            Record::Idle(at) => Some((self.idle[at as usize].blame, time.start.midpoint(time.end))),
            Record::Call(call) => {
                let blame = own(graph::RecordId::Call(call))?;
                let is_pause = blame.cause == Cause::HostWork && self.cost_of(call).is_none();
                let idle = self
                    .wait(record)
                    .filter(|_| is_pause)
                    .and_then(|wait| self.idle_before(&wait, call));
                Some((idle.map_or(blame, |idle| idle.blame), time.start))
            }
            Record::Op(op) => {
                let own = own(graph::RecordId::Op(op));
                let Some((gap, cause)) = self.gap_before(op) else {
                    return Some((own?, time.start));
                };
                let middle = gap.start.midpoint(gap.end);
                let mut known = own.into_iter().chain(self.idle_at(middle).map(|idle| idle.blame));
                Some((known.find(|blame| blame.cause == cause).unwrap_or(Blame::of(cause)), middle))
            }
            _ => None,
        }
    }

    /// The findings, unless the run's hang or crash takes their place.
    pub fn advised(&self) -> &[Finding] {
        if self.is_timed { &self.diagnosis.findings } else { &[] }
    }

    /// What a long call that waits for nothing loses its time to.
    pub fn cost_of(&self, call: CallId) -> Option<Cause> {
        self.links().costs[call]
    }

    /// A call can submit work and then block on it. Where a wait is only for the submission, this
    /// is what the submission waited for.
    pub fn wait_of_submission(&self, wait: &Wait) -> Option<Wait> {
        let (Record::Call(call), true) = (wait.awaited, wait.is_for_submission) else {
            return None;
        };
        Wait::new(*self.links().submissions.get(&call)?, false)
    }

    /// The gap in the operation's stream just before it, with its main cause.
    pub fn gap_before(&self, op: OpId) -> Option<(Interval, Cause)> {
        let (before, cause) = self.gaps[op]?;
        Some((Interval::new(self.trace.ops[before].end, self.trace.ops[op].start), cause))
    }

    pub fn place(&self, record: Record) -> Option<CodeLocation> {
        let call = match record {
            Record::Op(op) => self.trace.ops[op].call?,
            Record::Call(call) | Record::Unfinished(call) => call,
            _ => return None,
        };
        let (site, stack) = (self.analysis.site(call).copied(), self.trace.calls[call].stack);
        (site.is_some() || stack.is_some()).then_some(CodeLocation { site, stack })
    }

    /// The moments around which a summary keeps every record; never none.
    pub fn moments_of_interest(&self) -> Vec<Ns> {
        let worst = self.diagnosis.findings.iter().map(|finding| worst_instance(finding).0);
        let steps = self.hang.iter().flat_map(|hang| hang.chains.iter().flatten());
        let mut moments = Vec::from_iter(worst.flat_map(|time| [time.start, time.end]));
        moments.extend(steps.map(|step| self.trace.calls[step.call].start));
        moments.extend(self.fatal.map(|call| self.trace.calls[call].start));
        if moments.is_empty() {
            let span = self.scope.span.hull();
            moments.push(span.start + span.duration() / 2);
        }
        moments
    }
}

/// When it was, and the operation that was held up or else the call to blame.
pub fn worst_instance(finding: &Finding) -> (Interval, Option<Record>) {
    finding.parts.first().map_or_else(Default::default, |part| {
        let instance = &part.instance;
        (instance.interval, instance.op.map(Record::Op).or(instance.call.map(Record::Call)))
    })
}

fn unfinished(trace: &Trace, hang: Option<&HangText>) -> BTreeMap<CallId, (StreamId, Interval)> {
    let Some((hang, stall)) = hang.zip(trace.stall()) else { return BTreeMap::new() };
    let in_chains = hang.chains.iter().flat_map(|chain| chain.iter().skip(1)).map(|step| step.call);
    let place = |id: CallId| {
        let call = Some(&trace.calls[id]).filter(|it| !it.is_open)?;
        let before =
            trace.ops.iter().rfind(|op| Some(op.stream) == call.stream).map_or(0, |op| op.end);
        let start = call.end.max(before);
        Some((id, (call.stream?, Interval::new(start, stall.until.max(start)))))
    };
    hang.streams.iter().map(|it| it.oldest).chain(in_chains).filter_map(place).collect()
}

fn phases(
    Rounds { steady, steps, requests, .. }: &Rounds,
    scope: &Scope,
) -> Vec<(Phase, Interval)> {
    let start_up = Interval::new(scope.span.hull().start, steady.start);
    let mut phases =
        if start_up.duration() > 0 { vec![(Phase::StartUp, start_up)] } else { Vec::new() };
    phases.extend(steps.iter().flat_map(|steps| (1..).map(Phase::Step).zip(steps.iter())));
    let served = requests.iter().flat_map(|requests| &requests.all).map(|&(_, time)| time);
    phases.extend((1..).map(Phase::Request).zip(served));
    phases.sort_by_key(|(_, time)| time.start);
    phases
}

/// A gap that is cut by missing records or by a hole in the span has no one cause.
fn stream_gaps(analysis: &Analysis) -> IdVec<OpId, Option<(OpId, Cause)>> {
    let (trace, scope) = (analysis.trace(), analysis.scope());
    let is_whole = |gap: &Gap| {
        let between = |(before, after): (OpId, OpId)| {
            Interval::new(trace.ops[before].end, trace.ops[after].start)
        };
        gap.before.zip(gap.after).map(between) == Some(gap.time)
    };
    let gaps =
        Vec::from_iter(stats::gaps(trace, scope, &scope.observed(trace), true).filter(is_whole));
    let mut found = IdVec::from(vec![None; trace.ops.len()]);
    for (gap, cause) in gaps.iter().zip(analysis.gap_causes(&gaps)) {
        if let Some(after) = gap.after {
            found[after] = gap.before.zip(cause);
        }
    }
    found
}
