//! Finds damage in a replica's log, and takes the replica offline once a sound one can stand in.
//! `server/repair.rs` then replaces it.
//!
//! Fetches never look at the bytes that they send. So a slow scrub reads them all, and whatever a
//! reader keeps coming back for is checked at once.

use std::fmt::Display;
use std::rc::{Rc, Weak};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::core::Trouble;
use super::replica::{State, Status, extent};
use super::{Notice, Replica, Shard};
use crate::io::blocking::{self, Lane};
use crate::metadata::Broker;
use crate::partition::{self, Uptime};
use crate::types::{NodeId, Offset};

const STEP_BYTES: u64 = 8 << 20;
/// What opening a log's files costs, as a number of bytes read.
const STEP_BYTES_MIN: u64 = 64 << 10;
/// A core without logs looks for new ones this often.
const EMPTY_DELAY_MAX: Duration = Duration::from_secs(60);
/// Reads from one offset, after which its batch is checked.
const REREADS_MAX: u8 = 8;
/// Consumers' offsets that are watched at once. A new one displaces the least recently read.
const WATCHED_MAX: usize = 4;
/// The least time between such checks of one replica.
const DOUBT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Health {
    is_damaged: bool,
    /// Each follower's last offset, and how often it was read.
    followed: SmallVec<[(NodeId, Reads); 2]>,
    consumed: [Reads; WATCHED_MAX],
    next_doubt: Uptime,
}

#[derive(Clone, Copy, Default)]
struct Reads {
    offset: i64,
    count: u8,
}

impl Health {
    /// Says whether `offset` has now been read so often that its batch is in doubt.
    fn is_reread(&mut self, reader: Option<NodeId>, Offset(offset): Offset) -> bool {
        let reads = match reader {
            Some(node) => {
                let at = self.followed.iter().position(|it| it.0 == node).unwrap_or_else(|| {
                    self.followed.push((node, Reads::default()));
                    self.followed.len() - 1
                });
                &mut self.followed[at].1
            }
            None => {
                let at = self.consumed.iter().position(|it| it.offset == offset);
                self.consumed[..=at.unwrap_or(WATCHED_MAX - 1)].rotate_right(1);
                &mut self.consumed[0]
            }
        };
        let count = if reads.offset == offset { reads.count + 1 } else { 1 };
        *reads = Reads { offset, count: count % REREADS_MAX };
        count == REREADS_MAX
    }
}

/// How much of a log to check.
#[derive(Clone, Copy)]
pub(super) enum Doubted {
    BatchAt(Offset),
    All,
}

impl Shard {
    pub(super) async fn scrub(self: Rc<Self>, interval: Duration) {
        let weight = |it: &Rc<Replica>| it.state.borrow().log.size_bytes().max(STEP_BYTES_MIN);
        loop {
            let mut logs: Vec<_> =
                self.replicas.borrow().values().flatten().map(Rc::downgrade).collect();
            // So that a node which restarts often still gets round to each.
            fastrand::shuffle(&mut logs);
            sleep(EMPTY_DELAY_MAX.min(interval / 10)).await;
            for log in logs {
                let size_and_end = |it: Rc<Replica>| (weight(&it), it.state.borrow().log.end());
                let Some((size, end)) = log.upgrade().map(size_and_end) else { continue };
                let mut next = Some(Offset(0));
                while let Some(from) = next.filter(|&from| from < end) {
                    let all: u64 = self.replicas.borrow().values().flatten().map(weight).sum();
                    sleep(interval.mul_f64(size.min(STEP_BYTES) as f64 / all.max(size) as f64))
                        .await;
                    next = check(&log, from, STEP_BYTES).await;
                }
            }
        }
    }
}

/// Gives the offset to go on from, unless the log has ended, gone or proved damaged.
async fn check(replica: &Weak<Replica>, from: Offset, bytes: u64) -> Option<Offset> {
    let (plan, from, corrections) = {
        let replica = replica.upgrade().filter(|it| it.check_online().is_ok())?;
        let state = replica.state.borrow();
        let plan = state.log.plan_check(from).filter(|_| !state.is_correcting)?;
        (plan, from.max(state.log.start()), state.corrections)
    };
    let checked = blocking::run(Lane::Background, move || plan.run(bytes)).await;
    replica.upgrade()?.check_read(checked, from, corrections).ok()
}

impl Replica {
    /// `reader` is being sent records from `offset`.
    pub(super) fn note_read(
        self: &Rc<Self>,
        state: &mut State,
        reader: Option<NodeId>,
        offset: Offset,
    ) {
        if state.health.is_reread(reader, offset) {
            self.doubt(state, Doubted::BatchAt(offset));
        }
    }

    pub(super) fn doubt(self: &Rc<Self>, state: &mut State, doubted: Doubted) {
        let (now, replica) = (self.core.uptime(), Rc::downgrade(self));
        if now < state.health.next_doubt || state.health.is_damaged {
            return;
        }
        state.health.next_doubt = now + DOUBT_INTERVAL;
        let (from, end, bytes) = match doubted {
            Doubted::BatchAt(offset) => (offset, offset + 1, 1),
            Doubted::All => (Offset(0), state.log.end(), STEP_BYTES),
        };
        spawn_local(async move {
            let mut next = Some(from);
            while let Some(from) = next.filter(|&from| from < end) {
                next = check(&replica, from, bytes).await;
            }
        });
    }

    pub(super) fn note_damage(&self, state: &mut State, what: impl Display) {
        if !std::mem::replace(&mut state.health.is_damaged, true) {
            tracing::error!("{what}; the log is copied anew once another replica is in sync");
        }
        self.give_way_if_damaged(state);
    }

    /// Until there is another, a damaged replica serves what it can.
    pub(super) fn give_way_if_damaged(&self, state: &mut State) {
        let view = self.core.view();
        let Some(partition) = view.image.partition(self.id) else { return };
        if !state.health.is_damaged {
            if partition::last_epoch(extent(&state.log)) > partition.leader_epoch {
                let what =
                    format!("{:?} ends in an epoch that has yet to begin", state.log.folder());
                self.note_damage(state, what);
            }
            return;
        }
        let stands_in = |&node: &NodeId| {
            node != self.core.config.node_id
                && view.image.broker(node).is_some_and(Broker::is_active)
        };
        if state.status == Status::Online
            && partition.isr.iter().chain(&partition.eligible).any(stands_in)
        {
            self.go_offline(state, Trouble::Failure);
            view.notify(Notice::Damaged(self.id));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_consumer_is_noticed_among_others_that_move_on() {
        let mut health = Health::default();
        for read in 1..=REREADS_MAX {
            let other = Offset(100 + 2 * i64::from(read));
            assert!(!health.is_reread(None, other) && !health.is_reread(None, other + 1));
            assert!(!health.is_reread(Some(NodeId(2)), other));
            assert_eq!(health.is_reread(None, Offset(7)), read == REREADS_MAX);
        }
    }
}
