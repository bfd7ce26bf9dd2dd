//! Chooses each record's partition.

/// The Java client's seed. Any other would send keys elsewhere.
const MURMUR2_SEED: u32 = 0x9747_b28c;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Partitioner {
    Named(i32),
    /// As the Java client: by the key's hash, and without a key as `Spread`.
    Key,
    /// As `Key`, by the key's beginning alone.
    KeyPrefix(Prefix),
    /// About a batch to one available partition, then on to another.
    Spread,
    RoundRobin,
    Random,
}

/// A key that has no such prefix counts whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Prefix {
    Bytes(usize),
    /// Up to the first of these.
    Before(Vec<u8>),
}

/// A partitioner, and what it remembers between records.
#[derive(Debug)]
pub(super) struct Chooser {
    partitioner: Partitioner,
    batch_bytes: usize,
    partition_count: i32,
    /// Never empty: if no partition has a leader, all of them.
    available: Vec<i32>,
    /// Counts through `available`.
    turn: usize,
    bytes_this_turn: usize,
}

impl Chooser {
    pub fn new(partitioner: Partitioner, batch_bytes: usize) -> Self {
        // Else a script that starts a producer for each line would fill one partition.
        let turn = fastrand::u32(..) as usize;
        let available = vec![0];
        Self { partitioner, batch_bytes, partition_count: 1, available, turn, bytes_this_turn: 0 }
    }

    pub fn set_partitions(&mut self, count: i32, has_leader: impl Fn(i32) -> bool) {
        self.partition_count = count;
        self.available = (0..count).filter(|&partition| has_leader(partition)).collect();
        if self.available.is_empty() {
            self.available.extend(0..count);
        }
    }

    pub fn choose(&mut self, key: Option<&[u8]>, record_bytes: usize) -> i32 {
        let hashed = |key| (murmur2(key) & 0x7fff_ffff) as i32 % self.partition_count;
        match (&self.partitioner, key) {
            (Partitioner::Named(partition), _) => return *partition,
            (Partitioner::Key, Some(key)) => return hashed(key),
            (Partitioner::KeyPrefix(prefix), Some(key)) => return hashed(prefix.of(key)),
            (Partitioner::Random, _) => self.turn = fastrand::usize(..self.available.len()),
            (Partitioner::RoundRobin, _) => self.turn += 1,
            (Partitioner::Key | Partitioner::KeyPrefix(_) | Partitioner::Spread, _) => {
                self.bytes_this_turn += record_bytes;
                if self.bytes_this_turn > self.batch_bytes {
                    (self.turn, self.bytes_this_turn) = (self.turn + 1, record_bytes);
                }
            }
        }
        self.available[self.turn % self.available.len()]
    }
}

impl Prefix {
    fn of<'a>(&self, key: &'a [u8]) -> &'a [u8] {
        let end = match self {
            Self::Bytes(count) => Some(*count),
            Self::Before(separator) => memchr::memmem::find(key, separator),
        };
        end.and_then(|end| key.get(..end)).unwrap_or(key)
    }
}

/// Austin Appleby's 32-bit MurmurHash2.
pub(super) fn murmur2(data: &[u8]) -> u32 {
    const MIX: u32 = 0x5bd1_e995;
    let (words, tail) = data.as_chunks::<4>();
    let mut hash = words.iter().fold(MURMUR2_SEED ^ data.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash.wrapping_mul(MIX) ^ (word ^ (word >> 24)).wrapping_mul(MIX)
    });
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(MIX);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MIX);
    hash ^ (hash >> 15)
}
