//! What replicas tell the controller. There is no reply: a replica repeats a report until its image
//! shows the effect, so one that comes twice, late or out of order does no harm.

use serde::{Deserialize, Serialize};

use super::PartitionEpoch;
use crate::types::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// A leader's proposal, which holds only if both epochs are still the partition's.
    Isr {
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
        partition_epoch: PartitionEpoch,
        /// The whole new ISR, with the leader and those who join.
        isr: Vec<NodeId>,
        /// Each new member, with the broker epoch in which it caught up.
        joining: Vec<(NodeId, BrokerEpoch)>,
    },
    /// How much a suspect of a leaderless partition holds.
    LogEnd {
        partition: PartitionId,
        /// The partition's, as the sender sees it.
        leader_epoch: LeaderEpoch,
        /// Of the last batch, or `LeaderEpoch::NONE`.
        last_epoch: LeaderEpoch,
        end: Offset,
    },
    /// The sender's replica is offline.
    LogFailed { partition: PartitionId },
    /// The sender cannot write for now, and should leave the ISR unless it is alone there.
    Stalled { partition: PartitionId },
}

impl Report {
    pub fn partition(&self) -> PartitionId {
        match *self {
            Self::Isr { partition, .. }
            | Self::LogEnd { partition, .. }
            | Self::LogFailed { partition }
            | Self::Stalled { partition } => partition,
        }
    }
}
