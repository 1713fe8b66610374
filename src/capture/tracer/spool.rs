//! This process's spool file, written through shared mappings so that it survives any death.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use crate::encode::{Out, Record};
use crate::format::{self, BLOCK, Outcome, RECORD_ALIGNMENT, RECORD_HEADER, chunk, header};
use crate::sys::{self, lock};

const LARGEST_CHUNK: usize = 1 << 20;
/// A writer that has filled its first chunk asks for this much, and is given spares from then on.
const BUSY_WRITERS_CHUNK: usize = 256 << 10;
const RING_CHUNK: usize = 256 << 10;
/// A ring has two chunks, and more only while unfinished calls or ranges hold on to them.
const MOST_RING_CHUNKS: usize = 16;
/// A few records ahead, or the next lock that the program takes would wait for the cache miss.
const PREFETCH_DISTANCE: usize = 256;

/// The length of each mapped chunk, by its address. `None` once the spool is released.
type Mappings = Arc<Mutex<Option<BTreeMap<usize, usize>>>>;

pub struct Spool {
    path: PathBuf,
    header: MappedChunk,
    length: AtomicU64,
    ring: Option<PathBuf>,
    /// Chunks whose pages are already in memory, for threads that write fast.
    spares: Mutex<Vec<MappedChunk>>,
    wants_spares: AtomicBool,
    is_full: AtomicBool,
    clock: std::ffi::c_int,
    epoch: u64,
}

impl Spool {
    pub fn create(directory: &Path, clock: std::ffi::c_int, has_ring: bool) -> io::Result<Self> {
        // One less, so that no time is zero.
        let (epoch, wall) = (sys::clock(clock) - 1, sys::clock(sys::CLOCK_REALTIME));
        let pid = std::process::id();
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let path = directory.join(format!("{wall}-{pid}.{}", format::EXTENSION));
        create_private(&path, directory)?;
        let mappings = Arc::new(Mutex::new(Some(BTreeMap::new())));
        let header = MappedChunk::reserve(&mappings, &path, 0, BLOCK).inspect_err(|_| {
            _ = std::fs::remove_file(&path);
        })?;
        let (length, (spares, wants_spares, is_full)) = ((BLOCK as u64).into(), Default::default());
        let ring = has_ring.then(|| path.with_extension(format::RING_EXTENSION));
        ring.as_ref().map(|ring| DirBuilder::new().mode(0o700).create(ring)).transpose()?;
        let spool =
            Self { path, header, length, ring, spares, wants_spares, is_full, clock, epoch };
        spool.set(header::VERSION, format::VERSION);
        spool.set(header::PID, pid.into());
        spool.set(header::EPOCH, epoch);
        spool.set(header::WALL_EPOCH, wall);
        spool.set(header::CLOCK, clock as u64);
        spool.set(header::HAS_RING, has_ring.into());
        spool.set(header::MAGIC, format::MAGIC);
        Ok(spool)
    }

    /// A clock that was set back past the epoch reads 1.
    #[inline]
    pub fn now(&self) -> u64 {
        sys::clock(self.clock).saturating_sub(self.epoch).max(1)
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the header is mapped, aligned, and only ever used through atomics.
        unsafe { std::slice::from_raw_parts(self.header.base.as_ptr().cast(), BLOCK / 8) }
    }

    pub fn get(&self, word: usize) -> u64 {
        self.words()[word].load(Relaxed)
    }

    pub fn set(&self, word: usize, value: u64) {
        self.words()[word].store(value, Release);
    }

    pub fn add(&self, word: usize, count: u64) {
        self.words()[word].fetch_add(count, Relaxed);
    }

    pub fn note_progress(&self, time: u64) {
        self.words()[header::PROGRESS].fetch_max(time, Relaxed);
    }

    pub fn has_room(&self) -> bool {
        self.get(header::WRITTEN).saturating_sub(self.get(header::RECLAIMED))
            < self.get(header::LIMIT)
    }

    /// Lets go of the disk. Threads may still hold chunks, and write into memory from now on.
    pub fn release(&self) {
        blank_out(&mut lock(&self.header.mappings));
    }

