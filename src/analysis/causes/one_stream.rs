//! Uploads and kernels that take turns in one stream.

use std::collections::BTreeSet;

use super::prelude::*;
use crate::analysis::graph::{Anchor, RecordId};
use crate::analysis::libraries::tags::Situation;
use crate::plumbing::ratio::Ratio;

pub static RULE: Rule = Rule {
    summary: "uploads and kernels take turns in one stream",
    depth: Depth::Ordinary,
    slow_call: Some(slow_call),
    stall: Some(|case, stall| case.gate_kind(stall.node) == Some(CallKind::Prefetch)),
    stretched: Some(stretched),
    edit: Some(edit),
    advice,
    remedy: Remedy::None("only the program knows which of its work is independent"),
    explanation: Explanation {
        rule: "A stream runs one thing at a time, so the SMs rest during its uploads and \
            the copy engine during its kernels.",
        evidence: "Uploads that follow kernels in their stream. The replay lets the upload \
            run one round ahead. Where each round is an upload, kernels and a \
            download, and the copies are a fifth of it or more, it deals the rounds to \
            three streams. A program that makes one such round, from pinned memory, has it \
            cut into eight chunks. In a server: a request's work behind that of a thread that serves none.",
        innocent: "Small uploads, and uploads that other streams' kernels already hide.",
        fix: "Deal the chunks to two or three streams with a buffer each, or upload the \
            next input in a stream of its own.",
        before: "for (int i = 0; i < n; i++) {\n\
            \x20 upload(i, s); work<<<g, b, 0, s>>>(i); download(i, s);\n\
            }",
        after: "for (int i = 0; i < n; i++) {\n\
            \x20 auto s = streams[i % 3];\n\
            \x20 upload(i, s); work<<<g, b, 0, s>>>(i); download(i, s);\n\
            }",
    },
    ..Rule::BASE
};

/// A round with less copying than this is more likely a step that needs the one before than a chunk.
const MUCH_COPYING: Ratio = Ratio::percent(20);
/// The buffers that the fix gives to independent rounds, and to rounds that only upload ahead.
const CHUNK_BUFFERS: usize = 3;
const UPLOAD_BUFFERS: usize = 2;

/// A prefetch is an upload that takes its turn too, though no fix is replayed for it.
fn slow_call(case: &Case, slow: &SlowCall) -> Option<Ns> {
    [Some(slow.kind), case.gate_kind(slow.node)]
        .contains(&Some(CallKind::Prefetch))
        .then_some(slow.excess)
}

/// A stream's work from one run of uploads to the next.
#[derive(Clone, Copy)]
struct UploadRound {
    upload: OpId,
    first_kernel: Option<OpId>,
    last: OpId,
    copying: Ns,
    total: Ns,
    downloads: bool,
}

impl UploadRound {
    /// It takes its own input and gives its own output, so it need not follow the round before.
    fn is_chunk(&self) -> bool {
        self.downloads && MUCH_COPYING.is_reached(self.copying, self.total)
    }
}

/// What the whole trace shows, with its ids.
struct UploadRounds {
    /// By stream, in order.
    rounds: Vec<Vec<UploadRound>>,
    /// In a program of one round: the operations that chunks would hide, and for how long.
    hidden_by_chunks: Vec<(OpId, Ns)>,
}

fn upload_rounds<'a>(case: &'a Case) -> &'a UploadRounds {
    case.whole.memos.get(Cause::OneStream, || {
        let rounds = rounds_by_stream(case.whole.trace, case.scope);
        let mut all = rounds.iter().flatten();
        let hidden_by_chunks = match (all.next(), all.next()) {
            (Some(only), None) => hidden_by_chunks(case.whole.trace, case.scope, only),
            _ => Vec::new(),
        };
        UploadRounds { rounds, hidden_by_chunks }
    })
}

/// Calls `visit` with the piece's id of each upload that begins a round, with that round, and with
/// the earlier rounds of its stream.
fn each_round(case: &Case, mut visit: impl FnMut(OpId, &UploadRound, &[UploadRound])) {
    let (trace, all) = (case.trace, &upload_rounds(case).rounds);
    for (id, op) in trace.ops.entries().filter(|&(id, _)| trace.transfer(id).is_some()) {
        let rounds = &all[op.stream.index()];
        if let Ok(at) = rounds.binary_search_by_key(&case.graph.whole_op(id), |round| round.upload)
        {
            visit(id, &rounds[at], &rounds[..at]);
        }
    }
}

