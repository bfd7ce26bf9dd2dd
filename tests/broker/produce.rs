//! What producers rely on.

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::*;
use ringroad::record::{self, Batch, BatchBuilder, BatchHeader, HEADER_BYTES, ProducerStamp};
use ringroad::types::{Codec, ProducerId, Timestamp, TimestampType};

use crate::harness::*;

fn edited(bytes: Bytes, edit: impl FnOnce(&mut BatchHeader)) -> Bytes {
    let header = record::single_batch(&bytes).unwrap().header;
    let mut batch = Batch { header, body: bytes.slice(HEADER_BYTES..) };
    edit(&mut batch.header);
    batch.reseal();
    batch.to_bytes()
}

fn with_byte(bytes: Bytes, at: usize, byte: u8) -> Bytes {
    let mut bytes = bytes.to_vec();
    bytes[at] = byte;
    bytes.into()
}

#[track_caller]
fn assert_refused(client: &mut Client, topic: &str, records: Bytes, error: ResponseError) {
    let end = client.list_offset(topic, 0, -1).offset;
    let reply = client.try_produce(topic, 0, records);
    assert_eq!(
        (ResponseError::try_from_code(reply.error_code), reply.base_offset),
        (Some(error), -1)
    );
    assert_eq!(client.list_offset(topic, 0, -1).offset, end, "something was stored");
}

#[test]
fn bad_batches_get_kafkas_codes_and_store_nothing() {
    let node = Node::start(&[]);
    let client = &mut node.client();
    client.create_topic("t", 1, &[("max.message.bytes", "1000")]);
    let good = || batch(&["a", "b"]);
    let cases = [
        (with_byte(good(), 16, 0), InvalidRecord),
        (with_byte(good(), 16, 1), InvalidRecord),
        (with_byte(good(), 16, 3), CorruptMessage),
        (with_byte(good(), HEADER_BYTES + 6, b'z'), CorruptMessage),
        (good().slice(..HEADER_BYTES + 3), InvalidRecord),
        (good().repeat(2).into(), InvalidRecord),
        (Bytes::new(), InvalidRecord),
        (edited(good(), |header| header.record_count = 3), InvalidRecord),
        (edited(good(), |header| header.attributes |= 1), InvalidRecord),
        (edited(good(), |header| header.attributes |= 0x20), InvalidRecord),
        (edited(good(), |header| header.attributes |= 0x10), TransactionalIdAuthorizationFailed),
        (batch(&[[0; 931]]), MessageTooLarge),
    ];
    cases.into_iter().for_each(|(records, error)| assert_refused(client, "t", records, error));
    assert_eq!(batch(&[[0; 930]]).len(), 1000);
    assert_eq!(client.produce("t", 0, batch(&[[0; 930]])), 0);
}

#[test]
fn a_topics_rules_on_keys_and_timestamps_are_enforced() {
    let node = Node::start(&[]);
    let client = &mut node.client();
    client.create_topic("compacted", 1, &[("cleanup.policy", "compact")]);
    assert_refused(client, "compacted", batch(&["no key"]), InvalidRecord);
    let mut tombstone = BatchBuilder::new();
    tombstone.push(Timestamp(now_ms()), Some(b"key"), None, &[]);
    client.produce("compacted", 0, tombstone.finish(Codec::None.into(), None));

    let hour = 3_600_000;
    client.create_topic("bounded", 1, &[("message.timestamp.before.max.ms", "7200000")]);
    let at = |shift_ms: i64| batch_of(&["v"], now_ms() + shift_ms, Codec::Lz4, None);
    assert_refused(client, "bounded", at(-3 * hour), InvalidTimestamp);
    assert_refused(client, "bounded", at(2 * hour), InvalidTimestamp);
    client.produce("bounded", 0, at(-hour));
    client.produce("bounded", 0, at(hour / 2));
}

#[test]
fn log_append_time_replaces_the_producers() {
    let node = Node::start(&[]);
    let mut client = node.client();
    client.create_topic("t", 1, &[("message.timestamp.type", "LogAppendTime")]);
    let before = now_ms();
    let stamped =
        client.try_produce("t", 0, batch_of(&["v"], 5, Codec::Zstd, None)).log_append_time_ms;
    assert!((before..=now_ms()).contains(&stamped));
    let records = client.fetch("t", 0, 0).records.unwrap();
    let header = record::single_batch(&records).unwrap().header;
    assert_eq!(
        (header.timestamp_type(), header.max_timestamp.0),
        (TimestampType::LogAppendTime, stamped)
    );
    assert_eq!(values_in(&records), [(0, b"v".to_vec())]);
    assert_eq!(client.list_offset("t", 0, 6).timestamp, stamped);
}

