//! Busy GPUs with slow kernels, each beside a look-alike that has nothing to gain.

use super::verdicts::{diagnose, verdict};
use crate::analysis::findings::plan::Change;
use crate::analysis::headroom::Waste::{self, *};
use crate::trace::sketch::Sketch;
use crate::trace::{Kernel, MICROSECOND as US, Ns, Trace, Work};

const SGEMM: &str = "ampere_sgemm_128x64_nn";
const TF32: &str = "cutlass_80_tensorop_s1688gemm_128x128_16x5_nt_align4";
const HALF: &str = "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_TNT";
const ODD: &str = "cutlass_75_tensorop_bf16_s1688gemm_bf16_128x128_tn_align1";
const TO_NHWC: &str = "void cudnn::ops::nchwToNhwcKernel<float>(int)";
const SOFTMAX: &str = "void softmax_warp_forward<float>(float*)";
const ADD: &str = "void at::native::vectorized_elementwise_kernel<4, Add<float> >(int)";
const MUL: &str = "void at::native::vectorized_elementwise_kernel<4, Mul<float> >(int)";

struct Program {
    gpu: (&'static str, (u32, u32)),
    blocks: u32,
    threads: u32,
    /// The steps go to so many streams in turn.
    streams: u32,
    /// What the host takes for a step, where it is not ahead.
    host_ns: Ns,
}

const USUAL: Program =
    Program { gpu: ("NVIDIA H100", (9, 0)), blocks: 4096, threads: 256, streams: 1, host_ns: 0 };

impl Program {
    /// Ten steps of these kernels, with their times in µs.
    fn run(&self, step: &[(&str, Ns)]) -> Trace {
        let (mut sketch, mut call, mut free) = (Sketch::new(), 0, 0);
        for round in 0..10 {
            for &(name, time) in step {
                sketch.call("cudaLaunchKernel", call..call + 2 * US);
                let named = Kernel::named(sketch.builder.text(name));
                let kernel =
                    Kernel { grid: [self.blocks, 1, 1], block: [self.threads, 1, 1], ..named };
                let start = (call + 5 * US).max(free + US);
                (call, free) = (call + 3 * US, start + time * US);
                sketch.op(7 + round % self.streams, Work::Kernel(kernel), start..free);
            }
            call += self.host_ns;
        }
        for device in sketch.builder.trace.devices.iter_mut() {
            (device.name, device.compute_capability) = (Some(self.gpu.0.into()), Some(self.gpu.1));
            device.sm_count = Some(132);
        }
        sketch.finish()
    }

