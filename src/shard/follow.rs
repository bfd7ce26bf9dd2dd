//! A follower's side of a replica: where to fetch from, and what to do with the leader's answer.

use std::ops::RangeInclusive;
use std::rc::Rc;

use bytes::Bytes;

use super::replica::{State, Status, extent};
use super::{Replica, now};
use crate::io::blocking::{self, Lane};
use crate::log::{self, Gaps, Log, LogError};
use crate::partition::{self, Correction, Duty, Fetched, Producers};
use crate::record::{self, Batch, BatchView, HeaderError};
use crate::types::{LeaderEpoch, NodeId, Offset};

/// What a follower tells its leader. Everything before `offset` is as safe as the topic asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchPosition {
    pub epoch: LeaderEpoch,
    pub offset: Offset,
    pub last_epoch: LeaderEpoch,
    pub log_start: Offset,
    /// Tells an answer that outlived the duty in which it was asked for.
    tenure: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Following {
    From(FetchPosition),
    /// It is being written or corrected, or its disk is full.
    Busy,
    Ended,
}

#[derive(Debug)]
pub enum LeaderSays {
    Records { bytes: Bytes, high_watermark: Offset, log_start: Offset },
    Diverged { epoch: LeaderEpoch, end: Offset, log_start: Offset },
    OutOfRange { log_start: Offset },
}

/// What became of the leader's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taken {
    /// [`Replica::written`] will return soon.
    Appending,
    /// The log is being cut, which may take a while.
    Correcting,
}

/// An answer of which nothing was taken.
#[derive(Debug, thiserror::Error)]
pub enum BadAnswer {
    #[error(transparent)]
    Header(#[from] HeaderError),
    #[error("the batch at offset {0} does not match its checksum")]
    Checksum(Offset),
    #[error("a batch begins at offset {found} where {expected} was due")]
    Misplaced { found: Offset, expected: Offset },
    #[error("the batch at offset {0} has a leader epoch that it cannot have been written in")]
    Epoch(Offset),
    #[error("it calls offset {0} out of range, though its log starts no later")]
    OutOfRange(Offset),
}

impl Replica {
    pub fn following(&self, leader: NodeId) -> Following {
        let state = self.state.borrow();
        match state.role.duty() {
            Duty::Follow { leader: own, epoch } if own == leader => {
                if state.writer_runs || state.is_paused() {
                    return Following::Busy;
                }
                Following::From(FetchPosition {
                    epoch,
                    offset: state.log.end(),
                    last_epoch: partition::last_epoch(extent(&state.log)),
                    log_start: state.log.start(),
                    tenure: state.tenure,
                })
            }
            _ => Following::Ended,
        }
    }

    /// Whether the duty in which it asked has ended.
    pub fn has_moved_on(&self, asked: FetchPosition) -> bool {
        self.state.borrow().tenure != asked.tenure
    }

    /// Takes the answer to a fetch from `asked`, unless the replica has moved on since.
    pub fn replicate(
        self: &Rc<Self>,
        asked: FetchPosition,
        answer: LeaderSays,
    ) -> Result<Taken, BadAnswer> {
        let state = &mut *self.state.borrow_mut();
        if state.tenure != asked.tenure || state.status != Status::Online {
            return Ok(Taken::Appending);
        }
        let fetched = match &answer {
            LeaderSays::Records { bytes, .. } => {
                let first = record::batches(bytes).next().transpose()?;
                Fetched::Records(first.map(|batch| batch.header.base_offset))
            }
            &LeaderSays::Diverged { epoch, end, log_start } => {
                Fetched::Diverged { epoch, leader_end: end, leader_start: log_start }
            }
            &LeaderSays::OutOfRange { log_start } => {
                Fetched::OutOfRange { leader_start: log_start }
            }
        };
        let correction = partition::correction(extent(&state.log), fetched);
        match (answer, correction) {
            (LeaderSays::Records { bytes, high_watermark, log_start }, _) => {
                let next =
                    if let Some(Correction::Restart(at)) = correction { at } else { asked.offset };
                state.queue.extend(checked_batches(&bytes, next, asked, state.log.gaps())?);
                state.leader_marks = Some((high_watermark, log_start));
                state.counters.bytes_from_leader += bytes.len() as u64;
                state.counters.copy_requests += u64::from(!bytes.is_empty());
            }
            (_, None) => return Err(BadAnswer::OutOfRange(asked.offset)),
            (_, Some(_)) => {}
        }
        state.correction = correction;
        match state.queue.is_empty() && correction.is_none() {
            true => self.follow_marks(state),
            false => self.start_writer(state),
        }
        Ok(if correction.is_some() { Taken::Correcting } else { Taken::Appending })
    }

    /// Returns once the writer has nothing left to do.
    pub async fn written(&self) {
        while self.state.borrow().writer_runs {
            self.task_ended.notified().await;
        }
    }

