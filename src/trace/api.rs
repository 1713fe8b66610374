//! What each CUDA function does to the order of work.

/// A CUDA function.
#[derive(Clone, Debug, PartialEq)]
pub struct Api {
    /// Without version and per-thread suffixes: `cudaMemcpyAsync`.
    pub name: String,
    pub kind: CallKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CallKind {
    Launch,
    GraphLaunch,
    Copy,
    CopyAsync,
    Memset,
    MemsetAsync,
    Prefetch,
    HostFunction,
    StreamSync,
    EventSync,
    DeviceSync,
    StreamQuery,
    EventQuery,
    EventRecord,
    StreamWaitEvent,
    WaitValue,
    WriteValue,
    /// Allocation, mapping and registration, of device or host memory.
    Allocate,
    /// Freeing, unmapping, unregistering and pool trimming.
    Free,
    AllocateAsync,
    FreeAsync,
    /// Loads or compiles a module, or makes one of its functions resident.
    Load,
    /// Looks a kernel up by name. The runtime does so before a kernel's first launch.
    KernelLookup,
    /// Sets a limit, a cache preference or a function attribute.
    Configure,
    BeginCapture,
    EndCapture,
    /// Starts or tears down the driver or a context.
    Context,
    /// Starts or stops a profiler.
    Profiler,
    Other,
}
