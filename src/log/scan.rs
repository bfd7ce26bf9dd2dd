//! Reads batches from a segment file through a small buffer, trusting nothing in it.

use std::fs::File;
use std::io;
use std::path::Path;

use super::{Damage, Gaps, LogError};
use crate::io::Access;
use crate::io::file::read_exact_at;
use crate::record::{BatchHeader, HEADER_BYTES, HeaderError, Marker};
use crate::types::{Offset, Position};

/// Covers the default distance between index entries, and the header after it.
const LOOKUP_CHUNK_BYTES: usize = 4096 + 512;
const SWEEP_CHUNK_BYTES: usize = 256 << 10;
/// A core's own thread reads no more chunks than this for one lookup.
const CACHED_READS_MAX: usize = 32;
/// Bounds the checksums spent on bytes that only look like batches.
const CANDIDATES_MAX: usize = 1000;

/// Why there is no good batch at some position.
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("the file ends within a batch")]
    Incomplete,
    #[error(transparent)]
    Header(#[from] HeaderError),
    #[error("a batch's checksum does not match its bytes")]
    Checksum,
    #[error("a batch begins at offset {0}")]
    Misplaced(Offset),
    #[error("a batch ends before it begins")]
    Backwards,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Flaw {
    pub(super) fn in_file(self, file: &Path, position: Position, offset: Offset) -> LogError {
        let file = file.to_owned();
        match self {
            Self::Io(source) => LogError::Io { path: file, source },
            flaw => Damage { file, position, offset, cause: flaw.to_string() }.into(),
        }
    }
}

pub struct Scanner<'a> {
    file: &'a File,
    end: Position,
    access: Access,
    chunk_bytes: usize,
    reads: usize,
    buffer: Vec<u8>,
    buffer_at: Position,
}

impl<'a> Scanner<'a> {
    /// For reading a file's first `end` bytes through. Blocks.
    pub fn sweep(file: &'a File, end: Position) -> Self {
        Self { chunk_bytes: SWEEP_CHUNK_BYTES, ..Self::lookup(file, end, Access::Blocking) }
    }

    /// For stepping over a few headers.
    pub(super) fn lookup(file: &'a File, end: Position, access: Access) -> Self {
        let (buffer, buffer_at) = (Vec::new(), Position(0));
        Self { file, end, access, chunk_bytes: LOOKUP_CHUNK_BYTES, reads: 0, buffer, buffer_at }
    }

    /// The header of the batch at `at`, all of which is in the file.
    pub fn header(&mut self, at: Position) -> Result<BatchHeader, Flaw> {
        let header = self.bare_header(at)?;
        if header.last_offset_delta < 0 {
            return Err(Flaw::Backwards);
        }
        if at + header.size_bytes() as u64 > self.end { Err(Flaw::Incomplete) } else { Ok(header) }
    }

    /// The header of the batch at `at`, which is intact and may follow one that ends at `expected`.
    pub(super) fn verified(
        &mut self,
        at: Position,
        expected: Offset,
        gaps: Gaps,
    ) -> Result<BatchHeader, Flaw> {
        let header = self.header(at)?;
        if !self.checksum_holds(at, &header)? {
            return Err(Flaw::Checksum);
        }
        if !gaps.lets_follow(expected, header.base_offset) {
            return Err(Flaw::Misplaced(header.base_offset));
        }
        Ok(header)
    }

    /// All of the batch whose `header` was found at `at`.
    pub fn batch(&mut self, at: Position, header: &BatchHeader) -> io::Result<&[u8]> {
        Ok(&self.bytes(at, header.size_bytes())?[..header.size_bytes()])
    }

    /// The marker in the batch whose `header` was found at `at`, if it is one.
    pub fn marker(&mut self, at: Position, header: &BatchHeader) -> io::Result<Option<Marker>> {
        if !header.is_control() {
            return Ok(None);
        }
        Ok(Marker::in_batch(header, &self.batch(at, header)?[HEADER_BYTES..]))
    }

    pub fn checksum_holds(&mut self, at: Position, header: &BatchHeader) -> io::Result<bool> {
        let mut digest = header.start_checksum();
        let (mut at, end) = (at + HEADER_BYTES as u64, at + header.size_bytes() as u64);
        while at < end {
            let bytes = self.bytes(at, 1)?;
            let piece = &bytes[..bytes.len().min(at.bytes_until(end) as usize)];
            digest.update(piece);
            at = at + piece.len() as u64;
        }
        Ok(digest.finalize() as u32 == header.crc)
    }

    /// Whether an intact batch follows the flawed one at `at`, which should have begun at
    /// `expected`. If so, the flaw is damage; if not, it is a write that never finished.
    pub(super) fn resumes_after(
        &mut self,
        at: Position,
        expected: Offset,
        gaps: Gaps,
    ) -> io::Result<bool> {
        // The records of a torn batch may themselves hold batches. So where the header is sound
        // and only overruns the file, a successor counts only if it proves the length wrong.
        let overrun = self.bare_header(at).ok().filter(|header| {
            gaps.lets_follow(expected, header.base_offset)
                && at + header.size_bytes() as u64 > self.end
        });
        let mut candidates = 0;
        for next in (at.0 + 1..self.end.0).map(Position) {
            let later = match self.header(next) {
                Ok(header)
                    if (1..=i64::from(i32::MAX)).contains(&(header.base_offset - expected)) =>
                {
                    header
                }
                Err(Flaw::Io(error)) => return Err(error),
                _ => continue,
            };
            let body_bytes = (at + HEADER_BYTES as u64).bytes_until(next) as u32;
            let resumes = match overrun {
                None => self.checksum_holds(next, &later)?,
                Some(torn) if !gaps.lets_follow(torn.next_offset(), later.base_offset) => continue,
                Some(torn) => self.checksum_holds(at, &BatchHeader { body_bytes, ..torn })?,
            };
            candidates += 1;
            if resumes || candidates == CANDIDATES_MAX {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn bare_header(&mut self, at: Position) -> Result<BatchHeader, Flaw> {
        if at + HEADER_BYTES as u64 > self.end {
            return Err(Flaw::Incomplete);
        }
        let bytes = self.bytes(at, HEADER_BYTES)?.first_chunk().expect("as many as were asked for");
        Ok(BatchHeader::parse(bytes)?)
    }

    /// At least `length` bytes from `at`, which must lie before the end.
    fn bytes(&mut self, at: Position, length: usize) -> io::Result<&[u8]> {
        if at < self.buffer_at || at + length as u64 > self.buffer_at + self.buffer.len() as u64 {
            self.reads += 1;
            if self.access == Access::Cached && self.reads > CACHED_READS_MAX {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            let wanted = (at.bytes_until(self.end) as usize).min(self.chunk_bytes).max(length);
            let mut buffer = std::mem::take(&mut self.buffer);
            buffer.resize(wanted, 0);
            read_exact_at(self.file, &mut buffer, at, self.access)?;
            (self.buffer, self.buffer_at) = (buffer, at);
        }
        Ok(&self.buffer[self.buffer_at.bytes_until(at) as usize..])
    }
}
