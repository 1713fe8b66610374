//! Which frames of a stack are the user's own.

use super::{Frame, TextId, file_name, short_function_name};

/// How the file names of CUDA's, the frameworks', the profilers' and the system's modules begin.
#[rustfmt::skip]
const FOREIGN_MODULES: &[&str] = &[
    "libcuda.", "libcudart", "libcupti", "libcublas", "libcudnn", "libcufft", "libcufile",
    "libcurand", "libcusolver", "libcusparse", "libcutensor", "libcudf", "libcuml", "librmm",
    "libnccl", "libnpp", "libnvidia", "libnvinfer", "libnvrtc", "libnvJitLink", "libnvjpeg",
    "libnvshmem", "libnvcuvid", "libnvToolsExt", "libnvomp", "libnvhpc", "libacchost",
    "libaccdevice", "libcudadevice", "libcudafor", "libToolsInjection", "libtorch", "libc10",
    "libtensorflow", "libonnxruntime", "libkokkos", "libpython", "python2", "python3", "libffi",
    "libc.", "libc-", "libm.", "libm-", "librt.", "librt-",
    "libc++", "libstdc++", "libgcc_s", "libpthread", "libdl.", "libdl-", "ld-",
    "libgomp", "libomp", "libiomp", "libtbb", "libucs.", "libucm.", "libibverbs", "libmlx5",
    "linux-vdso", "[", "nvcuda", "cudart64", "cublas64",
    "ToolsInjection", "ntdll.", "kernel32.", "KERNEL32.", "KernelBase.", "ucrtbase.",
];

/// The same for MPI's libraries, their plug-ins and their transports.
#[rustfmt::skip]
pub const MPI_MODULES: &[&str] = &[
    "libmpi.", "libmpi_", "libmpich", "libmpifort", "libmpicxx", "libmpiprofilesupport", "msmpi.",
    "libopen-pal", "libopen-rte", "mca_", "libmca_", "libucp.", "libuct", "libucc", "libhcoll",
    "libfabric", "libpami", "libpsm2",
];

/// How MPI's symbols begin, where it is linked statically. The standard reserves the first two.
pub const MPI_SYMBOLS: &[&str] =
    &["MPI_", "PMPI_", "MPIR_", "MPID", "ompi_request_", "opal_progress"];

/// Parts of the paths of headers and sources that get compiled into the user's own binary.
#[rustfmt::skip]
const FOREIGN_SOURCES: &[&str] = &[
    "/usr/include/", "/include/c++/", "/lib/gcc/", "/lib/clang/", "-linux/include/",
    "/include/crt/", "/include/cuda/", "/include/cccl/", "/thrust/thrust/", "/include/thrust/",
    "/cub/cub/", "/include/cub/", "/include/cutlass/", "/include/nvtx3/", "/include/pybind11/",
    "/include/ATen/", "/include/c10/", "/include/torch/", "/include/rmm/", "/Kokkos_",
    "/cuda_runtime.h", "/cuda_runtime_api.h", ".cudafe1.", "/rustc/", "/.cargo/registry/",
    "/sysdeps/", "/libcudacxx/", "/usr/local/cuda/include/", "/opt/cuda/include/",
];

/// How the symbols of such code begin, for binaries without debug info.
#[rustfmt::skip]
const FOREIGN_SYMBOLS: &[&str] = &[
    "libcudart_static_", "__cudart", "cudart::", "__cuda", "__nv_", "__sti__", "cuda::",
    "thrust::", "cub::", "cutlass::", "Kokkos::", "rmm::", "at::", "c10::", "torch::", "pybind11::",
    "cudarc::", "std::", "core::", "__gnu_cxx::", "__libc_", "_Py", "PyEval_", "PyObject_",
];

/// Python packages that drive the GPU on behalf of other code.
#[rustfmt::skip]
const FRAMEWORKS: &[&str] = &[
    "torch", "functorch", "triton", "jax", "jaxlib", "jax_plugins", "cupy", "cupyx",
    "cupy_backends", "numba", "numba_cuda", "numpy", "cuda", "pycuda", "tensorflow", "nvidia",
    "nvtx", "warp", "mpi4py",
];

/// Kineto cuts the search path off file names, so the standard library is known by name there.
#[rustfmt::skip]
const STANDARD_MODULES: &[&str] = &[
    "_collections_abc.py", "_weakrefset.py", "abc.py", "ast.py", "asyncio", "codecs.py",
    "collections", "concurrent", "contextlib.py", "copy.py", "copyreg.py", "csv.py", "ctypes",
    "dataclasses.py", "encodings", "enum.py", "functools.py", "genericpath.py", "glob.py",
    "gzip.py", "hmac.py", "http", "importlib", "inspect.py", "json", "linecache.py", "logging",
    "multiprocessing", "os.py", "pathlib", "pathlib.py", "pickle.py", "posixpath.py", "queue.py",
    "random.py", "re", "re.py", "runpy.py", "selectors.py", "shutil.py", "signal.py", "socket.py",
    "ssl.py", "subprocess.py", "tarfile.py", "tempfile.py", "threading.py", "traceback.py",
    "typing.py", "unittest", "urllib", "warnings.py", "weakref.py", "zipfile", "zipfile.py",
];

