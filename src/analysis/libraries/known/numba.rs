//! Numba.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    packages: &["numba", "numba_cuda"],
    frames: &[
        (Sign::Framework, Files(&["numba/cuda/"])),
        (Sign::Compiler, Files(&["numba/cuda/compiler.py"])),
        (Sign::Compiler, Functions("numba/core/dispatcher.py", &["compile"])),
        (Sign::Compiler, Functions("numba/cuda/dispatcher.py", &["compile", "_compile_for_args"])),
    ],
    cures: &[Cure {
        effects: &[Effect::Readback, Effect::Download, Effect::SmallUpload, Effect::Upload, Effect::Wait, Effect::SetUp],
        ..Cure::inside(
            Files(&["numba/cuda/args.py"]),
            "kernel[…](numpy_array)",
            "the kernel is given NumPy arrays, which Numba uploads and fetches back at each launch",
            "Move them once with cuda.to_device(), pass those, and call .copy_to_host() when the loop is over.",
        )
    }],
    ..Library::EMPTY
};
