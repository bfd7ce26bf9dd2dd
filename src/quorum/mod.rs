//! The Raft log through which every metadata change passes. The only user of `openraft` and `redb`.
//!
//! A change is on a majority's disks before any image shows it, and published images never go back.
//! A disk error fails the proposal that met it and stops the voter; `revive` or the next proposal
//! starts it again from what the disk holds. The last image stays published throughout.

mod file;
mod log_store;
mod network;
mod published;
mod recovery;
mod seat;
mod state_machine;
mod store;
mod stored;
mod view;
mod voter;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, ReadPolicy};
use tokio::sync::{Mutex, watch};

use crate::metadata::{Change, Image};
use crate::peer::Caller;
use crate::types::{Address, VoterId};
use published::Published;
use seat::OpenStore;
use voter::Voter;

pub use file::exists;
pub use network::{Answer, Leader, Message};
pub use recovery::Remains;
pub use seat::Seat;
pub use store::StoreError;
pub use view::{Members, Progress, View};

/// A node that is further behind than this is sent the whole image.
const RECENT_CHANGES_MAX: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum QuorumError {
    #[error("cannot use the metadata store in {dir:?}: {cause}")]
    Store { dir: PathBuf, cause: StoreError },
    #[error(
        "the metadata store in {0:?} belongs to a cluster with other controllers. List them in \
         controller.quorum.bootstrap.servers or controller.quorum.voters"
    )]
    NotAlone(PathBuf),
    #[error("the metadata quorum stopped: {0}")]
    Stopped(String),
    #[error("the metadata quorum did not finish a write within {0:?}; it may still take effect")]
    TimedOut(Duration),
    #[error("an earlier metadata change took effect late, so this one was dropped; try again")]
    Superseded,
    #[error("this node is not the active controller")]
    NotLeader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Company {
    /// A standalone node.
    Alone,
    /// With how this node greets them.
    Peers(Caller),
}

impl Company {
    fn caller(self) -> Option<Caller> {
        match self {
            Self::Alone => None,
            Self::Peers(caller) => Some(caller),
        }
    }
}

#[derive(Debug)]
pub enum MemberChange {
    /// Adds a learner, or gives a member its new address.
    Locate(VoterId, Address),
    DropLearner(VoterId),
    /// Each must be a member already. Voters that are left out cease to be members.
    SetVoters(BTreeSet<VoterId>),
    /// Ends a change of voters that an earlier leader began.
    Finish,
}

pub struct Quorum {
    id: VoterId,
    company: Company,
    dir: PathBuf,
    open_store: OpenStore,
    published: Arc<Published>,
    view: watch::Sender<View>,
    /// `None` from a failure until the next start that succeeds.
    voter: watch::Sender<Option<Arc<Voter>>>,
    /// Held while the voter starts or stops. True once it has stopped for good.
    is_closed: Mutex<bool>,
}

impl Quorum {
    /// Alone, it returns once the published image holds everything that was ever committed.
    pub async fn start(seat: Seat, company: Company) -> Result<Self, QuorumError> {
        let recent_max = if company == Company::Alone { 0 } else { RECENT_CHANGES_MAX };
        let quorum = Self {
            id: seat.voter(),
            company,
            dir: seat.dir.clone(),
            open_store: Arc::clone(&seat.open_store),
            published: Arc::new(Published::keeping(recent_max)),
            view: watch::Sender::default(),
            voter: watch::Sender::new(None),
            is_closed: Mutex::new(false),
        };
        quorum.start_voter(seat).await?;
        Ok(quorum)
    }

    pub fn id(&self) -> VoterId {
        self.id
    }

