//! Which fix a program of many small launches is given.

use crate::analysis::Analysis;
use crate::analysis::cause::Cause;
use crate::analysis::evidence::blame::Phase;
use crate::analysis::findings::finding::Finding;
use crate::trace::sketch::Sketch;
use crate::trace::{MICROSECOND as US, Ns, Scope};

const MODULE: &str = "_call_impl|/env/site-packages/torch/nn/modules/module.py|1786";
const MODEL: &[&str] = &["forward|/a/train.py|5", MODULE, "main|/a/train.py|20"];
const BACKWARD: &[&str] =
    &["backward|/env/site-packages/torch/autograd/__init__.py|1", "main|/a/train.py|20"];
const LOG: &[&str] = &["main|/a/train.py|22"];
const AVERAGE: &[&str] = &["update_ema|/a/train.py|12", "main|/a/train.py|21"];

#[derive(Clone, Copy)]
enum Action {
    Launch(&'static str, &'static [&'static str]),
    Wait(&'static [&'static str]),
}

/// Ten annotated steps, in which a kernel of 2 µs is launched every 20 µs.
fn findings(step: &[Action]) -> Vec<Finding> {
    let (mut sketch, mut at) = (Sketch::new(), 0 as Ns);
    for _ in 0..10 {
        sketch.range("step", at..at + step.len() as Ns * 20 * US);
        for action in step {
            let (Action::Launch(_, frames) | Action::Wait(frames)) = action;
            match action {
                Action::Launch(name, _) => {
                    sketch.kernel(name, 7, at..at + 5 * US, at + 6 * US..at + 8 * US)
                }
                Action::Wait(_) => {
                    _ = sketch.call_on("cudaStreamSynchronize", at..at + 5 * US, Some(7), None)
                }
            }
            let stack = sketch.stack(frames);
            sketch.builder.trace.calls.last_mut().unwrap().stack = Some(stack);
            at += 20 * US;
        }
    }
    let trace = sketch.finish();
    Analysis::new(&trace, &Scope::whole(&trace)).diagnosis().findings
}

fn fix_for_launches(step: &[Action]) -> String {
    let parts = findings(step).into_iter().flat_map(|finding| finding.parts);
    parts.into_iter().find(|part| part.cause == Cause::LaunchBound).unwrap().fix
}

#[test]
fn a_loop_over_tensors_gets_foreach_and_a_model_gets_a_graph() {
    let model = [Action::Launch("layer", MODEL); 30];
    let fix = fix_for_launches(&[&model[..], &[Action::Launch("lerp", AVERAGE); 60]].concat());
    assert!(fix.contains("_foreach"), "{fix}");
    let fix = fix_for_launches(&model);
    assert!(fix.to_lowercase().contains("graph") && !fix.contains("Remove"), "{fix}");
}

#[test]
fn waits_inside_a_model_come_before_its_graph() {
    let layer = [&[Action::Launch("layer", MODEL); 9][..], &[Action::Wait(MODEL)]].concat();
    let fix = fix_for_launches(&layer.repeat(10));
    assert!(fix.starts_with("Each step has 10 waits for the GPU, as at train.py:5"), "{fix}");
}

#[test]
fn a_program_of_directives_is_told_of_directives() {
    let fix = |kernel| fix_for_launches(&[Action::Launch(kernel, &["main|/a/heat.c|9"]); 30]);
    assert!(fix("nvkernel_diffuse_F1L88_2").contains("target regions"));
    assert!(fix("advance_120_gpu").starts_with("Merge neighbouring regions"));
    assert!(fix("advance_gpu").contains("CUDA graph"));
}

#[test]
fn a_wait_around_a_model_is_to_stay_outside_its_graph() {
    let fix = fix_for_launches(
        &[&[Action::Launch("layer", MODEL); 30][..], &[Action::Wait(LOG)]].concat(),
    );
    assert!(
        fix.ends_with("as at train.py:22. No graph can hold a wait, so leave that outside."),
        "{fix}"
    );
}

#[test]
fn a_graphs_gain_is_divided_between_the_phases_of_a_step() {
    let step =
        [&[Action::Launch("layer", MODEL); 20][..], &[Action::Launch("gradient", BACKWARD); 40]]
            .concat();
    let graph = &findings(&step)[0];
    let [(Phase::Forward, forward), (Phase::Backward, backward)] = graph.phases[..] else {
        panic!("{:?}", graph.phases)
    };
    // Each launch that goes saves the same time.
    assert!(
        (1.8..2.2).contains(&(backward.shown_ns as f64 / forward.shown_ns as f64)),
        "{:?}",
        graph.phases
    );
    assert!(backward.shown_ns < graph.gain.shown_ns);
}
