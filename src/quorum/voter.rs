//! One run of `openraft` over one opening of the store, from its election to its first failure.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Config, EmptyNode, LogIdOptionExt, Raft, RaftMetrics, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::QuorumError;
use super::network::NoPeers;
use super::state_machine::StateMachine;
use super::store::Store;
use crate::metadata::{Change, Image};
use crate::types::NodeId;

/// How many entries a start replays at most, give or take those that a snapshot in progress misses.
pub(super) const ENTRIES_PER_SNAPSHOT: u64 = 128;
/// The election takes a few writes, so only a disk that hangs comes near this.
const START_TIMEOUT: Duration = Duration::from_secs(120);

openraft::declare_raft_types!(pub(super) Types: D = Proposal, R = Verdict, Node = EmptyNode);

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
    raft: Raft<Types, StateMachine>,
    store: Store,
    dir: PathBuf,
}

impl Voter {
    /// Returns once this node leads and has applied its whole log. On failure the store is closed.
    pub(super) async fn start(
        node: NodeId,
        dir: PathBuf,
        store: Store,
        images: watch::Sender<Arc<Image>>,
    ) -> Result<Self, QuorumError> {
        let id = u64::from(node.0.cast_unsigned());
        let raft = async {
            let state_machine = StateMachine::load(store.clone(), images).await?;
            let raft = Raft::new(id, Arc::new(config()), NoPeers, store.clone(), state_machine);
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
        if let Err(error) = voter.take_lead(id).await {
            let error = explain(&voter.store, voter.dir.clone(), &error);
            voter.stop().await;
            return Err(error);
        }
        Ok(voter)
    }

    async fn take_lead(&self, id: u64) -> Result<(), Failure> {
        if self.raft.is_initialized().await? {
            // Nobody else can lead, so there is no election timeout to wait out.
            self.raft.trigger().elect(false).await?;
        } else {
            self.raft.initialize(BTreeSet::from([id])).await?;
        }
        // A new leader's first entry commits all those before it.
        let caught_up = |metrics: &RaftMetrics<Types>| {
            let applied_term = metrics.last_applied.map(|log_id| log_id.leader_id.term);
            metrics.state.is_leader() && applied_term == Some(metrics.current_term)
        };
        self.raft.wait(Some(START_TIMEOUT)).metrics(caught_up, "lead").await?;
        Ok(())
    }

    pub(super) async fn propose(
        &self,
        change: Change,
        timeout: Duration,
    ) -> Result<(), QuorumError> {
        let write = self.raft.client_write(Proposal(Arc::new(change)));
        let written = tokio::time::timeout(timeout, write)
            .await
            .map_err(|_| QuorumError::TimedOut(timeout))?
            .map_err(|error| explain(&self.store, self.dir.clone(), &error))?;
        // Only ever after a commit: a snapshot that does not fit on the disk then fails each time
        // it is tried, but never keeps out the deletion that would make room for it.
        let covered = self.raft.metrics().borrow_watched().snapshot.next_index();
        if written.log_id.index >= covered + ENTRIES_PER_SNAPSHOT {
            // If the voter has just stopped, `failure` tells.
            let _ = self.raft.trigger().snapshot().await;
        }
        match written.data {
            Verdict::Applied => Ok(()),
            Verdict::Superseded => Err(QuorumError::Superseded),
        }
    }

    /// Why this voter can commit nothing more, if so.
    pub(super) fn failure(&self) -> Option<QuorumError> {
        if let Some(cause) = self.store.first_failure() {
            return Some(QuorumError::Store { dir: self.dir.clone(), cause });
        }
        let fatal = self.raft.metrics().borrow_watched().running_state.clone().err()?;
        Some(QuorumError::Stopped(fatal.to_string()))
    }

    pub(super) async fn stop(self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!("the metadata quorum did not stop cleanly: {error}");
        }
        self.store.close().await;
    }
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Prefers the store's own error, which `openraft` buries or replaces with "stopped".
fn explain(store: &Store, dir: PathBuf, error: &dyn fmt::Display) -> QuorumError {
    match store.first_failure() {
        Some(cause) => QuorumError::Store { dir, cause },
        None => QuorumError::Stopped(error.to_string()),
    }
}

fn config() -> Config {
    Config {
        cluster_name: "ringroad".to_owned(),
        // A lone voter sends no heartbeats and awaits none, so an idle node never wakes.
        enable_tick: false,
        // A restored leader would not know how much of its log is committed.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    }
}
