//! The two ways to write in a transaction: Produce with a transactional id, and TxnOffsetCommit.
//!
//! Each first asks its partitions how the producer stands. Where no transaction is open, the
//! coordinator must then agree before the partition takes the write.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TransactionalId, TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::Context;
use super::coordinator::{code, locate};
use super::transactions::partition_of_group;
use crate::coordinator::transactions::Enlist;
use crate::coordinator::{TRANSACTIONS_TOPIC, partition_for};
use crate::courier::{self, Enlistment};
use crate::partition::Guard;
use crate::record::{Author, Batch, Protocol};
use crate::shard::{Answer, Appended, Asks, Wait};
use crate::types::{PartitionId, TopicName};

const FIRST_PRODUCE_VERSION_WITH_ABORTABLE: i16 = 11;
const FIRST_PRODUCE_VERSION_THAT_BUMPS: i16 = 12;
const FIRST_COMMIT_VERSION_THAT_WAITS_FOR_A_LOAD: i16 = 2;
const FIRST_COMMIT_VERSION_WITH_ABORTABLE: i16 = 4;
const FIRST_COMMIT_VERSION_THAT_BUMPS: i16 = 5;

/// One partition's part of a Produce. A batch that was refused goes on to learn the log's start.
pub(super) struct Part {
    pub topic: TopicName,
    pub partition: PartitionId,
    pub batch: Answer<Batch>,
}

impl Part {
    /// Its author and first sequence, if it is transactional.
    fn stamp(&self) -> Option<(Author, i32)> {
        let header = self.batch.as_ref().ok()?.header;
        header.is_transactional().then(|| (header.author(), header.base_sequence))
    }
}

/// A guard for each partition that `author` may write, each given with its first sequence.
async fn clear(
    context: &Context,
    (id, author): (TransactionalId, Author),
    protocol: Protocol,
    writes: Vec<((TopicName, i32), i32)>,
) -> Vec<Answer<Guard>> {
    let (view, mut asks) = (context.shard.view(), Asks::default());
    for ((topic, index), sequence) in &writes {
        asks.push(view.locate(topic.as_str(), *index), *sequence);
    }
    let guards = asks.send(&context.shard, move |replica, sequence, slot| {
        slot.fill(replica.guard(author, sequence, protocol));
    });
    let mut guards = guards.await;
    let how = match protocol {
        Protocol::Bumping => Enlist::Add(protocol),
        Protocol::Verifying if context.config.transactions.verifies_partitions => Enlist::Verify,
        Protocol::Verifying => return guards,
    };
    if let Some(asked) = partition_for(&context.image(), TRANSACTIONS_TOPIC, &id) {
        let doubts = |guard: Guard| !guard.is_open && !guard.believes(asked.leader_epoch);
        let doubting = guards.iter_mut().filter(|guard| guard.is_ok_and(doubts));
        doubting.for_each(|guard| *guard = Err(ResponseError::CoordinatorNotAvailable));
    }
    let opening =
        guards.iter_mut().zip(writes).filter(|(guard, _)| guard.is_ok_and(|it| !it.is_open));
    let (opening, partitions): (Vec<_>, Vec<_>) = opening.map(|(guard, it)| (guard, it.0)).unzip();
    if !opening.is_empty() {
        let results = courier::enlist(&context.shard, Enlistment { id, author, partitions, how });
        for (guard, result) in opening.into_iter().zip(results.await) {
            *guard = result.and(*guard).map_err(|error| match error {
                ResponseError::ProducerFenced => ResponseError::InvalidProducerEpoch,
                // Another partition of the request is not known to the coordinator yet.
                ResponseError::OperationNotAttempted => ResponseError::CoordinatorNotAvailable,
                error => error,
            });
        }
    }
    guards
}

