//! ElectLeaders: gives partitions back to their preferred leaders, or forces leaders on those that
//! have none.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};

use super::Context;
use super::admin::{status, submit};
use super::description::text;
use crate::controller::{ElectLeaders, Election, Refusal, TopicElections};

const FIRST_VERSION_WITH_ERROR_CODE: i16 = 1;

pub async fn handle(
    context: &Context,
    request: ElectLeadersRequest,
    version: i16,
) -> ElectLeadersResponse {
    match elect(context, &request).await {
        Ok(outcome) => ElectLeadersResponse::default()
            .with_replica_election_results(outcome.into_iter().map(describe).collect()),
        Err(refusal) => refuse(&request, version, refusal),
    }
}

pub(super) fn refuse(
    request: &ElectLeadersRequest,
    version: i16,
    refusal: Refusal,
) -> ElectLeadersResponse {
    let topics = request.topic_partitions.iter().flatten().map(|asked| TopicElections {
        topic: asked.topic.to_string(),
        results: asked.partitions.iter().map(|&index| (index, Err(refusal.clone()))).collect(),
    });
    ElectLeadersResponse::default()
        .with_error_code(if version >= FIRST_VERSION_WITH_ERROR_CODE {
            refusal.error.code()
        } else {
            0
        })
        .with_replica_election_results(topics.map(describe).collect())
}

async fn elect(
    context: &Context,
    request: &ElectLeadersRequest,
) -> Result<Vec<TopicElections>, Refusal> {
    let election = match request.election_type {
        0 => Election::Preferred,
        1 => Election::Unclean,
        other => {
            let message = format!("No election has type {other}.");
            return Err(Refusal::new(ResponseError::InvalidRequest, message));
        }
    };
    let topics = request.topic_partitions.as_ref().map(|topics| {
        topics.iter().map(|asked| (asked.topic.to_string(), asked.partitions.clone())).collect()
    });
    submit(context, request.timeout_ms, ElectLeaders { election, topics }).await
}

fn describe(TopicElections { topic, results }: TopicElections) -> ReplicaElectionResult {
    let results = results.iter().map(|(index, result)| {
        let (error_code, error_message) = status(result);
        PartitionResult::default()
            .with_partition_id(*index)
            .with_error_code(error_code)
            .with_error_message(error_message)
    });
    ReplicaElectionResult::default()
        .with_topic(TopicName(text(topic)))
        .with_partition_result(results.collect())
}
