//! A produce on the owning core: take offsets at once, queue, write, and answer.
//!
//! The writer has one `writev` in flight, which carries everything queued meanwhile. A request is
//! answered only after its write has completed, and with `acks=all` only when the high watermark
//! has passed it. A follower's batches take the same queue.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::task::spawn_local;
use tokio::time::Instant;

use super::core::Trouble;
use super::relocate::Switch;
use super::replica::{State, Status, flush_is_due};
use super::{Answer, Replica, Slot, now};
use crate::io::blocking::{self, Lane};
use crate::io::ring;
use crate::log::{Derived, LogError, Roll, RollLimits, Widening};
use crate::partition::{Acks, Correction, Placement, Uptime};
use crate::record::{Batch, HEADER_BYTES, Marker};
use crate::types::{Offset, Timestamp, TimestampType};

/// A `writev` takes 1,024 parts, and a batch is two.
const WRITE_BATCHES_MAX: usize = 512;
/// Long enough for the batches behind a failed one to be refused too, and so stay in order.
const FULL_DISK_PAUSE: Duration = Duration::from_secs(1);
/// About how much a follower reads again when it cuts its log after a failover.
const SAVEPOINT_SPACING_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Appended {
    /// The batch's first offset, and the time that the broker gave it, if any.
    pub placed: Answer<(Offset, Timestamp)>,
    pub log_start: Offset,
}

/// What a producer waits for.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub acks: Acks,
    /// Bounds only the wait for followers.
    pub timeout: Duration,
}

pub(super) struct Waiter {
    until: Offset,
    deadline: Uptime,
    appended: Appended,
    slot: Slot<Appended>,
}

enum Step {
    /// With the time at which they were found to fit.
    Write(Vec<Batch>, Timestamp),
    Open,
    Roll(Roll),
    Widen(Widening),
    Flush,
    Correct(Correction),
    Switch(Box<Switch>),
}

impl Replica {
    /// A batch that has already been refused comes here only to learn the log's start.
    pub fn append(self: &Rc<Self>, batch: Answer<Batch>, wait: Wait, slot: Slot<Appended>) {
        let state = &mut *self.state.borrow_mut();
        if let Err(error) = state.role.leadership() {
            return slot.fill(Err(error));
        }
        if state.is_paused() {
            return slot.fill(Err(ResponseError::KafkaStorageError));
        }
        let placed = batch.and_then(|batch| state.place(batch, wait.acks));
        let log_start = state.log.start();
        let appended = Appended { placed: placed.map(|(placed, _)| placed), log_start };
        let Ok((_, until)) = placed else { return slot.fill(Ok(appended)) };
        self.answer_at(state, until, appended, wait, slot);
    }

    /// Answers once everything before `until` is as safe as `wait` asks.
    pub(super) fn answer_at(
        self: &Rc<Self>,
        state: &mut State,
        until: Offset,
        appended: Appended,
        wait: Wait,
        slot: Slot<Appended>,
    ) {
        let waiter = Waiter { until, deadline: self.core.uptime() + wait.timeout, appended, slot };
        // A repeat may be satisfied already, and need not queue behind later batches.
        match state.role.leadership().ok().and_then(|it| it.verdict(until, wait.acks)) {
            Some(verdict) => waiter.answer(verdict),
            None => {
                state.waiters[wait.acks as usize].push_back(waiter);
                self.start_writer(state);
            }
        }
    }

    /// The task starts after the others that are ready, so their batches join its first write.
    pub(super) fn start_writer(self: &Rc<Self>, state: &mut State) {
        if !std::mem::replace(&mut state.writer_runs, true) {
            spawn_local(Rc::clone(self).write_until_idle());
        }
    }

    async fn write_until_idle(self: Rc<Self>) {
        while let Some(step) = self.settle() {
            let outcome = match step {
                Step::Write(batches, now) => self.write(batches, now).await,
                // Boxed, to keep the rare steps out of a task that is made for every write.
                Step::Open => Box::pin(self.open_tail()).await,
                Step::Roll(roll) => Box::pin(self.roll(roll)).await,
                Step::Widen(widening) => Box::pin(self.widen(widening)).await,
                Step::Flush => Box::pin(self.flush()).await,
                Step::Switch(switch) => {
                    Box::pin(self.switch(switch)).await;
                    self.count_files();
                    Ok(())
                }
                Step::Correct(correction) => {
                    match Box::pin(self.correct(correction)).await {
                        Ok(()) => {}
                        Err(error) if error.is_shortage() => self.give_up_for_now(&error),
                        Err(error) => self.fail(&error),
                    }
                    self.count_files();
                    Ok(())
                }
            };
            match outcome {
                Ok(()) => {}
                Err(error) if error.is_shortage() => self.pause(&error),
                Err(error) => self.fail(&error),
            }
        }
        self.state.borrow_mut().writer_runs = false;
        self.task_ended.notify_waiters();
    }

