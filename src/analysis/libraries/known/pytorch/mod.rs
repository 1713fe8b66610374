//! PyTorch, with `torch.compile` and the packages built on it.

mod operators;

use super::prelude::*;

pub static LIBRARY: Library = Library {
    // The last is the module that `cuwhy try` loads into a PyTorch program.
    packages: &["torch", "functorch", "cuwhy_try"],
    installed_packages: &[
        "apex", "bitsandbytes", "einops", "flash_attn", "lightning", "pytorch_lightning", "timm",
        "torchaudio", "torchmetrics", "torchvision", "xformers",
    ],
    generated_files: &[Has(&["/torchinductor_", "/torch_compile_cache/"]), Passes(is_inductors_file)],
    modules: &["libtorch", "libc10"],
    sources: &["/include/ATen/", "/include/c10/", "/include/torch/"],
    symbols: &["at::", "c10::", "torch::"],
    wrappers: &["_call_impl", "__torch_function__", "__torch_dispatch__", "_use_grad", "maybe_fallback"],
    plumbing_files: &[
        "torch/nn/", "torch/_ops.py", "torch/_tensor.py", "torch/functional.py", "torch/overrides.py",
        "torch/cuda/", "torch/amp/", "torch/_library/", PROFILER_FILE, "torch/autograd/grad_mode.py",
    ],
    common_types: &[
        "Array", "Half", "BFloat16", "gpu_kernel_impl", "gpu_kernel_impl_nocast", "AUnaryFunctor",
        "BUnaryFunctor", "BinaryFunctor", "ReduceOp", "func_wrapper_t",
    ],
    frames: &[
        (Sign::Framework, Files(&["torch/"])),
        (Sign::Framework, Modules(&["libtorch", "libc10"])),
        (Sign::Model, Functions("torch/nn/modules/module.py", &["_call_impl", "_wrapped_call_impl"])),
        (Sign::Backward, Functions("torch/autograd/", &["backward", "grad", "_engine_run_backward"])),
        (Sign::Backward, Symbols(&["torch::autograd::Engine"])),
        (Sign::CustomOperator, Functions("torch/autograd/function.py", &["apply"])),
        (Sign::Optimizer, Files(&["torch/optim/"])),
        (Sign::Dynamo, Files(&["torch/_dynamo/"])),
        (Sign::CompiledModel, Files(&["torch/_inductor/output_code.py"])),
        (Sign::Compiler, Files(&[
            "torch/_dynamo/convert_frame.py", "torch/_inductor/async_compile.py",
            "torch/utils/cpp_extension.py",
        ])),
        (Sign::Compiler, Functions("torch/_inductor/compile_fx.py", &["compile_fx", "compile_fx_inner", "bw_compiler"])),
        (Sign::Compiler, Functions("torch/_inductor/cudagraph_trees.py", &["record_function"])),
        (Sign::Compiler, Functions("torch/jit/_script.py", &["script"])),
        (Sign::Tuner, Functions(
            "torch/_inductor/runtime/triton_heuristics.py",
            &["autotune_to_one_config", "coordinate_descent_tuning"],
        )),
        (Sign::MayTune, Symbols(&["::cudnn_convolution", "::raw_cudnn_convolution"])),
        (Sign::Files, Files(&["torch/serialization.py"])),
        (Sign::Checkpoint, Functions("torch/serialization.py", &["save"])),
        (Sign::Checkpoint, Functions("torch/distributed/checkpoint/", &["save"])),
        (Sign::Loader, Files(&["torch/utils/data/", "torchdata/"])),
        (Sign::PinsBatches, Functions("torch/utils/data/_utils/pin_memory.py", &["_pin_memory_loop"])),
        (Sign::LoadsInline, Files(&["torch/utils/data/_utils/fetch.py"])),
        (Sign::StartsWorkers, Functions("torch/utils/data/dataloader.py", &["_get_iterator", "_reset", "_shutdown_workers"])),
        (Sign::AwaitsWorkers, Functions("torch/utils/data/dataloader.py", &["_get_data"])),
        (Sign::LoaderWorker, Functions("torch/utils/data/_utils/worker.py", &["_worker_loop"])),
        (Sign::Decoder, Files(&["torchvision/io/", "torchvision/transforms/", "torchcodec/"])),
        (Sign::Decoder, Functions("torchaudio/", &["load"])),
    ],
    kernels: &[
        (KernelName::Optimizer, Passes(updates_parameters)),
        (KernelName::Compiled, Passes(|name| name.starts_with("triton_") && name.contains("_fused"))),
        (KernelName::ChecksInput, HasInAnyCase(&[
            "gather", "scatter", "index_", "indexing", "indexselect", "indexfunc", "embedding", "loss",
            "multinomial", "assert",
        ])),
        (KernelName::Elementwise, HasInShortName(&["elementwise", "triton_poi_"])),
        (KernelName::Reduction, HasInShortName(&["gammabeta", "rowwisemoments", "triton_red_", "triton_per_"])),
        (KernelName::Moves, Has(&["direct_copy_kernel", "16_copy_kernel", "CatArrayBatchedCopy"])),
        (KernelName::OfLibrary, Has(&["at::native::", "at::cuda::", "triton_"])),
        (KernelName::SlowNchw, Has(&[
            "batch_norm_backward_kernel<", "batch_norm_collect_statistics_kernel<",
            "batch_norm_transform_input_kernel<", "max_pool_forward_nchw", "max_pool_backward_nchw",
        ])),
        (KernelName::Eager, Has(&[
            "native::elementwise_kernel<", "vectorized_elementwise_kernel<", "unrolled_elementwise_kernel<",
            "native::reduce_kernel<",
        ])),
        (KernelName::Foreach, Passes(is_foreach)),
    ],
    ranges: &[
        (RangeName::Loader, Starts(&["enumerate(DataLoader)#"])),
        (RangeName::LoadsInline, Starts(&["enumerate(DataLoader)#_SingleProcess"])),
        (RangeName::MayTune, Starts(&["aten::cudnn_convolution"])),
        (RangeName::MayTune, Is(&["aten::convolution_backward"])),
    ],
    collective_namespaces: &["c10d"],
    framework: Some(AsFramework {
        id: FRAMEWORK,
        package: "torch/",
        markers: &["at::native::", "at::cuda::", "aten::", "libtorch"],
        quirks: &[Quirk::WaitsAfterCopies, Quirk::SlipsIntoDoubles],
    }),
    tips: TIPS,
    operator: operators::name,
    cures: operators::CURES,
    ..Library::EMPTY
};

