//! Reads another process's memory while it runs.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io;

use crate::capture::cpython::Memory;

const PAGE: usize = 4096;
/// The kernel's limit for one call.
const MOST_PIECES: usize = 1024;

#[derive(Clone, Copy)]
pub struct RemoteMemory {
    pub pid: u32,
}

impl RemoteMemory {
    /// Fills `out` with equally long pieces from the addresses, up to the first that is not
    /// mapped. Returns the number of bytes.
    pub fn gather(self, addresses: &[u64], length: usize, out: &mut [u8]) -> io::Result<usize> {
        let piece = |&address: &u64| libc::iovec { iov_base: address as _, iov_len: length };
        let remote: Vec<_> = addresses.iter().take(MOST_PIECES).map(piece).collect();
        let local = libc::iovec { iov_base: out.as_mut_ptr().cast(), iov_len: out.len() };
        // SAFETY: only `out` is written, and the kernel checks the other process's addresses.
        let count = unsafe {
            libc::process_vm_readv(self.pid as _, &local, 1, remote.as_ptr(), remote.len() as _, 0)
        };
        count.try_into().map_err(|_| io::Error::last_os_error())
    }

    /// Nothing lies at address zero, and to learn that takes the same permission.
    pub fn is_readable(self) -> bool {
        let error = self.gather(&[0], 1, &mut [0]).err().and_then(|error| error.raw_os_error());
        matches!(error, None | Some(libc::EFAULT | libc::ESRCH))
    }

    /// As much of the range as is mapped.
    pub fn up_to(self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let count = self.gather(&[address], length, &mut bytes).unwrap_or(0);
        bytes.truncate(count);
        bytes
    }
}

impl Memory for RemoteMemory {
    fn bytes(&self, address: u64, length: usize) -> Option<Cow<'_, [u8]>> {
        /// Above the largest table of lines, so that a length from a torn read costs little.
        const LARGEST_READ: usize = 4 << 20;
        if length > LARGEST_READ {
            return None;
        }
        let bytes = self.up_to(address, length);
        (bytes.len() == length).then_some(bytes.into())
    }
}

/// A copy of the bytes that lay at an address.
pub struct Copied<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl Memory for Copied<'_> {
    fn bytes(&self, address: u64, length: usize) -> Option<Cow<'_, [u8]>> {
        let offset = address.checked_sub(self.address)? as usize;
        Some(self.bytes.get(offset..)?.get(..length)?.into())
    }
}

pub fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn int(bytes: &[u8], at: usize) -> Option<i32> {
    Some(i32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Reads words a page at a time, and keeps the pages, for one walk through the memory.
pub struct Pages {
    memory: RemoteMemory,
    copies: RefCell<Copies>,
}

#[derive(Default)]
struct Copies {
    addresses: Vec<u64>,
    bytes: Vec<u8>,
    used: Vec<u64>,
}

impl Pages {
    pub fn new(memory: RemoteMemory) -> Self {
        Self { memory, copies: RefCell::default() }
    }

    /// Two copies of the pages that a walk is expected to need, taken in one go, which leaves the
    /// process little time to change them.
    pub fn twice(memory: RemoteMemory, expected: &[u64]) -> [Self; 2] {
        let (addresses, half) = (expected.repeat(2), expected.len() * PAGE);
        let mut bytes = vec![0; 2 * half];
        if memory.gather(&addresses, PAGE, &mut bytes).ok() != Some(bytes.len()) {
            return [Self::new(memory), Self::new(memory)];
        }
        let later = bytes.split_off(half);
        [bytes, later].map(|bytes| {
            let copies = Copies { addresses: expected.to_vec(), bytes, used: Vec::new() };
            Self { memory, copies: copies.into() }
        })
    }

    /// In the order of their first use.
    pub fn into_used(self) -> Vec<u64> {
        self.copies.into_inner().used
    }
}

impl Memory for Pages {
    fn bytes(&self, address: u64, length: usize) -> Option<Cow<'_, [u8]>> {
        self.memory.bytes(address, length)
    }

    fn word(&self, address: u64) -> Option<u64> {
        if !address.is_multiple_of(8) {
            return None;
        }
        let Copies { addresses, bytes, used } = &mut *self.copies.borrow_mut();
        let within = address as usize % PAGE;
        let page = address - within as u64;
        let index = addresses.iter().position(|&known| known == page).or_else(|| {
            bytes.extend_from_slice(&self.memory.bytes(page, PAGE)?);
            addresses.push(page);
            Some(addresses.len() - 1)
        })?;
        if !used.contains(&page) {
            used.push(page);
        }
        word(bytes, index * PAGE + within)
    }
}
