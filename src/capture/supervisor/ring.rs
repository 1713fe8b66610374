//! Removes a flight recorder's old chunks. A file that is removed stays whole for whoever has it
//! open, so no reader ever sees a record half overwritten.

use std::path::PathBuf;

use rustc_hash::FxHashMap;

use crate::capture::spool::folder::{closed_at, ring_chunks};
use crate::capture::spool::format::header;
use crate::capture::spool::headers::ProcessHeader;
use crate::capture::spool::samples;
use crate::trace::{Ns, SECOND};

#[derive(Default)]
pub struct Reaper {
    /// When each complete chunk became so, and its length.
    closed: FxHashMap<PathBuf, (Ns, u64)>,
}

impl Reaper {
    /// Removes what was complete before `cutoff`, and more until at most `most` bytes are left.
    /// Returns whether that took more.
    pub fn reap(&mut self, headers: &[ProcessHeader], cutoff: Ns, most: u64) -> bool {
        let mut chunks = Vec::new();
        for (owner, header) in headers.iter().enumerate() {
            for (_, path) in header.ring().iter().flat_map(|ring| ring_chunks(ring)) {
                let read = || {
                    closed_at(&path)
                        .ok()
                        .and_then(|(closed, length)| Some((header.instant(closed)?, length)))
                };
                if let Some((closed, length)) = self.closed.get(&path).copied().or_else(read) {
                    self.closed.insert(path.clone(), (closed, length));
                    chunks.push((closed, length, owner, path));
                }
            }
        }
        chunks.sort();
        let mut left: u64 = headers.iter().map(ProcessHeader::bytes_on_disk).sum();
        let is_due = |&&(closed, length, ..): &&(Ns, u64, _, _)| {
            let is_over = left > most;
            left = left.saturating_sub(length);
            closed < cutoff || is_over
        };
        let due = Vec::from_iter(chunks.iter().take_while(is_due));
        let Some(&&(latest, ..)) = due.last() else { return false };
        for (owner, header) in headers.iter().enumerate() {
            let kept_from =
                ((latest - header.epoch()).max(0) as u64).max(header.count(header::KEPT_FROM));
            if header.order(header::KEPT_FROM, kept_from).is_err() {
                continue;
            }
            let mut reclaimed = header.count(header::RECLAIMED);
            for (_, length, _, path) in due.iter().filter(|chunk| chunk.2 == owner) {
                reclaimed += std::fs::remove_file(path).map_or(0, |()| *length);
                self.closed.remove(path);
            }
            _ = header.order(header::RECLAIMED, reclaimed);
            let spans = header.ring().into_iter().flat_map(|ring| samples::in_ring(&ring));
            for (_, path) in spans.take_while(|(second, _)| *second < kept_from / SECOND as u64) {
                _ = std::fs::remove_file(path);
            }
        }
        latest >= cutoff
    }
}
