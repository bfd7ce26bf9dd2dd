//! A node's heartbeats to every controller, and what the replies say: who leads, and who votes.
//!
//! A controller holds each heartbeat until the next is due or it has news, so a change of leader
//! and a closed connection are both known at once. None of this waits for a disk.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::ClusterError;
use super::clock::{Clock, Moment, TICK};
use super::protocol::{Pulse, Request, Status};
use crate::config::ClusterConfig;
use crate::metadata::{Generation, Image};
use crate::peer::{self, Caller, Connection, PeerError};
use crate::quorum::{Members, Quorum};
use crate::types::{Address, ClusterId, VoterId};

const RECONNECT_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ActiveController {
    pub voter: VoterId,
    pub address: Address,
    pub term: u64,
}

/// This node, if it is a controller.
pub(super) struct OwnSeat {
    pub quorum: Arc<Quorum>,
    pub advertised: Address,
}

enum Link {
    Untried,
    Up { voter: VoterId, status: Status, heard: Moment },
    Down(PeerError),
}

#[derive(Default)]
struct State {
    links: BTreeMap<Address, Link>,
    /// As last told by the controller with the highest term.
    voters: Members,
    /// The listed address at which this node found itself.
    own_address: Option<Address>,
    /// The latest that this node has ever heard of.
    generation: Generation,
}

pub(super) struct Links {
    pub caller: Caller,
    config: ClusterConfig,
    seat: Option<OwnSeat>,
    images: watch::Receiver<Arc<Image>>,
    clock: Clock,
    state: Mutex<State>,
    active: watch::Sender<Option<ActiveController>>,
    refusal: watch::Sender<Option<Rejection>>,
}

#[derive(Clone, Copy)]
enum Rejection {
    Duplicate,
    OtherCluster(ClusterId),
    OldStore,
    OldImage,
}

impl Links {
    pub(super) fn new(
        caller: Caller,
        config: ClusterConfig,
        seat: Option<OwnSeat>,
        images: watch::Receiver<Arc<Image>>,
        generation: Generation,
    ) -> Self {
        let (active, refusal) = Default::default();
        let state = Mutex::new(State { generation, ..State::default() });
        Self { caller, config, seat, images, clock: Clock::new(), state, active, refusal }
    }

    pub(super) fn now(&self) -> Moment {
        self.clock.now()
    }

    /// `None` while no controller that leads is heard.
    pub(super) fn active(&self) -> watch::Receiver<Option<ActiveController>> {
        self.active.subscribe()
    }

    /// Resolves if the cluster will not have this node.
    pub(super) async fn rejected(&self) -> ClusterError {
        let mut refusals = self.refusal.subscribe();
        let rejection = *refusals.wait_for(Option::is_some).await.expect("it has the sender");
        match (rejection, self.caller.hello.cluster) {
            (Some(Rejection::OtherCluster(theirs)), Some(ours)) => {
                ClusterError::OtherCluster { ours, theirs }
            }
            (Some(Rejection::OldStore), _) => ClusterError::OldStore,
            (Some(Rejection::OldImage), _) => ClusterError::OldImage,
            _ => ClusterError::DuplicateNode(self.caller.hello.node),
        }
    }

    /// The controllers that answer.
    pub(super) fn heard(&self) -> BTreeSet<VoterId> {
        self.fresh(&self.state()).map(|(_, voter, _)| voter).collect()
    }

    /// Whether too few voters answer for anything to be committed.
    pub(super) fn lacks_majority(&self) -> bool {
        let (heard, state) = (self.heard(), self.state());
        state.voters.keys().filter(|voter| heard.contains(voter)).count() * 2 <= state.voters.len()
    }

    /// Whether enough listed controllers have been tried to know that this is the node's cluster.
    pub(super) fn has_looked_around(&self) -> bool {
        let state = self.state();
        let up = self.listed(&state).filter(|link| matches!(link, Link::Up { .. })).count();
        let is_settled = up * 2 >= self.config.controllers.len() || self.has_tried_all(&state);
        is_settled && self.refusal.borrow().is_none()
    }

