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
    ..Library::EMPTY
};
