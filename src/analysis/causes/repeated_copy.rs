//! Uploads of bytes that the GPU has had already.
//!
//! The cause claims only the uploads' own time. Their calls still block for the reasons that other
//! causes name, so those keep their evidence, and this fix is the better of two for the same copies.

use rustc_hash::{FxHashMap, FxHashSet};

use super::prelude::*;
use crate::analysis::graph::{Anchor, NEARBY};
use crate::analysis::libraries::tags::Situation;
use crate::plumbing::units;

pub static RULE: Rule = Rule {
    summary: "bytes that the GPU has had already are uploaded again",
    stretched: Some(stretched),
    edit: Some(edit),
    advice,
    remedy: Remedy::None("only the program knows that the device's copy is still good"),
    explanation: Explanation {
        rule: "A constant that lives on the host travels again at each use. A result that passes \
            through a host array between two stages travels twice. Pinning makes such copies \
            faster, but they need not be made at all.",
        evidence: "Uploads of one line have equal hashes, with kernels between them. The tracer \
            hashes only some, and the rest are inferred if all of those agree. A round trip is \
            inferred from a download and an upload of the same host buffer, with no launch between \
            them and too little host time to have reworked the data. Only cuwhy's own recordings \
            have the hashes and the addresses.",
        innocent: "A buffer that is refilled, equal weights that are loaded once, data that moves \
            on to another GPU, and copies of up to 4 KiB.",
        fix: "Upload once and keep the device buffer. Hand device memory from one stage to the \
            next.",
        before: "for (int i = 0; i < n; i++) {\n\
            \x20 cudaMemcpy(d_table, table, size, cudaMemcpyHostToDevice);\n\
            \x20 work<<<g, b>>>(d_table, i);\n\
            }",
        after: "cudaMemcpy(d_table, table, size, cudaMemcpyHostToDevice);\n\
            for (int i = 0; i < n; i++) work<<<g, b>>>(d_table, i);",
    },
    ..Rule::BASE
};

/// Such copies cost their call, not their bytes.
const TINY: u64 = 4 << 10;
/// About the fastest that a core rewrites memory.
const REWORKED_BYTES_PER_NS: u64 = 16;

/// The uploads that need not have been made. The ids are the whole trace's.
type Repeats = FxHashMap<OpId, Repeat>;

/// How an upload is known to be one.
#[derive(Clone, Copy)]
enum Repeat {
    /// An earlier upload had the same hash.
    Hashed,
    /// It has no hash, but this many uploads like it have the same one.
    LikeHashed(usize),
    /// It brings back what this download fetched.
    RoundTrip(OpId),
}

fn repeats<'a>(case: &'a Case) -> &'a Repeats {
    case.whole.memos.get(Cause::RepeatedCopy, || {
        let uploads = uploads(&case.whole);
        let mut repeats = equal_uploads(&uploads);
        repeats.extend(
            uploads
                .iter()
                .filter_map(|upload| Some((upload.op, Repeat::RoundTrip(upload.returns?)))),
        );
        repeats
    })
}

/// Whether the loss lacks two equal hashes of its own.
pub fn is_inferred(case: &Case, loss: &Loss) -> bool {
    loss.cause == Cause::RepeatedCopy && !matches!(evidence(case, loss), Some(Repeat::Hashed))
}

fn evidence(case: &Case, loss: &Loss) -> Option<Repeat> {
    repeats(case).get(&case.graph.whole_op(case.graph.op(loss.node)?)).copied()
}

/// The context, the size, and the file and line of the user's code.
type UploadKey = (ContextId, u64, Option<(Option<TextId>, Option<u32>)>);

struct Upload {
    op: OpId,
    key: UploadKey,
    source: u64,
    content: Option<u64>,
    /// How many launches its process had made.
    launches: usize,
    /// The download that it undoes.
    returns: Option<OpId>,
}

#[derive(Clone, Copy)]
struct Download {
    op: OpId,
    call: CallId,
    /// How much its process had done that could change the data.
    changes: usize,
}

