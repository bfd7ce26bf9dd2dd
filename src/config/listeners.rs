//! Which addresses the node opens, and which it gives to clients.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use super::cluster::{ClusterConfig, Roles};
use super::error::{ConfigError, quote};
use super::kind::items;
use super::protocol::Protocol;
use super::security::{self, Protection};
use super::statics::Statics;
use super::table::Setting;
use super::table::node::{
    ADVERTISED, CONTROLLER_LISTENERS, INTER_BROKER, INTER_BROKER_PROTOCOL, LISTENERS, PROTOCOL_MAP,
};

/// IPv6 hosts have no brackets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    pub protocol: Protocol,
    pub protection: Protection,
    /// Empty for every interface.
    pub host: String,
    /// Zero for any free port.
    pub port: u16,
    /// Empty for the machine's host name.
    pub advertised_host: String,
    /// Zero for the bound port.
    pub advertised_port: u16,
}

/// One `NAME://host:port`.
struct Endpoint {
    name: String,
    host: String,
    port: u16,
}

pub(super) fn client_listeners(
    statics: &mut Statics,
    roles: Roles,
) -> Result<Vec<Listener>, ConfigError> {
    let controllers = statics.text(&CONTROLLER_LISTENERS).to_ascii_uppercase();
    let for_clients = |setting| {
        let mut endpoints = endpoints(statics, setting)?;
        endpoints.retain(|endpoint| items(&controllers).all(|name| name != endpoint.name));
        Ok(endpoints)
    };
    let (bound, advertised) = (for_clients(&LISTENERS)?, for_clients(&ADVERTISED)?);
    if !roles.has_broker() {
        let Some(Endpoint { name, .. }) = bound.first() else { return Ok(Vec::new()) };
        let problem = format!("{name} is for clients, and process.roles lacks broker");
        return Err(statics.invalid(&LISTENERS, problem));
    }
    if bound.is_empty() {
        let problem = "names no listener for clients; add one such as PLAINTEXT://:9092";
        return Err(statics.invalid(&LISTENERS, problem));
    }
    check_ports(statics, &bound)?;
    check_advertised(statics, &bound, &advertised)?;
    if !statics.is_set(&LISTENERS) && advertised.iter().any(|given| !is_loopback(&given.host)) {
        let problem = "only this machine can connect until listeners is set as well, for example \
            to PLAINTEXT://:9092";
        statics.warn(&ADVERTISED, problem);
    }
    bound.iter().map(|own| pair(statics, own, protocol(statics, &own.name)?, &advertised)).collect()
}

/// For a node that is not standalone. A broker only connects to it, so it gets `None`.
pub(super) fn controller_listener(
    statics: &Statics,
    cluster: &ClusterConfig,
) -> Result<Option<Listener>, ConfigError> {
    let name = &cluster.listener_name;
    if name.is_empty() {
        return Err(statics.invalid(&CONTROLLER_LISTENERS, "names no listener"));
    }
    if !cluster.roles.has_controller() {
        return Ok(None);
    }
    let bound = endpoints(statics, &LISTENERS)?;
    let Some(own) = bound.iter().find(|own| own.name == *name) else {
        let name = name.escape_debug();
        let problem = format!("a controller needs its listener; add one such as {name}://:9093");
        return Err(statics.invalid(&LISTENERS, problem));
    };
    let mut advertised = endpoints(statics, &ADVERTISED)?;
    advertised.retain(|given| given.name == *name);
    check_ports(statics, &bound)?;
    check_advertised(statics, &bound, &advertised)?;
    pair(statics, own, controller_protocol(statics, name)?, &advertised).map(Some)
}

pub(super) fn inter_broker(statics: &Statics, own: &[Listener]) -> Result<String, ConfigError> {
    let named = |name: &str| own.iter().find(|listener| listener.name == name);
    let protocol = statics.text(&INTER_BROKER_PROTOCOL).to_ascii_uppercase();
    let (setting, given) = match (statics.text(&INTER_BROKER), &*protocol) {
        ("", "" | "PLAINTEXT") => {
            let usual = named("PLAINTEXT").or(own.first());
            return Ok(usual.map_or("PLAINTEXT", |listener| &listener.name).to_owned());
        }
        ("", _) => (&INTER_BROKER_PROTOCOL, protocol),
        (name, "" | "PLAINTEXT") => (&INTER_BROKER, name.to_ascii_uppercase()),
        _ => {
            return Err(statics
                .invalid(&INTER_BROKER_PROTOCOL, format!("{} is set too", INTER_BROKER.name)));
        }
    };
    if !own.is_empty() && named(&given).is_none() {
        let problem = format!("{} is not among the listeners for clients", quote(&given));
        return Err(statics.invalid(setting, problem));
    }
    Ok(given)
}

