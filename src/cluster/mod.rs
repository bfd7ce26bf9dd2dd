//! A node's way to the metadata: it registers the node, takes commands from any core, and
//! publishes the committed images.
//!
//! A command is decided, committed and then reconciled, which is when every core serves the new
//! image. Only then does its sender hear of it, so a client can use what it has just created.

mod decider;

#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Mutex, Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use crate::config::NodeConfig;
use crate::controller::{AllocateProducerIds, Command, Draft, Refusal, RegisterBroker};
use crate::metadata::{Endpoint, Image, Report};
use crate::quorum::{Identity, Quorum};
use crate::types::{BrokerEpoch, ClusterId, Incarnation, NodeId, ProducerId};
use decider::{Decider, Job};

pub use crate::quorum::{QuorumError, exists as store_exists};

/// Commands that wait for their turn. One more is refused at once.
const QUEUED_COMMANDS_MAX: usize = 4096;
/// For requests that state no timeout. It is what Kafka's clients wait for a reply by default.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Startup {
    pub config: Arc<NodeConfig>,
    pub cluster_id: ClusterId,
    /// Made if it is missing. The caller holds the lock on the data folder around it.
    pub store_dir: PathBuf,
    /// As advertised.
    pub endpoints: Vec<Endpoint>,
}

/// Its futures may be awaited on any tokio runtime that has timers.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    node: NodeId,
    jobs: mpsc::Sender<Job>,
    stop: Arc<Notify>,
    images: watch::Receiver<Arc<Image>>,
    reconciled_version: watch::Sender<u64>,
    /// What is left of this node's block. A restart abandons it.
    producer_ids: Mutex<Range<i64>>,
}

impl Cluster {
    /// Returns once this node is registered. The quorum runs on the caller's runtime.
    pub async fn start(startup: Startup) -> Result<Self, QuorumError> {
        let Startup { config, cluster_id, store_dir, endpoints } = startup;
        let identity = Identity { cluster: cluster_id, node: config.node_id };
        let registration = RegisterBroker {
            id: config.node_id,
            incarnation: Incarnation::random(),
            intact_at: None,
            rack: config.rack.clone(),
            endpoints,
        };
        let quorum = Quorum::start(identity, store_dir).await?;
        let images = quorum.images();
        let mut decider = Decider { config, quorum };
        if let Err(error) = decider.commit(|draft| _ = registration.decide(draft)).await {
            decider.quorum.shutdown().await;
            return Err(error);
        }
        let (jobs, queue) = mpsc::channel(QUEUED_COMMANDS_MAX);
        let stop = Arc::new(Notify::new());
        tokio::spawn(decider.run(queue, Arc::clone(&stop)));
        let (reconciled_version, producer_ids) = (watch::Sender::new(0), Mutex::new(0..0));
        Ok(Self(Arc::new(Shared {
            node: identity.node,
            jobs,
            stop,
            images,
            reconciled_version,
            producer_ids,
        })))
    }

    /// The committed images. A slow reader skips versions.
    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.0.images.clone()
    }

    /// Says that every core now serves the image of this version, or a later one.
    pub fn reconciled(&self, version: u64) {
        self.0.reconciled_version.send_modify(|known| *known = version.max(*known));
    }

    /// This process's own epoch in `image`, unless it is fenced there.
    pub fn standing(&self, image: &Image) -> Option<BrokerEpoch> {
        image.broker(self.0.node).filter(|own| !own.is_fenced()).map(|own| own.epoch)
    }

    /// Never blocks, and may drop the report: the sender repeats it until an image shows its effect.
    pub fn report(&self, _epoch: BrokerEpoch, _report: Report) {}

    /// From now on this node cannot prove that it has lost nothing.
    pub fn note_write_error(&self) {}

    /// `submit_within` the default timeout.
    pub async fn submit<C: Command>(&self, command: C) -> Result<C::Outcome, Refusal> {
        self.submit_within(command, DEFAULT_TIMEOUT).await
    }

    /// Returns once the command is committed and reconciled. If only reconciling outlasts
    /// `timeout`, the outcome is still true and is returned. After a timeout or a storage error, it
    /// is unknown whether the command will take effect.
    pub async fn submit_within<C: Command>(
        &self,
        command: C,
        timeout: Duration,
    ) -> Result<C::Outcome, Refusal> {
        let deadline = Instant::now() + timeout;
        let (outcome, version) = self.commit(command, deadline).await?;
        let mut reconciled = self.0.reconciled_version.subscribe();
        tokio::select! {
            _ = timeout_at(deadline, reconciled.wait_for(|&served| served >= version)) => {}
            () = self.0.jobs.closed() => {}
        }
        Ok(outcome)
    }

    /// An id that no producer of this cluster has had before.
    pub async fn next_producer_id(&self) -> Result<ProducerId, Refusal> {
        let deadline = Instant::now() + DEFAULT_TIMEOUT;
        let locked = timeout_at(deadline, self.0.producer_ids.lock()).await;
        let mut block = locked.map_err(|_| timed_out())?;
        loop {
            if let Some(id) = block.next() {
                return Ok(ProducerId(id));
            }
            (*block, _) = self.commit(AllocateProducerIds, deadline).await?;
        }
    }

    /// Finishes the command in progress, refuses the rest, and closes the store.
    pub async fn shutdown(&self) {
        self.0.stop.notify_one();
        self.0.jobs.closed().await;
    }

    /// The outcome, and the version of the image that shows it.
    async fn commit<C: Command>(
        &self,
        command: C,
        deadline: Instant,
    ) -> Result<(C::Outcome, u64), Refusal> {
        let (tell_outcome, outcome) = oneshot::channel();
        let (tell_committed, committed) = oneshot::channel();
        let decide = Box::new(|draft: &mut Draft| drop(tell_outcome.send(command.decide(draft))));
        match self.0.jobs.try_send(Job { decide, deadline, committed: tell_committed }) {
            Ok(()) => {}
            Err(TrySendError::Full(_)) => return Err(busy()),
            Err(TrySendError::Closed(_)) => return Err(stopping()),
        }
        let committed = timeout_at(deadline, committed).await.map_err(|_| timed_out())?;
        let version = committed.map_err(|_| stopping())??;
        Ok((outcome.await.map_err(|_| stopping())?, version))
    }
}

fn busy() -> Refusal {
    let message = format!("{QUEUED_COMMANDS_MAX} metadata changes are waiting already. Try again.");
    Refusal::new(ResponseError::ThrottlingQuotaExceeded, message)
}

fn stopping() -> Refusal {
    Refusal::new(ResponseError::NotController, "This node is shutting down.")
}

fn timed_out() -> Refusal {
    let message = "The change was not committed within the timeout. It may still take effect.";
    Refusal::new(ResponseError::RequestTimedOut, message)
}
