//! MPI's libraries, their plug-ins and their transports.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    packages: &["mpi4py"],
    modules: MODULES,
    symbols: SYMBOLS,
    frames: &[(Sign::Mpi, Modules(MODULES)), (Sign::Mpi, Symbols(SYMBOLS))],
    ..Library::EMPTY
};

const MODULES: Names = &[
    "libmpi.", "libmpi_", "libmpich", "libmpifort", "libmpicxx", "libmpiprofilesupport", "msmpi.",
    "libopen-pal", "libopen-rte", "mca_", "libmca_", "libucp.", "libuct", "libucc", "libhcoll",
    "libfabric", "libpami", "libpsm2",
];

/// For where it is linked statically. The standard reserves the first two.
const SYMBOLS: Names = &["MPI_", "PMPI_", "MPIR_", "MPID", "ompi_request_", "opal_progress"];
