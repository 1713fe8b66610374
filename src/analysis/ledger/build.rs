//! Makes a rank's ledger from its trace.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::costs::CostFinder;
use super::dependencies::{Dependencies, KernelInputs};
use super::final_state;
use super::messages::{Group, NumberedCall, Timed};
use super::model::{Entry, Ledger, Signature, State, WALL_CLOCK};
use crate::analysis::Analysis;
use crate::plumbing::units::share;
use crate::trace::{CallId, Exchange, Interval, IntervalSet, Membership, Ns, Pattern};

/// A kernel whose input depends on no collective this recent is taken to depend on the last that
/// had ended. Otherwise its own time would grow with the length of the run.
const MOST_ENTRIES_BACK: u32 = 256;
const MOST_STEPS_BACK: Ns = 2;
/// Between two ranks, a send and a receive are an ordinary swap, and no all-to-all.
const LEAST_ALL_TO_ALL: u32 = 3;

/// The calls of one entry.
type Batch<'t> = Vec<&'t Exchange>;

/// `None` for a process that calls no collectives and is no rank. `fatal` is the call that
/// returned the error of a crash.
pub fn build(analysis: &Analysis, zero_ns: Option<Ns>, fatal: Option<CallId>) -> Option<Ledger> {
    let (trace, scope) = (analysis.trace(), analysis.scope());
    let is_own = |call: &&Exchange| scope.contains_process(trace.threads[call.thread].process);
    let exchanges = Vec::from_iter(trace.exchanges.iter().filter(is_own));
    let joined = trace.memberships.iter().filter(|joined| scope.contains_process(joined.process));
    let groups = Vec::from_iter(joined.map(group));
    // A rank that hung before its first collective is the one that the others wait for.
    let is_hung_rank = trace.is_hung() && trace.origin.rank.is_some();
    if exchanges.is_empty() && groups.is_empty() && !is_hung_rank {
        return None;
    }

    let (batches, mut signatures) = (by_launch(&exchanges), IndexSet::new());
    let mut entries =
        Vec::from_iter(batches.iter().map(|batch| entry(analysis, batch, &mut signatures)));
    let (steady, step_ns) = steady_state(analysis, &entries);
    for entry in entries.iter_mut().filter(|entry| entry.state == State::Outside) {
        // All ranks make a communicator ready in its first use.
        let is_first = entry.calls[0].sequence == Some(0) && trace.recording.is_some();
        if steady.touches(entry.interval()) && !is_first {
            entry.state = State::Steady;
        }
    }

    let kernels = (0..).zip(&batches).filter_map(|(at, batch)| Some((batch[0].op?, at)));
    let Dependencies { inputs, waits } = Dependencies::new(analysis, &kernels.collect());
    let (costs, steady_from) = (CostFinder::new(analysis), steady.hull().start);
    let mut timer = OwnTimes { analysis, batches: &batches, steady_from, step_ns, costs };
    timer.time_kernels(&mut entries, &inputs);
    timer.time_mpi_calls(&mut entries);
    let costs = timer.costs.finish(&mut entries);

    let mpi_calls = exchanges.iter().filter(|call| call.is_on_host());
    let in_mpi = IntervalSet::from_iter(mpi_calls.map(|call| call.interval()));
    let waiting = waits.into_iter().chain(in_mpi.iter()).collect();
    Some(Ledger {
        host_share: host_share(&batches, &entries, waiting),
        mpi_ns: scope.span.intersect(&in_mpi).length(),
        entries,
        signatures: signatures.into_iter().collect(),
        groups,
        costs,
        step_ns,
        zero_ns: zero_ns.filter(|zero| WALL_CLOCK.contains(zero)),
        final_state: final_state::find(analysis, exchanges.last().copied(), fatal),
    })
}

fn group(&Membership { communicator, size, member, parent, key, .. }: &Membership) -> Group {
    Group { communicator, size, member, parent, key }
}

/// The calls that one kernel carries stay together. A call of MPI whose peers are unknown gets no
/// entry: it is part of the next entry's own time.
fn by_launch<'t>(exchanges: &[&'t Exchange]) -> Vec<Batch<'t>> {
    let mut batches = IndexMap::<_, Batch>::new();
    for (at, &exchange) in exchanges.iter().enumerate() {
        if exchange.size != Some(1) && (!exchange.is_on_host() || exchange.sequence.is_some()) {
            let launch = exchange.call.map(|call| (call, exchange.op)).ok_or(at);
            batches.entry(launch).or_default().push(exchange);
        }
    }
    batches.into_values().collect()
}

