//! What a thread was doing while it made no CUDA call, from samples, stacks and annotations.

mod batching;
mod episodes;
mod live_threads;
mod stacks;

use episodes::Episode;
use live_threads::LiveThreads;
use stacks::StackFacts;

use super::activity::{HostTask, ThreadActivity};
use super::loss::{Pause, is_most};
use super::sites::{SiteId, Sites};
use crate::analysis::graph::{Graph, NEARBY};
use crate::analysis::libraries::names::{Meaning, RangeName};
use crate::analysis::libraries::signs::{Sign, Signs};
use crate::analysis::reason::Reason;
use crate::analysis::rounds::Requests;
use crate::trace::{
    CallId, Direction, Id, IdVec, Interval, IntervalSet, MICROSECOND, MILLISECOND, Ns, ProcessId,
    RangeKind, Sample, StackId, ThreadId, ThreadState, Trace,
};

/// A framework gets from one operator to the next in less than this.
const BETWEEN_OPERATORS: Ns = MILLISECOND;
/// Without samples to confirm it, a pause is taken for that only if it is shorter still.
const SURELY_BETWEEN_OPERATORS: Ns = 500 * MICROSECOND;
/// How far past a pause to look for the operation that it prepared.
const CALLS_AHEAD: usize = 32;

pub struct Host<'t> {
    trace: &'t Trace,
    pub readings: IdVec<StackId, StackFacts>,
    episodes: IdVec<ThreadId, Vec<Episode>>,
    /// The annotations that say what a thread does.
    annotated: IdVec<ThreadId, Vec<(Interval, ThreadActivity)>>,
    /// What is known to the nanosecond, without samples: MPI calls and a batcher's timer.
    exact: IdVec<ThreadId, Vec<(Interval, ThreadActivity)>>,
    live_threads: LiveThreads,
    /// When any thread collects garbage, which holds the GIL throughout.
    collections: IdVec<ProcessId, IntervalSet>,
}

impl<'t> Host<'t> {
    pub fn new(trace: &'t Trace, sites: &mut Sites, requests: Option<&Requests>) -> Self {
        let readings = stacks::read_all(trace, sites);
        let episodes = episodes::find(trace, &readings);
        let is_own =
            |sample: &Sample| sample.stack.is_some_and(|stack| readings[stack].site.is_some());
        let live_threads = LiveThreads::new(trace, is_own);
        let collections = trace.processes.ids().map(|process| {
            let collects = |sample: &&Sample| {
                sample.state == ThreadState::Collecting
                    && trace.threads[sample.thread].process == process
            };
            IntervalSet::from_iter(trace.samples.iter().filter(collects).map(Sample::interval))
        });
        let collections = collections.collect();
        let mut exact: IdVec<ThreadId, _> = vec![Vec::new(); trace.threads.len()].into();
        for call in trace.exchanges.iter().filter(|call| call.is_on_host()) {
            let site = call.stack.and_then(|stack| sites.of_stack(stack));
            let task = HostTask { reason: Some(Reason::Mpi), place: site };
            exact[call.thread].push((
                call.interval(),
                ThreadActivity { task, site, ..ThreadActivity::default() },
            ));
        }
        for (thread, time, activity) in
            requests.iter().flat_map(|requests| batching::timers(trace, &readings, requests))
        {
            let own = &mut exact[thread];
            own.insert(
                own.partition_point(|(other, _): &(Interval, _)| other.start < time.start),
                (time, activity),
            );
        }
        Self {
            trace,
            readings,
            episodes,
            annotated: loader_ranges(trace),
            exact,
            live_threads,
            collections,
        }
    }

    /// The work of a library that a call at this time is part of.
    pub fn episode_at(&self, thread: ThreadId, time: Ns) -> Option<ThreadActivity> {
        let episodes = &self.episodes[thread];
        let episode =
            episodes.get(episodes.partition_point(|episode| episode.calls.end <= time))?;
        (episode.calls.start <= time).then(|| self.activity_of(episode))
    }

