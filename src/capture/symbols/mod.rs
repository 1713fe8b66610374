//! Turns a process's return addresses into functions, files and lines.

pub mod debug_file;
mod mapping;
mod module;
mod tail_call;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;

use crate::analysis::libraries::frames;
use crate::capture::spool::samples;
use crate::trace::{Columns, Frame, Stack, TextId};
pub use mapping::{Mapping, modified_ns};
use module::ModuleSymbols;

pub struct PythonFrame<'a> {
    pub file: &'a str,
    pub function: &'a str,
    pub line: Option<u32>,
    pub columns: Option<Columns>,
}

/// One of the sampler's Python stacks, innermost first.
pub fn python_frames(batch: &samples::Batch, innermost: u32) -> Vec<PythonFrame<'_>> {
    let text = |id| samples::numbered(&batch.texts, id).map_or("", String::as_str);
    let frames = samples::chain(&batch.python, innermost, |frame| frame.caller);
    Vec::from_iter(frames.map(|frame| PythonFrame {
        file: text(frame.file),
        function: text(frame.function),
        line: Some(frame.line).filter(|&line| line != 0),
        columns: None,
    }))
}

/// Reads each file and resolves each address once, for any number of processes.
#[derive(Default)]
pub struct Symbolizer {
    modules: FxHashMap<Mapping, ModuleSymbols>,
}

impl Symbolizer {
    /// `returns` and `python` are innermost first. Of mappings that overlap, the last one counts.
    pub fn stack(
        &mut self,
        mappings: &[Mapping],
        returns: &[u64],
        python: &[PythonFrame],
        intern: &mut dyn FnMut(&str) -> TextId,
    ) -> Stack {
        let mapping_of = |address| mappings.iter().rfind(|m| (m.start..m.end).contains(&address));
        let native = returns.iter().map(|&address| (address, mapping_of(address)));
        let mut native: Vec<_> = native.collect();
        native.retain(|(_, mapping)| !mapping.is_some_and(is_the_profilers));

        let mut texts = FxHashMap::default();
        let mut text = |text: &str| {
            let id = intern(text);
            texts.entry(id).or_insert_with(|| text.to_owned());
            id
        };
        let mut stack: Vec<Frame> = (python.iter())
            .map(|frame| Frame {
                function: Some(text(frame.function)),
                file: Some(text(frame.file)),
                line: frame.line,
                columns: frame.columns,
                is_python: true,
                ..Frame::default()
            })
            .collect();
        let mut launchers = Vec::new();
        let mut callee: Option<(&Mapping, u64)> = None;
        for (address, mapping) in native {
            let Some(mapping) = mapping else {
                stack.push(Frame { offset: Some(address), ..Frame::default() });
                continue;
            };
            let path = Some(text(&mapping.path.to_string_lossy()));
            let (module, address) = (self.module(mapping), address.wrapping_sub(mapping.bias));
            let inner = callee.replace((mapping, address)).filter(|(inner, _)| *inner == mapping);
            let skipped = inner.and_then(|(_, inner)| module.tail_call(inner, address));
            for address in skipped.into_iter().chain([address]) {
                for location in module.locations(address) {
                    if location.is_launcher {
                        launchers.push(stack.len());
                    }
                    stack.push(Frame {
                        function: location.function.as_deref().map(&mut text),
                        file: location.file.as_deref().map(&mut text),
                        line: location.line,
                        module: path,
                        offset: location.offset,
                        ..Frame::default()
                    });
                }
            }
        }
        frames::mark_user(&mut stack, |id| &texts[&id]);
        launchers.into_iter().for_each(|index| stack[index].is_user = false);
        Stack { frames: stack }
    }

    fn module(&mut self, mapping: &Mapping) -> &mut ModuleSymbols {
        let file = Mapping { start: 0, end: 0, bias: 0, ..mapping.clone() };
        self.modules.entry(file).or_insert_with(|| ModuleSymbols::open(mapping))
    }
}

pub fn is_the_profilers(mapping: &Mapping) -> bool {
    let path = mapping.path.to_string_lossy();
    frames::is_tracer_module(&path) || crate::trace::file_name(&path).starts_with("libcupti")
}