/// Those of `hidden_by_chunks` that the piece has.
fn own_hidden(case: &Case) -> impl Iterator<Item = (OpId, Ns)> {
    upload_rounds(case).hidden_by_chunks.iter().filter_map(|&(op, ns)| Some((case.own_op(op)?, ns)))
}

fn rounds_by_stream(trace: &Trace, scope: &Scope) -> Vec<Vec<UploadRound>> {
    const WORTH_HIDING: Ns = 15 * MICROSECOND;
    let mut streams = vec![Vec::<UploadRound>::new(); trace.streams.len()];
    for (id, op) in scope.ops(trace) {
        let copy =
            trace.transfer(id).filter(|copy| !copy.is_migration && op.duration() >= WORTH_HIDING);
        let (direction, rounds) =
            (copy.map(|copy| copy.direction), &mut streams[op.stream.index()]);
        let is_upload = direction == Some(Direction::HostToDevice);
        if is_upload && rounds.last().is_none_or(|round| round.first_kernel.is_some()) {
            rounds.push(UploadRound {
                upload: id,
                first_kernel: None,
                last: id,
                copying: 0,
                total: 0,
                downloads: false,
            });
        }
        if let Some(round) = rounds.last_mut() {
            let is_download = direction == Some(Direction::DeviceToHost);
            round.first_kernel = round.first_kernel.or(trace.transfer(id).is_none().then_some(id));
            (round.last, round.total) = (id, round.total + op.duration());
            round.copying += if is_upload || is_download { op.duration() } else { 0 };
            round.downloads |= is_download;
        }
    }
    streams
}

/// The round's longest stage stays; of the other two, only the first or last chunk's share is left.
fn hidden_by_chunks(trace: &Trace, scope: &Scope, round: &UploadRound) -> Vec<(OpId, Ns)> {
    const CHUNKS: Ns = 8;
    /// Smaller chunks cost more in calls than they gain.
    const SHORTEST_CHUNK: Ns = 50 * MICROSECOND;
    /// Each chunk has an upload and a download.
    const LEAST_COPYING: Ns = 2 * CHUNKS * SHORTEST_CHUNK;
    if !round.is_chunk() || round.first_kernel.is_none() {
        return Vec::new();
    }
    let is_in_round = |&(id, op): &(OpId, &Op)| {
        (round.upload..=round.last).contains(&id) && op.stream == trace.ops[round.upload].stream
    };
    let ops = Vec::from_iter(scope.ops(trace).filter(is_in_round));
    let stage = |id: OpId| match trace.transfer(id).map(|copy| copy.direction) {
        Some(Direction::HostToDevice) => 0,
        Some(Direction::DeviceToHost) => 2,
        _ => 1,
    };
    let mut stages = [0; 3];
    ops.iter().for_each(|&(id, op)| stages[stage(id)] += op.duration());
    // Pageable copies overlap nothing, and many kernels are unlikely to work part by part.
    let is_one_pass = ops.len() <= CHUNKS as usize && ops.is_sorted_by_key(|&(id, _)| stage(id));
    if !is_one_pass
        || round.copying < LEAST_COPYING
        || ops.iter().any(|&(id, _)| trace.work(id).is_pageable())
    {
        return Vec::new();
    }
    let longest = (0..3).max_by_key(|&stage| stages[stage]);
    let hidden = ops.into_iter().filter(|&(id, _)| Some(stage(id)) != longest);
    hidden.map(|(id, op)| (id, op.duration() - op.duration() / CHUNKS)).collect()
}

/// The uploads that could run beside kernels. They take no longer than they should, but all of their
/// time can be hidden.
fn stretched(case: &Case) -> Vec<(OpId, Ns)> {
    let mut uploads = Vec::from_iter(own_hidden(case));
    each_round(case, |upload, _, earlier| {
        if !earlier.is_empty() {
            uploads.push((upload, case.trace.ops[upload].duration()));
        }
    });
    uploads
}

