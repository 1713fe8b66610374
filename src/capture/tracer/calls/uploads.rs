//! Hashes of what uploads read, on a budget, so that the report can tell when the same bytes
//! travel again.
//!
//! One hash says nothing, so they come in bursts: a few consecutive uploads of one buffer, once it
//! has been seen to recur, and again at growing distances. The kernel does the reading, so a bad
//! pointer or size gives no hash instead of a fault.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use cupti_sys::CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;

use crate::format::Arguments;
use crate::sys::{self, FastMap, lock};
use crate::thread::ThreadLog;

/// Scalars and short lists cost their call, not their bytes.
const TINY_BYTES: u64 = 4096;
/// Hashing may take this part of the run, and start with some in hand.
const BUDGET_DIVISOR: u64 = 100;
const ALLOWANCE_NS: u64 = 30_000_000;
const EXPECTED_BYTES_PER_NS: u64 = 4;
/// Small enough to be hashed from the cache.
const PIECE_BYTES: usize = 256 << 10;
const MOST_GROUPS: usize = 16_384;

static BUDGET: Mutex<Option<HashBudget>> = Mutex::new(None);
/// Any stream can join a capture, and a captured copy reads nothing now.
static OPEN_CAPTURES: AtomicU32 = AtomicU32::new(0);

/// For each driver call that submits or orders work, as it returns.
pub fn follow_captures(function: &[u8], status: u32) {
    if function.starts_with(b"cuStreamBegin") && status == 0 {
        OPEN_CAPTURES.fetch_add(1, Relaxed);
    } else if function.starts_with(b"cuStreamEndCapture") {
        _ = OPEN_CAPTURES.fetch_update(Relaxed, Relaxed, |open| open.checked_sub(1));
    }
}

/// A call that is about to read one stretch of host memory.
#[derive(Clone, Copy)]
pub struct Upload {
    source: u64,
    bytes: u64,
}

impl Upload {
    /// `copy` has been classified, which leaves managed memory without a direction.
    #[inline]
    pub fn of<'a>(copy: &Arguments, function: impl FnOnce() -> &'a [u8]) -> Option<Self> {
        (copy.direction == Some(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD)).then_some(())?;
        let upload = Self { source: copy.source?, bytes: copy.bytes.filter(|&n| n > TINY_BYTES)? };
        // 2D and 3D copies skip what lies between their rows.
        let is_linear =
            !function().strip_prefix(b"cuMemcpy")?.first().is_some_and(u8::is_ascii_digit);
        (is_linear && OPEN_CAPTURES.load(Relaxed) == 0).then_some(upload)
    }
}

#[derive(Default)]
pub struct UploadHasher {
    piece: Vec<u8>,
}

impl UploadHasher {
    /// The hash of all the upload's bytes, if it is its turn and they can be read.
    #[inline(never)]
    pub fn content(&mut self, log: &mut ThreadLog, upload: Upload, stack: u32) -> Option<u64> {
        let start = log.now();
        lock(&BUDGET).get_or_insert_default().grants(upload, stack, start).then_some(())?;
        // Write-combined memory reads a hundred times slower than the rest.
        let deadline = start + ALLOWANCE_NS / 3 + 4 * expected_ns(upload);
        let content = self.hash(upload, || log.now() < deadline);
        let end = log.now();
        lock(&BUDGET).get_or_insert_default().settle(upload, end.saturating_sub(start));
        log.record_overhead(start, end);
        content
    }

    fn hash(&mut self, upload: Upload, has_time: impl Fn() -> bool) -> Option<u64> {
        let start = usize::try_from(upload.source).ok()?;
        let end = start.checked_add(usize::try_from(upload.bytes).ok()?)?;
        is_resident(start, end).then_some(())?;
        self.piece.resize(PIECE_BYTES, 0);
        // Were a lane to start as its own seed, the two words of a pair could swap unnoticed.
        let mut lanes = SEEDS.map(u64::reverse_bits);
        for from in (start..end).step_by(PIECE_BYTES) {
            let length = PIECE_BYTES.min(end - from);
            (has_time() && sys::read_checked(from, &mut self.piece[..length])).then_some(())?;
            let padded = length.next_multiple_of(BLOCK_BYTES);
            self.piece[length..padded].fill(0);
            absorb(&mut lanes, &self.piece[..padded]);
        }
        Some(lanes.into_iter().fold(upload.bytes, |hash, lane| fold(hash ^ SEEDS[0], lane)))
    }
}

const SEEDS: [u64; 4] =
    [0x9e37_79b9_7f4a_7c15, 0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb, 0xd6e8_feb8_6659_fd93];
const BLOCK_BYTES: usize = 16 * SEEDS.len();

fn fold(left: u64, right: u64) -> u64 {
    let product = u128::from(left) * u128::from(right);
    product as u64 ^ (product >> 64) as u64
}

/// The lanes are independent, so their multiplications overlap.
fn absorb(lanes: &mut [u64; 4], bytes: &[u8]) {
    for block in bytes.as_chunks::<BLOCK_BYTES>().0 {
        let pairs = block.as_chunks::<16>().0.iter().map(|pair| u128::from_le_bytes(*pair));
        for ((lane, seed), pair) in lanes.iter_mut().zip(SEEDS).zip(pairs) {
            *lane = fold(pair as u64 ^ seed, (pair >> 64) as u64 ^ *lane);
        }
    }
}

unsafe extern "C" {
    safe fn getpagesize() -> c_int;
    fn mincore(start: *mut c_void, length: usize, states: *mut u8) -> c_int;
}

