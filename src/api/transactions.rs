//! AddPartitionsToTxn, AddOffsetsToTxn, EndTxn and WriteTxnMarkers.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::*;

use super::Context;
use super::coordinator::{ask_deferred, code, create_offsets_topic};
use crate::coordinator::transactions::{Enlist, Granted};
use crate::coordinator::{
    Machine, OFFSETS_TOPIC, Reply, TRANSACTIONS_TOPIC, Transactions, partition_of,
};
use crate::courier::{self, Enlistment};
use crate::record::{Author, Outcome, Protocol};
use crate::shard::{Answer, Purpose};
use crate::types::{self, ProducerId};

const FIRST_VERSION_WITH_FENCING: i16 = 2;
/// From here on it is a request of one broker to another.
pub(super) const FIRST_ADD_VERSION_WITH_MANY: i16 = 4;
const FIRST_END_VERSION_THAT_BUMPS: i16 = 5;

/// Before the version `first_with_fencing`, a fenced producer has another error.
pub(super) fn code_at<T>(answer: Answer<T>, version: i16, first_with_fencing: i16) -> i16 {
    match answer {
        Err(ResponseError::ProducerFenced) if version < first_with_fencing => {
            ResponseError::InvalidProducerEpoch.code()
        }
        answer => code(&answer),
    }
}

pub(super) async fn new_producer_id(context: &Context) -> Answer<ProducerId> {
    // Java's producer retries this error, and gives up for good on a storage error.
    context.cluster.next_producer_id().await.map_err(|_| ResponseError::CoordinatorLoadInProgress)
}

/// Puts a request that may take a new producer id to the coordinator: first without one.
pub(super) async fn grant(
    context: &Context,
    id: TransactionalId,
    act: impl Fn(&mut Transactions, (TransactionalId, Option<ProducerId>), Reply<Granted>)
    + Copy
    + Send
    + 'static,
) -> Answer<Author> {
    if id.is_empty() {
        return Err(ResponseError::InvalidRequest);
    }
    let mut fresh = None;
    loop {
        let target = context.shard.view().coordinator_of(TRANSACTIONS_TOPIC, &id);
        let question = [(target, (id.clone(), fresh))];
        match ask_deferred(context, Purpose::Store, question, act).await.remove(0)?? {
            Some(author) => return Ok(author),
            None => fresh = Some(new_producer_id(context).await?),
        }
    }
}

pub async fn add_partitions(
    context: &Context,
    request: AddPartitionsToTxnRequest,
    version: i16,
) -> AddPartitionsToTxnResponse {
    let response = AddPartitionsToTxnResponse::default();
    if version < FIRST_ADD_VERSION_WITH_MANY {
        let author =
            Author::new(request.v3_and_below_producer_id.0, request.v3_and_below_producer_epoch);
        let (id, topics) = (request.v3_and_below_transactional_id, request.v3_and_below_topics);
        let results =
            enlist(context, (id, author), topics, Enlist::Add(Protocol::Verifying), version);
        return response.with_results_by_topic_v3_and_below(results.await);
    }
    let asked = request.transactions.into_iter().map(|it| {
        let author = Author::new(it.producer_id.0, it.producer_epoch);
        let how = if it.verify_only { Enlist::Verify } else { Enlist::Add(Protocol::Bumping) };
        let id = it.transactional_id;
        (id.clone(), enlist(context, (id, author), it.topics, how, version))
    });
    let mut results = Vec::new();
    for (id, topics) in asked.collect::<Vec<_>>() {
        let result = AddPartitionsToTxnResult::default().with_transactional_id(id);
        results.push(result.with_topic_results(topics.await));
    }
    response.with_results_by_transaction(results)
}

