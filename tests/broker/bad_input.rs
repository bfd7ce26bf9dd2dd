//! Whatever one client sends or fails to read, the node and its other clients go on.

use std::fs;
use std::io::Write;
use std::net::Shutdown;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, Request};
use ringroad::wire::own::layout;

use crate::harness::*;

#[test]
fn a_malformed_frame_closes_its_own_connection_after_the_replies_before_it() {
    let node = Node::start(&["socket.request.max.bytes=100000"]);
    let mut bystander = node.client();
    bystander.create_topic("t", 1, &[]);
    let streams: [&[u8]; 7] = [
        b"\xff\xff\xff\xff",
        b"\x00\x01\x86\xa1",
        b"GET / HTTP/1.1\r\n\r\n",
        b"\0\0\0\0",
        b"\0\0\0\x03\0\x03\0",
        b"\0\0\0\x0a\x03\xe7\0\0\0\0\0\x01\xff\xff",
        b"\0\0\0\x0e\0\x03\0\x01\0\0\0\x01\xff\xff\x7f\xff\xff\xff",
    ];
    for (offset, stream) in (0..).zip(streams) {
        let mut client = node.client();
        let id = client.send(PRODUCE, &produce_request("t", 0, batch(&["before"])));
        client.stream.write_all(stream).unwrap();
        client.receive::<ProduceRequest>(PRODUCE, id);
        assert_eq!(client.receive_frame(), None);
        assert_eq!(bystander.list_offset("t", 0, -1).offset, offset + 1);
    }
}

#[test]
fn a_request_that_arrives_a_byte_at_a_time_before_a_half_close_is_answered() {
    let node = Node::start(&[]);
    let mut client = node.client();
    client.create_topic("t", 1, &[]);
    let frame = client.frame(LIST_OFFSETS, &list_offsets_request("t", 0, -1));
    for byte in [&(frame.len() as u32).to_be_bytes()[..], &frame].concat() {
        client.stream.write_all(&[byte]).unwrap();
    }
    client.stream.shutdown(Shutdown::Write).unwrap();
    assert!(client.receive_frame().is_some());
    assert_eq!(client.receive_frame(), None);
}

#[test]
fn an_idle_node_is_small_and_declared_sizes_take_no_memory() {
    let node = Node::start(&["ringroad.cores=1"]);
    node.client().create_topic("t", 1, &[]);
    assert!(node.kibibytes("RssAnon") < 10 << 10);
    // Reserved memory counts here even if it is never touched.
    let before = node.kibibytes("VmData");
    let boast = |_| {
        let mut client = node.client();
        client.stream.write_all(&[&100_000_000u32.to_be_bytes()[..], &[0; 1000]].concat()).unwrap();
        client
    };
    let _boasters: Vec<Client> = (0..200).map(boast).collect();
    (0..3).for_each(|_| drop(node.client().try_produce("t", 0, batch(&["v"]))));
    assert!(node.kibibytes("VmData") < before + (20 << 10));
}

#[test]
fn clients_that_never_read_hold_back_nobody_else() {
    let mut node = Node::start(&["ringroad.cores=1"]);
    let mut client = node.client();
    client.create_topic("t", 1, &[]);
    (0..8).for_each(|_| drop(client.try_produce("t", 0, batch(&[vec![7; 500_000]]))));
    // More than the ring has workers, with replies that are spliced and replies that are not.
    let stall = |n: usize| {
        let mut stalled = node.client();
        let request = fetch_request("t", &[(0, [0, 7][n % 2])]);
        (0..200).for_each(|_| assert!(stalled.send(FETCH, &request) > 0));
        stalled.stream.peek(&mut [0]).unwrap();
        stalled
    };
    let _stalled: Vec<Client> = (0..40).map(stall).collect();
    client.produce("t", 0, batch(&["last"]));
    assert_eq!(client.read_all("t", 0).len(), 9);
    assert!(node.kibibytes("RssAnon") < 20 << 10);
    assert!(node.stop().success());
}

