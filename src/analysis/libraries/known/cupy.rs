//! CuPy.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    packages: &["cupy", "cupyx", "cupy_backends"],
    plumbing_files: &["cupy/"],
    frames: &[
        (Sign::Framework, Files(&["cupy/", "cupyx/"])),
        (Sign::Compiler, Files(&["cupy/cuda/compiler.py", "cupyx/jit/_compile.py"])),
    ],
    kernels: &[
        (KernelName::Reduction, Starts(REDUCTIONS)),
        (KernelName::Moves, Starts(&["cupy_copy__", "cupy_concatenate"])),
        (KernelName::Elementwise, Passes(is_ufunc)),
        (KernelName::Eager, Passes(is_ufunc)),
        (KernelName::OfLibrary, Starts(&["cupy_"])),
    ],
    framework: Some(AsFramework { id: Framework::CuPy, package: "cupy/", markers: &["cupy_"], quirks: &[] }),
    tips: &[
        Tip::new(Readback, "If the line reads a value (float(), print, `if array`), keep it as a device \
            array, and read it every so many steps. If it indexes with a mask, use cupy.where(mask, a, b)."),
        Tip::new(CompilingOnce, "CuPy keeps it in ~/.cupy (CUPY_CACHE_DIR), so the next run is spared \
            this if that folder is kept."),
        Tip::new(PageableUpload, PIN),
        Tip::new(PageableDownload, PIN),
        Tip::new(RepeatedUpload, "call cupy.asarray() before the loop"),
        Tip::new(RoundTrip, "pass the CuPy array on, without .get() or asnumpy()"),
        Tip::new(NoTf32, "Allow TF32: run with CUPY_TF32=1."),
        Tip::new(SeparateKernels, "Fuse them: put the expression in a function under cupy.fuse, or \
            write it as an ElementwiseKernel."),
        Tip::new(RunsOfCopies, "Copy one array in place of many: concatenate or stack the pieces first."),
        Tip::new(Launches, "Fuse the operations (cupy.fuse, ElementwiseKernel), or capture them in a \
            graph with Stream.begin_capture()."),
    ],
    cures: &[
        Cure::inside(
            Functions("cupy/_sorting/search.py", &["nonzero", "flatnonzero", "argwhere", "where"]),
            "cupy.nonzero",
            "{operator} waits for the GPU to learn the size of its result",
            "Work with the mask itself: cupy.where(mask, a, b).",
        ),
        Cure::inside(
            Functions("cupy/_statistics/histogram.py", &["bincount"]),
            "cupy.bincount",
            "{operator} waits for the GPU to find the largest value, even with minlength",
            "Count into an array of known size: cupy.add.at(counts, values, 1).",
        ),
    ],
    ..Library::EMPTY
};

const PIN: &str = "Keep host arrays in pinned memory (cupyx.empty_pinned), and copy with .set() and \
    .get(out=…, blocking=False).";

const REDUCTIONS: Names = &["cupy_sum", "cupy_mean", "cupy_prod", "cupy_argm", "cupy_var", "cupy_cub_"];

/// It is named after its types: `cupy_add__float64_float64_float64`.
fn is_ufunc(kernel: &str) -> bool {
    kernel.starts_with("cupy_") && kernel.contains("__")
}
