//! The bytes of a file, unpacked if they are packed, and as text.

use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tempfile::NamedTempFile;

use super::unpack::Packing;
use crate::plumbing::progress::Progress;

/// Ends the refusal of a file that is not a trace.
pub const WHAT_IS_READ: &str = "cuwhy reads its own recordings, nsys SQLite exports, and the JSON of \
                            PyTorch's, JAX's and TensorFlow's profilers";

const LARGEST_INPUT: u64 = 256 << 30;
/// Real traces shrink 5 to 50 times, and gzip can reach 1032.
const LARGEST_RATIO: u64 = 400;
/// A small file may shrink as much as it likes.
const RATIO_APPLIES_FROM: u64 = 64 << 20;
const HEAD_LENGTH: u64 = 4096;
const PIECE_LENGTH: usize = 1 << 18;

pub struct Input {
    /// The first bytes, which reading gives again.
    pub head: Vec<u8>,
    pub was_packed: bool,
    bytes: Box<dyn Read + Send>,
}

impl Input {
    /// The bytes as they are. A pipe has no length.
    pub fn raw(bytes: impl Read + Send + 'static, length: Option<u64>) -> Result<Self> {
        Self::counted(bytes, length, Arc::default())
    }

    pub fn unpacked(bytes: impl Read + Send + 'static, length: u64) -> Result<Self> {
        let packed = Arc::default();
        let input = Self::counted(bytes, Some(length), Arc::clone(&packed))?;
        let Some(packing) = Packing::of(&input.head) else { return Ok(input) };
        let bytes = packing.unpack(BufReader::with_capacity(1 << 15, input));
        Ok(Self { was_packed: true, ..Self::peek(Bounded { bytes, count: 0, packed })? })
    }

    fn counted(
        bytes: impl Read + Send + 'static,
        length: Option<u64>,
        count: Arc<AtomicU64>,
    ) -> Result<Self> {
        ensure!(length.unwrap_or(0) <= LARGEST_INPUT, too_large());
        let bar = Progress::new("Reading", length);
        Self::peek(Counted { bytes, bar, count })
    }

    fn peek(mut bytes: impl Read + Send + 'static) -> Result<Self> {
        let mut head = Vec::new();
        bytes.by_ref().take(HEAD_LENGTH).read_to_end(&mut head)?;
        let bytes = Box::new(Cursor::new(head.clone()).chain(bytes));
        Ok(Self { bytes, head, was_packed: false })
    }

    pub fn into_temporary_file(mut self, suffix: &str) -> Result<NamedTempFile> {
        let file = crate::plumbing::scratch::guard(|| {
            tempfile::Builder::new().prefix("cuwhy-").suffix(suffix).tempfile()
        });
        let mut file = file.map_err(copy_failure)?;
        copy(&mut self, &mut file)?;
        Ok(file)
    }
}

/// Gives UTF-8. A byte order mark says that it is UTF-16, as PowerShell's `>` writes.
pub fn text<R: Read>(bytes: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Into a temporary file.
pub fn copy(bytes: &mut impl Read, file: &mut impl Write) -> Result<u64> {
    let (mut bytes, mut length) = (BufReader::with_capacity(PIECE_LENGTH, bytes), 0);
    loop {
        let piece = bytes.fill_buf()?;
        let read = piece.len();
        if read == 0 {
            return Ok(length);
        }
        file.write_all(piece).map_err(copy_failure)?;
        bytes.consume(read);
        length += read as u64;
    }
}

pub fn copy_failure(error: io::Error) -> anyhow::Error {
    anyhow::Error::new(error).context(format!(
        "cannot unpack it into {} (TMPDIR names another folder)",
        std::env::temp_dir().display()
    ))
}

/// Reads and unpacks on a thread of its own, while `consume` works on what came before.
pub fn read_ahead<T>(mut bytes: impl Read + Send, consume: impl FnOnce(&mut dyn Read) -> T) -> T {
    let (sender, pieces) = sync_channel(4);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            loop {
                let mut piece = Vec::with_capacity(PIECE_LENGTH);
                let outcome = bytes.by_ref().take(PIECE_LENGTH as u64).read_to_end(&mut piece);
                // What came before an error is still good.
                if !piece.is_empty() {
                    sender.send(Ok(piece))?;
                }
                match outcome {
                    Ok(PIECE_LENGTH) => {}
                    Ok(_) => return Ok(()),
                    Err(error) => return sender.send(Err(error)),
                }
            }
        });
        consume(&mut Pieces { pieces, current: Cursor::default() })
    })
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer)
    }
}

fn too_large() -> String {
    format!("it holds more than the limit of {} GiB", LARGEST_INPUT >> 30)
}

struct Pieces {
    pieces: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.fill_buf()?.is_empty() {
            let Ok(piece) = self.pieces.recv() else { return Ok(0) };
            self.current = Cursor::new(piece?);
        }
        self.current.read(buffer)
    }
}

struct Counted<R> {
    bytes: R,
    bar: Progress,
    count: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.bytes.read(buffer)?;
        self.bar.advance(length as u64);
        if self.count.fetch_add(length as u64, Ordering::Relaxed) > LARGEST_INPUT {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, too_large()));
        }
        Ok(length)
    }
}

struct Bounded<R> {
    bytes: R,
    count: u64,
    packed: Arc<AtomicU64>,
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.bytes.read(buffer)?;
        self.count += length as u64;
        let allowed = RATIO_APPLIES_FROM.max(LARGEST_RATIO * self.packed.load(Ordering::Relaxed));
        let refusal = match self.count {
            count if count > LARGEST_INPUT => too_large(),
            count if count > allowed => format!(
                "it unpacks to over the limit of {LARGEST_RATIO} times its size; if it is a real \
                 trace, unpack it first"
            ),
            _ => return Ok(length),
        };
        Err(io::Error::new(io::ErrorKind::FileTooLarge, refusal))
    }
}
