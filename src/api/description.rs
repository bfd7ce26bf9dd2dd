//! What the replies that describe the cluster and its topics share.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{self, BrokerId};
use kafka_protocol::protocol::StrBytes;

use super::Context;
use crate::metadata::{Broker, Endpoint, Image, Partition};
use crate::types::{NodeId, TopicName};

// Bit numbers in a set of authorized operations.
const READ: i32 = 1 << 3;
const WRITE: i32 = 1 << 4;
const CREATE: i32 = 1 << 5;
const DELETE: i32 = 1 << 6;
const ALTER: i32 = 1 << 7;
const DESCRIBE: i32 = 1 << 8;
const CLUSTER_ACTION: i32 = 1 << 9;
const DESCRIBE_CONFIGS: i32 = 1 << 10;
const ALTER_CONFIGS: i32 = 1 << 11;
const IDEMPOTENT_WRITE: i32 = 1 << 12;
const COMMON: i32 = CREATE | ALTER | DESCRIBE | DESCRIBE_CONFIGS | ALTER_CONFIGS;

/// All that apply to a topic: without an authorizer, everyone may do everything.
pub(super) const TOPIC_OPERATIONS: i32 = COMMON | READ | WRITE | DELETE;
pub(super) const CLUSTER_OPERATIONS: i32 = COMMON | CLUSTER_ACTION | IDEMPOTENT_WRITE;

/// The brokers that this connection's client can reach, with their addresses for it.
pub(super) fn reachable_brokers<'a>(
    context: &'a Context,
    image: &'a Image,
) -> impl Iterator<Item = (&'a Broker, &'a Endpoint)> {
    image.brokers().filter_map(|broker| Some((broker, broker.endpoint(&context.listener)?)))
}

/// Where clients are to send admin requests, which any broker takes.
pub(super) fn controller_id(context: &Context) -> BrokerId {
    BrokerId(context.config.node_id.0)
}

/// A partition's error code and leader.
pub(super) fn leadership(partition: &Partition) -> (i16, BrokerId) {
    match partition.leader {
        Some(leader) => (0, BrokerId(leader.0)),
        None => (ResponseError::LeaderNotAvailable.code(), BrokerId(-1)),
    }
}

/// The error code for a name that no topic has, and whether the name is an internal topic's.
pub(super) fn missing(name: &str) -> (i16, bool) {
    match name.parse::<TopicName>() {
        Ok(name) => (ResponseError::UnknownTopicOrPartition.code(), name.is_internal()),
        Err(_) => (ResponseError::InvalidTopicException.code(), false),
    }
}

pub(super) fn broker_ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| BrokerId(node.0)).collect()
}

pub(super) fn text(text: impl ToString) -> StrBytes {
    StrBytes::from_string(text.to_string())
}

pub(super) fn topic_name(name: &TopicName) -> messages::TopicName {
    messages::TopicName(text(name))
}
