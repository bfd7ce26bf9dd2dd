//! What the records hold. A value follows from its place in the run, so a reader can check it.

use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use ringroad::record::{BatchBuilder, HEADER_BYTES, ProducerStamp};
use ringroad::types::{Codec, Timestamp};

use super::args::Args;

pub const STAMP_BYTES: usize = 28;
const KEY_BYTES: usize = 8;
const TEXT_BYTES_MIN: usize = 256 << 10;
const VOCABULARY_WORDS: usize = 512;
/// Attributes, timestamp delta, offset delta (up to 4), key length and header count.
const RECORD_FRAMING_BYTES: usize = 8;

/// The start of a value, when a reader must know which record it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub lane: u32,
    /// Counts the lane's records from zero.
    pub number: u64,
    /// When the record was due, or flat out when it was sent.
    pub born: Duration,
}

/// What tells one batch from another.
#[derive(Debug)]
pub struct Order {
    pub lane: u32,
    pub numbers: Range<u64>,
    pub partition: i32,
    pub timestamp: Timestamp,
    pub producer: Option<ProducerStamp>,
}

#[derive(Debug)]
pub struct Payload {
    /// Tells this run's records from others in the same topic. `None` if values have no stamp.
    run_id: Option<u64>,
    /// Made-up words, which compress about as well as prose. Values are slices of it.
    text: Vec<u8>,
    text_bytes_per_value: usize,
    keys: Option<u32>,
    partitions: u32,
    codec: Codec,
    pub records_per_batch: u64,
}

/// Buffers that are reused from batch to batch.
#[derive(Debug, Default)]
pub struct Workbench {
    builder: BatchBuilder,
    value: Vec<u8>,
}

impl Payload {
    pub fn new(args: &Args, partitions: i32) -> Self {
        let run_id = args.stamps_records().then(|| fastrand::u64(..));
        let text_bytes_per_value = args.record_size - run_id.map_or(0, |_| STAMP_BYTES);
        let fields_bytes = args.record_size + args.keys.map_or(0, |_| KEY_BYTES);
        let length_bytes = (2 * (fields_bytes + 2 * RECORD_FRAMING_BYTES)).ilog2() as usize / 7 + 1;
        let record_bytes = fields_bytes + RECORD_FRAMING_BYTES + 2 * length_bytes;
        Self {
            run_id,
            // Longer than a batch, so that a codec never meets the same text twice.
            text: prose(args.batch_size.max(TEXT_BYTES_MIN) + text_bytes_per_value),
            text_bytes_per_value,
            keys: args.keys,
            partitions: partitions as u32,
            codec: args.compression,
            records_per_batch: (args.batch_size.saturating_sub(HEADER_BYTES) / record_bytes).max(1)
                as u64,
        }
    }

    /// Whether one batch can stand in for another of as many records.
    pub fn is_uniform(&self) -> bool {
        self.run_id.is_none() && self.keys.is_none()
    }

    pub fn batch(
        &self,
        workbench: &mut Workbench,
        order: &Order,
        born: impl Fn(u64) -> Duration,
    ) -> Bytes {
        let Workbench { builder, value } = workbench;
        for number in order.numbers.clone() {
            let text = self.text_of(order.lane, number);
            let value = match self.run_id {
                None => text,
                Some(run_id) => {
                    value.clear();
                    value.put_u64(run_id);
                    value.put_u32(order.lane);
                    value.put_u64(number);
                    value.put_u64(born(number).as_nanos() as u64);
                    value.put_slice(text);
                    &value[..]
                }
            };
            let key = self.keys.map(|keys| self.key(keys, order.partition as u32));
            builder.push(order.timestamp, key.as_ref().map(|key| &key[..]), Some(value), &[]);
        }
        builder.finish(self.codec.into(), order.producer)
    }

    /// The stamp, if this run wrote `value`.
    pub fn stamp_of(&self, value: &[u8]) -> Option<Stamp> {
        let mut stamp = value.get(..STAMP_BYTES)?;
        (Some(stamp.get_u64()) == self.run_id).then(|| Stamp {
            lane: stamp.get_u32(),
            number: stamp.get_u64(),
            born: Duration::from_nanos(stamp.get_u64()),
        })
    }

    pub fn is_intact(&self, stamp: Stamp, value: &[u8]) -> bool {
        value[STAMP_BYTES..] == *self.text_of(stamp.lane, stamp.number)
    }

    fn text_of(&self, lane: u32, number: u64) -> &[u8] {
        let length = self.text_bytes_per_value;
        let place = number.wrapping_add(u64::from(lane) * 7919).wrapping_mul(length as u64);
        &self.text[place as usize % (self.text.len() - length)..][..length]
    }

    /// Eight hex digits. Key `k` belongs to partition `k % partitions`, and each has one at least.
    fn key(&self, keys: u32, partition: u32) -> [u8; KEY_BYTES] {
        let choices = keys.saturating_sub(partition).div_ceil(self.partitions).max(1);
        let key = partition + fastrand::u32(..choices) * self.partitions;
        std::array::from_fn(|digit| b"0123456789abcdef"[(key >> (28 - 4 * digit)) as usize & 15])
    }
}

fn prose(bytes: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(0);
    let words: Vec<Vec<u8>> = (0..VOCABULARY_WORDS)
        .map(|_| (0..random.usize(2..12)).map(|_| random.u8(b'a'..=b'z')).collect())
        .collect();
    let mut text = Vec::new();
    while text.len() < bytes {
        text.extend_from_slice(&words[random.usize(..words.len())]);
        text.push(b' ');
    }
    text.truncate(bytes);
    text
}
