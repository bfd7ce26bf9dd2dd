//! A transactional producer that a test moves step by step, and a `read_committed` consumer.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::*;
use ringroad::record::{self, Author, Batch, BatchBuilder, Marker, Outcome, Protocol};
use ringroad::types::Timestamp;

use super::*;

/// Settings for a node of these tests.
pub const TRANSACTING: [&str; 2] =
    ["transaction.state.log.num.partitions=1", "offsets.topic.num.partitions=1"];

/// It keeps no connection, and writes to the topic "t".
#[derive(Clone, Debug)]
pub struct Transactor {
    id: TransactionalId,
    pub author: Author,
    protocol: Protocol,
    sequences: BTreeMap<i32, i32>,
}

type Answer<T> = Result<T, ResponseError>;

/// Asks again while the coordinator is loading or busy, as clients do.
#[track_caller]
fn settled<T>(mut ask: impl FnMut() -> (i16, T)) -> Answer<T> {
    let passing = [
        ConcurrentTransactions,
        CoordinatorLoadInProgress,
        CoordinatorNotAvailable,
        NotCoordinator,
    ];
    let mut last = None;
    wait_until("the coordinator answers", || {
        let (code, answer) = ask();
        let error = ResponseError::try_from_code(code);
        last = Some(error.map_or(Ok(answer), Err));
        error.is_none_or(|it| !passing.contains(&it) && it != NotEnoughReplicas)
    });
    last.unwrap()
}

impl Client {
    /// Has `__transaction_state` made, and gives the node that coordinates.
    pub fn find_transaction_coordinator(&mut self) -> i32 {
        let request = FindCoordinatorRequest::default().with_key_type(1).with_key(text("any"));
        let found = settled(|| {
            let reply = self.call(3, &request);
            (reply.error_code, reply.node_id.0)
        });
        found.unwrap()
    }

    pub fn last_stable(&mut self, partition: i32) -> i64 {
        let request = list_offsets_request("t", partition, -1).with_isolation_level(1);
        self.call(LIST_OFFSETS, &request).topics[0].partitions[0].offset
    }

    /// The values of "t" from its start to its last stable offset, by the rules that clients follow.
    #[track_caller]
    pub fn read_committed(&mut self, partition: i32) -> Vec<String> {
        let (mut next, mut values) = (self.list_offset("t", partition, -2).offset, Vec::new());
        loop {
            let request = fetch_request("t", &[(partition, next)]).with_isolation_level(1);
            let fetched = self.call(FETCH, &request).responses[0].partitions.remove(0);
            // Retention may have moved the start meanwhile.
            let start = self.list_offset("t", partition, -2).offset;
            if fetched.error_code == OffsetOutOfRange.code() && start > next {
                next = start;
                continue;
            }
            assert_eq!(fetched.error_code, 0);
            if next >= fetched.last_stable_offset {
                return values;
            }
            let (mut listed, mut aborting) =
                (fetched.aborted_transactions.unwrap(), BTreeSet::new());
            for batch in record::batches(&fetched.records.unwrap()).map(Result::unwrap) {
                let (header, body) = (batch.header, &batch.bytes[record::HEADER_BYTES..]);
                let begun = listed.extract_if(.., |it| it.first_offset <= header.last_offset().0);
                aborting.extend(begun.map(|it| it.producer_id.0));
                if Marker::in_batch(&header, body).is_some_and(|it| it.outcome == Outcome::Abort) {
                    aborting.remove(&header.producer_id.0);
                } else if !header.is_control() && !aborting.contains(&header.producer_id.0) {
                    let found = values_in(batch.bytes).into_iter();
                    values.extend(found.map(|(_, value)| String::from_utf8(value).unwrap()));
                }
                next = header.next_offset().0;
            }
        }
    }

    #[track_caller]
    pub fn await_committed(&mut self, partition: i32, expected: &[&str]) {
        wait_until("no transaction is open", || {
            let end = self.list_offset("t", partition, -1);
            end.error_code == 0 && self.last_stable(partition) == end.offset
        });
        assert_eq!(self.read_committed(partition), expected);
    }
}

impl Transactor {
    #[track_caller]
    pub fn start(coordinator: &Node, id: &str, protocol: Protocol) -> Self {
        Self::with_timeout(coordinator, id, protocol, 600_000)
    }

