//! gzip and zstd. A file of either is a row of members, which may be followed by zeroes.

use std::io::{self, BufRead, ErrorKind, Read};

use flate2::bufread::GzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

#[derive(Clone, Copy)]
pub enum Packing {
    Gzip,
    Zstd,
}

impl Packing {
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // The second is a frame to skip, with which pzstd begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// A cut reads as `UnexpectedEof`, and other damage as `InvalidData`.
    pub fn unpack(self, packed: impl BufRead + Send + 'static) -> Box<dyn Read + Send> {
        match self {
            Self::Gzip => Box::new(Gzip(Some(GzDecoder::new(packed)))),
            Self::Zstd => Box::new(Zstd { packed, frame: FrameDecoder::new() }),
        }
    }
}

/// Passes over padding, and returns whether anything follows it.
fn has_member(packed: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let bytes = packed.fill_buf()?;
        let zeroes = bytes.iter().take_while(|&&byte| byte == 0).count();
        if zeroes == 0 {
            return Ok(!bytes.is_empty());
        }
        packed.consume(zeroes);
    }
}

fn cut(packing: &str) -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, format!("the {packing} data was cut short"))
}

fn damaged(packing: &str, how: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the {packing} data is damaged: {how}"))
}

struct Gzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let length = member.read(buffer).map_err(|error| match error.kind() {
                ErrorKind::UnexpectedEof => cut("gzip"),
                ErrorKind::InvalidInput | ErrorKind::InvalidData => damaged("gzip", error),
                _ => error,
            })?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let goes_on = has_member(member.get_mut())?;
            if let Some(ended) = self.0.take()
                && goes_on
            {
                self.0 = Some(GzDecoder::new(ended.into_inner()));
            }
        }
        Ok(0)
    }
}

struct Zstd<R> {
    packed: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Zstd<R> {
    /// Returns false at the end of the file.
    fn decode_more(&mut self) -> io::Result<bool> {
        let (frame, packed) = (&mut self.frame, &mut self.packed);
        let stored = frame.get_checksum_from_data();
        let outcome = if !frame.is_finished() {
            frame.decode_blocks(&mut *packed, BlockDecodingStrategy::UptoBlocks(1)).map(drop)
        } else if stored.is_some() && stored != frame.get_calculated_checksum() {
            return Err(damaged("zstd", "its checksum does not match"));
        } else if has_member(packed)? {
            frame.reset(&mut *packed)
        } else {
            return Ok(false);
        };
        match outcome {
            Ok(()) => {}
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => _ = io::copy(&mut packed.take(length.into()), &mut io::sink())?,
            Err(_) if packed.fill_buf()?.is_empty() => return Err(cut("zstd")),
            Err(error) => return Err(damaged("zstd", error)),
        }
        Ok(true)
    }
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if !self.decode_more()? {
                return Ok(0);
            }
        }
        self.frame.read(buffer)
    }
}