fn pair(
    statics: &Statics,
    own: &Endpoint,
    protocol: Protocol,
    advertised: &[Endpoint],
) -> Result<Listener, ConfigError> {
    let given = advertised.iter().find(|given| given.name == own.name).unwrap_or(own);
    Ok(Listener {
        name: own.name.clone(),
        protocol,
        protection: security::protection(statics, &own.name, protocol)?,
        host: own.host.clone(),
        port: own.port,
        advertised_host: if is_wildcard(&given.host) { "" } else { &given.host }.to_owned(),
        advertised_port: given.port,
    })
}

fn endpoints(statics: &Statics, setting: &Setting) -> Result<Vec<Endpoint>, ConfigError> {
    let mut endpoints: Vec<Endpoint> = Vec::new();
    for item in items(statics.text(setting)) {
        let endpoint = parse_endpoint(item).ok_or_else(|| {
            statics.invalid(setting, format!("expected NAME://host:port, found {}", quote(item)))
        })?;
        if endpoints.iter().any(|earlier| earlier.name == endpoint.name) {
            return Err(statics.invalid(setting, format!("names {} twice", endpoint.name)));
        }
        endpoints.push(endpoint);
    }
    Ok(endpoints)
}

fn parse_endpoint(text: &str) -> Option<Endpoint> {
    let (name, address) = text.split_once("://")?;
    let (host, port) = parse_address(address)?;
    let name = (!name.is_empty() && is_plain(name)).then(|| name.to_ascii_uppercase())?;
    Some(Endpoint { name, host: host.to_owned(), port })
}

/// Splits `host:port` or `[v6]:port`. The host may be empty.
pub(super) fn parse_address(text: &str) -> Option<(&str, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let (address, zone) = host.split_once('%').unwrap_or((host, ""));
    let is_host = is_plain(host) || (address.parse::<Ipv6Addr>().is_ok() && is_plain(zone));
    is_host.then_some((host, port.parse().ok()?))
}

/// Whether the text has the characters and the length of a DNS name.
fn is_plain(text: &str) -> bool {
    text.len() <= 255 && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

fn is_wildcard(host: &str) -> bool {
    host.parse().is_ok_and(|address: IpAddr| address.is_unspecified())
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// By listener name.
fn protocols(statics: &Statics) -> Result<BTreeMap<String, Protocol>, ConfigError> {
    let map = statics.text(&PROTOCOL_MAP).to_ascii_uppercase();
    let mut protocols = BTreeMap::new();
    for item in items(&map) {
        let (name, protocol) = item.split_once(':').unwrap_or_default();
        let protocol: Protocol = protocol.parse().map_err(|expected| {
            statics.invalid(&PROTOCOL_MAP, format!("after NAME: {expected}, found {}", quote(item)))
        })?;
        if protocols.insert(name.trim().to_owned(), protocol).is_some_and(|it| it != protocol) {
            return Err(statics.invalid(&PROTOCOL_MAP, format!("maps {} twice", quote(name))));
        }
    }
    Ok(protocols)
}

/// A listener that is named after a protocol needs no entry in the map.
fn mapped(statics: &Statics, name: &str) -> Result<Option<Protocol>, ConfigError> {
    Ok(protocols(statics)?.get(name).copied().or(name.parse().ok()))
}

fn protocol(statics: &Statics, name: &str) -> Result<Protocol, ConfigError> {
    mapped(statics, name)?.ok_or_else(|| {
        let problem =
            format!("{name} has no protocol; add {name}:PLAINTEXT to {}", PROTOCOL_MAP.name);
        statics.invalid(&LISTENERS, problem)
    })
}

/// As in Kafka, the controller listener needs no entry in the map.
pub(super) fn controller_protocol(statics: &Statics, name: &str) -> Result<Protocol, ConfigError> {
    Ok(mapped(statics, name)?.unwrap_or(Protocol::Plaintext))
}

fn check_ports(statics: &Statics, bound: &[Endpoint]) -> Result<(), ConfigError> {
    let mut owners = BTreeMap::new();
    for Endpoint { name, host, port } in bound.iter().filter(|endpoint| endpoint.port != 0) {
        if let Some(earlier) = owners.insert((host, port), name) {
            let problem = format!("{earlier} and {name} both use port {port}");
            return Err(statics.invalid(&LISTENERS, problem));
        }
    }
    Ok(())
}

fn check_advertised(
    statics: &Statics,
    bound: &[Endpoint],
    advertised: &[Endpoint],
) -> Result<(), ConfigError> {
    for Endpoint { name, host, .. } in advertised {
        if bound.iter().all(|own| own.name != *name) {
            return Err(statics.invalid(&ADVERTISED, format!("{name} is not among the listeners")));
        }
        if is_wildcard(host) {
            let problem = format!("clients cannot connect to {host}; give this machine's name");
            return Err(statics.invalid(&ADVERTISED, problem));
        }
    }
    Ok(())
}
