//! An operator's calls to a cluster, in Kafka's protocol alone, for the commands to share.
//!
//! Nothing here prints. A call retries what may pass, for up to the patience, and fails as a whole
//! only if it got no answer or the whole request was refused. A refusal that concerns one topic or
//! partition comes back as that one's [`Outcomes`] entry.

mod acls;
mod brokers;
mod configs;
mod folders;
mod moves;
mod offsets;
mod quorum;
mod quotas;
mod scram;
mod space;
mod throttles;
mod topics;
mod transactions;

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{self, BrokerId};
use kafka_protocol::protocol::{Request, StrBytes};
use ringroad::client::{self, Cluster, Connection, Error, TopicPartition, check};
use ringroad::types::{NodeId, TopicName};

pub use brokers::{Broker, Brokers};
pub use configs::{Change, Resource, Setting, Source};
#[cfg(test)]
pub use folders::StoredReplica;
pub use folders::{Folder, Folders, Paths, Replica};
pub use moves::{Assignment, Election, FactorChange, Reassignment, Reassignments};
pub use quorum::{Endpoint, Quorum, QuorumMember};
pub use quotas::QuotaEntity;
pub use scram::ScramChange;
pub use space::{partition_sizes, shortfalls};
pub use topics::{Growth, Layout, PartitionState, TopicState, TopicStates};

/// Brokers that are asked at once.
const BROKERS_AT_ONCE: usize = 16;

/// What became of each item of a request.
pub type Outcomes<K, T = ()> = BTreeMap<K, Result<T, Error>>;

#[derive(Clone, Debug)]
pub struct Admin {
    pub cluster: Cluster,
    /// How long a call keeps trying.
    pub patience: Duration,
}

impl Admin {
    pub fn new(cluster: Cluster) -> Self {
        Self { patience: cluster.settings.timeout, cluster }
    }

    pub async fn retry<T>(&self, attempt: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
        client::retry_for(self.patience, attempt).await
    }

    /// One attempt, at the first bootstrap server that answers. A broker passes on to the active
    /// controller whatever is the controller's to decide.
    pub async fn ask_any<R: Request>(&self, request: &R) -> Result<R::Response, Error> {
        self.cluster.connect_to_any().await?.call(request).await
    }

    /// One attempt.
    pub async fn ask<R: Request>(&self, to: &Broker, request: &R) -> Result<R::Response, Error> {
        Connection::open(&to.address, self.cluster.settings).await?.call(request).await
    }
}

/// The first refusal, if there is one.
pub fn all<K>(outcomes: Outcomes<K>) -> Result<(), Error> {
    outcomes.into_values().collect()
}

/// One item's outcome. The outer error says that no controller has looked at it: ask again.
pub fn verdict(code: i16, message: &Option<StrBytes>) -> Result<Result<(), Error>, Error> {
    match check(code, message.as_deref()) {
        Err(error) if error.code() == Some(ResponseError::NotController) => Err(error),
        outcome => Ok(outcome),
    }
}

pub fn wire_name(name: &TopicName) -> messages::TopicName {
    messages::TopicName(name.to_string().into())
}

pub fn own_name(name: &str) -> Result<TopicName, Error> {
    let garbled = |reason| Error::Garbled { what: "a topic's name", reason };
    name.parse::<TopicName>().map_err(|why| garbled(why.to_string()))
}

pub fn own_partition(topic: &str, index: i32) -> Result<TopicPartition, Error> {
    Ok(TopicPartition { topic: own_name(topic)?, index })
}

pub fn wire_ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| BrokerId(node.0)).collect()
}

fn own_ids(nodes: &[BrokerId]) -> Vec<NodeId> {
    nodes.iter().map(|node| NodeId(node.0)).collect()
}