fn edit(fix: &Fix, plan: &mut Plan) {
    let graph = &fix.case.graph;
    leave_background(fix, plan);
    for (op, hidden) in own_hidden(fix.case) {
        if fix.covers(graph.op_node(op), LossKind::Cost) {
            plan.shorten(graph.op_node(op), hidden);
        }
    }
    let node = |op: OpId| graph.node_of(RecordId::Op(op));
    let after = |round: &UploadRound, offset| Some(Anchor { node: node(round.last)?, offset });
    each_round(fix.case, |upload, round, earlier| {
        let upload = graph.op_node(upload);
        let mut order = graph.edges(upload).filter(|(_, edge)| edge.kind == Dependency::Stream);
        let (Some(previous), Some((edge, _))) = (earlier.last(), order.next()) else { return };
        if !fix.covers(upload, LossKind::Cost) {
            return;
        }
        let latency = plan.lag(edge).unwrap_or(0);
        plan.cut(edge);
        let is_chunk = round.is_chunk() && previous.is_chunk();
        let buffers = if is_chunk { CHUNK_BUFFERS } else { UPLOAD_BUFFERS };
        let freed = earlier.iter().rev().nth(buffers - 1);
        if let Some(freed) = freed.and_then(|round| after(round, latency)) {
            plan.connect(upload, freed);
        }
        if !is_chunk
            && let Some(kernel) = round.first_kernel.and_then(node)
            && let Some(previous) = after(previous, Machine::BETWEEN_KERNELS)
        {
            plan.connect(kernel, previous);
        }
    });
}

/// Requests get a stream of their own, in which each thread's work keeps its order.
fn leave_background(fix: &Fix, plan: &mut Plan) {
    if fix.case.whole.rounds.requests.is_none() {
        return;
    }
    let (Case { trace, graph, .. }, mut last) =
        (fix.case, vec![None; fix.case.trace.threads.len()]);
    for (id, call) in trace.calls.entries() {
        let op = graph.submitted(id).map(|op| graph.op_node(op));
        for node in op.into_iter().chain([graph.call_node(id)]) {
            for (edge, from) in graph.edges(node) {
                let is_of_stream = from.kind == Dependency::Stream
                    || from.kind == Dependency::HostWait
                        && trace.api(id).kind == CallKind::StreamSync;
                if is_of_stream
                    && fix.case.follows_background(node, from.from)
                    && fix.covers(node, LossKind::Held(edge))
                {
                    let offset = plan.lag(edge).unwrap_or(0);
                    plan.cut(edge);
                    if let Some(own) = last[call.thread.index()] {
                        plan.connect(node, Anchor { node: own, offset });
                    }
                }
            }
        }
        last[call.thread.index()] = op.or(last[call.thread.index()]);
    }
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    if matches!(loss.kind, LossKind::Held(_)) {
        let fix = "Serve requests in a stream of their own, with a higher priority than the other thread's.";
        return Advice::new(fix, "requests need nothing of that thread's work")
            .summarised("requests wait behind another thread's work in their stream");
    }
    if !upload_rounds(case).hidden_by_chunks.is_empty() {
        let fix = case.trace.tip(Situation::Chunks).unwrap_or(
            "Cut the data into about eight chunks, and give each its own stream for its \
            cudaMemcpyAsync up, its kernel and its cudaMemcpyAsync down.",
        );
        return Advice::new(fix, "each part of the output needs only its own part of the input")
            .summarised("the upload, the kernel and the download run one after the other");
    }
    let streams =
        case.trace.streams.ids().filter(|id| !upload_rounds(case).rounds[id.index()].is_empty());
    let streams = Vec::from_iter(streams);
    let contexts =
        BTreeSet::from_iter(streams.iter().map(|&stream| case.trace.streams[stream].context));
    let more = "Each stream still alternates between uploads and kernels. Use more streams and buffers, up to three for each one now.";
    let fix = case.trace.tip(Situation::OneStream).unwrap_or(
        "Deal the chunks to three streams with a buffer each, or upload the next \
            input in a stream of its own.",
    );
    Advice::new(
        if streams.len() > contexts.len() { more } else { fix },
        "each upload has a buffer of its own and does not need the kernels before it",
    )
}
