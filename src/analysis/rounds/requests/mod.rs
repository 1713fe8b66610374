//! The requests of a program that waits for its work to arrive. docs/model.md explains the rules.

mod bursts;
mod evidence;
mod timer;

use super::annotations::{self, Series};
use crate::analysis::libraries::signs::{Reader, Sign, Signs};
use crate::trace::{Id, IdVec, Interval, IntervalSet, Ns, Scope, ThreadId, Trace};

/// With fewer, neither their pattern nor their tail can be told.
const FEWEST: usize = 20;
/// So many annotations, of those that take most time, are tried as requests.
const TRIED: usize = 4;

/// From a thread's taking it up to its answer.
pub type Request = (ThreadId, Interval);
/// The time between two requests of a thread.
type Gap = (ThreadId, Interval);

#[derive(Clone, Debug)]
pub struct Requests {
    /// By start.
    pub all: Vec<Request>,
    pub hull: Interval,
    /// The annotation that marks them, if one does.
    pub annotation: Option<String>,
    /// Evidence or the user says that the threads wait for work from outside. Only then is the time
    /// between requests no loss.
    pub come_from_outside: bool,
    /// A batcher's, which is part of each request.
    pub timer: Option<timer::Timer>,
    by_thread: IdVec<ThreadId, Vec<Interval>>,
}

impl Requests {
    pub(super) fn named(trace: &Trace, scope: &Scope, name: &str) -> Option<Self> {
        let series = Some(annotations::named(trace, scope, name)).filter(|it| it.len() > 1)?;
        Some(Self {
            come_from_outside: true,
            ..Self::new(trace, scope, series, Some(name.into()))?
        })
    }

    /// A server is one in a window too, however few requests that has.
    pub(super) fn find(trace: &Trace, scope: &Scope) -> Option<Self> {
        let found = Self::judged(trace, &scope.at_any_time(trace))?;
        let Self { all, annotation, come_from_outside, timer, .. } = found;
        Some(Self { come_from_outside, timer, ..Self::new(trace, scope, all, annotation)? })
    }

    fn judged(trace: &Trace, scope: &Scope) -> Option<Self> {
        let mut reader = Reader::new(trace);
        let signs: IdVec<_, Signs> = trace.stacks.iter().map(|stack| reader.of(stack)).collect();
        let may_listen = signs.iter().any(|it| it.has(Sign::Socket) || it.has(Sign::Server));
        if !may_listen && trace.threads.len() < 2 {
            return None;
        }
        let mut annotated = Vec::from_iter(annotations::all(trace, scope));
        annotated.retain(|(_, series)| series.len() >= FEWEST);
        annotated.sort_by_cached_key(|(_, all)| -all.iter().map(|it| it.1.duration()).sum::<Ns>());
        let annotated =
            annotated.into_iter().take(TRIED).map(|(name, series)| (series, Some(name)));
        let unmarked = std::iter::once_with(|| (bursts::find(trace, scope), None));
        let mut candidates = annotated.chain(unmarked).filter(|(series, _)| series.len() >= FEWEST);
        candidates.find_map(|(series, name)| {
            evidence::judge(trace, scope, &signs, Self::new(trace, scope, series, name)?)
        })
    }

    fn new(
        trace: &Trace,
        scope: &Scope,
        mut all: Series,
        annotation: Option<String>,
    ) -> Option<Self> {
        all.retain(|&(_, time)| 2 * scope.clip(time) > time.duration());
        all.sort_by_key(|&(thread, time)| (time, thread));
        let hull = all.iter().map(|it| it.1).reduce(Interval::hull)?;
        let mut by_thread = IdVec::from(vec![Vec::new(); trace.threads.len()]);
        all.iter().for_each(|&(thread, time)| by_thread[thread].push(time));
        Some(Self { all, hull, annotation, come_from_outside: false, timer: None, by_thread })
    }

    pub fn serves(&self, thread: ThreadId) -> bool {
        !self.by_thread[thread].is_empty()
    }

    /// The request that a thread has in hand at this time.
    pub fn at(&self, thread: ThreadId, time: Ns) -> Option<Interval> {
        let own = &self.by_thread[thread];
        own.get(own.partition_point(|it| it.end <= time)).copied().filter(|it| it.start <= time)
    }

    pub fn percentile(&self, percent: usize) -> Ns {
        crate::plumbing::quantile::quantile(self.all.iter().map(|it| it.1.duration()), percent)
            .unwrap_or(0)
    }

    /// The time in which any request was being served.
    pub fn busy(&self) -> IntervalSet {
        IntervalSet::from_sorted(self.all.iter().map(|it| it.1))
    }

    pub fn idle_ns(&self) -> Ns {
        self.hull.duration() - self.busy().length()
    }

    fn gaps(&self) -> impl Iterator<Item = Gap> {
        self.by_thread.iter().enumerate().flat_map(|(thread, own)| {
            own.windows(2)
                .map(move |it| (ThreadId::new(thread), Interval::new(it[0].end, it[1].start)))
        })
    }
}
