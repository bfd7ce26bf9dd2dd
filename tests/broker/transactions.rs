//! Transactions on real nodes. tests/interop/replies compares single replies with Kafka's.

use std::fs;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;
use ringroad::record::Outcome::{Abort, Commit};
use ringroad::record::Protocol::{Bumping, Verifying};

use crate::harness::*;
use crate::reassignment::{await_replicas, reassign};
use crate::replication::{ALL, await_isr, brokers, elect, write_to_leader_only};

pub fn node(settings: &[&str], topic: &[(&str, &str)]) -> Node {
    let node = Node::start(&[&TRANSACTING, &["ringroad.cores=2"][..], settings].concat());
    node.client().create_topic("t", 2, topic);
    node
}

/// `__transaction_state` is on brokers 1 to 3, and 1 leads it.
fn cluster(replicas: &[&[i32]]) -> Cluster {
    let mut cluster = brokers(&TRANSACTING);
    cluster.boot_all();
    cluster.create_topic("t", replicas, &[]);
    cluster[1].client().find_transaction_coordinator();
    reassign(&cluster, "__transaction_state", 0, ALL);
    await_replicas(&cluster, "__transaction_state", 0, ALL);
    if cluster.leader("__transaction_state", 0) != 1 {
        elect(&cluster, 0);
    }
    cluster.await_partition("__transaction_state", 0, |it| it.leader_id.0 == 1);
    cluster
}

/// The offset of the group "g", or the error for a consumer that wants a stable one.
fn stable_offset(node: &Node) -> Result<i64, i16> {
    let topic = offset_fetch_request::OffsetFetchRequestTopic::default().with_name(name("t"));
    let request = OffsetFetchRequest::default()
        .with_group_id(GroupId(text("g")))
        .with_topics(Some(vec![topic.with_partition_indexes(vec![0])]))
        .with_require_stable(true);
    let reply = node.client().call(7, &request);
    let found = reply.topics.first().ok_or(reply.error_code)?.partitions[0].clone();
    if found.error_code == 0 { Ok(found.committed_offset) } else { Err(found.error_code) }
}

#[test]
fn a_transaction_belongs_to_its_id_and_epoch_and_a_finished_commit_may_be_repeated() {
    for protocol in [Verifying, Bumping] {
        let mut node = node(&[], &[]);
        // Every step has a connection of its own.
        let mut producer = Transactor::start(&node, "tx", protocol);
        producer.run(&node, &["aborted"], Abort);
        producer.add(&node, &[0, 1]);
        producer.write(&node, 0, "one");
        producer.commit_offset(&node, 5);
        node.kill_and_restart();
        producer.write(&node, 1, "two");
        assert_eq!(node.client().last_stable(0), 2);
        assert_eq!(node.client().read_committed(0), [""; 0]);
        wait_until("offsets load", || stable_offset(&node) == Err(UnstableOffsetCommit.code()));
        assert_eq!(node.client().committed("g"), None);

        let mut restored = producer.clone();
        producer.end(&node, Commit);
        for _ in 0..2 {
            assert_eq!(restored.clone().try_end(&node, Commit), Ok(()));
            node.client().await_committed(0, &["one"]);
            node.client().await_committed(1, &["two"]);
            wait_until("the offset counts", || stable_offset(&node) == Ok(5));
            assert!(node.stop().success());
            node.boot();
        }
        assert_eq!(restored.try_end(&node, Abort), Err(InvalidTxnState));
    }
}

#[test]
fn kip_890_a_late_write_opens_no_transaction() {
    let node = node(&[], &[]);
    for (protocol, error) in [(Verifying, TransactionAbortable), (Bumping, InvalidProducerEpoch)] {
        let mut producer = Transactor::start(&node, "tx", protocol);
        producer.add(&node, &[0]);
        producer.write(&node, 0, "on time");
        let mut late = producer.clone();
        producer.end(&node, Abort);
        node.client().await_committed(0, &[]);
        assert_eq!(late.try_write(&node, 0, "late"), Err(error));
        assert_eq!(late.try_write(&node, 1, "late"), Err(error));
    }
    assert_eq!([0, 1].map(|it| node.client().list_offset("t", it, -1).offset), [4, 0]);
}

