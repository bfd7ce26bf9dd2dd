//! Which processes a controller hears. Every controller keeps track, so one that becomes active
//! knows already who is dead. It is told the time, and does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::cluster::clock::Moment;
use crate::cluster::protocol::Pulse;
use crate::metadata::{Broker, Image};
use crate::quorum::Members;
use crate::types::{Incarnation, NodeId, VoterId};

/// A process that is alive connects again at once after a reset.
const RECONNECT_GRACE: Duration = Duration::from_millis(100);
/// By then every live node has called a controller that has just started.
const WARM_UP: Duration = Duration::from_millis(500);
/// Longer than the heartbeat that a dead process may have left in flight.
const PROOF_OF_LIFE: Duration = Duration::from_millis(250);

pub(super) type Process = (NodeId, Incarnation);

#[derive(Default)]
struct Session {
    /// Since when it has been heard without a break.
    began: Moment,
    heard: Moment,
    connections: usize,
    /// When it last lost a connection.
    closed: Moment,
    pulse: Pulse,
    /// Of the peer protocol.
    version: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Death {
    Closed,
    Silent,
}

pub(super) struct Sessions {
    timeout: Duration,
    all: BTreeMap<Process, Session>,
    /// Since this controller started, or was last cut off. What went before is held against nobody.
    listening_since: Moment,
}

impl Sessions {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, all: BTreeMap::new(), listening_since: Moment::ZERO }
    }

    /// Call it before a connection's first heartbeat.
    pub(super) fn connected(&mut self, process: Process, version: u16, now: Moment) {
        let new = Session { began: now, heard: now, version, ..Session::default() };
        self.all.entry(process).or_insert(new).connections += 1;
    }

    pub(super) fn disconnected(&mut self, process: Process, now: Moment) {
        if let Some(session) = self.all.get_mut(&process) {
            session.connections -= 1;
            session.closed = now;
        }
    }

    pub(super) fn beat(&mut self, process: Process, pulse: Pulse, now: Moment) {
        if let Some(session) = self.all.get_mut(&process) {
            if now - session.heard >= self.timeout {
                session.began = now;
            }
            (session.heard, session.pulse) = (now, pulse);
        }
    }

    /// Call it often. A controller that hears too little suspects itself rather than the others.
    pub(super) fn review(&mut self, voters: &Members, image: &Image, now: Moment) {
        let timeout = self.timeout;
        self.all.retain(|_, it| it.connections > 0 || now - it.closed < timeout * 10);
        let is_fresh = |it: &&Session| now - it.heard < timeout / 2;
        let open = || self.all.values().filter(|it| it.connections > 0);
        let is_heard =
            |id: &&VoterId| open().filter(is_fresh).any(|it| it.pulse.voter == Some(**id));
        let hears_majority = voters.keys().filter(is_heard).count() * 2 > voters.len();
        // The only sign that a sole controller, which is no broker itself, can have.
        let unfenced = image.brokers().filter(|broker| !broker.is_fenced());
        let brokers = unfenced.filter_map(|broker| self.all.get(&(broker.id, broker.incarnation)));
        let brokers: Vec<_> = brokers.filter(|it| it.connections > 0).collect();
        let all_went_silent = brokers.len() > 1 && !brokers.iter().any(is_fresh);
        if !hears_majority || all_went_silent {
            self.listening_since = now;
        }
    }

    pub(super) fn death_of(&self, broker: &Broker, now: Moment) -> Option<Death> {
        let session = self.all.get(&(broker.id, broker.incarnation));
        let closed = session.filter(|it| it.connections == 0).map(|it| it.closed);
        let heard = session.map_or(Moment::ZERO, |it| it.heard).max(self.listening_since);
        if closed.is_some_and(|at| at > self.listening_since && now - at >= RECONNECT_GRACE) {
            Some(Death::Closed)
        } else {
            (now - heard >= self.timeout).then_some(Death::Silent)
        }
    }

    /// Whether it is live, and no other live process has its id.
    pub(super) fn is_unrivalled(&self, process: Process, now: Moment) -> bool {
        self.live(now).map(|(it, _)| it).filter(|it| it.0 == process.0).eq([process])
    }

    /// A live node that does not speak `version`.
    pub(super) fn older_than(&self, version: u16, now: Moment) -> Option<NodeId> {
        self.live(now).find(|(_, it)| it.version < version).map(|(process, _)| process.0)
    }

    /// Whether not hearing a process means anything yet.
    pub(super) fn is_warm(&self, now: Moment) -> bool {
        now >= WARM_UP
    }

    /// Whether another process with its id has the better claim, and is certainly alive.
    pub(super) fn is_duplicate(&self, process: Process, image: &Image, now: Moment) -> bool {
        let Some(own) = self.all.get(&process) else { return false };
        let registered = image.broker(process.0).filter(|it| !it.is_fenced());
        let rank = |process: Process, session: &Session| {
            (registered.is_none_or(|it| it.incarnation != process.1), session.began, process.1)
        };
        self.live(now).filter(|(other, _)| other.0 == process.0).any(|(other, session)| {
            rank(other, session) < rank(process, own) && session.heard > own.began + PROOF_OF_LIFE
        })
    }

    /// Each live process, with its last pulse and how long ago that came.
    pub(super) fn pulses(&self, now: Moment) -> impl Iterator<Item = (Process, &Pulse, Duration)> {
        self.live(now).map(move |(process, it)| (process, &it.pulse, now - it.heard))
    }

    fn live(&self, now: Moment) -> impl Iterator<Item = (Process, &Session)> {
        let all = self.all.iter().map(|(&process, session)| (process, session));
        all.filter(move |(_, it)| it.connections > 0 && now - it.heard < self.timeout)
    }
}
