//! The Raft log through which every metadata change passes. The only user of `openraft` and `redb`.
//!
//! A change is on disk before any image shows it, and published images never go back. A disk error
//! fails the proposal that met it and stops the voter; the next proposal starts it again from what
//! the disk holds. The last image stays published throughout.

mod file;
mod log_store;
mod network;
mod state_machine;
mod store;
mod stored;
mod voter;

#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::metadata::{Change, Image};
use file::StoreFile;
use store::Store;
use voter::Voter;

pub use file::exists;
pub use store::StoreError;
pub use stored::Identity;

#[derive(Debug, thiserror::Error)]
pub enum QuorumError {
    #[error("cannot use the metadata store in {dir:?}: {cause}")]
    Store { dir: PathBuf, cause: StoreError },
    #[error("the metadata quorum stopped: {0}")]
    Stopped(String),
    #[error("the metadata store did not finish a write within {0:?}; it may still take effect")]
    TimedOut(Duration),
    #[error("an earlier metadata change took effect late, so this one was dropped; try again")]
    Superseded,
}

/// The disk, as a seam for tests. It blocks.
type OpenStore = Arc<dyn Fn() -> Result<Store, StoreError> + Send + Sync>;

pub struct Quorum {
    identity: Identity,
    dir: PathBuf,
    open_store: OpenStore,
    images: watch::Sender<Arc<Image>>,
    /// `None` from a failure until the next start that succeeds.
    voter: Option<Voter>,
}

impl Quorum {
    /// Opens the store in `dir`, or founds a quorum of this node alone if there is none. Returns
    /// once the published image holds everything that was ever committed.
    pub async fn start(identity: Identity, dir: PathBuf) -> Result<Self, QuorumError> {
        let store_dir = dir.clone();
        let open_store = move || {
            if !exists(&store_dir)? {
                file::create(&store_dir, |file| Store::format(file, identity))?;
            }
            Store::open(StoreFile::open(&store_dir)?, identity)
        };
        Self::start_on(identity, dir, Arc::new(open_store)).await
    }

    async fn start_on(
        identity: Identity,
        dir: PathBuf,
        open_store: OpenStore,
    ) -> Result<Self, QuorumError> {
        let images = watch::Sender::new(Arc::default());
        let mut quorum = Self { identity, dir, open_store, images, voter: None };
        quorum.voter = Some(quorum.start_voter().await?);
        Ok(quorum)
    }

    /// The committed images.
    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.images.subscribe()
    }

    /// Returns once the change is durable and published. After any error but `Superseded` it is
    /// unknown whether the change will take effect.
    pub async fn propose(&mut self, change: Change, timeout: Duration) -> Result<(), QuorumError> {
        // Writing a snapshot can fail between proposals.
        self.stop_failed_voter().await;
        let voter = match &self.voter {
            Some(voter) => voter,
            None => {
                let voter = self.start_voter().await?;
                tracing::info!("the metadata store in {:?} works again", self.dir);
                self.voter.insert(voter)
            }
        };
        let result = voter.propose(change, timeout).await;
        self.stop_failed_voter().await;
        result
    }

    /// Closes the store.
    pub async fn shutdown(self) {
        if let Some(voter) = self.voter {
            voter.stop().await;
        }
    }

    async fn start_voter(&self) -> Result<Voter, QuorumError> {
        let open_store = Arc::clone(&self.open_store);
        let store = store::blocking(move || open_store())
            .await
            .map_err(|cause| QuorumError::Store { dir: self.dir.clone(), cause })?;
        Voter::start(self.identity.node, self.dir.clone(), store, self.images.clone()).await
    }

    async fn stop_failed_voter(&mut self) {
        if let Some(failure) = self.voter.as_ref().and_then(Voter::failure)
            && let Some(voter) = self.voter.take()
        {
            tracing::error!("{failure}; topics and settings cannot change until this is put right");
            voter.stop().await;
        }
    }
}