/// Resolves, once every batch is on its way to its owner, to the future of their answers.
pub(super) async fn produce(
    context: &Context,
    id: TransactionalId,
    parts: Vec<Answer<Part>>,
    wait: Wait,
    version: i16,
) -> impl Future<Output = Vec<Answer<Appended>>> + use<> {
    let protocol = Protocol::at(version, FIRST_PRODUCE_VERSION_THAT_BUMPS);
    let stamped = || parts.iter().flatten().filter_map(|part| Some((part, part.stamp()?)));
    let author = stamped().next().map_or(Author::NONE, |(_, (author, _))| author);
    let writes = stamped().filter(|(_, stamp)| stamp.0 == author);
    let writes = writes.map(|(part, stamp)| ((part.topic.clone(), part.partition.index), stamp.1));
    let mut guards = clear(context, (id, author), protocol, writes.collect()).await.into_iter();

    let (view, mut asks) = (context.shard.view(), Asks::default());
    for part in parts {
        let question = part.and_then(|part| {
            let guard = match part.stamp() {
                None => None,
                Some((own, _)) if own == author => guards.next(),
                Some(_) => Some(Err(ResponseError::InvalidProducerIdMapping)),
            };
            let guard = guard.transpose().map_err(|error| in_produce_terms(error, version))?;
            let owner =
                view.by_id(part.partition.topic).and_then(|it| it.locate(part.partition.index));
            Ok((owner.map_err(|_| ResponseError::NotLeaderOrFollower), (part.batch, guard)))
        });
        match question {
            Ok((owner, question)) => asks.push(owner, question),
            Err(error) => asks.refuse(error),
        }
    }
    asks.send(&context.shard, move |replica, question, slot| match question {
        (Ok(batch), Some(guard)) => replica.append_guarded(batch, guard, wait, slot),
        (batch, _) => replica.append(batch, wait, slot),
    })
}

/// Of the errors that every client retries, only one does not send it looking for another leader.
fn in_produce_terms(error: ResponseError, version: i16) -> ResponseError {
    use ResponseError::*;
    match error {
        TransactionAbortable if version < FIRST_PRODUCE_VERSION_WITH_ABORTABLE => InvalidTxnState,
        ConcurrentTransactions if version < FIRST_PRODUCE_VERSION_THAT_BUMPS => NotEnoughReplicas,
        NetworkException | CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator => {
            NotEnoughReplicas
        }
        error => error,
    }
}

pub async fn commit_offsets(
    context: &Context,
    request: TxnOffsetCommitRequest,
    version: i16,
) -> TxnOffsetCommitResponse {
    let request = Arc::new(request);
    let answer = stage(context, &request, version).await.map_err(|it| in_commit_terms(it, version));
    let refusal = code(&answer);
    let (image, mut results) = (context.image(), answer.unwrap_or_default().into_iter());
    let topics = request.topics.iter().map(|topic| {
        let known = image.topic(&topic.name);
        let partitions = topic.partitions.iter().map(|partition| {
            let index = partition.partition_index;
            let error_code = match results.next() {
                Some(result) => code(&result),
                None if known.is_some_and(|it| it.partition(index).is_some()) => refusal,
                None => ResponseError::UnknownTopicOrPartition.code(),
            };
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(error_code)
        });
        TxnOffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

async fn stage(
    context: &Context,
    request: &Arc<TxnOffsetCommitRequest>,
    version: i16,
) -> Answer<Vec<Answer<()>>> {
    let author = Author::new(request.producer_id.0, request.producer_epoch);
    if author.id.0 < 0 || author.epoch < 0 {
        return Err(ResponseError::InvalidProducerIdMapping);
    }
    let protocol = Protocol::at(version, FIRST_COMMIT_VERSION_THAT_BUMPS);
    let partition = partition_of_group(context, &request.group_id);
    let writes = vec![(partition.ok_or(ResponseError::NotCoordinator)?, 0)];
    let id = request.transactional_id.clone();
    let guard = clear(context, (id, author), protocol, writes).await.remove(0)?;

    let mut asks = Asks::default();
    asks.push(locate(&context.shard.view(), &request.group_id), Arc::clone(request));
    let answers = asks.send(&context.shard, move |replica, request, slot| {
        replica.coordinate_guarded((author, guard), slot, |it| it.commit_in_transaction(&request));
    });
    answers.await.remove(0)
}

fn in_commit_terms(error: ResponseError, version: i16) -> ResponseError {
    use ResponseError::*;
    match error {
        TransactionAbortable if version < FIRST_COMMIT_VERSION_WITH_ABORTABLE => InvalidTxnState,
        NetworkException | CoordinatorLoadInProgress => {
            match version >= FIRST_COMMIT_VERSION_THAT_WAITS_FOR_A_LOAD {
                true => CoordinatorLoadInProgress,
                false => CoordinatorNotAvailable,
            }
        }
        ConcurrentTransactions if version < FIRST_COMMIT_VERSION_THAT_BUMPS => {
            CoordinatorNotAvailable
        }
        UnknownTopicOrPartition => CoordinatorNotAvailable,
        NotLeaderOrFollower | KafkaStorageError => NotCoordinator,
        error => error,
    }
}