#[test]
fn connections_that_end_in_any_state_give_their_descriptors_back() {
    let node = Node::start(&[]);
    let mut client = node.client();
    client.create_topic("t", 1, &[]);
    let sockets = || {
        let links = fs::read_dir(node.proc("fd"))
            .unwrap()
            .filter_map(|e| fs::read_link(e.ok()?.path()).ok());
        links.filter(|link| link.to_string_lossy().starts_with("socket")).count()
    };
    let before = sockets();
    for _ in 0..10 {
        node.client().stream.write_all(b"\0\0\x10\0 part of a frame").unwrap();
        let poll = fetch_request("t", &[(0, 0)]).with_min_bytes(1).with_max_wait_ms(i32::MAX);
        node.client().send(FETCH, &poll);
    }
    node.client().call(0, &ApiVersionsRequest::default());
    wait_until("the sockets are closed", || sockets() == before);
}

#[test]
fn idle_and_surplus_connections_are_closed() {
    let node = Node::start(&["connections.max.idle.ms=100"]);
    assert_eq!(node.client().receive_frame(), None);

    let node = Node::start(&["max.connections=1"]);
    let mut first = node.client();
    first.call(0, &ApiVersionsRequest::default());
    assert_eq!(node.client().receive_frame(), None);
    first.call(0, &ApiVersionsRequest::default());
}

