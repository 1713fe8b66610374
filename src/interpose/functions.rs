//! The driver functions that are wrapped, and what each does.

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
    /// Work within or between devices.
    DeviceWork,
    /// It submits nothing, but has a place in a stream.
    Mark,
    Wait,
    Allocate(Place),
    Free(Place),
    CreateStream,
    DestroyStream,
    BeginCapture,
    EndCapture,
    EndContext,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Device,
    Host,
}

pub struct Function {
    pub name: &'static str,
    pub kind: Kind,
    /// The argument that names its stream.
    pub stream: Option<usize>,
}

macro_rules! functions {
    ($($kind:expr => $($name:ident $(($stream:literal))?),+;)*) => {
        &[$($(Function { name: stringify!($name), kind: $kind, stream: functions!(@ $($stream)?) },)+)*]
    };
    (@) => { None };
    (@ $stream:literal) => { Some($stream) };
}

static ALL: &[Function] = functions! {
    Kind::Lookup => cuGetProcAddress;
    Kind::Launch => cuLaunchKernel(8), cuLaunchCooperativeKernel(8);
    Kind::LaunchConfigured => cuLaunchKernelEx;
    Kind::LaunchGraph => cuGraphLaunch(1);
    Kind::Upload => cuMemcpyHtoD, cuMemcpyHtoDAsync(3);
    Kind::Download => cuMemcpyDtoH, cuMemcpyDtoHAsync(3);
    Kind::Copy => cuMemcpy, cuMemcpyAsync(3);
    Kind::Copy2D => cuMemcpy2D, cuMemcpy2DUnaligned, cuMemcpy2DAsync(1);
    Kind::Copy3D => cuMemcpy3D, cuMemcpy3DAsync(1);
    Kind::DeviceWork => cuMemcpyDtoD, cuMemcpyDtoDAsync(3), cuMemcpyPeer, cuMemcpyPeerAsync(5),
        cuMemcpy3DPeer, cuMemcpy3DPeerAsync(1), cuMemsetD8, cuMemsetD16, cuMemsetD32,
        cuMemsetD8Async(3), cuMemsetD16Async(3), cuMemsetD32Async(3), cuMemsetD2D8, cuMemsetD2D16,
        cuMemsetD2D32, cuMemsetD2D8Async(5), cuMemsetD2D16Async(5), cuMemsetD2D32Async(5);
    Kind::Mark => cuEventRecord(1), cuEventRecordWithFlags(1), cuStreamWaitEvent(0);
    Kind::Wait => cuStreamSynchronize(0), cuEventSynchronize, cuCtxSynchronize;
    Kind::Allocate(Place::Device) => cuMemAlloc;
    Kind::Allocate(Place::Host) => cuMemHostAlloc, cuMemAllocHost;
    Kind::Free(Place::Device) => cuMemFree;
    Kind::Free(Place::Host) => cuMemFreeHost;
    Kind::CreateStream => cuStreamCreate, cuStreamCreateWithPriority;
    Kind::DestroyStream => cuStreamDestroy(0);
    Kind::BeginCapture => cuStreamBeginCapture, cuStreamBeginCaptureToGraph;
    Kind::EndCapture => cuStreamEndCapture;
    Kind::EndContext => cuCtxDestroy, cuDevicePrimaryCtxReset;
};

/// The function of this symbol, and whether the symbol is its form for per-thread streams. Whole
/// names are compared, since other libraries' begin with "cu" too.
pub fn named(symbol: &[u8]) -> Option<(&'static Function, bool)> {
    let rest = symbol.strip_suffix(b"_ptsz").or(symbol.strip_suffix(b"_ptds"));
    let name = rest.unwrap_or(symbol);
    let name = name.strip_suffix(b"_v2").unwrap_or(name);
    Some((ALL.iter().find(|it| it.name.as_bytes() == name)?, rest.is_some()))
}
