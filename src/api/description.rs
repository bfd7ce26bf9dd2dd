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
pub(super) const GROUP_OPERATIONS: i32 =
    READ | DELETE | DESCRIBE | DESCRIBE_CONFIGS | ALTER_CONFIGS;
pub(super) const CLUSTER_OPERATIONS: i32 = COMMON | CLUSTER_ACTION | IDEMPOTENT_WRITE;

/// The brokers that have this connection's listener, fenced or not, with their addresses on it.
pub(super) fn listening_brokers<'a>(
    context: &'a Context,
    image: &'a Image,
) -> impl Iterator<Item = (&'a Broker, &'a Endpoint)> {
    image.brokers().filter_map(|broker| Some((broker, broker.endpoint(&context.listener)?)))
}

/// Whether this connection's client can use that broker.
pub(super) fn is_reachable(context: &Context, image: &Image, node: NodeId) -> bool {
    let broker = image.broker(node).filter(|broker| !broker.is_fenced());
    broker.is_some_and(|broker| broker.endpoint(&context.listener).is_some())
}

/// Where clients are to send admin requests. Any broker forwards them, so like Kafka's brokers we
/// name one at random, though not one that is about to go.
pub(super) fn controller_id(context: &Context, image: &Image) -> BrokerId {
    let active = listening_brokers(context, image).filter(|(broker, _)| broker.is_active());
    let ids: Vec<_> = active.map(|(broker, _)| broker.id.0).collect();
    BrokerId(fastrand::choice(ids).unwrap_or(-1))
}

/// The leader, or -1 if there is none that this connection's client can use.
pub(super) fn leader_id(context: &Context, image: &Image, partition: &Partition) -> BrokerId {
    let leader = partition.leader.filter(|&node| is_reachable(context, image, node));
    BrokerId(leader.map_or(-1, |node| node.0))
}

pub(super) fn offline_replicas(
    context: &Context,
    image: &Image,
    partition: &Partition,
) -> Vec<BrokerId> {
    let is_offline =
        |node: &&NodeId| partition.failed.contains(node) || !is_reachable(context, image, **node);
    broker_ids(partition.replicas.iter().filter(is_offline))
}

/// The error code for a name that no topic has, and whether the name is an internal topic's.
pub(super) fn missing(name: &str) -> (i16, bool) {
    match name.parse::<TopicName>() {
        Ok(name) => (ResponseError::UnknownTopicOrPartition.code(), name.is_internal()),
        Err(_) => (ResponseError::InvalidTopicException.code(), false),
    }
}

pub(super) fn broker_ids<'a>(nodes: impl IntoIterator<Item = &'a NodeId>) -> Vec<BrokerId> {
    nodes.into_iter().map(|node| BrokerId(node.0)).collect()
}

pub(super) fn text(text: impl ToString) -> StrBytes {
    StrBytes::from_string(text.to_string())
}

pub(super) fn topic_name(name: &TopicName) -> messages::TopicName {
    messages::TopicName(text(name))
}
