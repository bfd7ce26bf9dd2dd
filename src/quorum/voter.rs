//! One run of `openraft` over one opening of the store, from its start to its first failure.
//!
//! It never begins an election by itself. Its loop waits for the disk, so its own heartbeats stop
//! during a slow sync; the caller knows better whether the leader is alive.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use openraft::{Config, LogIdOptionExt, Raft, RaftMetrics, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::network::Network;
use super::published::Published;
use super::state_machine::StateMachine;
use super::store::Store;
use super::stored::Identity;
use super::view::is_active;
use super::{Company, Members, QuorumError};
use crate::metadata::Change;
use crate::types::{Address, FolderId, NodeId, VoterId};

/// How many entries a start replays at most, give or take those that a snapshot in progress misses.
pub(super) const ENTRIES_PER_SNAPSHOT: u64 = 128;
/// The election takes a few writes, so only a disk that hangs comes near this.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a vote may take, and a leader goes on proposing without word from a majority.
const LEASE_MS: u64 = 10_000;
const HEARTBEAT_MS: u64 = 250;
const ENTRIES_PER_MESSAGE: u64 = 16;
const NOBODY: VoterId = VoterId { node: NodeId(-1), store: FolderId(Uuid::nil()) };

openraft::declare_raft_types!(
    pub(super) Types: D = Proposal, R = Verdict, NodeId = VoterId, Node = Address
);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Proposal(pub Arc<Change>);

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records after version {}", self.0.records.len(), self.0.base_version)
    }
}

/// What became of a committed entry.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Verdict {
    Applied,
    Superseded,
}

pub(super) struct Voter {
    pub raft: Raft<Types, StateMachine>,
    store: Store,
    dir: PathBuf,
}

impl Voter {
    /// Alone, it returns once it leads and has applied its whole log. On failure the store is closed.
    pub(super) async fn start(
        identity: &Identity,
        company: Company,
        dir: PathBuf,
        store: Store,
        published: Arc<Published>,
    ) -> Result<Self, QuorumError> {
        let raft = async {
            let state_machine = StateMachine::load(store.clone(), published).await?;
            let (config, network) = (Arc::new(config(company)), Network(company.caller()));
            let raft = Raft::new(identity.voter, config, network, store.clone(), state_machine);
            Ok::<_, Failure>(raft.await?)
        };
        let voter = match raft.await {
            Ok(raft) => Self { raft, store, dir },
            Err(error) => {
                let error = explain(&store, dir, &error);
                store.close().await;
                return Err(error);
            }
        };
        if let Err(error) = voter.begin(identity, company).await {
            voter.stop().await;
            return Err(error);
        }
        Ok(voter)
    }

    async fn begin(&self, identity: &Identity, company: Company) -> Result<(), QuorumError> {
        let is_new = !self.raft.is_initialized().await.map_err(|error| self.explain(&error))?;
        let voters = match is_new {
            true => identity.founders.iter().map(|(id, _)| *id).collect(),
            false => Vec::from_iter(self.raft.voter_ids()),
        };
        if company == Company::Alone && voters != [identity.voter] {
            return Err(QuorumError::NotAlone(self.dir.clone()));
        }
        let beginning = async {
            if is_new && !voters.is_empty() {
                self.raft.initialize(Members::from_iter(identity.founders.clone())).await?;
            } else if company == Company::Alone {
                self.raft.trigger().elect(false).await?;
            }
            if company == Company::Alone {
                self.raft.wait(Some(START_TIMEOUT)).metrics(is_active, "lead").await?;
            }
            Ok::<_, Failure>(())
        };
        beginning.await.map_err(|error| self.explain(&error))
    }

    pub(super) async fn propose(&self, change: Change) -> Result<(), QuorumError> {
        let written = self.raft.client_write(Proposal(Arc::new(change))).await;
        let written = written.map_err(|error| match error.forward_to_leader() {
            Some(_) => QuorumError::NotLeader,
            None => self.explain(&error),
        })?;
        // Alone, only ever after a commit: a snapshot that does not fit on the disk then fails each
        // time it is tried, but never keeps out the deletion that would make room for it.
        if written.log_id.index >= self.read(|it| it.snapshot.next_index()) + ENTRIES_PER_SNAPSHOT {
            // If the voter has just stopped, `failure` tells.
            let _ = self.raft.trigger().snapshot().await;
        }
        match written.data {
            Verdict::Applied => Ok(()),
            Verdict::Superseded => Err(QuorumError::Superseded),
        }
    }

    /// Lets this voter vote before the lease of a lost leader has run out. `openraft` allows that
    /// once it is told that the leader has handed over.
    pub(super) async fn end_lease(&self) -> Result<(), Failure> {
        let request = TransferLeaderRequest::new(self.read(|it| it.vote), NOBODY, None);
        Ok(self.raft.handle_transfer_leader(request).await??)
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    /// Why this voter can commit nothing more, if so.
    pub(super) fn failure(&self) -> Option<QuorumError> {
        if let Some(cause) = self.store.first_failure() {
            return Some(QuorumError::Store { dir: self.dir.clone(), cause });
        }
        let fatal = self.read(|it| it.running_state.clone()).err()?;
        Some(QuorumError::Stopped(fatal.to_string()))
    }

    pub(super) fn explain(&self, error: &dyn fmt::Display) -> QuorumError {
        explain(&self.store, self.dir.clone(), error)
    }

    pub(super) async fn stop(&self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!("the metadata quorum did not stop cleanly: {error}");
        }
        self.store.clone().close().await;
    }
}

pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Prefers the store's own error, which `openraft` buries or replaces with "stopped".
fn explain(store: &Store, dir: PathBuf, error: &dyn fmt::Display) -> QuorumError {
    match store.first_failure() {
        Some(cause) => QuorumError::Store { dir, cause },
        None => QuorumError::Stopped(error.to_string()),
    }
}

fn config(company: Company) -> Config {
    let alone = Config {
        cluster_name: "ringroad".to_owned(),
        // A lone voter sends no heartbeats and awaits none, so an idle node never wakes.
        enable_tick: false,
        // A restored leader would not know how much of its log is committed.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    };
    match company {
        Company::Alone => alone,
        Company::Peers(_) => Config {
            enable_tick: true,
            enable_elect: false,
            enable_pre_vote: Some(true),
            heartbeat_interval: HEARTBEAT_MS,
            election_timeout_min: LEASE_MS,
            election_timeout_max: LEASE_MS + 1,
            backoff: "100ms 100ms 100ms".to_owned(),
            max_payload_entries: ENTRIES_PER_MESSAGE,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
            max_in_snapshot_log_to_keep: ENTRIES_PER_SNAPSHOT,
            // Otherwise a follower that was restored from a backup would abort the leader.
            allow_log_reversion: Some(true),
            ..alone
        },
    }
}
