//! Kokkos.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    modules: &["libkokkos"],
    sources: &["/Kokkos_"],
    symbols: &["Kokkos::"],
    ..Library::EMPTY
};