    /// The committed images.
    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.published.images.subscribe()
    }

    /// What leads from that version to the published image, if it is recent and not the same.
    pub fn changes_after(&self, version: u64) -> Option<Vec<Arc<Change>>> {
        self.published.changes_after(version)
    }

    pub fn views(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub fn view(&self) -> View {
        self.view.borrow().clone()
    }

    pub fn progress(&self) -> Progress {
        self.voter().map(|voter| voter.read(|metrics| metrics.into())).unwrap_or_default()
    }

    /// Returns once the change is durable and published. After any error but `Superseded` it is
    /// unknown whether the change will take effect.
    pub async fn propose(&self, change: Change, timeout: Duration) -> Result<(), QuorumError> {
        // Writing a snapshot can fail between proposals.
        self.revive().await?;
        let result = self.as_leader(timeout, async |voter| voter.propose(change).await).await;
        self.stop_failed_voter(&self.is_closed.lock().await).await;
        result
    }

    /// Returns once the published image holds all that was committed before the call.
    pub async fn confirm_lead(&self, timeout: Duration) -> Result<(), QuorumError> {
        self.as_leader(timeout, async |voter| {
            let confirmed = voter.raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
            confirmed.map(drop).map_err(|_| QuorumError::NotLeader)
        })
        .await
    }

    /// Make one change at a time.
    pub async fn change_members(
        &self,
        change: MemberChange,
        timeout: Duration,
    ) -> Result<(), QuorumError> {
        if !self.view.borrow().is_active {
            return Err(QuorumError::NotLeader);
        }
        let change = match change {
            MemberChange::Locate(id, address) => ChangeMembers::SetNodes([(id, address)].into()),
            MemberChange::DropLearner(id) => ChangeMembers::RemoveNodes([id].into()),
            MemberChange::SetVoters(voters) => ChangeMembers::ReplaceAllVoters(voters),
            MemberChange::Finish => ChangeMembers::AddVoterIds([].into()),
        };
        self.as_leader(timeout, async |voter| {
            let changed = voter.raft.change_membership(change, false).await;
            changed.map(drop).map_err(|error| match error.api_error() {
                // It has lost the lead, or an earlier change is not yet committed.
                Some(_) => QuorumError::NotLeader,
                None => voter.explain(&error),
            })
        })
        .await
    }

    /// Begins an election, if a majority say beforehand that they too have lost the leader.
    pub async fn campaign(&self) {
        if let Some(voter) = self.voter()
            && voter.end_lease().await.is_ok()
        {
            // If the voter has just stopped, `revive` tells.
            let _ = voter.raft.trigger().elect(true).await;
        }
    }

    /// Asks `successor` to take the lead. This node proposes nothing more in this term.
    pub async fn hand_over(&self, successor: VoterId) {
        if let Some(voter) = self.voter() {
            let _ = voter.raft.trigger().transfer_leader(successor).await;
        }
    }

    pub async fn answer(&self, message: Message, leader: Leader) -> Answer {
        network::answer(self.voter().as_deref(), message, leader).await
    }

    /// Starts the voter again if it has failed.
    pub async fn revive(&self) -> Result<(), QuorumError> {
        let is_closed = self.is_closed.lock().await;
        self.stop_failed_voter(&is_closed).await;
        if self.voter().is_none() && !*is_closed {
            let seat = Seat::open_with(self.dir.clone(), Arc::clone(&self.open_store)).await?;
            self.start_voter(seat).await?;
            tracing::info!("the metadata store in {:?} works again", self.dir);
        }
        Ok(())
    }

    /// Closes the store.
    pub async fn shutdown(&self) {
        let mut is_closed = self.is_closed.lock().await;
        *is_closed = true;
        self.stop_voter().await;
    }

    fn voter(&self) -> Option<Arc<Voter>> {
        self.voter.borrow().clone()
    }

    /// `openraft` keeps a deposed leader's callers waiting until their entries are overwritten.
    async fn as_leader(
        &self,
        timeout: Duration,
        work: impl AsyncFnOnce(&Voter) -> Result<(), QuorumError>,
    ) -> Result<(), QuorumError> {
        let voter = self.voter().ok_or(QuorumError::NotLeader)?;
        let mut views = self.views();
        let deposed = async { drop(views.wait_for(|view| !view.leads).await) };
        tokio::select! {
            biased;
            result = work(&voter) => result,
            () = deposed => Err(voter.failure().unwrap_or(QuorumError::NotLeader)),
            () = tokio::time::sleep(timeout) => Err(QuorumError::TimedOut(timeout)),
        }
    }

    async fn start_voter(&self, seat: Seat) -> Result<(), QuorumError> {
        let Seat { dir, store, identity, .. } = seat;
        let published = Arc::clone(&self.published);
        let voter = Voter::start(&identity, self.company, dir, store, published).await?;
        let (mut metrics, view) = (voter.raft.metrics(), self.view.clone());
        view.send_replace(voter.read(|metrics| metrics.into()));
        tokio::spawn(async move {
            while metrics.changed().await.is_ok() {
                let new = View::from(&*metrics.borrow_watched());
                view.send_if_modified(|old| std::mem::replace(old, new) != *old);
            }
        });
        self.voter.send_replace(Some(Arc::new(voter)));
        Ok(())
    }

    async fn stop_failed_voter(&self, _held: &tokio::sync::MutexGuard<'_, bool>) {
        if let Some(failure) = self.voter().and_then(|voter| voter.failure()) {
            tracing::error!("{failure}; this node can commit no metadata until that is put right");
            self.stop_voter().await;
        }
    }

    async fn stop_voter(&self) {
        if let Some(voter) = self.voter.send_replace(None) {
            voter.stop().await;
            self.view.send_replace(View::default());
        }
    }
}
