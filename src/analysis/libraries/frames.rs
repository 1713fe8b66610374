//! Which frames of a stack are the user's own.

use super::known::{self, cpython, hugging_face};
use super::symbols::{qualified_name, short_function_name};
use crate::trace::{Frame, TextId, file_name};

const PACKAGE_FOLDERS: [&str; 2] = ["site-packages/", "dist-packages/"];
const SYSTEM_FOLDERS: [&str; 4] = ["/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/"];
/// In the name of the function that nvcc generates to launch a kernel.
pub const LAUNCH_STUB: &str = "__device_stub_";

/// Whether one native frame, taken alone, is the user's. Function names come demangled.
pub fn is_user_native(function: Option<&str>, file: Option<&str>, module: Option<&str>) -> bool {
    if module.is_some_and(is_foreign_module) || function.is_some_and(|f| f.contains(LAUNCH_STUB)) {
        return false;
    }
    match (file, function) {
        (Some(file), _) => native_authorship(file) != Authorship::Foreign,
        (None, Some(function)) => !is_foreign_symbol(function),
        (None, None) => module.is_some(),
    }
}

/// Whether a module as a whole is CUDA's, a framework's or the system's.
pub fn is_foreign_module(path: &str) -> bool {
    let name = file_name(path);
    name == "python"
        || is_tracer_module(path)
        || known::starts_with_any(name, |library| library.modules)
        || path.contains("/lib-dynload/")
        || package_of(path).is_some_and(is_foreign_package)
}

fn is_foreign_package(name: &str) -> bool {
    known::is_listed(name, |library| library.packages)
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
    name == "_start"
        || is_entry_point(name)
        || known::starts_with_any(name, |library| library.symbols)
}

/// `cudaMemset`, `cuLaunchKernel`, `cublasSgemm_v2` and the like.
pub fn is_entry_point(name: &str) -> bool {
    known::rows(|library| library.entry_points)
        .filter_map(|prefix| name.strip_prefix(prefix))
        .any(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()) && !rest.contains("::"))
}

/// Whose a file is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Authorship {
    Own,
    /// The user's only in a program that has no code of its own.
    Installed,
    /// A framework's, a compiler's or the standard library's.
    Foreign,
}

pub(super) fn python_authorship(file: &str) -> Authorship {
    let is_standard = || {
        ["/lib/python3", "/lib64/python3"].iter().any(|part| file.contains(part))
            || cpython::STANDARD_MODULES.contains(&first_part(file))
    };
    match inside_package(file).map(first_part) {
        Some(package) if is_foreign_package(package) => Authorship::Foreign,
        Some(_) => Authorship::Installed,
        None if file == "<string>" => Authorship::Installed,
        None if file.is_empty() || is_generated(file) || is_standard() => Authorship::Foreign,
        None if is_script(file) || file.contains(hugging_face::FETCHED_CODE) => {
            Authorship::Installed
        }
        None => Authorship::Own,
    }
}

pub(super) fn native_authorship(file: &str) -> Authorship {
    let is_foreign = known::contains_any(file, |library| library.sources);
    if is_foreign { Authorship::Foreign } else { module_authorship(file) }
}

pub(super) fn module_authorship(path: &str) -> Authorship {
    let is_systems = SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
    if is_systems || package_of(path).is_some() { Authorship::Installed } else { Authorship::Own }
}

/// Python that a program wrote.
pub(super) fn is_generated(file: &str) -> bool {
    known::rows(|library| library.generated_files).any(|spelling| spelling.fits(file))
}

/// The script that pip puts into `bin/` for a package, and which only calls that package.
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
    let is_named = || {
        is_foreign_package(first) || known::is_listed(first, |library| library.installed_packages)
    };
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
            file.is_some_and(|file| python_authorship(file) == Authorship::Own)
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

#[cfg(test)]
impl crate::trace::Builder {
    /// For sketches, which may not import this module.
    pub fn marked_stack(&mut self, mut frames: Vec<Frame>) -> crate::trace::StackId {
        mark_user(&mut frames, |id| &self.trace.texts[id]);
        self.stack(crate::trace::Stack { frames })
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
    use crate::analysis::libraries::installed::settle_installed;
    use crate::trace::{Stack, Trace};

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