pub const FRAMEWORK: Framework = Framework::PyTorch;
/// In a stack while `torch.profiler` starts or stops.
pub const PROFILER_FILE: &str = "torch/autograd/profiler.py";

const TIPS: &[Tip] = &[
    Tip::new(Readback, "The trace does not show the operator. If the line reads a value (.item(), \
        print, `if tensor`), accumulate it on the GPU and read it every so many steps. If it indexes \
        with a mask, use torch.where."),
    Tip::new(Wait, "Submit the next work first, and call synchronize() only when the result is \
        needed. Between streams, use wait_stream()."),
    Tip::new(DeviceWait, "Remove torch.cuda.synchronize() from the loop; time with \
        torch.cuda.Event, and order streams with wait_stream()."),
    Tip::new(WaitAfterCopy, "PyTorch waits after every copy that lacks non_blocking=True. Pass that \
        to .to() or .copy_(), and wait only where the data is used."),
    Tip::new(LateWakeUp, "Create events without blocking=True, and leave the thread a CPU core: use \
        fewer workers than cores."),

    Tip::new(BlockingCopy, "Pass non_blocking=True, and wait only before the host touches the tensor."),
    Tip::new(PageableDownload, "Copy into a tensor made with pin_memory=True, using \
        copy_(x, non_blocking=True) in place of .cpu(), and wait only before you read it."),
    Tip::new(PageableUpload, "Pin the tensor (.pin_memory() once, or a pinned buffer that is reused) \
        and move it with .to(device, non_blocking=True). Make constants on the GPU, once."),
    Tip::new(PageableBatches, "Give the DataLoader pin_memory=True, and move its batches with \
        .to(device, non_blocking=True). Make constants on the GPU, once.")
        .tried_with(&[Switch::PinMemory]),
    Tip::new(RepeatedUpload, "move the tensor before the loop, or use register_buffer()"),
    Tip::new(RoundTrip, "pass the tensor on, without .cpu() or .numpy()"),

    Tip::new(Pinning, "Make pinned tensors once and reuse them, in place of calling .pin_memory() \
        every step."),
    Tip::new(Allocating, "If the loop calls torch.cuda.empty_cache(), remove that. Otherwise the \
        allocator is still growing or short of memory: warm it up with the largest batch."),

    Tip::new(EventWait, "wait_stream() waits for everything in the other stream: record an Event \
        right after the work that is needed, and drop the waits that protect no data."),
    Tip::new(LegacyStream, "An extension or library uses a blocking stream beside PyTorch's default \
        one. Give it torch.cuda.current_stream(), or a non-blocking stream."),
    Tip::new(Chunks, "Cut the data into about eight chunks, and give each its own torch.cuda.Stream() \
        for its upload, its work and its download, with pinned tensors and non_blocking=True."),
    Tip::new(OneStream, "Upload the next batch in a torch.cuda.Stream() of its own while this one is \
        computed, and join them with wait_stream()."),

    Tip::new(Launches, "Replay the step as a CUDA graph (torch.cuda.graph, or torch.compile with \
        mode=\"reduce-overhead\"), or use a larger batch.")
        .tried_with(&[Switch::CompileGraphs, Switch::Compile]),
    Tip::new(CompiledLaunches, "The model is compiled already. Add CUDA graphs with \
        mode=\"reduce-overhead\", or use a larger batch.")
        .tried_with(&[Switch::CompileGraphs]),
    Tip::new(AccumulatedLaunches, "Replay the model as a CUDA graph (torch.cuda.make_graphed_callables; \
        mode=\"reduce-overhead\" fails if gradients accumulate), or use a larger batch.")
        .tried_with(&[Switch::CompileGraphs, Switch::Compile]),
    Tip::new(LaunchesBesideGraphs, "Part of the step runs as CUDA graphs already. Bring these \
        launches into them too, or use a larger batch."),
    Tip::new(RunsOfCopies, "Copy one tensor in place of many: torch.stack or torch.cat the pieces \
        first, and read a tensor's elements with a single .tolist()."),
    Tip::new(OptimizerLoop, "Make the optimizer with fused=True, or foreach=True. If it has \
        neither, write its update with the torch._foreach_ functions.")
        .tried_with(&[Switch::Fused, Switch::Foreach]),
    Tip::new(TensorLoop, "Treat the tensors together: stack them, or use the torch._foreach_ functions."),

    Tip::new(NoTf32, "Allow TF32: torch.set_float32_matmul_precision(\"high\"), and leave \
        torch.backends.cudnn.allow_tf32 on. Or run under torch.autocast.")
        .tried_with(&[Switch::Tf32]),
    Tip::new(NoHalves, "Run the model under torch.autocast with float16, and train with a GradScaler."),
    Tip::new(Doubles, "If you do not need that precision, make the tensors float32. One that comes \
        from NumPy is float64, and makes every result that it enters so."),
    Tip::new(ChannelsFirst, "Move the model and its inputs with .to(memory_format=torch.channels_last).")
        .tried_with(&[Switch::ChannelsLast]),
    Tip::new(SpelledAttention, "Call F.scaled_dot_product_attention, with any bias as its attn_mask."),
    Tip::new(SpelledOptimizer, "Make the optimizer with fused=True. If it has no such option, put \
        its step under torch.compile.")
        .tried_with(&[Switch::Fused]),
    Tip::new(SeparateKernels, "Fuse them with torch.compile, or call a fused operator such as F.gelu \
        or F.rms_norm.")
        .tried_with(&[Switch::Compile]),
    Tip::new(DeviceCopies, "Look for clone(), copy_() and operators that have an in-place form, or \
        let torch.compile remove the copies.")
        .tried_with(&[Switch::Compile]),
    Tip::new(Loading, "Give the DataLoader persistent_workers=True.")
        .inside(Sign::StartsWorkers)
        .summarised("the GPU waits while the DataLoader starts its workers anew")
        .tried_with(&[Switch::PersistentWorkers]),
    Tip::new(Loading, "Raise num_workers {by} if there are cores for it, or make \
        each sample cheaper to load.")
        .inside(Sign::AwaitsWorkers)
        .summarised("the GPU waits for the DataLoader, whose workers cannot keep up")
        .tried_with(&[Switch::Workers]),
    Tip::new(Loading, "Give the DataLoader num_workers={workers} or more.")
        .inside(Sign::LoadsInline)
        .summarised("the GPU waits for the DataLoader, which has no workers")
        .tried_with(&[Switch::Workers]),
    Tip::new(Compiling, "torch.compile compiles anew when a shape or a Python value changes; \
        TORCH_LOGS=recompiles says which. Pad inputs to a few sizes, drop the short last batch, or \
        mark the dimension with torch._dynamo.mark_dynamic.")
        .inside(Sign::Dynamo),
    Tip::new(CompilingOnce, "Keep the cache (TORCHINDUCTOR_CACHE_DIR) from run to run.")
        .inside(Sign::Dynamo),
    Tip::new(Gil, "That thread is the DataLoader's own, which receives and pins each batch. Its work \
        grows with the number of objects in a batch, so collate into a few large tensors.")
        .inside(Sign::PinsBatches),
    Tip::new(AlgorithmSearch, "Set torch.backends.cudnn.benchmark = False, or pad inputs to a few sizes.")
        .tried_with(&[Switch::NoCudnnBenchmark]),
    Tip::new(GraphBreaks, "torch.compile has to break its graph at {lines}. Keep tensors out of \
        Python conditions and prints there; TORCH_LOGS=graph_breaks says more.")
        .inside(Sign::Dynamo),

    Tip::new(HungPageableCopy, "Copy with non_blocking=True to or from a tensor made with \
        pin_memory=True, or release the stream before the copy."),
    Tip::new(MemoryGrows, "Something is kept from every step, such as a loss or an output that is \
        not detached."),
    Tip::new(MemoryHolders, "The lines are those at which PyTorch's cache grew; other tensors may \
        use that memory by now."),
];

