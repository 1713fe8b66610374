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
