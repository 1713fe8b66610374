//! Walks the chunks and records of one process's file, which may be torn or still growing.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use crate::capture::spool::folder::{closed_at, ring_chunks, word_at};
use crate::capture::spool::format::{
    BLOCK, RECORD_ALIGNMENT, RECORD_HEADER, Record, chunk, header,
};
use crate::capture::spool::headers::ProcessHeader;
use crate::trace::{Counter, Interval, Ns, Quality};

/// Far above what is written, so that a damaged size costs no memory.
const LARGEST_CHUNK: usize = 16 << 20;
/// A record's header is written last, so a torn one shows in the bytes just after the last header.
const TORN_BYTES: usize = 64;

pub struct SpoolFile {
    file: File,
    chunks: Vec<Chunk>,
    /// A flight recorder's chunks, read at once since the oldest are about to be removed.
    loose: Vec<Vec<u8>>,
    /// On the processes' clock: no earlier record counts.
    pub kept_from: Ns,
    /// A record may be half written only because its process is writing it.
    is_live: bool,
    pub quality: Quality,
}

#[derive(Clone, Copy)]
struct Chunk {
    offset: u64,
    length: usize,
    kind: u32,
}

impl SpoolFile {
    /// Chunks that were complete before the window are passed over.
    pub fn open(header: &ProcessHeader, window: Option<Interval>) -> io::Result<Self> {
        let from = window.map_or(Ns::MIN, |window| window.start);
        let is_wanted = |closed: u64| header.instant(closed).is_none_or(|closed| closed >= from);
        let mut file = File::open(&header.path)?;
        let size = file.metadata()?.len();
        let (mut chunks, mut quality) = (Vec::new(), Quality::default());
        let mut offset = BLOCK as u64;
        let mut promised = header.count(header::LENGTH).max(offset);
        while offset + chunk::HEADER as u64 <= size {
            let word = word_at(&mut file, offset)?;
            let (length, kind) = (word as u32 as usize, (word >> 32) as u32);
            let is_chunk = (BLOCK..=LARGEST_CHUNK).contains(&length)
                && length.is_multiple_of(BLOCK)
                && matches!(
                    kind,
                    chunk::LOG | chunk::UNDATED_LOG | chunk::RING | chunk::DEFINITIONS
                );
            if is_chunk {
                promised = promised.max(offset + length as u64);
                let trailer = offset + (length - chunk::TRAILER) as u64;
                if kind != chunk::LOG || is_wanted(word_at(&mut file, trailer).unwrap_or(0)) {
                    chunks.push(Chunk { offset, length, kind });
                }
            } else {
                // Zero is room that was reserved and never used.
                quality.add(Counter::Unreadable, u64::from(word != 0));
            }
            offset += if is_chunk { length } else { BLOCK } as u64;
        }
        let (mut loose, mut kept_from) = (Vec::new(), from);
        if let Some(ring) = header.ring() {
            let listed = ring_chunks(&ring);
            quality.add(Counter::CutShort, (!ring.is_dir()).into());
            let mut known = header.refreshed();
            for (_, path) in listed {
                let read = || {
                    closed_at(&path).and_then(|(closed, _)| {
                        is_wanted(closed).then(|| std::fs::read(&path)).transpose()
                    })
                };
                match read() {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {
                        known = header.refreshed()
                    }
                    bytes => loose.extend(bytes?),
                }
            }
            kept_from = known.time(header::KEPT_FROM).map_or(from, |kept| kept.max(from));
        }
        let lacks_calls = header.has_called()
            && window.is_none()
            && loose.is_empty()
            && header.count(header::UNWRITTEN) == 0
            && chunks.iter().all(|chunk| chunk.kind == chunk::DEFINITIONS);
        quality.add(Counter::CutShort, u64::from(size < promised || lacks_calls));
        Ok(Self {
            file,
            chunks,
            loose,
            kept_from,
            is_live: window.is_some_and(|window| window.end < Ns::MAX),
            quality,
        })
    }

    /// Visits the definitions, or else all other records.
    pub fn read(&mut self, definitions: bool, mut visit: impl FnMut(Record)) -> io::Result<()> {
        let mut bytes = Vec::new();
        for chunk in self.chunks.iter().filter(|c| (c.kind == chunk::DEFINITIONS) == definitions) {
            bytes.clear();
            self.file.seek(SeekFrom::Start(chunk.offset))?;
            (&mut self.file).take(chunk.length as u64).read_to_end(&mut bytes)?;
            walk(&bytes, self.is_live, &mut self.quality, &mut visit);
        }
        for bytes in self.loose.drain(..if definitions { 0 } else { self.loose.len() }) {
            walk(&bytes, self.is_live, &mut self.quality, &mut visit);
        }
        Ok(())
    }
}

fn walk(chunk: &[u8], is_live: bool, quality: &mut Quality, visit: &mut impl FnMut(Record)) {
    let Some((head, mut rest)) = chunk.split_first_chunk() else { return };
    let (length, kind) =
        (u64::from_le_bytes(*head) as u32 as usize, (u64::from_le_bytes(*head) >> 32) as u32);
    quality.add(
        Counter::CutShort,
        u64::from(chunk.len() < length && quality.count(Counter::CutShort) == 0),
    );
    if kind == chunk::LOG {
        rest = &rest[..rest.len().min(length.saturating_sub(chunk::HEADER + chunk::TRAILER))];
    }
    while let Some((tag, fields)) = next_record(&mut rest) {
        match Record::decode(tag, fields) {
            Some(record) => visit(record),
            None => quality.add(Counter::Unreadable, 1),
        }
    }
    // A ring is cleared from its start, so what follows there is only old.
    let is_torn =
        kind != chunk::RING && !is_live && rest.iter().take(TORN_BYTES).any(|&byte| byte != 0);
    quality.add(Counter::TornRecord, is_torn.into());
}

fn next_record<'a>(rest: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let header = Some(u32::from_le_bytes(*rest.first_chunk()?)).filter(|&header| header != 0)?;
    let end = RECORD_HEADER + (header >> 8) as usize;
    let fields = rest.get(RECORD_HEADER..end)?;
    *rest = rest.get(end.next_multiple_of(RECORD_ALIGNMENT)..).unwrap_or_default();
    Some((header as u8, fields))
}
