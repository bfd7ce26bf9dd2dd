//! Keeps a refused batch from making the ones behind it look out of order.
//!
//! A producer may have five requests on their way. If the first is refused and the cause then passes,
//! as when a leader takes over, the rest leave a gap in the sequence. librdkafka answers
//! OUT_OF_ORDER_SEQUENCE_NUMBER by taking a new epoch, under which it sends again what it has not had
//! acknowledged, in every partition. So some records would be stored twice. Those four requests get
//! the first one's error in its place, which every client simply retries.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use kafka_protocol::ResponseError::{
    self, KafkaStorageError, NotEnoughReplicas, NotLeaderOrFollower, OutOfOrderSequenceNumber,
};

use crate::wire::TopicKey;

const REQUESTS_BEHIND_MAX: usize = 4;

/// Of one connection. Its replies must come here in order.
#[derive(Default)]
pub struct Setbacks {
    /// The present request's refused partitions, and then the earlier ones'. Each partition is one of
    /// 64 bits, so that this takes no memory. A mix-up only puts off the news of a true gap.
    refused: [u64; 1 + REQUESTS_BEHIND_MAX],
    latest: Option<ResponseError>,
}

impl Setbacks {
    pub(super) fn next_request(&mut self) {
        self.refused.copy_within(..REQUESTS_BEHIND_MAX, 1);
        self.refused[0] = 0;
    }

    /// What to tell the producer of a batch that has met `error`.
    pub(super) fn word(
        &mut self,
        partition: (&TopicKey, i32),
        error: ResponseError,
    ) -> ResponseError {
        let bit = 1 << (FixedState::default().hash_one(partition) % u64::from(u64::BITS));
        match error {
            NotLeaderOrFollower | NotEnoughReplicas | KafkaStorageError => {
                self.refused[0] |= bit;
                *self.latest.insert(error)
            }
            OutOfOrderSequenceNumber if self.refused.iter().any(|it| it & bit != 0) => {
                self.latest.unwrap_or(error)
            }
            _ => error,
        }
    }
}
