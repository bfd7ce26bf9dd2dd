//! A client that others wrote: librdkafka, through the `rdkafka` crate.

use rdkafka::config::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, Headers, Message, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use ringroad::record;
use ringroad::types::Codec;

use crate::harness::*;

const PARTITIONS: usize = 3;
const RECORDS: usize = 3000;

/// Every tenth is null, and a few are large.
fn value(number: usize) -> Option<Vec<u8>> {
    let repeats = if number % 1000 == 1 { 40_000 } else { number % 50 };
    (!number.is_multiple_of(10)).then(|| format!("value {number} ").repeat(repeats).into_bytes())
}

fn settings(node: &Node) -> ClientConfig {
    let mut settings = ClientConfig::new();
    settings.set("bootstrap.servers", &node.address).set("reconnect.backoff.max.ms", "100");
    settings
}

fn send(producer: &BaseProducer, numbers: std::ops::Range<usize>) {
    for number in numbers {
        let (key, value) = (number.to_string(), value(number));
        let headers = OwnedHeaders::new().insert(Header { key: "number", value: Some(&key) });
        let mut record = BaseRecord::to("t").key(&key).partition((number % PARTITIONS) as i32);
        record.payload = value.as_ref();
        producer.send(record.headers(headers)).map_err(|(error, _)| error).unwrap();
    }
}

fn round_trip(codec: Codec) {
    let mut node = Node::start(&["num.partitions=3"]);
    let producer: BaseProducer = settings(&node)
        .set("enable.idempotence", "true")
        .set("compression.type", codec.name())
        .set("batch.num.messages", "50")
        .create()
        .unwrap();
    send(&producer, 0..RECORDS / 3);
    producer.flush(PATIENCE).unwrap();
    send(&producer, RECORDS / 3..RECORDS);
    node.kill_and_restart();
    producer.flush(PATIENCE).unwrap();

    let stored = node.client().fetch("t", 0, 0).records.unwrap();
    assert!(record::batches(&stored).any(|batch| batch.unwrap().header.codec().unwrap() == codec));

    // librdkafka wants a group's name even from a consumer that assigns its own partitions.
    let consumer: BaseConsumer = settings(&node)
        .set("group.id", "unused")
        .set("enable.auto.commit", "false")
        .set("check.crcs", "true")
        .create()
        .unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_range("t", 0, PARTITIONS as i32 - 1);
    partitions.set_all_offsets(Offset::Beginning).unwrap();
    consumer.assign(&partitions).unwrap();
    let mut next = [0; PARTITIONS];
    wait_until("every record is read", || {
        while let Some(polled) = consumer.poll(std::time::Duration::ZERO) {
            let message = polled.unwrap();
            let partition = message.partition() as usize;
            let number = next[partition] * PARTITIONS + partition;
            assert_eq!(message.offset(), next[partition] as i64);
            assert_eq!(message.key(), Some(number.to_string().as_bytes()));
            assert!(message.payload() == value(number).as_deref(), "record {number}");
            assert_eq!(message.headers().unwrap().get(0).value, message.key());
            next[partition] += 1;
        }
        next.iter().sum::<usize>() == RECORDS
    });
    let watermarks = consumer.fetch_watermarks("t", 0, PATIENCE).unwrap();
    assert_eq!(watermarks, (0, (RECORDS / PARTITIONS) as i64));
}

#[test]
fn records_round_trip_with_every_codec_across_kill_9() {
    std::thread::scope(|scope| {
        Codec::ALL.into_iter().for_each(|codec| drop(scope.spawn(move || round_trip(codec))))
    });
}
