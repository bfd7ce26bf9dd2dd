//! The controller's role: a seat in the quorum, and the duties of whichever controller is active.

mod decider;
mod door;
mod doorkeeper;
mod duties;
mod elections;
mod sessions;
mod voters;

#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kafka_protocol::ResponseError;
use serde::Serialize;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::clock::Moment;
use super::links::Links;
use super::protocol::{Answer, Ask, News, Status};
use crate::config::NodeConfig;
use crate::controller::{AnyCommand, Refusal, RegisterBroker};
use crate::metadata::Image;
use crate::quorum::{Quorum, QuorumError};
use decider::{Decider, refusal};
use sessions::Sessions;

pub(super) use door::Door;

/// How long a node that follows the metadata waits to hear that there is no news.
const FOLLOW_HOLD: Duration = Duration::from_secs(5);

pub(super) struct Controller {
    config: Arc<NodeConfig>,
    pub quorum: Arc<Quorum>,
    decider: Decider,
    /// `None` on a standalone node, which has nobody to keep track of.
    links: Option<Arc<Links>>,
    sessions: Mutex<Sessions>,
    /// What heartbeats are told.
    status: watch::Sender<Status>,
    /// Held through each change of the quorum's members.
    members_turn: tokio::sync::Mutex<()>,
    /// Set once the node is stopping, and so must not seek the lead.
    is_retiring: watch::Sender<bool>,
}

impl Controller {
    pub(super) fn start(
        config: Arc<NodeConfig>,
        quorum: Arc<Quorum>,
        links: Option<Arc<Links>>,
        tasks: &mut JoinSet<()>,
    ) -> Arc<Self> {
        let (decider, deciding) = Decider::new(Arc::clone(&config), Arc::clone(&quorum));
        tasks.spawn(deciding);
        let sessions = Mutex::new(Sessions::new(config.cluster.session_timeout));
        let (status, members_turn, is_retiring) = Default::default();
        let controller = Arc::new(Self {
            config,
            quorum,
            decider,
            links: links.clone(),
            sessions,
            status,
            members_turn,
            is_retiring,
        });
        if let Some(links) = links {
            tasks.spawn(Arc::clone(&controller).publish_status());
            tasks.spawn(Arc::clone(&controller).replace_lost_leaders(links));
            tasks.spawn(Arc::clone(&controller).revive_store());
            tasks.spawn(Arc::clone(&controller).fence_the_dead());
            tasks.spawn(Arc::clone(&controller).rebalance_leaders());
            tasks.spawn(Arc::clone(&controller).keep_members());
        }
        controller
    }

    /// `NotController` tells the asker to try again, here or elsewhere.
    pub(super) async fn answer(&self, ask: Ask, deadline: Instant) -> Result<Answer, Refusal> {
        match ask {
            Ask::Command(command) => {
                if let AnyCommand::RegisterBroker(registration) = &command {
                    self.check_registration(registration)?;
                }
                if let Some(node) = self.sessions().older_than(command.read_from(), self.now()) {
                    let message =
                        format!("Node {node} runs a release that lacks this. Upgrade it.");
                    return Err(Refusal::new(ResponseError::UnsupportedVersion, message));
                }
                self.decider.decide(command, deadline).await
            }
            _ if !self.quorum.view().is_active => Err(refusal(QuorumError::NotLeader)),
            Ask::CatchUp(node, incarnation) => {
                if !self.sessions().is_unrivalled((node, incarnation), self.now()) {
                    return Err(rivalled());
                }
                let left = deadline.saturating_duration_since(Instant::now());
                self.quorum.confirm_lead(left).await.map(|()| self.wrap(())).map_err(refusal)
            }
            Ask::DescribeQuorum => Ok(self.wrap(self.describe_quorum())),
            Ask::AddVoter(voter) => self.add_voter(voter, deadline).await.map(|()| self.wrap(())),
            Ask::RemoveVoter(voter) => self.remove_voter(voter).await.map(|()| self.wrap(())),
        }
    }

    /// A process waits while another with its id may be alive. Heartbeats tell it if one is.
    fn check_registration(&self, new: &RegisterBroker) -> Result<(), Refusal> {
        if self.links.is_none() {
            return Ok(());
        }
        let (image, now, sessions) = (self.image(), self.now(), self.sessions());
        let old = image.broker(new.id).filter(|old| !old.is_fenced());
        // Whoever has the old process's data folders has outlived it.
        let ousts_nobody = old.is_none_or(|old| new.intact_at == Some(old.epoch));
        if sessions.is_unrivalled((new.id, new.incarnation), now)
            && (ousts_nobody || sessions.is_warm(now))
        {
            return Ok(());
        }
        Err(rivalled())
    }

    async fn news_after(&self, version: Option<u64>) -> News {
        if let Some(version) = version {
            let mut images = self.quorum.images();
            let later = async { drop(images.wait_for(|image| image.version() > version).await) };
            if timeout(FOLLOW_HOLD, later).await.is_err() {
                return News::Changes(Vec::new());
            }
            if let Some(changes) = self.quorum.changes_after(version) {
                return News::Changes(changes);
            }
        }
        let image = self.image();
        News::Image { version: image.version(), records: image.to_records() }
    }

    fn wrap(&self, outcome: impl Serialize) -> Answer {
        let outcome = postcard::to_stdvec(&outcome).expect("an outcome is plain data");
        Answer { outcome, version: self.image().version() }
    }

    fn image(&self) -> Arc<Image> {
        Arc::clone(&self.quorum.images().borrow())
    }

    fn now(&self) -> Moment {
        self.links.as_ref().map_or(Moment::ZERO, |links| links.now())
    }

    fn sessions(&self) -> MutexGuard<'_, Sessions> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn rivalled() -> Refusal {
    Refusal::new(ResponseError::NotController, "Another process may have this node.id.")
}
