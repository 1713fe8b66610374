//! Ties NCCL's calls to their kernels, and infers the calls that a source does not describe.

use rustc_hash::{FxHashMap, FxHashSet};

use super::communicators::NcclCall;
use super::known::nccl;
use crate::trace::*;

impl Pattern {
    /// From the name of a function, an operator or a kernel.
    pub fn named(name: &str) -> Self {
        use Pattern::*;
        #[rustfmt::skip]
        const WORDS: [(&str, Pattern); 17] = [
            ("allreduce", AllReduce), ("allgather", AllGather), ("reducescatter", ReduceScatter),
            ("alltoall", AllToAll), ("barrier", Barrier), ("broadcast", Broadcast),
            ("bcast", Broadcast), ("scatter", Scatter), ("crossdevice", AllReduce),
            ("reduce", Reduce), ("gather", Gather), ("scan", Scan), ("sendrecv", SendRecv),
            ("send", Send), ("recv", Recv), ("wait", Wait), ("probe", Wait),
        ];
        let name = name.split(['(', '<']).next().unwrap_or(name).to_lowercase().replace('_', "");
        WORDS.iter().find(|(word, _)| name.contains(word)).map_or(Unknown, |&(_, pattern)| pattern)
    }

    pub fn nccl_function(self) -> String {
        match self {
            Self::Unknown => "collective".into(),
            _ => format!("nccl{self:?}"),
        }
    }
}

/// Expects linked operations, and `has_peers` to be set.
pub fn settle_exchanges(trace: &mut Trace) {
    let mut exchanges = std::mem::take(&mut trace.exchanges);
    if exchanges.iter().all(Exchange::is_on_host) {
        exchanges.extend(named_by_ranges(trace));
    }
    let order = |exchange: &Exchange| (exchange.start, exchange.op, exchange.thread, exchange.end);
    exchanges.sort_by_key(order);
    number_from_creation(trace, &mut exchanges);
    copy_memberships(trace, &mut exchanges);
    let launches = launches(trace);
    find_lone_members(trace, &launches, &mut exchanges);
    let unclaimed = link(trace, launches, &mut exchanges);
    exchanges.extend(unclaimed);
    exchanges.sort_by_key(order);
    trace.exchanges = exchanges;
}

/// Whether it is one of NCCL's functions that other members must answer. `ncclPutSignal` is not.
pub fn is_nccl_exchange(function: &str) -> bool {
    function.starts_with("nccl")
        && function.eq_ignore_ascii_case(&Pattern::named(function).nccl_function())
}

fn named_by_ranges(trace: &Trace) -> impl Iterator<Item = Exchange> {
    let calls: IdVec<TextId, bool> =
        trace.texts.iter().map(|name| is_nccl_exchange(name)).collect();
    trace.ranges.iter().filter(move |range| calls[range.name]).map(|range| {
        let (time, function) =
            (Interval::new(range.start, range.end), trace.texts[range.name].to_string());
        Exchange { is_inferred: true, ..Exchange::new(time, range.thread, function) }
    })
}

/// A trace that saw a process's only communicator made has seen all of its collectives.
fn number_from_creation(trace: &Trace, exchanges: &mut [Exchange]) {
    if exchanges.is_empty() {
        return;
    }
    let mut made = IdVec::<ProcessId, usize>::from(vec![0; trace.processes.len()]);
    for range in trace.ranges.iter() {
        made[trace.threads[range.thread].process] +=
            usize::from(NcclCall::makes_one(&trace.texts[range.name]));
    }
    let mut counts = FxHashMap::<_, u64>::default();
    for exchange in exchanges
        .iter_mut()
        .filter(|exchange| exchange.communicator.is_none() && !exchange.is_on_host())
    {
        let process = trace.threads[exchange.thread].process;
        if made[process] == 1 && !Pattern::named(&exchange.function).is_pairwise() {
            let count = counts.entry(process).or_default();
            exchange.communicator = Some(0);
            exchange.sequence = Some(std::mem::replace(count, *count + 1));
        }
    }
}

fn copy_memberships(trace: &Trace, exchanges: &mut [Exchange]) {
    let memberships =
        trace.memberships.iter().map(|row| ((row.process, Some(row.communicator)), row));
    let memberships = FxHashMap::from_iter(memberships);
    for exchange in exchanges {
        let process = trace.threads[exchange.thread].process;
        if let Some(known) = memberships.get(&(process, exchange.communicator)) {
            (exchange.member, exchange.size) = (known.member, known.size);
        }
    }
}

