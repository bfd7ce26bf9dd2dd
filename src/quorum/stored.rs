//! The forms in which Raft's state is stored and sent. They are ours rather than `openraft`'s, so that a new
//! version of that library cannot change them. Released forms never change: see `docs/metadata.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, VoteOf};
use openraft::{EntryPayload, StoredMembership};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::StoreError;
use super::voter::{Proposal, Types};
use crate::metadata::{Change, Record};
use crate::types::{Address, ClusterId, VoterId};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Versioned<T> {
    V1(T),
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned::V1(value)).expect("stored maps are keyed by strings")
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StoreError> {
    match serde_json::from_slice(bytes) {
        Ok(Versioned::V1(value)) => Ok(value),
        Err(error) => Err(StoreError::Damaged(format!("a value cannot be read: {error}"))),
    }
}

/// Whose store it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub voter: VoterId,
    /// `None` until the node has founded or found its cluster.
    pub cluster: Option<ClusterId>,
    /// The first voters, on the one node that founded the cluster.
    pub founders: Vec<(VoterId, Address)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Vote {
    term: u64,
    node: VoterId,
    committed: bool,
}

impl From<&VoteOf<Types>> for Vote {
    fn from(vote: &VoteOf<Types>) -> Self {
        Self { term: vote.leader_id.term, node: vote.leader_id.node_id, committed: vote.committed }
    }
}

impl From<Vote> for VoteOf<Types> {
    fn from(Vote { term, node, committed }: Vote) -> Self {
        Self { leader_id: LeaderId { term, node_id: node }, committed }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct LogId {
    term: u64,
    node: VoterId,
    index: u64,
}

impl From<LogIdOf<Types>> for LogId {
    fn from(id: LogIdOf<Types>) -> Self {
        Self { term: id.leader_id.term, node: id.leader_id.node_id, index: id.index }
    }
}

impl From<LogId> for LogIdOf<Types> {
    fn from(LogId { term, node, index }: LogId) -> Self {
        Self::new(LeaderId { term, node_id: node }, index)
    }
}

#[derive(Serialize, Deserialize)]
struct Membership {
    /// Two sets while the voters change, otherwise one.
    voters: Vec<BTreeSet<VoterId>>,
    /// Of the voters and the learners.
    addresses: Vec<(VoterId, Address)>,
}

impl From<&openraft::Membership<VoterId, Address>> for Membership {
    fn from(membership: &openraft::Membership<VoterId, Address>) -> Self {
        let addresses = membership.nodes().map(|(&id, address)| (id, address.clone())).collect();
        Self { voters: membership.get_joint_config().clone(), addresses }
    }
}

impl From<Membership> for openraft::Membership<VoterId, Address> {
    fn from(Membership { voters, addresses }: Membership) -> Self {
        let addresses = BTreeMap::from_iter(addresses);
        Self::new(voters.clone(), addresses.clone())
            .unwrap_or_else(|_| Self::new_with_defaults(voters, addresses.into_keys()))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    id: LogId,
    payload: Payload,
}

/// An `Entry` read without building its payload.
#[derive(Deserialize)]
pub(super) struct EntryHead {
    pub id: LogId,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Payload {
    Blank,
    Change(Arc<Change>),
    Membership(Membership),
}

impl From<EntryOf<Types>> for Entry {
    fn from(entry: EntryOf<Types>) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(Proposal(change)) => Payload::Change(change),
            EntryPayload::Membership(membership) => Payload::Membership((&membership).into()),
        };
        Self { id: entry.log_id.into(), payload }
    }
}

impl From<Entry> for EntryOf<Types> {
    fn from(entry: Entry) -> Self {
        let payload = match entry.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Change(change) => EntryPayload::Normal(Proposal(change)),
            Payload::Membership(membership) => EntryPayload::Membership(membership.into()),
        };
        Self { log_id: entry.id.into(), payload }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct SnapshotHead {
    last: Option<LogId>,
    membership_at: Option<LogId>,
    membership: Membership,
}

impl From<&SnapshotMetaOf<Types>> for SnapshotHead {
    fn from(meta: &SnapshotMetaOf<Types>) -> Self {
        Self {
            last: meta.last_log_id.map(Into::into),
            membership_at: meta.last_membership.log_id().map(Into::into),
            membership: meta.last_membership.membership().into(),
        }
    }
}

impl From<SnapshotHead> for SnapshotMetaOf<Types> {
    fn from(head: SnapshotHead) -> Self {
        let membership_at = head.membership_at.map(Into::into);
        Self {
            last_log_id: head.last.map(Into::into),
            last_membership: StoredMembership::new(membership_at, head.membership.into()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct SnapshotImage {
    pub version: u64,
    pub records: Vec<Record>,
}
