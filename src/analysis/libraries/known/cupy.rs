//! CuPy.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    packages: &["cupy", "cupyx", "cupy_backends"],
    plumbing_files: &["cupy/"],
    frames: &[
        (Sign::Framework, Files(&["cupy/", "cupyx/"])),
        (Sign::Compiler, Files(&["cupy/cuda/compiler.py", "cupyx/jit/_compile.py"])),
    ],
    framework: Some(AsFramework { id: Framework::CuPy, package: "cupy/", markers: &["cupy_"], quirks: &[] }),
    tips: &[
        Tip::new(Readback, "Drop the float(), print or `if array` from the loop: keep the values as \
            device arrays, and read them every so many steps or a step late."),
        Tip::new(PageableUpload, PIN),
        Tip::new(PageableDownload, PIN),
        Tip::new(RepeatedUpload, "call cupy.asarray() before the loop"),
        Tip::new(RoundTrip, "pass the CuPy array on, without .get() or asnumpy()"),
        Tip::new(Launches, "Fuse the operations (cupy.fuse, ElementwiseKernel), or capture them in a \
            graph with Stream.begin_capture()."),
    ],
    ..Library::EMPTY
};

const PIN: &str = "Keep host arrays in pinned memory (cupyx.empty_pinned), and copy with .set() and \
    .get(out=…, blocking=False).";
