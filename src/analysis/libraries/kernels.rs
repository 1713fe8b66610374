//! What the name of each kernel in a trace shows, and which class of work that makes it.

use rustc_hash::FxHashMap;
use strum::{IntoEnumIterator, IntoStaticStr};

use super::names::{KernelName, Meaning};
use crate::trace::{Direction, IdVec, TextId, Trace, Work, WorkId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum WorkClass {
    Products,
    Convolutions,
    Attention,
    Elementwise,
    Reductions,
    Optimizer,
    /// Within a GPU, by a kernel or not, and memsets.
    Copies,
    /// To and from the host and other GPUs.
    Transfers,
    Communication,
    /// Mostly the program's own kernels.
    Other,
}

impl WorkClass {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The first that a kernel's name shows decides. Libraries put their helpers in the namespace of
/// their products, so the helpers come first.
const CLASSES: [(KernelName, WorkClass); 9] = [
    (KernelName::ChangesLayout, WorkClass::Copies),
    (KernelName::Moves, WorkClass::Copies),
    (KernelName::Elementwise, WorkClass::Elementwise),
    (KernelName::Optimizer, WorkClass::Optimizer),
    (KernelName::Attention, WorkClass::Attention),
    (KernelName::Reduction, WorkClass::Reductions),
    (KernelName::Convolution, WorkClass::Convolutions),
    (KernelName::Product, WorkClass::Products),
    (KernelName::Multiplies, WorkClass::Products),
];

#[derive(Clone, Copy)]
pub struct WorkFacts {
    pub class: WorkClass,
    /// A bit for each `KernelName`.
    tags: u32,
}

impl WorkFacts {
    pub fn of_all(trace: &Trace) -> IdVec<WorkId, Self> {
        let mut by_name = FxHashMap::default();
        let untagged = |class| Self { class, tags: 0 };
        let facts = trace.works.iter().map(|work| match work {
            Work::Kernel(kernel) => {
                *by_name.entry(kernel.name).or_insert_with(|| Self::of_kernel(trace, kernel.name))
            }
            Work::Copy(copy) if copy.direction != Direction::DeviceToDevice => {
                untagged(WorkClass::Transfers)
            }
            Work::Copy(_) | Work::Memset { .. } => untagged(WorkClass::Copies),
            Work::Graph { .. } => untagged(WorkClass::Other),
        });
        facts.collect()
    }

    fn of_kernel(trace: &Trace, name: TextId) -> Self {
        if trace.is_collective(name) {
            return Self { class: WorkClass::Communication, tags: 0 };
        }
        let shown = KernelName::iter().filter(|tag| tag.is_in(&trace.texts[name]));
        let facts = Self { class: WorkClass::Other, tags: shown.map(|tag| 1 << tag as u32).sum() };
        let class = CLASSES.iter().find(|(tag, _)| facts.has(*tag));
        class.map_or(facts, |&(_, class)| Self { class, ..facts })
    }

    pub fn has(self, tag: KernelName) -> bool {
        self.tags & 1 << tag as u32 != 0
    }
}

#[cfg(test)]
mod tests {
    use KernelName::*;
    use WorkClass as Class;

    use super::*;
    use crate::trace::sketch::Sketch;

    fn facts(name: &str) -> WorkFacts {
        let mut sketch = Sketch::new();
        sketch.kernel(name, 7, 0..1, 2..3);
        *WorkFacts::of_all(&sketch.finish()).iter().next().unwrap()
    }

    #[test]
    fn names_of_several_generations_have_their_class() {
        for (name, class) in [
            ("volta_sgemm_128x32_nt", Class::Products),
            ("nvjet_sm90_tst_192x192_64x3_1x2_h_bz_coopB_splitK_NTN", Class::Products),
            ("void cublasLt::splitKreduce_kernel<32, 16, int, float>(float*)", Class::Products),
            (
                "trt_turing_h1688cudnn_128x128_ldg8_relu_exp_interior_nhwc_tn_v1",
                Class::Convolutions,
            ),
            (
                "sm90_xmma_wgrad_indexed_implicit_gemm_bf16bf16_bf16f32_f32_nhwckrsc",
                Class::Convolutions,
            ),
            ("cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16", Class::Attention),
            ("void cudnn::bn_bw_1C11_kernel_new<float, float2, 512>(float)", Class::Reductions),
            ("void cudnn::ops::nchwToNhwcKernel<float, float>(int)", Class::Copies),
            ("triton_poi_fused__scaled_dot_product_attention_3", Class::Elementwise),
            ("bmm_MxE4m3_MxE2m1MxE4m3_Fp32_t128x16x256u2_s3", Class::Products),
            ("cupy_add__float64_float64_float64", Class::Elementwise),
            ("ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgs)", Class::Communication),
            ("convert(long, Pool*)", Class::Other),
        ] {
            assert_eq!(facts(name).class, class, "{name}");
        }
    }

    #[test]
    fn a_name_shows_its_arithmetic_and_its_loads() {
        for (name, tag, is_shown) in [
            ("ampere_sgemm_128x64_nn", PlainFp32, true),
            ("sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_ffma", PlainFp32, true),
            ("sm90_xmma_gemm_f32f32_tf32f32_f32_nt_n_tilesize128x256x32", PlainFp32, false),
            ("ampere_fp16_sgemm_fp16_128x32_nn", PlainFp32, false),
            ("void implicit_convolve_sgemm<__nv_bfloat16, 1024>(int)", PlainFp32, false),
            ("cutlass_75_tensorop_bf16_s1688gemm_bf16_128x128_tn_align1", NarrowestLoads, true),
            ("cutlass_80_tensorop_s1688gemm_128x128_16x5_nt_align1", NarrowLoads, true),
            ("cutlass_80_tensorop_bf16_s16816gemm_bf16_256x128_nn_align16", NarrowestLoads, false),
            ("cutlass_80_simt_sgemm_128x256_8x4_nt_align1", NarrowLoads, false),
            ("void k<Mul<double, double>>(int)", Fp64, true),
            ("void multi_tensor_apply_kernel<Sgd<float, 2>, double>(double)", Fp64, false),
        ] {
            assert_eq!(facts(name).has(tag), is_shown, "{name}");
        }
    }

    #[test]
    fn a_redacted_name_shows_no_more_than_its_tags() {
        assert!(KernelName::iter().count() <= u32::BITS as usize);
        for tag in KernelName::iter().map(<&str>::from) {
            assert_eq!(KernelName::tags(&format!("kernel_7{{{tag}}}")), [tag]);
        }
    }
}
