//! Finds the driver's message about a kernel's failed `assert`. The program keeps its stderr, so
//! that can be read back only where it is a file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

const STDERR: &str = "/proc/self/fd/2";
/// Every thread that fails prints the message, so it need not be looked for far back.
const TAIL: u64 = 1 << 20;

/// Where the program's own output will begin.
pub fn start() -> Option<u64> {
    std::fs::metadata(STDERR).ok().filter(|stderr| stderr.is_file()).map(|stderr| stderr.len())
}

pub fn since(from: u64) -> Option<String> {
    let (mut file, mut bytes) = (File::open(STDERR).ok()?, Vec::new());
    file.seek(SeekFrom::Start(from.max(start()?.saturating_sub(TAIL)))).ok()?;
    file.take(TAIL).read_to_end(&mut bytes).ok()?;
    let is_message = |line: &&str| line.contains(": block: [") && line.contains("] Assertion `");
    String::from_utf8_lossy(&bytes).lines().rfind(is_message).map(String::from)
}
