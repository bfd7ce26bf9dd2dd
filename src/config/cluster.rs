//! The node's place in a cluster: its roles, the controllers, and how soon silence means failure.

use std::time::Duration;

use super::error::{ConfigError, quote};
use super::kind::items;
use super::listeners::{self, Listener};
use super::protocol::ClientSecurity;
use super::security;
use super::statics::Statics;
use super::table::security::CONTROLLER_MECHANISM;
use super::table::{Setting, node as row};
use crate::types::{Address, NodeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Roles {
    Broker,
    Controller,
    Both,
}

impl Roles {
    pub fn has_broker(self) -> bool {
        self != Self::Controller
    }

    pub fn has_controller(self) -> bool {
        self != Self::Broker
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedController {
    /// Only `controller.quorum.voters` gives it.
    pub id: Option<NodeId>,
    pub address: Address,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterConfig {
    pub roles: Roles,
    /// Empty for a standalone node.
    pub controllers: Vec<ListedController>,
    /// In upper case.
    pub listener_name: String,
    /// Where other nodes reach this one. Only a controller that is not standalone has it.
    pub listener: Option<Listener>,
    /// How this node connects to the controllers.
    pub to_controllers: &'static ClientSecurity,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub controller_timeout: Duration,
    pub election_timeout: Duration,
    /// `None` leaves leaders where they are.
    pub rebalance_interval: Option<Duration>,
    pub controlled_shutdown: bool,
}

impl ClusterConfig {
    pub fn is_standalone(&self) -> bool {
        self.controllers.is_empty()
    }

    pub(super) fn new(statics: &mut Statics, node: NodeId) -> Result<Self, ConfigError> {
        let millis = |setting| Duration::from_millis(statics.get(setting));
        let names = statics.text(&row::CONTROLLER_LISTENERS);
        let rebalance_interval = Duration::from_secs(statics.get(&row::REBALANCE_SECONDS));
        let mut config = Self {
            roles: roles(statics)?,
            controllers: controllers(statics)?,
            listener_name: items(names).next().unwrap_or_default().to_ascii_uppercase(),
            listener: None,
            to_controllers: ClientSecurity::PLAINTEXT,
            heartbeat_interval: millis(&row::HEARTBEAT_MS),
            session_timeout: millis(&row::SESSION_TIMEOUT_MS),
            controller_timeout: millis(&row::CONTROLLER_TIMEOUT_MS),
            election_timeout: millis(&row::ELECTION_TIMEOUT_MS),
            rebalance_interval: statics.get::<bool>(&row::REBALANCE).then_some(rebalance_interval),
            controlled_shutdown: statics.get(&row::CONTROLLED_SHUTDOWN),
        };
        if config.is_standalone() {
            config.check_standalone(statics)?;
        } else {
            config.check_member(statics, node)?;
            config.listener = listeners::controller_listener(statics, &config)?;
            let protocol = listeners::controller_protocol(statics, &config.listener_name)?;
            config.to_controllers = security::towards(
                statics,
                (&config.listener_name, protocol),
                &CONTROLLER_MECHANISM,
            )?;
        }
        Ok(config)
    }

    /// A node that was meant to join a cluster must not start one of its own.
    fn check_standalone(&self, statics: &mut Statics) -> Result<(), ConfigError> {
        if self.roles != Roles::Both {
            let problem = "a node with one role needs the controllers of its cluster, in \
                controller.quorum.bootstrap.servers or controller.quorum.voters";
            return Err(statics.invalid(&row::ROLES, problem));
        }
        if statics.get::<i16>(&row::REPLICATION_FACTOR) > 1 {
            let problem = "creating a topic with this default will fail, since no controllers \
                are listed and so this node runs alone";
            statics.warn(&row::REPLICATION_FACTOR, problem);
        }
        Ok(())
    }

    fn check_member(&self, statics: &mut Statics, node: NodeId) -> Result<(), ConfigError> {
        if self.roles == Roles::Broker && self.controllers.iter().any(|it| it.id == Some(node)) {
            let problem = format!("lists this node, {node}, whose process.roles lacks controller");
            return Err(statics.invalid(&row::QUORUM_VOTERS, problem));
        }
        if self.heartbeat_interval >= self.session_timeout {
            let session_ms = self.session_timeout.as_millis();
            let problem = format!("must be below broker.session.timeout.ms, {session_ms}");
            return Err(statics.invalid(&row::HEARTBEAT_MS, problem));
        }
        let is_given = |setting| !statics.text(setting).is_empty();
        if is_given(&row::QUORUM_VOTERS) && is_given(&row::QUORUM_BOOTSTRAP) {
            let problem = "has no effect, because controller.quorum.voters is set";
            statics.warn(&row::QUORUM_BOOTSTRAP, problem);
        }
        Ok(())
    }
}

fn roles(statics: &Statics) -> Result<Roles, ConfigError> {
    match statics.text(&row::ROLES) {
        "" => Err(statics.invalid(&row::ROLES, "names no role")),
        "broker" => Ok(Roles::Broker),
        "controller" => Ok(Roles::Controller),
        _ => Ok(Roles::Both),
    }
}

fn controllers(statics: &Statics) -> Result<Vec<ListedController>, ConfigError> {
    let voters = list(statics, &row::QUORUM_VOTERS, "id@host:port", |text| {
        let (id, at) = text.split_once('@')?;
        let id = id.parse().ok().filter(|&id| id >= 0)?;
        Some(ListedController { id: Some(NodeId(id)), address: address(at)? })
    })?;
    let servers = list(statics, &row::QUORUM_BOOTSTRAP, "host:port", |text| {
        Some(ListedController { id: None, address: address(text)? })
    })?;
    Ok(if voters.is_empty() { servers } else { voters })
}

fn list(
    statics: &Statics,
    setting: &Setting,
    form: &str,
    parse: impl Fn(&str) -> Option<ListedController>,
) -> Result<Vec<ListedController>, ConfigError> {
    let mut listed: Vec<ListedController> = Vec::new();
    for text in items(statics.text(setting)) {
        let refuse = |problem| statics.invalid(setting, format!("{problem} {}", quote(text)));
        let next = parse(text).ok_or_else(|| refuse(format!("expected {form}, found")))?;
        let clashes = |it: &ListedController| {
            it.address == next.address || (it.id.is_some() && it.id == next.id)
        };
        match listed.iter().find(|it| clashes(it)) {
            None => listed.push(next),
            Some(same) if *same == next => {}
            Some(_) => return Err(refuse("an id or an address comes again in".to_owned())),
        }
    }
    Ok(listed)
}

fn address(text: &str) -> Option<Address> {
    let (host, port) = listeners::parse_address(text)?;
    (!host.is_empty() && port != 0).then(|| Address { host: host.to_ascii_lowercase(), port })
}