fn uploads(whole: &Background) -> Vec<Upload> {
    let trace = whole.trace;
    let mut uploads = Vec::new();
    let mut downloads = FxHashMap::<(ProcessId, u64), Download>::default();
    let mut counts = vec![(0, 0); trace.processes.len()];
    for (id, call) in trace.calls.entries().filter(|(_, call)| !call.is_captured) {
        let process = trace.threads[call.thread].process;
        let (launches, host_functions) = &mut counts[process.index()];
        match trace.apis[call.api].kind {
            CallKind::Launch | CallKind::GraphLaunch => *launches += 1,
            CallKind::HostFunction => *host_functions += 1,
            CallKind::Copy | CallKind::CopyAsync => {
                let Some((op, direction, bytes, host)) = large_copy(whole, id) else { continue };
                let changes = *launches + *host_functions;
                if direction == Direction::DeviceToHost {
                    downloads.insert((process, host), Download { op, call: id, changes });
                    continue;
                }
                let download = downloads.remove(&(process, host));
                // The hash was taken as the call began, which may be before the bytes arrived.
                let is_filled =
                    download.is_none_or(|download| trace.ops[download.op].end <= call.start);
                let frame = call.stack.and_then(|stack| trace.stacks[stack].user_frame());
                let context = trace.streams[trace.ops[op].stream].context;
                let content = if is_filled { trace.arguments_of(id).content } else { None };
                let undone = download.filter(|&download| {
                    download.changes == changes && comes_straight_back(whole, download, id, op)
                });
                uploads.push(Upload {
                    op,
                    key: (context, bytes, frame.map(|frame| (frame.file, frame.line))),
                    source: host,
                    content,
                    launches: *launches,
                    returns: undone.map(|download| download.op),
                });
            }
            _ => {}
        }
    }
    uploads
}

/// A call's copy between the host and a GPU, with its direction, size and host address.
fn large_copy(whole: &Background, call: CallId) -> Option<(OpId, Direction, u64, u64)> {
    let arguments = &whole.trace.arguments[whole.trace.calls[call].arguments?];
    let op = whole.shared.submitted(call)?;
    let copy = whole.trace.transfer(op)?;
    let host = match copy.direction {
        Direction::HostToDevice => arguments.source?,
        Direction::DeviceToHost => arguments.address?,
        _ => return None,
    };
    Some((op, copy.direction, copy.bytes.filter(|&bytes| bytes > TINY)?, host))
}

/// Whether one thread fetched the data and sent it back with no time to rework it.
fn comes_straight_back(whole: &Background, download: Download, call: CallId, upload: OpId) -> bool {
    const MOST_CALLS_BETWEEN: usize = 1024;
    let trace = whole.trace;
    let (down, up, thread) =
        (&trace.ops[download.op], &trace.ops[upload], trace.calls[call].thread);
    let size = |op| trace.transfer(op).and_then(|copy| copy.bytes).unwrap_or(0);
    let is_pair = size(download.op) == size(upload)
        && trace.streams[down.stream].context == trace.streams[up.stream].context
        && trace.calls[download.call].thread == thread
        && down.end <= up.start
        && call.index() - download.call.index() <= MOST_CALLS_BETWEEN;
    let host_time = || {
        let calls = (*trace.calls)[download.call.index()..=call.index()].iter();
        let calls = calls.filter(|call| call.thread == thread && !call.is_nested);
        let pauses = calls.clone().zip(calls.skip(1));
        pauses
            .map(|(before, after)| {
                Interval::new(before.end.max(down.end).min(after.start), after.start)
            })
            .map(|pause| pause.duration() - whole.profiler_time(Some(thread), pause))
            .sum::<Ns>()
    };
    is_pair && host_time() < (size(upload) / REWORKED_BYTES_PER_NS) as Ns
}

/// What the hashes of a group of uploads say.
#[derive(Default)]
struct Hashes {
    count: usize,
    contents: FxHashSet<u64>,
}

impl Hashes {
    fn add(&mut self, content: u64) {
        self.count += 1;
        self.contents.insert(content);
    }
}

fn equal_uploads(uploads: &[Upload]) -> Repeats {
    // A line may serve several buffers, and a staging buffer several lines.
    let keys = |upload: &Upload| [(upload.key, Some(upload.source)), (upload.key, None)];
    let mut groups = FxHashMap::<_, Hashes>::default();
    for (upload, content) in uploads.iter().filter_map(|upload| Some((upload, upload.content?))) {
        keys(upload).into_iter().for_each(|key| groups.entry(key).or_default().add(content));
    }
    let mut first_uses = FxHashMap::default();
    let judge = |upload: &Upload| {
        let (content, evidence) = match upload.content {
            Some(content) => (content, Repeat::Hashed),
            None => {
                let mut known = keys(upload).into_iter().filter_map(|key| groups.get(&key));
                let group = known
                    .find(|group| group.count > 1)
                    .filter(|group| group.contents.len() == 1)?;
                (*group.contents.iter().next()?, Repeat::LikeHashed(group.count))
            }
        };
        // Equal bytes with no launch between them fill different buffers.
        let first = *first_uses.entry((upload.key.0, content)).or_insert(upload.launches);
        (first < upload.launches).then_some((upload.op, evidence))
    };
    uploads.iter().filter_map(judge).collect()
}

