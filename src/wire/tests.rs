use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, EpochEndOffset, FetchableTopicResponse, PartitionData,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, Message};

use super::*;
use crate::io::FileRange;
use crate::types::{LeaderEpoch, NodeId, Offset, Position, TopicId};

fn versions<M: Message>() -> std::ops::RangeInclusive<i16> {
    M::VERSIONS.min..=M::VERSIONS.max
}

fn encoded(message: &impl Encodable, version: i16) -> Bytes {
    let mut bytes = Vec::new();
    message.encode(&mut bytes, version).unwrap();
    bytes.into()
}

fn decodes_as_unguarded<T: Encodable + Decodable + Message + PartialEq>(message: &T) {
    for version in versions::<T>() {
        let mut bytes = encoded(message, version);
        let expected = T::decode(&mut bytes.clone(), version).unwrap();
        assert!(decode::<T>(&mut bytes, version).unwrap() == expected, "version {version}");
        assert!(bytes.is_empty());
    }
}

#[test]
fn large_values_and_long_records_pass_the_guard_unchanged() {
    let partition =
        FetchPartition::default().with_partition(i32::MAX).with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_partitions(vec![partition; 100_000]);
    decodes_as_unguarded(
        &FetchRequest::default().with_max_bytes(50 << 20).with_topics(vec![topic]),
    );

    for (length, timeout_ms) in
        [(1, 30_000), (40_000, i32::MAX), (3 << 20, 30_000), (3 << 20, 1 << 30)]
    {
        let data = PartitionProduceData::default().with_records(Some(vec![0xff; length].into()));
        let topic = TopicProduceData::default().with_partition_data(vec![data; 2]);
        let request = ProduceRequest::default().with_timeout_ms(timeout_ms);
        decodes_as_unguarded(&request.with_topic_data(vec![topic]));
    }
}

#[test]
fn a_declared_array_length_reserves_nothing_like_it() {
    let huge =
        [(1, &b"\x7f\xff\xff\xff"[..]), (9, b"\xff\xff\xff\xff\x0f"), (9, b"\xff\xff\xff\xff\xff")];
    for (version, length) in huge {
        for padding in [0, 3, 100_000, 4 << 20] {
            let mut bytes = Bytes::from([length, &vec![0; padding]].concat());
            assert!(decode::<MetadataRequest>(&mut bytes, version).is_err());
        }
    }
}

#[test]
fn a_message_of_too_many_fields_is_refused() {
    let count = guard::READS_MAX;
    let mut bytes = Bytes::from([&(count as u32).to_be_bytes()[..], &vec![0; 2 * count]].concat());
    assert!(matches!(decode::<MetadataRequest>(&mut bytes, 1), Err(WireError::TooManyFields)));
}

#[test]
fn a_frame_shorter_than_a_header_is_an_error() {
    (0..8).for_each(|length| assert!(Preamble::peek(&vec![0; length]).is_err()));
}

fn flattened(response: Response) -> Vec<u8> {
    let mut bytes = response.memory;
    for (at, range) in response.files.into_iter().rev() {
        let mut contents = vec![0; range.length];
        range.file.read_exact_at(&mut contents, range.start.0).unwrap();
        bytes.splice(at..at, contents);
    }
    bytes
}

#[test]
fn fetch_replies_match_the_librarys_byte_for_byte() {
    let contents: Vec<u8> = (0..20_000).map(|n| n as u8).collect();
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&contents).unwrap();
    let file = Arc::new(file);

    for version in versions::<FetchResponse>() {
        let mut ours =
            FetchReply { session_id: if version >= 7 { 9 } else { 0 }, ..Default::default() };
        let mut theirs = FetchResponse::default().with_session_id(ours.session_id);
        for (number, name) in [(1, "one"), (2, "two")] {
            let id = uuid::Uuid::from_u128(number);
            let topic =
                if version >= 13 { TopicKey::Id(TopicId(id)) } else { TopicKey::Name(name.into()) };
            let mut partitions = Vec::new();
            for (index, length) in [(0, 0), (1, 127), (2, 17_000)] {
                let range = FileRange { file: Arc::clone(&file), start: Position(3), length };
                let diverging = index == 0 && version >= 12;
                let hinted = index < 2 && version >= 16;
                ours.partitions.push(FetchedPartition {
                    topic: topic.clone(),
                    index,
                    error_code: index as i16,
                    high_watermark: Offset(30),
                    last_stable: Offset(20),
                    log_start: Offset(10),
                    diverging: diverging.then_some((LeaderEpoch(4), Offset(5))),
                    current_leader: hinted.then_some((NodeId(2), LeaderEpoch(8))),
                    preferred_replica: (version >= 11).then_some(NodeId(3)),
                    aborted: (index > 0).then(|| vec![(6, Offset(7)); index as usize - 1]),
                    records: (length > 0).then_some(range),
                });
                let aborted =
                    AbortedTransaction::default().with_producer_id(6.into()).with_first_offset(7);
                let epoch = EpochEndOffset::default().with_epoch(4).with_end_offset(5);
                let mut partition = PartitionData::default()
                    .with_partition_index(index)
                    .with_error_code(index as i16)
                    .with_high_watermark(30)
                    .with_last_stable_offset(20)
                    .with_log_start_offset(10)
                    .with_diverging_epoch(if diverging { epoch } else { Default::default() })
                    .with_aborted_transactions(
                        (index > 0).then(|| vec![aborted; index as usize - 1]),
                    )
                    .with_records(Some(contents[3..3 + length].to_vec().into()));
                if hinted {
                    partition.current_leader.leader_id = 2.into();
                    partition.current_leader.leader_epoch = 8;
                }
                if version >= 11 {
                    partition.preferred_read_replica = 3.into();
                }
                partitions.push(partition);
            }
            let heading = FetchableTopicResponse::default().with_topic(TopicName(name.into()));
            theirs.responses.push(heading.with_topic_id(id).with_partitions(partitions));
        }
        if version >= 17 {
            let endpoint = NodeEndpoint::default().with_host("h".repeat(200).into()).with_port(9);
            ours.endpoints = vec![endpoint.clone(), endpoint.with_rack(Some("r".into()))];
            theirs.node_endpoints = ours.endpoints.clone();
        }
        let expected = Response::encode(77, &theirs, version).unwrap().memory;
        let mut twice = ours.encode(77, version).unwrap();
        twice.append(ours.encode(77, version).unwrap());
        assert!(flattened(twice) == expected.repeat(2), "version {version}");
    }
}
