//! The things that an image holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Partition;
use crate::types::{BrokerEpoch, Incarnation, NodeId, TopicId, TopicName};

/// Settings changed through the admin APIs, by Kafka's names. Defaults are never stored.
pub type Settings = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: TopicName,
    /// By partition index.
    pub partitions: Vec<Partition>,
    pub settings: Settings,
}

impl Topic {
    /// The partition at an index that a client sent, which may be anything.
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }
}

/// Within one epoch a broker only moves down this list. To come back it registers again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BrokerState {
    Active,
    /// Still serves what nobody could take over, and is given nothing new.
    Stopping,
    /// Leads nothing, is in no ISR, and is hidden from clients.
    Fenced,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub id: NodeId,
    pub epoch: BrokerEpoch,
    pub state: BrokerState,
    pub incarnation: Incarnation,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
}

impl Broker {
    pub fn is_active(&self) -> bool {
        self.state == BrokerState::Active
    }

    pub fn is_fenced(&self) -> bool {
        self.state == BrokerState::Fenced
    }

    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

/// Where clients of one listener are told to connect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}
