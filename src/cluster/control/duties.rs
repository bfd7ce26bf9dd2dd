//! The commands that the active controller gives itself.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::Controller;
use super::sessions::Death;
use crate::cluster::DEFAULT_TIMEOUT;
use crate::cluster::clock::TICK;
use crate::controller::{FenceBroker, RebalanceLeaders};
use crate::metadata::Broker;

impl Controller {
    pub(super) async fn fence_the_dead(self: Arc<Self>) {
        let mut views = self.quorum.views();
        loop {
            let _ = timeout(TICK, views.changed()).await;
            let fencing =
                join_all(self.dead().into_iter().map(|(it, death)| self.fence(it, death)));
            let mut fencing = std::pin::pin!(fencing);
            // A commit that takes long may mean that this node is cut off, which must be noticed.
            while timeout(TICK, &mut fencing).await.is_err() {
                self.review();
            }
        }
    }

    fn review(&self) {
        let (voters, image) = (self.quorum.view().voters, self.image());
        self.sessions().review(&voters, &image, self.now());
    }

    fn dead(&self) -> Vec<(Broker, Death)> {
        self.review();
        if !self.quorum.view().is_active {
            return Vec::new();
        }
        let (image, now, sessions) = (self.image(), self.now(), self.sessions());
        let unfenced = image.brokers().filter(|broker| !broker.is_fenced());
        unfenced.filter_map(|it| sessions.death_of(it, now).map(|how| (it.clone(), how))).collect()
    }

    async fn fence(&self, Broker { id, epoch, .. }: Broker, death: Death) {
        let deadline = Instant::now() + DEFAULT_TIMEOUT;
        if self.decider.decide(FenceBroker { id, epoch }.into(), deadline).await.is_ok() {
            let why = match death {
                Death::Closed => "its connections have closed",
                Death::Silent => "it has been silent for broker.session.timeout.ms",
            };
            tracing::warn!("fenced broker {id}: {why}");
        }
    }

    pub(super) async fn rebalance_leaders(self: Arc<Self>) {
        let Some(interval) = self.config.cluster.rebalance_interval else { return };
        loop {
            sleep(interval).await;
            // A controller that is not active refuses, and the next round makes up for a failure.
            let deadline = Instant::now() + DEFAULT_TIMEOUT;
            let _ = self.decider.decide(RebalanceLeaders.into(), deadline).await;
        }
    }
}
