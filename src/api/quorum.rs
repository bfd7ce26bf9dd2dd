//! DescribeQuorum, AddRaftVoter and RemoveRaftVoter: the controllers, as Kafka's tools see them.

use std::time::{Duration, SystemTime};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::Context;
use super::admin::status;
use super::description::text;
use crate::cluster::{MemberReport, QuorumReport};
use crate::controller::Refusal;
use crate::types::{FolderId, NodeId, VoterId};

/// Kafka keeps its metadata in partition 0 of this topic.
const METADATA_TOPIC: &str = "__cluster_metadata";
const FIRST_VERSION_WITH_DIRECTORIES: i16 = 2;

pub async fn describe(
    context: &Context,
    request: DescribeQuorumRequest,
    version: i16,
) -> DescribeQuorumResponse {
    let is_valid = matches!(&request.topics[..], [topic] if *topic.topic_name == *METADATA_TOPIC
        && matches!(&topic.partitions[..], [partition] if partition.partition_index == 0));
    if !is_valid {
        let topics = request.topics.into_iter().map(unknown).collect();
        return DescribeQuorumResponse::default().with_topics(topics);
    }
    match context.cluster.describe_quorum().await {
        Ok(report) => description(context, &report, version),
        Err(refusal) => DescribeQuorumResponse::default()
            .with_error_code(refusal.error.code())
            .with_error_message(Some(refusal.message)),
    }
}

fn unknown(asked: describe_quorum_request::TopicData) -> TopicData {
    let partitions = asked.partitions.iter().map(|partition| {
        PartitionData::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(ResponseError::UnknownTopicOrPartition.code())
    });
    TopicData::default().with_partitions(partitions.collect()).with_topic_name(asked.topic_name)
}

fn description(context: &Context, report: &QuorumReport, version: i16) -> DescribeQuorumResponse {
    let has_directories = version >= FIRST_VERSION_WITH_DIRECTORIES;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let state = |member: &MemberReport| {
        let heard_ms =
            member.since_heard.map_or(-1, |it| now.saturating_sub(it).as_millis() as i64);
        let has_caught_up = member.end >= Some(report.committed_end);
        let directory = member.store.filter(|_| has_directories);
        ReplicaState::default()
            .with_replica_id(BrokerId(member.node.0))
            .with_replica_directory_id(directory.map_or(Uuid::nil(), |id| id.0))
            .with_log_end_offset(member.end.map_or(-1, u64::cast_signed))
            .with_last_fetch_timestamp(heard_ms)
            .with_last_caught_up_timestamp(if has_caught_up { heard_ms } else { -1 })
    };
    let partition = PartitionData::default()
        .with_leader_id(BrokerId(report.leader.0))
        .with_leader_epoch(report.term.try_into().unwrap_or(i32::MAX))
        .with_high_watermark(report.committed_end.cast_signed())
        .with_current_voters(report.voters.iter().map(state).collect())
        .with_observers(report.observers.iter().map(state).collect());
    let topic = TopicData::default()
        .with_topic_name(TopicName(text(METADATA_TOPIC)))
        .with_partitions(vec![partition]);
    let mut nodes: Vec<_> = (report.voters.iter().filter(|_| has_directories))
        .map(|voter| {
            let listeners = voter.address.iter().map(|address| {
                Listener::default()
                    .with_name(text(&context.config.cluster.listener_name))
                    .with_host(text(&address.host))
                    .with_port(address.port)
            });
            Node::default().with_node_id(BrokerId(voter.node.0)).with_listeners(listeners.collect())
        })
        .collect();
    // A node is two voters while its new store takes the place of the old.
    nodes.dedup_by_key(|node| node.node_id);
    DescribeQuorumResponse::default().with_topics(vec![topic]).with_nodes(nodes)
}

/// The request's listeners go unused: the new voter says where it is itself.
pub async fn add_voter(
    context: &Context,
    request: AddRaftVoterRequest,
    _version: i16,
) -> AddRaftVoterResponse {
    let timeout = Duration::from_millis(request.timeout_ms.try_into().unwrap_or(0));
    let adding = async {
        let voter =
            voter(context, request.cluster_id, request.voter_id, request.voter_directory_id)?;
        context.cluster.add_voter(voter, timeout).await
    };
    let (code, message) = status(&adding.await);
    AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

pub async fn remove_voter(
    context: &Context,
    request: RemoveRaftVoterRequest,
    _version: i16,
) -> RemoveRaftVoterResponse {
    let removing = async {
        let voter =
            voter(context, request.cluster_id, request.voter_id, request.voter_directory_id)?;
        context.cluster.remove_voter(voter).await
    };
    let (code, message) = status(&removing.await);
    RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

fn voter(
    context: &Context,
    cluster: Option<StrBytes>,
    node: i32,
    directory: Uuid,
) -> Result<VoterId, Refusal> {
    if cluster.is_some_and(|cluster| *cluster != *context.cluster_id.to_string()) {
        let message = format!("This is cluster {}.", context.cluster_id);
        return Err(Refusal::new(ResponseError::InconsistentClusterId, message));
    }
    if node < 0 || directory.is_nil() {
        let message = "A voter needs a node id and a directory id.";
        return Err(Refusal::new(ResponseError::InvalidRequest, message));
    }
    Ok(VoterId { node: NodeId(node), store: FolderId(directory) })
}
