//! A window that slides over the file's text.

use std::io::{ErrorKind, Read};

use anyhow::{Result, ensure};

const STEP: usize = 1 << 18;
/// The largest real events, with the shapes of thousands of tensors, take under 1 MiB.
const LARGEST_VALUE: usize = 64 << 20;

pub struct TextWindow<R> {
    source: R,
    bytes: Vec<u8>,
    at: usize,
}

impl<R: Read> TextWindow<R> {
    pub fn new(source: R) -> Result<Self> {
        let mut window = Self { source, bytes: Vec::new(), at: 0 };
        window.extend()?;
        Ok(window)
    }

    pub fn rest(&self) -> &[u8] {
        &self.bytes[self.at..]
    }

    pub fn pass(&mut self, length: usize) {
        self.at += length;
    }

    /// Lengthens `rest`, unless the file has ended.
    pub fn extend(&mut self) -> Result<bool> {
        self.bytes.drain(..std::mem::take(&mut self.at));
        let kept = self.bytes.len();
        ensure!(
            kept < LARGEST_VALUE,
            "one JSON value is over the limit of {} MiB",
            LARGEST_VALUE >> 20
        );
        // Doubling keeps the rescans of a long value linear.
        let wanted = STEP.max(kept);
        self.bytes.reserve(wanted);
        match self.source.by_ref().take(wanted as u64).read_to_end(&mut self.bytes) {
            // A packed file that was cut short ends as a plain one does.
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error.into()),
            _ => Ok(self.bytes.len() > kept),
        }
    }
}
