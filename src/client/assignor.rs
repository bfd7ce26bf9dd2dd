//! What the members of a classic consumer group tell each other through the coordinator, and the
//! ways in which their leader divides the partitions. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, consumer_protocol_assignment,
};
use kafka_protocol::protocol::{Decodable, Encodable, Message};

use super::partition::wire_name;
use super::{Error, TopicPartition, by_topic};
use crate::types::TopicName;
use crate::wire;

/// Every client reads it, and later versions add nothing that these assignors use.
const VERSION: i16 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    /// Each topic is cut into runs of partitions, one for each of its subscribers.
    Range,
    /// All partitions are dealt out in turn.
    RoundRobin,
}

impl Assignor {
    /// As other clients know it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
        }
    }

    /// Each member's partitions, given each member's topics and the topics' partition counts.
    pub(super) fn assign(
        self,
        members: &[BTreeSet<TopicName>],
        counts: &BTreeMap<TopicName, i32>,
    ) -> Vec<Vec<TopicPartition>> {
        let mut shares = vec![Vec::new(); members.len()];
        let mut turn = 0;
        for (topic, &count) in counts {
            let readers: Vec<usize> =
                (0..members.len()).filter(|&member| members[member].contains(topic)).collect();
            if readers.is_empty() {
                continue;
            }
            let mut partitions = (0..count).map(|index| TopicPartition::new(topic, index));
            match self {
                Self::Range => {
                    for (place, &member) in readers.iter().enumerate() {
                        let run = partitions.len().div_ceil(readers.len() - place);
                        shares[member].extend(partitions.by_ref().take(run));
                    }
                }
                Self::RoundRobin => {
                    for partition in partitions {
                        let place = readers.partition_point(|&member| member < turn);
                        let member = readers[place % readers.len()];
                        shares[member].push(partition);
                        turn = member + 1;
                    }
                }
            }
        }
        shares
    }
}

pub(super) fn encode_subscription(topics: &BTreeSet<TopicName>) -> Bytes {
    let topics = topics.iter().map(|topic| wire_name(topic).0).collect();
    encode(&ConsumerProtocolSubscription::default().with_topics(topics))
}

/// Leaves out names that no topic can have.
pub(super) fn decode_subscription(bytes: Bytes) -> Result<BTreeSet<TopicName>, Error> {
    let subscription: ConsumerProtocolSubscription = decode(bytes, "a member's subscription")?;
    Ok(subscription.topics.iter().filter_map(|topic| topic.parse().ok()).collect())
}

pub(super) fn encode_assignment(partitions: &[TopicPartition]) -> Bytes {
    let topics = by_topic(partitions).into_iter().map(|(topic, indexes)| {
        consumer_protocol_assignment::TopicPartition::default()
            .with_topic(wire_name(topic))
            .with_partitions(indexes)
    });
    encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect()))
}

/// In order. A member that has been given nothing may be sent no bytes at all.
pub(super) fn decode_assignment(bytes: Bytes) -> Result<Vec<TopicPartition>, Error> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let assignment: ConsumerProtocolAssignment = decode(bytes, "a member's assignment")?;
    let topics = assignment.assigned_partitions.iter();
    flatten(topics.map(|topic| (topic.topic.as_str(), &topic.partitions)))
}

/// The partitions of several topics, in order.
pub(super) fn flatten<'a>(
    topics: impl Iterator<Item = (&'a str, &'a Vec<i32>)>,
) -> Result<Vec<TopicPartition>, Error> {
    let partitions = topics.flat_map(|(topic, indexes)| {
        indexes.iter().map(move |&index| TopicPartition::from_wire(topic, index))
    });
    Ok(partitions.collect::<Result<BTreeSet<_>, _>>()?.into_iter().collect())
}

fn encode(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(VERSION);
    message.encode(&mut bytes, VERSION).expect("topic names are short, and no later field is set");
    bytes.freeze()
}

/// A later version only adds fields at the end.
fn decode<T: Decodable + Message>(mut bytes: Bytes, what: &'static str) -> Result<T, Error> {
    let version = bytes.try_get_i16().map_err(|why| Error::garbled(what, why))?;
    wire::decode(&mut bytes, version.min(T::VERSIONS.max)).map_err(|why| Error::garbled(what, why))
}
