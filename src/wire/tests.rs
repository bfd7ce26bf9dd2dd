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
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message};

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

/// Two topics with partitions, one without, and tagged fields that no version knows.
fn produce_frame(version: i16) -> Bytes {
    let tags = || (version >= 9).then(|| (40, Bytes::from(vec![1; 200]))).into_iter().collect();
    let data = |index, length: Option<usize>| {
        let data = PartitionProduceData::default().with_index(index);
        data.with_records(length.map(|it| vec![7; it].into())).with_unknown_tagged_fields(tags())
    };
    let topic = |number, name: &'static str, partitions| {
        let topic = TopicProduceData::default().with_name(TopicName(name.into()));
        let topic = topic.with_topic_id(uuid::Uuid::from_u128(number));
        topic.with_partition_data(partitions).with_unknown_tagged_fields(tags())
    };
    let request = ProduceRequest::default()
        .with_transactional_id((version % 2 == 0).then(|| TransactionalId("é".into())))
        .with_acks(-1)
        .with_timeout_ms(i32::MAX)
        .with_topic_data(vec![
            topic(1, "one", vec![data(0, Some(130)), data(-5, None)]),
            topic(2, "", vec![]),
            topic(3, "three", vec![data(9, Some(0))]),
        ]);
    let header = RequestHeader::default().with_client_id(Some("me".into()));
    let header = header.with_unknown_tagged_fields(tags());
    [encoded(&header, ProduceRequest::header_version(version)), encoded(&request, version)]
        .concat()
        .into()
}

#[test]
fn produce_requests_read_as_the_library_reads_them_even_when_damaged() {
    let ours = |frame: &Bytes, version| {
        let it = Produce::decode(frame, version).ok()?;
        let partitions = it.partitions.into_iter().map(|it| (it.topic, it.index, it.records));
        Some((it.transactional_id, it.acks, it.timeout_ms, partitions.collect::<Vec<_>>()))
    };
    let theirs = |frame: &Bytes, version| {
        let it: ProduceRequest = decode_request(frame.clone(), version).ok()?;
        let partitions = it.topic_data.into_iter().flat_map(|topic| {
            let key = match version {
                13.. => TopicKey::Id(TopicId(topic.topic_id)),
                _ => TopicKey::Name(topic.name.0),
            };
            let data = topic.partition_data.into_iter();
            data.map(move |it| (key.clone(), it.index, it.records.unwrap_or_default()))
        });
        Some((it.transactional_id.map(|id| id.0), it.acks, it.timeout_ms, partitions.collect()))
    };
    for version in versions::<ProduceRequest>() {
        let frame = produce_frame(version);
        assert_eq!(ours(&frame, version).unwrap().3.len(), 3);
        for at in 0..frame.len() {
            assert_eq!(ours(&frame.slice(..at), version), None);
            for byte in [0, 0xff, frame[at], frame[at].wrapping_add(1)] {
                let mut damaged = frame.to_vec();
                damaged[at] = byte;
                let damaged = Bytes::from(damaged);
                // The guard also refuses a tag with a huge number, which Kafka passes over.
                let (ours, theirs) = (ours(&damaged, version), theirs(&damaged, version));
                assert!(ours == theirs || (version >= 9 && theirs.is_none()), "{version}, {at}");
            }
        }
    }
}

#[test]
fn a_produce_of_too_many_partitions_is_refused_before_they_are_read() {
    let frame = b"\0\0\0\x03\0\0\0\0\xff\xff\xff\xff\0\0\0\0\0\0\0\0\0\x01\0\0\0\x06\0\0";
    let refusal = Produce::decode(&Bytes::from_static(frame), 3);
    assert!(matches!(refusal, Err(WireError::TooManyFields)));
}

#[test]
fn produce_replies_match_the_librarys_byte_for_byte() {
    use kafka_protocol::messages::produce_response as library;
    for version in versions::<ProduceResponse>() {
        let mut ours = Produce::decode(&produce_frame(version), version).unwrap().partitions;
        let mut replies = ours.iter().map(|it| {
            let reply = library::PartitionProduceResponse::default();
            reply.with_index(it.index).with_base_offset(-1)
        });
        let [mut stored, mut refused, mut moved] = [(); 3].map(|()| replies.next().unwrap());
        (ours[0].base_offset.0, ours[0].append_time.0, ours[0].log_start.0) = (1, 2, 3);
        (stored.base_offset, stored.log_append_time_ms, stored.log_start_offset) = (1, 2, 3);

        let (message, records) = ("m".repeat(300), vec![(4, "why".to_owned())]);
        let fault = library::BatchIndexAndErrorMessage::default().with_batch_index(4);
        refused.record_errors = vec![fault.with_batch_index_error_message(Some("why".into()))];
        (refused.error_code, refused.error_message) = (87, Some(message.clone().into()));
        ours[1].error_code = 87;
        ours[1].explanation = Some(Box::new(Explanation { message, records }));

        let (mut theirs, mut endpoints) = (ProduceResponse::default(), Vec::new());
        if version >= 10 {
            ours[2].current_leader = Some((NodeId(2), LeaderEpoch(8)));
            (moved.current_leader.leader_id, moved.current_leader.leader_epoch) = (2.into(), 8);
            endpoints.push(NodeEndpoint::default().with_host("h".into()).with_port(9));
            let endpoint = library::NodeEndpoint::default().with_host("h".into()).with_port(9);
            theirs.node_endpoints.push(endpoint);
        }
        for (number, name, replies) in
            [(1, "one", vec![stored, refused]), (3, "three", vec![moved])]
        {
            let heading =
                library::TopicProduceResponse::default().with_name(TopicName(name.into()));
            let heading = heading.with_topic_id(uuid::Uuid::from_u128(number));
            theirs.responses.push(heading.with_partition_responses(replies));
        }
        let ours = encode_produce_reply(77, &ours, &endpoints, 0, version).unwrap();
        assert_eq!(
            ours.memory,
            Response::encode(77, &theirs, version).unwrap().memory,
            "{version}"
        );
    }
}
