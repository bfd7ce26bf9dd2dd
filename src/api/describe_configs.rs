//! DescribeConfigs, for topics, for this broker and its loggers, and for the defaults of all brokers.

use std::borrow::Cow;
use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;

use super::Context;
use super::config_resource::{self, LOGGERS, invalid_request};
use crate::config::{Described, Layers, Source, ValueType, describe_cluster, describe_loggers};
use crate::controller::{Refusal, Resource};
use crate::metadata::Image;

/// Every setting of some 27,000 topics.
const SETTINGS_PER_REPLY_MAX: usize = 1_000_000;
/// Naming a resource again takes a few bytes, and its description kilobytes.
const REPEATS_MAX: usize = 100;

pub async fn handle(
    context: &Context,
    request: DescribeConfigsRequest,
    _version: i16,
) -> DescribeConfigsResponse {
    let image = context.image();
    let mut answered = Answered::default();
    let mut results = Vec::new();
    for asked in &request.resources {
        let result = DescribeConfigsResult::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone());
        results.push(match answered.describe(context, &image, asked) {
            Ok(settings) => {
                result.with_configs(settings.into_iter().map(|one| entry(one, &request)).collect())
            }
            Err(Refusal { error, message }) => {
                result.with_error_code(error.code()).with_error_message(Some(message))
            }
        });
    }
    DescribeConfigsResponse::default().with_results(results)
}

/// What the reply holds so far.
#[derive(Default)]
struct Answered {
    /// `None` stands for the loggers.
    resources: HashSet<Option<Resource>>,
    repeats: usize,
    settings: usize,
}

impl Answered {
    fn describe(
        &mut self,
        context: &Context,
        image: &Image,
        asked: &DescribeConfigsResource,
    ) -> Result<Vec<Described>, Refusal> {
        let resource = match asked.resource_type {
            LOGGERS => config_resource::own_id(context, &asked.resource_name).map(|_| None)?,
            kind => Some(config_resource::parse(context, kind, &asked.resource_name)?),
        };
        if self.settings >= SETTINGS_PER_REPLY_MAX {
            let problem =
                format!("A reply holds {SETTINGS_PER_REPLY_MAX} settings. Ask for fewer.");
            return Err(invalid_request(problem));
        }
        if self.resources.contains(&resource) {
            self.repeats += 1;
            if self.repeats > REPEATS_MAX {
                return Err(invalid_request(format!("More than {REPEATS_MAX} resources repeat.")));
            }
        }
        let mut settings = match &resource {
            Some(resource) => settings_of(context, image, resource)?,
            None => describe_loggers(),
        };
        let keys: HashSet<_> = asked.configuration_keys.iter().flatten().map(|k| &**k).collect();
        settings.retain(|setting| keys.is_empty() || keys.contains(&*setting.name));
        self.settings += settings.len();
        self.resources.insert(resource);
        Ok(settings)
    }
}

fn settings_of(
    context: &Context,
    image: &Image,
    resource: &Resource,
) -> Result<Vec<Described>, Refusal> {
    let (cluster, broker) =
        (image.cluster_settings(), image.broker_settings(context.config.node_id));
    Ok(match resource {
        Resource::Topic(name) => {
            let unknown =
                || Refusal::new(ResponseError::UnknownTopicOrPartition, "There is no such topic.");
            let topic = &image.topic(name).ok_or_else(unknown)?.settings;
            context.config.describe_topic(Layers { cluster, broker, topic })
        }
        Resource::Broker(_) => {
            context.config.describe_broker(Layers { cluster, broker, ..Layers::EMPTY })
        }
        Resource::Cluster => describe_cluster(cluster),
    })
}

fn entry(setting: Described, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    // Kafka gives a logger the empty text, asked or not.
    let is_documented = request.include_documentation || setting.source == Source::Logger;
    let is_sensitive = setting.value_type == ValueType::Password;
    let synonyms = setting.synonyms.into_iter().map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(name_of(synonym.name))
            .with_value((!is_sensitive).then(|| synonym.value.into()))
            .with_source(synonym.source as i8)
    });
    DescribeConfigsResourceResult::default()
        .with_name(name_of(setting.name))
        .with_value(setting.value.map(StrBytes::from_string))
        .with_is_sensitive(is_sensitive)
        .with_read_only(setting.read_only)
        .with_config_source(setting.source as i8)
        .with_config_type(setting.value_type as i8)
        .with_synonyms(if request.include_synonyms { synonyms.collect() } else { Vec::new() })
        .with_documentation(is_documented.then(|| setting.doc.into()))
}

pub(super) fn name_of(name: Cow<'static, str>) -> StrBytes {
    match name {
        Cow::Borrowed(name) => StrBytes::from_static_str(name),
        Cow::Owned(name) => name.into(),
    }
}
