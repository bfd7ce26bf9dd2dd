//! A node's place in its cluster: it finds the controllers, registers the node, takes commands from
//! any core, and publishes the committed images. `docs/cluster.md` tells it from the outside.
//!
//! A command is decided, committed and then reconciled, which is when every core serves the new
//! image. Only then does its sender hear of it, so a client can use what it has just created.

mod broker;
mod clock;
mod control;
mod credentials;
mod discovery;
mod evidence;
mod links;
mod protocol;
mod remote;
mod standing;
mod start;

#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kafka_protocol::ResponseError;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::config::NodeConfig;
use crate::controller::{AllocateProducerIds, Command, Refusal};
use crate::metadata::{Image, Report};
use crate::types::{BrokerEpoch, ClusterId, Incarnation, NodeId, ProducerId, VoterId};
use clock::TICK;
use control::Controller;
use discovery::Reminder;
use evidence::Evidence;
use protocol::Ask;
use remote::Remote;
use start::Started;

pub use crate::quorum::{QuorumError, exists as store_exists};
pub use broker::Holdings;
pub use evidence::void_evidence;
#[cfg(any(test, feature = "fuzz"))]
pub use protocol::decodes;
pub use protocol::{MemberReport, QuorumReport};
pub use standing::Control;
pub use start::Startup;

/// Commands that wait for their turn. One more is refused at once.
const QUEUED_COMMANDS_MAX: usize = 4096;
/// For requests that state no timeout. It is what Kafka's clients wait for a reply by default.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(transparent)]
    Quorum(#[from] QuorumError),
    #[error(
        "this node's data belongs to cluster {ours}, and the listed controllers to cluster \
         {theirs}. List its own controllers, or give it empty folders to join these"
    )]
    OtherCluster { ours: ClusterId, theirs: ClusterId },
    #[error(
        "another live process is node {0} of this cluster. Stop it, or give this one another node.id"
    )]
    DuplicateNode(NodeId),
    #[error(
        "the quorum was recovered without this controller, whose store is from before. Move its \
         ringroad-metadata folder away and start it again; it can then be added as a voter"
    )]
    OldStore,
    #[error("the quorum was recovered while this node ran. Start it again")]
    OldImage,
    #[error("cannot register this node: {0}")]
    Unregistered(Refusal),
    #[error("cannot replace or remove {path:?}: {cause}")]
    Evidence { path: PathBuf, cause: std::io::Error },
}

/// Its futures may be awaited on any tokio runtime that has timers.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

/// The way to the active controller.
enum Route {
    Local(Arc<Controller>),
    Remote(Arc<Remote>),
}

struct Shared {
    config: Arc<NodeConfig>,
    id: ClusterId,
    incarnation: Incarnation,
    route: Route,
    controller: Option<Arc<Controller>>,
    /// The control thread's, which has the sockets.
    runtime: Handle,
    tasks: Mutex<JoinSet<()>>,
    has_stopped: watch::Sender<bool>,
    forwarding_slots: Semaphore,
    images: watch::Receiver<Arc<Image>>,
    reconciled_version: watch::Sender<u64>,
    reports: mpsc::Sender<(BrokerEpoch, Report)>,
    evidence: OnceLock<Arc<Evidence>>,
    /// What is left of this node's block. A restart abandons it.
    producer_ids: Mutex<Range<i64>>,
}

impl Cluster {
    /// Returns once the node knows its cluster, which may take until other nodes start. Its tasks
    /// run on the caller's runtime.
    pub async fn start(startup: Startup) -> Result<Self, ClusterError> {
        let (config, incarnation) = (Arc::clone(&startup.config), Incarnation::random());
        let mut tasks = JoinSet::new();
        let Started { id, route, controller, images } = match config.cluster.is_standalone() {
            true => start::alone(startup, &mut tasks).await?,
            false => start::among_peers(startup, incarnation, &mut tasks).await?,
        };
        let (reports, queue) = mpsc::channel(broker::QUEUED_REPORTS_MAX);
        let cluster = Self(Arc::new(Shared {
            config,
            id,
            incarnation,
            route,
            controller,
            runtime: Handle::current(),
            tasks: Mutex::new(tasks),
            has_stopped: watch::Sender::new(false),
            forwarding_slots: Semaphore::new(QUEUED_COMMANDS_MAX),
            images,
            reconciled_version: watch::Sender::new(0),
            reports,
            evidence: OnceLock::new(),
            producer_ids: Mutex::new(0..0),
        }));
        cluster.0.tasks.lock().await.spawn(cluster.clone().send_reports(queue));
        cluster.0.tasks.lock().await.spawn(cluster.clone().watch_stores());
        Ok(cluster)
    }

    pub fn id(&self) -> ClusterId {
        self.0.id
    }

    /// Returns once the published image holds all that was committed before the call.
    pub async fn catch_up(&self) {
        let Route::Remote(remote) = &self.0.route else { return };
        let catching_up = async {
            while !remote.links.has_looked_around() {
                sleep(TICK / 10).await;
            }
            let version = loop {
                let ask = Ask::CatchUp(self.0.config.node_id, self.0.incarnation);
                match self.ask::<()>(ask, Instant::now() + DEFAULT_TIMEOUT).await {
                    Ok(((), version)) => break version,
                    Err(_) => sleep(TICK).await,
                }
            };
            drop(self.images().wait_for(|image| image.version() >= version).await);
        };
        self.patiently("waiting for the controllers", &mut Reminder::new(), catching_up).await;
    }

