//! Kokkos.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    modules: &["libkokkos"],
    sources: &["/Kokkos_"],
    symbols: &["Kokkos::"],
    cures: &[
        Cure::of(
            &["Kokkos::deep_copy"],
            "{operator} waits for all work on the GPU, before and after its copy",
            "Pass an execution space as its first argument, and fence that before the host reads the view.",
        ),
        Cure::of(
            &["Kokkos::parallel_reduce"],
            "{operator} waits for the GPU to return its result to the host",
            "Reduce into a view in the GPU's memory.",
        ),
        Cure::of(
            &["Kokkos::fence"],
            "the host waits for the GPU in {operator}",
            "Fence only before the host reads a result. Kernels of one execution space run in order without it.",
        ),
    ],
    ..Library::EMPTY
};
