//! Fetch, on the connection's core. The owners return file ranges; this holds the deadline and the
//! byte limits across all of them.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use tokio::time::timeout;

use super::fetch_session::{Session, Wanted};
use super::{Context, Outcome};
use crate::io::FileRange;
use crate::log::Located;
use crate::shard::{Answer, Asks, Isolation, Read, View, Watch};
use crate::types::{CoreId, Offset, PartitionId};
use crate::wire::{self, FetchReply, FetchedPartition, Preamble, TopicKey};

const FIRST_VERSION_WITH_STORAGE_ERROR: i16 = 6;

struct Fetch<'a> {
    context: &'a Context,
    version: i16,
    isolation: Isolation,
    bytes_max: usize,
    from_follower: bool,
}

/// One pass over the partitions.
#[derive(Default)]
struct Round {
    partitions: Vec<FetchedPartition>,
    bytes: usize,
    /// Whether a partition has anything to say that waiting would not improve.
    urgent: bool,
    any_known: bool,
}

pub async fn handle(context: Rc<Context>, preamble: Preamble, frame: Bytes) -> Outcome {
    let Preamble { version, correlation_id, .. } = preamble;
    let request: FetchRequest = wire::decode_request(frame, version)?;
    let opened = isolation_of(request.isolation_level).and_then(|isolation| {
        Ok((isolation, context.sessions.borrow_mut().begin(&request, version)?))
    });
    let (isolation, session) = match opened {
        Ok(opened) => opened,
        Err(error) => {
            let reply = FetchReply { error_code: error.code(), ..FetchReply::default() };
            return Ok(Some(reply.encode(correlation_id, version)?));
        }
    };
    let bytes_max = context.config.fetch_bytes_max.min(request.max_bytes.max(0) as usize);
    let min_bytes = bytes_max.min(request.min_bytes.max(0) as usize);
    let wait = Duration::from_millis(request.max_wait_ms.max(0) as u64);
    let from_follower = request.replica_id.0.max(request.replica_state.replica_id.0) >= 0;
    drop(request);
    let fetch = Fetch { context: &context, version, isolation, bytes_max, from_follower };

    let watch = (min_bytes > 0 && !wait.is_zero()).then(|| Watch::new(&context.shard, min_bytes));
    let mut round = fetch.read(&session, watch.clone()).await;
    if let Some(watch) =
        watch.filter(|_| round.any_known && !round.urgent && round.bytes < min_bytes)
    {
        let _ = timeout(wait, watch.satisfied(round.bytes)).await;
        drop(watch);
        round = fetch.read(&session, None).await;
    }
    let reply = context.sessions.borrow_mut().finish(session, round.partitions);
    Ok(Some(reply.encode(correlation_id, version)?))
}

pub(super) fn isolation_of(level: i8) -> Answer<Isolation> {
    match level {
        0 => Ok(Isolation::Uncommitted),
        1 => Ok(Isolation::Committed),
        _ => Err(ResponseError::InvalidRequest),
    }
}

impl Fetch<'_> {
    async fn read(&self, session: &Session, watch: Option<Arc<Watch>>) -> Round {
        let (view, isolation) = (self.context.shard.view(), self.isolation);
        let mut asks = Asks::default();
        for (topic, index, wanted) in session.partitions() {
            asks.push(self.locate(&view, topic, index), wanted.request);
        }
        let answers = asks.send(&self.context.shard, move |replica, request, slot| {
            replica.read(request, isolation, watch.as_ref(), slot);
        });
        let mut round = Round::default();
        for ((topic, index, wanted), answer) in session.partitions().zip(answers.await) {
            let unknown = is_unknown(&answer);
            round.any_known |= !unknown;
            round.urgent |= answer.as_ref().map_or(!unknown, is_urgent);
            let partition = self.describe(topic, index, wanted, answer, round.bytes);
            round.bytes += partition.records.as_ref().map_or(0, |range| range.length);
            round.partitions.push(partition);
        }
        round
    }

    fn locate(&self, view: &View, topic: &TopicKey, index: i32) -> Answer<(CoreId, PartitionId)> {
        let owner = match topic {
            TopicKey::Name(name) => view.locate(name, index),
            TopicKey::Id(id) => view.by_id(*id)?.locate(index),
        }?;
        // No other node is a replica of anything here.
        if self.from_follower { Err(ResponseError::NotLeaderOrFollower) } else { Ok(owner) }
    }

    fn describe(
        &self,
        topic: &TopicKey,
        index: i32,
        wanted: &Wanted,
        answer: Answer<Read>,
        bytes_before: usize,
    ) -> FetchedPartition {
        let mut partition = FetchedPartition {
            topic: topic.clone(),
            index,
            error_code: 0,
            high_watermark: Offset::NONE,
            last_stable: Offset::NONE,
            log_start: Offset::NONE,
            diverging: None,
            aborted: is_unknown(&answer).then(Vec::new),
            records: None,
        };
        match answer {
            Ok(Read { high_watermark, last_stable, log_start, diverging, records }) => {
                let limit = wanted.bytes_max.min(self.bytes_max.saturating_sub(bytes_before));
                let records = records.and_then(|located| cut(located, limit, bytes_before));
                let aborted = (self.isolation == Isolation::Committed).then(Vec::new);
                partition = FetchedPartition {
                    high_watermark,
                    last_stable,
                    log_start,
                    diverging,
                    aborted,
                    records,
                    ..partition
                };
            }
            Err(ResponseError::KafkaStorageError)
                if self.version < FIRST_VERSION_WITH_STORAGE_ERROR =>
            {
                partition.error_code = ResponseError::NotLeaderOrFollower.code();
            }
            Err(error) => partition.error_code = error.code(),
        }
        partition
    }
}

fn is_unknown(answer: &Answer<Read>) -> bool {
    matches!(answer, Err(ResponseError::UnknownTopicOrPartition | ResponseError::UnknownTopicId))
}

fn is_urgent(read: &Read) -> bool {
    read.diverging.is_some() || read.records.as_ref().is_some_and(|located| located.continues)
}

/// The reply's first batch goes whole whatever the limit, or a consumer could never pass it. Other
/// data is cut at its tail, perhaps within a batch, which clients discard.
fn cut(located: Located, limit: usize, bytes_before: usize) -> Option<FileRange> {
    let Located { range, first_batch_bytes, .. } = located;
    let limit = if bytes_before == 0 { limit.max(first_batch_bytes) } else { limit };
    (first_batch_bytes <= limit).then(|| FileRange { length: range.length.min(limit), ..range })
}