/// Without its own time, and not yet marked as steady.
fn entry(analysis: &Analysis, batch: &Batch, signatures: &mut IndexSet<Signature>) -> Entry {
    let (trace, first) = (analysis.trace(), batch[0]);
    // Otherwise, a kernel may lack its record although it ended.
    let is_watched = trace.recording.as_ref().is_some_and(|it| !it.hangs_only || trace.is_hung());
    let (time, state) = match (first.op, first.call) {
        (Some(op), _) => (trace.ops[op].interval(), State::Outside),
        _ if first.is_open => (first.interval(), State::Open),
        _ if first.is_on_host() => (first.interval(), State::Outside),
        (_, Some(call)) if trace.calls[call].is_captured => (first.interval(), State::Untimed),
        _ => (first.interval(), if is_watched { State::Open } else { State::Untimed }),
    };
    let mut numbered = |signature, sequence| NumberedCall {
        signature: signatures.insert_full(signature).0 as u32,
        sequence,
    };
    let calls = match as_all_to_all(analysis, batch) {
        Some(whole) => vec![numbered(whole, None)],
        None => {
            batch.iter().map(|call| numbered(signature(analysis, call), call.sequence)).collect()
        }
    };
    Entry { calls, start: time.start, duration: time.duration(), state, ..Entry::default() }
}

fn signature(analysis: &Analysis, exchange: &Exchange) -> Signature {
    let &Exchange { communicator, member, size, peer, bytes, is_inferred, .. } = exchange;
    let sites = &analysis.pieces().whole.sites;
    let site = exchange.stack.and_then(|stack| sites.of_stack(stack));
    let site = site.or(exchange.call.and_then(|call| sites.of(call)));
    Signature {
        function: exchange.function.clone(),
        pattern: Pattern::named(&exchange.function),
        datatype: exchange.datatype.clone(),
        site: site.map(|site| analysis.trace().frame_site(sites.frame(site))),
        communicator,
        member,
        size,
        peer,
        bytes,
        is_inferred,
    }
}

/// Frameworks make an all-to-all of a send to and a receive from every member.
fn as_all_to_all(analysis: &Analysis, batch: &Batch) -> Option<Signature> {
    // The size of a split is not known here, but only an all-to-all has a message to itself.
    let highest = batch.iter().filter_map(|call| call.peer).max()?;
    let size = batch[0].size.unwrap_or(highest.saturating_add(1));
    let peers = (size as usize).saturating_sub(usize::from(batch[0].member.is_some()));
    let with_others = batch.iter().filter(|call| call.peer != call.member);
    let messages = || BTreeSet::from_iter(with_others.map(|call| (&call.function, call.peer)));
    let sends_and_receives = 2 * peers;
    if size < LEAST_ALL_TO_ALL || messages().len() != sends_and_receives {
        return None;
    }
    let sends = batch.iter().filter(|call| Pattern::named(&call.function) == Pattern::Send);
    let sent: u64 = sends.filter_map(|call| call.bytes).sum();
    Some(Signature {
        function: Pattern::AllToAll.nccl_function(),
        pattern: Pattern::AllToAll,
        peer: None,
        bytes: Some(sent / u64::from(size)),
        ..signature(analysis, batch[0])
    })
}

/// Also gives its mean step, if it has steps.
fn steady_state(analysis: &Analysis, entries: &[Entry]) -> (IntervalSet, Option<Ns>) {
    let scope = analysis.scope();
    if let Some(steps) = &analysis.rounds().steps {
        let steady = scope.within(steps.hull()).span;
        let step = steady.length() / steps.count() as Ns;
        return (steady, Some(step));
    }
    if scope.filter.range.is_some() || scope.filter.from.or(scope.filter.to).is_some() {
        return (scope.span.clone(), None);
    }
    // MPI's collectives may lie before the GPU's first work and after its last.
    let timed = entries.iter().filter(|entry| entry.is_timed()).map(Entry::interval);
    (timed.fold(scope.span.hull(), Interval::hull).into(), None)
}

