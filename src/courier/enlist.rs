//! Asks a transaction's coordinator to add partitions to it, or whether it has them.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, TransactionalId,
};

use super::lanes::{Bundle, Lanes};
use super::{by_topic, result_of};
use crate::coordinator::transactions::Enlist;
use crate::coordinator::{Machine, TRANSACTIONS_TOPIC, Transactions, partition_for};
use crate::record::Author;
use crate::shard::{Answer, Asks, Purpose, Shard, in_coordinator_terms};
use crate::types::TopicName;

thread_local! {
    static LANES: Lanes<AddPartitionsToTxnRequest> = Lanes::new();
}

pub struct Enlistment {
    pub id: TransactionalId,
    pub author: Author,
    pub partitions: Vec<(TopicName, i32)>,
    pub how: Enlist,
}

impl Bundle for AddPartitionsToTxnRequest {
    type Item = AddPartitionsToTxnTransaction;
    const VERSION: i16 = 5;

    fn of(transactions: Vec<AddPartitionsToTxnTransaction>) -> Self {
        Self::default().with_transactions(transactions)
    }

    fn results(response: AddPartitionsToTxnResponse) -> Vec<Vec<Answer<()>>> {
        let results = response.results_by_transaction.iter().map(|transaction| {
            let partitions =
                transaction.topic_results.iter().flat_map(|it| &it.results_by_partition);
            partitions.map(|it| result_of(it.partition_error_code)).collect()
        });
        results.collect()
    }
}

/// A result for each partition, from the coordinator on whichever node it is.
pub async fn enlist(shard: &Rc<Shard>, enlistment: Enlistment) -> Vec<Answer<()>> {
    let Enlistment { id, author, partitions, how } = &enlistment;
    let leader =
        partition_for(&shard.view().image, TRANSACTIONS_TOPIC, id).and_then(|it| it.leader);
    let leader = match leader {
        None => return vec![Err(ResponseError::CoordinatorNotAvailable); partitions.len()],
        Some(leader) if leader == shard.config().node_id => {
            return enlist_here(shard, enlistment).await;
        }
        Some(leader) => leader,
    };
    let topics = by_topic(partitions).map(|(name, indexes)| {
        AddPartitionsToTxnTopic::default().with_name(name).with_partitions(indexes)
    });
    let request = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(id.clone())
        .with_producer_id(author.id.0.into())
        .with_producer_epoch(author.epoch)
        .with_verify_only(*how == Enlist::Verify)
        .with_topics(topics.collect());
    LANES.with(|lanes| lanes.send(shard, leader, request, partitions.len())).await
}

/// The same, from a coordinator on this node. It is asked at once.
pub fn enlist_here(
    shard: &Shard,
    enlistment: Enlistment,
) -> impl Future<Output = Vec<Answer<()>>> + use<> {
    let (count, mut asks) = (enlistment.partitions.len(), Asks::default());
    let is_named = !enlistment.id.is_empty();
    asks.push(shard.view().coordinator_of(TRANSACTIONS_TOPIC, &enlistment.id), enlistment);
    let answers = asks.send(shard, |replica, enlistment: Enlistment, slot| {
        let Enlistment { id, author, partitions, how } = enlistment;
        let purpose = if how == Enlist::Verify { Purpose::Other } else { Purpose::Store };
        replica.coordinate(purpose, slot, |transactions: &mut Transactions, reply| {
            let key = id.clone();
            let act = move |transactions: &mut Transactions| {
                let answer = transactions.enlist(&id, author, &partitions, how);
                transactions.output().reply(reply, answer);
            };
            match how {
                Enlist::Verify => act(transactions),
                Enlist::Add(_) => transactions.once_settled(&key, act),
            }
        });
    });
    async move {
        let answer = answers.await.remove(0).map_err(in_coordinator_terms).flatten();
        let answer = if is_named { answer } else { Err(ResponseError::InvalidRequest) };
        answer.unwrap_or_else(|error| vec![Err(error); count])
    }
}