#[test]
fn a_timeout_and_a_successor_each_abort_and_fence() {
    let node = node(&["transaction.abort.timed.out.transaction.cleanup.interval.ms=5"], &[]);
    let mut replaced = Transactor::start(&node, "tx", Bumping);
    replaced.write(&node, 0, "replaced");
    Transactor::start(&node, "tx", Verifying).run(&node, &["successor"], Commit);
    assert_eq!(replaced.try_end(&node, Commit), Err(ProducerFenced));

    let mut slow = Transactor::with_timeout(&node, "slow", Verifying, 500);
    slow.add(&node, &[0]);
    // On a busy machine the timeout may come first.
    let _ = slow.try_write(&node, 0, "slow");
    wait_until("it is fenced", || slow.try_write(&node, 1, "x") == Err(InvalidProducerEpoch));
    node.client().await_committed(0, &["successor"]);
}

#[test]
fn a_marker_wakes_a_consumer_that_waits_for_the_records_before_it() {
    let node = node(&[], &[]);
    let mut producer = Transactor::start(&node, "tx", Bumping);
    producer.write(&node, 0, &"x".repeat(10_000));
    let request = fetch_request("t", &[(0, 0)]).with_isolation_level(1);
    let mut consumer = node.client();
    let asked = consumer.send(FETCH, &request.with_min_bytes(10_000).with_max_wait_ms(i32::MAX));
    producer.end(&node, Commit);
    let reply = consumer.receive::<FetchRequest>(FETCH, asked);
    assert_eq!(values_in(reply.responses[0].partitions[0].records.as_ref().unwrap()).len(), 2);
}

#[test]
fn what_retention_leaves_of_a_transaction_shares_its_fate() {
    let topic = [("internal.segment.bytes", "100"), ("retention.bytes", "200")];
    let mut node = node(&["log.retention.check.interval.ms=5"], &topic);
    let mut producer = Transactor::start(&node, "tx", Bumping);
    (0..6).for_each(|_| _ = producer.write(&node, 0, "open"));
    wait_until("its start is gone", || node.client().list_offset("t", 0, -2).offset == 3);
    node.kill_and_restart();
    assert_eq!(node.client().last_stable(0), 3);
    producer.end(&node, Abort);
    node.client().await_committed(0, &[]);
    wait_until("retention is done", || node.client().list_offset("t", 0, -2).offset == 4);
    node.client().await_committed(0, &[]);
}

#[test]
fn compaction_keeps_what_an_aborted_or_open_transaction_would_replace() {
    let topic = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")];
    let node = node(&["log.cleaner.backoff.ms=5"], &topic);
    let mut producer = Transactor::start(&node, "tx", Bumping);
    producer.run(&node, &["a old", "b old"], Commit);
    producer.run(&node, &["b new"], Commit);
    producer.run(&node, &["a aborted"], Abort);
    let holds = |value: &str| {
        let files = fs::read_dir(node.data().join("t-0")).unwrap().flatten();
        let mut contents = files.flat_map(|it| fs::read(it.path()));
        contents.any(|it| it.windows(value.len()).any(|it| it == value.as_bytes()))
    };
    wait_until("it is compacted", || !holds("a aborted") && !holds("b old"));
    producer.write(&node, 0, "a open");
    assert_eq!(node.client().read_committed(0), ["a old", "b new"]);
    producer.end(&node, Commit);
    wait_until("it is compacted again", || !holds("a old"));
    node.client().await_committed(0, &["b new", "a open"]);
}

#[test]
fn markers_reach_every_partition_though_the_coordinator_and_a_leader_die() {
    let mut cluster = cluster(&[&[2, 3, 1], &[3, 1, 2]]);
    reassign(&cluster, "t", 1, &[3]);
    await_replicas(&cluster, "t", 1, &[3]);
    let mut producer = Transactor::start(&cluster[1], "tx", Bumping);
    let mut older = Transactor::start(&cluster[1], "older", Verifying);
    older.add(&cluster[1], &[0]);
    older.write(&cluster[2], 0, "aborted");
    producer.write(&cluster[2], 0, "zero");
    producer.write(&cluster[3], 1, "one");

    cluster[3].kill();
    await_isr(&cluster, &[1, 2]);
    producer.end(&cluster[1], Commit);
    cluster[1].kill();
    cluster.boot(&[3]);
    cluster.await_partition("t", 1, |it| it.leader_id.0 == 3);
    cluster[3].client().await_committed(1, &["one"]);
    older.end(&cluster[cluster.leader("__transaction_state", 0)], Abort);
    cluster[2].client().await_committed(0, &["zero"]);
}

