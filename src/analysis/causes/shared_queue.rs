//! Streams that share a hardware queue.

use super::prelude::*;

pub static RULE: Rule = Rule {
    summary: "independent streams share hardware queues",
    holds: Some(holds),
    stall: Some(stall),
    advice,
    blind_spot,
    remedy: Remedy::Setting("CUDA_DEVICE_MAX_CONNECTIONS", "32"),
    explanation: Explanation {
        rule: "Streams are mapped onto CUDA_DEVICE_MAX_CONNECTIONS hardware queues, 8 by \
            default. A queue hands over its entries in order, so one that waits holds \
            up the other streams' entries behind it.",
        evidence: "In cuwhy's own recordings: ready work starts when the entry before it in \
            the same channel does. Elsewhere it is inferred: ready work stalls, with \
            SMs free and other work running, in a context with more streams in use \
            than queues.",
        innocent: "Many streams that do not stall. Some frameworks set one queue on purpose, \
            to fix the order of kernels.",
        fix: "Raise CUDA_DEVICE_MAX_CONNECTIONS, up to 32, or use fewer streams, or feed \
            them in turn.",
        before: "./program",
        after: "CUDA_DEVICE_MAX_CONNECTIONS=32 ./program",
    },
    ..Rule::BASE
};

/// The copy waited for one in the other direction, so the order of their calls held it back.
pub fn is_issue_order(case: &Case, node: NodeId, holder: NodeId) -> bool {
    let direction = |node| Some(case.trace.transfer(case.graph.op(node)?)?.direction);
    direction(node) != direction(holder)
}

/// With too few queues, copies keep the order of their calls even where they have two engines.
pub fn holds(case: &Case, hold: &WaitEdge) -> bool {
    let is_crowded = |op: OpId| {
        case.graph.oversubscribed[case.trace.streams[case.trace.ops[op].stream].context]
            && !Machine::has_one_copy_engine(&case.trace.devices[case.trace.device_of(op)])
    };
    hold.edge.kind == Dependency::Channel
        || (hold.edge.kind == Dependency::CopyEngine
            && is_issue_order(case, hold.node, hold.edge.from)
            && case.graph.op(hold.node).is_some_and(is_crowded))
}

fn stall(case: &Case, stall: &Delay) -> bool {
    let context = case.trace.streams[case.trace.ops[stall.op].stream].context;
    case.graph.oversubscribed[context]
        && is_most(
            case.whole.gpu_use.activity(context).length_within(stall.interval),
            stall.interval.duration(),
        )
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    let fix = match case.settings(loss.node).hardware_queues {
        Machine::MOST_HARDWARE_QUEUES => {
            "All 32 queues are in use. Use fewer streams, or feed them in turn.".to_owned()
        }
        queues => format!(
            "Raise {} from {queues} to 32, or use fewer streams.",
            settings::MAX_CONNECTIONS
        ),
    };
    Advice::new(fix, "every stream has a queue to itself")
}

fn blind_spot(whole: &Background) -> Option<&'static str> {
    let may_share = whole.shared.oversubscribed.contains(&true);
    (may_share && whole.trace.ops.iter().all(|op| op.channel.is_none()))
        .then_some("hardware queues are not recorded; inferred from stalls")
}
