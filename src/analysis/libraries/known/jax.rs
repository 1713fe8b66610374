//! JAX and XLA, with Flax, Orbax and Grain.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    packages: &["jax", "jaxlib", "jax_plugins"],
    wrappers: &["reraise_with_filtered_traceback"],
    plumbing_files: &["jax/"],
    frames: &[
        (Sign::Framework, Files(&["jax/"])),
        (Sign::Framework, Modules(&["libjax", "xla_cuda"])),
        (Sign::Compiler, Files(&["jax/_src/compiler.py", "jax/_src/interpreters/mlir.py"])),
        (Sign::Compiler, Functions("jax/_src/interpreters/partial_eval.py", &["trace_to_jaxpr", "trace_to_jaxpr_dynamic"])),
        (Sign::Compiler, Functions("jax/_src/interpreters/pxla.py", &["compile", "lower_sharding_computation"])),
        (Sign::Tuner, Symbols(&["Autotuner"])),
        (Sign::Checkpoint, Functions("orbax/checkpoint/", &["save"])),
        (Sign::Checkpoint, Functions("flax/training/checkpoints.py", &["save_checkpoint"])),
        (Sign::Loader, Files(&["grain/_src/"])),
    ],
    kernels: &[
        (KernelName::Elementwise, Passes(|name| name.starts_with("loop_") && name.contains("fusion"))),
        (KernelName::OfLibrary, Has(&["_fusion", "stream_executor::", "xla::"])),
    ],
    framework: Some(AsFramework {
        id: FRAMEWORK,
        package: "jax/",
        markers: &["XlaModule:", "xla::", "jaxlib"],
        quirks: &[Quirk::DownloadsWithinHost],
    }),
    tips: &[
        Tip::new(Readback, "Drop the float(), print or `if array` from the loop: keep the values as \
            device arrays, and read them every so many steps or a step late. To choose between values, \
            use jnp.where under jit."),
        Tip::new(WaitOutsideCuda, "Leave block_until_ready() and conversions to NumPy out of the \
            loop, or apply them to the previous step's results."),
        Tip::new(RepeatedUpload, "call jax.device_put() before the loop"),
        Tip::new(RoundTrip, "pass the JAX array on, without np.asarray() or device_get()"),
        Tip::new(RunsOfCopies, "Copy one array in place of many: concatenate or stack the pieces first."),
        Tip::new(Launches, "Put more of the step under one jax.jit, with lax.scan for its loops, or \
            use a larger batch."),
        Tip::new(NoTf32, "Leave jax_default_matmul_precision and each `precision=` at the default, \
            which is TF32, or compute in bfloat16."),
        Tip::new(SpelledAttention, "Call jax.nn.dot_product_attention with implementation=\"cudnn\"."),
        Tip::new(Compiling, "jit compiles anew for each shape, static argument and function object; \
            jax_explain_cache_misses says which. Pad inputs to a few sizes, and make the jitted \
            function once."),
        Tip::new(CompilingOnce, "Set jax_compilation_cache_dir, so that the next run is spared this."),
    ],
    ..Library::EMPTY
};

pub const FRAMEWORK: Framework = Framework::Jax;
