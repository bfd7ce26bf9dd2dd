//! A thin Kafka client on plain tokio TCP, for the tools. It works with any Kafka broker.
//!
//! A [`Connection`] negotiates versions and pipelines requests to one broker. A [`Cluster`] finds
//! leaders and wraps the few administrative calls. On those stand a [`Producer`], a [`Fetcher`],
//! a group's [`Coordinator`] and a [`Member`] of it. Nothing runs in the background, every request
//! has a deadline, and replies are decoded as warily as requests.

mod address;
mod assignor;
mod backoff;
mod cluster;
mod connection;
mod coordinator;
mod core_link;
mod describe;
mod error;
pub mod fetch;
mod fetcher;
mod loads;
mod login;
mod member;
mod partition;
mod partitioner;
pub mod produce;
mod producer;

#[cfg(test)]
mod tests;

pub use address::{Address, InvalidAddress};
pub use assignor::Assignor;
pub use backoff::{Backoff, retry_for};
pub use cluster::{Cluster, IfMissing, Isolation, LogEdge, NewTopic, Topic, Topics};
pub use connection::{Connection, Settings, Ticket};
pub use coordinator::Coordinator;
pub(crate) use core_link::CoreLink;
pub use describe::{GroupDescription, GroupListing, MemberDescription};
pub use error::{Error, Fault, check};
pub use fetcher::{Fetcher, FetcherSettings, Reset};
pub use loads::read_loads;
pub use member::{Member, MemberSettings, Subscription};
pub use partition::{Bookmark, Bookmarks, Commit, Commits, TopicPartition, by_topic};
pub use partitioner::{Partitioner, Prefix};
pub use producer::{NewRecord, Producer, ProducerSettings};
