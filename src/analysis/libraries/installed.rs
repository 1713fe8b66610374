//! Whether installed code counts as the user's. One stack cannot tell: a worker thread's or one
//! that was cut short has none of the user's frames either.

use super::frames::{self, Authorship};
use crate::trace::{Frame, Id, Trace};

/// Installed code is the user's only in a program that has no other, such as a package's command
/// or `python -c`. A frame whose path is not an installed one keeps its mark or loses it, but never
/// gains one. So this can run again on a stored trace whose paths are shortened or redacted.
pub fn settle_installed(trace: &mut Trace) {
    let judges = [frames::python_authorship, frames::native_authorship, frames::module_authorship];
    let mut known = vec![[None; 3]; trace.texts.len()];
    let mut authorship = |frame: &Frame| {
        // The file comes first, as the user's own source may be built into an installed module.
        let (path, kind) = match (frame.file, frame.module) {
            (Some(file), _) => (file, usize::from(!frame.is_python)),
            (None, Some(module)) => (module, 2),
            (None, None) => return Authorship::Own,
        };
        *known[path.index()][kind].get_or_insert_with(|| judges[kind](&trace.texts[path]))
    };
    let all = || trace.stacks.iter().flat_map(|stack| &stack.frames);
    let is_python = all().any(|frame| frame.is_python);
    let has_own = all().any(|frame| {
        frame.is_user && frame.is_python == is_python && authorship(frame) == Authorship::Own
    });
    for frame in trace.stacks.iter_mut().flat_map(|stack| &mut stack.frames) {
        frame.is_user = match authorship(frame) {
            Authorship::Own => frame.is_user,
            Authorship::Installed => !has_own && (frame.is_python || frame.is_user),
            Authorship::Foreign => false,
        };
    }
}

#[cfg(test)]
mod tests {
    use crate::trace::sketch::Sketch;

    const TORCH: &str = "to|/v/lib/python3.12/site-packages/torch/nn/module.py|1";
    const PACKAGE: &str = "forward|/v/lib/python3.12/site-packages/serve/model.py|2";
    const EXTENSION: &str = "attend|/v/lib/python3.12/site-packages/flash/_C.so";

    fn sites(stacks: &[&[&str]]) -> Vec<String> {
        let mut sketch = Sketch::new();
        let ids = Vec::from_iter(stacks.iter().map(|frames| sketch.stack(frames)));
        let trace = sketch.finish();
        ids.iter().map(|&id| trace.stack_site(id).unwrap_or("-".into())).collect()
    }

    #[test]
    fn a_package_is_the_users_only_in_a_program_without_other_code() {
        let (cut, worker) = (&[TORCH, PACKAGE][..], &[EXTENSION][..]);
        assert_eq!(sites(&[cut, worker]), ["model.py:2", "attend"]);
        let own = &[TORCH, PACKAGE, "main|/home/a/train.py|3"][..];
        assert_eq!(sites(&[cut, worker, own]), ["-", "-", "train.py:3"]);
    }

    #[test]
    fn a_system_library_yields_to_the_program_that_calls_it() {
        let decode = "decode|/usr/lib/x86_64-linux-gnu/libjpeg.so.8";
        assert_eq!(sites(&[&[decode, "main|/src/a.cu|4"]]), ["a.cu:4"]);
        assert_eq!(sites(&[&[decode]]), ["decode"]);
    }

    #[test]
    fn a_stored_trace_loses_the_sites_that_are_generated_or_installed() {
        let mut sketch = Sketch::new();
        let cache = format!("call|c{}.py|9", "a2b".repeat(17));
        let id = sketch.stack(&[&cache, "f|site-packages/serve/model.py|2", "main|train.py|3"]);
        let mut trace = sketch.finish();
        trace.stacks[id].frames.iter_mut().for_each(|frame| frame.is_user = true);
        super::settle_installed(&mut trace);
        assert_eq!(trace.stack_site(id).unwrap(), "train.py:3");
    }
}
