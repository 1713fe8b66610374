//! What a process's header says about its life: whether it runs, and whether it gets anywhere.
//! All times are on the clock that the processes share.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::format::{self, BLOCK, header, slot};
use crate::plumbing::units::unix_now;
use crate::trace::{MILLISECOND, Ns, SECOND};

/// A flush that takes longer would break the promise of what a crash keeps.
const BLOCKED_FLUSH: Ns = 150 * MILLISECOND;
/// A thread that has not asked for this long has stopped polling.
const LONGEST_POLL_PAUSE: Ns = 2 * SECOND;
/// A process writes one every 50 ms, but a loaded machine can hold it up.
const FRESH_HEARTBEAT: Ns = 2 * SECOND;

#[derive(Clone)]
pub struct ProcessHeader {
    pub path: PathBuf,
    words: Vec<u64>,
    /// It depends on the other processes too.
    pub(super) rank: Option<u32>,
}

impl ProcessHeader {
    /// `None` for a file that its process has only just created.
    pub(super) fn read(path: &Path) -> Result<Option<Self>> {
        let file = File::open(path)?;
        let read = |count: usize| {
            let mut bytes = Vec::with_capacity(8 * count);
            (&file).take(8 * count as u64).read_to_end(&mut bytes)?;
            anyhow::Ok(Vec::from_iter(bytes.as_chunks().0.iter().map(|&w| u64::from_le_bytes(w))))
        };
        let mut words = read(header::FIRST_SLOT)?;
        if words.get(header::MAGIC).is_none_or(|&magic| magic == 0) {
            return Ok(None);
        }
        ensure!(words[header::MAGIC] == format::MAGIC, "it is not a spool file");
        ensure!(words.len() == header::FIRST_SLOT, "the file was cut short inside its header");
        let version = words[header::VERSION];
        ensure!(version <= format::VERSION, "its format, {version}, needs a newer cuwhy");
        let slots = words[header::SLOTS_USED].min(BLOCK as u64) as usize;
        words.extend(read((slots * slot::WORDS).min(BLOCK / 8 - header::FIRST_SLOT))?);
        Ok(Some(Self { path: path.to_owned(), words, rank: None }))
    }

    /// As it is now.
    pub fn refreshed(&self) -> Self {
        let now = Self::read(&self.path).ok().flatten();
        now.map_or_else(|| self.clone(), |now| Self { rank: self.rank, ..now })
    }

    pub fn ring(&self) -> Option<PathBuf> {
        (self.words[header::HAS_RING] != 0)
            .then(|| self.path.with_extension(format::RING_EXTENSION))
    }

