//! Continuous balancing, and the rebuilding of a dead broker's replicas.
//!
//! The live broker with the lowest id does both. Should two believe that they are it, the controller
//! refuses the second one's moves, since each names the state that it was planned on. All that the
//! steward remembers are reasons to wait, so one that takes over only acts later.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::balance::{Damper, PlannedMove, Racks, Reports, drain, layout_of, usages};
use crate::client::{Settings, read_loads};
use crate::cluster::Cluster;
use crate::config::{Balancing, ClientSecurity, NodeConfig};
use crate::controller::ShiftReplicas;
use crate::metadata::Image;
use crate::types::{BrokerEpoch, NodeId};
use crate::wire::own::layout::{Layout, MOVES_MAX};

const TICK: Duration = Duration::from_secs(1);
const BROKER_TIMEOUT: Duration = Duration::from_secs(10);
/// Partitions that the steward has copied at once.
const COPIES_MAX: usize = 32;

pub(super) struct Steward {
    config: Arc<NodeConfig>,
    cluster: Cluster,
    damper: Damper,
    last_round: Option<Instant>,
    /// Since when each fenced broker has been seen so, in its present epoch.
    dead_since: BTreeMap<(NodeId, BrokerEpoch), Instant>,
    /// When rebuilding last found nothing that it could do.
    stuck_at: Option<Instant>,
}

impl Steward {
    pub fn new(config: &Arc<NodeConfig>, cluster: &Cluster) -> Self {
        let (config, cluster) = (Arc::clone(config), cluster.clone());
        let (damper, last_round, dead_since, stuck_at) = Default::default();
        Self { config, cluster, damper, last_round, dead_since, stuck_at }
    }

    pub async fn run(mut self) -> ! {
        loop {
            let image = Arc::clone(&self.cluster.images().borrow());
            let settings = self.config.live(image.layers(self.config.node_id)).balance;
            self.note_deaths(&image);
            let first = image.brokers().find(|broker| broker.is_active()).map(|broker| broker.id);
            let is_steward = first == Some(self.config.node_id);
            let is_due =
                |last: Option<Instant>| last.is_none_or(|it| it.elapsed() >= settings.interval);
            if let Some(patience) =
                settings.rebuild_after.filter(|_| is_steward && is_due(self.stuck_at))
            {
                self.rebuild(&image, patience).await;
            }
            match settings.continuous.filter(|_| is_steward) {
                None => self.damper = Damper::default(),
                Some(reach) if is_due(self.last_round) => self.balance(image, reach).await,
                Some(_) => {}
            }
            sleep(TICK.min(settings.interval)).await;
        }
    }

    fn note_deaths(&mut self, image: &Image) {
        let dead = image.brokers().filter(|it| it.is_fenced()).map(|it| (it.id, it.epoch));
        let since = |key| (key, self.dead_since.get(&key).copied().unwrap_or_else(Instant::now));
        self.dead_since = dead.map(since).collect();
    }

    async fn balance(&mut self, image: Arc<Image>, reach: Balancing) {
        self.last_round = Some(Instant::now());
        let mut damper = std::mem::take(&mut self.damper);
        let copies_max = if reach == Balancing::Leaders { 0 } else { COPIES_MAX };
        let security = self.config.to_brokers;
        let round = self.aside(image, async move |layout| {
            let moves = damper.round(&layout, reports(&layout, security).await, copies_max);
            (damper, moves)
        });
        let moves;
        (self.damper, moves) = round.await.unwrap_or_default();
        self.begin("balancing", &moves).await;
    }

    async fn rebuild(&mut self, image: &Arc<Image>, patience: Duration) {
        let overdue = self.dead_since.iter().filter(|(_, since)| since.elapsed() >= patience);
        let dead: BTreeSet<_> = overdue.map(|(&(id, _), _)| id).collect();
        if dead.is_empty() {
            return;
        }
        let (mut is_needed, mut copying) = (false, 0);
        for partition in image.topics().flat_map(|topic| &topic.partitions) {
            let awaits_dead = partition.target().iter().any(|id| dead.contains(id));
            let is_copying =
                partition.leader.is_some() && partition.removing().any(|id| dead.contains(&id));
            is_needed |= awaits_dead;
            copying += usize::from(is_copying && !awaits_dead);
        }
        if !is_needed || copying > COPIES_MAX / 2 {
            return;
        }
        let (leaving, security) = (dead.clone(), self.config.to_brokers);
        let planning = self.aside(Arc::clone(image), async move |layout| {
            let earlier = reports(&layout, security).await;
            sleep(TICK).await;
            drain(
                &layout,
                &usages(&earlier, &reports(&layout, security).await),
                &leaving,
                Racks::Keep,
            )
        });
        let Some(plan) = planning.await else { return };
        // It may have come back meanwhile.
        self.note_deaths(&Arc::clone(&self.cluster.images().borrow()));
        if !dead.iter().all(|id| self.dead_since.keys().any(|(still, _)| still == id)) {
            return;
        }
        if let (Some((obstacle, topic, index)), []) = (plan.stuck.first(), &plan.moves[..]) {
            let count = plan.stuck.len();
            tracing::warn!(
                "cannot rebuild {count} partitions, such as {topic}-{index}: {obstacle}"
            );
            self.stuck_at = Some(Instant::now());
        }
        self.begin("rebuilding", &plan.moves[..plan.moves.len().min(COPIES_MAX - copying)]).await;
    }

    /// On a thread of its own, since reading and planning for a large cluster would hold up the
    /// control thread's heartbeats.
    async fn aside<T: Send + 'static>(
        &self,
        image: Arc<Image>,
        work: impl AsyncFnOnce(Layout) -> T + Send + 'static,
    ) -> Option<T> {
        let listener = self.config.inter_broker_listener.clone();
        let done = tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            Some(runtime.ok()?.block_on(work(layout_of(&image, &listener, None))))
        });
        done.await.ok().flatten()
    }

    async fn begin(&self, purpose: &str, moves: &[PlannedMove]) {
        for moves in moves.chunks(MOVES_MAX) {
            let command = ShiftReplicas(moves.iter().map(|it| it.change.clone()).collect());
            // Unboxed, the futures nest deeper than the compiler allows.
            let refusals = match Box::pin(self.cluster.submit(command)).await {
                Ok(refusals) => refusals,
                Err(refusal) => return tracing::warn!("{purpose}: {refusal}"),
            };
            for (planned, refusal) in moves.iter().zip(refusals) {
                match refusal {
                    None => tracing::info!("{purpose}: moving {planned}"),
                    Some(why) => tracing::info!("{purpose}: not moving {planned}: {why}"),
                }
            }
        }
    }
}

async fn reports(layout: &Layout, security: &'static ClientSecurity) -> Reports {
    let settings = Settings { client_id: "ringroad-balance", timeout: BROKER_TIMEOUT, security };
    let (reports, failures) = read_loads(&layout.brokers, settings).await;
    for (id, error) in failures {
        tracing::warn!("cannot read the load of broker {id}: {error}");
    }
    reports
}
