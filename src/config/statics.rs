//! The settings that a node starts with, each checked against the table on its own.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::error::{ConfigError, InvalidSetting, Origin};
use super::input::Entry;
use super::kind::ValueType;
use super::layers::{Overrides, typed};
use super::per_listener;
use super::table::{self, BROKER_KEYS, BrokerKey, Setting, foreign};

const KAFKAS_CLASSES: &str = "org.apache.kafka.common.security.";
const UNEXPANDED: &str = "ringroad does not expand ${...}; write the value itself";

#[derive(Default)]
pub(super) struct Statics {
    /// Only keys of the table, some with a listener's prefix, with canonical values.
    entries: BTreeMap<String, Entry>,
    /// Those that name a class of [`foreign::IDENTITY_CLASSES`] which is not Kafka's own.
    pub identity_classes: Vec<Entry>,
    pub warnings: Vec<String>,
}

impl Statics {
    /// Of two entries for one key the later counts, and the earlier is not even checked.
    pub fn check(entries: Vec<Entry>) -> Result<Self, ConfigError> {
        let mut by_key: BTreeMap<String, (usize, Entry, Option<Entry>)> = BTreeMap::new();
        for (index, entry) in entries.into_iter().enumerate() {
            let earlier = by_key.remove(&entry.key).map(|(_, earlier, _)| earlier);
            by_key.insert(entry.key.clone(), (index, entry, earlier));
        }
        let mut in_order: Vec<_> = by_key.into_values().collect();
        in_order.sort_by_key(|(index, ..)| *index);

        let mut statics = Self::default();
        for (_, entry, earlier) in in_order {
            if let Some(exposure) = foreign::exposure(&entry.key, &entry.value) {
                return Err(entry.invalid(format!("{exposure}. Remove the setting to accept that")));
            }
            match per_listener::broker_key(&entry.key) {
                Some(key) if key.name == super::CORDON_SETTING => {
                    let reason = "it counts only as a dynamic setting; see ringroad decommission";
                    statics.warnings.push(entry.warning(no_effect(reason)));
                }
                Some(key) => statics.keep(key, entry, earlier)?,
                None => {
                    statics.warnings.push(entry.warning(why_unused(&entry.key)));
                    let is_own = entry.value.is_empty() || entry.value.starts_with(KAFKAS_CLASSES);
                    if !is_own && foreign::IDENTITY_CLASSES.iter().any(|it| entry.key.ends_with(it))
                    {
                        statics.identity_classes.push(entry);
                    }
                }
            }
        }
        Ok(statics)
    }

    fn keep(
        &mut self,
        key: &BrokerKey,
        mut entry: Entry,
        earlier: Option<Entry>,
    ) -> Result<(), ConfigError> {
        // `ListenerSettings` checks the text of these, if it is needed.
        if !key.name.starts_with("ssl.") && !key.name.starts_with("sasl.") {
            check_text(&entry.value).map_err(|problem| entry.invalid(problem))?;
        }
        let contradicted = earlier
            .filter(|earlier| entry.origin != Origin::Override && earlier.value != entry.value);
        if let Some(reason) = key.setting.inert {
            self.warnings.push(entry.warning(no_effect(reason)));
        } else if let Some(Entry { origin, .. }) = contradicted {
            self.warnings.push(entry.warning(format!("replaces another value, at {origin}")));
        }
        entry.value = key.kind.canonical(&entry.value).map_err(|problem| entry.invalid(problem))?;
        self.entries.insert(entry.key.clone(), entry);
        Ok(())
    }

    pub fn is_set(&self, setting: &Setting) -> bool {
        self.entries.contains_key(setting.name)
    }

    /// The value or the default; empty if there is neither.
    pub fn text(&self, setting: &Setting) -> &str {
        let given = self.entries.get(setting.name).map(|entry| entry.value.as_str());
        given.or(setting.default).unwrap_or_default()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub fn get<T: FromStr>(&self, setting: &Setting) -> T {
        typed(setting, self.text(setting))
    }

    pub fn invalid(&self, setting: &Setting, problem: impl Into<String>) -> ConfigError {
        self.invalid_key(setting.name, problem)
    }

    /// By the key as it was written, which may have a listener's prefix.
    pub fn given(&self, key: &str) -> Option<&str> {
        self.entries.get(key).map(|entry| entry.value.as_str())
    }

    pub fn invalid_key(&self, key: &str, problem: impl Into<String>) -> ConfigError {
        let origin = self.entries.get(key).map_or(Origin::Default, |e| e.origin.clone());
        ConfigError::Invalid { origin, setting: InvalidSetting::new(key, problem) }
    }

    pub fn warn(&mut self, setting: &Setting, problem: impl Into<String>) {
        self.warnings.push(self.invalid(setting, problem).to_string());
    }

    /// A password's value is left empty.
    pub fn values(&self) -> Overrides {
        let shown = |name: &str, entry: &Entry| match per_listener::broker_key(name) {
            Some(key) if key.kind.value_type() != ValueType::Password => entry.value.clone(),
            _ => String::new(),
        };
        self.entries.iter().map(|(name, entry)| (name.to_string(), shown(name, entry))).collect()
    }
}

pub(super) fn check_text(value: &str) -> Result<(), &'static str> {
    if value.contains(char::REPLACEMENT_CHARACTER) {
        return Err("the value is not valid UTF-8");
    }
    if value.contains("${") { Err(UNEXPANDED) } else { Ok(()) }
}

fn why_unused(name: &str) -> String {
    if let Some(fallback) = table::topic_setting(name).and_then(|topic| topic.fallbacks.first()) {
        return format!("ignored, because it is a topic setting; its default is {}", fallback.name);
    }
    foreign::why_ignored(name).map(no_effect).unwrap_or_else(|| {
        let known = BROKER_KEYS.iter().map(|key| key.name).chain(foreign::names());
        format!("unknown and ignored{}", table::hint(name, known))
    })
}

pub(super) fn no_effect(reason: &str) -> String {
    format!("has no effect, because {reason}")
}
