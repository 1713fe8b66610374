//! Stretches in which a library compiles, tunes or saves. The CUDA calls that it makes meanwhile
//! are part of that work and go with it, so they are no faults of their own.

use super::reading::Reading;
use crate::analysis::evidence::sites::SiteId;
use crate::analysis::libraries::names::{Meaning, RangeName};
use crate::analysis::libraries::signs::Sign;
use crate::analysis::reason::Reason;
use crate::trace::{Call, CallKind, Id, IdVec, Interval, Ns, RangeKind, StackId, ThreadId, Trace};

/// A library that waits for events this often in one operator is timing its kernels.
const TIMING_ROUNDS: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Episode {
    /// From the start of its first call to the end of its last.
    pub calls: Interval,
    /// The end of the call before. What lies between is its own, unless a sample says otherwise.
    pub after: Ns,
    pub reason: Reason,
    pub site: Option<SiteId>,
    pub stack: Option<StackId>,
}

struct Candidate {
    episode: Episode,
    /// Set while only timing rounds can show that the library tunes.
    visit: Option<u64>,
    rounds: u32,
}

#[derive(Default)]
struct Finder {
    found: Vec<Episode>,
    open: Option<Candidate>,
    last_end: Option<Ns>,
}

impl Finder {
    fn close(&mut self) {
        let is_sure = |it: &Candidate| it.visit.is_none() || it.rounds >= TIMING_ROUNDS;
        self.found.extend(self.open.take().filter(is_sure).map(|it| it.episode));
    }

    /// A call without a stack belongs to an episode only if it lies between two that do.
    fn follow(&mut self, call: &Call, kind: CallKind, reading: Option<&Reading>) {
        let after = self.last_end.replace(call.end).unwrap_or(call.start);
        let Some(reading) = reading else { return };
        let routine = reading
            .routine
            .filter(|(reason, _)| !matches!(reason, Reason::DataLoading | Reason::Mpi));
        let (reason, site, visit) = match routine {
            _ if self.open.as_ref().is_some_and(|open| open.visit == Some(reading.visit)) => {
                (Reason::Autotuning, reading.site, Some(reading.visit))
            }
            Some((reason, site)) => (reason, site, None),
            None if reading.signs.has(Sign::MayTune) => {
                (Reason::Autotuning, reading.site, Some(reading.visit))
            }
            None => return self.close(),
        };
        let is_same = |it: &Candidate| (it.episode.reason, it.episode.site, it.visit);
        if self.open.as_ref().map(is_same) != Some((reason, site, visit)) {
            self.close();
        }
        let episode = Episode { calls: call.interval(), after, reason, site, stack: call.stack };
        let open = self.open.get_or_insert(Candidate { episode, visit, rounds: 0 });
        open.episode.calls.end = call.end;
        open.rounds += u32::from(kind == CallKind::EventSync && reading.signs.has(Sign::MayTune));
    }
}

/// By thread, in order.
pub fn find(trace: &Trace, readings: &IdVec<StackId, Reading>) -> IdVec<ThreadId, Vec<Episode>> {
    let mut finders = Vec::from_iter(trace.threads.iter().map(|_| Finder::default()));
    let is_telling = |it: &Reading| it.routine.is_some() || it.signs.has(Sign::MayTune);
    if readings.iter().any(is_telling) {
        for call in trace.calls.iter().filter(|call| !call.is_nested) {
            let reading = call.stack.map(|stack| &readings[stack]);
            finders[call.thread.index()].follow(call, trace.apis[call.api].kind, reading);
        }
    }
    finders.iter_mut().for_each(Finder::close);
    let mut episodes: IdVec<ThreadId, _> = finders.into_iter().map(|it| it.found).collect();
    add_tuning_operators(trace, readings, &mut episodes);
    episodes
}

/// PyTorch's own traces have no native stacks, but they name the operator.
fn add_tuning_operators(
    trace: &Trace,
    readings: &IdVec<StackId, Reading>,
    episodes: &mut IdVec<ThreadId, Vec<Episode>>,
) {
    let may_tune = Vec::from_iter(trace.texts.iter().map(|name| RangeName::MayTune.is_in(name)));
    let operators = trace.ranges.iter().filter(|range| range.kind == RangeKind::Operator);
    for range in operators.filter(|range| may_tune[range.name.index()]) {
        let later = trace.calls_from(range.start);
        let inside = later.iter().take_while(|call| call.start < range.end);
        let mut waits = inside.filter(|call| {
            call.thread == range.thread && trace.apis[call.api].kind == CallKind::EventSync
        });
        let (calls, known) = (Interval::new(range.start, range.end), &mut episodes[range.thread]);
        let at = known.partition_point(|other| other.calls.end <= calls.start);
        if let Some(&Call { stack, .. }) = waits.nth(TIMING_ROUNDS as usize - 1)
            && known.get(at).is_none_or(|other| other.after >= calls.end)
        {
            let (site, reason) = (stack.and_then(|it| readings[it].site), Reason::Autotuning);
            known.insert(at, Episode { calls, after: calls.start, reason, site, stack });
        }
    }
}
