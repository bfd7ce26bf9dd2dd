//! Offsets by time and by epoch, and how a log's start moves.

use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;
use ringroad::types::Codec;

use crate::harness::*;

fn delete_before(client: &mut Client, version: i16, offset: i64) -> (i16, i64) {
    let partition = DeleteRecordsPartition::default().with_offset(offset);
    let topic = DeleteRecordsTopic::default().with_name(name("t")).with_partitions(vec![partition]);
    let reply = client.call(version, &DeleteRecordsRequest::default().with_topics(vec![topic]));
    (reply.topics[0].partitions[0].error_code, reply.topics[0].partitions[0].low_watermark)
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it() {
    let node = Node::start(&[]);
    let mut client = node.client();
    client.create_topic("t", 1, &[("internal.segment.bytes", "200")]);
    for (time, codec) in [10, 30, 20, 50, 40].into_iter().zip(Codec::ALL) {
        client.produce("t", 0, batch_of(&["a", "b"], time, codec, None));
    }
    let expected = [
        (0, 0, 10),
        (11, 2, 30),
        (31, 6, 50),
        (51, -1, -1),
        (-1, 10, -1),
        (-2, 0, -1),
        (-3, 6, 50),
    ];
    for (asked, offset, time) in expected {
        let found = client.list_offset("t", 0, asked);
        assert_eq!((found.error_code, found.offset, found.timestamp), (0, offset, time), "{asked}");
    }
}

#[test]
fn retention_runs_on_record_time_and_offsets_go_on_after_it() {
    let mut node = Node::start(&["log.retention.check.interval.ms=10"]);
    let mut client = node.client();
    for topic in ["old", "fresh"] {
        client.create_topic(topic, 1, &[("retention.ms", "3600000")]);
    }
    client.produce("fresh", 0, batch(&["kept"]));
    client.produce("old", 0, batch_of(&["a", "b"], now_ms() - 7_200_000, Codec::None, None));
    let first = node.data().join("old-0/00000000000000000000.log");
    wait_until("the old segment is gone", || !first.exists());
    node.kill_and_restart();
    let mut client = node.client();
    assert_eq!(client.fetch("old", 0, 0).error_code, 1);
    assert_eq!(client.produce("old", 0, batch(&["c"])), 2);
    assert_eq!(client.read_all("fresh", 0), [b"kept"]);
}

#[test]
fn retention_by_size_keeps_at_least_that_much() {
    let node = Node::start(&["log.retention.check.interval.ms=10"]);
    let mut client = node.client();
    client.create_topic("t", 1, &[("internal.segment.bytes", "1100"), ("retention.bytes", "3000")]);
    (0..10).for_each(|n| assert_eq!(client.produce("t", 0, batch(&[[n as u8; 1000]])), n));
    wait_until("the log is trimmed", || client.list_offset("t", 0, -2).offset >= 7);
    assert_eq!(client.read_all("t", 0), [7, 8, 9].map(|n| [n; 1000]));
}

#[test]
fn deleted_records_stay_deleted_after_kill_9() {
    let mut node = Node::start(&[]);
    node.client().create_topic("t", 1, &[]);
    node.client().produce("t", 0, batch(&["a", "b", "c", "d"]));
    for version in 0..=2 {
        let start = i64::from(version) + 1;
        assert_eq!(delete_before(&mut node.client(), version, start), (0, start));
        node.kill_and_restart();
        assert_eq!(node.client().list_offset("t", 0, -2).offset, start);
    }
    let client = &mut node.client();
    assert_eq!(client.fetch("t", 0, 2).error_code, 1);
    assert_eq!(client.read_all("t", 0), [b"d"]);
    assert_eq!(delete_before(client, 2, 1), (0, 3));
    assert_eq!(delete_before(client, 2, 5), (1, -1));
    assert_eq!(delete_before(client, 2, -1), (0, 4));
    assert_eq!(client.produce("t", 0, batch(&["e"])), 4);
}

#[test]
fn each_start_is_a_new_leader_epoch_whose_end_can_be_asked_for() {
    let mut node = Node::start(&[]);
    node.client().create_topic("t", 1, &[]);
    let mut epochs = Vec::new();
    for count in [2, 0, 3] {
        node.kill_and_restart();
        epochs.push(node.client().list_offset("t", 0, -1).leader_epoch);
        (0..count).for_each(|_| drop(node.client().try_produce("t", 0, batch(&["v"]))));
    }
    let [first, empty, current] = epochs[..] else { unreachable!() };
    assert!(first < empty && empty < current);
    for version in 2..=4 {
        let end_of = |asked: i32, claimed: i32| {
            let partition = OffsetForLeaderPartition::default().with_leader_epoch(asked);
            let partitions = vec![partition.with_current_leader_epoch(claimed)];
            let topic =
                OffsetForLeaderTopic::default().with_topic(name("t")).with_partitions(partitions);
            let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
            let end = node.client().call(version, &request).topics.remove(0).partitions.remove(0);
            (end.error_code, end.leader_epoch, end.end_offset)
        };
        assert_eq!(end_of(current, current), (0, current, 5));
        assert_eq!(end_of(first, -1), (0, first, 2));
        assert_eq!(end_of(empty, -1), (0, first, 2));
        assert_eq!(end_of(current + 1, -1), (0, -1, -1));
        assert_eq!(end_of(first, current - 1), (74, -1, -1));
        assert_eq!(end_of(first, current + 1), (75, -1, -1));
    }
    let mut request = fetch_request("t", &[(0, 4)]);
    request.topics[0].partitions[0].last_fetched_epoch = first;
    let diverging =
        node.client().call(FETCH, &request).responses[0].partitions[0].diverging_epoch.clone();
    assert_eq!((diverging.epoch, diverging.end_offset), (first, 2));
}