    /// Moves the watermark and the start towards the leader's, as far as the log reaches.
    pub(super) fn follow_marks(self: &Rc<Self>, state: &mut State) {
        let Some((high_watermark, start)) = state.leader_marks.take() else { return };
        state.role.follow_watermark(high_watermark, state.log.end());
        let start = start.min(state.role.high_watermark());
        if start > state.log.start() {
            state.log.advance_start(start);
            self.expire_segments(state);
        }
        self.advance(state);
    }

    /// The writer's step. After an error the log in memory is not the one on disk.
    pub(super) async fn correct(&self, correction: Correction) -> Result<(), LogError> {
        self.state.borrow_mut().is_correcting = true;
        self.state.borrow().cleaning.stop();
        while self.state.borrow().keeper_runs || self.state.borrow().cleaning.runs() {
            self.task_ended.notified().await;
        }
        let old_end = self.state.borrow().log.end();
        let producers = match self.rewind(correction).await? {
            Some(producers) => producers,
            None => self.reopen(correction).await?,
        };
        let state = &mut *self.state.borrow_mut();
        state.producers = producers;
        (state.is_correcting, state.roll_wanted) = (false, false);
        state.corrections += 1;
        state.role.log_corrected(extent(&state.log));
        let (folder, end) = (state.log.folder(), state.log.end());
        tracing::info!("{folder:?} ended at {old_end}; to match its leader's it ends at {end}");
        Ok(())
    }

    /// The quick way, for a cut near the end. `None` if it does not serve.
    async fn rewind(&self, correction: Correction) -> Result<Option<Producers>, LogError> {
        let Correction::Truncate(end) = correction else { return Ok(None) };
        let Some(rewind) = self.state.borrow().log.plan_rewind(end) else { return Ok(None) };
        let interval = self.state.borrow().config.index_interval_bytes;
        let rewound = blocking::run(Lane::Foreground, move || rewind.run(interval, now())).await?;
        Ok(rewound.map(|(rewound, producers)| {
            self.state.borrow_mut().log.finish_rewind(rewound);
            producers
        }))
    }

    /// Opens the log anew, so that all rolls back by the same code that recovers it.
    async fn reopen(&self, correction: Correction) -> Result<Producers, LogError> {
        let (folder, start, interval) = {
            let State { log, config, .. } = &*self.state.borrow();
            (log.folder().clone(), log.start(), config.index_interval_bytes)
        };
        let (mut log, producers) = blocking::run(Lane::Foreground, move || {
            match correction {
                Correction::Truncate(to) => log::truncate(&folder, to).map(drop)?,
                Correction::Restart(at) => log::restart(&folder, at)?,
            }
            Log::open(&folder, interval, now())
        })
        .await?;
        log.advance_start(start.min(log.end()));
        self.state.borrow_mut().log = log;
        Ok(producers)
    }
}

/// The whole batches of `bytes`, as far as they are intact and come after `next`. A bad one is an
/// error only if it is the first, so that the leader is asked for just that one again and again.
///
/// The leader vouches for a gap before the first, having looked that batch up. A later gap may be
/// damage that it has not seen, so unless `gaps` expects one, the rest is left for the next fetch.
fn checked_batches(
    bytes: &Bytes,
    mut next: Offset,
    asked: FetchPosition,
    gaps: Gaps,
) -> Result<Vec<Batch>, BadAnswer> {
    let (mut batches, mut epochs) = (Vec::new(), asked.last_epoch..=asked.epoch);
    for batch in record::batches(bytes) {
        let batch = match batch.map_err(BadAnswer::from).and_then(|it| checked(it, next, &epochs)) {
            Err(error) if batches.is_empty() => return Err(error),
            Ok(it) if batches.is_empty() || gaps.lets_follow(next, it.header.base_offset) => it,
            _ => break,
        };
        (next, epochs) = (batch.header.next_offset(), batch.header.leader_epoch..=asked.epoch);
        batches.push(batch.share(bytes));
    }
    Ok(batches)
}

fn checked<'a>(
    batch: BatchView<'a>,
    next: Offset,
    epochs: &RangeInclusive<LeaderEpoch>,
) -> Result<BatchView<'a>, BadAnswer> {
    let (header, found) = (batch.header, batch.header.base_offset);
    if !batch.checksum_holds() || header.last_offset_delta < 0 {
        return Err(BadAnswer::Checksum(found));
    }
    // No segment spans more offsets than this.
    if found < next || header.last_offset() - next > i64::from(i32::MAX) {
        return Err(BadAnswer::Misplaced { found, expected: next });
    }
    if epochs.contains(&header.leader_epoch) { Ok(batch) } else { Err(BadAnswer::Epoch(found)) }
}
