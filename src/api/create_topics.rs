//! CreateTopics. By the time of the reply, the new topics take records.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use kafka_protocol::protocol::StrBytes;

use super::Context;
use super::admin::{node_ids, refuse_repeats, status, submit_parts};
use crate::config::Layers;
use crate::controller::{CreateTopics, Mode, NewTopic, Refusal};
use crate::metadata::{Image, Topic};
use crate::types::TopicId;

pub(super) const FIRST_VERSION_WITH_SETTINGS: i16 = 5;
/// In place of a count: the node's default.
const DEFAULT: i16 = -1;

pub async fn handle(
    context: &Context,
    request: CreateTopicsRequest,
    version: i16,
) -> CreateTopicsResponse {
    let parts = request.topics.iter().map(|topic| (&topic.name, new_topic(topic)));
    let mode = Mode::from_validate_only(request.validate_only);
    let command = |topics| CreateTopics { topics, mode };
    let results = submit_parts(context, request.timeout_ms, refuse_repeats(parts), command).await;

    let image = context.image();
    let topics = results.into_iter().map(|(name, result)| {
        let (error_code, error_message) = status(&result);
        let reply = match result {
            Ok(topic) if version >= FIRST_VERSION_WITH_SETTINGS => {
                describe(context, &image, &topic)
            }
            _ => CreatableTopicResult::default(),
        };
        reply.with_name(name.clone()).with_error_code(error_code).with_error_message(error_message)
    });
    CreateTopicsResponse::default().with_topics(topics.collect())
}

fn new_topic(topic: &CreatableTopic) -> Result<NewTopic, Refusal> {
    let name = topic.name.parse();
    let name = name.map_err(|error| Refusal::new(ResponseError::InvalidTopicException, error))?;
    let settings = topic.configs.iter().map(|setting| match &setting.value {
        Some(value) => Ok((setting.name.to_string(), value.to_string())),
        None => {
            let message = format!("The setting {:?} has a null value.", setting.name.as_str());
            Err(Refusal::new(ResponseError::InvalidConfig, message))
        }
    });
    let assignments = topic.assignments.iter();
    Ok(NewTopic {
        id: TopicId::random(),
        name,
        partition_count: Some(topic.num_partitions).filter(|&count| count != i32::from(DEFAULT)),
        replication_factor: Some(topic.replication_factor).filter(|&count| count != DEFAULT),
        assignments: assignments
            .map(|one| (one.partition_index, node_ids(&one.broker_ids)))
            .collect(),
        settings: settings.collect::<Result<_, _>>()?,
    })
}

fn describe(context: &Context, image: &Image, topic: &Topic) -> CreatableTopicResult {
    let layers = Layers {
        cluster: image.cluster_settings(),
        broker: image.broker_settings(context.config.node_id),
        topic: &topic.settings,
    };
    let settings = context.config.describe_topic(layers).into_iter().map(|setting| {
        CreatableTopicConfigs::default()
            .with_name(setting.name.into_owned().into())
            .with_value(setting.value.map(StrBytes::from_string))
            .with_read_only(setting.read_only)
            .with_config_source(setting.source as i8)
    });
    CreatableTopicResult::default()
        .with_topic_id(topic.id.0)
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(topic.partitions[0].replicas.len() as i16)
        .with_configs(Some(settings.collect()))
}
