//! The `ssl.*` settings of one listener or one client, as they were written.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::types::Secret;

/// The keys of one store.
pub(super) struct StoreKeys {
    pub kind: &'static str,
    pub location: &'static str,
    pub password: &'static str,
    /// PEM text in place of a file.
    pub certificates: &'static str,
}

pub(super) const KEYSTORE: StoreKeys = StoreKeys {
    kind: "ssl.keystore.type",
    location: "ssl.keystore.location",
    password: "ssl.keystore.password",
    certificates: "ssl.keystore.certificate.chain",
};
pub(super) const TRUSTSTORE: StoreKeys = StoreKeys {
    kind: "ssl.truststore.type",
    location: "ssl.truststore.location",
    password: "ssl.truststore.password",
    certificates: "ssl.truststore.certificates",
};
pub(super) const KEY: &str = "ssl.keystore.key";
pub(super) const KEY_PASSWORD: &str = "ssl.key.password";
pub(super) const PROTOCOL: &str = "ssl.protocol";
pub(super) const PROTOCOLS: &str = "ssl.enabled.protocols";
pub(super) const CIPHERS: &str = "ssl.cipher.suites";
pub(super) const IDENTIFICATION: &str = "ssl.endpoint.identification.algorithm";
pub(super) const MAPPING_RULES: &str = "ssl.principal.mapping.rules";
pub const CLIENT_AUTH: &str = "ssl.client.auth";

pub const KEYS: [&str; 16] = [
    KEYSTORE.kind,
    KEYSTORE.location,
    KEYSTORE.password,
    KEYSTORE.certificates,
    TRUSTSTORE.kind,
    TRUSTSTORE.location,
    TRUSTSTORE.password,
    TRUSTSTORE.certificates,
    KEY,
    KEY_PASSWORD,
    PROTOCOL,
    PROTOCOLS,
    CIPHERS,
    IDENTIFICATION,
    MAPPING_RULES,
    CLIENT_AUTH,
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct TlsError {
    /// The setting to look at.
    pub key: &'static str,
    pub problem: String,
}

pub(super) fn invalid(key: &'static str, problem: impl Display) -> TlsError {
    TlsError { key, problem: problem.to_string() }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings(BTreeMap<&'static str, Secret>);

impl Settings {
    /// Asks for each of [`KEYS`].
    pub fn read(mut get: impl FnMut(&'static str) -> Option<Secret>) -> Self {
        Self(KEYS.into_iter().filter_map(|key| Some((key, get(key)?))).collect())
    }

    pub(super) fn overridden_by(&self, stronger: &Self) -> Self {
        Self(self.0.clone().into_iter().chain(stronger.0.clone()).collect())
    }

    /// `None` if it is empty, too.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(Secret::expose).filter(|value| !value.is_empty())
    }

    pub(super) fn is_blank(&self, key: &str) -> bool {
        self.0.contains_key(key) && self.get(key).is_none()
    }

    /// The one of `known` that it is set to, in any letter case.
    pub(super) fn choice(
        &self,
        key: &'static str,
        known: &[&'static str],
    ) -> Result<Option<&'static str>, TlsError> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let found = known.iter().find(|it| it.eq_ignore_ascii_case(value));
        let unknown = || invalid(key, format!("expected {}, found {value:?}", known.join(" or ")));
        found.map(|&it| Some(it)).ok_or_else(unknown)
    }

    /// True too if the list is not set.
    pub(super) fn lists(&self, key: &str, item: &str) -> bool {
        self.get(key)
            .is_none_or(|all| all.split(',').any(|it| it.trim().eq_ignore_ascii_case(item)))
    }
}
