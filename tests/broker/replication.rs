//! Followers, the ISR and the high watermark, on real nodes.

use std::fs;

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::*;
use ringroad::record::ProducerStamp;
use ringroad::types::{Codec, ProducerId};

use crate::harness::*;

pub const ALL: &[i32] = &[1, 2, 3];

/// Brokers 1 to 3, stopped, and a controller apart. It fences a dead broker, but no frozen one.
pub fn brokers(settings: &[&str]) -> Cluster {
    let own = ["broker.session.timeout.ms=600000", "min.insync.replicas=2"];
    Cluster::with_roles(&["broker", "broker", "broker", "controller"], &[&own, settings].concat())
}

/// With a topic "t" of one partition on 1, 2 and 3, which holds the record "first".
pub fn running(mut cluster: Cluster) -> Cluster {
    cluster.boot_all();
    cluster.create_topic("t", &[ALL], &[]);
    cluster[1].client().produce("t", 0, numbered(0, "first"));
    cluster
}

pub fn numbered(sequence: i32, value: &str) -> Bytes {
    let stamp = ProducerStamp { id: ProducerId(7), epoch: 0, base_sequence: sequence };
    batch_of(&[value], now_ms(), Codec::None, Some(stamp))
}

pub fn send(node: &Node, request: ProduceRequest) -> PartitionProduceResponse {
    node.client().call(PRODUCE, &request).responses[0].partition_responses.remove(0)
}

pub fn write_to_leader_only(node: &Node, records: Bytes) {
    assert_eq!(send(node, produce_request("t", 0, records).with_acks(1)).error_code, 0);
}

#[track_caller]
pub fn await_isr(cluster: &Cluster, expected: &[i32]) {
    cluster.await_partition("t", 0, |it| sorted_ids(&it.isr_nodes) == expected);
}

/// A partition's segments, end to end. One that goes meanwhile counts as empty.
pub fn stored(node: &Node, partition: i32) -> Vec<u8> {
    let entries = fs::read_dir(node.data().join(format!("t-{partition}"))).into_iter().flatten();
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    paths.sort();
    paths.iter().flat_map(|path| fs::read(path).unwrap_or_default()).collect()
}

pub fn elect(cluster: &Cluster, election_type: i8) {
    let request = ElectLeadersRequest::default().with_topic_partitions(None);
    let reply = cluster.client().call(2, &request.with_election_type(election_type));
    assert_eq!(reply.replica_election_results[0].partition_result[0].error_code, 0);
}

#[test]
fn every_replica_holds_the_same_bytes_once_a_write_is_acknowledged() {
    let mut cluster = brokers(&["ringroad.cores=2"]);
    cluster.boot_all();
    let replicas: Vec<&[i32]> = [ALL, &[2, 3, 1], &[3, 1, 2]].repeat(3);
    cluster.create_topic("t", &replicas, &[("internal.segment.bytes", "1500000")]);
    for (partition, replicas) in (0..).zip(replicas) {
        let mut client = cluster[replicas[0]].client();
        for (codec, size) in Codec::ALL.into_iter().zip([900_000, 10, 5_000, 700_000, 1]) {
            let value: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(size).collect();
            client.produce("t", partition, batch_of(&[value], now_ms(), codec, None));
        }
        let leaders = stored(&cluster[replicas[0]], partition);
        assert!(leaders.len() > 1_600_000);
        assert!(ALL.iter().all(|&id| stored(&cluster[id], partition) == leaders));
    }
}

#[test]
fn a_follower_that_lags_holds_back_the_watermark_and_acks_all() {
    let mut cluster = running(brokers(&[]));
    cluster[3].freeze();
    write_to_leader_only(&cluster[1], batch(&["second"]));
    let hasty = produce_request("t", 0, batch(&["third"])).with_timeout_ms(50);
    let reply = send(&cluster[1], hasty);
    assert_eq!((reply.error_code, reply.base_offset), (RequestTimedOut.code(), -1));
    let mut client = cluster[1].client();
    assert_eq!(client.read_all("t", 0), [b"first"]);
    assert_eq!(client.list_offset("t", 0, -1).offset, 1);

    let poll = fetch_request("t", &[(0, 1)]).with_min_bytes(1).with_max_wait_ms(600_000);
    let polling = client.send(FETCH, &poll);
    cluster[3].thaw();
    let reply = client.receive::<FetchRequest>(FETCH, polling);
    assert_eq!(
        values_in(reply.responses[0].partitions[0].records.as_ref().unwrap())[0].1,
        b"second"
    );
}

