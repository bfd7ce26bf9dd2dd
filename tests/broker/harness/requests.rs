//! The requests that most tests need.

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use ringroad::record::{self, BatchBuilder, ProducerStamp};
use ringroad::types::{Codec, Timestamp};
use uuid::Uuid;

use super::Client;

/// The newest versions that address topics by name.
pub const PRODUCE: i16 = 12;
pub const FETCH: i16 = 12;
pub const LIST_OFFSETS: i16 = 10;

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// An uncompressed batch of keyless records, made now.
pub fn batch(values: &[impl AsRef<[u8]>]) -> Bytes {
    batch_of(values, now_ms(), Codec::None, None)
}

pub fn batch_of(
    values: &[impl AsRef<[u8]>],
    timestamp: i64,
    codec: Codec,
    producer: Option<ProducerStamp>,
) -> Bytes {
    let mut builder = BatchBuilder::new();
    for value in values {
        builder.push(Timestamp(timestamp), None, Some(value.as_ref()), &[]);
    }
    builder.finish(codec.into(), producer)
}

/// The offsets and values in the whole batches of `records`, whose checksums must hold.
pub fn values_in(records: &[u8]) -> Vec<(i64, Vec<u8>)> {
    let mut values = Vec::new();
    for batch in record::batches(records).map(Result::unwrap) {
        assert!(batch.checksum_holds());
        for record in batch.records(&mut Vec::new(), usize::MAX).unwrap().map(Result::unwrap) {
            values.push((record.offset.0, record.value.unwrap_or_default().to_vec()));
        }
    }
    values
}

pub fn produce_request(topic: &str, partition: i32, records: Bytes) -> ProduceRequest {
    let data = PartitionProduceData::default().with_index(partition).with_records(Some(records));
    let topic = TopicProduceData::default().with_name(name(topic)).with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
}

/// Does not wait, and takes up to 1 MiB from each of the (partition, offset) pairs.
pub fn fetch_request(topic: &str, from: &[(i32, i64)]) -> FetchRequest {
    let partition = |&(index, offset): &(i32, i64)| {
        let partition = FetchPartition::default().with_partition(index).with_fetch_offset(offset);
        partition.with_partition_max_bytes(1 << 20)
    };
    let partitions = from.iter().map(partition).collect();
    let topic = FetchTopic::default().with_topic(name(topic)).with_partitions(partitions);
    FetchRequest::default().with_topics(vec![topic])
}

pub fn list_offsets_request(topic: &str, partition: i32, timestamp: i64) -> ListOffsetsRequest {
    let asked = ListOffsetsPartition::default().with_partition_index(partition);
    let partitions = vec![asked.with_timestamp(timestamp)];
    let topic = ListOffsetsTopic::default().with_name(name(topic)).with_partitions(partitions);
    ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic])
}

impl Client {
    /// Returns the topic's id.
    #[track_caller]
    pub fn create_topic(
        &mut self,
        topic: &str,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Uuid {
        let setting = |&(key, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        };
        let topic = CreatableTopic::default()
            .with_name(name(topic))
            .with_num_partitions(partitions)
            .with_replication_factor(1)
            .with_configs(settings.iter().map(setting).collect());
        let created = self.call(7, &CreateTopicsRequest::default().with_topics(vec![topic]));
        assert_eq!(created.topics[0].error_code, 0, "{:?}", created.topics[0].error_message);
        created.topics[0].topic_id
    }

    #[track_caller]
    pub fn try_produce(
        &mut self,
        topic: &str,
        partition: i32,
        records: Bytes,
    ) -> PartitionProduceResponse {
        let mut reply = self.call(PRODUCE, &produce_request(topic, partition, records));
        reply.responses[0].partition_responses.remove(0)
    }

    /// Returns the batch's first offset.
    #[track_caller]
    pub fn produce(&mut self, topic: &str, partition: i32, records: Bytes) -> i64 {
        let reply = self.try_produce(topic, partition, records);
        assert_eq!(reply.error_code, 0, "{:?}", reply.error_message);
        reply.base_offset
    }

    #[track_caller]
    pub fn fetch(&mut self, topic: &str, partition: i32, offset: i64) -> PartitionData {
        let mut reply = self.call(FETCH, &fetch_request(topic, &[(partition, offset)]));
        reply.responses[0].partitions.remove(0)
    }

    /// Every value from the log's start to its end.
    #[track_caller]
    pub fn read_all(&mut self, topic: &str, partition: i32) -> Vec<Vec<u8>> {
        let start = self.list_offset(topic, partition, -2).offset;
        let mut values = Vec::new();
        loop {
            let next = start + values.len() as i64;
            let fetched = self.fetch(topic, partition, next);
            assert_eq!(fetched.error_code, 0);
            if next == fetched.high_watermark {
                return values;
            }
            for (offset, value) in values_in(&fetched.records.unwrap()) {
                if offset >= next {
                    assert_eq!(offset, start + values.len() as i64);
                    values.push(value);
                }
            }
            assert!(start + values.len() as i64 > next, "a fetch before the end gave nothing");
        }
    }

    #[track_caller]
    pub fn list_offset(
        &mut self,
        topic: &str,
        partition: i32,
        timestamp: i64,
    ) -> ListOffsetsPartitionResponse {
        let mut reply = self.call(LIST_OFFSETS, &list_offsets_request(topic, partition, timestamp));
        reply.topics[0].partitions.remove(0)
    }
}
