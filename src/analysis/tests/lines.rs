//! The lines of launches that have no stack, or whose thread runs none of the user's code.

use crate::analysis::Analysis;
use crate::analysis::evidence::sites::Sites;
use crate::analysis::graph::SharedFacts;
use crate::trace::sketch::Sketch;
use crate::trace::{Id, Scope, Trace};

/// `mul@3` is an operator at a line, `Mul` a node of the backward pass, `+` the engine's own work
/// and `?` a stack that was cut short. A `'` sets apart two launches of one node. The launches are
/// made five times over, and only the first two rounds have stacks.
fn record(launches: &str) -> Trace {
    let mut sketch = Sketch::new();
    let rounds = (0..5).flat_map(|round| launches.split(' ').map(move |word| (round, word)));
    for (index, (round, word)) in rounds.enumerate() {
        let (name, line) = word.split_once('@').unwrap_or((word, ""));
        let in_engine = "torch::autograd::Engine::evaluate_function()|libtorch.so".to_owned();
        let frames = match name {
            _ if !line.is_empty() => {
                vec![format!("f|/a/m.py|{line}"), format!("at::_ops::{name}::call(T)|libtorch.so")]
            }
            "+" => vec![in_engine],
            "?" => vec!["deep|libtorch.so".into()],
            _ => {
                let node = format!(
                    "torch::autograd::generated::{}Backward0::apply(V&&)|libtorch.so",
                    name.replace('\'', "")
                );
                vec![format!("{name}|libtorch.so"), node, in_engine]
            }
        };
        let stack = sketch.stack(&Vec::from_iter(frames.iter().map(String::as_str)));
        sketch.on_thread(if line.is_empty() { 2 } else { 1 });
        let at = 10 * index as i64 + 10;
        sketch.kernel(name, 7, at..at + 2, at + 3..at + 5);
        sketch.builder.trace.calls[Id::new(index)].stack = (round < 2).then_some(stack);
    }
    sketch.finish()
}

/// Those of the last round, with 0 for none.
fn lines(launches: &str) -> Vec<u32> {
    let trace = record(launches);
    let scope = Scope::whole(&trace);
    let sites = Sites::new(&SharedFacts::new(&trace, &scope, None, &[]));
    let line = |call| sites.of(call).and_then(|site| sites.frame(site).line).unwrap_or(0);
    trace.calls.ids().skip(trace.calls.len() / 5 * 4).map(line).collect()
}

#[test]
fn one_kernel_keeps_each_of_its_lines_in_the_rounds_without_stacks() {
    assert_eq!(lines("tanh@1 relu@2 mm@3 exp@4 relu@5 mm@6"), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn nodes_of_one_kind_get_the_lines_of_their_operators_in_reverse() {
    assert_eq!(lines("mm@1 relu@2 mm@3 mm@4 Mm Mm' Mm Mm' + Relu Mm")[4..], [4, 4, 3, 3, 3, 2, 1]);
    // The optimizer's product, and one that needs no gradient, make no node.
    assert_eq!(lines("mul@1 tanh@2 mul@3 exp@4 Mul Tanh")[4..], [3, 2]);
}

#[test]
fn a_node_that_fits_two_lines_or_none_gets_no_line() {
    assert_eq!(lines("mul@1 mul@2 tanh@3 Tanh Mul")[3..], [3, 0]);
    assert_eq!(lines("exp@1 tanh@2 Tanh ? + View Exp")[2..], [2, 0, 0, 0, 1]);
    assert_eq!(lines("exp@1 tanh@1 Tanh View Exp")[2..], [1, 1, 1]);
}

#[test]
fn work_under_a_librarys_model_has_the_line_of_its_innermost_module() {
    const CALL: &str = "_call_impl|/env/site-packages/torch/nn/modules/module.py|1786";
    const LINEAR: &str = "forward|/env/site-packages/torch/nn/modules/linear.py|134";
    const BLOCK: &str = "forward|/env/site-packages/timm/layers/mlp.py|48";
    const MODEL: &str = "forward|/env/site-packages/timm/models/vit.py|900";
    let module = |frames: &[&str]| {
        let mut sketch = Sketch::new();
        let stack = sketch.stack(&[frames, &["main|/a/train.py|7"]].concat());
        sketch.kernel("gemm", 7, 10..12, 13..15);
        sketch.builder.trace.calls[Id::new(0)].stack = Some(stack);
        let trace = sketch.finish();
        Analysis::new(&trace, &Scope::whole(&trace)).kernel_lines()[0]
            .module
            .and_then(|frame| frame.line)
    };
    assert_eq!(module(&[LINEAR, CALL, BLOCK, CALL, MODEL, CALL]), Some(48));
    assert_eq!(module(&[LINEAR, CALL, "forward|/a/own.py|3", CALL, MODEL, CALL]), Some(134));
    assert_eq!(module(&["forward|/a/own.py|3", CALL]), None);
}