/// A split can leave a process alone in a communicator, whose calls launch no collective kernel.
/// That shows where the next such launch lies inside a call on another communicator.
fn find_lone_members(trace: &Trace, launches: &[CollectiveLaunch], exchanges: &mut [Exchange]) {
    let key = |exchange: &Exchange| {
        Some((trace.threads[exchange.thread].process, exchange.communicator?))
    };
    let (mut passed_over, mut launching) = (FxHashSet::default(), FxHashSet::default());
    let (mut next, mut since_launch) = (0, FxHashMap::<ThreadId, Vec<&Exchange>>::default());
    for call in launches.iter().map(|&(id, ..)| &trace.calls[id]) {
        while let Some(exchange) =
            exchanges.get(next).filter(|exchange| exchange.start <= call.start)
        {
            since_launch.entry(exchange.thread).or_default().push(exchange);
            next += 1;
        }
        let earlier = since_launch.remove(&call.thread).unwrap_or_default();
        if let Some((around, rest)) = earlier.split_last().filter(|(last, _)| last.end >= call.end)
        {
            launching.extend(key(around));
            passed_over.extend(rest.iter().filter_map(|exchange| key(exchange)));
        } else if let [first, ..] = &earlier[..]
            && earlier.iter().all(|exchange| key(exchange) == key(first))
        {
            launching.extend(key(first));
        }
    }
    launching.extend(
        exchanges
            .iter()
            .filter(|exchange| exchange.is_open || exchange.peer > Some(0))
            .filter_map(key),
    );
    for exchange in
        exchanges.iter_mut().filter(|exchange| exchange.size.is_none() && !exchange.is_on_host())
    {
        if key(exchange).is_some_and(|key| passed_over.contains(&key) && !launching.contains(&key))
        {
            (exchange.member, exchange.size) = (Some(0), Some(1));
        }
    }
}

/// A launch of a collective kernel, with the kernel's record if it has one, and its name.
type CollectiveLaunch = (CallId, Option<OpId>, TextId);

fn launches(trace: &Trace) -> Vec<CollectiveLaunch> {
    let mut known = FxHashMap::default();
    let mut exchanges =
        |name: TextId| *known.entry(name).or_insert_with(|| trace.is_collective(name));
    let name = |work: &Work| match work {
        Work::Kernel(kernel) if exchanges(kernel.name) => Some(kernel.name),
        _ => None,
    };
    let names: IdVec<WorkId, _> = trace.works.iter().map(name).collect();
    let name = |arguments: &Arguments| arguments.kernel.filter(|&name| exchanges(name));
    let launched: IdVec<ArgumentsId, _> = trace.arguments.iter().map(name).collect();
    if names.iter().chain(launched.iter()).all(Option::is_none) {
        return Vec::new();
    }
    let ran =
        trace.ops.entries().filter_map(|(id, op)| Some((op.call?, Some(id), names[op.work]?)));
    let submitted = trace.calls.entries().filter_map(|(id, call)| {
        let is_launch = trace.apis[call.api].kind == CallKind::Launch && !call.is_nested;
        if is_launch { Some((id, None, launched[call.arguments?]?)) } else { None }
    });
    let mut all = Vec::from_iter(ran.chain(submitted));
    all.sort_by_key(|&(call, op, _)| (call, op.is_none(), op));
    all.dedup_by(|later, earlier| later.0 == earlier.0 && later.1.is_none());
    all
}

/// NCCL launches inside a call or, for a group, once for each communicator at the group's end.
/// Returns an exchange for each kernel that no call accounts for, such as a graph's.
fn link(
    trace: &Trace,
    launches: Vec<CollectiveLaunch>,
    exchanges: &mut [Exchange],
) -> Vec<Exchange> {
    let (mut next, mut pending, mut unclaimed) = (0, Vec::<usize>::new(), Vec::new());
    for (id, op, name) in launches {
        let (call, name) = (&trace.calls[id], &*trace.texts[name]);
        let begun = exchanges.partition_point(|exchange| exchange.start <= call.start).max(next);
        pending.extend(
            (next..begun)
                .filter(|&at| !exchanges[at].is_on_host() && exchanges[at].size != Some(1)),
        );
        next = begun;
        let process = |thread: ThreadId| trace.threads[thread].process;
        let of_thread = |at: &usize| exchanges[*at].thread == call.thread;
        let of_process = |at: &usize| process(exchanges[*at].thread) == process(call.thread);
        if let Some(around) =
            pending.iter().copied().rfind(of_thread).filter(|&at| exchanges[at].end >= call.end)
        {
            pending.retain(|at| *at == around || !of_thread(at));
        }
        let first =
            pending.iter().copied().find(of_thread).or(pending.iter().copied().find(of_process));
        let group = first.map(|at| (exchanges[at].thread, exchanges[at].communicator));
        let is_carried =
            |at: &mut usize| Some((exchanges[*at].thread, exchanges[*at].communicator)) == group;
        let carried = Vec::from_iter(pending.extract_if(.., is_carried));
        for &at in &carried {
            let exchange = &mut exchanges[at];
            (exchange.call, exchange.op, exchange.stack) =
                (Some(id), op, exchange.stack.or(call.stack));
            if carried.len() == 1 && exchange.datatype.is_none() {
                exchange.datatype = nccl::datatype(name);
            }
        }
        if carried.is_empty() && !call.is_captured {
            let function = Pattern::named(name).nccl_function();
            unclaimed.push(Exchange {
                call: Some(id),
                op,
                stack: call.stack,
                datatype: nccl::datatype(name),
                is_inferred: true,
                ..Exchange::new(call.interval(), call.thread, function)
            });
        }
    }
    unclaimed
}
