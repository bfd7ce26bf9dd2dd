//! What a voter knows of the quorum, in our own terms.

use std::collections::BTreeMap;
use std::time::Duration;

use openraft::{Instant, LogIdOptionExt, RaftMetrics};

use super::voter::Types;
use crate::types::{Address, VoterId};

pub type Members = BTreeMap<VoterId, Address>;

/// The default is that of a voter that has stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    pub term: u64,
    /// Whom this voter backs in an election that it has not seen end.
    pub candidate: Option<VoterId>,
    pub leads: bool,
    /// It leads, its image holds all that earlier leaders committed, and it has not been removed.
    pub is_active: bool,
    /// While they change, the old and the new.
    pub voters: Members,
    pub learners: Members,
    pub voters_are_changing: bool,
}

impl From<&RaftMetrics<Types>> for View {
    fn from(metrics: &RaftMetrics<Types>) -> Self {
        if metrics.running_state.is_err() {
            return Self::default();
        }
        let membership = metrics.membership_config.membership();
        let members = membership.nodes().map(|(&id, address)| (id, address.clone()));
        let (voters, learners) =
            members.partition(|(id, _)| membership.voter_ids().any(|voter| voter == *id));
        Self {
            term: metrics.current_term,
            candidate: (!metrics.vote.committed).then_some(metrics.vote.leader_id.node_id),
            leads: metrics.state.is_leader(),
            is_active: is_active(metrics) && membership.voter_ids().any(|id| id == metrics.id),
            voters,
            learners,
            voters_are_changing: membership.get_joint_config().len() > 1,
        }
    }
}

/// A new leader's first entry commits all those before it.
pub(super) fn is_active(metrics: &RaftMetrics<Types>) -> bool {
    let applied_from = metrics.last_applied.map(|log_id| log_id.leader_id);
    metrics.state.is_leader() && applied_from == Some(metrics.vote.leader_id)
}

/// How far the log has got, as the leader knows it. An end is the count of entries so far.
#[derive(Debug, Default)]
pub struct Progress {
    pub committed_end: u64,
    pub ends: BTreeMap<VoterId, u64>,
    /// `None` until a majority first answers.
    pub since_majority_answered: Option<Duration>,
}

impl Progress {
    pub fn has_caught_up(&self, voter: VoterId) -> bool {
        self.ends.get(&voter).is_some_and(|&end| end >= self.committed_end)
    }
}

impl From<&RaftMetrics<Types>> for Progress {
    fn from(metrics: &RaftMetrics<Types>) -> Self {
        let ends = metrics.replication.iter().flatten().map(|(&id, last)| (id, last.next_index()));
        Self {
            committed_end: metrics.last_applied.next_index(),
            ends: ends.collect(),
            since_majority_answered: metrics.last_quorum_acked.map(|at| Instant::elapsed(&*at)),
        }
    }
}
