//! Properties from a file and from flags. A command takes those that it honours, and whatever is
//! left is refused: nothing is silently ignored.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use ringroad::client::{Address, Cluster, Settings};
use ringroad::config::{ClientSecurity, Protocol, read_properties};
use ringroad::sasl::{Login, Mechanism};
use ringroad::tls::{self, ClientContext};
use ringroad::types::Secret;

pub const INT_MAX: u64 = i32::MAX as u64;
const REQUEST_TIMEOUT_DEFAULT: Duration = Duration::from_secs(30);
const MECHANISM: &str = "sasl.mechanism";
const JAAS: &str = "sasl.jaas.config";
/// The protocol's limit on a string.
const NAME_BYTES_MAX: usize = i16::MAX as usize;

/// Settings of only the producer or only the consumer. One file often serves all the commands.
const OF_ONE_CLIENT: &str = "\
    acks batch.size buffer.memory compression.type compression.gzip.level compression.zstd.level \
    delivery.timeout.ms enable.idempotence key.serializer linger.ms max.block.ms \
    max.in.flight.requests.per.connection max.request.size partitioner.class \
    partitioner.ignore.keys retries value.serializer allow.auto.create.topics \
    auto.commit.interval.ms auto.offset.reset enable.auto.commit fetch.max.bytes \
    fetch.max.wait.ms fetch.min.bytes group.id group.instance.id group.protocol \
    heartbeat.interval.ms isolation.level key.deserializer max.partition.fetch.bytes \
    max.poll.interval.ms max.poll.records partition.assignment.strategy session.timeout.ms \
    value.deserializer";

#[derive(Debug)]
pub struct Property {
    key: String,
    /// As written: a separator may be a space.
    pub value: String,
    origin: String,
}

impl Property {
    pub fn invalid(&self, problem: impl Display) -> anyhow::Error {
        anyhow!("{}: {}: {problem}", self.origin, self.key.escape_debug())
    }

    pub fn parse<T, E: Display>(&self, parse: impl Fn(&str) -> Result<T, E>) -> anyhow::Result<T> {
        let value = self.value.trim();
        parse(value).map_err(|why| self.invalid(format_args!("{value:?}: {why}")))
    }
}

#[derive(Debug, Default)]
pub struct Properties(BTreeMap<String, Property>);

impl Properties {
    /// `pairs`, which came with `flag`, win over the file.
    pub fn load(file: Option<&Path>, flag: &str, pairs: &[String]) -> anyhow::Result<Self> {
        let mut properties = Self::default();
        if let Some(file) = file {
            for (key, value, line) in read_properties(file).map_err(|error| anyhow!("{error}"))? {
                properties.set(&key, Some(value), &format!("{}:{line}", file.display()));
            }
        }
        for pair in pairs {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            properties.set(key, Some(value), flag);
        }
        Ok(properties)
    }

    /// For a flag that stands for a property, and wins over it if given.
    pub fn set(&mut self, key: &str, value: Option<impl ToString>, origin: &str) {
        if let Some(value) = value {
            let key = key.trim().to_ascii_lowercase();
            let (value, origin) = (value.to_string(), origin.to_owned());
            self.0.insert(key.clone(), Property { key, value, origin });
        }
    }

    pub fn take(&mut self, key: &str) -> Option<Property> {
        self.0.remove(key)
    }

    pub fn parse<T, E: Display>(
        &mut self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> anyhow::Result<Option<T>> {
        self.take(key).map(|property| property.parse(parse)).transpose()
    }

    pub fn bytes(&mut self, key: &str) -> Option<Vec<u8>> {
        self.take(key).map(|property| property.value.into_bytes())
    }

    pub fn name(&mut self, key: &str) -> anyhow::Result<Option<String>> {
        self.parse(key, name)
    }

    pub fn number(&mut self, key: &str, range: RangeInclusive<u64>) -> anyhow::Result<Option<u64>> {
        self.parse(key, |text| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.ok_or(format!(
                "expected a whole number from {} to {}",
                range.start(),
                range.end()
            ))
        })
    }

    pub fn millis(&mut self, key: &str, least: u64) -> anyhow::Result<Option<Duration>> {
        // Java's "for ever" is the largest long, which no clock can add.
        let millis = self.number(key, least..=i64::MAX as u64)?;
        Ok(millis.map(|millis| Duration::from_millis(millis.min(INT_MAX))))
    }

