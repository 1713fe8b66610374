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
    ..Library::EMPTY
};