    pub fn signs(&self, stack: Option<StackId>) -> Signs {
        self.facts(stack).signs
    }

    /// Whether annotations show a data loader.
    pub fn has_annotated_loader(&self) -> bool {
        self.annotated.iter().any(|ranges| !ranges.is_empty())
    }

    pub fn starved_time(&self, thread: ThreadId, time: Interval) -> Ns {
        self.trace.time_in_state(thread, time, |state| state == ThreadState::Starved)
    }

    /// Divides a pause among what was done in it. A framework's time between two operators is left
    /// out, since that is part of launching.
    pub fn divide(&self, graph: &Graph, pause: &Pause, mut visit: impl FnMut(ThreadActivity, Ns)) {
        let (calls, Interval { mut start, end }) = (&self.exact[pause.thread], pause.interval);
        let later = &calls[calls.partition_point(|(call, _)| call.end <= start)..];
        for (call, activity) in later.iter().take_while(|(call, _)| call.start < end) {
            let inside = call.intersection(Interval::new(start, end));
            let before = Pause { interval: Interval::new(start, inside.start), ..*pause };
            self.divide_sampled(graph, &before, &mut visit);
            visit(*activity, inside.duration());
            start = inside.end;
        }
        self.divide_sampled(
            graph,
            &Pause { interval: Interval::new(start, end), ..*pause },
            &mut visit,
        );
    }

    fn divide_sampled(
        &self,
        graph: &Graph,
        pause: &Pause,
        mut visit: impl FnMut(ThreadActivity, Ns),
    ) {
        let mut unseen = pause.interval.duration();
        let samples = self.trace.samples_during(pause.thread, pause.interval);
        for (at, sample) in samples.iter().enumerate() {
            let time = sample.interval().intersection(pause.interval);
            unseen -= time.duration();
            // A sample from outside the pause gives way to its neighbour inside.
            let inward = if at == 0 { samples.get(1) } else { samples.get(at - 1) };
            let sample = match inward {
                Some(inward)
                    if inward.lies_in(pause.interval) && is_from_outside(sample, pause) =>
                {
                    inward
                }
                _ => sample,
            };
            let is_idle = sample.state == ThreadState::Waiting && self.waits_for_program(sample);
            if is_idle && self.annotation(pause.thread, time).is_none() {
                self.divide_others(graph, pause, time, &mut visit);
            } else if let Some(activity) = self.activity(graph, pause, sample, time) {
                visit(activity, time.duration());
            }
        }
        for (range, activity) in self.annotations_during(pause.thread, pause.interval) {
            let inside = range.intersection(pause.interval);
            let sampled = self.trace.time_in_state(pause.thread, inside, |_| true);
            let time = (inside.duration() - sampled).min(unseen);
            if time > 0 {
                visit(*activity, time);
                unseen -= time;
            }
        }
        if unseen > 0 {
            let known = self.episode_during(pause.thread, pause.interval);
            if known.is_some() || !self.looks_like_dispatch(pause) {
                visit(known.unwrap_or_default(), unseen);
            }
        }
    }

    /// With no sample to say otherwise, a short pause under a framework is its time between two
    /// operators, unless one of the program's own ranges fills most of it.
    fn looks_like_dispatch(&self, &Pause { thread, interval }: &Pause) -> bool {
        let ranges = &self.trace.ranges;
        let later = &ranges[ranges.partition_point(|range| range.start < interval.start)..];
        let mut inside = later.iter().take(NEARBY).take_while(|range| range.start < interval.end);
        self.trace.has_framework()
            && interval.duration() < SURELY_BETWEEN_OPERATORS
            && !inside.any(|range| {
                (range.thread, range.kind) == (thread, RangeKind::Annotation)
                    && range.end <= interval.end
                    && is_most(range.end - range.start, interval.duration())
            })
    }

    /// A library's worker sleeps until the program has work for it, and the caller of a backward
    /// pass until the worker is done.
    fn waits_for_program(&self, sample: &Sample) -> bool {
        let facts = self.facts(sample.stack);
        facts.routine.is_none() && (facts.site.is_none() || facts.signs.has(Sign::Backward))
    }