    pub fn switch(&mut self, key: &str) -> anyhow::Result<Option<bool>> {
        self.choice(key, &[("true", true), ("false", false)])
    }

    pub fn choice<T: Clone>(
        &mut self,
        key: &str,
        known: &[(&str, T)],
    ) -> anyhow::Result<Option<T>> {
        self.parse(key, |text| choose(text, known))
    }

    /// Takes the settings that every client has.
    pub fn cluster(&mut self, bootstrap: &[Address], client_id: &str) -> anyhow::Result<Cluster> {
        // As in Kafka's scripts, the flag wins.
        self.take("bootstrap.servers");
        let security = self.security()?;
        let client_id = self.name("client.id")?.unwrap_or(client_id.to_owned()).leak();
        let timeout = self.millis("request.timeout.ms", 1)?.unwrap_or(REQUEST_TIMEOUT_DEFAULT);
        Ok(Cluster {
            bootstrap: bootstrap.to_vec(),
            settings: Settings { client_id, timeout, security },
        })
    }

    /// Takes the settings for TLS and SASL.
    pub fn security(&mut self) -> anyhow::Result<&'static ClientSecurity> {
        let protocol = self.parse("security.protocol", str::parse)?.unwrap_or(Protocol::Plaintext);
        let tls = protocol.has_tls().then(|| self.tls()).transpose()?;
        let login = protocol.has_sasl().then(|| self.login()).transpose()?;
        for unused in
            tls::KEYS.into_iter().chain([MECHANISM, JAAS]).filter_map(|key| self.take(key))
        {
            tracing::warn!("{}", unused.invalid(format_args!("has no effect with {protocol}")));
        }
        Ok(ClientSecurity { tls, login }.leak())
    }

    fn tls(&mut self) -> anyhow::Result<Arc<ClientContext>> {
        let given: BTreeMap<_, _> =
            tls::KEYS.into_iter().filter_map(|key| self.take(key).map(|it| (key, it))).collect();
        let settings =
            tls::Settings::read(|key| given.get(key).map(|it| Secret::new(it.value.trim())));
        ClientContext::new(settings).map(Arc::new).map_err(|error| match given.get(error.key) {
            Some(property) => property.invalid(error.problem),
            None => error.into(),
        })
    }

    fn login(&mut self) -> anyhow::Result<Login> {
        let mechanism: Option<Mechanism> = self.parse(MECHANISM, str::parse)?;
        let mechanism = mechanism
            .context("SASL needs sasl.mechanism: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")?;
        let jaas = self.take(JAAS).context("SASL needs sasl.jaas.config")?;
        Login::from_jaas(mechanism, &Secret::new(&jaas.value)).map_err(|why| jaas.invalid(why))
    }

    /// As `finish`, but only warns of another command's settings, to which Kafka's script gives no
    /// effect either.
    pub fn finish_client(mut self) -> anyhow::Result<()> {
        for property in OF_ONE_CLIENT.split(' ').filter_map(|key| self.take(key)) {
            tracing::warn!("{}", property.invalid("has no effect on this command"));
        }
        self.finish()
    }

    /// Refuses what has not been taken. Leaves its value out, which may be a password.
    pub fn finish(self) -> anyhow::Result<()> {
        match self.0.values().next() {
            Some(left) => bail!(left.invalid("not supported; docs/commands.md lists what is")),
            None => Ok(()),
        }
    }
}

/// For a command whose other settings are flags.
pub fn client_settings(
    file: Option<&Path>,
    client_id: &str,
    timeout: Duration,
) -> anyhow::Result<Settings> {
    let mut properties = Properties::load(file, "", &[])?;
    for unused in ["request.timeout.ms", "default.api.timeout.ms"]
        .map(|key| properties.take(key))
        .iter()
        .flatten()
    {
        tracing::warn!("{}", unused.invalid("has no effect on this command"));
    }
    let settings = properties.cluster(&[], client_id)?.settings;
    properties.finish_client().map(|()| Settings { timeout, ..settings })
}

pub fn choose<T: Clone>(text: &str, known: &[(&str, T)]) -> Result<T, String> {
    let found = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|(_, value)| value.clone()).ok_or_else(|| {
        let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
        format!("not supported; use {}", names.join(" or "))
    })
}

/// A group's, a member's or a client's name.
pub fn name(text: &str) -> Result<String, String> {
    match text.len() {
        ..=NAME_BYTES_MAX => Ok(text.to_owned()),
        _ => Err(format!("a name may have {NAME_BYTES_MAX} bytes at most")),
    }
}
