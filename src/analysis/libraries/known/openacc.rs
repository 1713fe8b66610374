//! OpenACC and CUDA Fortran.

use super::prelude::*;
use crate::analysis::libraries::symbols::qualified_name;

pub static LIBRARY: Library = Library {
    modules: &["libnvhpc", "libacchost", "libaccdevice", "libcudadevice", "libcudafor"],
    kernels: &[
        (KernelName::OpenAcc, Passes(is_region)),
        // The compiler's own: the last stage of a reduction, and the runtime's helpers.
        (KernelName::OfLibrary, Has(&["_gpu__red", "__pgi_uacc_"])),
    ],
    directives: Some(KernelName::OpenAcc),
    tips: &[
        Tip::new(Wait, ASYNC),
        Tip::new(Readback, KEEP_PRESENT),
        Tip::new(PageableUpload, KEEP_PRESENT),
        Tip::new(PageableDownload, KEEP_PRESENT),
        Tip::new(BlockingCopy, KEEP_PRESENT),
        Tip::new(Allocating, KEEP_PRESENT),
        Tip::new(RepeatedUpload, DATA_REGION),
        Tip::new(RoundTrip, DATA_REGION),
        Tip::new(SmallGrid, "The compiler has left most of this region's loop serial; -Minfo=accel says \
            why. If its rounds are independent, write `acc parallel loop`, with `collapse` for a nest."),
        Tip::new(RunsOfCopies, "Each array in a data clause is a copy of its own. Join small arrays into one."),
        Tip::new(OneStream, IN_QUEUES),
        Tip::new(Chunks, IN_QUEUES),
        Tip::new(Launches, "Merge neighbouring regions, so that each has more work."),
    ],
    cures: &[
        Cure { effects: &[Effect::Wait], problem: "a region waits for its kernel", fix: ASYNC, ..REGION },
        Cure { problem: "a region copies its data, and waits for that", fix: KEEP_PRESENT, ..REGION },
    ],
    ..Library::EMPTY
};

/// The entries of GCC's and NVIDIA's runtimes.
const REGION: Cure =
    Cure { operator: Some(Starts(&["GOACC_", "__pgi_uacc_"])), name: Some("acc region"), ..Cure::ANY };

const ASYNC: &str = "Each region waits for its kernel. Give the regions an `async` clause, and put \
    one `acc wait` where the host needs a result.";
const IN_QUEUES: &str = "Cut the data into about eight chunks, and give each its own `async` queue for \
    its `update device`, its region and its `update self`.";
const DATA_REGION: &str = "put `acc data` around the loop, so that its regions find their arrays present";
const KEEP_PRESENT: &str = "Unless it is there, put `acc data` around the loop, so that its regions find their data \
    present. Use `acc update` only for what the host needs.";

/// NVIDIA's compilers name a region after its function and line: `advance_120_gpu`.
fn is_region(kernel: &str) -> bool {
    let name = qualified_name(kernel);
    let place = name.strip_suffix("__red").unwrap_or(name).strip_suffix("_gpu");
    place.and_then(|place| place.rsplit_once('_')).is_some_and(|(_, line)| line.parse::<u32>().is_ok())
}
