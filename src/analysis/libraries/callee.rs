//! The library function under the user's line, since `trainer.train()` alone helps nobody.

use super::frames::{self, LAUNCH_STUB};
use super::known;
use super::symbols::{qualified_name, short_function_name};
use crate::trace::{Frame, Stack, Trace, file_name};

/// The function in which the time under the user's line went: `PIL's load (libjpeg)`,
/// `__getitem__`, `std::sort`. A call's own stack ends in CUDA, so its native frames tell nothing new.
pub fn function_under(
    trace: &Trace,
    stack: &Stack,
    site: Option<&Frame>,
    is_sampled: bool,
) -> Option<String> {
    let text = |id: Option<_>| id.map(|id| &*trace.texts[id]);
    let is_site = |frame: &Frame| {
        site.is_some_and(|site| {
            (site.function, site.file, site.line) == (frame.function, frame.file, frame.line)
        })
    };
    let is_telling = |frame: &&Frame| {
        let module = text(frame.module).map(file_name).unwrap_or_default();
        !known::starts_with_any(module, |library| library.plumbing_modules)
    };
    let mut native =
        stack.frames.iter().filter(|frame| !frame.is_python).take_while(|frame| !is_site(frame));
    let python = stack.frames.first().filter(|frame| frame.is_python);
    let python = python.map(|innermost| trace.library_frame(stack).unwrap_or(innermost));
    if !is_sampled {
        let frame = match python {
            Some(frame) if is_site(frame) => return None,
            Some(frame) => frame,
            None => trace.library_frame(stack)?,
        };
        return Some(trace.library_label(frame));
    }
    let library = native.clone().find(is_telling).and_then(|frame| text(frame.module));
    let library = library.map(library_name);
    match python {
        // The user's own code, which a library calls back.
        Some(frame) if !is_site(frame) && frame.is_user => Some(trace.frame_label(frame)),
        Some(frame) if !is_site(frame) => {
            let name = function_label(trace, frame);
            Some(library.map_or(name.clone(), |library| format!("{name} ({library})")))
        }
        Some(_) => {
            let entry = native.filter(is_telling).filter_map(|frame| text(frame.function)).last();
            entry.map(short_function_name).or(library.map(str::to_owned))
        }
        None => native.find_map(|frame| text(frame.function)).map(short_function_name),
    }
}

/// Samples fall on all of a function's lines, so they are joined under its name.
fn function_label(trace: &Trace, frame: &Frame) -> String {
    let file = frame.file.map_or("", |file| &trace.texts[file]);
    let name = frame.function.map_or("?", |name| &trace.texts[name]);
    match frames::inside_package(file).and_then(|path| path.split(['/', '.']).next()) {
        Some(package) => {
            format!("{package}'{} {name}", if package.ends_with('s') { "" } else { "s" })
        }
        None => name.into(),
    }
}

/// `libjpeg` for `/site-packages/pillow.libs/libjpeg-8a13c6e0.so.62.4.0`.
fn library_name(path: &str) -> &str {
    file_name(path).split(['.', '-']).next().unwrap_or(path)
}

impl Trace {
    /// The most telling function that the user's line called, directly or not. In a stack without
    /// the user's line, any Python frame may be it.
    pub(super) fn library_frame<'s>(&self, stack: &'s Stack) -> Option<&'s Frame> {
        let user = stack.frames.iter().position(|frame| frame.is_user);
        let under = &stack.frames[..user.unwrap_or(stack.frames.len())];
        let name = |frame: &Frame| frame.function.map(|name| &*self.texts[name]);
        if user.is_some_and(|user| !stack.frames[user].is_python) {
            // A native library is known by its entry, not by its insides.
            let mut named = under.iter().rev().filter_map(|frame| Some((frame, name(frame)?)));
            let (entry, function) = named.next()?;
            let is_kernel = named.next().is_some_and(|(_, inner)| inner.contains(LAUNCH_STUB));
            return (!is_kernel && !is_cudas(function)).then_some(entry);
        }
        let is_telling = |frame: &&Frame| name(frame).is_some_and(|name| !is_wrapper(name));
        let python = under.iter().filter(|frame| frame.is_python);
        python.filter(is_telling).min_by_key(|frame| self.rank_of(frame))
    }

    /// `bert/modeling_bert.py:412 forward`, `torch/optim/adam.py:545 adam`, `queue.py:171 get`,
    /// `sleep`, `thrust::sort`.
    pub fn library_label(&self, frame: &Frame) -> String {
        const LONGEST_PATH: usize = 32;
        let function = frame.function.map_or("?", |name| &self.texts[name]);
        if !frame.is_python {
            let name = qualified_name(function);
            return match name.split_once("::").zip(name.rsplit_once("::")) {
                Some(((library, _), (_, last))) => format!("{library}::{last}"),
                None => short_function_name(function),
            };
        }
        let Some((file, line)) = frame.file.zip(frame.line) else { return function.into() };
        let file = &self.texts[file];
        let path = frames::inside_package(file).unwrap_or(file_name(file));
        let path = match path.rmatch_indices('/').nth(1) {
            Some((at, _)) if path.len() > LONGEST_PATH => &path[at + 1..],
            _ => path,
        };
        format!("{path}:{line} {function}")
    }

    /// How little a frame tells: a package, then a framework's plumbing, then the standard library, then generated code.
    fn rank_of(&self, frame: &Frame) -> u8 {
        let file = frame.file.map_or("", |file| &self.texts[file]);
        match frames::inside_package(file) {
            Some(inside) => {
                u8::from(known::starts_with_any(inside, |library| library.plumbing_files))
            }
            None if frames::is_generated(file) => 3,
            None => 2,
        }
    }
}

