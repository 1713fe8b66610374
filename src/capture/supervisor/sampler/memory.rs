//! Reads another process's memory while it runs.

use std::io;

const PAGE: usize = 4096;
/// The kernel's limit for one call.
const MOST_PIECES: usize = 1024;

#[derive(Clone, Copy)]
pub struct Memory {
    pub pid: u32,
}

impl Memory {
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

    pub fn bytes(self, address: u64, length: usize) -> Option<Vec<u8>> {
        Some(self.up_to(address, length)).filter(|bytes| bytes.len() == length)
    }

    pub fn word(self, address: u64) -> Option<u64> {
        word(&self.up_to(address, 8), 0)
    }
}

pub fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn int(bytes: &[u8], at: usize) -> Option<i32> {
    Some(i32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The pages that one walk through the memory has touched.
pub struct Pages {
    memory: Memory,
    addresses: Vec<u64>,
    bytes: Vec<u8>,
    /// In the order of their first use.
    pub used: Vec<u64>,
}

impl Pages {
    pub fn new(memory: Memory) -> Self {
        Self { memory, addresses: Vec::new(), bytes: Vec::new(), used: Vec::new() }
    }

    /// Two copies of the pages that a walk is expected to need, taken in one go, which leaves the
    /// process little time to change them.
    pub fn twice(memory: Memory, expected: &[u64]) -> [Self; 2] {
        let (addresses, half) = (expected.repeat(2), expected.len() * PAGE);
        let mut bytes = vec![0; 2 * half];
        if memory.gather(&addresses, PAGE, &mut bytes).ok() != Some(bytes.len()) {
            return [Self::new(memory), Self::new(memory)];
        }
        let later = bytes.split_off(half);
        [bytes, later].map(|bytes| Self {
            addresses: expected.to_vec(),
            bytes,
            ..Self::new(memory)
        })
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        address.is_multiple_of(8).then_some(())?;
        let within = address as usize % PAGE;
        let page = address - within as u64;
        let index = self.addresses.iter().position(|&known| known == page).or_else(|| {
            self.bytes.extend(self.memory.bytes(page, PAGE)?);
            self.addresses.push(page);
            Some(self.addresses.len() - 1)
        })?;
        if !self.used.contains(&page) {
            self.used.push(page);
        }
        word(&self.bytes, index * PAGE + within)
    }
}