    /// The same for the copy that a forked child inherits, unless the fork left it locked.
    pub fn release_in_child(&self) {
        if let Ok(mut mappings) = self.header.mappings.try_lock() {
            blank_out(&mut mappings);
        }
    }

    pub fn is_released(&self) -> bool {
        self.get(header::MAGIC) == 0
    }

    /// Takes page faults off the program's threads. For a background thread.
    pub fn prepare_spares(&self) {
        const SPARES: usize = 3;
        while self.wants_spares.load(Relaxed) && lock(&self.spares).len() < SPARES {
            let Some(spare) = self.grow(LARGEST_CHUNK, chunk::LOG) else { return };
            (chunk::HEADER..spare.room).step_by(4096).for_each(|at| spare.store32(at, 0));
            lock(&self.spares).push(spare);
        }
    }

    #[cold]
    fn count_unwritten(&self) {
        if self.is_full.load(Relaxed) && self.get(header::FULL) == 0 {
            self.set(header::FULL, self.now());
        }
        self.add(header::UNWRITTEN, 1);
    }

    fn chunk(&self, length: usize, kind: u32) -> Option<MappedChunk> {
        if kind == chunk::LOG && length >= BUSY_WRITERS_CHUNK {
            self.wants_spares.store(true, Relaxed);
            if let Some(spare) = lock(&self.spares).pop() {
                return Some(spare);
            }
        }
        self.grow(length, kind)
    }

    fn grow(&self, length: usize, kind: u32) -> Option<MappedChunk> {
        if self.is_full.load(Relaxed) {
            return None;
        }
        let number = self.words()[header::WRITTEN].fetch_add(length as u64, Relaxed) / BLOCK as u64;
        let reserve =
            |path: &Path, offset| MappedChunk::reserve(&self.header.mappings, path, offset, length);
        let mapping = match &self.ring {
            Some(ring) if kind == chunk::LOG => {
                let path = ring.join(number.to_string());
                File::create_new(&path).and_then(|_| reserve(&path, 0))
            }
            _ => {
                let offset = self.length.fetch_add(length as u64, Relaxed);
                let mapping = reserve(&self.path, offset);
                if mapping.is_ok() {
                    self.words()[header::LENGTH].fetch_max(offset + length as u64, Relaxed);
                }
                mapping
            }
        };
        let mut mapping = mapping.inspect_err(|_| self.is_full.store(true, Relaxed)).ok()?;
        if kind == chunk::LOG {
            (mapping.room, mapping.clock) =
                (length - chunk::TRAILER, Some((self.clock, self.epoch)));
        }
        mapping.store64(0, u64::from(kind) << 32 | length as u64);
        Some(mapping)
    }
}

fn blank_out(mappings: &mut Option<BTreeMap<usize, usize>>) {
    for (address, length) in mappings.take().into_iter().flatten() {
        // SAFETY: a chunk leaves the list before it is unmapped, and holds only numbers.
        unsafe { sys::blank_out(address, length) };
    }
}

/// The user may have named a folder that others can read.
fn create_private(path: &Path, folder: &Path) -> io::Result<()> {
    const STICKY: u32 = 0o1000;
    let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    // From a container, a process writes as another user into the folder of the one who will read it.
    let (own, folder) = (file.metadata()?, folder.metadata()?);
    if own.uid() != folder.uid() && folder.mode() & STICKY == 0 {
        _ = file.set_permissions(PermissionsExt::from_mode(0o644));
    }
    Ok(())
}

struct MappedChunk {
    base: NonNull<u8>,
    length: usize,
    /// Where records must end.
    room: usize,
    /// The clock and the epoch of a chunk that has a trailer.
    clock: Option<(std::ffi::c_int, u64)>,
    mappings: Mappings,
}

// SAFETY: one writer at a time appends, and finished records change only through atomics.
unsafe impl Send for MappedChunk {}
// SAFETY: as above.
unsafe impl Sync for MappedChunk {}