/// A request of every advertised API, at each of its versions, with something in its arrays.
fn sample_frames(client: &mut Client) -> Vec<Vec<u8>> {
    macro_rules! naming {
        ($request:ident . $list:ident $(. $inner:ident)?, $field:ident = $value:expr) => {{
            let mut request = $request::default();
            request.$list.push(Default::default());
            request.$list[0].$field = $value;
            $(request.$list[0].$inner.push(Default::default());)?
            request
        }};
    }
    fn add<R: Request>(client: &mut Client, frames: &mut Vec<Vec<u8>>, request: R) {
        frames.extend(
            (R::VERSIONS.min..=R::VERSIONS.max).map(|version| client.frame(version, &request)),
        );
    }
    let (mut frames, t) = (Vec::new(), || name("t"));
    let out = &mut frames;
    add(client, out, produce_request("t", 0, batch(&["a", "b"])));
    add(client, out, fetch_request("t", &[(0, 0), (1, 0)]));
    add(client, out, list_offsets_request("t", 0, 5));
    let topic = metadata_request::MetadataRequestTopic::default().with_name(Some(t()));
    add(client, out, MetadataRequest::default().with_topics(Some(vec![topic])));
    add(client, out, ApiVersionsRequest::default());
    add(client, out, ringroad::wire::own::load::DescribeLoadRequest {});
    let copy = client.create_topic("copy", 1, &[crate::mirror::append::MARKED]);
    add(client, out, crate::mirror::append::request(copy, 0, &[1, 4], 6));
    add(client, out, layout::DescribeLayoutRequest::default());
    add(client, out, layout::CordonBrokerRequest::default());
    let (topic_id, from) = (ringroad::types::TopicId::random(), vec![ringroad::types::NodeId(1)]);
    let change = layout::Move { topic_id, partition: 0, to: from.clone(), from, redirects: false };
    add(client, out, layout::MoveReplicasRequest { moves: vec![change] });
    add(client, out, naming!(CreateTopicsRequest.topics.configs, name = t()));
    add(client, out, naming!(DeleteRecordsRequest.topics.partitions, name = t()));
    add(client, out, DescribeAclsRequest::default());
    add(client, out, naming!(CreateAclsRequest.creations, resource_type = 2));
    add(client, out, naming!(DeleteAclsRequest.filters, operation = 1));
    add(client, out, InitProducerIdRequest::default().with_transactional_id(None));
    add(client, out, naming!(OffsetForLeaderEpochRequest.topics.partitions, topic = t()));
    add(client, out, naming!(DescribeConfigsRequest.resources, resource_type = 2));
    add(client, out, naming!(AlterConfigsRequest.resources.configs, resource_type = 4));
    add(client, out, naming!(IncrementalAlterConfigsRequest.resources.configs, resource_type = 4));
    add(client, out, naming!(AlterReplicaLogDirsRequest.dirs.topics, path = text("/")));
    add(client, out, DescribeLogDirsRequest::default().with_topics(Some(vec![Default::default()])));
    add(client, out, naming!(CreatePartitionsRequest.topics, name = name("none")));
    add(client, out, ElectLeadersRequest::default());
    add(client, out, naming!(AlterPartitionReassignmentsRequest.topics.partitions, name = t()));
    let listed = Some(vec![Default::default()]);
    add(client, out, ListPartitionReassignmentsRequest::default().with_topics(listed));
    add(client, out, UnregisterBrokerRequest::default().with_broker_id(BrokerId(0x5555_5555)));
    add(client, out, DescribeClusterRequest::default());
    let log = name("__cluster_metadata");
    add(client, out, naming!(DescribeQuorumRequest.topics.partitions, topic_name = log));
    add(client, out, naming!(AddRaftVoterRequest.listeners, port = 1));
    add(client, out, RemoveRaftVoterRequest::default());
    add(client, out, naming!(DescribeTopicPartitionsRequest.topics, name = t()));
    let users = Some(vec![Default::default()]);
    add(client, out, DescribeUserScramCredentialsRequest::default().with_users(users));
    add(client, out, naming!(AlterUserScramCredentialsRequest.upsertions, name = text("u")));

    add(client, out, SaslHandshakeRequest::default());
    add(client, out, SaslAuthenticateRequest::default());
    add(client, out, naming!(DescribeClientQuotasRequest.components, entity_type = text("user")));
    let mut quota =
        naming!(AlterClientQuotasRequest.entries.entity, ops = vec![Default::default()]);
    quota.entries[0].entity[0].entity_type = text("user");
    add(client, out, quota);

    let tx = || TransactionalId(text("tx"));
    let init = InitProducerIdRequest::default().with_transaction_timeout_ms(1000);
    add(client, out, init.with_transactional_id(Some(tx())));
    let mut enlist = naming!(AddPartitionsToTxnRequest.v3_and_below_topics.partitions, name = t());
    enlist.v3_and_below_transactional_id = tx();
    out.extend((0..=3).map(|version| client.frame(version, &enlist)));
    let mut enlist =
        naming!(AddPartitionsToTxnRequest.transactions.topics, transactional_id = tx());
    enlist.transactions[0].topics[0].name = t();
    out.extend((4..=5).map(|version| client.frame(version, &enlist)));
    add(client, out, AddOffsetsToTxnRequest::default().with_transactional_id(tx()));
    let commit = naming!(TxnOffsetCommitRequest.topics.partitions, name = t());
    add(client, out, commit.with_transactional_id(tx()));
    add(client, out, EndTxnRequest::default().with_transactional_id(tx()));
    add(client, out, naming!(WriteTxnMarkersRequest.markers.topics, producer_epoch = 1));
    add(client, out, ListTransactionsRequest::default().with_state_filters(vec![text("Empty")]));
    add(client, out, DescribeTransactionsRequest::default().with_transactional_ids(vec![tx()]));
    add(client, out, naming!(DescribeProducersRequest.topics.partition_indexes, name = t()));

    let g = || GroupId(text("g"));
    let join = naming!(JoinGroupRequest.protocols, name = text("range"));
    add(client, out, join.with_group_id(g()).with_protocol_type(text("consumer")));
    add(
        client,
        out,
        naming!(SyncGroupRequest.assignments, member_id = text("m")).with_group_id(g()),
    );
    add(client, out, HeartbeatRequest::default().with_group_id(g()));
    add(client, out, LeaveGroupRequest::default().with_group_id(g()));
    let beat = ConsumerGroupHeartbeatRequest::default()
        .with_member_id(text("m"))
        .with_rebalance_timeout_ms(1)
        .with_subscribed_topic_names(Some(vec![t()]))
        .with_topic_partitions(Some(Vec::new()));
    add(client, out, beat.with_group_id(g()));
    add(client, out, naming!(OffsetCommitRequest.topics.partitions, name = t()).with_group_id(g()));
    add(client, out, naming!(OffsetDeleteRequest.topics.partitions, name = t()).with_group_id(g()));
    add(client, out, OffsetFetchRequest::default());
    add(client, out, FindCoordinatorRequest::default());
    add(client, out, ListGroupsRequest::default());
    add(client, out, DescribeGroupsRequest::default().with_groups(vec![g()]));
    add(client, out, ConsumerGroupDescribeRequest::default().with_group_ids(vec![g()]));
    add(client, out, DeleteGroupsRequest::default().with_groups_names(vec![g()]));
    for version in DeleteTopicsRequest::VERSIONS.min..=DeleteTopicsRequest::VERSIONS.max {
        let request = match version {
            6.. => naming!(DeleteTopicsRequest.topics, name = Some(name("none"))),
            _ => DeleteTopicsRequest::default().with_topic_names(vec![name("none")]),
        };
        frames.push(client.frame(version, &request));
    }
    frames
}

