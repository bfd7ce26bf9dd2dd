//! A replica's work that no produce waits for: retention, deletions, checkpoints and timed flushes.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::replica::{State, Status};
use super::{Replica, Slot, now};
use crate::io::blocking::{self, Lane};
use crate::log::{Derived, LogError, Retention};
use crate::partition::Uptime;
use crate::types::Offset;

/// A log with less than this unflushed is quicker to check after a crash than to flush each minute.
const UNSAVED_BYTES_MAX: u64 = 16 << 20;
pub(super) const SHORTAGE_RETRY_DELAY: Duration = Duration::from_secs(1);

/// A DeleteRecords request that waits.
pub(super) struct Deletion {
    start: Offset,
    deadline: Uptime,
    slot: Slot<Offset>,
}

impl Replica {
    /// Moves the log's start to `before`, or for -1 to the high watermark. Answers with the start,
    /// once a restart would keep it and the in-sync followers have it. `timeout` is for them.
    pub fn delete_records(self: &Rc<Self>, before: Offset, timeout: Duration, slot: Slot<Offset>) {
        let state = &mut *self.state.borrow_mut();
        let committed = match state.role.leadership() {
            Ok(leadership) => leadership.high_watermark(),
            Err(error) => return slot.fill(Err(error)),
        };
        if state.config.cleanup.compact && !state.config.cleanup.delete {
            return slot.fill(Err(ResponseError::PolicyViolation));
        }
        let before = if before == Offset::NONE { committed } else { before };
        if before < Offset(0) || before > committed {
            return slot.fill(Err(ResponseError::OffsetOutOfRange));
        }
        state.log.advance_start(before);
        state.log.request_checkpoint();
        let deadline = self.core.uptime() + timeout;
        state.deletions.push(Deletion { start: state.log.start(), deadline, slot });
        self.announce_start(state);
        self.expire_segments(state);
        self.advance(state);
    }

    pub(super) fn enforce_retention(self: &Rc<Self>) {
        self.expire_segments(&mut self.state.borrow_mut());
    }

    pub(super) fn announce_start(&self, state: &mut State) {
        state.follower_watchers.release(&self.core.post);
        state.consumer_watchers.release(&self.core.post);
    }

    pub(super) fn expire_segments(self: &Rc<Self>, state: &mut State) {
        let start = state.log.start();
        let mut retention = Retention::default();
        if state.config.cleanup.delete {
            retention =
                Retention { ms: state.config.retention_ms, bytes: state.config.retention_bytes };
        }
        if state.log.expire(retention, state.role.high_watermark(), now()) {
            state.roll_wanted = true;
            self.start_writer(state);
        }
        if state.log.start() != start {
            self.announce_start(state);
        }
        self.start_keeper(state);
    }

    /// Gives back what is no longer used, and bounds what a restart would have to read.
    pub(super) fn tidy(self: &Rc<Self>) {
        let producer_idle = self.core.view().live.producer_expiration;
        let mut state = self.state.borrow_mut();
        state.producers.expire(producer_idle.as_millis() as i64, now());
        state.log.close_idle_files();
        self.recount(&state);
        state.read_fault_reported = false;
        if state.log.unsaved_bytes() >= UNSAVED_BYTES_MAX {
            state.log.request_checkpoint();
            self.start_keeper(&mut state);
        }
    }

    pub(super) fn start_keeper(self: &Rc<Self>, state: &mut State) {
        if !state.keeper_runs && state.keeper_has_work() {
            state.keeper_runs = true;
            spawn_local(Rc::clone(self).keep_until_idle());
        }
    }

    async fn keep_until_idle(self: Rc<Self>) {
        let mut reported = false;
        while self.state.borrow().keeper_has_work() {
            match self.upkeep().await {
                Ok(()) => {}
                Err(error) if error.is_shortage() => {
                    if !std::mem::replace(&mut reported, true) {
                        tracing::warn!("{error}; trying again until there is room");
                    }
                    self.state.borrow_mut().fail_deletions(ResponseError::KafkaStorageError);
                    sleep(SHORTAGE_RETRY_DELAY).await;
                    self.state.borrow_mut().log.request_checkpoint();
                }
                Err(error) => self.fail(&error),
            }
        }
        self.state.borrow_mut().keeper_runs = false;
        self.task_ended.notify_waiters();
        self.upkeep_ended.notify_waiters();
    }

    pub(super) async fn upkeep(&self) -> Result<(), LogError> {
        let upkeep = {
            let State { log, producers, .. } = &mut *self.state.borrow_mut();
            log.plan_upkeep(|| producers.snapshot())
        };
        let upkeep = blocking::run(Lane::Background, || upkeep.run().map(|()| upkeep)).await?;
        let mut state = self.state.borrow_mut();
        state.log.finish_upkeep(upkeep);
        state.answer_deletions();
        self.upkeep_ended.notify_waiters();
        Ok(())
    }

    /// Honours `flush.ms`, beside the writer and without holding it up.
    pub(super) fn start_flush_timer(self: &Rc<Self>, state: &mut State) {
        let delay_ms = state.config.flush_ms;
        if delay_ms == i64::MAX || state.flush_timer_runs || state.log.flushed() == state.log.end()
        {
            return;
        }
        state.flush_timer_runs = true;
        self.flush_after(Duration::from_millis(delay_ms as u64));
    }

    pub(super) fn flush_after(self: &Rc<Self>, delay: Duration) {
        let replica = Rc::downgrade(self);
        spawn_local(async move {
            sleep(delay).await;
            let Some(replica) = replica.upgrade().filter(|r| r.check_online().is_ok()) else {
                return;
            };
            if let Err(error) = replica.flush().await {
                return replica.fail(&error);
            }
            let mut state = replica.state.borrow_mut();
            state.flush_timer_runs = false;
            replica.start_flush_timer(&mut state);
        });
    }
}

impl State {
    fn keeper_has_work(&self) -> bool {
        let is_held = self.relocation.holds_files && !self.log.is_swapping();
        self.status == Status::Online && !self.is_correcting && !is_held && self.log.needs_upkeep()
    }

    pub(super) fn answer_deletions(&mut self) {
        let Ok(leadership) = self.role.leadership() else { return };
        let saved = self.log.saved_start();
        let is_done =
            |it: &mut Deletion| it.start <= saved && leadership.followers_start_from(it.start);
        self.deletions.extract_if(.., is_done).for_each(|done| done.slot.fill(Ok(done.start)));
    }

    pub(super) fn expire_deletions(&mut self, now: Uptime) {
        let saved = self.log.saved_start();
        let late = self.deletions.extract_if(.., |it| it.start <= saved && it.deadline <= now);
        late.for_each(|late| late.slot.fill(Err(ResponseError::RequestTimedOut)));
    }

    pub(super) fn fail_deletions(&mut self, error: ResponseError) {
        self.deletions.drain(..).for_each(|deletion| deletion.slot.fill(Err(error)));
    }
}
