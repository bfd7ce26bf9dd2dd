//! A replica's changes of role, and what follows whenever its watermark or its ISR may have moved.
//!
//! It resigns the moment that an image says so, and takes up the next duty only once no write is
//! in flight. So a leader's epoch begins at the true end of its log.

use std::rc::Rc;

use kafka_protocol::ResponseError;

use super::Replica;
use super::replica::{State, Status, extent};
use crate::config::loggers;
use crate::partition::Duty;
use crate::types::NodeId;

impl Replica {
    /// Acts on the core's view.
    pub(super) fn adopt_view(self: &Rc<Self>) {
        let (view, state) = (self.core.view(), &mut *self.state.borrow_mut());
        let Some(partition) = view.image.partition(self.id) else { return };
        self.give_way_if_damaged(state);
        if let Ok(route) = view.by_id(self.id.topic)
            && route.config != state.config
        {
            state.config = route.config.clone();
            state.cleaning.stop();
            // A stricter flush policy applies to what is already written.
            self.start_writer(state);
        }
        let duty = Duty::of(partition, self.core.config.node_id, view.standing);
        if duty != state.role.duty() || view.standing != state.standing {
            self.resign(state, ResponseError::NotLeaderOrFollower);
            state.duty_wanted = true;
            if !state.writer_runs {
                self.take_up_duty(state);
            }
        } else if let Ok(leadership) = state.role.leadership_mut()
            && leadership.update(partition, &view.image, self.core.uptime())
        {
            // A follower that has left the ISR gets back in only by fetching again.
            state.follower_watchers.release(&self.core.post);
        } else if let Duty::Follow { leader, .. } = duty
            && (view.throttles.follower.is_some() || view.throttles.arrivals.is_some())
            && !state.writer_runs
        {
            // It may be in sync now, and must then not sit out the throttle's delay.
            let _ = self.core.followers.send((leader, Rc::downgrade(self)));
        }
        self.advance(state);
    }

    /// Answers everybody who waits with `error`. Batches that are not being written are dropped.
    pub(super) fn resign(&self, state: &mut State, error: ResponseError) {
        state.role.resign();
        state.tenure += 1;
        state.correction = None;
        state.fail_unwritten(error);
        state.fail_deletions(error);
        state.consumer_watchers.release(&self.core.post);
        state.follower_watchers.release(&self.core.post);
    }

    /// Call it only with no write in flight.
    pub(super) fn take_up_duty(self: &Rc<Self>, state: &mut State) {
        let view = self.core.view();
        let partition = view.image.partition(self.id).filter(|_| state.status == Status::Online);
        let Some(partition) = partition else { return };
        let duty = Duty::of(partition, self.core.config.node_id, view.standing);
        (state.duty_wanted, state.standing) = (false, view.standing);
        state.role.assume(duty, partition, state.log.end(), self.core.uptime());
        let (folder, end) = (state.log.folder(), state.log.end());
        tracing::debug!(target: loggers::STATE_CHANGES, "{folder:?}, at offset {end}: {duty:?}");
        match duty {
            Duty::Idle => {}
            Duty::Lead(epoch) => {
                state.log.begin_epoch(epoch, state.log.end());
                self.start_coordinating(state, &view);
            }
            Duty::Follow { leader, .. } => self.start_following(leader),
        }
    }

    pub(super) fn start_following(self: &Rc<Self>, leader: NodeId) {
        // Nobody listens once the core is stopping.
        let _ = self.core.followers.send((leader, Rc::downgrade(self)));
    }

    /// Answers and wakes whoever is now satisfied, and tells the controller what it should know.
    pub(super) fn advance(self: &Rc<Self>, state: &mut State) {
        state.answer_producers();
        state.answer_deletions();
        self.announce_watermark(state);
        if state.status != Status::Online || state.duty_wanted {
            return;
        }
        let (image, lag_max) = (&self.core.view.borrow().image, self.core.config.replica_lag_max);
        let now = self.core.uptime();
        if let Some(report) = state.role.report(image, extent(&state.log), lag_max, now) {
            self.core.report(report);
        }
        if !state.ticks
            && (state.role.is_waiting(image) || !state.deletions.is_empty() || state.holds_back)
        {
            state.ticks = true;
            self.core.tick_soon(self);
        }
    }

    pub(super) fn tick(self: &Rc<Self>) {
        let state = &mut *self.state.borrow_mut();
        state.ticks = false;
        if std::mem::take(&mut state.holds_back) {
            state.follower_watchers.release(&self.core.post);
        }
        state.expire_producers(self.core.uptime());
        state.expire_deletions(self.core.uptime());
        self.advance(state);
    }

    fn announce_watermark(&self, state: &mut State) {
        let (before, committed) = (state.announced, state.role.high_watermark());
        // The records that a marker releases were counted when they came.
        if state.producers.note_committed(committed) {
            state.consumer_watchers.release(&self.core.post);
        }
        if committed == before {
            return;
        }
        // An estimate serves: a long poll that is woken too soon goes on waiting.
        let share = (committed - before) as f64 / (state.log.end() - before).max(1) as f64;
        let bytes = (state.unannounced_bytes as f64 * share.clamp(0.0, 1.0)) as usize;
        (state.announced, state.unannounced_bytes) = (committed, state.unannounced_bytes - bytes);
        state.log.note_committed(committed);
        state.host.iter().for_each(|host| host.wake());
        state.consumer_watchers.arrived(bytes.max(1), &self.core.post);
        // Followers learn of it with their next reply, unless consumers may be waiting at them.
        match self.core.config.reads_from_rack {
            true => state.follower_watchers.release(&self.core.post),
            false => state.follower_watchers.arrived(0, &self.core.post),
        }
    }
}