    fn hints(&self, step: &[(&str, Ns)]) -> Vec<Waste> {
        diagnose(&self.run(step)).hints.iter().map(|hint| hint.waste).collect()
    }
}

#[test]
fn tensor_cores_are_advised_as_the_gpu_has_them() {
    let on = |gpu| Program { gpu, ..USUAL }.hints(&[(SGEMM, 500)]);
    assert_eq!(on(("NVIDIA H100", (9, 0))), [NoTf32]);
    assert_eq!(on(("Tesla V100", (7, 0))), [NoHalves]);
    assert_eq!(on(("GeForce GTX 1650", (7, 5))), []);
    assert_eq!(on(("GeForce GTX 1080", (6, 1))), []);
    assert_eq!(USUAL.hints(&[(SGEMM, 200), (TF32, 500)]), []);
    assert_eq!(USUAL.hints(&[(SGEMM, 15)]), []);
    assert_eq!(Program { blocks: 8, ..USUAL }.hints(&[(SGEMM, 500)]), []);
}

#[test]
fn doubles_are_questioned_only_in_pytorch() {
    let sine = "void at::native::vectorized_elementwise_kernel<2, Sin<double> >(int)";
    assert_eq!(USUAL.hints(&[(sine, 500)]), [Doubles]);
    assert_eq!(USUAL.hints(&[("void relax<double>(double*)", 500)]), []);
}

#[test]
fn narrow_loads_are_the_layouts_fault_where_tensors_are_converted() {
    assert_eq!(USUAL.hints(&[(ODD, 500)]), [OddSizes]);
    assert_eq!(USUAL.hints(&[(TO_NHWC, 100), (ODD, 500)]), [ChannelsFirst]);
    assert_eq!(USUAL.hints(&[(TO_NHWC, 5), (HALF, 500)]), []);
}

#[test]
fn a_chain_needs_three_long_kernels_that_differ() {
    let after_product =
        |row: [(&'static str, Ns); 3]| USUAL.hints(&[&[(HALF, 100)], &row[..]].concat());
    assert_eq!(after_product([(ADD, 50), (MUL, 50), (ADD, 50)]), [SeparateKernels]);
    assert_eq!(after_product([(ADD, 50), (MUL, 50), (ADD, 2)]), []);
    assert_eq!(after_product([(ADD, 50); 3]), []);
}

#[test]
fn attention_is_a_long_softmax_between_products() {
    assert_eq!(
        USUAL.hints(&[(HALF, 300), (MUL, 200), (SOFTMAX, 400), (HALF, 300)]),
        [SpelledAttention]
    );
    assert_eq!(USUAL.hints(&[(HALF, 300), (MUL, 200), (SOFTMAX, 20), (HALF, 300)]), []);
    assert_eq!(USUAL.hints(&[(ODD, 300), (SOFTMAX, 400), (ODD, 300)]), [SpelledAttention]);
    assert_eq!(USUAL.hints(&[(HALF, 300), (SOFTMAX, 400), ("nll_loss_forward", 9)]), []);
}

#[test]
fn several_passes_over_the_parameters_are_one_too_many() {
    let passes = |functors: [&str; 3]| {
        let names = functors
            .map(|functor| format!("void at::native::multi_tensor_apply_kernel<{functor}>(int)"));
        USUAL.hints(&[(HALF, 100), (&names[0], 100), (&names[1], 100), (&names[2], 100)])
    };
    assert_eq!(passes(["Lerp", "Sqrt", "Divide"]), [SpelledOptimizer]);
    assert_eq!(passes(["LpNormFunctor", "Multiply", "FusedAdamMathFunctor"]), []);
}

#[test]
fn a_small_grid_is_a_fault_only_in_the_programs_own_lone_kernel() {
    let small = Program { blocks: 2, ..USUAL };
    assert!(
        verdict(&small.run(&[("relax(float*)", 900)]))
            .contains("relax runs alone with 2 blocks of 256 threads")
    );
    assert_eq!(small.hints(&[("relax(float*)", 20)]), []);
    assert_eq!(small.hints(&[("ncclDevKernel_AllReduce(int)", 900)]), []);
    assert_eq!(small.hints(&[(ADD, 900)]), []);
    assert_eq!(Program { streams: 2, ..small }.hints(&[("relax(float*)", 900)]), []);
}

#[test]
fn the_host_ends_a_gain_and_the_plan_goes_on_after_its_fix() {
    let range = |host_ns| {
        let hint = &diagnose(&Program { host_ns, ..USUAL }.run(&[(SGEMM, 1000)])).hints[0];
        [hint.low, hint.high].map(|gain| 100 * gain.shown_ns / gain.of_ns)
    };
    assert!(matches!(range(0), [58..=60, 82..=84]), "{:?}", range(0));
    assert!(range(700 * US).iter().all(|share| (25..=40).contains(share)), "{:?}", range(700 * US));
    let starved = diagnose(&Program { host_ns: 3000 * US, ..USUAL }.run(&[(SGEMM, 1000)]));
    assert!(starved.hints.is_empty());
    assert!(
        matches!(&starved.plan[..], [first, second] if matches!(first.change, Change::Fix(..)) && second.change == Change::Kernels(NoTf32)),
        "{:?}",
        starved.plan
    );
}

#[test]
fn with_nothing_found_the_verdict_points_inside_the_kernel_with_a_safe_command() {
    assert!(verdict(&USUAL.run(&[("relax(float*)", 900)])).ends_with("ncu -k relax -c 1 PROGRAM"));
    let generic = "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_128x128>(Params)";
    assert!(
        verdict(&USUAL.run(&[(generic, 900)]))
            .contains("demangled -k 'regex:Kernel2.*cutlass_80_tensorop_s1688gemm_128x128' ")
    );
    let generic = verdict(&USUAL.run(&[("void statistics<Var>(float*)", 900)]));
    assert!(generic.ends_with("-k 'regex:statistics.*Var' -c 1 PROGRAM"), "{generic}");
    assert!(verdict(&USUAL.run(&[("a;reboot", 900)])).ends_with(": ncu PROGRAM"));
}

#[test]
fn blocks_of_half_a_warp_are_a_fault_however_many_there_are() {
    let verdict = verdict(&Program { threads: 16, ..USUAL }.run(&[("relax(float*)", 900)]));
    assert!(verdict.contains("has blocks of 16 threads"), "{verdict}");
    assert_eq!(Program { threads: 32, ..USUAL }.hints(&[("relax(float*)", 900)]), []);
}