impl MappedChunk {
    /// Opens the file afresh, since a program may close descriptors that it did not open.
    /// Reserves the space first, or a full disk would kill the program with SIGBUS.
    fn reserve(mappings: &Mappings, path: &Path, offset: u64, length: usize) -> io::Result<Self> {
        if offset + length as u64 > sys::file_size_limit() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let file = File::options().read(true).write(true).open(path)?;
        loop {
            match sys::posix_fallocate(file.as_raw_fd(), offset as i64, length as i64) {
                0 => break,
                code => match io::Error::from_raw_os_error(code) {
                    error if error.kind() == io::ErrorKind::Interrupted => {}
                    error => return Err(error),
                },
            }
        }
        let base = sys::map(length, sys::MAP_SHARED, file.as_raw_fd(), offset);
        let base = base.ok_or_else(io::Error::last_os_error)?;
        let chunk = Self { base, length, room: length, clock: None, mappings: mappings.clone() };
        let listed = lock(mappings).as_mut().map(|all| all.insert(base.as_ptr() as usize, length));
        listed.map(|_| chunk).ok_or_else(|| io::Error::other("the spool is released"))
    }

    #[inline]
    fn store32(&self, at: usize, value: u32) {
        assert!(at.is_multiple_of(4) && at + 4 <= self.length);
        // SAFETY: in bounds and aligned, as just checked.
        unsafe { AtomicU32::from_ptr(self.base.as_ptr().add(at).cast()) }.store(value, Release);
    }

    #[inline]
    fn store64(&self, at: usize, value: u64) {
        assert!(at.is_multiple_of(8) && at + 8 <= self.length);
        // SAFETY: in bounds and aligned, as just checked.
        unsafe { AtomicU64::from_ptr(self.base.as_ptr().add(at).cast()) }.store(value, Release);
    }

    /// The header goes in last, so a death in between leaves no half record. Returns the room taken.
    #[inline(always)]
    fn write<R: Record>(&self, at: usize, record: &R) -> usize {
        let (start, most) = (at + RECORD_HEADER, record.most_bytes());
        assert!(start + most <= self.room);
        // SAFETY: in bounds, as just checked, and past every record that others may complete.
        let room = unsafe { std::slice::from_raw_parts_mut(self.base.as_ptr().add(start), most) };
        let mut out = Out { room, used: 0 };
        record.encode(&mut out);
        self.store32(at, (out.used as u32) << 8 | u32::from(R::TAG));
        sys::prefetch(self.base.as_ptr().wrapping_add(start + PREFETCH_DISTANCE));
        (RECORD_HEADER + out.used).next_multiple_of(RECORD_ALIGNMENT)
    }

    fn clear_records(&mut self) {
        self.store32(chunk::HEADER, 0);
        // SAFETY: in bounds, and `&mut` shows that no record in it is still to be completed.
        unsafe { self.base.add(chunk::HEADER).write_bytes(0, self.length - chunk::HEADER) };
    }
}

impl Drop for MappedChunk {
    fn drop(&mut self) {
        if let Some((clock, epoch)) = self.clock {
            self.store64(self.room, sys::clock(clock).saturating_sub(epoch).max(1));
        }
        lock(&self.mappings).as_mut().map(|all| all.remove(&(self.base.as_ptr() as usize)));
        // SAFETY: this is the mapping's only owner.
        unsafe { sys::munmap(self.base.as_ptr().cast(), self.length) };
    }
}

/// A written record that starts with an [`Outcome`]. It keeps its chunk mapped.
pub struct OpenRecord {
    chunk: Arc<MappedChunk>,
    at: usize,
}

impl OpenRecord {
    #[inline]
    pub fn set_end(&self, end: u64) {
        self.chunk.store64(self.at + Outcome::END, end);
    }

    pub fn set_status(&self, status: u32) {
        self.chunk.store32(self.at + Outcome::STATUS, status);
    }

    pub fn set_result(&self, result: u64) {
        self.chunk.store64(self.at + Outcome::RESULT, result);
    }

    pub fn set_stream(&self, stream: u64) {
        self.chunk.store64(self.at + Outcome::STREAM, stream);
    }

    pub fn set_repeats(&self, repeats: u32) {
        self.chunk.store32(self.at + Outcome::REPEATS, repeats);
    }
}

