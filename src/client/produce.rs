//! Produce requests and their replies, for every producer in the tools.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use super::{Cluster, Error, Topic, check};
use crate::record::ProducerStamp;

/// A broker remembers this many of a producer's batches, so more could not be retried safely.
pub const IDEMPOTENT_IN_FLIGHT_MAX: usize = 5;

/// A request with one batch for each of some partitions.
pub fn request(
    cluster: &Cluster,
    topic: &Topic,
    acks: i16,
    batches: impl IntoIterator<Item = (i32, Bytes)>,
) -> ProduceRequest {
    let partitions = batches.into_iter().map(|(partition, batch)| {
        PartitionProduceData::default().with_index(partition).with_records(Some(batch))
    });
    let data = TopicProduceData::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.id.0)
        .with_partition_data(partitions.collect());
    ProduceRequest::default()
        .with_acks(acks)
        .with_timeout_ms(cluster.timeout_ms())
        .with_topic_data(vec![data])
}

/// What the broker made of each partition's batch.
pub fn verdicts(reply: &ProduceResponse) -> impl Iterator<Item = (i32, Result<(), Error>)> {
    reply.responses.iter().flat_map(|topic| &topic.partition_responses).map(|answer| {
        let detail =
            answer.record_errors.first().and_then(|fault| fault.batch_index_error_message.as_ref());
        match check(
            answer.error_code,
            detail.or(answer.error_message.as_ref()).map(|text| text.as_str()),
        ) {
            Err(error) if error.code() == Some(ResponseError::DuplicateSequenceNumber) => {
                (answer.index, Ok(()))
            }
            verdict => (answer.index, verdict),
        }
    })
}

/// The stamp for the batch that follows `records_before` records in its partition.
pub fn stamp_after(producer: ProducerStamp, records_before: u64) -> ProducerStamp {
    // Sequence numbers wrap to zero after i32::MAX.
    ProducerStamp { base_sequence: records_before as i32 & i32::MAX, ..producer }
}