    /// Answers whoever the last step has satisfied, and chooses the next.
    fn settle(self: &Rc<Self>) -> Option<Step> {
        let state = &mut *self.state.borrow_mut();
        if state.status == Status::Failed {
            return None;
        }
        if flush_is_due(&state.log, &state.config) {
            return Some(Step::Flush);
        }
        if let Some(correction) = state.correction.take() {
            return Some(Step::Correct(correction));
        }
        if let Some(switch) = state.relocation.switch.take() {
            return Some(Step::Switch(switch));
        }
        if state.duty_wanted {
            self.take_up_duty(state);
        }
        if let Ok(leadership) = state.role.leadership_mut() {
            leadership.own_log_reached(state.log.end(), self.core.uptime());
        } else if state.queue.is_empty() {
            self.follow_marks(state);
        }
        self.advance(state);
        self.start_keeper(state);
        self.start_flush_timer(state);
        state.next_write()
    }

    async fn write(&self, batches: Vec<Batch>, now: Timestamp) -> Result<(), LogError> {
        let (file, position) = self.state.borrow().log.tail();
        let mut headers = Vec::with_capacity(batches.len() * HEADER_BYTES);
        batches.iter().for_each(|batch| headers.extend(batch.header.encode()));
        let mut headers = Bytes::from(headers);
        let mut parts = Vec::with_capacity(2 * batches.len());
        for batch in &batches {
            parts.extend([headers.split_to(HEADER_BYTES), batch.body.clone()]);
        }
        if let Err(source) = ring::write_all_at(&file, position, parts).await {
            // No reader has seen these bytes, so the next write may take their place.
            let undo = move || file.set_len(position.0);
            let undone = Box::pin(blocking::run(Lane::Foreground, undo)).await;
            let source = undone.map_or_else(io::Error::other, |()| source);
            return Err(LogError::Io {
                path: self.state.borrow().log.folder().to_path_buf(),
                source,
            });
        }

        let state = &mut *self.state.borrow_mut();
        let mut bytes = 0;
        for Batch { header, body } in &batches {
            state.log.observe(header, state.config.index_interval_bytes, now);
            let marker = Marker::in_batch(header, body);
            if let Some(aborted) = state.producers.observe_marked(header, marker, now) {
                state.log.note_aborted(aborted);
            }
            bytes += header.size_bytes();
        }
        state.unannounced_bytes += bytes;
        if let Ok(leadership) = state.role.leadership_mut() {
            leadership.written(state.log.end());
            // Followers copy while the leader flushes.
            state.follower_watchers.arrived(bytes, &self.core.post);
        }
        if state.paused_until.take().is_some() && state.status == Status::Online {
            self.core.end_trouble(self.id);
        }
        Ok(())
    }

    async fn roll(self: &Rc<Self>, roll: Roll) -> Result<(), LogError> {
        let rolled = blocking::run(Lane::Foreground, || roll.run()).await?;
        let retention_waits = {
            let mut state = self.state.borrow_mut();
            state.log.finish_roll(rolled);
            std::mem::take(&mut state.roll_wanted)
        };
        self.count_files();
        if retention_waits {
            self.enforce_retention();
        }
        Ok(())
    }

    async fn widen(&self, widening: Widening) -> Result<(), LogError> {
        let gaps = blocking::run(Lane::Foreground, || widening.run()).await?;
        self.state.borrow_mut().log.finish_widening(gaps);
        Ok(())
    }

    /// Refuses writes for a moment, and leaves the ISR if others can go on. Reads and retention do.
    fn pause(&self, error: &LogError) {
        let mut state = self.state.borrow_mut();
        if state.paused_until.replace(Instant::now() + FULL_DISK_PAUSE).is_none() {
            tracing::error!("{error}; writes to this partition fail until there is room");
        }
        state.roll_wanted = false;
        state.fail_unwritten(ResponseError::KafkaStorageError);
        if state.status == Status::Online {
            self.core.note_trouble(self.id, Trouble::Shortage);
        }
    }
}

