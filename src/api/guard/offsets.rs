//! The guards of the APIs for a group's offsets, which need the group and then each topic.

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;

use super::{Access, Verdict, Withheld, withhold};
use crate::api::group_offsets::{
    FIRST_FETCH_VERSION_WITH_GROUPS, FIRST_FETCH_VERSION_WITH_ONE_ERROR,
};
use crate::metadata::Operation::{Delete, Describe, Read, Write};
use crate::metadata::ResourceType::{self, Group, Topic};
use crate::types::Offset;

/// Takes out the topics that may not be read, or with a code in `$all` every topic.
macro_rules! unreadable {
    ($access:expr, $request:expr, $all:expr, $topic:ty, $partition:ty) => {
        withhold(&mut $request.topics, |topic| {
            let code = $all.or_else(|| $access.denial(Read, Topic, &topic.name))?;
            let partitions = topic.partitions.iter().map(|asked| {
                <$partition>::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(code)
            });
            Some(
                <$topic>::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions.collect()),
            )
        })
    };
}

/// With no topic left, the coordinator is not asked.
fn conclude<T: Default + 'static, A: 'static>(
    withheld: Withheld<A>,
    topics_left: usize,
    list: fn(&mut T) -> &mut Vec<A>,
) -> Verdict<T> {
    if topics_left > 0 {
        return withheld.in_place(list);
    }
    let mut response = T::default();
    withheld.put_back(list(&mut response));
    Verdict::Refuse(response)
}

pub fn commit(
    access: &Access,
    request: &mut OffsetCommitRequest,
    _: i16,
) -> Verdict<OffsetCommitResponse> {
    let all = access.denial(Read, Group, &request.group_id);
    let withheld =
        unreadable!(access, request, all, OffsetCommitResponseTopic, OffsetCommitResponsePartition);
    conclude(withheld, request.topics.len(), |response| &mut response.topics)
}

pub fn commit_in_transaction(
    access: &Access,
    request: &mut TxnOffsetCommitRequest,
    _: i16,
) -> Verdict<TxnOffsetCommitResponse> {
    let all = (access.denial(Write, ResourceType::TransactionalId, &request.transactional_id))
        .or_else(|| access.denial(Read, Group, &request.group_id));
    let withheld = unreadable!(
        access,
        request,
        all,
        TxnOffsetCommitResponseTopic,
        TxnOffsetCommitResponsePartition
    );
    conclude(withheld, request.topics.len(), |response| &mut response.topics)
}

pub fn delete(
    access: &Access,
    request: &mut OffsetDeleteRequest,
    _: i16,
) -> Verdict<OffsetDeleteResponse> {
    if let Some(code) = access.denial(Delete, Group, &request.group_id) {
        return Verdict::Refuse(OffsetDeleteResponse::default().with_error_code(code));
    }
    let withheld = unreadable!(
        access,
        request,
        None::<i16>,
        OffsetDeleteResponseTopic,
        OffsetDeleteResponsePartition
    );
    Verdict::amend(|_, response: &mut OffsetDeleteResponse| {
        if response.error_code == 0 {
            withheld.put_back(&mut response.topics);
        }
    })
}

/// Takes the topics that may not be described out of an optional list.
macro_rules! undescribable {
    ($access:expr, $topics:expr, $all:expr, $topic:ty, $partition:ty) => {
        withhold($topics.as_mut().unwrap_or(&mut Vec::new()), |topic| {
            let code = $all.or_else(|| $access.denial(Describe, Topic, &topic.name))?;
            let partitions = topic.partition_indexes.iter().map(|&index| {
                let partition = <$partition>::default().with_partition_index(index);
                partition.with_committed_offset(Offset::NONE.0).with_error_code(code)
            });
            Some(
                <$topic>::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions.collect()),
            )
        })
    };
}

/// A caller who names no topics gets the offsets of those that it may describe.
pub fn fetch(
    access: &Access,
    request: &mut OffsetFetchRequest,
    version: i16,
) -> Verdict<OffsetFetchResponse> {
    if version < FIRST_FETCH_VERSION_WITH_GROUPS {
        return fetch_one(access, request, version);
    }
    let groups = withhold(&mut request.groups, |asked| {
        let code = access.denial(Describe, Group, &asked.group_id)?;
        Some(
            OffsetFetchResponseGroup::default()
                .with_group_id(asked.group_id.clone())
                .with_error_code(code),
        )
    });
    let topics = request.groups.iter_mut().map(|group| {
        undescribable!(
            access,
            group.topics,
            None::<i16>,
            OffsetFetchResponseTopics,
            OffsetFetchResponsePartitions
        )
    });
    let topics: Vec<_> = topics.collect();
    Verdict::amend(|access, response: &mut OffsetFetchResponse| {
        for (group, withheld) in response.groups.iter_mut().zip(topics) {
            group.topics.retain(|topic| access.has(Describe, Topic, &topic.name));
            group.topics.extend(withheld.answers().filter(|_| group.error_code == 0));
        }
        groups.put_back(&mut response.groups);
    })
}

/// The older layout, which has one group.
fn fetch_one(
    access: &Access,
    request: &mut OffsetFetchRequest,
    version: i16,
) -> Verdict<OffsetFetchResponse> {
    let all = access.denial(Describe, Group, &request.group_id);
    let withheld = undescribable!(
        access,
        request.topics,
        all,
        OffsetFetchResponseTopic,
        OffsetFetchResponsePartition
    );
    let response = OffsetFetchResponse::default();
    match all {
        Some(code) if version >= FIRST_FETCH_VERSION_WITH_ONE_ERROR => {
            Verdict::Refuse(response.with_error_code(code))
        }
        Some(_) => Verdict::Refuse(response.with_topics(withheld.answers().collect())),
        None => Verdict::amend(|access, response: &mut OffsetFetchResponse| {
            response.topics.retain(|topic| access.has(Describe, Topic, &topic.name));
            response.topics.extend(withheld.answers().filter(|_| response.error_code == 0));
        }),
    }
}
