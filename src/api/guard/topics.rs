//! The guards of the APIs that name topics or their partitions.

use std::collections::HashMap;
use std::hash::Hash;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, TopicResponse};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::{Access, Verdict, withhold};
use crate::api::admin::repeated;
use crate::api::create_topics::FIRST_VERSION_WITH_SETTINGS;
use crate::api::description::topic_name;
use crate::controller::Refusal;
use crate::metadata::Operation::{self, *};
use crate::metadata::ResourceType::Topic;
use crate::types::{self, Offset, TopicId};

/// A replica id changes nothing: the handler answers everybody as a consumer.
pub fn list_offsets(
    access: &Access,
    request: &mut ListOffsetsRequest,
    _: i16,
) -> Verdict<ListOffsetsResponse> {
    let withheld = withhold(&mut request.topics, |topic| {
        let code = access.denial(Describe, Topic, &topic.name)?;
        let partitions = topic.partitions.iter().map(|asked| {
            ListOffsetsPartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
        });
        let reply = ListOffsetsTopicResponse::default().with_name(topic.name.clone());
        Some(reply.with_partitions(partitions.collect()))
    });
    withheld.at_the_end(|response| &mut response.topics)
}

pub fn epoch_ends(
    access: &Access,
    request: &mut OffsetForLeaderEpochRequest,
    _: i16,
) -> Verdict<OffsetForLeaderEpochResponse> {
    if access.has_on_cluster(ClusterAction) {
        return Verdict::Allow;
    }
    let withheld = withhold(&mut request.topics, |topic| {
        let code = access.denial(Describe, Topic, &topic.topic)?;
        let partitions = topic.partitions.iter().map(|asked| {
            EpochEndOffset::default().with_partition(asked.partition).with_error_code(code)
        });
        let reply = OffsetForLeaderTopicResult::default().with_topic(topic.topic.clone());
        Some(reply.with_partitions(partitions.collect()))
    });
    withheld.at_the_end(|response| &mut response.topics)
}

pub fn delete_records(
    access: &Access,
    request: &mut DeleteRecordsRequest,
    _: i16,
) -> Verdict<DeleteRecordsResponse> {
    let withheld = withhold(&mut request.topics, |topic| {
        let code = access.denial(Delete, Topic, &topic.name)?;
        let partitions = topic.partitions.iter().map(|asked| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_low_watermark(Offset::NONE.0)
                .with_error_code(code)
        });
        let reply = DeleteRecordsTopicResult::default().with_name(topic.name.clone());
        Some(reply.with_partitions(partitions.collect()))
    });
    withheld.at_the_end(|response| &mut response.topics)
}

pub fn describe_producers(
    access: &Access,
    request: &mut DescribeProducersRequest,
    _: i16,
) -> Verdict<DescribeProducersResponse> {
    let withheld = withhold(&mut request.topics, |topic| {
        // The handler refuses a name that no topic can have.
        topic.name.parse::<types::TopicName>().ok()?;
        let Refusal { error, message } = access.require(Read, Topic, &topic.name).err()?;
        let partitions = topic.partition_indexes.iter().map(|&index| {
            PartitionResponse::default()
                .with_partition_index(index)
                .with_error_code(error.code())
                .with_error_message(Some(message.clone()))
        });
        let reply = TopicResponse::default().with_name(topic.name.clone());
        Some(reply.with_partitions(partitions.collect()))
    });
    withheld.in_place(|response| &mut response.topics)
}

/// Like [`withhold`], where a part that comes twice is invalid, with or without permission.
fn withhold_distinct<P, K: Eq + Hash, A>(
    parts: &mut Vec<P>,
    key: fn(&P) -> K,
    mut refuse: impl FnMut(&P) -> Option<Refusal>,
    answer: impl Fn(&P, Refusal) -> A,
) -> Vec<A> {
    let (mut mentions, mut answers) = (HashMap::<K, usize>::new(), Vec::new());
    parts.iter().for_each(|part| *mentions.entry(key(part)).or_default() += 1);
    parts.retain(|part| {
        let refusal = match mentions.remove(&key(part)) {
            Some(1) => refuse(part),
            Some(_) => Some(repeated()),
            None => return false,
        };
        refusal.map(|refusal| answers.push(answer(part, refusal))).is_none()
    });
    answers
}