fn updates_parameters(kernel: &str) -> bool {
    let name = kernel.to_ascii_lowercase();
    // Sharded models copy their parameters with the same multi-tensor kernel, layer by layer.
    name.contains("multi_tensor_apply") && !name.contains("copy")
        || name.replace("hadamard", "").contains("adam")
}

fn is_foreach(kernel: &str) -> bool {
    kernel.contains("multi_tensor_apply")
        && !HasInAnyCase(&["fused", "adam", "lamb", "sgd", "copy", "norm"]).fits(&kernel.replace("lambda", ""))
}

/// Inductor's cache can be anywhere, but its files are named `c` and a hash.
fn is_inductors_file(path: &str) -> bool {
    const HASH_LENGTH: usize = 51;
    let name = crate::trace::file_name(path);
    let hash = name.strip_prefix('c').and_then(|name| name.strip_suffix(".py"));
    let is_base_32 = |byte| matches!(byte, b'a'..=b'z' | b'2'..=b'7');
    hash.is_some_and(|hash| hash.len() == HASH_LENGTH && hash.bytes().all(is_base_32))
}

/// The line at which `torch.compile` had to end a graph, if the function is what follows it.
pub fn resumed_line(function: &str) -> Option<&str> {
    Some(function.strip_prefix("torch_dynamo_resume_in_")?.rsplit_once("_at_")?.1)
}
