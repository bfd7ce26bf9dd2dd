//! CreatePartitions. By the time of the reply, the new partitions take records.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::Context;
use super::admin::{node_ids, refuse_repeats, status, submit_parts};
use crate::controller::{CreatePartitions, Mode, NewPartitions, Refusal};
use crate::coordinator::OFFSETS_TOPIC;

pub async fn handle(
    context: &Context,
    request: CreatePartitionsRequest,
    _version: i16,
) -> CreatePartitionsResponse {
    let parts = request.topics.iter().map(|topic| (&topic.name, new_partitions(topic)));
    let mode = Mode::from_validate_only(request.validate_only);
    let command = |topics| CreatePartitions { topics, mode };
    let results = submit_parts(context, request.timeout_ms, refuse_repeats(parts), command).await;

    let results = results.into_iter().map(|(name, result)| {
        let (error_code, error_message) = status(&result);
        CreatePartitionsTopicResult::default()
            .with_name(name.clone())
            .with_error_code(error_code)
            .with_error_message(error_message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn new_partitions(topic: &CreatePartitionsTopic) -> Result<NewPartitions, Refusal> {
    if topic.name.as_str() == OFFSETS_TOPIC {
        let message =
            "With more partitions, groups would be looked for where their offsets are not.";
        return Err(Refusal::new(ResponseError::InvalidRequest, message));
    }
    let assignments = topic.assignments.as_ref().map(|assignments| {
        assignments.iter().map(|assignment| node_ids(&assignment.broker_ids)).collect()
    });
    Ok(NewPartitions { topic: topic.name.to_string(), total: topic.count, assignments })
}