#[test]
fn the_isr_shrinks_by_lag_time_and_grows_again() {
    let mut cluster = running(brokers(&["replica.lag.time.max.ms=1500"]));
    cluster[3].freeze();
    assert_eq!(cluster[1].client().produce("t", 0, batch(&["second"])), 1);
    await_isr(&cluster, &[1, 2]);

    cluster[2].freeze();
    let errors =
        [(); 2].map(|()| cluster[1].client().try_produce("t", 0, batch(&["x"])).error_code);
    assert_eq!(errors, [NotEnoughReplicasAfterAppend.code(), NotEnoughReplicas.code()]);
    cluster[2].thaw();
    cluster[3].thaw();
    await_isr(&cluster, ALL);
    assert_eq!(cluster[1].client().produce("t", 0, batch(&["fourth"])), 3);
}

#[test]
fn a_new_leader_knows_the_producers_and_the_epochs_and_is_named_by_the_others() {
    let mut cluster = running(brokers(&[]));
    cluster[1].kill();
    assert_eq!(cluster.leader("t", 0), 2);
    let mut client = cluster[2].client();
    assert_eq!(client.produce("t", 0, numbered(0, "first")), 0);
    assert_eq!(client.produce("t", 0, numbered(1, "second")), 1);
    assert_eq!(client.read_all("t", 0), [&b"first"[..], b"second"]);

    let epoch = client.partition("t", 0).unwrap().leader_epoch;
    let asked = offset_for_leader_epoch_request::OffsetForLeaderPartition::default();
    let topic =
        offset_for_leader_epoch_request::OffsetForLeaderTopic::default().with_topic(name("t"));
    let request = OffsetForLeaderEpochRequest::default()
        .with_topics(vec![topic.with_partitions(vec![asked])]);
    let ended = client.call(4, &request).topics[0].partitions.remove(0);
    assert_eq!((ended.leader_epoch, ended.end_offset), (0, 1));

    let mut follower = cluster[3].client();
    let reply = follower.call(PRODUCE, &produce_request("t", 0, batch(&["x"])));
    let refused = &reply.responses[0].partition_responses[0];
    assert_eq!(refused.error_code, NotLeaderOrFollower.code());
    assert_eq!(
        (refused.current_leader.leader_id.0, refused.current_leader.leader_epoch),
        (2, epoch)
    );
    let endpoint = &reply.node_endpoints[0];
    assert_eq!(format!("{}:{}", endpoint.host, endpoint.port), cluster[2].address);

    let mut stale = fetch_request("t", &[(0, 0)]);
    let topics = MetadataRequest::default().with_topics(None);
    stale.topics[0].topic_id = follower.call(12, &topics).topics[0].topic_id;
    stale.topics[0].partitions[0].current_leader_epoch = 0;
    let reply = follower.call(16, &stale);
    let refused = &reply.responses[0].partitions[0];
    assert_eq!(
        (refused.error_code, refused.current_leader.leader_id.0),
        (FencedLeaderEpoch.code(), 2)
    );
    assert_eq!(reply.node_endpoints[0].node_id, 2);
}

#[test]
fn the_four_requests_behind_a_refused_one_are_not_called_out_of_order() {
    let mut cluster = running(brokers(&[]));
    let mut client = cluster[2].client();
    let mut error_for = |n| client.try_produce("t", 0, numbered(n, "x")).error_code;
    assert_eq!(error_for(1), NotLeaderOrFollower.code());
    cluster[1].kill();
    wait_until("it leads", || {
        send(&cluster[2], produce_request("t", 0, numbered(0, "first"))).error_code == 0
    });

    assert_eq!([2, 3, 4, 5].map(&mut error_for), [NotLeaderOrFollower.code(); 4]);
    assert_eq!(error_for(6), OutOfOrderSequenceNumber.code());
    assert_eq!([1, 2].map(error_for), [0, 0]);
}

/// Broker 1, which has been ended, holds a record that the leader, 3, does not.
fn diverged(end: fn(&mut Node)) -> Cluster {
    let mut cluster = running(brokers(&[]));
    for (id, left) in [(2, &[1, 3][..]), (3, &[1])] {
        cluster[id].kill();
        await_isr(&cluster, left);
    }
    write_to_leader_only(&cluster[1], numbered(1, "cut"));
    end(&mut cluster[1]);
    cluster.boot(&[3]);
    assert_eq!(cluster.leader("t", 0), 3);
    write_to_leader_only(&cluster[3], batch(&["other"]));
    cluster
}

#[test]
fn a_follower_that_lacks_room_to_cut_its_log_returns_when_there_is_some() {
    let mut cluster = diverged(|node| assert!(node.stop().success()));
    let draft = cluster[1].data().join("t-0/ringroad.checkpoint.tmp");
    std::os::unix::fs::symlink("/dev/full", &draft).unwrap();
    cluster.boot_all();
    cluster[1].await_log("is offline until there is room");
    fs::remove_file(draft).unwrap();
    await_isr(&cluster, ALL);
    assert_eq!(stored(&cluster[1], 0), stored(&cluster[3], 0));
}