    #[track_caller]
    pub fn with_timeout(coordinator: &Node, id: &str, protocol: Protocol, timeout_ms: i32) -> Self {
        let (id, mut client) = (TransactionalId(text(id)), coordinator.client());
        client.find_transaction_coordinator();
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(timeout_ms);
        let author = settled(|| {
            let reply = client.call(4, &request);
            (reply.error_code, Author::new(reply.producer_id.0, reply.producer_epoch))
        });
        Self { id, author: author.unwrap(), protocol, sequences: BTreeMap::new() }
    }

    /// The last version of the older protocol, or the first of the newer.
    fn version(&self, first_bumping: i16) -> i16 {
        first_bumping - i16::from(self.protocol == Protocol::Verifying)
    }

    /// Does nothing in the newer protocol.
    #[track_caller]
    pub fn add(&self, coordinator: &Node, partitions: &[i32]) {
        if self.protocol == Protocol::Bumping {
            return;
        }
        let topic = add_partitions_to_txn_request::AddPartitionsToTxnTopic::default();
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.author.id.0.into())
            .with_v3_and_below_producer_epoch(self.author.epoch)
            .with_v3_and_below_topics(vec![
                topic.with_name(name("t")).with_partitions(partitions.into()),
            ]);
        let added = settled(|| {
            let topics = coordinator.client().call(3, &request).results_by_topic_v3_and_below;
            (topics[0].results_by_partition[0].partition_error_code, ())
        });
        added.unwrap();
    }

    /// The key is the value's first letter.
    pub fn next_write(&self, partition: i32, value: &str) -> ProduceRequest {
        let (mut builder, value) = (BatchBuilder::new(), value.as_bytes());
        builder.push(Timestamp(now_ms()), Some(&value[..1]), Some(value), &[]);
        let mut batch = Batch::built(builder.finish_in_transaction(self.author));
        batch.header.base_sequence = self.sequences.get(&partition).copied().unwrap_or(0);
        batch.reseal();
        produce_request("t", partition, batch.to_bytes())
            .with_transactional_id(Some(self.id.clone()))
    }

    pub fn try_write(&mut self, leader: &Node, partition: i32, value: &str) -> Answer<i64> {
        let request = self.next_write(partition, value);
        let offset = settled(|| {
            let mut reply = leader.client().call(self.version(12), &request);
            let reply = reply.responses[0].partition_responses.remove(0);
            (reply.error_code, reply.base_offset)
        })?;
        *self.sequences.entry(partition).or_default() += 1;
        Ok(offset)
    }

    #[track_caller]
    pub fn write(&mut self, leader: &Node, partition: i32, value: &str) -> i64 {
        self.try_write(leader, partition, value).unwrap()
    }

    /// For partition 0 and the group "g". The node must coordinate both that and the transaction.
    #[track_caller]
    pub fn commit_offset(&self, node: &Node, offset: i64) {
        use txn_offset_commit_request::*;
        let (mut client, group) = (node.client(), GroupId(text("g")));
        client.find_coordinator();
        let add = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.author.id.0.into())
            .with_producer_epoch(self.author.epoch)
            .with_group_id(group.clone());
        if self.protocol == Protocol::Verifying {
            settled(|| (client.call(3, &add).error_code, ())).unwrap();
        }
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(name("t"));
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(add.transactional_id)
            .with_producer_id(add.producer_id)
            .with_producer_epoch(add.producer_epoch)
            .with_group_id(group)
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        settled(|| (client.call(self.version(5), &request).topics[0].partitions[0].error_code, ()))
            .unwrap();
    }

    pub fn try_end(&mut self, coordinator: &Node, outcome: Outcome) -> Answer<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.author.id.0.into())
            .with_producer_epoch(self.author.epoch)
            .with_committed(outcome == Outcome::Commit);
        let next = settled(|| {
            let reply = coordinator.client().call(self.version(5), &request);
            (reply.error_code, Author::new(reply.producer_id.0, reply.producer_epoch))
        })?;
        if self.protocol == Protocol::Bumping {
            (self.author, self.sequences) = (next, BTreeMap::new());
        }
        Ok(())
    }

    #[track_caller]
    pub fn end(&mut self, coordinator: &Node, outcome: Outcome) {
        self.try_end(coordinator, outcome).unwrap();
    }

    /// A whole transaction in partition 0, on a node that leads that and coordinates.
    #[track_caller]
    pub fn run(&mut self, node: &Node, values: &[&str], outcome: Outcome) {
        self.add(node, &[0]);
        values.iter().for_each(|value| _ = self.write(node, 0, value));
        self.end(node, outcome);
    }
}
