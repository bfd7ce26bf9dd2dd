//! The node's own settings that can change while it runs.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use super::kind::{host_and_count, items};
use super::layers::{Layers, Overrides, Stack, typed};
use super::node::NodeConfig;
use super::per_listener;
use super::table::{Setting, node as row};

pub const CORDON_SETTING: &str = "cordoned.log.dirs";
pub const CORDON_ALL: &str = "*";

/// Each comes from a row that is `dynamic`. A core finds them in its view.
#[derive(Clone, Debug, PartialEq)]
pub struct LiveConfig {
    pub connections: ConnectionLimits,
    pub producer_expiration: Duration,
    pub cleaner: CleanerConfig,
    /// In bytes each second, like the next three. `None` sets no limit.
    pub leader_rate: Option<u64>,
    pub follower_rate: Option<u64>,
    pub folder_rate: Option<u64>,
    pub reassign_rate: Option<u64>,
    pub balance: BalanceConfig,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConnectionLimits {
    pub total: usize,
    /// By the listener's name, in upper case.
    pub by_listener: BTreeMap<String, usize>,
    pub per_address: usize,
    /// By address or host name.
    pub by_host: Vec<(String, usize)>,
}

/// The `log.cleaner` settings of the whole node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CleanerConfig {
    /// The compactions that may run at once, and share the last two. None if it is turned off.
    pub threads: usize,
    pub backoff: Duration,
    pub key_map_bytes: usize,
    pub bytes_per_second: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BalanceConfig {
    pub continuous: Option<Balancing>,
    pub interval: Duration,
    pub rebuild_after: Option<Duration>,
}

/// What continuous balancing may move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Balancing {
    Leaders,
    All,
}

impl NodeConfig {
    pub fn live(&self, layers: Layers) -> LiveConfig {
        LiveConfig::new(Stack { layers, statics: &self.statics })
    }
}

impl Default for LiveConfig {
    fn default() -> Self {
        Self::new(Stack { layers: Layers::EMPTY, statics: &Overrides::new() })
    }
}

impl LiveConfig {
    fn new(stack: Stack) -> Self {
        let millis = |setting| Duration::from_millis(stack.live(setting));
        let rate = |setting| stack.node_value(setting)?.parse().ok().filter(|&it| it < UNLIMITED);
        let cleans: bool = stack.live(&row::CLEANER_ENABLE);
        Self {
            connections: ConnectionLimits {
                total: stack.live(&row::CONNECTIONS_MAX),
                by_listener: stack.by_listener(&row::CONNECTIONS_MAX),
                per_address: stack.live(&row::ADDRESS_CONNECTIONS_MAX),
                by_host: items(&stack.live::<String>(&row::ADDRESS_OVERRIDES))
                    .filter_map(host_and_count)
                    .collect(),
            },
            producer_expiration: millis(&row::PRODUCER_EXPIRATION_MS),
            cleaner: CleanerConfig {
                threads: if cleans { stack.live(&row::CLEANER_THREADS) } else { 0 },
                backoff: millis(&row::CLEANER_BACKOFF_MS).max(Duration::from_millis(1)),
                key_map_bytes: stack.live(&row::CLEANER_MAP_BYTES),
                bytes_per_second: stack.live(&row::CLEANER_BYTES_PER_SECOND),
            },
            leader_rate: rate(&row::LEADER_RATE),
            follower_rate: rate(&row::FOLLOWER_RATE),
            folder_rate: rate(&row::FOLDER_RATE),
            reassign_rate: rate(&row::REASSIGN_RATE),
            balance: BalanceConfig {
                continuous: match stack.live::<String>(&row::BALANCE).as_str() {
                    "leaders" => Some(Balancing::Leaders),
                    "all" => Some(Balancing::All),
                    _ => None,
                },
                interval: millis(&row::BALANCE_INTERVAL_MS),
                rebuild_after: (stack.live::<i64>(&row::REBUILD_AFTER_MS) >= 0)
                    .then(|| millis(&row::REBUILD_AFTER_MS)),
            },
        }
    }
}

/// How Kafka spells a rate without a limit.
const UNLIMITED: u64 = i64::MAX as u64;

impl Stack<'_> {
    /// A stored value that is not valid is passed over, so that metadata can never stop a node.
    fn node_value(self, setting: &Setting) -> Option<String> {
        let given = self.broker_layers().into_iter().filter_map(|(_, it)| it.get(setting.name));
        let mut valid = given.filter_map(|text| setting.kind.canonical(text).ok());
        valid.next().or(setting.default.map(str::to_owned))
    }

    fn by_listener<T: FromStr>(self, setting: &Setting) -> BTreeMap<String, T> {
        let weakest_first = self.broker_layers().into_iter().rev().flat_map(|(_, layer)| layer);
        let own = |(key, value): (&String, &String)| {
            let (listener, _) = per_listener::split(key).filter(|it| it.1.name == setting.name)?;
            Some((listener.to_ascii_uppercase(), value.trim().parse().ok()?))
        };
        weakest_first.filter_map(own).collect()
    }

    fn live<T: FromStr>(self, setting: &Setting) -> T {
        typed(setting, &self.node_value(setting).unwrap_or_default())
    }
}