#[test]
fn a_coordinator_older_than_a_partitions_last_marker_cannot_open_a_transaction_there() {
    use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
    let node = node(&[], &[]);
    let producer = Transactor::start(&node, "tx", Verifying);
    producer.add(&node, &[0, 1]);
    let topic = WritableTxnMarkerTopic::default().with_name(name("t"));
    let from_successor = WritableTxnMarker::default()
        .with_producer_id(producer.author.id.0.into())
        .with_coordinator_epoch(1)
        .with_topics(vec![topic.with_partition_indexes(vec![0])]);
    node.client().call(1, &WriteTxnMarkersRequest::default().with_markers(vec![from_successor]));

    let errors = [0, 1].map(|partition| {
        let request = producer.next_write(partition, "late");
        node.client().call(11, &request).responses[0].partition_responses[0].error_code
    });
    assert_eq!(errors, [NotEnoughReplicas.code(), 0]);
}

#[test]
fn truncation_takes_a_marker_back_and_the_transaction_is_open_again() {
    let mut cluster = cluster(&[&[2, 3, 1]]);
    let mut producer = Transactor::start(&cluster[1], "tx", Verifying);
    producer.add(&cluster[1], &[0]);
    producer.write(&cluster[2], 0, "kept");
    [1, 3].into_iter().for_each(|id| cluster[id].freeze());
    // A fetch that waits at the leader carries this away, and so not the marker.
    write_to_leader_only(&cluster[2], batch(&["plain"]));
    let topic = write_txn_markers_request::WritableTxnMarkerTopic::default().with_name(name("t"));
    let abort = write_txn_markers_request::WritableTxnMarker::default()
        .with_producer_id(producer.author.id.0.into())
        .with_topics(vec![topic.with_partition_indexes(vec![0])]);
    let mut admin = cluster[2].client();
    admin.send(1, &WriteTxnMarkersRequest::default().with_markers(vec![abort]));
    wait_until("the leader has the marker", || open_from(&cluster[2]) == -1);
    cluster[2].kill();
    [1, 3].into_iter().for_each(|id| cluster[id].thaw());
    let leader = cluster.leader("t", 0);
    producer.write(&cluster[leader], 0, "more");

    cluster.boot(&[2]);
    await_isr(&cluster, ALL);
    assert_eq!(open_from(&cluster[2]), 0);
    producer.end(&cluster[cluster.leader("__transaction_state", 0)], Commit);
    wait_until("the follower has the marker", || open_from(&cluster[2]) == -1);
    let request = fetch_request("t", &[(0, 0)]).with_isolation_level(1);
    let fetch = || cluster[2].client().call(FETCH, &request).responses[0].partitions.remove(0);
    wait_until("the follower serves the records", || fetch().last_stable_offset > 0);
    assert_eq!(fetch().aborted_transactions, Some(Vec::new()));
}

/// Where the only producer's transaction begins in this node's replica of partition 0, or -1.
fn open_from(node: &Node) -> i64 {
    let topic = describe_producers_request::TopicRequest::default().with_name(name("t"));
    let request = DescribeProducersRequest::default()
        .with_topics(vec![topic.with_partition_indexes(vec![0])]);
    node.client().call(0, &request).topics[0].partitions[0].active_producers[0]
        .current_txn_start_offset
}

#[test]
fn an_open_transaction_survives_the_reassignment_of_its_partition_and_its_coordinator() {
    let cluster = cluster(&[&[1]]);
    let mut producer = Transactor::start(&cluster[1], "tx", Bumping);
    producer.run(&cluster[1], &["aborted"], Abort);
    producer.write(&cluster[1], 0, "before");
    for topic in ["t", "__transaction_state"] {
        reassign(&cluster, topic, 0, &[3, 2]);
        await_replicas(&cluster, topic, 0, &[3, 2]);
    }
    let leader = &cluster[cluster.leader("t", 0)];
    producer.write(leader, 0, "after");
    assert_eq!((leader.client().last_stable(0), leader.client().read_committed(0)), (2, vec![]));
    producer.end(&cluster[cluster.leader("__transaction_state", 0)], Commit);
    leader.client().await_committed(0, &["before", "after"]);
}
