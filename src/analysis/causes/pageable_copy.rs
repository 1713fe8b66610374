//! Copies from or to memory that is not pinned.

use super::prelude::*;
use crate::analysis::libraries::tags::Situation;
use crate::plumbing::units;

pub static RULE: Rule = Rule {
    summary: "copies block and crawl because host memory is not pinned",
    holds: Some(holds),
    slow_call: Some(slow_call),
    // The driver stages one copy at a time, whichever threads make them.
    stall: Some(|case, stall| case.trace.work(stall.op).is_pageable()),
    yields: super::small_readback::is_awaited_at_once,
    stretched: Some(stretched),
    edit: Some(edit),
    advice,
    remedy: Remedy::AtSite(Change::PinBuffer),
    explanation: Explanation {
        rule: "The GPU cannot reach pageable memory, so the driver stages the data \
            through a buffer of its own. The call holds the host, Async or not: a \
            download until it has ended, a large upload until its stream is free and \
            the data is staged. The copy itself runs at a fraction of the link's rate.",
        evidence: "The copy's record says pageable, and its call lasts as long as earlier \
            work or the copy does. The fixed rate is that of the trace's pinned \
            copies, else the usual one for the GPU's link; `whatif --rates` takes a \
            measured one.",
        innocent: "Uploads of up to 64 KiB, which are staged at once, and downloads of up to 4 KiB \
            that the program goes on to wait for. Pinning leaves the wait after them (see \
            explicit-sync and small-readback). Also a call that takes far longer than staging its \
            bytes can.",
        fix: "Allocate host buffers once with cudaMallocHost, or register them with \
            cudaHostRegister, and copy with the Async call in a stream.",
        before: "float *h = (float *)malloc(size);\n\
            cudaMemcpyAsync(h, d, size, cudaMemcpyDeviceToHost, s);",
        after: "float *h;\n\
            cudaMallocHost(&h, size);\n\
            cudaMemcpyAsync(h, d, size, cudaMemcpyDeviceToHost, s);",
    },
    ..Rule::BASE
};

/// A program seldom needs this much on the host, and what it then does with it is slow too.
const OVERSIZE: u64 = 16 << 20;

fn holds(case: &Case, hold: &WaitEdge) -> bool {
    let Some(call) = hold.call.filter(|&call| !case.is_closing(call)) else { return false };
    // A framework's blocking copy is an Async copy and a wait, which one fix removes together.
    let is_its_wait = || {
        let copy = case.graph.op(hold.edge.from).filter(|&op| case.trace.work(op).is_pageable());
        let before = case.graph.edges(hold.node).find(|(_, edge)| edge.kind == Dependency::Pause);
        let is_next = |copy: OpId| {
            before.and_then(|(_, e)| case.graph.call(e.from)) == case.trace.ops[copy].call
        };
        case.trace.has_framework()
            && hold.kind == Some(CallKind::StreamSync)
            && copy.is_some_and(is_next)
    };
    hold.edge.kind == Dependency::HostWait && (case.copies_pageable(call) || is_its_wait())
}

/// Staging, before an upload and after a download. A call that takes longer than staging its bytes
/// can is slow for another reason, which pinning does not remove.
fn slow_call(case: &Case, slow: &SlowCall) -> Option<Ns> {
    let thread = case.trace.calls[slow.call].thread;
    let is_profiler = is_most(case.whole.profiler_time(Some(thread), slow.interval), slow.excess);
    let bytes = case.graph.submitted(slow.call).and_then(|op| case.trace.work(op).bytes());
    let is_staging = bytes.is_none_or(|bytes| slow.excess <= Machine::longest_staging(bytes));

    (case.copies_pageable(slow.call) && is_staging && !is_profiler)
        .then(|| slow.interval.duration() - Machine::COPY_SETUP)
}

