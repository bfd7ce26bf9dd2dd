//! The guards of the APIs for producer ids and transactions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::*;

use super::cluster::needs;
use super::{Access, Verdict, withhold};
use crate::api::transactions::{FIRST_ADD_VERSION_WITH_MANY, marker_results};
use crate::coordinator;
use crate::metadata::Operation::{Alter, ClusterAction, Describe, IdempotentWrite, Read, Write};
use crate::metadata::ResourceType::{Group, Topic, TransactionalId as Id};
use crate::record::Author;

pub fn init_producer_id(
    access: &Access,
    request: &mut InitProducerIdRequest,
    _: i16,
) -> Verdict<InitProducerIdResponse> {
    let denial = match &request.transactional_id {
        Some(id) => access.denial(Write, Id, id),
        None if access.subject.may_write_some_topic(access.image.acls()) => None,
        None if access.may_on_cluster(IdempotentWrite) => None,
        None => Some(ResponseError::ClusterAuthorizationFailed.code()),
    };
    denial.map_or(Verdict::Allow, |code| {
        let response = InitProducerIdResponse::default().with_error_code(code);
        Verdict::Refuse(
            response
                .with_producer_id(Author::NONE.id.0.into())
                .with_producer_epoch(Author::NONE.epoch),
        )
    })
}

/// If any partition is refused, none is added.
pub fn add_partitions(
    access: &Access,
    request: &mut AddPartitionsToTxnRequest,
    version: i16,
) -> Verdict<AddPartitionsToTxnResponse> {
    let response = AddPartitionsToTxnResponse::default();
    if version >= FIRST_ADD_VERSION_WITH_MANY {
        return needs(access, ClusterAction, |it| response.with_error_code(it.error.code()));
    }
    let all = access.denial(Write, Id, &request.v3_and_below_transactional_id);
    let denial = |name: &str| match coordinator::TOPICS.contains(&name) {
        true => Some(ResponseError::TopicAuthorizationFailed.code()),
        false => access.denial(Write, Topic, name),
    };
    let topics = &request.v3_and_below_topics;
    let denials: Vec<_> = topics.iter().map(|topic| all.or_else(|| denial(&topic.name))).collect();
    Verdict::allow_if(all.is_none() && denials.iter().all(Option::is_none), || {
        let results = topics.iter().zip(&denials).map(|(topic, denial)| {
            let known = access.image.topic(&topic.name);
            let partitions = topic.partitions.iter().map(|&index| {
                let error = match known.and_then(|topic| topic.partition(index)) {
                    Some(_) => ResponseError::OperationNotAttempted,
                    None => ResponseError::UnknownTopicOrPartition,
                };
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(index)
                    .with_partition_error_code(denial.unwrap_or(error.code()))
            });
            AddPartitionsToTxnTopicResult::default()
                .with_name(topic.name.clone())
                .with_results_by_partition(partitions.collect())
        });
        response.with_results_by_topic_v3_and_below(results.collect())
    })
}

pub fn add_offsets(
    access: &Access,
    request: &mut AddOffsetsToTxnRequest,
    _: i16,
) -> Verdict<AddOffsetsToTxnResponse> {
    let denial = (access.denial(Write, Id, &request.transactional_id))
        .or_else(|| access.denial(Read, Group, &request.group_id));
    let refuse = |code| Verdict::Refuse(AddOffsetsToTxnResponse::default().with_error_code(code));
    denial.map_or(Verdict::Allow, refuse)
}

pub fn end(access: &Access, request: &mut EndTxnRequest, _: i16) -> Verdict<EndTxnResponse> {
    let refuse = |code| Verdict::Refuse(EndTxnResponse::default().with_error_code(code));
    access.denial(Write, Id, &request.transactional_id).map_or(Verdict::Allow, refuse)
}

/// A coordinator has ClusterAction, and an admin who aborts a hanging transaction has Alter.
pub fn write_markers(
    access: &Access,
    request: &mut WriteTxnMarkersRequest,
    _: i16,
) -> Verdict<WriteTxnMarkersResponse> {
    if access.has_on_cluster(Alter) {
        return Verdict::Allow;
    }
    needs(access, ClusterAction, |it| marker_results(request, std::iter::repeat(Err(it.error))))
}

pub fn list(
    _: &Access,
    _: &mut ListTransactionsRequest,
    _: i16,
) -> Verdict<ListTransactionsResponse> {
    Verdict::amend(|access, response: &mut ListTransactionsResponse| {
        response.transaction_states.retain(|it| access.has(Describe, Id, &it.transactional_id));
    })
}

pub fn describe(
    access: &Access,
    request: &mut DescribeTransactionsRequest,
    _: i16,
) -> Verdict<DescribeTransactionsResponse> {
    let withheld = withhold(&mut request.transactional_ids, |id| {
        let code = access.denial(Describe, Id, id)?;
        Some(TransactionState::default().with_transactional_id(id.clone()).with_error_code(code))
    });
    Verdict::amend(|access, response: &mut DescribeTransactionsResponse| {
        for state in &mut response.transaction_states {
            state.topics.retain(|it| access.may(Describe, Topic, &it.topic));
        }
        withheld.put_back(&mut response.transaction_states);
    })
}
