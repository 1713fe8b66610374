//! Takes the user's names out of a trace, before anything is made from it.

use super::aliases;
use crate::trace::{Ending, Scope, Trace};

/// Replaces every path, command line and name that the user chose. Equal names stay equal, and
/// times, sizes, line numbers and CUDA's own names stay as they are.
pub fn redact(trace: &mut Trace, scope: &mut Scope) {
    aliases::replace_names(trace, &mut scope.filter);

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
        recording.sources.clear();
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
    use crate::trace::sketch::Sketch;
    use crate::trace::{Arguments, Filter, ThreadState};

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
