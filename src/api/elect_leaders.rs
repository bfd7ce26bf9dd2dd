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
    let mut response = ElectLeadersResponse::default();
    let outcome = elect(context, &request).await.unwrap_or_else(|refusal| {
        if version >= FIRST_VERSION_WITH_ERROR_CODE {
            response.error_code = refusal.error.code();
        }
        let topics = request.topic_partitions.iter().flatten().map(|asked| TopicElections {
            topic: asked.topic.to_string(),
            results: asked.partitions.iter().map(|&index| (index, Err(refusal.clone()))).collect(),
        });
        topics.collect()
    });
    response.with_replica_election_results(outcome.into_iter().map(describe).collect())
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