/// So are these packages, besides the frameworks.
#[rustfmt::skip]
const COMMON_PACKAGES: &[&str] = &[
    "PIL", "accelerate", "apex", "bitsandbytes", "cv2", "deepspeed", "diffusers", "einops",
    "flash_attn", "lightning", "pandas", "peft", "pytorch_lightning", "scipy", "sklearn", "timm",
    "tokenizers", "torchaudio", "torchmetrics", "torchvision", "tqdm", "transformer_engine",
    "transformers", "trl", "wandb", "xformers",
];

/// Parts of the paths where compilers keep the Python that they write.
const CACHES: [&str; 4] =
    ["/torchinductor_", "/torch_compile_cache/", "/.triton/", "__autograph_generated"];

const PACKAGE_FOLDERS: [&str; 2] = ["site-packages/", "dist-packages/"];
const SYSTEM_FOLDERS: [&str; 4] = ["/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/"];
pub const LAUNCH_STUB: &str = "__device_stub_";

/// Whether one native frame, taken alone, is the user's. Function names come demangled.
pub fn is_user_native(function: Option<&str>, file: Option<&str>, module: Option<&str>) -> bool {
    if module.is_some_and(is_foreign_module) || function.is_some_and(|f| f.contains(LAUNCH_STUB)) {
        return false;
    }
    match (file, function) {
        (Some(file), _) => native_source(file) != Source::Foreign,
        (None, Some(function)) => !is_foreign_symbol(function),
        (None, None) => module.is_some(),
    }
}

/// Whether a module as a whole is CUDA's, a framework's or the system's.
pub fn is_foreign_module(path: &str) -> bool {
    let name = file_name(path);
    name == "python"
        || is_tracer_module(path)
        || FOREIGN_MODULES.iter().chain(MPI_MODULES).any(|start| name.starts_with(start))
        || path.contains("/lib-dynload/")
        || package_of(path).is_some_and(|package| FRAMEWORKS.contains(&package))
}

pub fn is_tracer_module(path: &str) -> bool {
    let name = file_name(path);
    name.contains("cuwhy") && name.contains(".so")
}

fn is_foreign_symbol(name: &str) -> bool {
    // A lambda gets inlined into the `std::function` or `std::thread` wrapper that runs it.
    if name.contains("::{lambda")
        && ["std::_Function", "std::thread"].iter().any(|s| name.starts_with(s))
    {
        return false;
    }
    let name = qualified_name(name);
    let mut foreign = FOREIGN_SYMBOLS.iter().chain(MPI_SYMBOLS);
    name == "_start" || is_entry_point(name) || foreign.any(|s| name.starts_with(s))
}

/// The start of a demangled name, after any return type and before any arguments.
pub(super) fn qualified_name(name: &str) -> &str {
    let mut depth = 0_usize;
    let mut start = 0;
    for (at, character) in name.char_indices() {
        match character {
            '(' if depth == 0 && at > start => break,
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            ' ' if depth == 0 => start = at + 1,
            _ => {}
        }
    }
    name[start..].split(['<', '(']).next().unwrap_or(name)
}

/// `cudaMemset`, `cuLaunchKernel`, `cublasSgemm_v2` and the like.
pub fn is_entry_point(name: &str) -> bool {
    ["cuda", "cu", "cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse", "nccl"]
        .iter()
        .filter_map(|library| name.strip_prefix(library))
        .any(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()) && !rest.contains("::"))
}

/// Whose a file is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Own,
    /// The user's only in a program that has no code of its own.
    Installed,
    /// A framework's, a compiler's or the standard library's.
    Foreign,
}

pub(super) fn python_source(file: &str) -> Source {
    let is_standard = || {
        ["/lib/python3", "/lib64/python3"].iter().any(|part| file.contains(part))
            || STANDARD_MODULES.contains(&first_part(file))
    };
    match inside_package(file).map(first_part) {
        Some(package) if FRAMEWORKS.contains(&package) => Source::Foreign,
        Some(_) => Source::Installed,
        None if file == "<string>" => Source::Installed,
        None if file.is_empty() || is_generated(file) || is_standard() => Source::Foreign,
        None if is_script(file) || file.contains("/huggingface/modules/") => Source::Installed,
        None => Source::Own,
    }
}