/// Asks at once. If any partition is unknown, none is added.
fn enlist(
    context: &Context,
    (id, author): (TransactionalId, Author),
    topics: Vec<AddPartitionsToTxnTopic>,
    how: Enlist,
    version: i16,
) -> impl Future<Output = Vec<AddPartitionsToTxnTopicResult>> + use<> {
    let (image, mut found) = (context.image(), Vec::new());
    for asked in &topics {
        let topic = image.topic(&asked.name);
        let find = |&index: &i32| {
            Some((topic.filter(|it| it.partition(index).is_some())?.name.clone(), index))
        };
        found.extend(asked.partitions.iter().map(find));
    }
    let asked = match found.contains(&None) {
        true => Err(found.into_iter().map(|it| match it {
            Some(_) => Err(ResponseError::OperationNotAttempted),
            None => Err(ResponseError::UnknownTopicOrPartition),
        })),
        false => {
            let partitions = found.into_iter().flatten().collect();
            Ok(courier::enlist_here(&context.shard, Enlistment { id, author, partitions, how }))
        }
    };
    async move {
        let results = match asked {
            Ok(results) => results.await,
            Err(refusals) => refusals.collect(),
        };
        let mut results = results.into_iter();
        let topics = topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut results).map(|(&index, result)| {
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(index)
                    .with_partition_error_code(code_at(result, version, FIRST_VERSION_WITH_FENCING))
            });
            AddPartitionsToTxnTopicResult::default()
                .with_results_by_partition(partitions.collect())
                .with_name(topic.name)
        });
        topics.collect()
    }
}

/// The partition of `__consumer_offsets` that holds a group.
pub(super) fn partition_of_group(
    context: &Context,
    group: &str,
) -> Option<(types::TopicName, i32)> {
    let view = context.shard.view();
    let topic = view.image.topic(OFFSETS_TOPIC)?;
    Some((topic.name.clone(), partition_of(group, topic.partitions.len())))
}

pub async fn add_offsets(
    context: &Context,
    request: AddOffsetsToTxnRequest,
    version: i16,
) -> AddOffsetsToTxnResponse {
    let added = async {
        // A marker for a partition that does not exist would count as written.
        create_offsets_topic(context).await.map_err(|refusal| refusal.error)?;
        let partition = partition_of_group(context, &request.group_id);
        let enlistment = Enlistment {
            id: request.transactional_id,
            author: Author::new(request.producer_id.0, request.producer_epoch),
            partitions: vec![partition.ok_or(ResponseError::CoordinatorNotAvailable)?],
            how: Enlist::Add(Protocol::Verifying),
        };
        courier::enlist_here(&context.shard, enlistment).await.remove(0)
    };
    AddOffsetsToTxnResponse::default().with_error_code(code_at(
        added.await,
        version,
        FIRST_VERSION_WITH_FENCING,
    ))
}

/// Answers once the outcome is committed. The markers follow.
pub async fn end(context: &Context, request: EndTxnRequest, version: i16) -> EndTxnResponse {
    let author = Author::new(request.producer_id.0, request.producer_epoch);
    let outcome = Outcome::of(request.committed);
    let protocol = Protocol::at(version, FIRST_END_VERSION_THAT_BUMPS);
    let answer =
        grant(context, request.transactional_id, move |transactions, (id, fresh), reply| {
            let granted = transactions.end(&id, author, outcome, protocol, fresh);
            transactions.output().reply(reply, granted);
        });
    let answer = answer.await;
    let next = answer.ok().filter(|_| protocol == Protocol::Bumping).unwrap_or(Author::NONE);
    EndTxnResponse::default()
        .with_error_code(code_at(answer, version, FIRST_VERSION_WITH_FENCING))
        .with_producer_id(next.id.0.into())
        .with_producer_epoch(next.epoch)
}

/// From a coordinator, or from an admin who aborts a hanging transaction.
pub async fn write_markers(
    context: &Context,
    request: WriteTxnMarkersRequest,
    _: i16,
) -> WriteTxnMarkersResponse {
    let markers = request.markers.iter().flat_map(|marker| {
        let ending = courier::ending_in(marker);
        marker.topics.iter().flat_map(move |topic| {
            topic.partition_indexes.iter().map(move |&index| (ending, topic.name.as_str(), index))
        })
    });
    marker_results(&request, courier::write_here(&context.shard, markers).await.into_iter())
}

/// Takes a result for each partition, in the request's order.
pub(super) fn marker_results(
    request: &WriteTxnMarkersRequest,
    mut results: impl Iterator<Item = Answer<()>>,
) -> WriteTxnMarkersResponse {
    let markers = request.markers.iter().map(|marker| {
        let topics = marker.topics.iter().map(|topic| {
            let partitions =
                topic.partition_indexes.iter().zip(&mut results).map(|(&index, it)| {
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(index)
                        .with_error_code(code(&it))
                });
            WritableTxnMarkerTopicResult::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        WritableTxnMarkerResult::default()
            .with_producer_id(marker.producer_id)
            .with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(markers.collect())
}
