//! Decides every change to the metadata: a command and an image give records and an outcome.
//!
//! Pure: a command brings its own random values. The checks, their order and their error codes are
//! Kafka's. One bad part of a command is refused alone, and leaves no record.

mod acls;
mod any;
mod assignment;
mod brokers;
mod elections;
mod leaders;
mod partitions;
mod placement;
mod quotas;
mod reassignment;
mod refusal;
mod reports;
mod revise;
mod scram;
mod settings;
mod shift;
mod topics;

#[cfg(test)]
mod tests;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::config::{ElectionConfig, Layers, NodeConfig};
use crate::metadata::{Change, Image, Record, Settings};

pub use acls::{ACLS_PER_COMMAND_MAX, CreateAcls, DeleteAcls};
pub use any::AnyCommand;
pub use brokers::{AllocateProducerIds, FenceBroker, RegisterBroker, StopBroker, UnregisterBroker};
pub use leaders::{ElectLeaders, Election, RebalanceLeaders, TopicElections};
pub use partitions::{CreatePartitions, NewPartitions};
pub use quotas::{AlterQuotas, QuotaChange};
pub use reassignment::{Move, ReassignPartitions};
pub use refusal::Refusal;
pub use reports::{ApplyReports, RenewReplicas};
pub use scram::{AlterScram, ScramChange, SeedScram};
pub use settings::{AlterSettings, Resource};
pub use shift::ShiftReplicas;
pub use topics::{CreateTopics, DeleteTopics, Doomed, NewTopic};

/// The most partitions that one command may make, as in Kafka. It bounds a log entry's size.
pub const PARTITIONS_PER_COMMAND_MAX: usize = 10_000;

/// Each is listed in `any.rs`, so that it can be sent to the active controller.
pub trait Command: Into<AnyCommand> + Serialize + DeserializeOwned + Send + 'static {
    /// What to tell the sender, provided that the records are committed.
    type Outcome: Serialize + DeserializeOwned + Send + 'static;

    fn decide(self, draft: &mut Draft) -> Self::Outcome;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Apply,
    /// The same outcome, and no change.
    ValidateOnly,
}

impl Mode {
    pub fn from_validate_only(validate_only: bool) -> Self {
        if validate_only { Self::ValidateOnly } else { Self::Apply }
    }
}

/// A change in the making, and the image that it would give so far.
pub struct Draft<'a> {
    config: &'a NodeConfig,
    image: Image,
    records: Vec<Record>,
}

impl<'a> Draft<'a> {
    pub fn new(config: &'a NodeConfig, image: &Image) -> Self {
        Self { config, image: image.clone(), records: Vec::new() }
    }

    /// `None` if there is nothing to commit.
    pub fn finish(self) -> Option<Change> {
        let change = Change { base_version: self.image.version(), records: self.records };
        (!change.records.is_empty()).then_some(change)
    }

    /// Replaying here also keeps a record that could never be replayed out of the log.
    fn push(&mut self, record: Record) {
        self.image.replay(&record).expect("a record is decided on the image that it follows");
        self.records.push(record);
    }

    /// What a topic with these settings of its own goes by. As in Kafka, the defaults are those of
    /// the node that decides.
    fn election_config(&self, topic: &Settings) -> ElectionConfig {
        let cluster = self.image.cluster_settings();
        let broker = self.image.broker_settings(self.config.node_id);
        self.config.election_config(Layers { cluster, broker, topic })
    }

    /// Decides each part in turn, knowing what the parts before it did.
    fn decide_each<P, T, C: FromIterator<T>>(
        &mut self,
        mode: Mode,
        parts: impl IntoIterator<Item = P>,
        mut decide: impl FnMut(&mut Draft, P) -> T,
    ) -> C {
        let mut scratch = Draft::new(self.config, &self.image);
        let draft = if mode == Mode::Apply { self } else { &mut scratch };
        parts.into_iter().map(|part| decide(draft, part)).collect()
    }
}