fn is_wrapper(qualified: &str) -> bool {
    let name = qualified.rsplit('.').next().unwrap_or(qualified);
    known::is_listed(name, |library| library.wrappers)
        || name.contains("wrap")
        || name.starts_with("decorate")
}

/// The call itself, which the report names anyway, or the code that nvcc puts around a launch.
fn is_cudas(function: &str) -> bool {
    let name = qualified_name(function);
    let rest = name.strip_prefix("cuda").or(name.strip_prefix("cu"));
    function.contains(LAUNCH_STUB)
        || name.starts_with("__cuda")
        || rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()))
}

#[cfg(test)]
mod tests {
    use crate::trace::sketch::Sketch;

    fn label(frames: &[&str]) -> Option<String> {
        let frames = frames.iter().map(|frame| frame.replace('@', "/v/site-packages/"));
        let frames = Vec::from_iter(frames);
        let mut sketch = Sketch::new();
        let id = sketch.stack(&Vec::from_iter(frames.iter().map(String::as_str)));
        let trace = sketch.finish();
        trace.library_frame(&trace.stacks[id]).map(|frame| trace.library_label(frame))
    }

    #[test]
    fn python_gives_the_innermost_function_that_says_something() {
        let own = "main|/a/train.py|9";
        let linear = "forward|@torch/nn/modules/linear.py|134";
        let call = "Module._call_impl|@torch/nn/modules/module.py|1790";
        let layer = "BertLayer.forward|@transformers/models/bert/modeling_bert.py|412";
        let train = "train|@transformers/trainer.py|20";
        assert_eq!(
            label(&[linear, call, layer, call, train, own]).unwrap(),
            "bert/modeling_bert.py:412 BertLayer.forward"
        );
        assert_eq!(
            label(&[linear, call, own, train]).unwrap(),
            "torch/nn/modules/linear.py:134 forward"
        );
        assert_eq!(label(&[call, own, train]), None);

        let get = "get|/usr/lib/python3.12/queue.py|171";
        let next = "_next_data|@torch/utils/data/dataloader.py|7";
        assert_eq!(
            label(&[get, next, own]).unwrap(),
            "torch/utils/data/dataloader.py:7 _next_data"
        );
        assert_eq!(label(&[get, own]).unwrap(), "queue.py:171 get");
    }

    #[test]
    fn native_code_gives_the_librarys_entry() {
        let (own, malloc) = ("main|/a/main.cu|9", "cudaMalloc|/cuda/libcudart.so");
        let inner = "void* thrust::detail::get<int>(long)|/cuda/include/thrust/detail/get.h|5";
        let sort = "void thrust::V3::sort<int*>(int*, int*)|/cuda/include/thrust/sort.h|6";
        assert_eq!(label(&[malloc, inner, sort, own]).unwrap(), "thrust::sort");
        assert_eq!(label(&[malloc, own]), None);
        let stub = "__device_stub__Z4stepPf(float*)|/tmp/a.cudafe1.stub.c|1";
        assert_eq!(label(&[stub, "step(float*)|/a/kernels.cu|2", own]), None);
    }
}
