//! DeleteRecords: moves the start of partitions' logs.

use indexmap::IndexMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse, TopicName};

use super::Context;
use super::context::millis;
use crate::shard::Asks;
use crate::types::Offset;

pub async fn handle(
    context: &Context,
    request: DeleteRecordsRequest,
    _version: i16,
) -> DeleteRecordsResponse {
    // Of a partition that is named twice, the last mention counts.
    let mut wanted: IndexMap<TopicName, IndexMap<i32, Offset>> = IndexMap::new();
    for topic in request.topics.into_iter().filter(|topic| !topic.partitions.is_empty()) {
        let offsets = topic.partitions.iter().map(|p| (p.partition_index, Offset(p.offset)));
        wanted.entry(topic.name).or_default().extend(offsets);
    }
    let (view, mut asks) = (context.shard.view(), Asks::default());
    for (topic, partitions) in &wanted {
        let route = view.by_name(topic).and_then(|route| match route.topic.name.is_internal() {
            true => Err(ResponseError::InvalidTopicException),
            false => Ok(route),
        });
        for (&index, &before) in partitions {
            asks.push(route.and_then(|route| route.locate(index)), before);
        }
    }
    let timeout = millis(request.timeout_ms);
    let answers = asks.send(&context.shard, move |replica, before, slot| {
        replica.delete_records(before, timeout, slot);
    });
    let mut answers = answers.await.into_iter();
    let topics = wanted.into_iter().map(|(name, partitions)| {
        let partitions = partitions.keys().zip(&mut answers).map(|(&index, answer)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(index)
                .with_low_watermark(answer.unwrap_or(Offset::NONE).0)
                .with_error_code(answer.err().map_or(0, |error| error.code()))
        });
        DeleteRecordsTopicResult::default().with_name(name).with_partitions(partitions.collect())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}
