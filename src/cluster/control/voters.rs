//! Who is in the quorum. Every live controller is made a learner, and is sent the log. It becomes a
//! voter when an operator says so, or when it is a voter's node come back with a new store.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tokio::time::{Instant, sleep};

use super::Controller;
use super::decider::refusal;
use crate::cluster::clock::TICK;
use crate::cluster::protocol::{MemberReport, QuorumReport};
use crate::cluster::{DEFAULT_TIMEOUT, timed_out};
use crate::controller::Refusal;
use crate::quorum::MemberChange;
use crate::types::{Address, VoterId};

impl Controller {
    pub(super) async fn keep_members(self: Arc<Self>) {
        loop {
            sleep(TICK * 2).await;
            let _turn = self.members_turn.lock().await;
            if let Some((change, news)) = self.needed_change()
                && self.quorum.change_members(change, DEFAULT_TIMEOUT).await.is_ok()
            {
                tracing::info!("{news}");
            }
        }
    }

    fn needed_change(&self) -> Option<(MemberChange, String)> {
        let (view, now, sessions) = (self.quorum.view(), self.now(), self.sessions());
        if !view.is_active || !sessions.is_warm(now) {
            return None;
        }
        if view.voters_are_changing {
            return Some((MemberChange::Finish, "finished a change of voters".to_owned()));
        }
        let unrivalled = sessions.pulses(now).filter(|(it, ..)| sessions.is_unrivalled(*it, now));
        for (id, address) in unrivalled.filter_map(|(_, it, _)| it.voter.zip(it.address.as_ref())) {
            if view.voters.get(&id).or(view.learners.get(&id)) != Some(address) {
                let news = format!("controller {id} is at {address}");
                return Some((MemberChange::Locate(id, address.clone()), news));
            }
            if let Some(&old) = view.voters.keys().find(|old| old.node == id.node && **old != id)
                && self.quorum.progress().has_caught_up(id)
            {
                let others = view.voters.keys().copied().filter(|&voter| voter != old);
                let news = format!("controller {id} votes in place of {old}");
                return Some((MemberChange::SetVoters(others.chain([id]).collect()), news));
            }
        }
        let is_gone = |id: &&VoterId| sessions.pulses(now).all(|(_, it, _)| it.voter != Some(**id));
        let &gone = view.learners.keys().find(is_gone)?;
        Some((MemberChange::DropLearner(gone), format!("controller {gone} no longer observes")))
    }

    /// Waits for the controller to be running and to have caught up.
    pub(super) async fn add_voter(&self, new: VoterId, deadline: Instant) -> Result<(), Refusal> {
        loop {
            let turn = self.members_turn.lock().await;
            let view = self.quorum.view();
            if let Some(voter) = view.voters.keys().find(|voter| voter.node == new.node) {
                let message = format!("Controller {voter} is a voter already.");
                return Err(Refusal::new(ResponseError::DuplicateVoter, message));
            }
            if self.links.is_none() {
                let message = "This node runs alone. List it as a controller and restart it first.";
                return Err(Refusal::new(ResponseError::InvalidRequest, message));
            }
            if !view.is_active || self.quorum.progress().has_caught_up(new) {
                return self.set_voters(view.voters.into_keys().chain([new]).collect()).await;
            }
            drop(turn);
            if Instant::now() + TICK * 4 >= deadline {
                let message = format!("Controller {new} is not running, or has not caught up.");
                return Err(Refusal::new(timed_out().error, message));
            }
            sleep(TICK).await;
        }
    }

    pub(super) async fn remove_voter(&self, old: VoterId) -> Result<(), Refusal> {
        let _turn = self.members_turn.lock().await;
        let mut voters: BTreeSet<_> = self.quorum.view().voters.into_keys().collect();
        if !voters.remove(&old) {
            let message = format!("Controller {old} is not a voter.");
            return Err(Refusal::new(ResponseError::VoterNotFound, message));
        }
        let heard = self.links.as_ref().map(|links| links.heard()).unwrap_or_default();
        if voters.intersection(&heard).count() * 2 <= voters.len() {
            let message = format!("Without {old}, no majority of the voters would be running.");
            return Err(Refusal::new(ResponseError::InvalidRequest, message));
        }
        self.set_voters(voters).await
    }

    async fn set_voters(&self, voters: BTreeSet<VoterId>) -> Result<(), Refusal> {
        let nodes: Vec<_> = voters.iter().map(|voter| voter.node.0).collect();
        let change = MemberChange::SetVoters(voters);
        self.quorum.change_members(change, DEFAULT_TIMEOUT).await.map_err(refusal)?;
        tracing::info!("the voters are now {nodes:?}");
        Ok(())
    }

    pub(super) fn describe_quorum(&self) -> QuorumReport {
        let (view, progress, image) = (self.quorum.view(), self.quorum.progress(), self.image());
        let (own, now, sessions) = (self.quorum.id(), self.now(), self.sessions());
        let controller = |(id, address): (VoterId, Address)| {
            let heard = sessions.pulses(now).find(|(_, pulse, _)| pulse.voter == Some(id));
            MemberReport {
                node: id.node,
                store: Some(id.store),
                address: Some(address).filter(|address| address.port != 0),
                end: progress.ends.get(&id).copied().filter(|&end| end > 0),
                since_heard: (id == own).then(Default::default).or(heard.map(|(.., since)| since)),
            }
        };
        // A broker follows images rather than the log, so its lag is counted in changes.
        let brokers = sessions.pulses(now).filter(|(_, pulse, _)| pulse.voter.is_none());
        let brokers = brokers.map(|((node, _), pulse, since)| {
            let lag = image.version().saturating_sub(pulse.version);
            let end = Some(progress.committed_end.saturating_sub(lag));
            MemberReport { node, store: None, address: None, end, since_heard: Some(since) }
        });
        QuorumReport {
            leader: own.node,
            term: view.term,
            committed_end: progress.committed_end,
            voters: view.voters.into_iter().map(controller).collect(),
            observers: view.learners.into_iter().map(controller).chain(brokers).collect(),
        }
    }
}
