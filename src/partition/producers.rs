//! The last batches of each idempotent producer, which tell a retry from a new batch.

use foldhash::HashMap;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::Placement;
use crate::log::Derived;
use crate::record::BatchHeader;
use crate::types::{Offset, ProducerId, Timestamp};

/// A producer has at most this many batches in flight, so no older one can be retried.
const BATCHES_KEPT: usize = 5;
/// Past this many in one partition, the tenth that have been quiet longest are forgotten.
pub(super) const PRODUCERS_MAX: usize = 100_000;

/// What the written batches say. Stored with the log, under the checkpoint's format version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producers(HashMap<ProducerId, Producer>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Producer {
    epoch: i16,
    /// By the broker's clock: a producer that replays old records is not thereby idle.
    last_seen: Timestamp,
    /// Oldest first, all of `epoch`.
    batches: Vec<Sent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Sent {
    first_sequence: i32,
    last_sequence: i32,
    base_offset: Offset,
    end: Offset,
    max_timestamp: Timestamp,
}

impl Producer {
    pub(super) fn new() -> Self {
        Self { epoch: -1, last_seen: Timestamp::NONE, batches: Vec::new() }
    }

    /// Where the batch already lies, if it is a retry; `None` if it comes next.
    pub(super) fn check(&self, header: &BatchHeader) -> Result<Option<Placement>, ResponseError> {
        // An unknown producer may start anywhere, as its earlier batches may have expired.
        let Some(latest) = self.batches.last() else { return Ok(None) };
        if header.producer_epoch < self.epoch {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        let mut expected = 0;
        if header.producer_epoch == self.epoch {
            let sequences = (header.base_sequence, header.last_sequence());
            let same = |sent: &&Sent| (sent.first_sequence, sent.last_sequence) == sequences;
            if let Some(&Sent { base_offset, end, max_timestamp, .. }) =
                self.batches.iter().find(same)
            {
                return Ok(Some(Placement::Repeated { base_offset, end, max_timestamp }));
            }
            expected = latest.last_sequence.wrapping_add(1) & i32::MAX;
        }
        if header.base_sequence == expected {
            Ok(None)
        } else {
            Err(ResponseError::OutOfOrderSequenceNumber)
        }
    }

    pub(super) fn record(&mut self, header: &BatchHeader, now: Timestamp) {
        if header.producer_epoch != self.epoch {
            self.batches.clear();
        } else if self.batches.len() == BATCHES_KEPT {
            self.batches.remove(0);
        }
        (self.epoch, self.last_seen) = (header.producer_epoch, now);
        self.batches.push(Sent {
            first_sequence: header.base_sequence,
            last_sequence: header.last_sequence(),
            base_offset: header.base_offset,
            end: header.next_offset(),
            max_timestamp: header.max_timestamp,
        });
    }

    pub(super) fn end(&self) -> Offset {
        self.batches.last().map_or(Offset::NONE, |sent| sent.end)
    }
}

impl Producers {
    pub(super) fn get(&self, id: ProducerId) -> Option<&Producer> {
        self.0.get(&id)
    }

    /// Forgets the producers that have written nothing for `idle_ms`.
    pub fn expire(&mut self, idle_ms: i64, now: Timestamp) {
        self.0.retain(|_, producer| now.millis_since(producer.last_seen) < idle_ms);
    }

    fn forget_quietest(&mut self) {
        let mut ends: Vec<Offset> = self.0.values().map(Producer::end).collect();
        let (_, &mut kept_from, _) = ends.select_nth_unstable(PRODUCERS_MAX / 10);
        self.0.retain(|_, producer| producer.end() >= kept_from);
    }
}

impl Derived for Producers {
    fn observe(&mut self, header: &BatchHeader, now: Timestamp) {
        if header.has_producer() {
            self.0.entry(header.producer_id).or_insert_with(Producer::new).record(header, now);
            if self.0.len() > PRODUCERS_MAX {
                self.forget_quietest();
            }
        }
    }

    fn snapshot(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("producer state is plain data")
    }

    fn restore(snapshot: &[u8]) -> Option<Self> {
        postcard::from_bytes(snapshot).ok()
    }

    fn needed_batches(&self) -> Vec<Offset> {
        self.0.values().flat_map(|it| &it.batches).map(|sent| sent.base_offset).collect()
    }
}
