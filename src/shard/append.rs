//! A produce on the owning core: take offsets at once, queue, write, and answer.
//!
//! The writer has one `writev` in flight, which carries everything queued meanwhile. A request is
//! answered only when the high watermark has passed it, and so only after its write has completed.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::task::spawn_local;
use tokio::time::Instant;

use super::replica::{State, Status, flush_is_due};
use super::{Answer, Replica, Slot, now};
use crate::io::blocking::{self, Lane};
use crate::io::ring;
use crate::log::{Derived, LogError, Roll, RollLimits};
use crate::partition::Placement;
use crate::record::{Batch, HEADER_BYTES};
use crate::types::{Offset, Timestamp, TimestampType};

/// A `writev` takes 1,024 parts, and a batch is two.
const WRITE_BATCHES_MAX: usize = 512;
/// Long enough for the batches behind a failed one to be refused too, and so stay in order.
const FULL_DISK_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Appended {
    /// The batch's first offset, and the time that the broker gave it, if any.
    pub placed: Answer<(Offset, Timestamp)>,
    pub log_start: Offset,
}

pub(super) struct Waiter {
    until: Offset,
    appended: Appended,
    slot: Slot<Appended>,
}

enum Step {
    Write(Vec<Batch>),
    Roll(Roll),
    Flush,
}

impl Replica {
    /// A batch that has already been refused comes here only to learn the log's start.
    pub fn append(self: &Rc<Self>, batch: Answer<Batch>, slot: Slot<Appended>) {
        let mut state = self.state.borrow_mut();
        if state.paused_until.is_some_and(|until| Instant::now() < until) {
            return slot.fill(Err(ResponseError::KafkaStorageError));
        }
        let placed = batch.and_then(|batch| state.place(batch));
        let log_start = state.log.start();
        let appended = Appended { placed: placed.map(|(placed, _)| placed), log_start };
        match placed {
            Ok((_, until)) if until > state.leadership.high_watermark() => {
                state.waiters.push_back(Waiter { until, appended, slot });
                self.start_writer(&mut state);
            }
            _ => slot.fill(Ok(appended)),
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
                Step::Write(batches) => self.write(batches).await,
                // Boxed, to keep the rare steps out of a task that is made for every write.
                Step::Roll(roll) => Box::pin(self.roll(roll)).await,
                Step::Flush => Box::pin(self.flush()).await,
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
        state.leadership.replica_reached(self.node, state.log.end());
        let committed = state.leadership.high_watermark();
        while let Some(waiter) = state.waiters.pop_front_if(|waiter| waiter.until <= committed) {
            waiter.slot.fill(Ok(waiter.appended));
        }
        if state.unannounced_bytes > 0 {
            state.watchers.arrived(std::mem::take(&mut state.unannounced_bytes), &self.post);
        }
        self.start_keeper(state);
        self.start_flush_timer(state);
        state.next_write()
    }

    async fn write(&self, batches: Vec<Batch>) -> Result<(), LogError> {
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

        let (state, now) = (&mut *self.state.borrow_mut(), now());
        for Batch { header, .. } in &batches {
            state.log.observe(header, state.config.index_interval_bytes, now);
            state.producers.observe(header, now);
            state.unannounced_bytes += header.size_bytes();
        }
        state.leadership.written(state.log.end());
        state.paused_until = None;
        Ok(())
    }

    async fn roll(self: &Rc<Self>, roll: Roll) -> Result<(), LogError> {
        let rolled = blocking::run(Lane::Foreground, || roll.run()).await?;
        let retention_waits = {
            let mut state = self.state.borrow_mut();
            state.log.finish_roll(rolled);
            std::mem::take(&mut state.roll_wanted)
        };
        if retention_waits {
            self.enforce_retention();
        }
        Ok(())
    }

    /// Any failure is final, a shortage too: the writer cannot go on until it has flushed.
    pub(super) async fn flush(&self) -> Result<(), LogError> {
        let mut flush = self.state.borrow().log.plan_flush();
        let earlier = match flush.sync_earlier() {
            Some(sync) => blocking::run(Lane::Foreground, sync).await.map_err(io::Error::other),
            None => Ok(()),
        };
        let synced = earlier.and(ring::sync_data(&flush.active).await);
        let log = &mut self.state.borrow_mut().log;
        synced.map_err(|source| LogError::Flush { path: log.folder().to_path_buf(), source })?;
        log.finish_flush(&flush);
        Ok(())
    }

    /// Refuses writes for a moment. Reads and retention go on.
    fn pause(&self, error: &LogError) {
        let mut state = self.state.borrow_mut();
        if state.paused_until.replace(Instant::now() + FULL_DISK_PAUSE).is_none() {
            tracing::error!("{error}; writes to this partition fail until there is room");
        }
        state.roll_wanted = false;
        state.fail_unwritten();
    }
}

impl State {
    /// Returns what to tell the producer, and the offset that must be committed first.
    fn place(&mut self, mut batch: Batch) -> Answer<((Offset, Timestamp), Offset)> {
        let now = now();
        let mut append_time = Timestamp::NONE;
        if self.config.timestamp_type == TimestampType::LogAppendTime {
            batch.header.set_log_append_time(now);
            batch.reseal();
            append_time = now;
        }
        match self.leadership.place(&mut batch.header, &self.producers, now)? {
            // Kafka sends this time for a repeat whatever the topic's timestamp type.
            Placement::Repeated { base_offset, end, max_timestamp } => {
                Ok(((base_offset, max_timestamp), end))
            }
            Placement::New => {
                let header = batch.header;
                self.queue.push_back(batch);
                Ok(((header.base_offset, append_time), header.next_offset()))
            }
        }
    }

    fn next_write(&mut self) -> Option<Step> {
        if self.queue.is_empty() && !self.roll_wanted {
            return None;
        }
        let limits = RollLimits {
            segment_bytes: self.config.segment_bytes,
            segment_ms: self.config.segment_ms,
            jitter_ms: self.config.segment_jitter_ms,
            index_bytes: self.config.segment_index_bytes,
        };
        let headers = self.queue.iter().take(WRITE_BATCHES_MAX).map(|batch| &batch.header);
        let count = self.log.room_for(headers, &limits, now());
        if count == 0 || self.roll_wanted {
            match self.log.plan_roll(self.producers.snapshot()) {
                Some(roll) => return Some(Step::Roll(roll)),
                None => self.roll_wanted = false,
            }
        }
        (count > 0).then(|| Step::Write(self.queue.drain(..count).collect()))
    }

    /// Kafka's storage error tells a producer that the outcome is unknown, and to try again.
    pub(super) fn fail_unwritten(&mut self) {
        self.queue.clear();
        self.leadership.abandon_unwritten(self.log.end());
        for waiter in self.waiters.drain(..) {
            waiter.slot.fill(Err(ResponseError::KafkaStorageError));
        }
    }
}
