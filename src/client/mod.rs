//! A thin Kafka client on plain tokio TCP, for the tools. It works with any Kafka broker.
//!
//! A [`Connection`] negotiates versions and pipelines requests to one broker. A [`Cluster`] finds
//! leaders and wraps the few administrative calls. Nothing runs in the background, every wait has
//! a deadline, and replies are decoded as warily as requests.

mod address;
mod backoff;
mod cluster;
mod connection;
mod error;

#[cfg(test)]
mod tests;

pub use address::{Address, InvalidAddress};
pub use backoff::Backoff;
pub use cluster::{Cluster, LogEdge, NewTopic, Topic};
pub use connection::{Connection, Settings, Ticket};
pub use error::{Error, Fault, check};
