//! What a thread was doing while it made no CUDA call, from samples, stacks and annotations.

mod batching;
mod company;
mod episodes;
mod reading;
mod under;

pub use crate::analysis::libraries::signs::{Sign, Signs};
use crate::analysis::reason::Reason;
use company::Company;
use episodes::Episode;
pub use reading::Reading;
pub use under::function_under;

use super::loss::Pause;
use super::sites::{SiteId, Sites};
use crate::analysis::graph::Graph;
use crate::analysis::libraries::names::{Meaning, RangeName};
use crate::analysis::rounds::Requests;
use crate::trace::{
    Direction, Id, IdVec, Interval, IntervalSet, MILLISECOND, Ns, ProcessId, RangeKind, Sample,
    StackId, ThreadId, ThreadState, Trace,
};

/// A framework gets from one operator to the next in less than this.
const BETWEEN_OPERATORS: Ns = MILLISECOND;
/// How far past a pause to look for the operation that it prepared.
const CALLS_AHEAD: usize = 32;

/// One thing to change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Task {
    pub reason: Option<Reason>,
    /// A line or a whole function.
    pub place: Option<SiteId>,
}

/// What a thread did for some time.
#[derive(Clone, Copy, Debug, Default)]
pub struct HostActivity {
    pub task: Task,
    /// The line to change; `None` if only a neighbouring call can lend one.
    pub site: Option<SiteId>,
    pub stack: Option<StackId>,
    /// The signs of that stack, or of an annotation.
    pub signs: Signs,
}

pub struct Host<'t> {
    trace: &'t Trace,
    pub readings: IdVec<StackId, Reading>,
    episodes: IdVec<ThreadId, Vec<Episode>>,
    /// The annotations that say what a thread does.
    notes: IdVec<ThreadId, Vec<(Interval, HostActivity)>>,
    /// What is known to the nanosecond, without samples: MPI calls and a batcher's timer.
    exact: IdVec<ThreadId, Vec<(Interval, HostActivity)>>,
    company: Company,
    /// When any thread collects garbage, which holds the GIL throughout.
    collections: IdVec<ProcessId, IntervalSet>,
}

impl<'t> Host<'t> {
    pub fn new(trace: &'t Trace, sites: &mut Sites, requests: Option<&Requests>) -> Self {
        let readings = reading::read_all(trace, sites);
        let episodes = episodes::find(trace, &readings);
        let is_own = |sample: &Sample| sample.stack.is_some_and(|it| readings[it].site.is_some());
        let company = Company::new(trace, is_own);
        let collections = trace.processes.ids().map(|process| {
            let collects = |it: &&Sample| {
                it.state == ThreadState::Collecting && trace.threads[it.thread].process == process
            };
            IntervalSet::from_iter(trace.samples.iter().filter(collects).map(Sample::interval))
        });
        let collections = collections.collect();
        let mut exact: IdVec<ThreadId, _> = vec![Vec::new(); trace.threads.len()].into();
        for call in trace.exchanges.iter().filter(|it| it.is_on_host()) {
            let site = call.stack.and_then(|stack| sites.of_stack(stack));
            let task = Task { reason: Some(Reason::Mpi), place: site };
            exact[call.thread]
                .push((call.interval(), HostActivity { task, site, ..HostActivity::default() }));
        }
        for (thread, time, activity) in
            requests.iter().flat_map(|it| batching::timers(trace, &readings, it))
        {
            let own = &mut exact[thread];
            own.insert(
                own.partition_point(|(other, _): &(Interval, _)| other.start < time.start),
                (time, activity),
            );
        }
        Self { trace, readings, episodes, notes: notes(trace), exact, company, collections }
    }

    /// The work of a library that a call at this time is part of.
    pub fn episode_at(&self, thread: ThreadId, time: Ns) -> Option<HostActivity> {
        let episodes = &self.episodes[thread];
        let episode = episodes.get(episodes.partition_point(|it| it.calls.end <= time))?;
        (episode.calls.start <= time).then(|| self.activity_of(episode))
    }

    pub fn notes_loader(&self) -> bool {
        self.notes.iter().any(|notes| !notes.is_empty())
    }

    pub fn starved_time(&self, thread: ThreadId, time: Interval) -> Ns {
        self.trace.time_in_state(thread, time, |state| state == ThreadState::Starved)
    }

