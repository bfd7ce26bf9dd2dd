//! Every setting, of the node and of its topics.
//!
//! One table (`table/`) drives parsing, validation, warnings, DescribeConfigs and
//! `docs/configuration.md`. Names, defaults, ranges and precedence are Kafka's. A setting is
//! honoured, or is said to have no effect, or is refused where accepting it would be a false promise.

mod alter;
mod authorizer;
mod cluster;
mod describe;
mod error;
mod groups;
mod http;
mod input;
mod kind;
mod layers;
mod listeners;
mod live;
pub mod loggers;
mod node;
mod per_listener;
mod protocol;
mod reload;
mod security;
mod statics;
mod table;
mod topic;
mod transactions;

#[cfg(test)]
mod tests;

pub use alter::{Alteration, Edit, Scope};
pub use authorizer::AuthorizerConfig;
pub use cluster::{ClusterConfig, ListedController, Roles};
pub use describe::{Described, Synonym, describe_cluster, describe_loggers};
pub use error::{ConfigError, InvalidSetting};
pub use groups::{Assignor, GroupConfig, Migration};
pub use http::HttpListener;
pub use input::read_properties;
pub use kind::ValueType;
pub use layers::{Layers, Overrides, Source};
pub use listeners::Listener;
pub use live::{
    BalanceConfig, Balancing, CORDON_ALL, CORDON_SETTING, CleanerConfig, ConnectionLimits,
    LiveConfig,
};
pub use node::IoChoice;
pub use node::{Loaded, NodeConfig, load};
pub use per_listener::is_store_setting;
pub use protocol::{ClientSecurity, Protocol};
pub use security::{Logins, Offer, Protection};
pub use topic::{Cleanup, CompactionConfig, ElectionConfig, Throttled, TopicConfig};
pub use transactions::TransactionConfig;
