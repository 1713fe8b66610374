//! Stretches in which a library compiles, tunes or saves. The CUDA calls that it makes meanwhile
//! are part of that work and go with it, so they are no faults of their own.

use super::stacks::StackFacts;
use crate::analysis::evidence::sites::SiteId;
use crate::analysis::libraries::names::{Meaning, RangeName};
use crate::analysis::libraries::signs::Sign;
use crate::analysis::reason::Reason;
use crate::trace::{Call, CallKind, Id, IdVec, Interval, Ns, RangeKind, StackId, ThreadId, Trace};

/// A library that waits for events this often in one operator is timing its kernels.
const TIMING_WAITS: u32 = 2;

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

struct OpenEpisode {
    episode: Episode,
    /// Set if no frame shows that the library tunes, so that only its waits for events can.
    caller: Option<u64>,
    waits: u32,
}

#[derive(Default)]
struct EpisodeFinder {
    found: Vec<Episode>,
    open: Option<OpenEpisode>,
    last_end: Option<Ns>,
}

impl EpisodeFinder {
    fn close(&mut self) {
        let is_sure = |open: &OpenEpisode| open.caller.is_none() || open.waits >= TIMING_WAITS;
        self.found.extend(self.open.take().filter(is_sure).map(|open| open.episode));
    }

    /// A call without a stack belongs to an episode only if it lies between two that do.
    fn follow(&mut self, call: &Call, kind: CallKind, facts: Option<&StackFacts>) {
        let after = self.last_end.replace(call.end).unwrap_or(call.start);
        let Some(facts) = facts else { return };
        let routine = facts
            .routine
            .filter(|(reason, _)| !matches!(reason, Reason::DataLoading | Reason::Mpi));
        let (reason, site, caller) = match routine {
            _ if self.open.as_ref().is_some_and(|open| open.caller == Some(facts.caller)) => {
                (Reason::Autotuning, facts.site, Some(facts.caller))
            }
            Some((reason, site)) => (reason, site, None),
            None if facts.signs.has(Sign::MayTune) => {
                (Reason::Autotuning, facts.site, Some(facts.caller))
            }
            None => return self.close(),
        };
        let key = |open: &OpenEpisode| (open.episode.reason, open.episode.site, open.caller);
        if self.open.as_ref().map(key) != Some((reason, site, caller)) {
            self.close();
        }
        let episode = Episode { calls: call.interval(), after, reason, site, stack: call.stack };
        let open = self.open.get_or_insert(OpenEpisode { episode, caller, waits: 0 });
        open.episode.calls.end = call.end;
        open.waits += u32::from(kind == CallKind::EventSync && facts.signs.has(Sign::MayTune));
    }
}

/// By thread, in order.
pub fn find(trace: &Trace, stacks: &IdVec<StackId, StackFacts>) -> IdVec<ThreadId, Vec<Episode>> {
    let mut finders = Vec::from_iter(trace.threads.iter().map(|_| EpisodeFinder::default()));
    let is_telling = |facts: &StackFacts| facts.routine.is_some() || facts.signs.has(Sign::MayTune);
    if stacks.iter().any(is_telling) {
        for call in trace.calls.iter().filter(|call| !call.is_nested) {
            let facts = call.stack.map(|stack| &stacks[stack]);
            finders[call.thread.index()].follow(call, trace.apis[call.api].kind, facts);
        }
    }
    finders.iter_mut().for_each(EpisodeFinder::close);
    let mut episodes: IdVec<ThreadId, _> = finders.into_iter().map(|finder| finder.found).collect();
    add_tuning_operators(trace, stacks, &mut episodes);
    episodes
}

/// A framework's own traces have no native stacks, but they name the operator.
fn add_tuning_operators(
    trace: &Trace,
    stacks: &IdVec<StackId, StackFacts>,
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
        if let Some(&Call { stack, .. }) = waits.nth(TIMING_WAITS as usize - 1)
            && known.get(at).is_none_or(|other| other.after >= calls.end)
        {
            let (site, reason) = (stack.and_then(|stack| stacks[stack].site), Reason::Autotuning);
            known.insert(at, Episode { calls, after: calls.start, reason, site, stack });
        }
    }
}
