//! Takes the user's names out of a trace, before anything is made from it.

use crate::trace::{Ending, Id, Scope, TextId, Trace, Work, is_collective};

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
        // The analysis knows a collective by the start of its name.
        note(Some(name), if is_collective(&trace.texts[name]) { "nccl_kernel" } else { "kernel" });
    }
    trace.ranges.iter().for_each(|range| note(Some(range.name), "range"));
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
        recording.cupti = None;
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
