//! Thrust, CUB and libcu++.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    sources: &[
        "/thrust/thrust/", "/include/thrust/", "/cub/cub/", "/include/cub/", "/libcudacxx/",
        "/include/cuda/", "/include/cccl/",
    ],
    symbols: &["thrust::", "cub::", "cuda::"],
    ..Library::EMPTY
};
