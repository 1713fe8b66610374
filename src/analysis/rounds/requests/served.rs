//! The requests that were found, and the time between them.

use super::timer::BatchTimer;
use crate::plumbing::quantile::quantile;
use crate::plumbing::ratio::Ratio;
use crate::trace::{Id, IdVec, Interval, IntervalSet, Ns, Scope, ThreadId, Trace};

/// With fewer, neither their pattern nor their tail can be told.
pub const FEWEST: usize = 20;

/// From a thread's taking it up to its answer.
pub type Request = (ThreadId, Interval);
/// The time between two requests of a thread.
pub type Idle = (ThreadId, Interval);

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
    pub timer: Option<BatchTimer>,
    pub(super) by_thread: IdVec<ThreadId, Vec<Interval>>,
}

impl Requests {
    /// Whether any thread is serving one.
    pub fn any_at(&self, time: Ns) -> bool {
        self.by_thread.ids().any(|thread| self.at(thread, time).is_some())
    }

    pub(super) fn new(
        trace: &Trace,
        scope: &Scope,
        mut all: Vec<Request>,
        annotation: Option<String>,
    ) -> Option<Self> {
        all.retain(|&(_, time)| Ratio::HALF.is_exceeded(scope.clip(time), time.duration()));
        all.sort_by_key(|&(thread, time)| (time, thread));
        let hull = all.iter().map(|&(_, time)| time).reduce(Interval::hull)?;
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
        own.get(own.partition_point(|request| request.end <= time))
            .copied()
            .filter(|request| request.start <= time)
    }

    pub fn percentile(&self, percent: usize) -> Ns {
        quantile(self.all.iter().map(|(_, time)| time.duration()), percent).unwrap_or(0)
    }

    /// The time in which any request was being served.
    pub fn busy(&self) -> IntervalSet {
        IntervalSet::from_sorted(self.all.iter().map(|&(_, time)| time))
    }

    pub fn idle_ns(&self) -> Ns {
        self.hull.duration() - self.busy().length()
    }

    pub(super) fn gaps(&self) -> impl Iterator<Item = Idle> {
        self.by_thread.iter().enumerate().flat_map(|(thread, own)| {
            own.windows(2)
                .map(move |pair| (ThreadId::new(thread), Interval::new(pair[0].end, pair[1].start)))
        })
    }
}
