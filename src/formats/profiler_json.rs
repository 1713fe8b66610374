//! Gives each document of a JSON file to the reader of the profiler that wrote it.

use std::io::Read;

use anyhow::{Result, ensure};

use super::capture::Capture;
use super::chrome::{Event, Raw, Sink, documents};
use super::foreign::Foreign;
use super::input::WHAT_IS_READ;
use super::kineto::{KinetoReader, merged};
use super::xla::XlaReader;
use crate::trace::Counter;

/// Gives a capture for each document in the file, and for each rank that was merged into one.
/// Only a file with merged ranks is opened more than once.
pub fn read<R: Read + Send>(open: impl Fn() -> Result<R>) -> Result<Vec<Capture>> {
    let readers = documents(open()?, DocumentReader::new)?;
    let is_merged = Vec::from_iter(readers.iter().map(|reader| reader.lanes.are_of_several()));
    let mut captures = Vec::new();
    for reader in readers {
        captures.push(if reader.lanes.are_of_several() { vec![] } else { vec![reader.finish()?] });
    }
    if is_merged.contains(&true) {
        for (document, ranks) in merged::read(open, &is_merged)?.into_iter().enumerate() {
            captures[document].extend(ranks);
        }
    }
    if captures.len() > 1 {
        for (number, captures) in (1..).zip(&mut captures) {
            for Capture { name, .. } in captures {
                *name = format!("{number}.{}", name.display()).trim_end_matches('.').into();
            }
        }
    }
    Ok(captures.into_iter().flatten().collect())
}

/// Only the events tell who wrote a document.
struct DocumentReader {
    kineto: KinetoReader,
    lanes: merged::Lanes,
    xla: XlaReader,
}

impl DocumentReader {
    fn new() -> Self {
        Self { kineto: KinetoReader::new(), lanes: Default::default(), xla: XlaReader::new() }
    }

    fn finish(self) -> Result<Capture> {
        if self.xla.is_xla() {
            return self.xla.finish();
        }
        ensure!(
            self.kineto.is_kineto,
            "it is JSON, but holds no event of PyTorch's or XLA's profiler; {WHAT_IS_READ}"
        );
        Ok(self.kineto.finish())
    }
}

impl Sink for DocumentReader {
    fn describe(&mut self, key: &[u8], value: Raw) {
        self.kineto.describe(key, value);
    }

    fn add(&mut self, event: &Event) -> Result<()> {
        if self.xla.take(event) {
            return Ok(());
        }
        // PyTorch's users may add events of any category to its own.
        if !self.kineto.is_kineto
            && let Some(foreign) = Foreign::of_event(event)
        {
            return Err(foreign.into());
        }
        self.lanes.see(event);
        self.kineto.add(event);
        Ok(())
    }

    fn count(&mut self, counter: Counter) {
        self.kineto.count(counter);
        self.xla.count(counter);
    }
}
