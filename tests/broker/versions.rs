//! What clients rely on when they choose versions.

use bytes::Buf;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Message, Request};
use ringroad::types::Codec;

use crate::harness::*;

fn advertised(client: &mut Client, key: i16) -> std::ops::RangeInclusive<i16> {
    let reply = client.call(0, &ApiVersionsRequest::default());
    let api = reply.api_keys.iter().find(|api| api.api_key == key).unwrap();
    api.min_version..=api.max_version
}

#[test]
fn a_too_new_api_versions_gets_error_35_in_the_v0_layout_and_the_connection_stays_open() {
    let node = Node::start(&[]);
    let mut client = node.client();
    client.send_frame(b"\x00\x12\x00\x63\x00\x00\x00\x07 a header of the future");
    let mut frame = client.receive_frame().unwrap();
    assert_eq!(frame.get_i32(), 7);
    let reply = ApiVersionsResponse::decode(&mut frame, 0).unwrap();
    assert!(frame.is_empty());
    assert_eq!((reply.error_code, reply.api_keys[0].api_key), (35, 18));
    assert_eq!(advertised(&mut client, 18), 0..=reply.api_keys[0].max_version);
}

#[test]
fn produce_is_advertised_from_v0_and_refused_below_v3() {
    let node = Node::start(&[]);
    assert_eq!(advertised(&mut node.client(), ProduceRequest::KEY), 0..=13);
    for version in 0..3 {
        let mut client = node.client();
        client.send_frame(&[0, 0, 0, version, 0, 0, 0, 1, 255, 255, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(client.receive_frame(), None);
    }
}

#[test]
fn every_advertised_api_answers_at_every_version_that_the_codec_knows() {
    fn check<R: Request + Default>(client: &mut Client) -> i16 {
        let versions = advertised(client, R::KEY);
        assert!(versions.contains(&R::VERSIONS.min) && *versions.end() == R::VERSIONS.max);
        for version in R::VERSIONS.min..=R::VERSIONS.max {
            client.call(version, &R::default());
        }
        R::KEY
    }
    let node = Node::start(&[]);
    let client = &mut node.client();
    let mut checked = vec![
        // Its default has acks=0, and so no reply. The next test covers it.
        ProduceRequest::KEY,
        check::<FetchRequest>(client),
        check::<ringroad::wire::own::load::DescribeLoadRequest>(client),
        check::<ringroad::wire::own::mirror::MirrorAppendRequest>(client),
        check::<ringroad::wire::own::layout::DescribeLayoutRequest>(client),
        check::<ringroad::wire::own::layout::MoveReplicasRequest>(client),
        check::<ringroad::wire::own::layout::CordonBrokerRequest>(client),
        check::<ListOffsetsRequest>(client),
        check::<MetadataRequest>(client),
        check::<ApiVersionsRequest>(client),
        check::<CreateTopicsRequest>(client),
        check::<DescribeAclsRequest>(client),
        check::<CreateAclsRequest>(client),
        check::<DeleteAclsRequest>(client),
        check::<SaslHandshakeRequest>(client),
        check::<SaslAuthenticateRequest>(client),
        check::<DescribeClientQuotasRequest>(client),
        check::<AlterClientQuotasRequest>(client),
        check::<DeleteTopicsRequest>(client),
        check::<DeleteRecordsRequest>(client),
        check::<InitProducerIdRequest>(client),
        check::<OffsetForLeaderEpochRequest>(client),
        check::<DescribeConfigsRequest>(client),
        check::<AlterConfigsRequest>(client),
        check::<AlterReplicaLogDirsRequest>(client),
        check::<DescribeLogDirsRequest>(client),
        check::<CreatePartitionsRequest>(client),
        check::<IncrementalAlterConfigsRequest>(client),
        check::<DescribeClusterRequest>(client),
        check::<DescribeQuorumRequest>(client),
        check::<AddRaftVoterRequest>(client),
        check::<RemoveRaftVoterRequest>(client),
        check::<ElectLeadersRequest>(client),
        check::<AlterPartitionReassignmentsRequest>(client),
        check::<ListPartitionReassignmentsRequest>(client),
        check::<UnregisterBrokerRequest>(client),
        check::<DescribeTopicPartitionsRequest>(client),
        check::<DescribeUserScramCredentialsRequest>(client),
        check::<AlterUserScramCredentialsRequest>(client),
        check::<FindCoordinatorRequest>(client),
        check::<JoinGroupRequest>(client),
        check::<SyncGroupRequest>(client),
        check::<HeartbeatRequest>(client),
        check::<LeaveGroupRequest>(client),
        check::<ConsumerGroupHeartbeatRequest>(client),
        check::<OffsetCommitRequest>(client),
        check::<OffsetFetchRequest>(client),
        check::<OffsetDeleteRequest>(client),
        check::<ListGroupsRequest>(client),
        check::<DescribeGroupsRequest>(client),
        check::<ConsumerGroupDescribeRequest>(client),
        check::<DeleteGroupsRequest>(client),
        check::<AddPartitionsToTxnRequest>(client),
        check::<AddOffsetsToTxnRequest>(client),
        check::<TxnOffsetCommitRequest>(client),
        check::<EndTxnRequest>(client),
        check::<WriteTxnMarkersRequest>(client),
        check::<ListTransactionsRequest>(client),
        check::<DescribeTransactionsRequest>(client),
        check::<DescribeProducersRequest>(client),
    ];
    checked.sort();
    let reply = client.call(0, &ApiVersionsRequest::default());
    assert_eq!(reply.api_keys.iter().map(|api| api.api_key).collect::<Vec<_>>(), checked);
    assert_eq!(*advertised(client, MetadataRequest::KEY).start(), 0);
}

#[test]
fn records_go_in_and_come_out_at_every_version() {
    let node = Node::start(&[]);
    let mut client = node.client();
    let id = client.create_topic("t", 1, &[]);
    let mut expected = Vec::new();
    for version in ProduceRequest::VERSIONS.min..=ProduceRequest::VERSIONS.max {
        let value = format!("v{version}").into_bytes();
        let mut request = produce_request("t", 0, batch_of(&[&value], 1000, Codec::None, None));
        request.topic_data[0].topic_id = id;
        let reply = &client.call(version, &request).responses[0].partition_responses[0];
        assert_eq!((reply.error_code, reply.base_offset), (0, expected.len() as i64));
        expected.push((reply.base_offset, value));

        request.topic_data[0].partition_data[0].records = None;
        let reply = &client.call(version, &request).responses[0].partition_responses[0];
        assert_eq!((reply.error_code, reply.base_offset), (87, -1));
    }
    for version in FetchRequest::VERSIONS.min..=FetchRequest::VERSIONS.max {
        let mut request = fetch_request("t", &[(0, 0), (1, 0)]);
        request.topics[0].topic_id = id;
        let partitions = &client.call(version, &request).responses[0].partitions;
        assert_eq!(values_in(partitions[0].records.as_ref().unwrap()), expected);
        assert_eq!(partitions[1].error_code, 3);
    }
    for version in ListOffsetsRequest::VERSIONS.min..=ListOffsetsRequest::VERSIONS.max {
        let found = &client.call(version, &list_offsets_request("t", 0, 5)).topics[0].partitions[0];
        assert_eq!((found.error_code, found.offset, found.timestamp), (0, 0, 1000));
    }
}