    /// Waits for the process to change a word of its header.
    pub(super) fn sees_change(&self, word: usize, deadline: Instant) -> bool {
        loop {
            let later = Self::read(&self.path).ok().flatten();
            let has_changed = later.is_some_and(|later| later.words[word] != self.words[word]);
            if has_changed || Instant::now() > deadline {
                return has_changed;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn pid(&self) -> u32 {
        self.words[header::PID] as u32
    }

    pub fn rank(&self) -> Option<u32> {
        self.rank
    }

    /// MPI or NCCL knows it as one of several.
    pub fn has_peers(&self) -> bool {
        self.library_rank().is_some()
    }

    /// The size of the largest group that MPI or NCCL knows the process in, and its rank there.
    pub(super) fn library_rank(&self) -> Option<(u32, u32)> {
        let groups = [header::NCCL_RANK, header::MPI_RANK].map(|word| self.size_and_rank(word));
        groups.into_iter().flatten().max_by_key(|&(size, _)| size)
    }

    /// `None` unless the word names a rank in a group of several.
    pub(super) fn size_and_rank(&self, word: usize) -> Option<(u32, u32)> {
        let (size, rank) = ((self.words[word] >> 32) as u32, self.words[word] as u32);
        (size > 1 && rank < size).then_some((size, rank))
    }

    pub(super) fn launcher_rank(&self) -> Option<u32> {
        self.words[header::RANK].checked_sub(1)?.try_into().ok()
    }

    pub fn epoch(&self) -> Ns {
        self.words[header::EPOCH].min(1 << 62) as Ns
    }

    pub fn count(&self, word: usize) -> u64 {
        self.words[word]
    }

    pub fn time(&self, word: usize) -> Option<Ns> {
        self.instant(self.words[word])
    }

    pub fn instant(&self, since_epoch: u64) -> Option<Ns> {
        (since_epoch != 0).then(|| self.epoch() + since_epoch.min(1 << 60) as Ns)
    }

    /// CUDA started in it, whether or not the tracer could attach.
    pub fn used_cuda(&self) -> bool {
        self.time(header::ATTACHED).or(self.time(header::REFUSED)).is_some()
    }

    pub fn has_exchanged(&self) -> bool {
        self.words[header::HAS_EXCHANGED] != 0
    }

    /// It is a worker, and no launcher or helper.
    pub fn works(&self) -> bool {
        self.used_cuda() || self.has_exchanged()
    }

    pub fn was_refused(&self) -> bool {
        self.time(header::REFUSED).is_some()
    }

    /// It is traced, and has not run its exit handlers.
    pub fn is_unfinished(&self) -> bool {
        (self.time(header::ATTACHED).is_some() || self.has_exchanged())
            && self.time(header::EXITED).is_none()
    }

    pub fn may_be_running(&self) -> bool {
        let heartbeat =
            self.words[header::WALL_EPOCH].saturating_add(self.words[header::HEARTBEAT]);
        self.is_unfinished() && (unix_now() as u64).abs_diff(heartbeat) < FRESH_HEARTBEAT as u64
    }

    /// A moment in Unix time on the processes' clock.
    pub fn on_clock(&self, unix: Ns) -> Ns {
        self.epoch() + unix.clamp(0, 1 << 62) - self.words[header::WALL_EPOCH].min(1 << 62) as Ns
    }

    /// The last moment at which it is known to have been alive.
    pub fn last_sign(&self) -> Ns {
        let times = self.slots().flat_map(|slot| &slot[..slot::TID]);
        let of_threads = times.filter_map(|&word| self.instant(word));
        let own = [header::HEARTBEAT, header::PROGRESS].map(|word| self.time(word));
        of_threads.chain(own.into_iter().flatten()).max().unwrap_or(self.epoch())
    }

    pub fn flush_is_blocked(&self) -> bool {
        self.time(header::FLUSHING).is_some_and(|began| self.last_sign() - began > BLOCKED_FLUSH)
    }

    fn slots(&self) -> impl Iterator<Item = &[u64]> {
        self.words[header::FIRST_SLOT..].chunks_exact(slot::WORDS)
    }

    pub fn has_called(&self) -> bool {
        self.slots().any(|slot| slot[slot::RETURNED] != 0)
    }

    pub(super) fn progress(&self) -> Option<Ns> {
        let returns = self.slots().map(|slot| self.instant(slot[slot::RETURNED]));
        returns.chain([self.time(header::PROGRESS), self.time(header::ATTACHED)]).flatten().max()
    }

    pub(super) fn in_mpi_since(&self) -> Option<Ns> {
        self.slots().filter_map(|slot| self.instant(slot[slot::IN_MPI])).min()
    }

    /// Since when one of its threads has been in a call, or has been polling.
    pub(super) fn waits_since(&self, least: Ns) -> Option<Ns> {
        let now = self.time(header::HEARTBEAT)?;
        // Whoever allows a long stall may also poll seldom.
        let longest_pause = LONGEST_POLL_PAUSE.max(least / 2);
        let waits = self.slots().flat_map(|slot| {
            let [open, first, last] = [slot::OPEN, slot::FIRST_POLL, slot::LAST_POLL]
                .map(|word| self.instant(slot[word]));
            // It has polled for most of the time, and not merely once before doing something else.
            let polls = first
                .zip(last)
                .filter(|&(first, last)| now - last <= longest_pause && last - first >= now - last);
            [open, polls.map(|(first, _)| first)]
        });
        waits.flatten().min()
    }
}

/// What the supervisor and the sampler need.
#[cfg(target_os = "linux")]
impl ProcessHeader {
    /// Sets a word that the process reads.
    pub fn order(&self, word: usize, value: u64) -> std::io::Result<()> {
        use std::os::unix::fs::FileExt;
        File::options()
            .write(true)
            .open(&self.path)?
            .write_all_at(&value.to_le_bytes(), 8 * word as u64)
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.words[header::WRITTEN].saturating_sub(self.words[header::RECLAIMED])
    }

    pub fn clock(&self) -> i32 {
        self.words[header::CLOCK] as i32
    }

    pub fn is_recording(&self) -> bool {
        self.words[header::IS_RECORDING] != 0
    }

    /// Reads anew for how long no thread has been in a call.
    pub fn silence(&self, now: Ns) -> Option<Ns> {
        let header = Self::read(&self.path).ok()??;
        if header.slots().any(|slot| slot[slot::OPEN] != 0) {
            return Some(0);
        }
        let returns = header.slots().filter_map(|slot| header.instant(slot[slot::RETURNED]));
        Some(now - returns.max()?)
    }

    pub fn heartbeat(&self) -> Option<Ns> {
        self.time(header::HEARTBEAT)
    }

    /// The id and the `pthread_t` of each living thread that has called CUDA or NVTX.
    pub fn threads(&self) -> impl Iterator<Item = (u32, u64)> {
        let threads = self.slots().map(|slot| (slot[slot::TID] as u32, slot[slot::HANDLE]));
        threads.filter(|&(tid, _)| tid != 0)
    }

    /// When each living thread last came back from CUDA.
    pub fn last_calls(&self) -> impl Iterator<Item = (u32, Ns)> {
        self.slots()
            .filter_map(|slot| Some((slot[slot::TID] as u32, self.instant(slot[slot::RETURNED])?)))
    }

    pub fn python(&self) -> Option<[u64; 6]> {
        self.words[header::PYTHON..].first_chunk::<6>().copied().filter(|&[.., last]| last != 0)
    }
}