/// Whether reading moves no page: not from a disk, nor from a GPU, where a `__managed__` variable
/// may be that no call allocated.
fn is_resident(start: usize, end: usize) -> bool {
    let page = getpagesize() as usize;
    let mut states = [0; 4096];
    let stride = states.len() * page;
    (start - start % page..end).step_by(stride).all(|from| {
        let length = stride.min(end - from);
        // SAFETY: the kernel checks the range, and writes a byte for each of its pages.
        let is_mapped = unsafe { mincore(from as _, length, states.as_mut_ptr()) } == 0;
        is_mapped && states[..length.div_ceil(page)].iter().all(|state| state & 1 == 1)
    })
}

fn expected_ns(upload: Upload) -> u64 {
    upload.bytes / EXPECTED_BYTES_PER_NS
}

/// Uploads of one size that may repeat each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum UploadKey {
    Buffer {
        source: u64,
        bytes: u64,
    },
    /// Those of one stack whose buffer is new each time.
    Site {
        stack: u32,
        bytes: u64,
    },
}

#[derive(Default)]
struct UploadGroup {
    seen: u64,
    next_burst: u64,
    /// The hashes that the current burst has left.
    owed: u64,
}

#[derive(Default)]
struct HashBudget {
    groups: FastMap<UploadKey, UploadGroup>,
    /// Hashes that are owed or under way count with their expected time.
    spent_ns: u64,
}

impl HashBudget {
    fn grants(&mut self, upload: Upload, stack: u32, now: u64) -> bool {
        const LOOP_SIGHTINGS: u64 = 8;
        const CHEAP_NS: u64 = 500_000;
        /// The rest after a burst is this many times the uploads so far.
        const REST_FACTOR: u64 = 10;
        const LONGEST_REST: u64 = 1024;
        if self.groups.len() > MOST_GROUPS {
            self.groups.clear();
        }
        let Upload { source, bytes } = upload;
        let mut group = self.groups.entry(UploadKey::Buffer { source, bytes }).or_default();
        group.seen += 1;
        // A model's weights look like the first rounds of a loop, so those get only part of the
        // budget, and least where each comes from a buffer of its own.
        let mut quarters = if group.seen < LOOP_SIGHTINGS { 3 } else { 4 };
        if group.seen == 1 {
            group = self.groups.entry(UploadKey::Site { stack, bytes }).or_default();
            group.seen += 1;
            quarters = if group.seen < LOOP_SIGHTINGS { 0 } else { 2 };
        }
        let cost = expected_ns(upload);
        let burst = if cost < CHEAP_NS { 4 } else { 2 };
        let budget = (ALLOWANCE_NS + now / BUDGET_DIVISOR) / 4 * quarters;
        let is_due = group.owed == 0 && group.seen >= group.next_burst;
        if is_due && self.spent_ns.saturating_add(burst * cost) <= budget {
            group.owed = burst;
            self.spent_ns += burst * cost;
            group.next_burst = group.seen + (REST_FACTOR * group.seen).min(LONGEST_REST);
        }
        let Some(owed) = group.owed.checked_sub(1) else { return false };
        group.owed = owed;
        true
    }

    fn settle(&mut self, upload: Upload, taken_ns: u64) {
        self.spent_ns = (self.spent_ns + taken_ns).saturating_sub(expected_ns(upload));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn hash(bytes: &[u8]) -> Option<u64> {
        let upload = Upload { source: bytes.as_ptr() as u64, bytes: bytes.len() as u64 };
        UploadHasher::default().hash(upload, || true)
    }

    #[test]
    fn every_byte_counts_and_the_address_does_not() {
        let mut bytes = std::hint::black_box(vec![1; 2 * PIECE_BYTES + 77]);
        let plain = hash(&bytes).unwrap();
        assert_eq!(hash(&[&[0][..], &bytes].concat()[1..]), Some(plain));
        let mut seen = std::collections::HashSet::from([plain]);
        for at in (0..BLOCK_BYTES).chain([PIECE_BYTES - 1, PIECE_BYTES, bytes.len() - 1]) {
            bytes[at] ^= 0x80;
            assert!(seen.insert(hash(&bytes).unwrap()), "byte {at}");
            bytes[at] ^= 0x80;
        }
    }

    #[test]
    fn a_recurring_buffer_is_hashed_in_bursts_ever_further_apart() {
        let mut budget = HashBudget::default();
        let upload = Upload { source: 1 << 40, bytes: 4 * MIB };
        let hashed = Vec::from_iter((1..=300).filter(|_| budget.grants(upload, 1, 0)));
        assert_eq!(hashed, [2, 3, 22, 23, 242, 243]);
    }

    #[test]
    fn weights_leave_budget_for_the_loop_after_them() {
        let mut budget = HashBudget::default();
        for layer in 0..2000 {
            let weights = Upload { source: layer << 32, bytes: (4 + layer % 20) * MIB };
            budget.grants(weights, 1, 0);
        }
        let constant = Upload { source: 1 << 50, bytes: 8 * MIB };
        assert_eq!([(); 4].map(|()| budget.grants(constant, 2, 0)), [false, true, true, false]);
    }

    #[test]
    fn a_large_buffer_waits_until_the_run_has_earned_a_whole_burst() {
        let mut budget = HashBudget::default();
        let upload = Upload { source: 1 << 40, bytes: 1024 * MIB };
        let hashed = (1..100).filter(|second| budget.grants(upload, 1, second * 1_000_000_000));
        assert_eq!(Vec::from_iter(hashed), [51, 52]);
    }
}
