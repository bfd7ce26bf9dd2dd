//! Changing the stored settings of a topic, a broker or the whole cluster. What may be stored, and
//! what an edit means, is `config`'s business.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::{Command, Draft, Mode, Refusal};
use crate::config::{Alteration, CORDON_ALL, CORDON_SETTING, Scope, is_store_setting};
use crate::metadata::{Record, Settings};
use crate::types::NodeId;

/// The longest string that every version of DescribeConfigs can carry.
const VALUE_BYTES_MAX: usize = i16::MAX as usize;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Resource {
    Topic(String),
    Broker(NodeId),
    /// The default for every broker.
    Cluster,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlterSettings {
    pub alterations: BTreeMap<Resource, Alteration>,
    pub mode: Mode,
}

impl Command for AlterSettings {
    /// Has every key of `alterations`.
    type Outcome = BTreeMap<Resource, Result<(), Refusal>>;

    fn decide(self, draft: &mut Draft) -> Self::Outcome {
        let outcome: Self::Outcome =
            draft.decide_each(self.mode, self.alterations, |draft, (resource, alteration)| {
                let result = alter(draft, &resource, &alteration);
                (resource, result)
            });
        // A new `min.insync.replicas`, or leave to elect uncleanly, takes effect in the same change.
        if self.mode == Mode::Apply && outcome.values().any(Result::is_ok) {
            draft.revise_all(|_| {});
        }
        outcome
    }
}

fn alter(draft: &mut Draft, resource: &Resource, alteration: &Alteration) -> Result<(), Refusal> {
    let image = &draft.image;
    let changed = |scope, current| {
        let new = altered(alteration, scope, current)?;
        check_stores(resource, &new)?;
        check_cordon(resource, &new).map(|()| (new != *current).then_some(new))
    };
    let record = match *resource {
        Resource::Topic(ref name) => {
            let topic = image.topic(name).ok_or_else(|| Refusal::unknown_topic(name))?;
            changed(Scope::Topic, &topic.settings)?
                .map(|settings| Record::TopicSettings { topic: topic.id, settings })
        }
        Resource::Broker(broker) if image.broker(broker).is_none() => {
            let message = format!("Broker {broker} is not registered.");
            return Err(Refusal::new(ResponseError::BrokerIdNotRegistered, message));
        }
        Resource::Broker(broker) => changed(Scope::Broker, image.broker_settings(broker))?
            .map(|settings| Record::BrokerSettings { broker, settings }),
        Resource::Cluster => changed(Scope::Broker, image.cluster_settings())?
            .map(|settings| Record::ClusterSettings { settings }),
    };
    if let Some(record) = record {
        draft.push(record);
    }
    Ok(())
}

/// Only the broker itself can tell whether a store will load.
fn check_stores(resource: &Resource, settings: &Settings) -> Result<(), Refusal> {
    match settings.keys().find(|key| *resource == Resource::Cluster && is_store_setting(key)) {
        Some(key) => {
            let message = format!("{}: it can only be set for one broker", key.escape_debug());
            Err(Refusal::new(ResponseError::InvalidConfig, message))
        }
        None => Ok(()),
    }
}

fn check_cordon(resource: &Resource, settings: &Settings) -> Result<(), Refusal> {
    let problem = match (resource, settings.get(CORDON_SETTING).map(|value| value.trim())) {
        (_, None) | (Resource::Broker(_), Some("" | CORDON_ALL)) => return Ok(()),
        (Resource::Broker(_), _) => "ringroad cordons only whole brokers, with *",
        _ => "it can only be set for one broker",
    };
    Err(Refusal::new(ResponseError::InvalidConfig, format!("{CORDON_SETTING}: {problem}")))
}

pub(super) fn altered(
    alteration: &Alteration,
    scope: Scope,
    current: &Settings,
) -> Result<Settings, Refusal> {
    let settings = alteration
        .apply(scope, current)
        .map_err(|invalid| Refusal::new(ResponseError::InvalidConfig, invalid))?;
    if let Some((key, _)) = settings.iter().find(|(_, value)| value.len() > VALUE_BYTES_MAX) {
        let message = format!("{key}: the value is longer than {VALUE_BYTES_MAX} bytes");
        return Err(Refusal::new(ResponseError::InvalidConfig, message));
    }
    Ok(settings)
}