fn stretched(case: &Case) -> Vec<(OpId, Ns)> {
    let excess = |(id, op): (OpId, &Op)| {
        if !case.trace.work(id).is_pageable() {
            return None;
        }
        let copy = case.trace.transfer(id)?;
        let (rate, _) = case.machine().pinned_rate(case.trace.device_of(id), copy.direction);
        let pinned =
            Machine::COPY_SETUP + (copy.bytes? as f64 * 1e9 / rate).min(op.duration() as f64) as Ns;
        (copy.direction != Direction::HostToHost).then_some((id, op.duration() - pinned))
    };
    case.scope.ops(case.trace).filter_map(excess).collect()
}

fn edit(fix: &Fix, plan: &mut Plan) {
    fix.remove_all(plan);
    fix.stop_blocking(plan);
    let copies =
        fix.costly_nodes().filter(|&node| matches!(fix.case.graph.node(node), Node::Op(_)));
    copies.for_each(|copy| plan.forget_overlap(copy));
    // Pinning speeds a copy up even where it would be better not made.
    if fix.labels.present[Cause::RepeatedCopy as usize] {
        for (op, excess) in stretched(fix.case).into_iter().filter(|&(_, excess)| excess > 0) {
            let copy = fix.case.graph.op_node(op);
            let is_repeated = fix.labels.cost_cause(copy) == Some(Cause::RepeatedCopy);
            if is_repeated && fix.covers(copy, LossKind::Cost) {
                plan.shorten(copy, excess);
                plan.forget_overlap(copy);
            }
        }
    }
}

fn pins_batches(case: &Case) -> bool {
    case.trace
        .works
        .iter()
        .any(|work| matches!(work, Work::Copy(copy) if copy.from == Memory::Pinned))
}

fn reduce_first(case: &Case, loss: &Loss, bytes: u64) -> String {
    let stack = case.stack_of(loss.node, loss.kind);
    let signs = case.whole.host.signs(stack);
    let tip = case.trace.tip_inside(Situation::LargeDownload, |sign: Sign| signs.has(sign));
    let how = tip.map_or("argmax, top-k, a sum", |tip| tip.fix);
    format!(
        "One download is {}. If the host needs only a summary of it, make that on the GPU \
        ({how}): that gains more than the estimate. Otherwise:",
        units::bytes(bytes)
    )
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    let (trace, graph) = (case.trace, &case.graph);
    let awaited = || graph.last_op(graph.edge(graph.binding(loss.node)?).from);
    let op = case
        .culprit_of(loss)
        .and_then(|call| graph.submitted(call))
        .or(graph.op(loss.node))
        .or_else(awaited);
    let direction = op
        .and_then(|op| case.trace.transfer(op))
        .map_or(Direction::HostToDevice, |copy| copy.direction);
    let is_async = case.culprit_of(loss).is_some_and(|call| trace.api(call).kind != CallKind::Copy);
    let knows_batches = trace.tip(Situation::PageableBatches).is_some();
    let situation = match direction {
        Direction::DeviceToHost => Situation::PageableDownload,
        _ if knows_batches && case.whole.habits().has_loader && !pins_batches(case) => {
            Situation::PageableBatches
        }
        _ => Situation::PageableUpload,
    };
    let fix = trace.tip(situation).unwrap_or(if is_async {
        "Allocate the host buffer once with cudaMallocHost, or pin it with cudaHostRegister."
    } else {
        "Allocate the host buffer once with cudaMallocHost, or pin it with cudaHostRegister, and \
        copy with cudaMemcpyAsync in the stream that uses the data."
    });
    let rate = op.map(|op| case.machine().pinned_rate(trace.device_of(op), direction));
    let rate = rate.map(|(rate, source)| {
        format!("pinned copies run at {} ({source}) and ", units::rate(rate))
    });
    let bytes = op.and_then(|op| trace.work(op).bytes()).unwrap_or(0);
    let fix = match direction == Direction::DeviceToHost && bytes >= OVERSIZE {
        true => format!("{} {fix}", reduce_first(case, loss, bytes)),
        false => fix.into(),
    };
    Advice::new(fix, rate.unwrap_or_default() + "the host can go on without waiting for them")
        .tried_with(trace.switches(situation))
}
