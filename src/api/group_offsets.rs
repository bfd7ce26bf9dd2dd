//! OffsetCommit, OffsetFetch and OffsetDelete.

use std::collections::HashSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::*;

use super::Context;
use super::coordinator::{ask, ask_each, code, locate};
use crate::coordinator::{Groups, Stability};
use crate::shard::{Answer, Purpose};
use crate::types::Offset;

pub(super) const FIRST_FETCH_VERSION_WITH_ONE_ERROR: i16 = 2;
pub(super) const FIRST_FETCH_VERSION_WITH_GROUPS: i16 = 8;

pub async fn commit(
    context: &Context,
    request: OffsetCommitRequest,
    version: i16,
) -> OffsetCommitResponse {
    let request = Arc::new(request);
    let commit = move |groups: &mut Groups, request: Arc<_>| Ok(groups.commit(&request, version));
    let answer = ask(context, Purpose::Store, (&request.group_id, request.clone()), commit).await;
    let refusal = code(&answer);
    let mut results = answer.unwrap_or_default().into_iter();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(results.next().map_or(refusal, |result| code(&result)))
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

pub async fn fetch(
    context: &Context,
    request: OffsetFetchRequest,
    version: i16,
) -> OffsetFetchResponse {
    if version < FIRST_FETCH_VERSION_WITH_GROUPS {
        return fetch_one(context, request, version).await;
    }
    let stability = stability_of(&request);
    let ids: Vec<_> = request.groups.iter().map(|group| group.group_id.clone()).collect();
    // Each repeat could otherwise add all of a group's offsets to the reply.
    let mut seen = HashSet::new();
    let is_first: Vec<_> = ids.iter().map(|id| seen.insert(id)).collect();
    let firsts = request.groups.into_iter().zip(&is_first).filter(|(_, is_first)| **is_first);
    let mut answers =
        fetch_each(context, firsts.map(|(group, _)| group), stability).await.into_iter();
    let groups = ids.into_iter().zip(is_first).map(|(id, is_first)| {
        let answer = is_first.then(|| answers.next()).flatten();
        let answer = answer.unwrap_or(Err(ResponseError::InvalidRequest));
        OffsetFetchResponseGroup::default()
            .with_group_id(id)
            .with_error_code(code(&answer))
            .with_topics(answer.unwrap_or_default())
    });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

fn stability_of(request: &OffsetFetchRequest) -> Stability {
    if request.require_stable { Stability::Required } else { Stability::Any }
}

async fn fetch_each(
    context: &Context,
    groups: impl Iterator<Item = OffsetFetchRequestGroup>,
    stability: Stability,
) -> Vec<Answer<Vec<OffsetFetchResponseTopics>>> {
    let view = context.shard.view();
    let questions = groups.map(|group| (locate(&view, &group.group_id), group));
    let fetch = move |groups: &mut Groups, group| groups.fetch_offsets(&group, stability);
    ask_each(context, Purpose::Other, questions, fetch).await
}

/// The older layout, which has one group.
async fn fetch_one(
    context: &Context,
    request: OffsetFetchRequest,
    version: i16,
) -> OffsetFetchResponse {
    let stability = stability_of(&request);
    let asked = request.topics.as_ref().map(|topics| {
        let topics = topics.iter().map(|topic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name.clone())
                .with_partition_indexes(topic.partition_indexes.clone())
        });
        topics.collect()
    });
    let group =
        OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_topics(asked);
    let topic = |name, partitions| {
        OffsetFetchResponseTopic::default().with_name(name).with_partitions(partitions)
    };
    let partition = |index| OffsetFetchResponsePartition::default().with_partition_index(index);
    let topics = match fetch_each(context, [group].into_iter(), stability).await.remove(0) {
        Ok(topics) => Vec::from_iter(topics.into_iter().map(|found| {
            let partitions = found.partitions.into_iter().map(|it| {
                partition(it.partition_index)
                    .with_committed_offset(it.committed_offset)
                    .with_committed_leader_epoch(it.committed_leader_epoch)
                    .with_metadata(it.metadata)
                    .with_error_code(it.error_code)
            });
            topic(found.name, partitions.collect())
        })),
        Err(error) if version >= FIRST_FETCH_VERSION_WITH_ONE_ERROR => {
            return OffsetFetchResponse::default().with_error_code(error.code());
        }
        Err(error) => Vec::from_iter(request.topics.into_iter().flatten().map(|asked| {
            let partitions = asked.partition_indexes.into_iter().map(|index| {
                partition(index).with_committed_offset(Offset::NONE.0).with_error_code(error.code())
            });
            topic(asked.name, partitions.collect())
        })),
    };
    OffsetFetchResponse::default().with_topics(topics)
}

pub async fn delete(
    context: &Context,
    request: OffsetDeleteRequest,
    _: i16,
) -> OffsetDeleteResponse {
    let request = Arc::new(request);
    let delete = |groups: &mut Groups, request: Arc<_>| groups.delete_offsets(&request);
    let answer = ask(context, Purpose::Store, (&request.group_id, request.clone()), delete).await;
    let mut results = match answer {
        Ok(results) => results.into_iter(),
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(partition, result)| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code(&result))
        });
        OffsetDeleteResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
