//! Settings as DescribeConfigs and CreateTopics report them, sorted by name.
//!
//! Keys that ringroad ignores are not reported. A password's value is left out here, so no caller
//! can show it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::kind::ValueType;
use super::layers::{Layers, Overrides, Source, Stack};
use super::loggers;
use super::node::NodeConfig;
use super::per_listener;
use super::table::{self, BROKER_KEYS, BrokerKey, Setting, topic};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    pub name: Cow<'static, str>,
    pub value: Option<String>,
    pub source: Source,
    pub read_only: bool,
    pub value_type: ValueType,
    /// Every value that bears on the setting, strongest first.
    pub synonyms: Vec<Synonym>,
    pub doc: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: Cow<'static, str>,
    pub value: String,
    pub source: Source,
}

impl NodeConfig {
    pub fn describe_topic(&self, layers: Layers) -> Vec<Described> {
        let stack = Stack { layers, statics: &self.statics };
        let mut described: Vec<_> =
            topic::ALL.iter().filter_map(|setting| topic_entry(stack, setting)).collect();
        described.sort_by(|a, b| a.name.cmp(&b.name));
        described
    }

    pub fn describe_broker(&self, layers: Layers) -> Vec<Described> {
        let stack = Stack { layers, statics: &self.statics };
        let plain = BROKER_KEYS.iter().map(|key| broker_entry(key, synonyms(stack, key)));
        let given: BTreeSet<_> = stack.broker_layers().iter().flat_map(|it| it.1.keys()).collect();
        let prefixed = given.into_iter().filter_map(|name| listener_entry(stack, name));
        let mut described: Vec<_> = plain.chain(prefixed).collect();
        described.sort_by(|a, b| a.name.cmp(&b.name));
        described
    }
}

/// The dynamic defaults of all brokers: only those that are set.
pub fn describe_cluster(cluster: &Overrides) -> Vec<Described> {
    let entry = |(name, value): (&String, &String)| {
        let (key, name) = (per_listener::broker_key(name)?, Cow::from(name.clone()));
        let only = Synonym { name: name.clone(), value: value.clone(), source: Source::Cluster };
        Some(Described { name, ..broker_entry(key, vec![only]) })
    };
    cluster.iter().filter_map(entry).collect()
}

pub fn describe_loggers() -> Vec<Described> {
    let entry = |(name, level): (&'static str, &str)| Described {
        name: name.into(),
        value: Some(level.to_owned()),
        source: Source::Logger,
        read_only: false,
        value_type: ValueType::Unknown,
        synonyms: Vec::new(),
        doc: String::new(),
    };
    loggers::levels().map(entry).collect()
}

/// `None` for a setting that has no value, which Kafka leaves out too.
fn topic_entry(stack: Stack, setting: &Setting) -> Option<Described> {
    let value = stack.topic_value(setting)?;
    let own = (stack.layers.topic.contains_key(setting.name)).then(|| Synonym {
        name: setting.name.into(),
        value: value.clone(),
        source: Source::Topic,
    });
    let strongest = setting.fallbacks.first().and_then(|first| table::broker_key(first.name));
    let inherited = strongest.into_iter().flat_map(|key| synonyms(stack, key));
    let synonyms: Vec<_> = own.into_iter().chain(inherited).collect();
    Some(Described {
        name: setting.name.into(),
        value: Some(value),
        source: source(&synonyms),
        read_only: false,
        value_type: setting.kind.value_type(),
        synonyms,
        doc: setting.doc(),
    })
}

/// `None` for a key without a listener's prefix.
fn listener_entry(stack: Stack, name: &str) -> Option<Described> {
    let (_, key) = per_listener::split(name)?;
    let own = stack.broker_layers().into_iter().filter_map(|(source, layer)| {
        Some(Synonym { name: name.to_owned().into(), value: layer.get(name)?.clone(), source })
    });
    let entry = broker_entry(key, own.chain(synonyms(stack, key)).collect());
    let read_only = entry.read_only && !key.setting.is_reloadable;
    Some(Described { name: name.to_owned().into(), read_only, ..entry })
}

fn broker_entry(key: &BrokerKey, mut synonyms: Vec<Synonym>) -> Described {
    let is_secret = key.kind.value_type() == ValueType::Password;
    if is_secret {
        synonyms.iter_mut().for_each(|synonym| synonym.value.clear());
    }
    let shown = synonyms.first().filter(|_| !is_secret);
    Described {
        name: key.name.into(),
        value: shown.and_then(|first| key.kind.canonical(&first.value).ok()),
        source: source(&synonyms),
        read_only: !key.is_dynamic(),
        value_type: key.kind.value_type(),
        synonyms,
        doc: key.doc(),
    }
}

fn source(synonyms: &[Synonym]) -> Source {
    synonyms.first().map_or(Source::Default, |first| first.source)
}

/// The values of a key and of the other keys for the same topic default. As in Kafka, the list
/// starts at the first value of the key itself, so it is empty when only the others are set.
fn synonyms(stack: Stack, key: &BrokerKey) -> Vec<Synonym> {
    let family: Vec<&BrokerKey> = match key.setting.fallbacks {
        [] => vec![key],
        fallbacks => fallbacks.iter().filter_map(|one| table::broker_key(one.name)).collect(),
    };
    let given = stack.broker_layers().into_iter().flat_map(|(source, layer)| {
        family.iter().filter_map(move |one| Some((one.name, layer.get(one.name)?, source)))
    });
    let defaults =
        family.iter().filter_map(|one| Some((one.name, one.default.as_ref()?, Source::Default)));
    given
        .chain(defaults)
        .skip_while(|(name, ..)| *name != key.name)
        .map(|(name, value, source)| Synonym { name: name.into(), value: value.clone(), source })
        .collect()
}
