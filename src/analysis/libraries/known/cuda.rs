//! CUDA's driver, runtime, compilers and profilers, and their bindings for Python and Rust.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    packages: &["cuda", "pycuda", "nvidia", "nvtx"],
    modules: &[
        "libcuda.", "libcudart", "libcupti", "libnvidia", "libnvrtc", "libnvJitLink", "libnvToolsExt",
        "libToolsInjection", "nvcuda", "cudart64", "ToolsInjection",
    ],
    sources: &[
        "-linux/include/", "/include/crt/", "/include/nvtx3/", "/cuda_runtime.h", "/cuda_runtime_api.h",
        ".cudafe1.", "/usr/local/cuda/include/", "/opt/cuda/include/",
    ],
    symbols: &["libcudart_static_", "__cudart", "cudart::", "__cuda", "__nv_", "__sti__", "cudarc::"],
    entry_points: &["cuda", "cu"],
    plumbing_files: &["cuda/"],
    common_types: &["__half", "__nv_bfloat16"],
    frames: &[
        (Sign::Framework, Modules(&["libcuda"])),
        (Sign::Compiler, Files(&["pycuda/compiler.py"])),
        (Sign::Compiler, Modules(&[
            "libnvrtc", "libnvJitLink", "libnvidia-ptxjitcompiler", "libnvvm", "libnvidia-nvvm",
        ])),
    ],
    ..Library::EMPTY
};
