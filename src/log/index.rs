//! A segment's sparse indexes, in Kafka's formats.
//!
//! Memory holds only the entries not yet in the file, and the first key of each block, so that a
//! lookup reads one block at most.

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

const BLOCK_ENTRIES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexKind {
    /// From a batch's last offset, relative to the segment's base, to the batch's position.
    Offset,
    /// From the greatest timestamp so far to the relative last offset of the batch that holds it.
    Time,
}

impl IndexKind {
    pub const BOTH: [Self; 2] = [Self::Offset, Self::Time];

    pub fn extension(self) -> &'static str {
        match self {
            Self::Offset => "index",
            Self::Time => "timeindex",
        }
    }

    pub fn entry_bytes(self) -> usize {
        match self {
            Self::Offset => 8,
            Self::Time => 12,
        }
    }

    /// The keys and values of the whole entries in `bytes`.
    pub fn entries(self, bytes: &[u8]) -> impl DoubleEndedIterator<Item = (i64, u32)> {
        bytes
            .chunks_exact(self.entry_bytes())
            .map(move |mut entry| (entry.get_int(self.entry_bytes() - 4), entry.get_u32()))
    }

    /// The value of the last entry in `bytes` whose key is at most `key`.
    pub(super) fn floor(self, bytes: &[u8], key: i64) -> Option<u32> {
        self.entries(bytes).rev().find(|&(found, _)| found <= key).map(|(_, value)| value)
    }
}

/// The length and CRC-32 of an index. Kafka's format has no checksum, so the checkpoint keeps one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Digest {
    pub bytes: u64,
    crc: u32,
}

impl Digest {
    pub fn followed_by(self, bytes: &[u8]) -> Self {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
        hasher.update(bytes);
        Self { bytes: self.bytes + bytes.len() as u64, crc: hasher.finalize() }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Index {
    pub kind: IndexKind,
    stored: Digest,
    unstored: Vec<u8>,
    block_keys: Vec<i64>,
}

/// What memory can say of the last entry at or below a key.
#[derive(Clone, Copy, Debug)]
pub(super) enum Floor {
    Value(Option<u32>),
    /// It is in this part of the file.
    Within {
        at: u64,
        length: usize,
    },
}

impl Index {
    pub fn empty(kind: IndexKind) -> Self {
        Self::from_stored(kind, &[])
    }

    pub fn from_stored(kind: IndexKind, bytes: &[u8]) -> Self {
        let block_keys = kind.entries(bytes).step_by(BLOCK_ENTRIES).map(|(key, _)| key).collect();
        Self {
            kind,
            stored: Digest::default().followed_by(bytes),
            unstored: Vec::new(),
            block_keys,
        }
    }

    pub fn entry_count(&self) -> usize {
        (self.stored.bytes as usize + self.unstored.len()) / self.kind.entry_bytes()
    }

    pub fn digest(&self) -> Digest {
        self.stored.followed_by(&self.unstored)
    }

    /// Keys must rise.
    pub fn push(&mut self, key: i64, value: u32) {
        if self.entry_count().is_multiple_of(BLOCK_ENTRIES) {
            self.block_keys.push(key);
        }
        self.unstored.put_int(key, self.kind.entry_bytes() - 4);
        self.unstored.put_u32(value);
    }

    /// The entries that the file lacks, and where they go.
    pub fn unstored(&self) -> (u64, &[u8]) {
        (self.stored.bytes, &self.unstored)
    }

    pub fn mark_stored(&mut self, bytes: usize) {
        self.stored = self.stored.followed_by(&self.unstored[..bytes]);
        self.unstored = self.unstored[bytes..].to_vec();
    }

    pub fn floor(&self, key: i64) -> Floor {
        if self.kind.entries(&self.unstored).next().is_some_and(|(first, _)| first <= key) {
            return Floor::Value(self.kind.floor(&self.unstored, key));
        }
        let Some(block) = self.block_keys.partition_point(|&first| first <= key).checked_sub(1)
        else {
            return Floor::Value(None);
        };
        let block_bytes = BLOCK_ENTRIES * self.kind.entry_bytes();
        let at = (block * block_bytes) as u64;
        Floor::Within { at, length: block_bytes.min((self.stored.bytes - at) as usize) }
    }
}
