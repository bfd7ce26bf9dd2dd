//! DescribeTopicPartitions: topics in order of name, a page of partitions at a time.

use std::collections::BTreeSet;
use std::ops::Range;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionReply,
    DescribeTopicPartitionsResponseTopic as TopicReply,
};
use kafka_protocol::messages::{
    DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName,
};

use super::Context;
use super::description::{
    TOPIC_OPERATIONS, broker_ids, leader_id, missing, offline_replicas, text, topic_name,
};
use super::guard::Access;
use crate::metadata::{Image, Operation, ResourceType, Topic};

pub async fn handle(
    context: &Context,
    request: DescribeTopicPartitionsRequest,
    _version: i16,
) -> DescribeTopicPartitionsResponse {
    let names: BTreeSet<&str> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let start = match &request.cursor {
        None => ("", 0),
        Some(cursor) => match (cursor.topic_name.as_str(), cursor.partition_index.try_into()) {
            (name, Ok(index)) if names.is_empty() || names.contains(name) => (name, index),
            _ => return refuse(names),
        },
    };
    let limit = usize::try_from(request.response_partition_limit).unwrap_or(0);
    let limit = limit.min(context.config.describe_partitions_max).max(1);
    let image = context.image();
    let access = Access::of::<DescribeTopicPartitionsRequest>(context);
    let (describe, topic) = (Operation::Describe, ResourceType::Topic);
    // Filtered before paging, or a cursor could name a hidden topic.
    let (mut response, denied) = if names.is_empty() {
        let all = image.topics_from(start.0).map(|topic| topic.name.as_str());
        let shown =
            all.filter(|name| access.as_ref().is_none_or(|it| it.has(describe, topic, name)));
        (page(context, &image, shown, start, limit), Vec::new())
    } else {
        let (shown, denied): (Vec<&str>, _) = (names.range(start.0..))
            .partition(|name| access.as_ref().is_none_or(|it| it.may(describe, topic, name)));
        (page(context, &image, shown.into_iter(), start, limit), denied)
    };
    for reply in &mut response.topics {
        let held =
            access.as_ref().zip(reply.name.as_ref()).map(|(it, name)| it.operations(topic, name));
        reply.topic_authorized_operations = held.unwrap_or(TOPIC_OPERATIONS);
    }
    let code = ResponseError::TopicAuthorizationFailed.code();
    response.topics.extend(denied.into_iter().map(|name| failed(name, code)));
    response
}

fn page<'a>(
    context: &Context,
    image: &Image,
    names: impl Iterator<Item = &'a str>,
    (start_name, start_index): (&str, usize),
    mut room: usize,
) -> DescribeTopicPartitionsResponse {
    let cursor = |name, index: usize| {
        Cursor::default().with_topic_name(TopicName(text(name))).with_partition_index(index as i32)
    };
    let mut response = DescribeTopicPartitionsResponse::default();
    for name in names {
        if room == 0 {
            return response.with_next_cursor(Some(cursor(name, 0)));
        }
        let Some(topic) = image.topic(name) else {
            let (error_code, is_internal) = missing(name);
            response.topics.push(failed(name, error_code).with_is_internal(is_internal));
            continue;
        };
        let count = topic.partitions.len();
        let first = if name == start_name { start_index.min(count) } else { 0 };
        let end = count.min(first + room);
        response.topics.push(describe(context, image, topic, first..end));
        if end < count {
            return response.with_next_cursor(Some(cursor(name, end)));
        }
        room -= end - first;
    }
    response
}

fn describe(context: &Context, image: &Image, topic: &Topic, indexes: Range<usize>) -> TopicReply {
    let partitions = indexes.map(|index| {
        let partition = &topic.partitions[index];
        PartitionReply::default()
            .with_partition_index(index as i32)
            // Unlike Metadata, this reports a partition without a leader as no error.
            .with_leader_id(leader_id(context, image, partition))
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_isr_nodes(broker_ids(&partition.isr))
            .with_eligible_leader_replicas(Some(broker_ids(&partition.eligible)))
            .with_last_known_elr(Some(broker_ids(partition.suspects.iter().map(|it| &it.node))))
            .with_offline_replicas(offline_replicas(context, image, partition))
    });
    TopicReply::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.name.is_internal())
        .with_partitions(partitions.collect())
}

fn failed(name: &str, error_code: i16) -> TopicReply {
    TopicReply::default().with_name(Some(TopicName(text(name)))).with_error_code(error_code)
}

/// For a cursor that is negative, or names a topic that the request does not.
fn refuse(names: BTreeSet<&str>) -> DescribeTopicPartitionsResponse {
    let topics = names.into_iter().map(|name| failed(name, ResponseError::InvalidRequest.code()));
    DescribeTopicPartitionsResponse::default().with_topics(topics.collect())
}