fn stretched(case: &Case) -> Vec<(OpId, Ns)> {
    let repeats = repeats(case);
    if repeats.is_empty() {
        return Vec::new();
    }
    let chosen = case
        .scope
        .ops(case.trace)
        .filter(|&(id, _)| repeats.contains_key(&case.graph.whole_op(id)));
    chosen.map(|(id, op)| (id, op.duration())).collect()
}

fn edit(fix: &Fix, plan: &mut Plan) {
    let graph = &fix.case.graph;
    for node in fix.costly_nodes() {
        let Some(upload) = graph.op(node) else { continue };
        remove(fix.case, upload, plan);
        if let Some(&Repeat::RoundTrip(download)) = repeats(fix.case).get(&graph.whole_op(upload))
            && let Some(download) = fix.case.own_op(download)
        {
            remove(fix.case, download, plan);
            // The host no longer stands between the data's producer and its consumer.
            plan.connect(node, Anchor { node: graph.op_node(download), offset: 0 });
        }
    }
}

/// Removes a copy, its call, and a wait for it that follows at once.
fn remove(case: &Case, op: OpId, plan: &mut Plan) {
    let (graph, node) = (&case.graph, case.graph.op_node(op));
    plan.advance(&graph.shape, node, graph.stall(node));
    graph.shape.edges(node).for_each(|edge| plan.limit_lag(edge, 0));
    plan.limit_duration(node, 0);
    plan.waive_claim(node);
    let Some(call) = case.trace.ops[op].call else { return };
    for call in [Some(call), its_wait(case, call, op)].into_iter().flatten() {
        let last = graph.call_node(call);
        let first = graph.edges(last).find(|(_, edge)| edge.kind == Dependency::SameCall);
        for half in first.map(|(_, edge)| edge.from).into_iter().chain([last]) {
            let waits = graph.edges(half).filter(|(_, edge)| edge.kind == Dependency::HostWait);
            waits.for_each(|(edge, _)| plan.cut(edge));
            plan.limit_duration(half, 0);
        }
    }
}

fn its_wait(case: &Case, copy: CallId, op: OpId) -> Option<CallId> {
    let (calls, graph) = (&case.trace.calls, &case.graph);
    let mut later = (copy.index() + 1..calls.len()).take(NEARBY).map(CallId::new);
    let next = later.find(|&id| calls[id].thread == calls[copy].thread && !calls[id].is_nested)?;
    let awaits_it = graph
        .edges(graph.call_node(next))
        .any(|(_, edge)| edge.kind == Dependency::HostWait && graph.last_op(edge.from) == Some(op));
    let is_wait = case.trace.api(next).kind == CallKind::StreamSync && !case.is_closing(next);
    (is_wait && awaits_it).then_some(next)
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    let copy = case.graph.op(loss.node).and_then(|op| case.trace.transfer(op));
    let size = units::bytes(copy.and_then(|copy| copy.bytes).unwrap_or(0));
    let evidence = evidence(case, loss);
    if let Some(Repeat::RoundTrip(_)) = evidence {
        let how = case.trace.tip(Situation::RoundTrip).unwrap_or(
            "pass device memory from kernel to kernel, and download only the final result",
        );
        return Advice::new(
            format!("{size} go to the host and straight back. Keep them on the GPU: {how}."),
            "the host neither reads nor changes the data on its way, as its timing suggests",
        );
    }
    let how = case
        .trace
        .tip(Situation::RepeatedUpload)
        .unwrap_or("keep the device buffer, and reset it on the GPU if kernels overwrite it");
    let room = "the GPU has room to keep them";
    Advice::new(
        format!("The same {size} are uploaded again and again. Upload them once: {how}."),
        match evidence {
            Some(Repeat::LikeHashed(hashes)) => {
                format!("all these uploads are equal, as the {hashes} hashed ones are, and {room}")
            }
            _ => room.to_owned(),
        },
    )
}
