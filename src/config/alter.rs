//! Which settings clients may store, and how a request changes those that are stored.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::error::InvalidSetting;
use super::kind::{Kind, ValueType, distinct, items};
use super::layers::{Layers, Overrides, Stack};
use super::per_listener;
use super::table::{self, BROKER_KEYS, foreign, topic as row};

/// Whose settings: a topic's, or the dynamic ones of a broker or of all brokers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Topic,
    Broker,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Alteration {
    /// AlterConfigs: whatever is left out goes back to its default.
    Replace(Overrides),
    /// IncrementalAlterConfigs: whatever is left out stays.
    Edit(BTreeMap<String, Edit>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edit {
    Set(String),
    Delete,
    Append(String),
    Subtract(String),
}

impl Alteration {
    /// The settings to store in place of `current`, checked as a whole.
    pub fn apply(&self, scope: Scope, current: &Overrides) -> Result<Overrides, InvalidSetting> {
        let altered = match self {
            Self::Replace(overrides) => overrides.clone(),
            Self::Edit(edits) => {
                let mut altered = current.clone();
                for (key, edit) in edits {
                    match edit.apply(scope, key, current)? {
                        Some(value) => altered.insert(key.clone(), value),
                        None => altered.remove(key),
                    };
                }
                altered
            }
        };
        scope.check(&altered)?;
        Ok(altered)
    }

    pub fn bears_on_stores(&self, current: &Overrides) -> bool {
        let is_store = |key: &String| per_listener::is_store_setting(key);
        match self {
            Self::Replace(overrides) => overrides.keys().chain(current.keys()).any(is_store),
            Self::Edit(edits) => edits.keys().any(is_store),
        }
    }
}

impl Edit {
    fn apply(
        &self,
        scope: Scope,
        key: &str,
        current: &Overrides,
    ) -> Result<Option<String>, InvalidSetting> {
        // As in Kafka, a list that is not set starts from the table's default, not the broker's.
        let list = || match scope.look_up(key)? {
            (kind, default) if kind.value_type() == ValueType::List => {
                Ok(items(current.get(key).map(String::as_str).or(default).unwrap_or_default()))
            }
            _ => Err(InvalidSetting::new(key, "only a list can be appended to or subtracted from")),
        };
        Ok(match self {
            Self::Set(value) => Some(value.clone()),
            Self::Delete => None,
            Self::Append(more) => Some(distinct(list()?.chain(items(more))).join(",")),
            Self::Subtract(fewer) => {
                let fewer: HashSet<_> = items(fewer).collect();
                Some(list()?.filter(|item| !fewer.contains(item)).collect::<Vec<_>>().join(","))
            }
        })
    }
}

impl Scope {
    fn check(self, overrides: &Overrides) -> Result<(), InvalidSetting> {
        for (key, value) in overrides {
            let (kind, _) = self.look_up(key)?;
            kind.canonical(value).map_err(|problem| InvalidSetting::new(key, problem))?;
        }
        let (min, max) = (&row::MIN_COMPACTION_LAG_MS, &row::MAX_COMPACTION_LAG_MS);
        let (layers, min_name, max_name) = match self {
            Self::Topic => (Layers { topic: overrides, ..Layers::EMPTY }, min.name, max.name),
            Self::Broker => {
                let layers = Layers { broker: overrides, ..Layers::EMPTY };
                (layers, min.fallbacks[0].name, max.fallbacks[0].name)
            }
        };
        let stack = Stack { layers, statics: &Overrides::new() };
        if stack.get::<i64>(min) > stack.get(max) {
            return Err(InvalidSetting::new(min_name, format!("must not be above {max_name}")));
        }
        Ok(())
    }

    /// The kind and the default of a key that may be stored.
    fn look_up(self, name: &str) -> Result<(Kind, Option<&'static str>), InvalidSetting> {
        let problem = match self {
            Self::Topic => match table::topic_setting(name) {
                Some(setting) => return Ok((setting.kind, setting.default)),
                None => format!(
                    "not a topic setting{}",
                    hint(name, row::ALL.iter().map(|row| row.name))
                ),
            },
            Self::Broker => match per_listener::broker_key(name) {
                Some(key) if key.name != name && name.contains(|c: char| c.is_uppercase()) => {
                    "write the listener's name in lower case".into()
                }
                Some(key) if key.is_dynamic() || per_listener::is_store_setting(name) => {
                    return Ok((key.kind, key.default.as_deref()));
                }
                Some(key) if key.setting.is_reloadable => {
                    "it changes for one listener at a time; put listener.name.NAME. before it"
                        .into()
                }
                Some(key) => match key.setting.fallbacks.first() {
                    Some(dynamic) => format!("cannot be changed dynamically; set {}", dynamic.name),
                    None => "cannot be changed dynamically; set it in the properties file".into(),
                },
                None => unknown_broker_key(name),
            },
        };
        Err(InvalidSetting::new(name, problem))
    }
}

fn unknown_broker_key(name: &str) -> String {
    if let Some(reason) = foreign::why_ignored(name) {
        return format!("would have no effect, because {reason}");
    }
    let dynamic = BROKER_KEYS.iter().filter(|key| key.is_dynamic()).map(|key| key.name);
    format!("not a broker setting{}", hint(name, dynamic))
}

/// One request may bring many unknown keys, so only names of about the same length are compared.
fn hint(name: &str, known: impl Iterator<Item = &'static str>) -> String {
    table::hint(name, known.filter(|known| known.len().abs_diff(name.len()) <= "log.".len()))
}