/// Appends records to chunks of one kind.
pub struct ChunkWriter {
    kind: u32,
    current: Option<Arc<MappedChunk>>,
    used: usize,
    unfinished: Unfinished,
    /// A ring's other chunks, oldest first.
    retired: Vec<Arc<MappedChunk>>,
    /// The id and the name of the thread that owns what follows.
    owner: Option<(u32, Vec<u8>)>,
}

/// The record of `ChunkWriter::begin`. It gets an `OpenRecord` only if it needs one, since counting a chunk's
/// users takes two atomic operations, and each of them waits for the record to reach the cache.
#[derive(Default)]
enum Unfinished {
    #[default]
    None,
    InCurrentChunk(usize),
    Elsewhere(OpenRecord),
}

impl ChunkWriter {
    pub fn new(kind: u32) -> Self {
        let (current, used, unfinished, retired, owner) = Default::default();
        Self { kind, current, used, unfinished, retired, owner }
    }

    pub fn set_owner(&mut self, spool: &Spool, thread: &format::Thread) {
        self.owner = Some((thread.tid, thread.name.to_vec()));
        if self.current.is_some() {
            self.append(spool, thread);
        }
    }

    #[inline(always)]
    pub fn append(&mut self, spool: &Spool, record: &impl Record) -> Option<OpenRecord> {
        let at = self.write(spool, record)?;
        Some(OpenRecord { chunk: self.current.clone()?, at })
    }

    /// Appends a record that starts with an [`Outcome`], for `finish` or `take_unfinished` to
    /// follow. Other records may be appended meanwhile.
    #[inline(always)]
    pub fn begin(&mut self, spool: &Spool, record: &impl Record) {
        self.unfinished =
            self.write(spool, record).map_or(Unfinished::None, Unfinished::InCurrentChunk);
    }

    #[inline(always)]
    pub fn finish(&mut self, end: u64) {
        match (std::mem::take(&mut self.unfinished), &self.current) {
            (Unfinished::InCurrentChunk(at), Some(chunk)) => chunk.store64(at + Outcome::END, end),
            (Unfinished::Elsewhere(record), _) => record.set_end(end),
            _ => {}
        }
    }

    pub fn take_unfinished(&mut self) -> Option<OpenRecord> {
        match std::mem::take(&mut self.unfinished) {
            Unfinished::None => None,
            Unfinished::InCurrentChunk(at) => Some(OpenRecord { chunk: self.current.clone()?, at }),
            Unfinished::Elsewhere(record) => Some(record),
        }
    }

    /// Returns where in the current chunk the record is.
    #[inline(always)]
    fn write(&mut self, spool: &Spool, record: &impl Record) -> Option<usize> {
        let needed = self.used + RECORD_HEADER + record.most_bytes();
        if self.current.as_ref().is_none_or(|chunk| needed > chunk.room) {
            self.next_chunk(spool);
        }
        let Some(chunk) = &self.current else {
            spool.count_unwritten();
            return None;
        };
        let at = self.used;
        self.used += chunk.write(at, record);
        Some(at)
    }

    #[cold]
    fn next_chunk(&mut self, spool: &Spool) {
        self.unfinished = self.take_unfinished().map_or(Unfinished::None, Unfinished::Elsewhere);
        let full = self.current.take();
        self.current = if self.kind == chunk::RING {
            let next = self.next_in_ring(spool);
            self.retired.extend(full);
            next
        } else {
            let length = full.map_or(BLOCK, |chunk| LARGEST_CHUNK.min(chunk.length * 4));
            spool.chunk(length, self.kind).map(Arc::new)
        };
        self.used = chunk::HEADER;
        if let Some((chunk, (tid, name))) = self.current.as_ref().zip(self.owner.as_ref()) {
            self.used += chunk.write(self.used, &format::Thread { tid: *tid, name });
        }
    }

    fn next_in_ring(&mut self, spool: &Spool) -> Option<Arc<MappedChunk>> {
        if let Some(free) = self.retired.iter().position(|chunk| Arc::strong_count(chunk) == 1) {
            let mut chunk = self.retired.remove(free);
            Arc::get_mut(&mut chunk)?.clear_records();
            return Some(chunk);
        }
        let has_room = self.retired.len() < MOST_RING_CHUNKS;
        has_room.then(|| spool.chunk(RING_CHUNK, chunk::RING).map(Arc::new))?
    }
}