pub(super) fn native_source(file: &str) -> Source {
    let is_foreign = FOREIGN_SOURCES.iter().any(|part| file.contains(part));
    if is_foreign { Source::Foreign } else { module_source(file) }
}

pub(super) fn module_source(path: &str) -> Source {
    let is_systems = SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
    if is_systems || package_of(path).is_some() { Source::Installed } else { Source::Own }
}

/// Python that a program wrote, such as torch.fx's `<eval_with_key>.3`. Inductor's cache can be
/// anywhere, but its files are named `c` and a hash.
pub(super) fn is_generated(file: &str) -> bool {
    let hash = file_name(file).strip_prefix('c').and_then(|name| name.strip_suffix(".py"));
    let is_base_32 = |byte| matches!(byte, b'a'..=b'z' | b'2'..=b'7');
    let is_typed = ["<stdin>", "<ipython", "<python-input"].iter().any(|s| file.starts_with(s));
    file.starts_with('<') && !is_typed
        || hash.is_some_and(|hash| hash.len() == 51 && hash.bytes().all(is_base_32))
        || CACHES.iter().any(|part| file.contains(part))
}

/// A command such as installing a package leaves, which only calls that package.
fn is_script(file: &str) -> bool {
    file.contains("/bin/") && !file.ends_with(".py")
}

fn first_part(path: &str) -> &str {
    path.split('/').next().unwrap_or(path)
}

/// The path from the installed Python package that a file belongs to: `torch/nn/init.py`.
pub fn inside_package(path: &str) -> Option<&str> {
    let inside = PACKAGE_FOLDERS.iter().find_map(|folder| Some(path.rsplit_once(folder)?.1));
    let first = first_part(path);
    let is_named = || FRAMEWORKS.contains(&first) || COMMON_PACKAGES.contains(&first);
    inside.or_else(|| (path.ends_with(".py") && is_named()).then_some(path))
}

/// The path without the folders of the environment, whose names say nothing about the code.
pub fn below_interpreter(path: &str) -> &str {
    inside_package(path).or(path.rsplit_once("/lib/python").map(|parts| parts.1)).unwrap_or(path)
}

fn package_of(path: &str) -> Option<&str> {
    inside_package(path).map(first_part)
}

/// Sets `is_user` throughout a stack, whose frames say more together than alone. Whether
/// installed code counts is settled later, for the whole trace.
pub fn mark_user<'t>(frames: &mut [Frame], text: impl Fn(TextId) -> &'t str) {
    let text = |id: Option<TextId>| id.map(&text);
    let mut stub: Option<&str> = None;
    for frame in frames.iter_mut() {
        let (function, file) = (text(frame.function), text(frame.file));
        frame.is_user = if frame.is_python {
            file.is_some_and(|file| python_source(file) == Source::Own)
        } else {
            let is_wrapper = stub.zip(function).is_some_and(|(stub, name)| is_stub_of(stub, name));
            !is_wrapper && is_user_native(function, file, text(frame.module))
        };
        stub = function.filter(|name| name.contains(LAUNCH_STUB));
    }

    // What a statically linked library's entry point called is that library's too.
    let unsourced = frames.iter().take_while(|frame| frame.is_python || frame.file.is_none());
    let entry = unsourced.enumerate().filter(|(_, frame)| {
        !frame.is_python
            && text(frame.function).is_some_and(|f| is_entry_point(f) && !f.contains('('))
    });
    let inside = entry.last().map_or(0, |(index, _)| index);
    frames[..inside].iter_mut().for_each(|frame| frame.is_user &= frame.is_python);

    // A stripped binary hides that name. But the driver reports a runtime call from a nameless
    // function of its own, which the entry point calls.
    let is_driver = |frame: &Frame| {
        frame.function.is_none()
            && text(frame.module).is_some_and(|path| file_name(path).starts_with("libcuda."))
    };
    let mut native = frames.iter_mut().filter(|frame| !frame.is_python);
    if native.next().is_some_and(|frame| is_driver(frame))
        && let Some(next) = native.next().filter(|frame| frame.function.is_none())
    {
        next.is_user = false;
    }
}