#[test]
fn truncation_rolls_back_producer_state() {
    let mut cluster = diverged(Node::kill);
    cluster.boot_all();
    await_isr(&cluster, ALL);
    elect(&cluster, 0);
    assert_eq!(cluster.leader("t", 0), 1);

    assert_eq!(cluster[1].client().produce("t", 0, numbered(1, "cut")), 2);
    assert_eq!(cluster[1].client().read_all("t", 0), [&b"first"[..], b"other", b"cut"]);
    assert!(ALL.iter().all(|&id| stored(&cluster[id], 0) == stored(&cluster[1], 0)));
}

#[test]
fn a_follower_that_fell_behind_the_logs_start_catches_up() {
    let mut cluster = running(brokers(&[]));
    cluster[3].kill();
    let mut client = cluster[1].client();
    client.produce("t", 0, batch(&["deleted"]));
    client.produce("t", 0, batch(&["deleted", "kept"]));
    let partition = delete_records_request::DeleteRecordsPartition::default().with_offset(3);
    let topic = delete_records_request::DeleteRecordsTopic::default().with_name(name("t"));
    let request =
        DeleteRecordsRequest::default().with_topics(vec![topic.with_partitions(vec![partition])]);
    let deleted = client.call(2, &request.with_timeout_ms(60_000)).topics[0].partitions.remove(0);
    assert_eq!((deleted.error_code, deleted.low_watermark), (0, 3));
    assert_eq!(cluster[2].client().fetch("t", 0, 2).error_code, OffsetOutOfRange.code());

    cluster.boot_all();
    await_isr(&cluster, ALL);
    client.produce("t", 0, batch(&["new"]));
    assert!(cluster[1].stop().success() && cluster[2].stop().success());
    assert_eq!(cluster.leader("t", 0), 3);
    let fetched = cluster[3].client().fetch("t", 0, 3);
    assert_eq!(fetched.log_start_offset, 3);
    assert_eq!(values_in(&fetched.records.unwrap())[1], (3, b"kept".to_vec()));
}

#[test]
fn only_the_leader_says_that_an_offset_is_past_the_end() {
    let cluster = running(brokers(&[]));
    assert_eq!(cluster[1].client().fetch("t", 0, 2).error_code, OffsetOutOfRange.code());
    assert_eq!(cluster[2].client().fetch("t", 0, 2).error_code, NotLeaderOrFollower.code());
    assert_eq!(cluster[2].client().fetch("t", 0, 1).error_code, 0);
}

#[test]
fn librdkafka_reads_from_the_follower_in_its_rack() {
    use rdkafka::consumer::{BaseConsumer, Consumer};
    use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

    let selector =
        "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";
    // Without word of the watermark a follower would wait this long.
    let patient =
        ["replica.fetch.wait.max.ms", "replica.lag.time.max.ms", "replica.socket.timeout.ms"]
            .map(|key| format!("{key}=600000"));
    let mut cluster = brokers(&[selector, &patient[0], &patient[1], &patient[2]]);
    ALL.iter().for_each(|&id| cluster[id].settings.push(format!("broker.rack=rack{id}")));
    let mut cluster = running(cluster);
    for (rack, expected) in [("rack1", -1), ("rack3", 3), ("elsewhere", -1), ("", -1)] {
        let request = fetch_request("t", &[(0, 0)]).with_rack_id(text(rack));
        let fetched = cluster[1].client().call(FETCH, &request).responses[0].partitions.remove(0);
        assert_eq!(fetched.preferred_read_replica, expected);
        assert_eq!(fetched.records.unwrap().is_empty(), expected != -1);
    }

    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap()).set("client.rack", "rack3");
    let consumer: BaseConsumer =
        config.set("group.id", "unused").set("enable.auto.commit", "false").create().unwrap();
    let mut assigned = TopicPartitionList::new();
    assigned.add_partition_offset("t", 0, Offset::Offset(0)).unwrap();
    consumer.assign(&assigned).unwrap();
    let next = || consumer.poll(PATIENCE).unwrap().unwrap().payload().unwrap().to_vec();
    assert_eq!(next(), b"first");
    cluster[1].client().produce("t", 0, batch(&["second"]));
    wait_until("node 3 shows it", || cluster[3].client().fetch("t", 0, 0).high_watermark == 2);
    cluster[1].freeze();
    assert_eq!(next(), b"second");
    cluster[1].thaw();
}

#[test]
fn a_new_topic_does_not_wait_out_the_followers_long_poll() {
    let patient =
        ["replica.fetch.wait.max.ms", "replica.lag.time.max.ms", "replica.socket.timeout.ms"]
            .map(|key| format!("{key}=600000"));
    let cluster = running(brokers(&patient.each_ref().map(String::as_str)));
    cluster.create_topic("new", &[ALL], &[]);
    assert_eq!(cluster[1].client().produce("new", 0, batch(&["x"])), 0);
}
