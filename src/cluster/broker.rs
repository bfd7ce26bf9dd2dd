//! The broker's role in the cluster: registering, staying registered, reporting, and leaving.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::clock::TICK;
use super::discovery::Reminder;
use super::evidence::Evidence;
use super::{Cluster, ClusterError, DEFAULT_TIMEOUT, Route};
use crate::controller::{ApplyReports, Command, FenceBroker, RegisterBroker, StopBroker};
use crate::metadata::{Endpoint, Image, Report};
use crate::types::{BrokerEpoch, FolderId};

/// Reports that wait, and so the most in one command. Further ones are dropped, and come again.
pub(super) const QUEUED_REPORTS_MAX: usize = 65_536;
const REGISTER_RETRY_DELAY: Duration = Duration::from_millis(100);
/// For handing leaderships over, and for the last word. A stop goes on without either.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const FENCE_TIMEOUT: Duration = Duration::from_secs(1);
/// For the cores to answer what was in flight when the leaderships moved.
const LINGER: Duration = Duration::from_millis(100);

/// What a broker finds in its data folders, set beside the metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holdings {
    Whole,
    /// A partition that it is trusted to hold has no folder.
    Lacking,
}

impl Cluster {
    /// This process's own epoch in `image`, unless it is fenced there.
    pub fn standing(&self, image: &Image) -> Option<BrokerEpoch> {
        let own = image.broker(self.0.config.node_id)?;
        (own.incarnation == self.0.incarnation && !own.is_fenced()).then_some(own.epoch)
    }

    /// Never blocks, and may drop the report: the sender repeats it until an image shows its effect.
    pub fn report(&self, epoch: BrokerEpoch, report: Report) {
        let _ = self.0.reports.try_send((epoch, report));
    }

    /// From now on this node cannot prove that it has lost nothing. The first call removes a file.
    pub fn note_write_error(&self) {
        if let Some(evidence) = self.0.evidence.get() {
            evidence.void();
        }
    }

    /// Recovery has cut a log. What looked like a torn write may have been an acknowledged batch
    /// that was damaged later, so the node must register as one that may have lost records.
    pub async fn note_cut_log(&self) {
        let (Some(evidence), own) = (self.0.evidence.get().cloned(), self.0.incarnation) else {
            return;
        };
        let noted = spawn_blocking(move || evidence.keep_only(own)).await.expect("a panic aborts");
        noted.unwrap_or_else(|error| tracing::error!("{error}"));
    }

    /// Weighs what the last process left in the data folders, and makes them this one's. Call it
    /// after `catch_up`, and before any log is opened.
    pub async fn take_over_folders(
        &self,
        folders: Vec<(FolderId, PathBuf)>,
        holdings: Holdings,
    ) -> Result<(), ClusterError> {
        // A lone replica leads whatever it may have lost.
        if self.0.config.cluster.is_standalone() {
            return Ok(());
        }
        let (image, own) = (self.image(), self.0.incarnation);
        let last = image.broker(self.0.config.node_id).map(|last| last.incarnation);
        let claimed = last.filter(|_| holdings == Holdings::Whole);
        let renewing = spawn_blocking(move || Evidence::renew(folders, claimed, own));
        let evidence = renewing.await.expect("a panic aborts")?;
        if last.is_some_and(|last| !evidence.vouches_for(last)) {
            tracing::warn!("this node may have lost records since it last ran");
        }
        self.0.evidence.get_or_init(|| Arc::new(evidence));
        Ok(())
    }

    /// Returns once the cores serve an image in which this process is registered.
    pub async fn register(&self, endpoints: &[Endpoint]) -> Result<(), ClusterError> {
        let (config, mut reminder) = (&self.0.config, Reminder::new());
        loop {
            let image = self.image();
            let vouched =
                |incarnation| self.0.evidence.get().is_some_and(|it| it.vouches_for(incarnation));
            let last = image.broker(config.node_id).filter(|last| vouched(last.incarnation));
            let registration = RegisterBroker {
                id: config.node_id,
                incarnation: self.0.incarnation,
                intact_at: last.map(|last| last.epoch),
                rack: config.rack.clone(),
                endpoints: endpoints.to_vec(),
            };
            let committing = self.commit(registration, Instant::now() + DEFAULT_TIMEOUT);
            match self.patiently("waiting to register", &mut reminder, committing).await {
                Ok((_, version)) => {
                    self.await_reconciled(version).await;
                    return Ok(());
                }
                Err(refusal) if config.cluster.is_standalone() => {
                    return Err(ClusterError::Unregistered(refusal));
                }
                Err(_) => sleep(REGISTER_RETRY_DELAY).await,
            }
        }
    }

    /// Registers again whenever this process finds itself fenced.
    pub async fn stay_registered(&self, endpoints: &[Endpoint]) -> ClusterError {
        let mut images = self.images();
        loop {
            drop(images.wait_for(|image| self.standing(image).is_none()).await);
            tracing::warn!("this node has been fenced, and registers again");
            if let Err(error) = self.register(endpoints).await {
                return error;
            }
        }
    }

    /// Begins a stop: hands over this node's partitions, and then the lead of the quorum.
    pub async fn hand_over(&self) {
        if let Some(epoch) = self.standing(&self.image())
            && self.0.config.cluster.controlled_shutdown
            && self.tell(StopBroker { id: self.0.config.node_id, epoch }, STOP_TIMEOUT).await
        {
            sleep(LINGER).await;
        }
        if let Some(controller) = &self.0.controller {
            controller.retire().await;
        }
    }

    /// Call it once every log is closed, having noted any that could not be flushed.
    pub async fn sign_off(&self) -> Result<(), ClusterError> {
        let Some(evidence) = self.0.evidence.get().cloned() else { return Ok(()) };
        spawn_blocking(move || evidence.record_clean_stop()).await.expect("a panic aborts")?;
        if let Some(epoch) = self.standing(&self.image()) {
            // The cores serve no more images, so there is nothing to wait for.
            self.reconciled(u64::MAX);
            self.tell(FenceBroker { id: self.0.config.node_id, epoch }, FENCE_TIMEOUT).await;
        }
        Ok(())
    }

    /// Whether the cluster took note. It gives up at once if too few voters are left.
    async fn tell(&self, command: impl Command, timeout: Duration) -> bool {
        let Route::Remote(remote) = &self.0.route else { return false };
        let is_hopeless = async {
            while !remote.links.lacks_majority() {
                sleep(TICK).await;
            }
        };
        tokio::select! {
            biased;
            () = is_hopeless => false,
            outcome = self.submit_within(command, timeout) => outcome.is_ok(),
        }
    }

    /// One command is in flight at a time, and the next takes all that has come meanwhile.
    pub(super) async fn send_reports(self, mut queue: mpsc::Receiver<(BrokerEpoch, Report)>) {
        loop {
            let mut batch = Vec::new();
            queue.recv_many(&mut batch, QUEUED_REPORTS_MAX).await;
            // The controller would pass over those of any earlier epoch.
            let Some(epoch) = batch.iter().map(|(epoch, _)| *epoch).max() else { return };
            let reports = batch.into_iter().filter(|it| it.0 == epoch).map(|it| it.1).collect();
            let command = ApplyReports { from: self.0.config.node_id, epoch, reports };
            let _ = self.commit(command, Instant::now() + DEFAULT_TIMEOUT).await;
        }
    }
}