    /// Divides a pause among what was done in it. The way from one operator to the next is left
    /// out, being part of launching.
    pub fn divide(&self, graph: &Graph, pause: &Pause, mut visit: impl FnMut(HostActivity, Ns)) {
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
        mut visit: impl FnMut(HostActivity, Ns),
    ) {
        let mut unseen = pause.interval.duration();
        let samples = self.trace.samples_during(pause.thread, pause.interval);
        for (at, sample) in samples.iter().enumerate() {
            let time = sample.interval().intersection(pause.interval);
            unseen -= time.duration();
            let inward = if at == 0 { samples.get(1) } else { samples.get(at - 1) };
            let neighbour = inward.filter(|it| it.lies_in(pause.interval));
            let sample = neighbour.filter(|_| is_from_outside(sample, pause)).unwrap_or(sample);
            let is_idle = sample.state == ThreadState::Waiting && self.waits_for_program(sample);
            if is_idle && self.noted(pause.thread, time).is_none() {
                self.divide_others(graph, pause, time, &mut visit);
            } else if let Some(activity) = self.activity(graph, pause, sample, time) {
                visit(activity, time.duration());
            }
        }
        if unseen > 0 {
            let known = self.unsampled(pause.thread, pause.interval);
            if known.is_some() || !self.looks_like_dispatch(pause) {
                visit(known.unwrap_or_default(), unseen);
            }
        }
    }

    /// With no sample to say otherwise, a framework's short pause is its way to the next operator,
    /// unless it is mostly a range of the program's own.
    fn looks_like_dispatch(&self, &Pause { thread, interval }: &Pause) -> bool {
        let ranges = &self.trace.ranges;
        let later = &ranges[ranges.partition_point(|range| range.start < interval.start)..];
        let mut inside = later
            .iter()
            .take(crate::analysis::graph::NEARBY)
            .take_while(|range| range.start < interval.end);
        self.trace.origin.framework.is_some()
            && 2 * interval.duration() < BETWEEN_OPERATORS
            && !inside.any(|range| {
                (range.thread, range.kind) == (thread, RangeKind::Annotation)
                    && range.end <= interval.end
                    && 2 * (range.end - range.start) > interval.duration()
            })
    }

    /// A library's worker sleeps until the program has work for it, and the caller of a backward
    /// pass until the worker is done.
    fn waits_for_program(&self, sample: &Sample) -> bool {
        let reading = self.reading(sample.stack);
        reading.routine.is_none() && (reading.site.is_none() || reading.signs.has(Sign::Backward))
    }

    fn divide_others(
        &self,
        graph: &Graph,
        pause: &Pause,
        time: Interval,
        visit: &mut impl FnMut(HostActivity, Ns),
    ) {
        let Some(other) = self.company.beside(self.trace, pause.thread, time) else {
            return visit(HostActivity::default(), time.duration());
        };
        for sample in self.trace.samples_during(other, time) {
            let time = sample.interval().intersection(time);
            let is_idle = sample.state == ThreadState::Waiting
                && (self.waits_for_program(sample) || graph.sleeps_on_gpu(other, time.start));
            match is_idle {
                true if pause.interval.duration() < BETWEEN_OPERATORS => {}
                true => visit(HostActivity::default(), time.duration()),
                false => {
                    _ = self
                        .activity(graph, pause, sample, time)
                        .map(|it| visit(it, time.duration()))
                }
            }
        }
    }

