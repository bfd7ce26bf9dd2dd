//! What protects each listener, and how this node gets into those of others.

use std::sync::Arc;
use std::time::Duration;

use super::error::{ConfigError, quote};
use super::kind::{distinct, items};
use super::per_listener::{self, ListenerSettings};
use super::protocol::{ClientSecurity, Protocol};
use super::statics::{Statics, no_effect};
use super::table::{Setting, security as row};
use crate::sasl::{Jaas, Login, Mechanism, Passwords};
use crate::tls::{self, ClientContext, ServerContext};
use crate::types::Secret;

/// How clients log in to one listener.
#[derive(Debug, PartialEq, Eq)]
pub struct Logins {
    pub offers: Vec<Offer>,
    pub passwords: Passwords,
    /// Until a connection has logged in.
    pub frame_bytes_max: usize,
    pub failure_delay: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    pub mechanism: Mechanism,
    /// `None` if a login lasts as long as its connection.
    pub lifetime: Option<Duration>,
}

/// Empty for a PLAINTEXT listener.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Protection {
    pub tls: Option<Arc<ServerContext>>,
    pub logins: Option<Arc<Logins>>,
    /// Whether every client must prove who it is.
    pub authenticates: bool,
}

pub(super) fn protection(
    statics: &Statics,
    listener: &str,
    protocol: Protocol,
) -> Result<Protection, ConfigError> {
    let (own, prefix) = (ListenerSettings::new(statics, listener), per_listener::prefix(listener));
    let applies = |key: &str| key.starts_with(&prefix) || !key.starts_with("listener.name.");
    let class = statics.identity_classes.iter().find(|entry| applies(&entry.key));
    if let Some(entry) = class.filter(|_| protocol != Protocol::Plaintext) {
        let problem = "ringroad cannot run a Java class, so clients would be told apart in \
            another way. Remove the setting to accept that";
        return Err(entry.invalid(problem));
    }
    let serve = || {
        let context = ServerContext::new(tls_settings(&own, protocol)?);
        context.map(Arc::new).map_err(|error| own.invalid(error.key, error.problem))
    };
    let needs_certificate =
        protocol.has_tls() && own.text(&row::CLIENT_AUTH).eq_ignore_ascii_case("required");
    Ok(Protection {
        tls: protocol.has_tls().then(serve).transpose()?,
        logins: protocol.has_sasl().then(|| logins(&own).map(Arc::new)).transpose()?,
        authenticates: protocol.has_sasl() || needs_certificate,
    })
}

/// How this node connects to the listener of that name on other nodes. As in Kafka, it does so
/// with the settings of its own listener of that name. `choice` names the mechanism.
pub(super) fn towards(
    statics: &Statics,
    (listener, protocol): (&str, Protocol),
    choice: &Setting,
) -> Result<&'static ClientSecurity, ConfigError> {
    let own = ListenerSettings::new(statics, listener);
    let connect = || {
        let context = ClientContext::new(tls_settings(&own, protocol)?);
        context.map(Arc::new).map_err(|error| own.invalid(error.key, error.problem))
    };
    let tls = protocol.has_tls().then(connect).transpose()?;
    let login = protocol.has_sasl().then(|| account(&own, choice)).transpose()?;
    Ok(ClientSecurity { tls, login }.leak())
}

fn tls_settings(own: &ListenerSettings, protocol: Protocol) -> Result<tls::Settings, ConfigError> {
    tls::KEYS.iter().try_for_each(|key| own.secret(key).map(drop))?;
    let is_passed_over =
        |key| key == tls::CLIENT_AUTH && protocol.has_sasl() && own.key(key) == key;
    Ok(tls::Settings::read(|key| own.secret(key).ok()?.filter(|_| !is_passed_over(key))))
}

fn mechanisms(own: &ListenerSettings, setting: &Setting) -> Result<Vec<Mechanism>, ConfigError> {
    let parse = |name: &str| {
        name.parse().map_err(|why| own.invalid(setting.name, format!("{}: {why}", quote(name))))
    };
    distinct(items(own.text(setting))).into_iter().map(parse).collect()
}

fn enabled(own: &ListenerSettings) -> Result<Vec<Mechanism>, ConfigError> {
    let enabled = mechanisms(own, &row::MECHANISMS)?;
    if enabled.is_empty() {
        let problem = "a listener with SASL needs some of PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512";
        return Err(own.invalid(row::MECHANISMS.name, problem));
    }
    Ok(enabled)
}

