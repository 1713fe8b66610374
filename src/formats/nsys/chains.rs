//! The backtraces of CPU samples and OS runtime calls. nsys stores one for each event, and most
//! are alike.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::tables::*;
use crate::analysis::libraries::frames;
use crate::formats::blocking;
use crate::plumbing::sqlite::NULL;
use crate::trace::*;

const MOST_FRAMES: usize = 256;

#[derive(Default)]
pub struct Chains {
    numbers: FxHashMap<i64, usize>,
    distinct: Vec<Vec<Frame>>,
}

impl Chains {
    /// Gives what was read even if the table is damaged.
    pub fn read(
        export: &NsysExport,
        table: &str,
        wanted: &FxHashSet<i64>,
        builder: &mut Builder,
    ) -> (Self, Result<()>) {
        let (mut chains, mut known) = (Self::default(), FxHashMap::default());
        if wanted.is_empty() {
            return (chains, Ok(()));
        }
        let mut close = |id: i64, rows: &mut Vec<(i64, [i64; 2])>| {
            rows.sort_unstable();
            // A chain's rows are consecutive. A stray piece of one would mislead.
            if rows.first().is_some_and(|&(depth, _)| depth <= 0) {
                let mut symbols = Vec::from_iter(rows.iter().map(|row| row.1).take(MOST_FRAMES));
                symbols.dedup();
                let number = known.entry(symbols).or_insert_with_key(|symbols| {
                    chains.distinct.push(frames_of(symbols, export, builder));
                    chains.distinct.len() - 1
                });
                chains.numbers.insert(id, *number);
            }
            rows.clear();
        };
        let (mut open, mut rows) = (NULL, Vec::new());
        let columns = ["id", "stackDepth", "symbol", "module", "unresolved"];
        let scanned = export.scan(table, columns, |[id, depth, symbol, module, unresolved]| {
            if id != open {
                close(std::mem::replace(&mut open, id), &mut rows);
            }
            if id != NULL && wanted.contains(&id) {
                // Bare addresses would make nearly every chain distinct.
                rows.push((depth, [if unresolved == 1 { NULL } else { symbol }, module]));
            }
        });
        close(open, &mut rows);
        (chains, scanned)
    }

    /// Equal chains have one number.
    pub fn of(&self, id: i64) -> Option<usize> {
        self.numbers.get(&id).copied()
    }

    fn frames(&self, chain: Option<usize>) -> &[Frame] {
        chain.map_or(&[], |chain| &self.distinct[chain])
    }

    /// `call` becomes the innermost frame, unless it is that already.
    pub fn stack(
        &self,
        chain: Option<usize>,
        call: Option<&str>,
        builder: &mut Builder,
    ) -> Option<StackId> {
        let mut frames = self.frames(chain).to_vec();
        frames::mark_user(&mut frames, |id| &builder.trace.texts[id]);
        if let Some(function) = call.map(|name| builder.text(name)) {
            match frames.first_mut().filter(|frame| frame.function == Some(function)) {
                Some(frame) => frame.is_user = false,
                None => frames.insert(0, Frame { function: Some(function), ..Frame::default() }),
            }
        }
        (!frames.is_empty()).then(|| builder.stack(Stack { frames }))
    }

    /// Refines what the name of an OS call says.
    pub fn state_in_call(&self, chain: Option<usize>, call: &str, trace: &Trace) -> ThreadState {
        const GIL: [&str; 5] = [
            "take_gil",
            "PyEval_RestoreThread",
            "PyEval_AcquireThread",
            "PyGILState_Ensure",
            "_PyEval_AcquireLock",
        ];
        match blocking::in_function(call) {
            ThreadState::Waiting if self.is_in(chain, &GIL, trace) => ThreadState::Gil,
            state => state,
        }
    }

    pub fn state_on_cpu(&self, chain: Option<usize>, trace: &Trace) -> ThreadState {
        let modules = self.frames(chain).iter().filter_map(|frame| frame.module);
        let mut modules = modules.map(|module| file_name(&trace.texts[module]));
        if modules.find(|name| !is_system(name)).is_some_and(is_profiler) {
            ThreadState::Tracing
        } else if self.is_in(chain, &["gc_collect", "_PyGC_Collect", "PyGC_Collect"], trace) {
            ThreadState::Collecting
        } else {
            ThreadState::Running
        }
    }

    fn is_in(&self, chain: Option<usize>, starts: &[&str], trace: &Trace) -> bool {
        let mut functions = self.frames(chain).iter().filter_map(|frame| frame.function);
        functions.any(|name| starts.iter().any(|start| trace.texts[name].starts_with(start)))
    }
}

fn frames_of(symbols: &[[i64; 2]], export: &NsysExport, builder: &mut Builder) -> Vec<Frame> {
    let mut text = |id| export.strings.name(id).map(|name| builder.text(name));
    let frame = |&[symbol, module]: &[i64; 2]| Frame {
        function: text(symbol),
        module: text(module),
        ..Frame::default()
    };
    symbols.iter().map(frame).filter(|frame| *frame != Frame::default()).collect()
}

/// Code that works for whoever calls it.
fn is_system(module: &str) -> bool {
    ["[", "libc.", "libc-", "libpthread", "libstdc++", "libgcc_s", "ld-", "linux-vdso"]
        .iter()
        .any(|start| module.starts_with(start))
}

fn is_profiler(module: &str) -> bool {
    ["libcupti", "libToolsInjection", "ToolsInjection", "cupti64"]
        .iter()
        .any(|start| module.starts_with(start))
}
