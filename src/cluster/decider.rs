//! The one task that changes the metadata. It takes commands one at a time, so each is decided on
//! an image that holds all those before it.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;

use super::{DEFAULT_TIMEOUT, timed_out};
use crate::config::NodeConfig;
use crate::controller::{Draft, Refusal};
use crate::quorum::{Quorum, QuorumError};

pub(super) struct Job {
    /// Hands the outcome to the sender itself, which keeps commands of all types in one queue.
    pub decide: Box<dyn FnOnce(&mut Draft) + Send>,
    pub deadline: Instant,
    /// Gets the version of the image in which the outcome holds.
    pub committed: oneshot::Sender<Result<u64, Refusal>>,
}

pub(super) struct Decider {
    pub config: Arc<NodeConfig>,
    pub quorum: Quorum,
}

impl Decider {
    /// Drops `queue` last, which tells senders that the store is closed.
    pub(super) async fn run(mut self, mut queue: mpsc::Receiver<Job>, stop: Arc<Notify>) {
        loop {
            let job = tokio::select! {
                biased;
                () = stop.notified() => None,
                job = queue.recv() => job,
            };
            let Some(job) = job else { break };
            let result = match Instant::now() < job.deadline {
                true => self.commit(job.decide).await.map_err(refusal),
                false => Err(timed_out()),
            };
            // The sender may have given up.
            let _ = job.committed.send(result);
        }
        self.quorum.shutdown().await;
    }

    pub(super) async fn commit(
        &mut self,
        decide: impl FnOnce(&mut Draft),
    ) -> Result<u64, QuorumError> {
        let images = self.quorum.images();
        let mut draft = Draft::new(&self.config, &images.borrow());
        decide(&mut draft);
        if let Some(change) = draft.finish() {
            // Not the sender's deadline: to stop waiting early would only make the next command be
            // decided on an image that is about to change.
            self.quorum.propose(change, DEFAULT_TIMEOUT).await?;
        }
        Ok(images.borrow().version())
    }
}

fn refusal(error: QuorumError) -> Refusal {
    let code = match error {
        QuorumError::Store { .. } | QuorumError::Stopped(_) => ResponseError::KafkaStorageError,
        QuorumError::TimedOut(_) => ResponseError::RequestTimedOut,
        // Admin clients send the request again at once.
        QuorumError::Superseded => ResponseError::NotController,
    };
    Refusal::new(code, error)
}
