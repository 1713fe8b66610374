//! What the library frames of a stack give away.

use strum::{EnumIter, EnumString, IntoEnumIterator, IntoStaticStr};

use crate::trace::{Frame, Stack, Trace, file_name, frames, hidden};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Sign {
    Compiler,
    Dynamo,
    Tuner,
    Triton,
    /// Writes a model to a file, fetching it from the GPU as it goes.
    Checkpoint,
    Loader,
    /// A loader that makes its batches on the thread that asks for them.
    LoadsInline,
    StartsWorkers,
    AwaitsWorkers,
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
    Optimizer,
    CompiledModel,
    Evaluation,
    /// Times its kernels if the program allows it, in code that has no symbols.
    MayTune,
    /// MPI or its transport, which polls while it waits and so looks busy.
    Mpi,
}

/// A part of a file's path, and the functions in it that count; none stands for all.
type Place = (&'static str, &'static [&'static str]);

#[rustfmt::skip]
const PYTHON: &[(Sign, &[Place])] = &[
    (Sign::Compiler, &[
        ("torch/_dynamo/convert_frame.py", &[]), ("torch/_inductor/async_compile.py", &[]),
        ("torch/_inductor/compile_fx.py", &["compile_fx", "compile_fx_inner", "bw_compiler"]),
        ("torch/_inductor/cudagraph_trees.py", &["record_function"]),
        ("torch/utils/cpp_extension.py", &[]), ("torch/jit/_script.py", &["script"]),
        ("triton/compiler/compiler.py", &["compile", "_init_handles"]),
        ("triton/runtime/jit.py", &["_do_compile"]),
        ("jax/_src/compiler.py", &[]), ("jax/_src/interpreters/mlir.py", &[]),
        ("jax/_src/interpreters/partial_eval.py", &["trace_to_jaxpr", "trace_to_jaxpr_dynamic"]),
        ("jax/_src/interpreters/pxla.py", &["compile", "lower_sharding_computation"]),
        ("numba/core/dispatcher.py", &["compile"]), ("numba/cuda/compiler.py", &[]),
        ("numba/cuda/dispatcher.py", &["compile", "_compile_for_args"]),
        ("cupy/cuda/compiler.py", &[]), ("cupyx/jit/_compile.py", &[]),
        ("pycuda/compiler.py", &[]), ("warp/build.py", &[]), ("warp/_src/build.py", &[]),
        ("tensorflow/python/framework/func_graph.py", &["func_graph_from_py_func"]),
    ]),
    (Sign::Tuner, &[
        ("triton/runtime/autotuner.py", &["_bench", "benchmark", "check_disk_cache"]),
        ("torch/_inductor/runtime/triton_heuristics.py",
            &["autotune_to_one_config", "coordinate_descent_tuning"]),
    ]),
    (Sign::Checkpoint, &[
        ("torch/serialization.py", &["save"]), ("safetensors/", &["save_file", "save_model"]),
        ("torch/distributed/checkpoint/", &["save"]), ("orbax/checkpoint/", &["save"]),
        ("flax/training/checkpoints.py", &["save_checkpoint"]),
    ]),
    (Sign::Loader, &[
        ("torch/utils/data/", &[]), ("torchdata/", &[]), ("accelerate/data_loader.py", &[]),
        ("datasets/arrow_dataset.py", &["__getitem__", "__getitems__", "__iter__", "iter"]),
        ("datasets/iterable_dataset.py", &[]), ("webdataset/", &[]), ("nvidia/dali/", &[]),
        ("tensorflow/python/data/", &[]), ("grain/_src/", &[]), ("ray/data/", &[]), ("ffcv/", &[]),
    ]),
    (Sign::LoadsInline, &[("torch/utils/data/_utils/fetch.py", &[])]),
    (Sign::StartsWorkers, &[
        ("torch/utils/data/dataloader.py", &["_get_iterator", "_reset", "_shutdown_workers"]),
    ]),
    (Sign::AwaitsWorkers, &[("torch/utils/data/dataloader.py", &["_get_data"])]),
    (Sign::Decoder, &[
        ("PIL/", &["open", "load", "convert", "resize"]), ("torchvision/io/", &[]),
        ("torchvision/transforms/", &[]), ("albumentations/", &[]), ("imageio/", &["imread"]),
        ("soundfile.py", &["read"]), ("librosa/", &["load"]), ("torchaudio/", &["load"]),
        ("decord/", &[]), ("torchcodec/", &[]),
    ]),
    (Sign::Queue, &[
        ("queue.py", &["get"]), ("multiprocessing/queues.py", &["get"]),
        ("multiprocessing/pool.py", &["get", "next"]), ("concurrent/futures/_base.py", &["result"]),
    ]),
    (Sign::Socket, &[("socket.py", &[]), ("selectors.py", &[]), ("zmq/", &[])]),
    (Sign::Server, &[
        ("socket.py", &["accept"]), ("socketserver.py", &[]), ("http/server.py", &[]),
        ("uvicorn/", &[]), ("gunicorn/", &[]), ("werkzeug/", &[]), ("starlette/", &[]),
        ("asyncio/selector_events.py", &["_accept_connection", "_accept_connection2"]),
        ("aiohttp/web", &[]), ("tornado/web.py", &[]), ("grpc/_server.py", &[]), ("ray/serve/", &[]),
    ]),
    (Sign::Client, &[
        ("http/client.py", &[]), ("urllib3/", &[]), ("fsspec/", &[]), ("httpx/", &[]), ("subprocess.py", &[]),
    ]),
    (Sign::Files, &[
        ("torch/serialization.py", &[]), ("numpy/lib/_npyio_impl.py", &[]), ("numpy/lib/npyio.py", &[]),
        ("logging/__init__.py", &["emit", "flush"]), ("shutil.py", &[]), ("socket.py", &[]),
        ("pandas/io/", &[]), ("h5py/", &[]),
    ]),
    (Sign::Import, &[("importlib._bootstrap", &[]), ("importlib/_bootstrap", &[])]),
    (Sign::Lock, &[("threading.py", &["wait", "acquire", "join", "_wait_for_tstate_lock"])]),
    (Sign::Condition, &[("threading.py", &["wait"])]),
    (Sign::EventLoop, &[("asyncio/base_events.py", &["_run_once"])]),
    (Sign::Framework, &[
        ("torch/", &[]), ("jax/", &[]), ("cupy/", &[]), ("cupyx/", &[]), ("numba/cuda/", &[]),
        ("triton/", &[]), ("tensorflow/", &[]), ("warp/", &[]),
    ]),
    (Sign::Model, &[("torch/nn/modules/module.py", &["_call_impl", "_wrapped_call_impl"])]),
    (Sign::Backward, &[("torch/autograd/", &["backward", "grad", "_engine_run_backward"])]),
    (Sign::Optimizer, &[("torch/optim/", &[])]),
    (Sign::Dynamo, &[("torch/_dynamo/", &[])]),
    (Sign::Triton, &[("triton/runtime/", &[])]),
    (Sign::CompiledModel, &[("torch/_inductor/output_code.py", &[])]),
    (Sign::Evaluation, &[("transformers/trainer.py", &["evaluation_loop"])]),
];

/// How the names of modules begin.
#[rustfmt::skip]
const MODULES: &[(Sign, &[&str])] = &[
    (Sign::Compiler, &["libnvrtc", "libnvJitLink", "libnvidia-ptxjitcompiler", "libnvvm", "libnvidia-nvvm"]),
    (Sign::Decoder, &["libjpeg", "libturbojpeg", "libpng", "libwebp", "libavcodec", "libopencv_imgcodecs", "cv2."]),
    (Sign::Framework, &["libtorch", "libc10", "libcuda", "libcublas", "libcudnn", "libjax", "xla_cuda"]),
    (Sign::MayTune, &["libcudnn", "libnvinfer"]),
    (Sign::Mpi, frames::MPI_MODULES),
];

/// Parts of the names of native functions.
#[rustfmt::skip]
const SYMBOLS: &[(Sign, &[&str])] = &[
    (Sign::Tuner, &["cudnnFind", "::FindFastest", "Autotuner"]),
    (Sign::Decoder, &["cv::imread", "cv::imdecode"]),
    (Sign::Socket, &["recv", "epoll_wait", "epoll_pwait"]),
    (Sign::EventLoop, &["epoll_wait", "epoll_pwait"]),
    (Sign::Condition, &["pthread_cond_", "condition_variable", "sem_wait", "sem_timedwait"]),
    (Sign::Server, &["accept4", "__libc_accept", "grpc::Server"]),
    (Sign::Backward, &["torch::autograd::Engine"]),
    (Sign::MayTune, &["::cudnn_convolution", "::raw_cudnn_convolution"]),
    (Sign::Mpi, frames::MPI_SYMBOLS),
];

/// The C library's functions that keep a thread running in the kernel, on a file or a socket.
#[rustfmt::skip]
const FILE_CALLS: &[&str] = &[
    "read", "write", "pread", "pwrite", "pread64", "pwrite64", "readv", "writev", "fread", "fwrite",
    "open", "open64", "openat", "close", "fsync", "fdatasync", "rename", "unlink", "send", "sendto",
    "sendmsg", "recv", "recvfrom", "recvmsg",
];

/// A set of signs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Signs(u32);

impl Signs {
    pub fn has(self, sign: Sign) -> bool {
        self.0 & 1 << sign as u32 != 0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn of(signs: impl IntoIterator<Item = Sign>) -> Self {
        Self(signs.into_iter().fold(0, |set, sign| set | 1 << sign as u32))
    }

    /// A redacted frame has them on its function, or else on its file or its module.
    pub fn tags(self) -> impl Iterator<Item = &'static str> {
        Sign::iter().filter(move |&sign| self.has(sign)).map(Into::into)
    }

    pub fn of_frame(trace: &Trace, frame: &Frame) -> Self {
        let text = |id: Option<_>| id.map_or("", |id| &*trace.texts[id]);
        let (function, file) = (text(frame.function), text(frame.file));
        if frame.is_user {
            return Self::default();
        }
        let tags = hidden::tags(text(frame.function.or(frame.file).or(frame.module)));
        let kept = Self::of(tags.filter_map(|tag| tag.parse().ok()));
        if kept != Self::default() {
            return kept;
        }
        if frame.is_python {
            let file = frames::below_interpreter(file);
            let name = function.rsplit('.').next().unwrap_or(function);
            let is_here = |&(part, names): &Place| {
                has_part(file, part) && (names.is_empty() || names.contains(&name))
            };
            let rows = PYTHON.iter().filter(|(_, places)| places.iter().any(is_here));
            return Self::of(rows.map(|row| row.0));
        }
        let module = file_name(text(frame.module));
        let modules = MODULES.iter().filter(|(_, all)| all.iter().any(|s| module.starts_with(s)));
        let symbols = SYMBOLS.iter().filter(|(_, all)| all.iter().any(|s| function.contains(s)));
        let plain = function.trim_start_matches('_');
        let plain = plain.trim_start_matches("GI_").trim_start_matches('_');
        let is_file_call = FILE_CALLS.contains(&plain.trim_start_matches("libc_"));
        Self::of(modules.chain(symbols).map(|row| row.0).chain(is_file_call.then_some(Sign::Files)))
    }
}

/// Whether `part` is in the path, from the start of a name on.
fn has_part(path: &str, part: &str) -> bool {
    path.match_indices(part).any(|(at, _)| at == 0 || path[..at].ends_with(['/', ' ', '\\']))
}

/// Reads the signs of frames, each function only once.
pub struct Reader<'t> {
    trace: &'t Trace,
    known: rustc_hash::FxHashMap<Frame, Signs>,
}

impl<'t> Reader<'t> {
    pub fn new(trace: &'t Trace) -> Self {
        Self { trace, known: Default::default() }
    }

    pub fn of(&mut self, stack: &'t Stack) -> Signs {
        self.read(stack).iter().fold(Signs::default(), |all, (_, signs)| all.with(*signs))
    }

    /// A stack's frames with their signs, innermost first: native code runs inside Python's.
    pub fn read(&mut self, stack: &'t Stack) -> Vec<(&'t Frame, Signs)> {
        let (python, native) =
            stack.frames.split_at(stack.frames.iter().take_while(|it| it.is_python).count());
        let signed = native.iter().chain(python).map(|frame| {
            let function = Frame { line: None, offset: None, ..*frame };
            let of_frame = || Signs::of_frame(self.trace, frame);
            (frame, *self.known.entry(function).or_insert_with(of_frame))
        });
        signed.collect()
    }
}
