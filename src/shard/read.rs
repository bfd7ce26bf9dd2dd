//! Reads on the owning core. The epoch check, the watermarks and the plan are one step; a plan that
//! meets cold pages finishes on a helper thread.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tokio::task::spawn_local;

use super::replica::State;
use super::{Answer, Replica, Slot, Watch};
use crate::io::Access;
use crate::io::blocking::{self, Lane};
use crate::log::{Located, LogError, ReadPlan};
use crate::types::{LeaderEpoch, Offset, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted,
    Committed,
}

#[derive(Clone, Copy, Debug)]
pub struct ReadRequest {
    pub offset: Offset,
    pub current_epoch: LeaderEpoch,
    /// The epoch of the record before `offset`, as the reader has it.
    pub last_fetched_epoch: LeaderEpoch,
}

#[derive(Debug)]
pub struct Read {
    pub high_watermark: Offset,
    pub last_stable: Offset,
    pub log_start: Offset,
    pub diverging: Option<(LeaderEpoch, Offset)>,
    /// All that the reader may see of one segment. The caller applies the byte limits.
    pub records: Option<Located>,
}

#[derive(Clone, Copy, Debug)]
pub enum OffsetQuery {
    Earliest,
    Latest,
    GreatestTimestamp,
    AtOrAfter(Timestamp),
    /// The last offset in tiered storage, which there is none of.
    Tiered,
}

#[derive(Clone, Copy, Debug)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

impl Replica {
    /// Unless there is surely enough to read, `watch` hears of everything that arrives later.
    pub fn read(
        self: &Rc<Self>,
        request: ReadRequest,
        isolation: Isolation,
        watch: Option<&Arc<Watch>>,
        slot: Slot<Read>,
    ) {
        let planned = self.state.borrow_mut().plan_read(request, isolation, watch);
        let (read, plan) = match planned {
            Ok((read, Some(plan))) => (read, plan),
            other => return slot.fill(other.map(|(read, _)| read)),
        };
        let finish = move |replica: &Self, located| {
            let records = replica.check_read(located, request.offset);
            slot.fill(records.map(|located| Read { records: Some(located), ..read }));
        };
        match plan.run(Access::Cached) {
            Err(error) if error.would_block() => {
                let replica = Rc::clone(self);
                spawn_local(async move {
                    let run = move || plan.run(Access::Blocking);
                    finish(&replica, blocking::run(Lane::Foreground, run).await);
                });
            }
            located => finish(self, located),
        }
    }

    /// `None` if no record matches. A batch is decompressed to no more than `bytes_max`.
    pub fn find_offset(
        self: &Rc<Self>,
        query: OffsetQuery,
        current_epoch: LeaderEpoch,
        isolation: Isolation,
        bytes_max: usize,
        slot: Slot<Option<Found>>,
    ) {
        let state = self.state.borrow();
        if let Err(error) = state.leadership.check_epoch(current_epoch) {
            return slot.fill(Err(error));
        }
        let (start, visible) = (state.log.start(), state.visible_end(isolation));
        let at = |offset| Ok(Some(state.found(offset, Timestamp::NONE)));
        let plan = match query {
            OffsetQuery::Earliest => return slot.fill(at(start)),
            OffsetQuery::Latest => return slot.fill(at(visible)),
            OffsetQuery::Tiered => return slot.fill(Ok(None)),
            OffsetQuery::AtOrAfter(target) => state.log.plan_time_search(target, start),
            // As in Kafka, this may name a deleted record whose segment still exists.
            OffsetQuery::GreatestTimestamp => {
                state.log.plan_time_search(state.log.max_timestamp(), Offset(0))
            }
        };
        let replica = Rc::clone(self);
        spawn_local(async move {
            let found = blocking::run(Lane::Codec, move || plan.run(bytes_max)).await;
            // If retention took the segment, the client asks again after this error.
            let found = replica.check_read(found, start).map_err(|error| match error {
                ResponseError::OffsetOutOfRange => ResponseError::OffsetNotAvailable,
                error => error,
            });
            let state = replica.state.borrow();
            let visible = found.map(|found| found.filter(|&(offset, _)| offset < visible));
            slot.fill(visible.map(|found| found.map(|(offset, time)| state.found(offset, time))));
        });
    }

    /// The greatest epoch not above `asked`, and its end. `None` if `asked` is in the future.
    pub fn epoch_end(
        &self,
        asked: LeaderEpoch,
        current_epoch: LeaderEpoch,
    ) -> Answer<Option<(LeaderEpoch, Offset)>> {
        let state = self.state.borrow();
        state.leadership.check_epoch(current_epoch)?;
        Ok(state.log.epochs().end_of(asked, state.log.end()))
    }

    /// Judges a plan that began at `from`. Meanwhile the folder may have passed to a new topic of
    /// the same name, or retention may have removed the segment.
    fn check_read<T>(&self, outcome: Result<T, LogError>, from: Offset) -> Answer<T> {
        self.check_online()?;
        outcome.map_err(|error| {
            let mut state = self.state.borrow_mut();
            if from < state.log.start() {
                return ResponseError::OffsetOutOfRange;
            }
            // The rest of the log stays readable, and a consumer's retries do not flood the log.
            if !std::mem::replace(&mut state.read_fault_reported, true) {
                tracing::error!("{error}; reads that need this part fail");
            }
            ResponseError::KafkaStorageError
        })
    }
}

impl State {
    fn visible_end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.leadership.high_watermark(),
            Isolation::Committed => self.leadership.last_stable(),
        }
    }

    fn found(&self, offset: Offset, timestamp: Timestamp) -> Found {
        Found { offset, timestamp, epoch: self.log.epochs().at(offset) }
    }

    fn plan_read(
        &mut self,
        request: ReadRequest,
        isolation: Isolation,
        watch: Option<&Arc<Watch>>,
    ) -> Answer<(Read, Option<ReadPlan>)> {
        self.leadership.check_epoch(request.current_epoch)?;
        let mut read = Read {
            high_watermark: self.leadership.high_watermark(),
            last_stable: self.leadership.last_stable(),
            log_start: self.log.start(),
            diverging: None,
            records: None,
        };
        if request.offset < self.log.start() {
            return Err(ResponseError::OffsetOutOfRange);
        }
        if request.last_fetched_epoch != LeaderEpoch::NONE {
            let ended = self.log.epochs().end_of(request.last_fetched_epoch, self.log.end());
            let (epoch, end) = ended.ok_or(ResponseError::OffsetOutOfRange)?;
            if epoch < request.last_fetched_epoch || end < request.offset {
                read.diverging = Some((epoch, end));
                return Ok((read, None));
            }
        }
        if request.offset > self.log.end() {
            return Err(ResponseError::OffsetOutOfRange);
        }
        let visible = self.visible_end(isolation);
        let plan = (request.offset < visible).then(|| self.log.plan_read(request.offset, visible));
        if let Some(watch) = watch.filter(|watch| plan.is_none() || watch.min_bytes > 1) {
            self.watchers.add(watch);
        }
        Ok((read, plan))
    }
}
