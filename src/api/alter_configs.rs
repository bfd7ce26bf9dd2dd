//! AlterConfigs and IncrementalAlterConfigs. Each resource changes wholly or not at all, and by the
//! time of the reply its new settings are stored and in force.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;

use super::Context;
use super::admin::status;
use super::config_resource::{self, LOGGERS, TOPIC, invalid_request};
use crate::config::loggers::{BadChange, Changes};
use crate::config::{Alteration, Edit, Scope};
use crate::controller::{AlterSettings, Mode, Refusal, Resource};
use crate::io::blocking::{self, Lane};

type Part = Result<(Resource, Result<Alteration, Refusal>), Refusal>;

pub async fn handle(
    context: &Context,
    request: AlterConfigsRequest,
    _version: i16,
) -> AlterConfigsResponse {
    let parts = request.resources.iter().map(|asked| {
        let values =
            by_key(asked.configs.iter().map(|one| (&one.name, value(&one.name, &one.value))));
        let resource = resource(context, asked.resource_type, &asked.resource_name)?;
        Ok((resource, values.map(Alteration::Replace)))
    });
    let results = submit(context, parts.collect(), Mode::from_validate_only(request.validate_only));
    let responses = request.resources.iter().zip(results.await).map(|(asked, result)| {
        let (error_code, error_message) = status(&result);
        alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone())
            .with_error_code(error_code)
            .with_error_message(error_message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

pub async fn handle_incremental(
    context: &Context,
    request: IncrementalAlterConfigsRequest,
    _version: i16,
) -> IncrementalAlterConfigsResponse {
    let mode = Mode::from_validate_only(request.validate_only);
    let stored = request.resources.iter().filter(|asked| asked.resource_type != LOGGERS);
    let parts = stored.map(|asked| {
        let edits = by_key(asked.configs.iter().map(|one| (&one.name, edit(one))));
        let resource = resource(context, asked.resource_type, &asked.resource_name)?;
        Ok((resource, edits.map(Alteration::Edit)))
    });
    let mut results = submit(context, parts.collect(), mode).await.into_iter();
    let responses = request.resources.iter().map(|asked| {
        let result = match asked.resource_type {
            LOGGERS => alter_loggers(context, asked, mode),
            _ => results.next().expect("every part has a result"),
        };
        let (error_code, error_message) = status(&result);
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone())
            .with_error_code(error_code)
            .with_error_message(error_message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

fn alter_loggers(
    context: &Context,
    asked: &AlterConfigsResource,
    mode: Mode,
) -> Result<(), Refusal> {
    config_resource::own_id(context, &asked.resource_name)?;
    let edits = by_key(asked.configs.iter().map(|one| (&one.name, edit(one))))?;
    let changes = Changes::check(&edits).map_err(|bad| match bad {
        BadChange::Unknown(_) => Refusal::new(ResponseError::InvalidConfig, bad),
        BadChange::Operation => invalid_request(bad),
    })?;
    if mode == Mode::Apply {
        changes.apply();
    }
    Ok(())
}

fn resource(context: &Context, kind: i8, name: &str) -> Result<Resource, Refusal> {
    if kind == TOPIC && name.is_empty() {
        return Err(invalid_request("Name a topic. Defaults for all topics are broker settings."));
    }
    config_resource::parse(context, kind, name)
}

fn edit(config: &AlterableConfig) -> Result<Edit, Refusal> {
    let value = || value(&config.name, &config.value);
    match config.config_operation {
        0 => value().map(Edit::Set),
        1 => Ok(Edit::Delete),
        2 => value().map(Edit::Append),
        3 => value().map(Edit::Subtract),
        other => Err(invalid_request(format!("There is no operation {other}."))),
    }
}

fn value(key: &str, value: &Option<StrBytes>) -> Result<String, Refusal> {
    let null = || invalid_request(format!("The value of {key:?} is null."));
    value.as_deref().map(str::to_owned).ok_or_else(null)
}

fn by_key<'a, T>(
    pairs: impl Iterator<Item = (&'a StrBytes, Result<T, Refusal>)>,
) -> Result<BTreeMap<String, T>, Refusal> {
    let mut by_key = BTreeMap::new();
    for (key, value) in pairs {
        if by_key.insert(key.to_string(), value?).is_some() {
            return Err(invalid_request(format!("The key {:?} is given twice.", key.as_str())));
        }
    }
    Ok(by_key)
}

/// Submits the sound parts as one command, and gives every part its result, in order.
async fn submit(context: &Context, parts: Vec<Part>, mode: Mode) -> Vec<Result<(), Refusal>> {
    let mut mentions: HashMap<Resource, usize> = HashMap::new();
    for (resource, _) in parts.iter().flatten() {
        *mentions.entry(resource.clone()).or_default() += 1;
    }
    let mut alterations = BTreeMap::new();
    let admit = |part: Part| {
        let (resource, alteration) = part?;
        if mentions[&resource] > 1 {
            return Err(invalid_request("The request names this resource more than once."));
        }
        alterations.insert(resource.clone(), alteration?);
        Ok(resource)
    };
    let mut admitted: Vec<_> = parts.into_iter().map(admit).collect();
    let own = Resource::Broker(context.config.node_id);
    let has_stores = context.config.uses_tls() && alterations.contains_key(&own);
    if has_stores && let Err(refusal) = check_stores(context, &alterations[&own]).await {
        alterations.remove(&own);
        let place = admitted.iter_mut().find(|it| it.as_ref().is_ok_and(|it| *it == own));
        *place.expect("it was admitted") = Err(refusal);
    }
    // Log levels are most wanted when the controllers cannot be reached.
    let outcome = match alterations.is_empty() {
        true => Ok(BTreeMap::new()),
        false => context.cluster.submit(AlterSettings { alterations, mode }).await,
    };
    if has_stores && mode == Mode::Apply {
        context.cluster.reload_stores().await;
    }

    let result = |admitted: Result<Resource, Refusal>| {
        let resource = admitted?;
        let result = outcome.as_ref().map_err(Refusal::clone)?[&resource].clone();
        result.map_err(|refusal| match (resource, refusal.error) {
            // Kafka reports a broker's bad setting as a bad request.
            (Resource::Broker(_) | Resource::Cluster, ResponseError::InvalidConfig) => {
                Refusal { error: ResponseError::InvalidRequest, ..refusal }
            }
            _ => refusal,
        })
    };
    admitted.into_iter().map(result).collect()
}

/// Any other fault in the alteration is left for the controller to name.
async fn check_stores(context: &Context, alteration: &Alteration) -> Result<(), Refusal> {
    let (config, image) = (Arc::clone(&context.config), context.image());
    let current = image.broker_settings(config.node_id);
    match alteration.apply(Scope::Broker, current) {
        Ok(altered) if alteration.bears_on_stores(current) => {
            let checking = blocking::run(Lane::Background, move || config.check_stores(&altered));
            checking.await.map_err(invalid_request)
        }
        _ => Ok(()),
    }
}