#[test]
fn acks_0_is_never_answered_and_an_error_closes_the_connection() {
    let node = Node::start(&[]);
    let mut client = node.client();
    client.create_topic("t", 1, &[]);
    client.send(PRODUCE, &produce_request("t", 0, batch(&["quiet"])).with_acks(0));
    // The harness fails on any reply but the one that it asked for.
    assert_eq!(client.read_all("t", 0), [b"quiet"]);
    client.send(PRODUCE, &produce_request("t", 9, batch(&["lost"])).with_acks(0));
    assert_eq!(client.receive_frame(), None);
}

#[test]
fn a_repeat_of_the_last_five_batches_gets_its_first_offset_also_after_restarts() {
    let mut node = Node::start(&[]);
    node.client().create_topic("t", 1, &[("internal.segment.bytes", "200")]);
    let id = node.client().call(4, &InitProducerIdRequest::default().with_transactional_id(None));
    // An unknown producer may start at any sequence.
    let nth = |n: i32| {
        let stamp =
            ProducerStamp { id: ProducerId(id.producer_id.0), epoch: 0, base_sequence: 40 + 2 * n };
        batch_of(&["a", "b"], now_ms(), Codec::None, Some(stamp))
    };
    let restarts: [fn(&mut Node); 3] = [
        |_| {},
        Node::kill_and_restart,
        |node| {
            assert!(node.stop().success());
            node.boot();
        },
    ];
    for (round, restart) in (0..).zip(restarts) {
        let sent = 6 * round..6 * round + 6;
        sent.clone()
            .for_each(|n| assert_eq!(node.client().produce("t", 0, nth(n)), 2 * i64::from(n)));
        restart(&mut node);
        let client = &mut node.client();
        sent.clone()
            .skip(1)
            .for_each(|n| assert_eq!(client.produce("t", 0, nth(n)), 2 * i64::from(n)));
        assert_refused(client, "t", nth(sent.start), OutOfOrderSequenceNumber);
        assert_refused(client, "t", nth(sent.end + 1), OutOfOrderSequenceNumber);
    }
    assert_eq!(node.client().read_all("t", 0).len(), 36);
}

#[test]
fn pipelined_requests_of_any_size_are_stored_and_answered_in_order() {
    let node = Node::start(&["message.max.bytes=9000000"]);
    let mut client = node.client();
    client.create_topic("t", 2, &[]);
    let mut random = fastrand::Rng::with_seed(1);
    let (mut sent, mut expected) = (Vec::new(), [Vec::new(), Vec::new()]);
    for n in 0..600 {
        let size = if n % 150 == 7 { 3 << 20 } else { random.usize(..1 << (n % 18)) };
        let (partition, value) = (random.usize(..2), vec![n as u8; size]);
        // The largest of these are decompressed off the core, and must keep their place.
        let records = batch_of(&[&value], now_ms(), [Codec::None, Codec::Zstd][n / 150 % 2], None);
        let id = client.send(PRODUCE, &produce_request("t", partition as i32, records));
        sent.push((id, expected[partition].len() as i64));
        expected[partition].push(value);
    }
    let end = client.send(LIST_OFFSETS, &list_offsets_request("t", 1, -1));
    for (id, offset) in sent {
        let reply = client.receive::<ProduceRequest>(PRODUCE, id);
        assert_eq!(reply.responses[0].partition_responses[0].base_offset, offset);
    }
    let end =
        client.receive::<ListOffsetsRequest>(LIST_OFFSETS, end).topics[0].partitions[0].offset;
    assert_eq!(end, expected[1].len() as i64);
    assert!([client.read_all("t", 0), client.read_all("t", 1)] == expected);
}

#[test]
fn a_produce_sent_straight_after_its_create_topics_finds_the_topic() {
    let node = Node::start(&[]);
    let mut client = node.client();
    let topic = create_topics_request::CreatableTopic::default().with_name(name("t"));
    let topic = topic.with_num_partitions(4).with_replication_factor(-1);
    let created = client.send(7, &CreateTopicsRequest::default().with_topics(vec![topic]));
    let produced = client.send(PRODUCE, &produce_request("t", 3, batch(&["v"])));
    client.receive::<CreateTopicsRequest>(7, created);
    let reply = client.receive::<ProduceRequest>(PRODUCE, produced);
    assert_eq!(reply.responses[0].partition_responses[0].error_code, 0);
    let early = client.try_produce("not-yet", 0, batch(&["v"]));
    assert!(ResponseError::try_from_code(early.error_code).unwrap().is_retriable());
}

#[test]
fn decompression_is_bounded() {
    let node = Node::start(&["ringroad.batch.decompressed.max.bytes=8388608"]);
    let client = &mut node.client();
    client.create_topic("t", 1, &[]);
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let bomb = batch_of(&[vec![0; 9 << 20]], now_ms(), codec, None);
        assert!(bomb.len() < 1 << 20);
        assert_refused(client, "t", bomb, MessageTooLarge);
    }
}
