//! The runtimes of OpenMP, OpenACC, CUDA Fortran and TBB.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    modules: &[
        "libgomp", "libomp", "libiomp", "libnvomp", "libnvhpc", "libacchost", "libaccdevice",
        "libcudadevice", "libcudafor", "libtbb",
    ],
    ..Library::EMPTY
};