    /// While the thread only waits for the program, the time goes to what another thread does.
    fn divide_others(
        &self,
        graph: &Graph,
        pause: &Pause,
        time: Interval,
        visit: &mut impl FnMut(ThreadActivity, Ns),
    ) {
        let Some(other) = self.live_threads.beside(self.trace, pause.thread, time) else {
            return visit(ThreadActivity::default(), time.duration());
        };
        for sample in self.trace.samples_during(other, time) {
            let time = sample.interval().intersection(time);
            let is_idle = sample.state == ThreadState::Waiting
                && (self.waits_for_program(sample) || graph.sleeps_on_gpu(other, time.start));
            if is_idle {
                if pause.interval.duration() >= BETWEEN_OPERATORS {
                    visit(ThreadActivity::default(), time.duration());
                }
            } else if let Some(activity) = self.activity(graph, pause, sample, time) {
                visit(activity, time.duration());
            }
        }
    }

    /// `None` for a framework's time between two operators.
    fn activity(
        &self,
        graph: &Graph,
        pause: &Pause,
        sample: &Sample,
        time: Interval,
    ) -> Option<ThreadActivity> {
        use ThreadState::*;
        let StackFacts { signs, site, routine, host_function, line_calls_cuda, .. } =
            self.facts(sample.stack);
        let known = self.unsampled(sample.thread, time);
        let is_confirmed = |activity: &ThreadActivity| {
            activity.site == site || self.episode_at(sample.thread, time.start).is_some()
        };
        if let Some(activity) =
            known.filter(|activity| activity.stack.is_some() && is_confirmed(activity))
        {
            return Some(activity);
        }
        let activity = |reason: Reason, site, place: Option<SiteId>| {
            let place = if reason.is_global() { None } else { place };
            let task = HostTask { reason: Some(reason), place };
            Some(ThreadActivity { task, site, stack: sample.stack, signs })
        };
        let is_short =
            pause.interval.duration() < BETWEEN_OPERATORS || is_from_outside(sample, pause);
        let reason = match (sample.state, routine) {
            (Starved, _) => Reason::CpuStarved,
            (Collecting, None | Some((Reason::DataLoading, _))) => Reason::GarbageCollection,
            (_, Some((reason, site))) => return activity(reason, site, site),
            (Gil, _) => {
                let (site, stack) = (self.facts(sample.holder).site, sample.holder);
                let collections = &self.collections[self.trace.threads[sample.thread].process];
                let collects = is_most(collections.length_within(time), time.duration());
                let reason = if collects { Reason::GarbageCollection } else { Reason::Gil };
                // Of what the holder does, only this bears on the advice.
                let pins = self.facts(stack).signs.has(Sign::PinsBatches);
                let signs = signs.with(Signs::of(pins.then_some(Sign::PinsBatches)));
                return activity(reason, site, None).map(|activity| ThreadActivity {
                    stack,
                    signs,
                    ..activity
                });
            }
            _ if known.is_some_and(|activity| activity.stack.is_none()) => {
                return known.map(|activity| ThreadActivity {
                    site,
                    stack: sample.stack,
                    ..activity
                });
            }
            _ if (signs.has(Sign::Queue) || signs.has(Sign::Decoder))
                && self.precedes_upload(graph, pause) =>
            {
                Reason::DataLoading
            }
            (Io, _) if !signs.has(Sign::Queue) => Reason::Io,
            (Waiting, _) if graph.sleeps_on_gpu(sample.thread, time.start) => return None,
            (Waiting, _) if is_short && signs.has(Sign::Framework) && !signs.has(Sign::Lock) => {
                return None;
            }
            (Io | Sleeping | Waiting, _) => Reason::Sleeping,
            _ if signs.has(Sign::Files) && !signs.has(Sign::Import) => Reason::Io,
            _ => {
                let dispatches = line_calls_cuda || signs.has(Sign::Framework);
                if dispatches && is_short && self.trace.has_framework() {
                    return None;
                }
                Reason::Computing
            }
        };
        activity(reason, site, host_function.or(site))
    }

