//! Takes the user's names out of a trace, before anything is made from it.

use crate::analysis::names::{is_matrix_product, names_step};
use crate::trace::{Ending, Id, Scope, TextId, Trace, Work};

/// Replaces every path, command line and name that the user chose. Equal names stay equal, and
/// times, sizes, line numbers and CUDA's own names stay as they are.
pub fn redact(trace: &mut Trace, scope: &mut Scope) {
    let mut roles = vec![None; trace.texts.len()];
    let mut note = |text: Option<TextId>, role| {
        if let Some(text) = text {
            roles[text.index()].get_or_insert(role);
        }
    };
    let kernels = trace.works.iter().filter_map(|work| match work {
        Work::Kernel(kernel) => Some(kernel.name),
        _ => None,
    });
    for name in kernels.chain(trace.arguments.iter().filter_map(|arguments| arguments.kernel)) {
        // The analysis knows collectives, a library's kernels and steps by a word of their names.
        let role = match &*trace.texts[name] {
            _ if trace.is_collective(name) => "nccl_kernel",
            name if is_matrix_product(name) => "gemm_kernel",
            _ => "kernel",
        };
        note(Some(name), role);
    }
    for range in &trace.ranges {
        note(Some(range.name), if names_step(&trace.texts[range.name]) { "step" } else { "range" });
    }
    for frame in trace.stacks.iter().flat_map(|stack| &stack.frames) {
        note(frame.function, "function");
        note(frame.file, "file");
        note(frame.module, "module");
    }

    let mut counts = std::collections::BTreeMap::new();
    for (text, role) in trace.texts.iter_mut().zip(roles) {
        let role = if scope.filter.chooses_range(text) { "chosen" } else { role.unwrap_or("name") };
        let count = counts.entry(role).and_modify(|count| *count += 1).or_insert(1);
        *text = format!("{role}_{count}").into();
    }
    scope.filter.range = scope.filter.range.take().map(|_| "chosen_*".into());

    // A few bytes can be guessed from their hash, and the analysis only asks which are equal.
    let mut numbers = std::collections::BTreeMap::new();
    for content in trace.arguments.iter_mut().filter_map(|arguments| arguments.content.as_mut()) {
        let next = numbers.len() as u64 + 1;
        *content = *numbers.entry(*content).or_insert(next);
    }

    trace.threads.iter_mut().for_each(|thread| thread.name = None);
    for process in trace.processes.iter_mut() {
        process.name = None;
        for (_, value) in process.environment.iter_mut().flatten() {
            if !is_plain_setting(value) {
                *value = "redacted".into();
            }
        }
    }
    // A kernel's release can carry its builder's name.
    trace.origin.os = None;
    if let Some(recording) = &mut trace.recording {
        recording.command.clear();
        (recording.cupti, recording.assertion) = (None, None);
        let silent = recording.silence.iter_mut().flat_map(|silence| &mut silence.threads);
        for thread in silent.chain(&mut recording.threads) {
            (thread.name, thread.site, thread.frames) = Default::default();
        }
        recording.problems.fill("The recorder reported a problem, whose text is redacted.".into());
        if let Ending::Cut { how } = &mut recording.ending {
            *how = "a process ended without closing its recording".into();
        }
    }
}

/// Numbers and the loading modes, which the analysis reads; not paths, UUIDs or other words.
fn is_plain_setting(value: &str) -> bool {
    matches!(value, "LAZY" | "EAGER")
        || value.trim_end_matches('x').bytes().all(|byte| b"0123456789,.".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::{Arguments, Filter, ThreadState, sketch::Sketch};

    #[test]
    fn samples_lose_their_names_and_uploads_their_hashes() {
        let mut sketch = Sketch::new();
        sketch.kernel("step", 7, 10..20, 30..40);
        sketch.sample(ThreadState::Io, 1..9, &["secret|/secret/a.py|3"]);
        for (bytes, hash) in [(1, 900), (2, 700), (3, 900)] {
            let (bytes, content) = (Some(bytes), Some(hash));
            sketch.builder.arguments(Arguments { bytes, content, ..Arguments::default() });
        }
        let mut trace = sketch.finish();
        let mut scope = Scope::new(&trace, &Filter::default()).unwrap();
        redact(&mut trace, &mut scope);
        assert!(!format!("{trace:?}").contains("secret"));
        assert_eq!(trace.stack_site(trace.samples[0].stack.unwrap()).unwrap(), "file_1:3");
        assert_eq!(Vec::from_iter(trace.arguments.iter().filter_map(|row| row.content)), [1, 2, 1]);
    }
}
