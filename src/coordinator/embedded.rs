//! The subscriptions and assignments that classic consumers pass through the coordinator as bytes.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable};

use super::{NAME_BYTES_MAX, Name, Partitions, name, text};
use crate::metadata::Image;
use crate::types::PartitionId;
use crate::wire;

/// The protocol type of consumers.
pub(super) const CONSUMER: &str = "consumer";
/// Later versions only add fields at the end.
const LAST_VERSION: i16 = 3;

pub(super) struct Subscription {
    pub topics: BTreeSet<Name>,
    pub rack: Option<Name>,
    pub owned: Partitions,
}

fn version(mut bytes: &[u8]) -> Option<i16> {
    bytes.try_get_i16().ok().filter(|&version| version >= 0).map(|it| it.min(LAST_VERSION))
}

fn decode<T: Decodable>(bytes: &Bytes, version_max: i16) -> Option<T> {
    let version = version(bytes)?.min(version_max);
    wire::decode(&mut bytes.slice(2..), version).ok()
}

/// Reads only what version 0 has, since some clients claim versions that they do not write.
pub(super) fn topics(subscription: &Bytes) -> Option<impl Iterator<Item = Name> + use<>> {
    let decoded: ConsumerProtocolSubscription = decode(subscription, 0)?;
    Some(decoded.topics.into_iter().map(|topic| name(&topic)))
}

pub(super) fn subscription(bytes: &Bytes, image: &Image) -> Option<Subscription> {
    let decoded: ConsumerProtocolSubscription = decode(bytes, LAST_VERSION)?;
    if decoded.topics.iter().chain(&decoded.rack_id).any(|it| it.len() > NAME_BYTES_MAX) {
        return None;
    }
    let owned = decoded.owned_partitions.iter().map(|it| (&it.topic, &it.partitions));
    Some(Subscription {
        topics: decoded.topics.iter().map(|topic| name(topic)).collect(),
        rack: decoded.rack_id.as_deref().filter(|rack| !rack.is_empty()).map(name),
        owned: existing(owned, image),
    })
}

/// `None` too if it carries an assignor's own data, which the broker's assignors would lose.
pub(super) fn assignment(bytes: &Bytes, image: &Image) -> Option<Partitions> {
    if bytes.is_empty() {
        return Some(Partitions::new());
    }
    let decoded: ConsumerProtocolAssignment = decode(bytes, LAST_VERSION)?;
    let assigned = decoded.assigned_partitions.iter().map(|it| (&it.topic, &it.partitions));
    decoded.user_data.as_ref().is_none_or(Bytes::is_empty).then(|| existing(assigned, image))
}

fn existing<'a>(
    topics: impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>,
    image: &Image,
) -> Partitions {
    let known = topics.filter_map(|(topic, indexes)| Some((image.topic(topic)?, indexes)));
    known
        .flat_map(|(topic, indexes)| {
            let indexes = indexes.iter().filter(|&&index| topic.partition(index).is_some());
            indexes.map(|&index| PartitionId { topic: topic.id, index })
        })
        .collect()
}

/// Writes an assignment at the version of the member's own subscription.
pub(super) fn encode_assignment<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
    subscription: &[u8],
    image: &Image,
) -> Bytes {
    let topics = super::by_topic(partitions).filter_map(|(id, indexes)| {
        let topic = TopicName(text(image.topic_by_id(id)?.name.as_str()));
        Some(TopicPartition::default().with_topic(topic).with_partitions(indexes))
    });
    let assignment =
        ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
    let (version, mut bytes) = (version(subscription).unwrap_or(0), Vec::new());
    bytes.put_i16(version);
    assignment.encode(&mut bytes, version).expect("every version has these fields");
    bytes.into()
}
