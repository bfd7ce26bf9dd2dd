//! DeleteTopics, by name or by id. By the time of the reply, the name is free again.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use uuid::Uuid;

use super::Context;
use super::admin::{refuse_repeats, status, submit_parts};
use super::description::topic_name;
use crate::controller::{DeleteTopics, Doomed, Refusal};
use crate::types::TopicId;

/// Clients of earlier versions do not know TOPIC_DELETION_DISABLED.
const FIRST_VERSION_WITH_DISABLED_ERROR: i16 = 3;

pub async fn handle(
    context: &Context,
    request: DeleteTopicsRequest,
    version: i16,
) -> DeleteTopicsResponse {
    // Only one of the two lists exists in any version.
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    let by_either = request.topics.into_iter().map(|topic| (topic.name, topic.topic_id));
    let parts = by_name.chain(by_either).map(|(name, id)| {
        let part = match context.config.delete_topics {
            true => doomed(name.as_ref(), id),
            false => Err(disabled(version)),
        };
        ((name, id), part)
    });
    let parts = refuse_repeats(parts);
    let results = submit_parts(context, request.timeout_ms, parts, DeleteTopics).await;

    let responses = results.into_iter().map(|(asked, result)| {
        let (error_code, error_message) = status(&result);
        let (name, id) = result.map_or(asked, |topic| (Some(topic_name(&topic.name)), topic.id.0));
        DeletableTopicResult::default()
            .with_name(name)
            .with_topic_id(id)
            .with_error_code(error_code)
            .with_error_message(error_message)
    });
    DeleteTopicsResponse::default().with_responses(responses.collect())
}

fn doomed(name: Option<&TopicName>, id: Uuid) -> Result<Doomed, Refusal> {
    match (name, id.is_nil()) {
        (Some(name), true) => Ok(Doomed::Name(name.to_string())),
        (None, false) => Ok(Doomed::Id(TopicId(id))),
        _ => Err(ambiguous()),
    }
}

pub(super) fn ambiguous() -> Refusal {
    Refusal::new(ResponseError::InvalidRequest, "Give either the topic's name or its id.")
}

fn disabled(version: i16) -> Refusal {
    let error = match version {
        FIRST_VERSION_WITH_DISABLED_ERROR.. => ResponseError::TopicDeletionDisabled,
        _ => ResponseError::InvalidRequest,
    };
    Refusal::new(error, "Topics cannot be deleted while delete.topic.enable is false.")
}
