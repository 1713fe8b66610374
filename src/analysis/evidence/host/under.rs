//! Names the function in which the time under a user's line went.

use crate::trace::{Frame, Stack, Trace, file_name, frames, short_function_name};

/// Modules that work for whoever calls them, so that naming them says nothing.
const PLUMBING: [&str; 10] = [
    "python",
    "libpython",
    "libc.",
    "libc-",
    "libm.",
    "libstdc++",
    "libgcc",
    "ld-",
    "libpthread",
    "[",
];

/// `PIL's load (libjpeg)`, `__getitem__`, `std::sort`. A call's own stack ends in CUDA,
/// so its native frames tell nothing new.
pub fn function_under(
    trace: &Trace,
    stack: &Stack,
    site: Option<&Frame>,
    is_sampled: bool,
) -> Option<String> {
    let text = |id: Option<_>| id.map(|id| &*trace.texts[id]);
    let is_site = |frame: &Frame| {
        site.is_some_and(|it| {
            (it.function, it.file, it.line) == (frame.function, frame.file, frame.line)
        })
    };
    let is_telling = |frame: &&Frame| {
        let module = text(frame.module).map(file_name).unwrap_or_default();
        !PLUMBING.iter().any(|start| module.starts_with(start))
    };
    let mut native =
        stack.frames.iter().filter(|frame| !frame.is_python).take_while(|it| !is_site(it));
    let library = native.clone().find(is_telling).filter(|_| is_sampled);
    let library = library.and_then(|frame| text(frame.module)).map(library_name);
    let python = stack.frames.first().filter(|frame| frame.is_python);
    match python.map(|innermost| trace.library_frame(stack).unwrap_or(innermost)) {
        Some(frame) if !is_site(frame) => {
            let name = function_label(trace, frame, is_sampled);
            Some(library.map_or(name.clone(), |library| format!("{name} ({library})")))
        }
        Some(_) => {
            let entry = native.filter(is_telling).filter_map(|frame| text(frame.function)).last();
            entry.filter(|_| is_sampled).map(short_function_name).or(library.map(str::to_owned))
        }
        None if is_sampled => {
            native.find_map(|frame| text(frame.function)).map(short_function_name)
        }
        None => trace.library_frame(stack).map(|frame| trace.library_label(frame)),
    }
}

/// Samples fall on all of a function's lines, so they are joined under its name.
fn function_label(trace: &Trace, frame: &Frame, is_sampled: bool) -> String {
    let file = frame.file.map_or("", |file| &trace.texts[file]);
    let name = frame.function.map_or("?", |name| &trace.texts[name]);
    match frames::inside_package(file).and_then(|path| path.split(['/', '.']).next()) {
        _ if !is_sampled => trace.library_label(frame),
        Some(package) => format!("{package}'s {name}"),
        None => name.into(),
    }
}

/// `libjpeg` for `/site-packages/pillow.libs/libjpeg-8a13c6e0.so.62.4.0`.
fn library_name(path: &str) -> &str {
    file_name(path).split(['.', '-']).next().unwrap_or(path)
}
