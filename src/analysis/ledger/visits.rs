//! Writes a rank's ledger from its trace.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::burdens::Scales;
use super::sources::{Dependencies, Source};
use super::{Group, Ledger, Request, State, Visit};
use crate::analysis::attribution::analysis::Analysis;
use crate::plumbing::units::share;
use crate::trace::{CallId, Exchange, Interval, IntervalSet, Membership, Ns, Pattern};

/// A kernel that depends on no collective this recent is taken to follow the last that had ended.
const MOST_VISITS_BACK: usize = 256;
const MOST_STEPS_BACK: Ns = 2;

impl Analysis<'_> {
    /// `None` for a process that neither met others nor is a rank. `fatal` returned the error that
    /// ended the run.
    pub fn ledger(&self, zero_ns: Option<Ns>, fatal: Option<CallId>) -> Option<Ledger> {
        let (trace, scope) = (self.trace(), self.scope());
        let is_own = |it: &&Exchange| scope.contains_process(trace.threads[it.thread].process);
        let own = Vec::from_iter(trace.exchanges.iter().filter(is_own));
        let joined = trace.memberships.iter().filter(|it| scope.contains_process(it.process));
        let joined = Vec::from_iter(joined.map(
            |&Membership { communicator, size, member, parent, key, .. }| Group {
                communicator,
                size,
                member,
                parent,
                key,
            },
        ));
        if own.is_empty() && joined.is_empty() && !(trace.is_hung() && trace.origin.rank.is_some())
        {
            return None;
        }
        let groups = by_launch(&own);
        let mut requests = IndexSet::new();
        let mut visits =
            Vec::from_iter(groups.iter().map(|group| self.visit(group, &mut requests)));
        let (steady, step_ns) = self.rhythm(&visits);
        for visit in visits.iter_mut().filter(|it| it.state == State::Outside) {
            // All ranks make a communicator ready in its first use.
            let is_first = visit.calls[0].1 == Some(0) && trace.recording.is_some();
            if steady.touches(visit.interval()) && !is_first {
                visit.state = State::Steady;
            }
        }
        let mut scales = Scales::new(self);
        let kernels = (0..).zip(&groups).filter_map(|(at, group)| Some((group[0].op?, at)));
        let Dependencies { sources, waits } = Dependencies::new(self, &kernels.collect());
        self.trace_kernels(&groups, &sources, &mut visits, &mut scales, (steady.hull(), step_ns));
        self.trace_threads(&groups, &mut visits, &mut scales, steady.hull());
        let burdens = scales.weigh(&mut visits);
        let in_mpi =
            IntervalSet::from_iter(own.iter().filter(|it| it.is_on_host()).map(|it| it.interval()));
        Some(Ledger {
            host_share: host_share(
                &groups,
                &visits,
                waits.into_iter().chain(in_mpi.iter()).collect(),
            ),
            mpi_ns: scope.span.intersect(&in_mpi).length(),
            visits,
            requests: requests.into_iter().collect(),
            groups: joined,
            burdens,
            step_ns,
            zero_ns: zero_ns
                .or(trace.recording.as_ref().and_then(|it| it.zero))
                .filter(|zero| (0..1 << 62).contains(zero)),
            fate: self.fate(own.last().copied(), fatal),
        })
    }

    fn visit(&self, group: &[&Exchange], requests: &mut IndexSet<Request>) -> Visit {
        let (trace, first) = (self.trace(), group[0]);
        let is_watched =
            trace.recording.as_ref().is_some_and(|it| !it.hangs_only || trace.is_hung());
        let (time, state) = match (first.op, first.call) {
            (Some(op), _) => (trace.ops[op].interval(), State::Outside),
            _ if first.is_open => (first.interval(), State::Open),
            _ if first.is_on_host() => (first.interval(), State::Outside),
            (_, Some(call)) if trace.calls[call].is_captured => (first.interval(), State::Untimed),
            _ => (first.interval(), if is_watched { State::Open } else { State::Untimed }),
        };
        let mut number = |request| requests.insert_full(request).0 as u32;
        let calls = match self.as_all_to_all(group) {
            Some(request) => vec![(number(request), None)],
            None => group.iter().map(|it| (number(self.request(it)), it.sequence)).collect(),
        };
        Visit { calls, start: time.start, duration: time.duration(), state, ..Visit::default() }
    }

    fn request(&self, exchange: &Exchange) -> Request {
        let &Exchange { communicator, member, size, peer, bytes, is_inferred, .. } = exchange;
        let sites = &self.whole.sites;
        let site = exchange.stack.and_then(|it| sites.of_stack(it));
        let site = site.or(exchange.call.and_then(|call| sites.of(call)));
        Request {
            function: exchange.function.clone(),
            pattern: Pattern::named(&exchange.function),
            datatype: exchange.datatype.clone(),
            site: site.map(|site| self.trace().frame_site(sites.frame(site))),
            communicator,
            member,
            size,
            peer,
            bytes,
            is_inferred,
        }
    }

    /// Frameworks make an all-to-all of a send to and a receive from every member.
    fn as_all_to_all(&self, group: &[&Exchange]) -> Option<Request> {
        // The size of a split is not known here, but only an all-to-all has a message to itself.
        let highest = group.iter().filter_map(|it| it.peer).max()?;
        let size = group[0].size.unwrap_or(highest.saturating_add(1));
        (size > 2 && group.len() >= 2 * (size as usize - 1)).then_some(())?;
        let others = group.iter().filter(|it| it.peer != it.member);
        let lanes = BTreeSet::from_iter(others.map(|it| (&it.function, it.peer)));
        let peers = size as usize - usize::from(group[0].member.is_some());
        let sends = group.iter().filter(|it| Pattern::named(&it.function) == Pattern::Send);
        let sent: u64 = sends.filter_map(|it| it.bytes).sum();
        let (pattern, bytes) = (Pattern::AllToAll, Some(sent / u64::from(size)));
        let whole = Request {
            function: pattern.nccl_function(),
            pattern,
            peer: None,
            bytes,
            ..self.request(group[0])
        };
        (lanes.len() == 2 * peers).then_some(whole)
    }

    /// The steady state, and its mean step if it has steps.
    fn rhythm(&self, visits: &[Visit]) -> (IntervalSet, Option<Ns>) {
        let scope = self.scope();
        if let Some(steps) = &self.rounds().steps {
            let steady = scope.within(steps.hull()).span;
            let step = steady.length() / steps.count() as Ns;
            return (steady, Some(step));
        }
        if scope.filter.range.is_some() || scope.filter.from.or(scope.filter.to).is_some() {
            return (scope.span.clone(), None);
        }
        // MPI's collectives may lie before the GPU's first work and after its last.
        let timed = visits.iter().filter(|it| it.is_timed()).map(Visit::interval);
        (timed.fold(scope.span.hull(), Interval::hull).into(), None)
    }

    fn trace_kernels(
        &self,
        groups: &[Vec<&Exchange>],
        sources: &FxHashMap<u32, Source>,
        visits: &mut [Visit],
        scales: &mut Scales,
        (steady, step_ns): (Interval, Option<Ns>),
    ) {
        let others =
            self.scope().ops(self.trace()).filter(|&(op, _)| !self.whole.is_collective(op));
        let computing = IntervalSet::from_iter(others.map(|(_, op)| op.interval()));
        for (at, _) in (0..).zip(groups).filter(|(_, group)| group[0].op.is_some()) {
            let (source, (earlier, later)) =
                (sources.get(&at).copied().unwrap_or_default(), visits.split_at_mut(at as usize));
            let (visit, end_of) = (&mut later[0], |it: u32| earlier[it as usize].end());
            let input_ready = source.input.map_or(visit.start, |(time, _)| time.min(visit.start));
            visit.follows =
                source.follows.filter(|&it| it < at).map(|it| (it, end_of(it) - input_ready));
            let ready = visit.start - visit.queued_ns();
            let feeder = source.feeder.filter(|&it| it < at);
            let is_remote = step_ns.is_some_and(|step| {
                ready - feeder.map_or(steady.start, end_of) > MOST_STEPS_BACK * step
            }) || (at - feeder.unwrap_or(0)) as usize > MOST_VISITS_BACK;
            let ended = || earlier.iter().rposition(|it| it.is_timed() && it.end() <= ready);
            visit.feeder = if is_remote { ended().map(|it| it as u32) } else { feeder };
            let window = Interval::new(visit.feeder.map_or(steady.start, end_of).min(ready), ready);
            visit.own_ns = window.duration();
            visit.exposed_ns = visit.duration - computing.length_within(visit.interval());
            let last = source.input.filter(|_| visit.queued_ns() > 0).map(|(_, node)| node);
            if let Some(last) = last.or(source.entry).filter(|_| visit.state == State::Steady) {
                scales.add_path(at, (source.piece, last), window);
            }
        }
    }

    fn trace_threads(
        &self,
        groups: &[Vec<&Exchange>],
        visits: &mut [Visit],
        scales: &mut Scales,
        steady: Interval,
    ) {
        let is_needed = groups.iter().any(|group| group[0].is_on_host());
        let ops = self.scope().ops(self.trace()).take_while(|_| is_needed);
        let busy = IntervalSet::from_iter(ops.map(|(_, op)| op.interval()));
        let mut latest = FxHashMap::default();
        for (at, (group, visit)) in (0..).zip(groups.iter().zip(visits)) {
            if group[0].is_on_host() && visit.is_timed() {
                let (feeder, since) = latest.insert(group[0].thread, (at, visit.end())).unzip();
                let window =
                    Interval::new(since.unwrap_or(steady.start).min(visit.start), visit.start);
                (visit.feeder, visit.own_ns) = (feeder, window.duration());
                visit.exposed_ns = visit.duration - busy.length_within(visit.interval());
                if visit.state == State::Steady {
                    scales.add_thread(at, group[0].thread, window);
                }
            }
        }
    }
}

/// `waiting` is when the host waited for the GPU or for MPI.
fn host_share(groups: &[Vec<&Exchange>], visits: &[Visit], waiting: IntervalSet) -> f32 {
    let mut steady = groups.iter().zip(visits).filter(|(_, it)| it.state == State::Steady);
    let Some(((first, from), (last, to))) = steady.next().zip(steady.next_back()) else {
        return 0.0;
    };
    let calling = Interval::new(first[0].start, last[0].start.max(first[0].start));
    let own = calling.duration() - waiting.length_within(calling);
    share(own, (to.start - from.start).max(calling.duration())) as f32
}

/// The calls that one kernel carries stay together. MPI's calls that meet no known peer are part
/// of the way to the next that does.
fn by_launch<'t>(exchanges: &[&'t Exchange]) -> Vec<Vec<&'t Exchange>> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    let meets = |it: &Exchange| it.size != Some(1) && (!it.is_on_host() || it.sequence.is_some());
    for (at, &exchange) in exchanges.iter().enumerate().filter(|(_, it)| meets(it)) {
        let launch = exchange.call.map(|call| (call, exchange.op)).ok_or(at);
        groups.entry(launch).or_default().push(exchange);
    }
    groups.into_values().collect()
}