    /// What an episode or an annotation says of most of this time.
    fn unsampled(&self, thread: ThreadId, time: Interval) -> Option<ThreadActivity> {
        self.annotation(thread, time).or_else(|| self.episode_during(thread, time))
    }

    fn episode_during(&self, thread: ThreadId, time: Interval) -> Option<ThreadActivity> {
        let middle = time.start.midpoint(time.end);
        let episodes = &self.episodes[thread];
        let episode = episodes.get(episodes.partition_point(|episode| episode.calls.end <= middle));
        episode.filter(|episode| episode.after <= middle).map(|episode| self.activity_of(episode))
    }

    fn annotations_during(
        &self,
        thread: ThreadId,
        time: Interval,
    ) -> impl Iterator<Item = &(Interval, ThreadActivity)> {
        let ranges = &self.annotated[thread];
        let later = &ranges[ranges.partition_point(|(range, _)| range.end <= time.start)..];
        later.iter().take_while(move |(range, _)| range.start < time.end)
    }

    /// What an annotation says of most of this time.
    fn annotation(&self, thread: ThreadId, time: Interval) -> Option<ThreadActivity> {
        let middle = time.start.midpoint(time.end);
        let mut there = self.annotations_during(thread, Interval::new(middle, middle + 1));
        there.next().map(|&(_, activity)| activity)
    }

    fn activity_of(&self, &Episode { reason, site, stack, .. }: &Episode) -> ThreadActivity {
        let task = HostTask { reason: Some(reason), place: site };
        ThreadActivity { task, site, stack, signs: self.signs(stack) }
    }

    fn facts(&self, stack: Option<StackId>) -> StackFacts {
        stack.map(|stack| self.readings[stack]).unwrap_or_default()
    }

    fn precedes_upload(&self, graph: &Graph, pause: &Pause) -> bool {
        let (trace, calls) = (graph.trace, &graph.trace.calls);
        let first = calls.partition_point(|call| call.start < pause.interval.end);
        let process = trace.threads[pause.thread].process;
        let later = (first..calls.len()).take(CALLS_AHEAD).map(CallId::new);
        let next = later.filter(|&id| trace.process_of(id) == process);
        let copy =
            next.filter_map(|id| graph.submitted(id)).next().and_then(|op| trace.transfer(op));
        copy.is_some_and(|copy| copy.direction == Direction::HostToDevice)
    }
}

/// A running thread that was seen before or after a pause may have been launching.
fn is_from_outside(sample: &Sample, pause: &Pause) -> bool {
    matches!(sample.state, ThreadState::Running | ThreadState::Tracing)
        && !sample.lies_in(pause.interval)
}

/// A framework may annotate each batch that it fetches, with the kind of its loader.
fn loader_ranges(trace: &Trace) -> IdVec<ThreadId, Vec<(Interval, ThreadActivity)>> {
    let kind = |name: &str| {
        let is_inline = || RangeName::LoadsInline.is_in(name);
        RangeName::Loader
            .is_in(name)
            .then(|| if is_inline() { Sign::LoadsInline } else { Sign::AwaitsWorkers })
    };
    let kinds = Vec::from_iter(trace.texts.iter().map(|name| kind(name)));
    let mut found = IdVec::from(vec![Vec::<(Interval, _)>::new(); trace.threads.len()]);
    for range in trace.ranges.iter() {
        let Some(kind) = kinds[range.name.index()] else { continue };
        let own = &mut found[range.thread];
        if own.last().is_none_or(|(outer, _)| outer.end <= range.start) {
            let task = HostTask { reason: Some(Reason::DataLoading), place: None };
            let signs = Signs::of([Sign::Loader, kind]);
            let activity = ThreadActivity { task, signs, ..ThreadActivity::default() };
            own.push((Interval::new(range.start, range.end), activity));
        }
    }
    found
}
