//! NVIDIA's libraries of kernels: cuBLAS, cuDNN, CUTLASS, TensorRT, RAPIDS and the rest.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    modules: &[
        "libcublas", "cublas64", "libcudnn", "libcufft", "libcufile", "libcurand", "libcusolver",
        "libcusparse", "libcutensor", "libcudf", "libcuml", "librmm", "libnpp", "libnvinfer",
        "libnvjpeg", "libnvcuvid",
    ],
    sources: &["/include/cutlass/", "/include/rmm/"],
    symbols: &["cutlass::", "rmm::"],
    entry_points: &["cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse"],
    frames: &[
        (Sign::Framework, Modules(&["libcublas", "libcudnn"])),
        (Sign::MayTune, Modules(&["libcudnn", "libnvinfer"])),
        (Sign::Tuner, Symbols(&["cudnnFind", "::FindFastest"])),
    ],
    kernels: &[
        // The last is rocBLAS's.
        (KernelName::Product, HasInAnyCase(&[
            "gemm", "nvjet", "cutlass", "xmma", "splitk", "cudnn", "convolve", "winograd", "nhwc", "cijk_",
        ])),
        (KernelName::Convolution, HasInShortName(&[
            "convol", "conv1d", "conv2d", "conv3d", "conv_", "fprop", "dgrad", "wgrad", "winograd",
            "scudnn", "884cudnn", "1688cudnn", "16816cudnn",
        ])),
        (KernelName::Multiplies, HasInShortName(&["matmul", "matrixmul", "bmm_", "gemv"])),
        (KernelName::Attention, HasInShortName(&["flash_", "fmha", "_sdpa", "attention", "attn"])),
        (KernelName::Reduction, Passes(reduces)),
        (KernelName::Softmax, HasInShortName(&["softmax"])),
        (KernelName::OfLibrary, Has(&["cudnn", "cublas", "cutlass", "cusolver", "cusparse", "curand", "_fft", "gemv"])),
        (KernelName::PlainFp32, Passes(is_plain_fp32)),
        (KernelName::Tf32, HasInAnyCase(&["tf32", "tensorop_s1688gemm"])),
        (KernelName::Fp64, Passes(is_fp64)),
        (KernelName::NarrowestLoads, Passes(|name| load_bytes(name) == Some(2))),
        (KernelName::NarrowLoads, Passes(|name| load_bytes(name) == Some(4))),
        (KernelName::ChangesLayout, Has(&["nchwToNhwcKernel", "nhwcToNchwKernel"])),
        (KernelName::Nchw, Has(&["bn_bw_1C11_", "bn_fw_tr_1C11_", "bn_fw_inf_1C11_kernel_NCHW"])),
    ],
    cures: CURES,
    ..Library::EMPTY
};

const ANYTHING: &[Effect] = &[Effect::SetUp, Effect::Wait, Effect::SmallUpload, Effect::Upload];

const CURES: &[Cure] = &[
    Cure {
        effects: ANYTHING,
        ..Cure::of(
            &[
                "cublasCreate", "cublasDestroy", "cublasLtCreate", "cublasLtDestroy", "cudnnCreate",
                "cudnnDestroy", "cusparseCreate", "cusparseDestroy", "cusolverDnCreate",
                "cusolverDnDestroy", "cusolverSpCreate", "cusolverSpDestroy", "curandCreateGenerator",
                "curandDestroyGenerator",
            ],
            "a library's handle is made and destroyed in the loop, which allocates and waits for the GPU",
            "Call {creator} once at start-up, and keep the handle.",
        )
    },
    Cure {
        effects: ANYTHING,
        operator: Some(Starts(&["cufftPlan", "cufftMakePlan", "cufftDestroy"])),
        problem: "an FFT's plan is made and destroyed in the loop, which allocates and waits for the GPU",
        fix: "Make one plan for each size at start-up, and keep it.",
        ..Cure::ANY
    },
    Cure {
        effects: &[Effect::Readback, Effect::Wait],
        operator: Some(Passes(returns_scalar)),
        problem: "{operator} waits for the GPU to return its result to the host",
        fix: "Call cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE), and pass device pointers \
            for its result and for all scalars.",
        ..Cure::ANY
    },
];

fn returns_scalar(function: &str) -> bool {
    let name = function.to_ascii_lowercase();
    name.starts_with("cublas") && ["dot", "nrm2", "asum", "amax", "amin"].iter().any(|part| name.contains(part))
}

fn reduces(kernel: &str) -> bool {
    let words = &[
        "reduce", "softmax", "_norm", "norm_", "layernorm", "batchnorm", "rmsnorm", "bn_fw", "bn_bw",
        "pool", "scan",
    ];
    // That sum is the last part of a product.
    HasInShortName(words).fits(kernel) && !kernel.contains("splitK")
}

/// Products with a vector or a few rows are left out, since memory bounds them on any cores.
fn is_plain_fp32(kernel: &str) -> bool {
    let marks = &[
        "_sgemm_", "f32f32_f32f32_f32_", "_scudnn_", "convolve_sgemm<float", "dgrad_engine<float",
        "wgrad_alg0_engine<float",
    ];
    Has(marks).fits(kernel) && !Has(&["tf32", "tensor", "fp16"]).fits(kernel)
}

/// A kernel of any type may take scalars as doubles, so the name must have no narrower type.
fn is_fp64(kernel: &str) -> bool {
    Has(&["dgemm", "zgemm", "f64f64", "d884gemm"]).fits(kernel)
        || kernel.split_once('<').is_some_and(|(_, types)| {
            types.contains("double") && !HasInAnyCase(&["float", "half"]).fits(types)
        })
}

/// How much a CUTLASS kernel on tensor cores loads at once. Its name gives that in elements.
fn load_bytes(kernel: &str) -> Option<u32> {
    if !Has(&["tensorop_s", "tensorop_h", "tensorop_f16", "tensorop_bf16"]).fits(kernel) {
        return None;
    }
    let (_, rest) = kernel.split_once("_align")?;
    let elements: u32 = rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()?;
    let is_16_bits = Has(&["f16", "tensorop_h"]).fits(kernel);
    elements.checked_mul(if is_16_bits { 2 } else { 4 })
}