    /// For the log of a node that waits.
    pub(super) fn describe(&self) -> String {
        let state = self.state();
        let lines = state.links.iter().map(|(address, link)| match link {
            Link::Untried => format!("{address}: no answer yet"),
            Link::Up { status, .. } if Generation::of_term(status.term) < state.generation => {
                format!("{address}: up, but not of the recovered quorum")
            }
            Link::Up { voter, .. } if state.voters.contains_key(voter) => format!("{address}: up"),
            Link::Up { .. } => format!("{address}: up, but not a voter"),
            Link::Down(error) => format!("{address}: {error}"),
        });
        lines.collect::<Vec<_>>().join("; ")
    }

    /// Keeps a link to each listed controller and each voter.
    pub(super) async fn run(self: Arc<Self>) {
        let (mut tasks, mut kept) = (JoinSet::new(), BTreeMap::<Address, AbortHandle>::new());
        loop {
            let wanted = self.wanted();
            for (address, task) in kept.extract_if(.., |address, _| !wanted.contains(address)) {
                task.abort();
                self.state().links.remove(&address);
            }
            for address in wanted {
                kept.entry(address).or_insert_with_key(|address| {
                    self.state().links.insert(address.clone(), Link::Untried);
                    tasks.spawn(Arc::clone(&self).keep(address.clone()))
                });
            }
            while tasks.try_join_next().is_some() {}
            self.conclude();
            sleep(TICK).await;
        }
    }

    fn wanted(&self) -> BTreeSet<Address> {
        let listed = self.config.controllers.iter().map(|listed| listed.address.clone());
        let stored = self.seat.iter().flat_map(|seat| seat.quorum.view().voters.into_values());
        let told = self.state().voters.clone().into_values();
        // A node that ran alone has stored no address for itself.
        listed.chain(stored).chain(told).filter(|address| address.port != 0).collect()
    }

    async fn keep(self: Arc<Self>, address: Address) {
        let mut connection = None;
        loop {
            let mut replies = 0;
            let Err(error) = self.beat(&address, &mut connection, &mut replies).await;
            // A reset alone proves nothing: the controller is lost only if a new attempt fails.
            if replies < 2 {
                let was_up = matches!(self.state().links.get(&address), Some(Link::Up { .. }));
                // Silence is judged by the clock, which allows for this node's own pauses.
                if !(was_up && matches!(error, PeerError::TimedOut) && self.is_fresh(&address)) {
                    self.set(&address, Link::Down(error));
                }
                sleep(RECONNECT_DELAY).await;
            }
        }
    }

    /// The connection that last worked stays in `kept` until another does, because the controller
    /// takes the closing of them all for this node's death.
    async fn beat(
        &self,
        address: &Address,
        kept: &mut Option<Connection>,
        replies: &mut u64,
    ) -> Result<std::convert::Infallible, PeerError> {
        let (mut connection, welcome) = peer::greet(address, &self.caller).await?;
        welcome.admits(&self.caller.hello)?;
        let voter = welcome.voter;
        let mut status = self.exchange(&mut connection, None).await?;
        let connection = kept.insert(connection);
        loop {
            *replies += 1;
            self.set(address, Link::Up { voter, status: status.clone(), heard: self.now() });
            status = self.exchange(connection, Some(status)).await?;
        }
    }

    async fn exchange(
        &self,
        connection: &mut Connection,
        known: Option<Status>,
    ) -> Result<Status, PeerError> {
        let hold = self.config.heartbeat_interval.min(self.config.controller_timeout / 4);
        let request = Request::Heartbeat { pulse: self.pulse(), known, hold };
        let exchanging = async {
            connection.send(&request).await?;
            connection.receive().await
        };
        // Soon enough to try another connection before either side gives up on the other.
        let patience = self.config.controller_timeout.min(self.config.session_timeout);
        timeout(hold + patience / 2, exchanging).await?
    }

