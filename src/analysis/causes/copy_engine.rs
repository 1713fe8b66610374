//! Copies that wait for the copy engine.

use super::prelude::*;
use super::shared_queue::is_issue_order;
use crate::plumbing::ratio::Ratio;

pub static RULE: Rule = Rule {
    summary: "copies wait behind other copies for the copy engine",
    holds: Some(holds),
    edit: Some(edit),
    advice,
    remedy: Remedy::None("only the program knows which copies may go first"),
    explanation: Explanation {
        rule: "Copies in one direction run one after the other, whatever their streams \
            and priorities. A GPU with one copy engine runs both directions in turn, and under Windows in the order of their calls.",
        evidence: "A ready copy starts as another ends, and the engine was busy for the whole \
            wait. The replay lets a copy pass one that is at least four times as long.",
        innocent: "Copies of similar size that keep the link busy: nothing is lost then.",
        fix: "Issue the urgent copy first, or cut the large one into chunks. With one engine, issue all uploads before the downloads.",
        before: "cudaMemcpyAsync(d1, bulk, 1 << 30, cudaMemcpyHostToDevice, s1);\n\
            cudaMemcpyAsync(d2, urgent, 4096, cudaMemcpyHostToDevice, s2);",
        after: "cudaMemcpyAsync(d2, urgent, 4096, cudaMemcpyHostToDevice, s2);\n\
            cudaMemcpyAsync(d1, bulk, 1 << 30, cudaMemcpyHostToDevice, s1);",
    },
    ..Rule::BASE
};

/// A copy may pass one that is this many times as long. Copies of like size only keep the link busy.
const MUCH_LONGER: Ratio = Ratio::new(4, 1);

fn holds(case: &Case, hold: &WaitEdge) -> bool {
    hold.edge.kind == Dependency::CopyEngine && !super::shared_queue::holds(case, hold)
}

/// A copy that waited much longer than it ran goes first; the link still has to carry it.
fn edit(fix: &Fix, plan: &mut Plan) {
    let graph = &fix.case.graph;
    for (node, edge) in fix.edges() {
        let (own, holder) = (graph.plan.duration(node), graph.edge(edge).from);
        plan.cut(edge);
        if MUCH_LONGER.is_reached(graph.plan.duration(holder), own) {
            plan.waive_claim(node);
            plan.shorten(holder, -plan.duration(node));
        }
    }
}

fn advice(case: &Case, loss: &Loss) -> Advice {
    if matches!(loss.kind, LossKind::Held(edge) if is_issue_order(case, loss.node, case.graph.edge(edge).from))
    {
        return Advice::new(
            "Uploads and downloads share an engine here, which takes them in the order of their calls. Issue all uploads, then all kernels, then all downloads.",
            "no upload is issued behind another stream's download",
        );
    }
    Advice::new(
        "Issue the small copy before the large one, or cut the large one into chunks.",
        "the small copies can go first",
    )
}