impl Waiter {
    fn answer(self, verdict: Answer<()>) {
        let placed = verdict.and(self.appended.placed);
        self.slot.fill(Ok(Appended { placed, ..self.appended }));
    }
}

impl State {
    pub(super) fn is_paused(&self) -> bool {
        self.paused_until.is_some_and(|until| Instant::now() < until)
    }

    pub(super) fn answer_producers(&mut self) {
        let Ok(leadership) = self.role.leadership() else { return };
        for acks in [Acks::Leader, Acks::All] {
            let waiters = &mut self.waiters[acks as usize];
            while let Some(verdict) =
                waiters.front().and_then(|it| leadership.verdict(it.until, acks))
            {
                waiters.pop_front().expect("it was just seen").answer(verdict);
            }
        }
    }

    /// A timeout tells the producer that the outcome is unknown.
    pub(super) fn expire_producers(&mut self, now: Uptime) {
        let waiters = &mut self.waiters[Acks::All as usize];
        for waiter in std::mem::take(waiters) {
            match waiter.deadline <= now && waiter.until <= self.log.end() {
                true => waiter.answer(Err(ResponseError::RequestTimedOut)),
                false => waiters.push_back(waiter),
            }
        }
    }

    /// Returns what to tell the producer, and the offset that must be committed first.
    pub(super) fn place(
        &mut self,
        mut batch: Batch,
        acks: Acks,
    ) -> Answer<((Offset, Timestamp), Offset)> {
        let now = now();
        let mut append_time = Timestamp::NONE;
        if self.config.timestamp_type == TimestampType::LogAppendTime {
            batch.header.set_log_append_time(now);
            batch.reseal();
            append_time = now;
        }
        let (leadership, header) = (self.role.leadership_mut()?, &mut batch.header);
        let placement = match Marker::in_batch(header, &batch.body) {
            None => leadership.place(header, acks, &self.producers, now),
            Some(marker) => leadership.place_marker(header, marker, &self.producers, now),
        };
        match placement? {
            // Kafka sends this time for a repeat whatever the topic's timestamp type.
            Placement::Repeated { base_offset, end, max_timestamp } => {
                Ok(((base_offset, max_timestamp), end))
            }
            Placement::New => {
                let header = batch.header;
                self.counters.produce_requests += 1;
                self.counters.records_in += header.record_count as u64;
                self.counters.bytes_in += header.size_bytes() as u64;
                self.queue.push_back(batch);
                Ok(((header.base_offset, append_time), header.next_offset()))
            }
        }
    }

    fn next_write(&mut self) -> Option<Step> {
        if self.queue.is_empty() && !self.roll_wanted {
            return None;
        }
        // A leader compacts only below its high watermark, so one widening serves a whole catch-up.
        if let (Some(first), Some((committed, _))) = (self.queue.front(), self.leader_marks)
            && let Some(widening) = self.log.plan_widening(first.header.base_offset, committed)
        {
            return Some(Step::Widen(widening));
        }
        let limits = RollLimits {
            segment_bytes: self.config.segment_bytes,
            segment_ms: self.config.segment_ms,
            jitter_ms: self.config.segment_jitter_ms,
            index_bytes: self.config.segment_index_bytes,
        };
        let headers = self.queue.iter().take(WRITE_BATCHES_MAX).map(|batch| &batch.header);
        let now = now();
        let count = self.log.room_for(headers, &limits, now);
        if count == 0 || self.roll_wanted {
            match self.log.plan_roll(self.producers.snapshot()) {
                Some(roll) => return Some(Step::Roll(roll)),
                None => self.roll_wanted = false,
            }
        }
        if count > 0 && !self.log.tail_is_open() {
            return Some(Step::Open);
        }
        if self.role.may_be_cut() {
            self.log.save_point(SAVEPOINT_SPACING_BYTES, || self.producers.snapshot());
        }
        (count > 0).then(|| Step::Write(self.queue.drain(..count).collect(), now))
    }

    /// `error` must tell a producer that the outcome is unknown, and to try again.
    pub(super) fn fail_unwritten(&mut self, error: ResponseError) {
        self.queue.clear();
        self.host.take().inspect(|host| host.end());
        self.leader_marks = None;
        if let Ok(leadership) = self.role.leadership_mut() {
            leadership.abandon_unwritten(self.log.end());
        }
        let waiters = self.waiters.iter_mut().flat_map(|waiters| waiters.drain(..));
        waiters.for_each(|waiter| waiter.slot.fill(Err(error)));
    }
}
