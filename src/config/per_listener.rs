//! The settings of one listener: `listener.name.<name>.<key>` wins over the node's `<key>`.

use std::str::FromStr;

use super::error::ConfigError;
use super::layers::typed;
use super::statics::{Statics, check_text};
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

/// Whether a key names a listener's key store or trust store, or a part of one.
pub fn is_store_setting(name: &str) -> bool {
    split(name).is_some_and(|(_, key)| key.setting.is_reloadable)
}

pub(super) fn prefix(listener: &str) -> String {
    format!("{PREFIX}{}.", listener.to_ascii_lowercase())
}

/// The static settings as one listener sees them.
pub(super) struct ListenerSettings<'a> {
    statics: &'a Statics,
    /// Strongest first, and ending with the empty one.
    prefixes: Vec<String>,
}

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
    pub fn key(&self, name: &str) -> String {
        let mut keys = self.prefixes.iter().map(|prefix| format!("{prefix}{name}"));
        keys.find(|key| self.statics.given(key).is_some()).unwrap_or_else(|| name.into())
    }

    /// The value or the default; empty if there is neither.
    pub fn text(&self, setting: &Setting) -> &'a str {
        self.statics.given(&self.key(setting.name)).or(setting.default).unwrap_or_default()
    }

    pub fn get<T: FromStr>(&self, setting: &Setting) -> T {
        typed(setting, self.text(setting))
    }

    /// `None` if it is not set.
    pub fn secret(&self, name: &str) -> Result<Option<Secret>, ConfigError> {
        let Some(value) = self.statics.given(&self.key(name)) else { return Ok(None) };
        check_text(value).map_err(|problem| self.invalid(name, problem))?;
        Ok(Some(Secret::new(value)))
    }

    pub fn invalid(&self, name: &str, problem: impl ToString) -> ConfigError {
        self.statics.invalid_key(&self.key(name), problem.to_string())
    }
}