/// Some operations on the cluster stand for the same on every topic.
fn on_cluster_or_topic(access: &Access, operation: Operation) -> impl Fn(&str) -> Option<Refusal> {
    let on_cluster = access.has_on_cluster(operation);
    move |name| if on_cluster { None } else { access.require(operation, Topic, name).err() }
}

pub fn create(
    access: &Access,
    request: &mut CreateTopicsRequest,
    version: i16,
) -> Verdict<CreateTopicsResponse> {
    let refuse = on_cluster_or_topic(access, Create);
    let refused = withhold_distinct(
        &mut request.topics,
        |topic| topic.name.clone(),
        |topic| refuse(&topic.name),
        |topic, Refusal { error, message }| {
            let result = CreatableTopicResult::default().with_name(topic.name.clone());
            result.with_error_code(error.code()).with_error_message(Some(message))
        },
    );
    Verdict::amend(move |access, response: &mut CreateTopicsResponse| {
        for topic in response.topics.iter_mut().filter(|topic| topic.error_code == 0) {
            if version >= FIRST_VERSION_WITH_SETTINGS
                && !access.has(DescribeConfigs, Topic, &topic.name)
            {
                *topic = CreatableTopicResult::default()
                    .with_name(topic.name.clone())
                    .with_topic_id(topic.topic_id)
                    .with_error_message(None)
                    .with_topic_config_error_code(ResponseError::TopicAuthorizationFailed.code());
            }
        }
        response.topics.extend(refused);
    })
}

pub fn create_partitions(
    access: &Access,
    request: &mut CreatePartitionsRequest,
    _: i16,
) -> Verdict<CreatePartitionsResponse> {
    let refused = withhold_distinct(
        &mut request.topics,
        |topic| topic.name.clone(),
        |topic| access.require(Alter, Topic, &topic.name).err(),
        |topic, Refusal { error, message }| {
            let message = (error == ResponseError::InvalidRequest).then_some(message);
            let result = CreatePartitionsTopicResult::default().with_name(topic.name.clone());
            result.with_error_code(error.code()).with_error_message(message)
        },
    );
    Verdict::amend(|_, response: &mut CreatePartitionsResponse| {
        drop(response.results.splice(..0, refused))
    })
}

/// What this node's image lacks is answered here, since the controller's may have it.
pub fn delete(
    access: &Access,
    request: &mut DeleteTopicsRequest,
    _: i16,
) -> Verdict<DeleteTopicsResponse> {
    if !access.config.delete_topics || access.has_on_cluster(Delete) {
        return Verdict::Allow;
    }
    let by_name = |name: &str| {
        access.require(Describe, Topic, name).err().or_else(|| {
            let refusal = access.require(Delete, Topic, name).err()?;
            let unknown =
                Refusal::new(ResponseError::UnknownTopicOrPartition, "There is no such topic.");
            Some(if access.image.topic(name).is_some() { refusal } else { unknown })
        })
    };
    let by_id = |id| match access.image.topic_by_id(TopicId(id)) {
        Some(topic) => access.require(Delete, Topic, topic.name.as_str()).err(),
        None => Some(Refusal::new(ResponseError::UnknownTopicId, "No topic has this id.")),
    };
    let answer = |name: Option<TopicName>, id, Refusal { error, message }| {
        let topic = access.image.topic_by_id(TopicId(id)).filter(|topic| {
            error == ResponseError::TopicAuthorizationFailed
                && access.has(Describe, Topic, topic.name.as_str())
        });
        DeletableTopicResult::default()
            .with_name(name.or(topic.map(|topic| topic_name(&topic.name))))
            .with_topic_id(id)
            .with_error_code(error.code())
            .with_error_message(Some(message))
    };
    let mut refused = withhold_distinct(
        &mut request.topic_names,
        TopicName::clone,
        |name| by_name(name),
        |name, refusal| answer(Some(name.clone()), Uuid::nil(), refusal),
    );
    refused.extend(withhold_distinct(
        &mut request.topics,
        |topic| (topic.name.clone(), topic.topic_id),
        |topic| match (&topic.name, topic.topic_id.is_nil()) {
            (Some(name), true) => by_name(name),
            (None, false) => by_id(topic.topic_id),
            _ => Some(crate::api::delete_topics::ambiguous()),
        },
        |topic, refusal| answer(topic.name.clone(), topic.topic_id, refusal),
    ));
    Verdict::amend(|_, response: &mut DeleteTopicsResponse| response.responses.extend(refused))
}