    fn pulse(&self) -> Pulse {
        let state = self.state();
        let advertised = self.seat.as_ref().filter(|_| self.has_tried_all(&state));
        Pulse {
            voter: self.seat.as_ref().map(|seat| seat.quorum.id()),
            address: state.own_address.clone().or(advertised.map(|seat| seat.advertised.clone())),
            version: self.images.borrow().version(),
        }
    }

    fn set(&self, address: &Address, link: Link) {
        let mut state = self.state();
        if let (Link::Up { voter, .. }, Some(seat), None) = (&link, &self.seat, &state.own_address)
            && *voter == seat.quorum.id()
            && self.config.controllers.iter().any(|listed| listed.address == *address)
        {
            state.own_address = Some(address.clone());
        }
        state.links.insert(address.clone(), link);
        drop(state);
        self.conclude();
    }

    fn conclude(&self) {
        let mut state = self.state();
        let heard = self.fresh(&state).map(|(.., status)| Generation::of_term(status.term)).max();
        state.generation = state.generation.max(heard.unwrap_or_default());
        if let Some(rejection) = self.outdated_by(state.generation) {
            self.refusal.send_replace(Some(rejection));
            self.active.send_if_modified(|active| active.take().is_some());
            return;
        }
        let informed = self.fresh(&state).filter(|(.., status)| !status.voters.is_empty());
        if let Some((.., status)) = informed.max_by_key(|(.., status)| (status.term, status.leads))
        {
            state.voters = status.voters.clone();
        }
        let leaders = self.fresh(&state).filter(|(.., status)| status.leads);
        let leader = leaders.max_by_key(|(_, voter, status)| (status.term, *voter));
        if leader.is_some_and(|(.., status)| status.is_duplicate) {
            self.refusal.send_replace(Some(Rejection::Duplicate));
        }
        let foreign = self.listed(&state).filter_map(|link| match link {
            Link::Down(PeerError::OtherCluster(cluster)) => Some(*cluster),
            _ => None,
        });
        if let Some(cluster) = { foreign }.nth(self.config.controllers.len() / 2) {
            self.refusal.send_replace(Some(Rejection::OtherCluster(cluster)));
        }
        let new = leader.map(|(address, voter, status)| ActiveController {
            voter,
            address: address.clone(),
            term: status.term,
        });
        self.active.send_if_modified(|old| {
            match (&*old, &new) {
                (old, new) if old == new => return false,
                (_, Some(new)) => {
                    tracing::info!("node {} is the active controller", new.voter.node)
                }
                (_, None) => tracing::info!("no controller is active"),
            }
            *old = new;
            true
        });
    }

    /// What this node knows from before a recovery is no prefix of what has been decided since.
    fn outdated_by(&self, generation: Generation) -> Option<Rejection> {
        let view = self.seat.as_ref().map(|seat| seat.quorum.view());
        if view.is_some_and(|it| !it.voters.is_empty() && Generation::of_term(it.term) < generation)
        {
            return Some(Rejection::OldStore);
        }
        let image = self.images.borrow();
        (image.version() > 0 && image.generation() < generation).then_some(Rejection::OldImage)
    }

    /// The controllers that answer, but for those from before a recovery.
    fn fresh<'a>(
        &self,
        state: &'a State,
    ) -> impl Iterator<Item = (&'a Address, VoterId, &'a Status)> + use<'a> {
        let oldest = self.now().saturating_sub(self.config.controller_timeout);
        state.links.iter().filter_map(move |(address, link)| match link {
            Link::Up { voter, status, heard }
                if *heard >= oldest && Generation::of_term(status.term) >= state.generation =>
            {
                Some((address, *voter, status))
            }
            _ => None,
        })
    }

    fn is_fresh(&self, address: &Address) -> bool {
        self.fresh(&self.state()).any(|(fresh, ..)| fresh == address)
    }

    fn listed<'a>(&'a self, state: &'a State) -> impl Iterator<Item = &'a Link> {
        let link = |address| state.links.get(address).unwrap_or(&Link::Untried);
        self.config.controllers.iter().map(move |listed| link(&listed.address))
    }

    fn has_tried_all(&self, state: &State) -> bool {
        self.listed(state).all(|link| !matches!(link, Link::Untried))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
