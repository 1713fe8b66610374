//! Turns the sampler's frames into few and short stacks.

use rustc_hash::FxHashMap;

use crate::analysis::libraries::frames;
use crate::capture::spool::samples::{Batch, NativeFrame, chain, numbered};
use crate::capture::symbols::{self, Mapping};
use crate::formats::spool::reader::SpoolReader;
use crate::trace::{Frame, Stack, StackId, ThreadState, file_name};

/// Of a framework's many frames, these say what it does and what it was asked for.
const INNER_FRAMES: usize = 3;
const OUTER_FRAMES: usize = 2;

/// Whose code a module is.
#[derive(Clone, Copy, PartialEq)]
enum ModuleOwner {
    Tracer,
    Cupti,
    /// It works for whoever calls it.
    System,
    Framework,
    Other,
}

pub struct SampleStacks<'a> {
    file: &'a Batch,
    mappings: Vec<Mapping>,
    owners: Vec<ModuleOwner>,
    python: FxHashMap<u32, Vec<Frame>>,
    whole: FxHashMap<(u32, u32), Option<StackId>>,
}

impl<'a> SampleStacks<'a> {
    pub fn new(file: &'a Batch) -> Self {
        let mappings = Vec::from_iter(file.modules.iter().map(Mapping::from));
        let owners = mappings.iter().map(owner).collect();
        Self { file, mappings, owners, python: Default::default(), whole: Default::default() }
    }

    pub fn is_tracing(&self, native: u32, state: ThreadState) -> bool {
        is_tracing(self.native_frames(native).map(|frame| self.owner(frame)), state)
    }

    pub fn get(&mut self, shared: &mut SpoolReader, python: u32, native: u32) -> Option<StackId> {
        if let Some(&known) = self.whole.get(&(python, native)) {
            return known;
        }
        let mut frames = self.python(shared, python).to_vec();
        frames.extend(self.native(shared, native));
        let stack = (!frames.is_empty()).then(|| shared.builder.stack(Stack { frames }));
        self.whole.insert((python, native), stack);
        stack
    }

    fn python(&mut self, shared: &mut SpoolReader, innermost: u32) -> &[Frame] {
        self.python.entry(innermost).or_insert_with(|| {
            let frames = symbols::python_frames(self.file, innermost);
            shared.symbolizer.stack(&[], &[], &frames, &mut |text| shared.builder.text(text)).frames
        })
    }

    fn native(&self, shared: &mut SpoolReader, innermost: u32) -> Vec<Frame> {
        let all: Vec<_> = self.native_frames(innermost).collect();
        let is_kept = |&(at, frame): &(usize, &&NativeFrame)| {
            let alike = |frames: &[&NativeFrame]| {
                frames.iter().filter(|other| other.module == frame.module).count()
            };
            self.owner(frame) == ModuleOwner::Other
                || alike(&all[..at]) < INNER_FRAMES
                || alike(&all[at + 1..]) < OUTER_FRAMES
        };
        let returns =
            Vec::from_iter(all.iter().enumerate().filter(is_kept).map(|kept| kept.1.address));
        // A later module may lie where one of these did.
        let known = all.iter().map(|frame| frame.module as usize).max().unwrap_or(0);
        let mappings = &self.mappings[..known.min(self.mappings.len())];
        let intern = &mut |text: &str| shared.builder.text(text);
        let mut frames = shared.symbolizer.stack(mappings, &returns, &[], intern).frames;
        frames.iter_mut().for_each(|frame| frame.offset = None);
        frames.retain(|frame| frame.module.is_some());
        frames.dedup();
        frames
    }

    fn native_frames(&self, innermost: u32) -> impl Iterator<Item = &NativeFrame> {
        chain(&self.file.native, innermost, |frame| frame.caller)
    }

    fn owner(&self, frame: &NativeFrame) -> ModuleOwner {
        numbered(&self.owners, frame.module).copied().unwrap_or(ModuleOwner::Other)
    }
}

fn owner(mapping: &Mapping) -> ModuleOwner {
    #[rustfmt::skip]
    const SYSTEM: [&str; 12] = [
        "libc.", "libc-", "libm.", "libpthread", "libdl", "librt", "libstdc++", "libgcc_s", "ld-",
        "libjemalloc", "libtcmalloc", "[vdso]",
    ];
    let path = mapping.path.to_string_lossy();
    if frames::is_tracer_module(&path) {
        ModuleOwner::Tracer
    } else if symbols::is_the_profilers(mapping) {
        ModuleOwner::Cupti
    } else if SYSTEM.iter().any(|start| file_name(&path).starts_with(start)) {
        ModuleOwner::System
    } else if frames::is_foreign_module(&path) {
        ModuleOwner::Framework
    } else {
        ModuleOwner::Other
    }
}

/// The tracer wraps no call, so all that happens under it is its own. CUPTI does wrap some, and
/// the driver's work under it may be the program's.
fn is_tracing(owners: impl Iterator<Item = ModuleOwner>, state: ThreadState) -> bool {
    let mut owners = owners.filter(|&owner| owner != ModuleOwner::System).peekable();
    match state {
        ThreadState::Starved | ThreadState::Gil => false,
        ThreadState::Running if owners.peek() == Some(&ModuleOwner::Cupti) => true,
        _ => owners.any(|owner| owner == ModuleOwner::Tracer),
    }
}

#[cfg(test)]
mod tests {
    use super::ModuleOwner::*;
    use super::*;

    #[test]
    fn only_work_done_for_the_profilers_is_tracing() {
        let runs =
            |owners: &[ModuleOwner]| is_tracing(owners.iter().copied(), ThreadState::Running);
        assert!(runs(&[System, System, Cupti, Framework, Other]));
        assert!(runs(&[Framework, Tracer, Cupti, Framework]));
        assert!(!runs(&[System, Framework, Cupti, Framework]));
        assert!(!runs(&[System, Other]));
        assert!(is_tracing([System, Tracer].into_iter(), ThreadState::Io));
        assert!(!is_tracing([Tracer].into_iter(), ThreadState::Starved));
    }
}