/// nvcc gives each kernel a host function of the same name, which only calls the launch stub.
fn is_stub_of(stub: &str, function: &str) -> bool {
    let short = short_function_name(function);
    let (name, stub) = (qualified_name(&short), qualified_name(stub));
    stub.contains(&format!("{}{name}", name.len())) || stub.ends_with(&format!("stub_{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::{Stack, Trace, settle_installed};

    /// Frames are `function|file|module`, with `py` for a Python frame's module.
    fn user_frame(stack: &[&str]) -> Option<String> {
        let mut trace = Trace::default();
        let mut frames: Vec<Frame> = (stack.iter())
            .map(|row| {
                let mut parts = row.split('|').map(|part| {
                    (!part.is_empty() && part != "py").then(|| trace.texts.push(part.into()))
                });
                let mut next = || parts.next().flatten();
                let (function, file, module) = (next(), next(), next());
                let line = Some(1);
                Frame {
                    function,
                    file,
                    line,
                    module,
                    is_python: row.ends_with("|py"),
                    ..Frame::default()
                }
            })
            .collect();
        mark_user(&mut frames, |id| &trace.texts[id]);
        let id = trace.stacks.push(Stack { frames });
        settle_installed(&mut trace);
        trace.stacks[id].user_frame().map(|frame| trace.frame_label(frame))
    }

    #[test]
    fn the_static_runtime_is_not_the_users() {
        let stack = ["||/lib/libcuda.so.1", "helper||/a", "||/a", "cudaMemset||/a", "main||/a"];
        assert_eq!(user_frame(&stack).unwrap(), "main in a");
        assert_eq!(
            user_frame(&["||/lib/libcuda.so.1", "||/a", "||/libown.so"]).unwrap(),
            "libown.so"
        );
    }

    #[test]
    fn a_launch_is_blamed_on_the_line_that_launches() {
        let stack = [
            "cudaLaunchKernel||/a",
            "cudaLaunchKernel<char>|/opt/cuda/include/cuda_runtime.h|/a",
            "__device_stub__Z4stepPf(float*)|/tmp/tmpxft_1_a.cudafe1.stub.c|/a",
            "step(float*)|/src/kernels.cu|/a",
            "run(int)|/src/main.cu|/a",
        ];
        assert_eq!(user_frame(&stack).unwrap(), "run at main.cu:1");
        let tail_called = ["__device_stub__Z4stepPf(float*)||/a", "run(int)||/a"];
        assert_eq!(user_frame(&tail_called).unwrap(), "run in a");
        let template =
            ["void __wrapper__device_stub_step<int>(int&)||/a", "void step<int>(int)||/a"];
        assert_eq!(user_frame(&template), None);
    }

    #[test]
    fn a_users_function_may_be_named_like_cudas() {
        let stack = ["cudaFree||/a", "cudaFreeChecked(void*)|/home/cuda/util.cu|/a"];
        assert_eq!(user_frame(&stack).unwrap(), "cudaFreeChecked at util.cu:1");
    }

    #[test]
    fn python_skips_frameworks_and_the_standard_library() {
        let torch = "to|/v/lib/python3.12/site-packages/torch/nn/module.py|py";
        let library = "forward|/v/lib/python3.12/site-packages/serve/model.py|py";
        let standard = "inner|/usr/lib/python3.12/contextlib.py|py";
        let own = [torch, library, standard, "step|/home/torch/train.py|py"];
        assert_eq!(user_frame(&own).unwrap(), "step at train.py:1");
        let installed = [torch, library, standard, "<module>|/v/bin/serve|py"];
        assert_eq!(user_frame(&installed).unwrap(), "forward at model.py:1");
        assert_eq!(
            user_frame(&[torch, "f||/v/site-packages/torch/lib/x.so", "||/bin/python3"]),
            None
        );
        assert_eq!(user_frame(&[torch, "fit|/home/bin/train|py"]).unwrap(), "fit at train:1");
        let cut = ["f|torch/optim/sgd.py|py", "f|json/encoder.py|py", "f|PIL/Image.py|py"];
        assert_eq!(
            user_frame(&[&cut[..], &["g|train.py|py"]].concat()).unwrap(),
            "g at train.py:1"
        );
    }

    #[test]
    fn generated_python_is_not_the_users() {
        let inductor = format!("call|/scratch/2t/c2t{}.py|py", "a".repeat(49));
        let (fx, string) = ("forward|<eval_with_key>.3|py", "f|<string>|py");
        let own = [&inductor, fx, string, "f|/root/.triton/cache/X/k.py|py", "g|/a/comp.py|py"];
        assert_eq!(user_frame(&own).unwrap(), "g at comp.py:1");
        assert_eq!(user_frame(&own[..3]).unwrap(), "f at <string>:1");
    }

    #[test]
    fn without_debug_info_a_namespace_decides() {
        let is_user = |name| is_user_native(Some(name), None, Some("/a"));
        assert!(!is_user("void thrust::sort<int>(int*)"));
        assert!(is_user("std::vector<int, A> gather<int>(int*)"));
        assert!(is_user("(anonymous namespace)::feed()"));
        assert!(is_user("std::_Function_handler<void (), f()::{lambda()#1}>::_M_invoke(D&)"));
    }
}