fn logins(own: &ListenerSettings) -> Result<Logins, ConfigError> {
    let (mut offers, mut passwords) = (Vec::new(), Passwords::default());
    for mechanism in enabled(own)? {
        let own = own.for_mechanism(mechanism.name());
        let jaas = own.secret(row::JAAS.name)?.as_ref().map(Jaas::parse).transpose();
        let jaas = jaas.map_err(|why| own.invalid(row::JAAS.name, why))?;
        if mechanism == Mechanism::Plain {
            let nobody = || own.invalid(row::JAAS.name, "PLAIN needs user_NAME=\"password\" in it");
            let users = jaas.as_ref().map(Passwords::of);
            passwords = users.filter(|it| !it.is_empty()).ok_or_else(nobody)?;
        }
        let lifetime = Duration::from_millis(own.get(&row::REAUTH_MS));
        offers.push(Offer { mechanism, lifetime: Some(lifetime).filter(|it| !it.is_zero()) });
    }
    Ok(Logins {
        offers,
        passwords,
        frame_bytes_max: own.get(&row::LOGIN_BYTES_MAX),
        failure_delay: Duration::from_millis(own.get(&row::FAILURE_DELAY_MS)),
    })
}

fn account(own: &ListenerSettings, choice: &Setting) -> Result<Login, ConfigError> {
    let mechanism = match mechanisms(own, choice)?[..] {
        [] => enabled(own)?[0],
        [chosen] => chosen,
        _ => return Err(own.invalid(choice.name, "it names more than one mechanism")),
    };
    let offered = mechanisms(own, &row::MECHANISMS)?;
    if !offered.is_empty() && !offered.contains(&mechanism) {
        let problem = format!("{mechanism} is not in {}", own.key(row::MECHANISMS.name));
        return Err(own.invalid(choice.name, problem));
    }
    let own = own.for_mechanism(mechanism.name());
    let unset = || own.invalid(row::JAAS.name, format!("nodes need it to log in by {mechanism}"));
    let jaas = own.secret(row::JAAS.name)?.ok_or_else(unset)?;
    Login::from_jaas(mechanism, &jaas).map_err(|why| own.invalid(row::JAAS.name, why))
}

/// In the form of `kafka-storage.sh format --add-scram`. No message quotes the value.
pub(super) fn first_users(statics: &Statics) -> Result<Vec<Login>, ConfigError> {
    let parse = |text: &str| {
        let (mechanism, rest) = text.trim_start_matches([';', ' ']).split_once("=[name=")?;
        let (name, password) = rest.split_once(",password=")?;
        let (name, password) = (name.trim_matches('"'), password.trim_matches('"'));
        let mechanism = mechanism.parse().ok().filter(|&it| it != Mechanism::Plain)?;
        let is_sound = (1..=crate::sasl::NAME_BYTES_MAX).contains(&name.len())
            && !password.is_empty()
            && !password.contains(",iterations=");
        is_sound.then(|| Login::new(mechanism, name, Secret::new(password)))
    };
    let text = statics.text(&row::FIRST_USERS).trim_end_matches(';');
    let users = text.split_inclusive(']').map(|it| parse(it.strip_suffix(']')?));
    users.collect::<Option<_>>().ok_or_else(|| {
        let problem = "expected SCRAM-SHA-256=[name=NAME,password=TEXT], or the same for \
            SCRAM-SHA-512, with ; between users and no ] in a password";
        statics.invalid(&row::FIRST_USERS, problem)
    })
}

/// `used` has each listener that the node opens or connects to.
pub(super) fn warn_of_unused(statics: &mut Statics, used: &[(&str, Protocol)]) {
    let why_unused = |key: &str| {
        let is_owner = |name| key.starts_with(&per_listener::prefix(name));
        let prefixed = per_listener::split(key).map(|(_, row)| row.name);
        let owners = used.iter().filter(|(name, _)| prefixed.is_none() || is_owner(name));
        let (protocols, name): (Vec<_>, _) =
            (owners.map(|&(_, protocol)| protocol).collect(), prefixed.unwrap_or(key));
        if prefixed.is_some() && protocols.is_empty() {
            Some("this node has no such listener")
        } else if name.starts_with("ssl.") && !protocols.iter().any(|it| it.has_tls()) {
            Some("it applies to no listener with TLS")
        } else if name.starts_with("sasl.") && !protocols.iter().any(|it| it.has_sasl()) {
            Some("it applies to no listener with SASL")
        } else if key == tls::CLIENT_AUTH && !protocols.contains(&Protocol::Ssl) {
            Some("a SASL_SSL listener takes it only after listener.name.NAME.")
        } else {
            None
        }
    };
    let warning = |key| Some(statics.invalid_key(key, no_effect(why_unused(key)?)).to_string());
    let warnings: Vec<_> = statics.keys().filter_map(warning).collect();
    statics.warnings.extend(warnings);
}
