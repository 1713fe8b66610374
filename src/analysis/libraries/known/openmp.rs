//! The runtimes of OpenMP and TBB, and OpenMP's target regions.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    modules: &["libgomp", "libomp", "libiomp", "libnvomp", "libtbb"],
    // As NVIDIA's compilers and Clang name them.
    kernels: &[(KernelName::OpenMp, Starts(&["nvkernel_", "__omp_offloading_"]))],
    directives: Some(KernelName::OpenMp),
    tips: &[
        Tip::new(Wait, NO_WAIT),
        Tip::new(Readback, MAP_ONCE),
        Tip::new(PageableUpload, MAP_ONCE),
        Tip::new(PageableDownload, MAP_ONCE),
        Tip::new(BlockingCopy, MAP_ONCE),
        Tip::new(Allocating, MAP_ONCE),
        Tip::new(RepeatedUpload, DATA_REGION),
        Tip::new(RoundTrip, DATA_REGION),
        Tip::new(SmallGrid, "Spread the region's loop with `teams distribute parallel for`, and `collapse` \
            a nest."),
        Tip::new(RunsOfCopies, "Each array in a map clause is a copy of its own. Join small arrays into one."),
        Tip::new(OneStream, IN_TASKS),
        Tip::new(Chunks, IN_TASKS),
        Tip::new(Launches, "Merge neighbouring target regions, so that each has more work."),
    ],
    cures: &[
        Cure {
            effects: &[Effect::Wait],
            operator: Some(Starts(&["GOMP_target"])),
            fix: "GCC's runtime waits even with `nowait`. Merge neighbouring regions, so that each has more work.",
            ..REGION
        },
        Cure { effects: &[Effect::Wait], fix: NO_WAIT, ..REGION },
        Cure { problem: "a target region copies its data, and waits for that", fix: MAP_ONCE, ..REGION },
    ],
    ..Library::EMPTY
};

/// The entries of GCC's, Clang's and NVIDIA's runtimes.
const REGION: Cure = Cure {
    operator: Some(Starts(&["GOMP_target", "__tgt_target", "__nvomp_target"])),
    name: Some("omp target"),
    problem: "a target region waits for its kernel",
    ..Cure::ANY
};

const NO_WAIT: &str = "Each target region waits for its kernel. Give the regions `nowait`, order them \
    with `depend`, and put one `taskwait` where the host needs a result.";
const IN_TASKS: &str = "Cut the data into about eight chunks, and give each a `target` region of its \
    own that maps its part, with `nowait`.";
const DATA_REGION: &str = "put `omp target data` around the loop, so that its regions find their arrays mapped";
const MAP_ONCE: &str = "Unless it is there, put `omp target data` around the loop, so that its regions find their data \
    mapped. Use `target update` only for what the host needs.";