fn mutate(frame: &mut Vec<u8>, random: &mut fastrand::Rng) {
    let extremes: [&[u8]; 6] = [
        b"\x7f\xff\xff\xff",
        b"\xff\xff\xff\xff\x0f",
        b"\x80\0\0\0",
        b"\xff\xff",
        b"\0",
        b"\x7f\xff",
    ];
    // The API and its version stay, so that the mutation reaches that decoder.
    let at = random.usize(4..=frame.len());
    let extreme = random.choice(extremes).unwrap();
    match random.u8(..8) {
        0 => frame.truncate(at),
        1 => drop(frame.splice(at..at, extreme.iter().copied())),
        2..5 => frame.iter_mut().skip(at).zip(extreme).for_each(|(byte, new)| *byte = *new),
        _ => frame.iter_mut().skip(at).take(1).for_each(|byte| *byte = random.u8(..)),
    }
}

/// The binary uses the system allocator, under which a vast reservation aborts the process.
#[test]
fn mutated_requests_of_every_api_are_answered_or_refused() {
    let seed = std::env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut node = Node::start(&[
        "auto.create.topics.enable=false",
        "ringroad.partitions.max=50",
        "offsets.topic.num.partitions=2",
        // Members are gone at once, so that no join waits for an earlier one.
        "group.initial.rebalance.delay.ms=0",
        "group.min.session.timeout.ms=0",
        "group.max.session.timeout.ms=0",
    ]);
    let mut client = node.client();
    client.create_topic("t", 2, &[]);
    assert_eq!(client.call(0, &FindCoordinatorRequest::default()).error_code, 0);
    let frames = sample_frames(&mut client);
    let mut sampled: Vec<i16> =
        frames.iter().map(|frame| i16::from_be_bytes([frame[0], frame[1]])).collect();
    sampled.sort();
    sampled.dedup();
    let advertised = client.call(0, &ApiVersionsRequest::default()).api_keys;
    assert_eq!(sampled, advertised.iter().map(|api| api.api_key).collect::<Vec<_>>());

    let (mut random, mut answered) = (fastrand::Rng::with_seed(seed), 0);
    let rounds = 100 * frames.len();
    for sound in frames.iter().cycle().take(rounds) {
        let mut frame = sound.clone();
        (0..random.u8(1..3)).for_each(|_| mutate(&mut frame, &mut random));
        // The half close ends a produce with acks=0, and cuts a long poll short.
        let mut client = node.client();
        client.send_frame(&frame);
        let _ = client.stream.shutdown(Shutdown::Write);
        answered += usize::from(client.receive_frame().is_some());
    }
    assert!((rounds / 10..rounds * 9 / 10).contains(&answered), "{answered} of {rounds}");
    assert!(node.kibibytes("VmHWM") < 200 << 10);
    assert!(node.stop().success());
}
