//! The terms in which the tables describe a library, and which the analysis sees in place of names.
//! Redacted traces store signs and the properties of names, so these keep their spelling.

use strum::{EnumCount, EnumIter, EnumString, IntoStaticStr};

/// What the code of a stack's frame does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, EnumIter, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Sign {
    Compiler,
    /// Any part of `torch.compile`, at work or not.
    Dynamo,
    Tuner,
    /// Triton's launcher.
    Triton,
    /// Writes a model to a file, fetching it from the GPU as it goes.
    Checkpoint,
    Loader,
    /// A loader that makes its batches on the thread that asks for them.
    LoadsInline,
    StartsWorkers,
    AwaitsWorkers,
    /// The loop of a process that makes a loader's batches.
    LoaderWorker,
    /// Decodes or transforms media.
    Decoder,
    /// Takes what another thread or process has made.
    Queue,
    Files,
    Socket,
    /// Takes connections, or hands their requests to the program.
    Server,
    /// Fetches from a server.
    Client,
    Import,
    /// Python's own locks and conditions.
    Lock,
    /// Waits until another thread says that something is ready.
    Condition,
    /// Waits for whichever of many sockets or timers comes first.
    EventLoop,
    /// Holds a request back to collect more. No frame has this; the requests show it.
    Batching,
    /// Turns the user's operators into launches.
    Framework,
    Model,
    Backward,
    /// An operator with a backward pass of its own, as a compiled or graphed model is.
    CustomOperator,
    Optimizer,
    CompiledModel,
    /// A trainer's loop that gathers a model's outputs on the host.
    Evaluation,
    /// Times its kernels if the program allows it, in code that has no symbols.
    MayTune,
    /// MPI or its transport, which polls while it waits and so looks busy.
    Mpi,
    /// A loader's thread that moves batches into pinned memory.
    PinsBatches,
}

/// What a call did that held the host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// It fetched a few bytes from the GPU.
    Readback,
    Download,
    /// It sent a few bytes, such as a constant or some indices.
    SmallUpload,
    Upload,
    Wait,
    /// It allocated or freed memory, or loaded code.
    SetUp,
}

/// What a kernel's name shows.
#[derive(Clone, Copy, PartialEq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum KernelName {
    /// Of cuBLAS, cuDNN, CUTLASS or rocBLAS, with the helpers that only some products need.
    Product,
    Optimizer,
    /// Fused by `torch.compile`.
    Compiled,
    /// It asserts that its indices or probabilities are valid.
    ChecksInput,
    /// A compiler made it from a region of OpenMP, or of OpenACC.
    OpenMp,
    OpenAcc,

    // What it computes. `kernels.rs` makes one class of these.
    /// A product of any origin, where `Product` is a library's.
    Multiplies,
    Convolution,
    Attention,
    /// With normalisation, softmax, pooling and scans.
    Reduction,
    Elementwise,
    /// It copies, converts or concatenates.
    Moves,

    // How it does that.
    /// A library chose its launch shape, so the user cannot change that.
    OfLibrary,
    /// A product or convolution in fp32, on the ordinary cores.
    PlainFp32,
    Tf32,
    Fp64,
    /// On tensor cores, with loads of two bytes at a time, or of four.
    NarrowestLoads,
    NarrowLoads,
    /// It converts between NCHW and NHWC.
    ChangesLayout,
    /// It works on NCHW tensors, and has a form for NHWC that is somewhat faster, or much.
    Nchw,
    SlowNchw,
    Softmax,
    /// One operator of an eager framework, which reads and writes whole tensors.
    Eager,
    /// One arithmetic step on each of many tensors.
    Foreach,
}

/// What the name of an annotation or an operator shows.
#[derive(Clone, Copy, PartialEq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum RangeName {
    /// A loader is asked for a batch.
    Loader,
    /// That loader has no workers.
    LoadsInline,
    /// A convolution, which times its kernels if the program allows it.
    MayTune,
}

/// What a source file's path shows.
#[derive(Clone, Copy, PartialEq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum FileName {
    /// In an installed Python package.
    Package,
    /// Python's own waits for threads and processes.
    PythonWait,
}

/// What a library can have advice of its own for. The advice is whole sentences, unless it says here
/// what it completes.
#[derive(Clone, Copy, PartialEq)]
pub enum Situation {
    Readback,
    /// For a stream or an event.
    Wait,
    DeviceWait,
    WaitAfterCopy,
    /// The thread sleeps until a callback says that the GPU is done.
    WaitOutsideCuda,
    LateWakeUp,

    BlockingCopy,
    PageableDownload,
    PageableUpload,
    /// The uploads are a loader's batches, and none is pinned.
    PageableBatches,
    /// Completes "make a summary on the GPU (…)".
    LargeDownload,
    /// Completes "Upload them once: …".
    RepeatedUpload,
    /// Completes "Keep them on the GPU: …".
    RoundTrip,

    Pinning,
    Allocating,

    EventWait,
    LegacyStream,
    OneStream,
    Chunks,

    Launches,
    CompiledLaunches,
    /// A step has several backward passes.
    AccumulatedLaunches,
    LaunchesBesideGraphs,
    RunsOfCopies,
    OptimizerLoop,
    TensorLoop,

    // Kernels that could be faster.
    NoTf32,
    NoHalves,
    Doubles,
    ChannelsFirst,
    SpelledAttention,
    SpelledOptimizer,
    SeparateKernels,
    DeviceCopies,
    SmallGrid,

    /// `{workers}` becomes how many would keep up, and `{by}` how far to raise their number.
    Loading,
    Compiling,
    /// Nothing shows that the code is compiled twice.
    CompilingOnce,
    Gil,
    /// cuDNN tries its algorithms.
    AlgorithmSearch,
    Tuning,
    /// `{lines}` becomes the lines at which a compiler had to end a graph.
    GraphBreaks,

    HungPageableCopy,
    /// The GPU's memory ran out, having grown in every step.
    MemoryGrows,
    /// How to read the list of the lines that allocated it.
    MemoryHolders,
}
