//! The guards of ringroad's own APIs. Each needs what the nearest of Kafka's does.

use kafka_protocol::ResponseError;

use super::cluster::needs;
use super::{Access, Verdict, withhold};
use crate::controller::Refusal;
use crate::metadata::Operation::{Alter, AlterConfigs, ClusterAction, Describe, Write};
use crate::metadata::ResourceType::Topic;
use crate::wire::own::layout::*;
use crate::wire::own::load::{DescribeLoadRequest, DescribeLoadResponse};
use crate::wire::own::mirror::{MirrorAppendOutcome, MirrorAppendRequest, MirrorAppendResponse};

/// The steward asks this of other brokers, so what a node needs anyway is enough.
pub fn describe_load(
    access: &Access,
    _: &mut DescribeLoadRequest,
    _: i16,
) -> Verdict<DescribeLoadResponse> {
    if access.has_on_cluster(ClusterAction) {
        return Verdict::Allow;
    }
    needs(access, Describe, |refusal| DescribeLoadResponse {
        error_code: refusal.error.code(),
        node: access.config.node_id,
        disk_total_bytes: 0,
        disk_free_bytes: 0,
        cores: Vec::new(),
    })
}

pub fn describe_layout(access: &Access, _: &mut DescribeLayoutRequest, _: i16) -> Verdict<Layout> {
    needs(access, Describe, |it| Layout { error_code: it.error.code(), ..Layout::default() })
}

pub fn move_replicas(access: &Access, _: &mut MoveReplicasRequest, _: i16) -> Verdict<Changed> {
    needs(access, Alter, |Refusal { error, message }| Changed {
        error_code: error.code(),
        error_message: Some(message.to_string()),
        ..Changed::default()
    })
}

pub fn cordon(access: &Access, _: &mut CordonBrokerRequest, _: i16) -> Verdict<Cordoned> {
    needs(access, AlterConfigs, |Refusal { error, message }| Cordoned {
        error_code: error.code(),
        error_message: Some(message.to_string()),
        ..Cordoned::default()
    })
}

/// A mirror chooses offsets and producer ids, which no producer may, and it writes the topic.
pub fn mirror_append(
    access: &Access,
    request: &mut MirrorAppendRequest,
    _: i16,
) -> Verdict<MirrorAppendResponse> {
    let outcome = |Refusal { error, message }| MirrorAppendOutcome {
        error_code: error.code(),
        error_message: Some(message.to_string()),
    };
    let refuse =
        |it| MirrorAppendResponse { partitions: vec![outcome(it); request.partitions.len()] };
    if let refused @ Verdict::Refuse(_) = needs(access, ClusterAction, refuse) {
        return refused;
    }
    let withheld = withhold(&mut request.partitions, |partition| {
        let refusal = match access.image.topic_by_id(partition.topic_id) {
            Some(topic) => access.require(Write, Topic, topic.name.as_str()).err()?,
            None => Refusal::new(ResponseError::UnknownTopicId, "No topic has this id."),
        };
        Some(outcome(refusal))
    });
    withheld.in_place(|response| &mut response.partitions)
}