    /// Returns once the cores serve all that was committed before the call.
    pub async fn await_latest(&self, timeout: Duration) -> Result<(), Refusal> {
        let deadline = Instant::now() + timeout;
        let version = match &self.0.route {
            Route::Local(_) => self.image().version(),
            Route::Remote(_) => {
                let ask = Ask::CatchUp(self.0.config.node_id, self.0.incarnation);
                self.ask::<()>(ask, deadline).await?.1
            }
        };
        timeout_at(deadline, self.await_reconciled(version)).await.map_err(|_| timed_out())
    }

    /// Resolves if the cluster will not have this node, which must then stop.
    pub async fn rejected(&self) -> ClusterError {
        match &self.0.route {
            Route::Local(_) => std::future::pending().await,
            Route::Remote(remote) => remote.links.rejected().await,
        }
    }

    /// The committed images. A slow reader skips versions.
    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.0.images.clone()
    }

    /// Says that every core now serves the image of this version, or a later one.
    pub fn reconciled(&self, version: u64) {
        self.0.reconciled_version.send_modify(|known| *known = version.max(*known));
    }

    /// `submit_within` the default timeout.
    pub async fn submit<C: Command>(&self, command: C) -> Result<C::Outcome, Refusal> {
        self.submit_within(command, DEFAULT_TIMEOUT).await
    }

    /// Returns once the command is committed, and reconciled on this node. If only reconciling
    /// outlasts `timeout`, the outcome is still true and is returned. After a timeout or a storage
    /// error, it is unknown whether the command will take effect. If the active controller is lost
    /// meanwhile, the next one is sent the command again.
    pub async fn submit_within<C: Command>(
        &self,
        command: C,
        timeout: Duration,
    ) -> Result<C::Outcome, Refusal> {
        let deadline = Instant::now() + timeout;
        let (outcome, version) = self.commit(command, deadline).await?;
        let _ = timeout_at(deadline, self.await_reconciled(version)).await;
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

    pub async fn describe_quorum(&self) -> Result<QuorumReport, Refusal> {
        Ok(self.ask(Ask::DescribeQuorum, Instant::now() + DEFAULT_TIMEOUT).await?.0)
    }

    /// Waits for that controller to be running and to have caught up.
    pub async fn add_voter(&self, voter: VoterId, timeout: Duration) -> Result<(), Refusal> {
        self.ask(Ask::AddVoter(voter), Instant::now() + timeout).await.map(|((), _)| ())
    }

    pub async fn remove_voter(&self, voter: VoterId) -> Result<(), Refusal> {
        self.ask(Ask::RemoveVoter(voter), Instant::now() + DEFAULT_TIMEOUT).await.map(|((), _)| ())
    }

    /// Refuses the commands that wait, closes the connections, and closes the store.
    pub async fn shutdown(&self) {
        self.0.has_stopped.send_replace(true);
        self.0.tasks.lock().await.shutdown().await;
        if let Some(controller) = &self.0.controller {
            controller.quorum.shutdown().await;
        }
    }

    fn image(&self) -> Arc<Image> {
        Arc::clone(&self.0.images.borrow())
    }

    /// The outcome, and the version of an image that shows it.
    async fn commit<C: Command>(
        &self,
        command: C,
        deadline: Instant,
    ) -> Result<(C::Outcome, u64), Refusal> {
        self.ask(Ask::Command(command.into()), deadline).await
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        ask: Ask,
        deadline: Instant,
    ) -> Result<(T, u64), Refusal> {
        let asking = async {
            let remote = match &self.0.route {
                Route::Local(controller) => return controller.answer(ask, deadline).await,
                Route::Remote(remote) => Arc::clone(remote),
            };
            let _slot = match &ask {
                Ask::Command(command) if command.is_urgent() => None,
                _ => Some(self.0.forwarding_slots.try_acquire().map_err(|_| busy())?),
            };
            // Dropping the set ends the task.
            let mut task = JoinSet::new();
            task.spawn_on(async move { remote.ask(ask, deadline).await }, &self.0.runtime);
            task.join_next().await.and_then(Result::ok).ok_or_else(stopping)?
        };
        let answer = tokio::select! {
            biased;
            () = self.stopped() => return Err(stopping()),
            answer = timeout_at(deadline, asking) => answer.map_err(|_| timed_out())??,
        };
        let outcome = postcard::from_bytes(&answer.outcome).map_err(|error| {
            let message = format!("The controller's answer cannot be read: {error}.");
            Refusal::new(ResponseError::UnknownServerError, message)
        })?;
        Ok((outcome, answer.version))
    }

    async fn await_reconciled(&self, version: u64) {
        let mut reconciled = self.0.reconciled_version.subscribe();
        let served = async { drop(reconciled.wait_for(|&served| served >= version).await) };
        tokio::select! { () = served => {}, () = self.stopped() => {} }
    }

    async fn stopped(&self) {
        drop(self.0.has_stopped.subscribe().wait_for(|&has_stopped| has_stopped).await);
    }

    /// Says now and again how the controllers stand, for as long as `work` takes.
    async fn patiently<T>(
        &self,
        what: &str,
        reminder: &mut Reminder,
        work: impl Future<Output = T>,
    ) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            match (timeout(TICK, &mut work).await, &self.0.route) {
                (Ok(done), _) => return done,
                (_, Route::Remote(remote)) if reminder.is_due() => {
                    tracing::info!("{what}: {}", remote.links.describe());
                }
                _ => {}
            }
        }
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