    /// `None` for a framework's way from one operator to the next.
    fn activity(
        &self,
        graph: &Graph,
        pause: &Pause,
        sample: &Sample,
        time: Interval,
    ) -> Option<HostActivity> {
        use ThreadState::*;
        let Reading { signs, site, routine, host_function, line_calls_cuda, .. } =
            self.reading(sample.stack);
        let known = self.unsampled(sample.thread, time);
        let is_confirmed = |activity: &HostActivity| {
            activity.site == site || self.episode_at(sample.thread, time.start).is_some()
        };
        if let Some(activity) =
            known.filter(|activity| activity.stack.is_some() && is_confirmed(activity))
        {
            return Some(activity);
        }
        let activity = |reason: Reason, site, place: Option<SiteId>| {
            let task = Task { reason: Some(reason), place: place.filter(|_| !reason.is_global()) };
            Some(HostActivity { task, site, stack: sample.stack, signs })
        };
        let is_short =
            pause.interval.duration() < BETWEEN_OPERATORS || is_from_outside(sample, pause);
        let reason = match (sample.state, routine) {
            (Starved, _) => Reason::CpuStarved,
            (Collecting, None | Some((Reason::DataLoading, _))) => Reason::GarbageCollection,
            (_, Some((reason, site))) => return activity(reason, site, site),
            (Gil, _) => {
                let (site, stack) = (self.reading(sample.holder).site, sample.holder);
                let collections = &self.collections[self.trace.threads[sample.thread].process];
                let collects = 2 * collections.length_within(time) > time.duration();
                let reason = if collects { Reason::GarbageCollection } else { Reason::Gil };
                return activity(reason, site, None)
                    .map(|activity| HostActivity { stack, ..activity });
            }
            _ if known.is_some_and(|activity| activity.stack.is_none()) => {
                return known.map(|activity| HostActivity {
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
                if dispatches && is_short && self.trace.origin.framework.is_some() {
                    return None;
                }
                Reason::Computing
            }
        };
        activity(reason, site, host_function.or(site))
    }

    /// What an episode or an annotation says of most of this time.
    fn unsampled(&self, thread: ThreadId, time: Interval) -> Option<HostActivity> {
        let middle = time.start.midpoint(time.end);
        let episodes = &self.episodes[thread];
        let episode = episodes.get(episodes.partition_point(|it| it.calls.end <= middle));
        self.noted(thread, time)
            .or(episode.filter(|it| it.after <= middle).map(|it| self.activity_of(it)))
    }

    /// What an annotation says of most of this time.
    fn noted(&self, thread: ThreadId, time: Interval) -> Option<HostActivity> {
        let (notes, middle) = (&self.notes[thread], time.start.midpoint(time.end));
        let note = notes.get(notes.partition_point(|(noted, _)| noted.end <= middle));
        note.filter(|(noted, _)| noted.start <= middle).map(|(_, activity)| *activity)
    }

    fn activity_of(&self, &Episode { reason, site, stack, .. }: &Episode) -> HostActivity {
        let task = Task { reason: Some(reason), place: site };
        HostActivity { task, site, stack, signs: self.reading(stack).signs }
    }

    fn reading(&self, stack: Option<StackId>) -> Reading {
        stack.map(|stack| self.readings[stack]).unwrap_or_default()
    }

    fn precedes_upload(&self, graph: &Graph, pause: &Pause) -> bool {
        let (trace, calls) = (graph.trace, &graph.trace.calls);
        let first = calls.partition_point(|call| call.start < pause.interval.end);
        let process = trace.threads[pause.thread].process;
        let later = (first..calls.len()).take(CALLS_AHEAD).map(crate::trace::CallId::new);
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

/// PyTorch annotates each batch that it fetches, with the kind of its loader.
fn notes(trace: &Trace) -> IdVec<ThreadId, Vec<(Interval, HostActivity)>> {
    let note = |name: &str| {
        RangeName::Loader.is_in(name).then_some(())?;
        let is_inline = RangeName::LoadsInline.is_in(name);
        let kind = if is_inline { Sign::LoadsInline } else { Sign::AwaitsWorkers };
        let task = Task { reason: Some(Reason::DataLoading), place: None };
        Some(HostActivity {
            task,
            signs: Signs::of([Sign::Loader, kind]),
            ..HostActivity::default()
        })
    };
    let by_name = Vec::from_iter(trace.texts.iter().map(|name| note(name)));
    let mut notes: IdVec<ThreadId, Vec<(Interval, HostActivity)>> =
        trace.threads.iter().map(|_| Vec::new()).collect();
    let is_noted = by_name.iter().any(Option::is_some);
    for range in trace.ranges.iter().take_while(|_| is_noted) {
        let is_outermost = notes[range.thread].last().is_none_or(|(it, _)| it.end <= range.start);
        if let Some(activity) = by_name[range.name.index()].filter(|_| is_outermost) {
            notes[range.thread].push((Interval::new(range.start, range.end), activity));
        }
    }
    notes
}
