//! The settings of one listener: `listener.name.<name>.<key>` wins over the node's `<key>`.

use super::error::ConfigError;
use super::protocol::{ClientSecurity, Protocol};
use super::statics::Statics;
use super::table::{self, BROKER_KEYS, BrokerKey, Setting};
use crate::types::Secret;

const PREFIX: &str = "listener.name.";

/// The row of `listener.name.<name>.<key>` or `listener.name.<name>.<mechanism>.<key>`, and what
/// stands between the prefix and the key.
pub(super) fn split(name: &str) -> Option<(&str, &'static BrokerKey)> {
    let rest = name.strip_prefix(PREFIX)?;
    let keys = BROKER_KEYS.iter().filter(|key| key.setting.is_per_listener);
    let found = keys.filter_map(|key| Some((rest.strip_suffix(key.name)?.strip_suffix('.')?, key)));
    found.filter(|(owner, _)| !owner.is_empty()).max_by_key(|(_, key)| key.name.len())
}

/// The row of a key, with or without a listener's prefix.
pub(super) fn broker_key(name: &str) -> Option<&'static BrokerKey> {
    table::broker_key(name).or_else(|| Some(split(name)?.1))
}

pub(super) fn prefix(listener: &str) -> String {
    format!("{PREFIX}{}.", listener.to_ascii_lowercase())
}

/// The static settings as one listener sees them.
pub(super) struct ListenerSettings<'a> {
    pub statics: &'a Statics,
    /// Strongest first, and ending with the empty one.
    prefixes: Vec<String>,
}

#[allow(dead_code)]
impl<'a> ListenerSettings<'a> {
    pub fn new(statics: &'a Statics, listener: &str) -> Self {
        Self { statics, prefixes: vec![prefix(listener), String::new()] }
    }

    /// Puts `listener.name.<name>.<mechanism>.<key>` before the others.
    pub fn for_mechanism(&self, mechanism: &str) -> Self {
        let own = format!("{}{}.", self.prefixes[0], mechanism.to_ascii_lowercase());
        Self { statics: self.statics, prefixes: [&[own], &self.prefixes[..]].concat() }
    }

    /// The key that gives the value: the strongest that is set, or else the bare one.
    pub fn key(&self, setting: &Setting) -> String {
        let mut keys = self.prefixes.iter().map(|prefix| format!("{prefix}{}", setting.name));
        keys.find(|key| self.statics.given(key).is_some()).unwrap_or_else(|| setting.name.into())
    }

    pub fn is_set(&self, setting: &Setting) -> bool {
        self.statics.given(&self.key(setting)).is_some()
    }

    /// The value or the default; empty if there is neither.
    pub fn text(&self, setting: &Setting) -> &'a str {
        self.statics.given(&self.key(setting)).or(setting.default).unwrap_or_default()
    }

    pub fn secret(&self, setting: &Setting) -> Option<Secret> {
        self.statics.given(&self.key(setting)).map(Secret::new)
    }

    pub fn invalid(&self, setting: &Setting, problem: impl Into<String>) -> ConfigError {
        self.statics.invalid_key(&self.key(setting), problem)
    }
}

/// How this node connects to the listener of that name on other nodes. As in Kafka, it does so
/// with the settings of its own listener of that name.
pub(super) fn towards(
    _statics: &Statics,
    _listener: &str,
    protocol: Protocol,
) -> Result<&'static ClientSecurity, ConfigError> {
    Ok(ClientSecurity { protocol }.leak())
}
