//! ListOffsets: a partition's ends, and its records by time.

use indexmap::IndexMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse, TopicName};

use super::Context;
use super::fetch::isolation_of;
use crate::shard::{Answer, Asks, Found, OffsetQuery};
use crate::types::{LeaderEpoch, Timestamp};

const FIRST_VERSION_WITH_EPOCHS: i16 = 4;
const FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;

pub async fn handle(
    context: &Context,
    request: ListOffsetsRequest,
    version: i16,
) -> ListOffsetsResponse {
    // A partition that is named twice gets one answer, an error.
    let mut wanted: IndexMap<(&TopicName, i32), Answer<&ListOffsetsPartition>> = IndexMap::new();
    for topic in &request.topics {
        for partition in &topic.partitions {
            let entry = wanted.entry((&topic.name, partition.partition_index));
            entry
                .and_modify(|twice| *twice = Err(ResponseError::InvalidRequest))
                .or_insert(Ok(partition));
        }
    }
    let (view, mut asks) = (context.shard.view(), Asks::default());
    for (&(topic, index), &partition) in &wanted {
        let question = partition.and_then(|partition| {
            let query = query_of(partition.timestamp, version)?;
            Ok((
                query,
                LeaderEpoch(partition.current_leader_epoch),
                isolation_of(request.isolation_level)?,
            ))
        });
        match question {
            Ok(question) => asks.push(view.locate(topic, index), question),
            Err(error) => asks.refuse(error),
        }
    }
    let bytes_max = context.config.batch_decompressed_bytes_max;
    let answers = asks.send(&context.shard, move |replica, (query, epoch, isolation), slot| {
        replica.find_offset(query, epoch, isolation, bytes_max, slot);
    });

    let mut topics: IndexMap<&TopicName, Vec<_>> = IndexMap::new();
    for (&(topic, index), answer) in wanted.keys().zip(answers.await) {
        topics
            .entry(topic)
            .or_default()
            .push(describe(answer, version).with_partition_index(index));
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        ListOffsetsTopicResponse::default().with_name(name.clone()).with_partitions(partitions)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

/// Negative timestamps are questions of their own, each from some version on.
fn query_of(timestamp: i64, version: i16) -> Answer<OffsetQuery> {
    match (timestamp, version) {
        (0.., _) => Ok(OffsetQuery::AtOrAfter(Timestamp(timestamp))),
        (-1, _) => Ok(OffsetQuery::Latest),
        (-2, _) | (-4, 8..) => Ok(OffsetQuery::Earliest),
        (-3, 7..) => Ok(OffsetQuery::GreatestTimestamp),
        (-5, 9..) => Ok(OffsetQuery::Tiered),
        _ => Err(ResponseError::UnsupportedVersion),
    }
}

/// The default reply has -1 for the offset, timestamp and epoch.
fn describe(answer: Answer<Option<Found>>, version: i16) -> ListOffsetsPartitionResponse {
    let reply = ListOffsetsPartitionResponse::default();
    match answer {
        Ok(Some(Found { offset, timestamp, epoch })) => {
            let epoch =
                if version >= FIRST_VERSION_WITH_EPOCHS { epoch } else { LeaderEpoch::NONE };
            reply.with_offset(offset.0).with_timestamp(timestamp.0).with_leader_epoch(epoch.0)
        }
        Ok(None) => reply,
        Err(ResponseError::OffsetNotAvailable)
            if version < FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE =>
        {
            reply.with_error_code(ResponseError::LeaderNotAvailable.code())
        }
        Err(error) => reply.with_error_code(error.code()),
    }
}
