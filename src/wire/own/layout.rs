//! DescribeLayout, MoveReplicas and CordonBroker: where the replicas are, and changing that
//! without overruling anybody.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::own_api;
use crate::types::{NodeId, PartitionId, TopicId, TopicName};

own_api!(10_100, 1000, DescribeLayoutRequest => Layout);
own_api!(10_101, 1000, MoveReplicasRequest => Changed);
own_api!(10_102, 1000, CordonBrokerRequest => Cordoned);

/// In one request.
pub const MOVES_MAX: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DescribeLayoutRequest {
    /// `None` asks for all.
    pub topics: Option<BTreeSet<TopicId>>,
}

/// The brokers and partitions of one version of the metadata.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    /// Unless zero, the rest is empty.
    #[serde(default)]
    pub error_code: i16,
    pub version: u64,
    /// Every registered broker, in order of id.
    pub brokers: Vec<BrokerLayout>,
    /// In order of topic name and index.
    pub partitions: Vec<PartitionLayout>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BrokerLayout {
    pub id: NodeId,
    pub rack: Option<String>,
    /// Host and port on the listener that was asked, if the broker has that listener.
    pub address: Option<(String, u16)>,
    /// Neither fenced nor stopping.
    pub is_live: bool,
    pub is_cordoned: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartitionLayout {
    pub topic: TopicName,
    pub topic_id: TopicId,
    pub partition: i32,
    /// The preferred leader first. During a reassignment, its target.
    pub replicas: Vec<NodeId>,
    /// Those of `replicas` that a reassignment adds.
    pub adding: Vec<NodeId>,
    /// Those that it will drop, which are not in `replicas`.
    pub removing: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    pub leader: Option<NodeId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MoveReplicasRequest {
    pub moves: Vec<Move>,
}

/// Reassigns a partition, provided that it still is as the sender saw it. If `to[0]` is in sync it
/// becomes the leader at once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub topic_id: TopicId,
    pub partition: i32,
    /// [`PartitionLayout::replicas`].
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
    /// Whether a reassignment to `from` is under way, which this replaces.
    pub redirects: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changed {
    /// Of the request as a whole.
    pub error_code: i16,
    pub error_message: Option<String>,
    /// A layout of this version or a later one shows the change.
    pub version: u64,
    /// For each move, why it was not begun.
    pub refusals: Vec<Option<String>>,
}

/// Sets or clears `cordoned.log.dirs`, also for a broker that is dead.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CordonBrokerRequest {
    pub broker: NodeId,
    pub is_cordoned: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cordoned {
    pub error_code: i16,
    pub error_message: Option<String>,
    pub version: u64,
}

impl Default for CordonBrokerRequest {
    fn default() -> Self {
        Self { broker: NodeId(-1), is_cordoned: false }
    }
}

impl Layout {
    pub fn broker(&self, id: NodeId) -> Option<&BrokerLayout> {
        self.brokers.iter().find(|broker| broker.id == id)
    }

    pub fn is_live(&self, id: NodeId) -> bool {
        self.broker(id).is_some_and(|broker| broker.is_live)
    }

    /// Makes it what it will be once these moves are done.
    pub fn assume<'a>(&mut self, moves: impl IntoIterator<Item = &'a Move>) {
        let moves: BTreeMap<_, _> = moves.into_iter().map(|it| (it.id(), it)).collect();
        for partition in &mut self.partitions {
            let Some(change) = moves.get(&partition.id()) else { continue };
            partition.isr.extend(change.arrivals().chain(partition.adding.drain(..)));
            partition.isr =
                change.to.iter().copied().filter(|it| partition.isr.contains(it)).collect();
            partition.removing.clear();
            partition.replicas.clone_from(&change.to);
            partition.leader = partition.isr.first().copied();
        }
    }
}

impl PartitionLayout {
    pub fn id(&self) -> PartitionId {
        PartitionId { topic: self.topic_id, index: self.partition }
    }

    pub fn is_moving(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    /// Led, wholly in sync and staying where it is.
    pub fn is_settled(&self) -> bool {
        let is_whole = self.replicas.iter().all(|node| self.isr.contains(node));
        self.leader.is_some() && is_whole && !self.is_moving()
    }

    /// Whether the broker has a replica, or is about to.
    pub fn involves(&self, node: NodeId) -> bool {
        self.replicas.contains(&node) || self.removing.contains(&node)
    }
}

impl Move {
    pub fn id(&self) -> PartitionId {
        PartitionId { topic: self.topic_id, index: self.partition }
    }

    /// The brokers that are given a copy.
    pub fn arrivals(&self) -> impl Iterator<Item = NodeId> {
        self.to.iter().copied().filter(|node| !self.from.contains(node))
    }

    pub fn copies(&self) -> bool {
        self.arrivals().next().is_some()
    }

    /// What takes it back, for as long as it is copying.
    pub fn reversal(&self) -> Self {
        Self { from: self.to.clone(), to: self.from.clone(), redirects: true, ..self.clone() }
    }

    /// What makes `to[0]` the leader once the copying is over.
    pub fn election(&self) -> Self {
        Self { from: self.to.clone(), redirects: false, ..self.clone() }
    }
}