/// Gives each entry its predecessors, its own time and its exposed time.
struct OwnTimes<'a> {
    analysis: &'a Analysis<'a>,
    batches: &'a [Batch<'a>],
    /// Where the own time of an entry without a predecessor begins.
    steady_from: Ns,
    step_ns: Option<Ns>,
    costs: CostFinder<'a>,
}

impl OwnTimes<'_> {
    fn time_kernels(&mut self, entries: &mut [Entry], inputs: &FxHashMap<u32, KernelInputs>) {
        let analysis = self.analysis;
        let ops = analysis.scope().ops(analysis.trace());
        let others = ops.filter(|&(op, _)| !analysis.pieces().whole.is_collective(op));
        let computing = IntervalSet::from_iter(others.map(|(_, op)| op.interval()));
        for (at, _) in (0..).zip(self.batches).filter(|(_, batch)| batch[0].op.is_some()) {
            let inputs = inputs.get(&at).copied().unwrap_or_default();
            let (earlier, later) = entries.split_at_mut(at as usize);
            let (entry, end_of) = (&mut later[0], |index: u32| earlier[index as usize].end());

            let input_ready = inputs.last.map_or(entry.start, |(time, _)| time.min(entry.start));
            let follows = inputs.follows.filter(|&index| index < at);
            entry.follows = follows.map(|index| Timed { index, ns: end_of(index) - input_ready });
            let ready = entry.start - entry.queued_ns();

            entry.depends_on = inputs.depends_on.filter(|&index| index < at);
            let since = |entry: &Entry| entry.depends_on.map_or(self.steady_from, end_of);
            if self.step_ns.is_some_and(|step| ready - since(entry) > MOST_STEPS_BACK * step)
                || at - entry.depends_on.unwrap_or(0) > MOST_ENTRIES_BACK
            {
                let has_ended = |other: &Entry| other.is_timed() && other.end() <= ready;
                entry.depends_on = earlier.iter().rposition(has_ended).map(|index| index as u32);
            }
            let window = Interval::new(since(entry).min(ready), ready);
            entry.own_ns = window.duration();
            entry.exposed_ns = entry.duration - computing.length_within(entry.interval());

            // The path through a queued kernel's own node would lead into the collective before it.
            let last = match inputs.last {
                Some((_, node)) if entry.queued_ns() > 0 => Some(node),
                _ => inputs.arrival,
            };
            if let Some(last) = last
                && entry.is_steady()
            {
                self.costs.add_path(at, (inputs.piece, last), window);
            }
        }
    }

    /// A call of MPI depends on its thread's previous one.
    fn time_mpi_calls(&mut self, entries: &mut [Entry]) {
        if !self.batches.iter().any(|batch| batch[0].is_on_host()) {
            return;
        }
        let ops = self.analysis.scope().ops(self.analysis.trace());
        let busy = IntervalSet::from_iter(ops.map(|(_, op)| op.interval()));
        let mut latest = FxHashMap::default();
        for (at, (batch, entry)) in (0..).zip(self.batches.iter().zip(entries)) {
            if batch[0].is_on_host() && entry.is_timed() {
                let (previous, since) = latest.insert(batch[0].thread, (at, entry.end())).unzip();
                let window =
                    Interval::new(since.unwrap_or(self.steady_from).min(entry.start), entry.start);
                (entry.depends_on, entry.own_ns) = (previous, window.duration());
                entry.exposed_ns = entry.duration - busy.length_within(entry.interval());
                if entry.is_steady() {
                    self.costs.add_thread(at, batch[0].thread, window);
                }
            }
        }
    }
}

/// `waiting` is when the host waited for the GPU or for MPI.
fn host_share(batches: &[Batch], entries: &[Entry], waiting: IntervalSet) -> f32 {
    let mut steady = batches.iter().zip(entries).filter(|(_, entry)| entry.is_steady());
    let Some(((first, from), (last, to))) = steady.next().zip(steady.next_back()) else {
        return 0.0;
    };
    let calling = Interval::new(first[0].start, last[0].start.max(first[0].start));
    let own = calling.duration() - waiting.length_within(calling);
    share(own, (to.start - from.start).max(calling.duration())) as f32
}
