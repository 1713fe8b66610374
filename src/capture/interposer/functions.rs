//! The driver functions that are wrapped, and what each does. `list.rs` chooses them.

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Lookup,
    Launch,
    /// With a `CUlaunchConfig`.
    LaunchConfigured,
    LaunchGraph,
    /// Its arguments are the destination, the source and the size.
    Upload,
    Download,
    Copy,
    /// Its argument is a `CUDA_MEMCPY2D` or a `CUDA_MEMCPY3D`.
    Copy2D,
    Copy3D,
    /// As `Copy`, with a `CUmemcpyAttributes` next.
    CopyWithAttributes,
    /// Lists of destinations, sources and sizes, and then of their attributes.
    CopyBatch,
    /// Its argument is a `CUDA_MEMCPY3D_BATCH_OP`, or a number and a list of them.
    CopyBox,
    CopyBoxes,
    DownloadArray,
    /// Any other launch, copy or memset.
    DeviceWork,
    /// It submits nothing, but has a place in a stream.
    Mark,
    /// A mark that may use memory when its turn comes.
    MarkUsingMemory,
    Wait,
    Allocate(Location),
    Free(Location),
    CreateStream,
    DestroyStream,
    BeginCapture,
    EndCapture,
    EndContext,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Location {
    Device,
    Host,
}

pub struct Function {
    /// With its version, as in `cuMemFree_v2`.
    pub name: &'static str,
    pub kind: Kind,
    /// The argument that names its stream.
    pub stream: Option<usize>,
}

/// Defines `ALL`, and exports the symbols of each row for programs that are linked to the driver.
macro_rules! functions {
    ($($name:literal, $kind:expr, $stream:expr, $($symbol:ident)+;)*) => {
        static ALL: &[Function] = {
            use {Kind::*, Location::*};
            &[$(Function { name: $name, kind: $kind, stream: $stream }),*]
        };
        export!($($($symbol)+)*);
    };
}

include!(concat!(env!("OUT_DIR"), "/functions.rs"));

/// The function of this symbol, and whether the symbol is its form for per-thread streams. Whole
/// names are compared, since other libraries' begin with "cu" too.
pub fn named(symbol: &[u8]) -> Option<(&'static Function, bool)> {
    let rest = symbol.strip_suffix(b"_ptsz").or(symbol.strip_suffix(b"_ptds"));
    let name = rest.unwrap_or(symbol);
    Some((ALL.iter().find(|function| function.name.as_bytes() == name)?, rest.is_some()))
}

/// What `cuGetProcAddress` answers with: it is given a name with no version, and a CUDA release.
pub fn of_release(name: &[u8], release: i32) -> Option<(&'static Function, bool)> {
    /// The functions whose second version has its stream in another place, and that version's
    /// release. The versions of all others are alike to a wrapper.
    const MOVED: [(&[u8], i32); 3] = [
        (b"cuMemPrefetchAsync", 12020),
        (b"cuMemcpyBatchAsync", 13000),
        (b"cuMemcpy3DBatchAsync", 13000),
    ];
    let is_first = MOVED.iter().any(|&(moved, since)| moved == name && release < since);
    let second =
        ALL.iter().find(|function| function.name.as_bytes().strip_suffix(b"_v2") == Some(name));
    match second {
        Some(second) if !is_first => Some((second, false)),
        _ => named(name),
    }
}
