//! Writes a process's file of samples, naming each text and frame once.

use std::fs::File;
use std::hash::Hash;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use prost::Message;
use rustc_hash::FxHashMap;

use crate::capture::spool::samples::{
    Batch, Module, NativeFrame, PythonFrame, SPANS_EXTENSION, Span,
};
use crate::trace::SECOND;

pub struct SampleLog {
    /// `None` after a failed write, which nothing must follow.
    path: Option<PathBuf>,
    ring: Option<PathBuf>,
    /// The second whose file is being written. It never goes back, so spans stay in order.
    second: u64,
    batch: Batch,
    texts: Numbers<String>,
    native: Numbers<NativeFrame>,
    python: Numbers<PythonFrame>,
    module_count: u32,
    /// Those that stay on disk.
    pub span_count: usize,
}

#[derive(Default)]
struct Numbers<T> {
    known: FxHashMap<T, u32>,
    last: u32,
}

impl<T: Clone + Eq + Hash> Numbers<T> {
    fn of(&mut self, item: T, unwritten: &mut Vec<T>) -> u32 {
        const MOST_KNOWN: usize = 1 << 19;
        if self.known.len() >= MOST_KNOWN {
            self.known.clear();
        }
        *self.known.entry(item).or_insert_with_key(|item| {
            unwritten.push(item.clone());
            self.last = self.last.wrapping_add(1);
            self.last
        })
    }
}

impl SampleLog {
    pub fn new(path: PathBuf, ring: Option<PathBuf>) -> Self {
        let (batch, texts, native, python) = Default::default();
        Self {
            path: Some(path),
            ring,
            second: 0,
            batch,
            texts,
            native,
            python,
            module_count: 0,
            span_count: 0,
        }
    }

    pub fn text(&mut self, text: String) -> u32 {
        self.texts.of(text, &mut self.batch.texts)
    }

    pub fn module(&mut self, module: Module) -> u32 {
        self.batch.modules.push(module);
        self.module_count += 1;
        self.module_count
    }

    /// The frames come innermost first, and without their callers.
    pub fn native(&mut self, frames: &[NativeFrame]) -> u32 {
        frames.iter().rfold(0, |caller, &frame| {
            self.native.of(NativeFrame { caller, ..frame }, &mut self.batch.native)
        })
    }

    /// Likewise.
    pub fn python(&mut self, frames: &[PythonFrame]) -> u32 {
        frames.iter().rfold(0, |caller, &frame| {
            self.python.of(PythonFrame { caller, ..frame }, &mut self.batch.python)
        })
    }

    pub fn span(&mut self, span: Span) {
        self.batch.spans.push(span);
        self.span_count += usize::from(self.ring.is_none());
    }

    /// All that has not been written.
    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    pub fn write(&mut self) -> io::Result<()> {
        if self.batch.spans.is_empty() {
            return Ok(());
        }
        let mut batch = std::mem::take(&mut self.batch);
        let append = |path: &PathBuf, batch: Batch| {
            File::options()
                .create(true)
                .append(true)
                .mode(0o600)
                .open(path)?
                .write_all(&batch.encode_length_delimited_to_vec())
        };
        if let Some(path) = self.path.take() {
            let apart = self.ring.as_ref().map(|ring| (ring, std::mem::take(&mut batch.spans)));
            if batch.encoded_len() > 0 {
                append(&path, batch)?;
            }
            if let Some((ring, spans)) = apart {
                let ends =
                    spans.iter().map(|span| (span.start + span.length).div_ceil(SECOND as u64));
                self.second = ends.fold(self.second, u64::max);
                append(
                    &ring.join(format!("{}.{SPANS_EXTENSION}", self.second)),
                    Batch { spans, ..Batch::default() },
                )?;
            }
            self.path = Some(path);
        }
        Ok(())
    }
}
