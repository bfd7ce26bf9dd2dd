//! Reads on the owning core. The epoch check, the watermarks and the plan are one step; a plan that
//! meets cold pages finishes on a helper thread.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tokio::task::spawn_local;

use super::replica::{State, extent};
use super::{Answer, Replica, Slot, Watch};
use crate::io::Access;
use crate::io::blocking::{self, Lane};
use crate::log::{Located, LogError, ReadPlan};
use crate::partition::{FollowerFetch, Reader, check_position};
use crate::types::{BrokerEpoch, LeaderEpoch, NodeId, Offset, ProducerId, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted,
    Committed,
}

/// Who fetches.
#[derive(Clone, Debug)]
pub enum Fetcher {
    Consumer {
        isolation: Isolation,
        reader: Reader,
        /// The brokers that it would rather read from than from this one.
        nearer: Option<Arc<[NodeId]>>,
    },
    Follower(NodeId, BrokerEpoch),
}

#[derive(Clone, Copy, Debug)]
pub struct ReadRequest {
    pub offset: Offset,
    pub current_epoch: LeaderEpoch,
    /// The epoch of the record before `offset`, as the reader has it.
    pub last_fetched_epoch: LeaderEpoch,
    /// A follower's own.
    pub log_start: Offset,
}

#[derive(Debug)]
pub struct Read {
    pub high_watermark: Offset,
    pub last_stable: Offset,
    pub log_start: Offset,
    pub reading: Reading,
    /// For `read_committed`: the producer and first offset of each aborted transaction in it.
    pub aborted: Vec<(ProducerId, Offset)>,
}

#[derive(Debug)]
pub enum Reading {
    Nothing,
    /// All that the reader may see of one segment. The caller applies the byte limits.
    Records(Located),
    /// The reader's log departs from this one in this epoch, which ends here.
    Diverged(LeaderEpoch, Offset),
    OutOfRange,
    /// The consumer should read from this replica.
    Elsewhere(NodeId),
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
    /// `watch` gets the token at the partition's next change, and hears of all that arrives.
    pub fn read(
        self: &Rc<Self>,
        request: ReadRequest,
        fetcher: &Fetcher,
        watch: Option<(&Arc<Watch>, usize)>,
        slot: Slot<Read>,
    ) {
        let (planned, corrections) = {
            let state = &mut *self.state.borrow_mut();
            (self.plan_read(state, request, fetcher, watch), state.corrections)
        };
        let (read, plan) = match planned {
            Ok((read, Some(plan))) => (read, plan),
            other => return slot.fill(other.map(|(read, _)| read)),
        };
        let reserved = match plan.opens_files().then(|| self.reserve_for_read()) {
            Some(None) => return slot.fill(Ok(Read { aborted: Vec::new(), ..read })),
            reserved => reserved.flatten(),
        };
        let finish = move |replica: &Rc<Self>, located: Result<Located, LogError>| {
            if reserved.map(drop).is_some() {
                replica.count_files();
            }
            let reading = match replica.check_read(located, request.offset, corrections) {
                Err(ResponseError::OffsetOutOfRange) => Ok(Reading::OutOfRange),
                Ok(located) if located.range.length == 0 => Ok(Reading::Nothing),
                located => located.map(Reading::Records),
            };
            let log_start = replica.state.borrow().log.start();
            slot.fill(reading.map(|reading| Read { reading, log_start, ..read }));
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

    fn plan_read(
        self: &Rc<Self>,
        state: &mut State,
        request: ReadRequest,
        fetcher: &Fetcher,
        watch: Option<(&Arc<Watch>, usize)>,
    ) -> Answer<(Read, Option<ReadPlan>)> {
        let ReadRequest { offset, current_epoch, last_fetched_epoch, log_start } = request;
        let reader = match *fetcher {
            Fetcher::Consumer { reader, .. } => reader,
            Fetcher::Follower(..) => Reader::NeedsLeader,
        };
        state.check_reader(current_epoch, reader)?;
        // Only the leader knows where the log ends. A consumer that took this replica for the leader
        // would believe an OFFSET_OUT_OF_RANGE, and jump.
        if offset > state.log.end() {
            state.role.leadership()?;
        }
        match check_position(extent(&state.log), offset, last_fetched_epoch) {
            Ok(None) => {}
            Ok(Some((epoch, end))) => return Ok((state.read(Reading::Diverged(epoch, end)), None)),
            Err(_) => return Ok((state.read(Reading::OutOfRange), None)),
        }
        let (from, visible, watchers) = match *fetcher {
            Fetcher::Consumer { isolation, ref nearer, .. } => {
                if let Some(node) = nearer.as_ref().and_then(|it| state.best_follower(it, offset)) {
                    return Ok((state.read(Reading::Elsewhere(node)), None));
                }
                let visible = state.visible_end(isolation);
                (
                    state.log.skip_empty_batches(offset, visible),
                    visible,
                    &mut state.consumer_watchers,
                )
            }
            Fetcher::Follower(node, broker_epoch) => {
                let fetch = FollowerFetch { node, broker_epoch, log_start, end: offset };
                let leadership = state.role.leadership_mut()?;
                // A fetch may arrive late, from a connection or a core that the follower has left.
                // Its present one is then read again, or the watermark would wait for ever.
                if leadership.end_of(node) > Some(offset) {
                    state.follower_watchers.release(&self.core.post);
                }
                leadership.follower_fetched(fetch, self.core.uptime())?;
                let is_held = offset < state.log.end() && self.throttles_sending_to(node);
                state.holds_back |= is_held;
                self.advance(state);
                (
                    offset,
                    if is_held { offset } else { state.log.end() },
                    &mut state.follower_watchers,
                )
            }
        };
        watch.into_iter().for_each(|(watch, token)| watchers.add(watch, token));
        let read = state.read(Reading::Nothing);
        if offset >= visible {
            return Ok((read, None));
        }
        let follower = if let Fetcher::Follower(node, _) = fetcher { Some(*node) } else { None };
        self.note_read(state, follower, from);
        if !matches!(fetcher, Fetcher::Consumer { isolation: Isolation::Committed, .. }) {
            return Ok((read, Some(state.log.plan_read(from, visible))));
        }
        let (until, aborted) = state.log.aborted_within(from, visible);
        let mut plan = state.log.plan_read(from, until);
        plan.continues |= until < visible;
        Ok((Read { aborted, ..read }, Some(plan)))
    }

    fn throttles_sending_to(&self, follower: NodeId) -> bool {
        let view = self.core.view.borrow();
        let throttle = view.leader_throttle(self.id, self.core.config.node_id, follower);
        throttle.is_some_and(|it| it.wait().is_some())
    }

    /// `None` if no record matches. `bytes_max` is the most that a batch may decompress to.
    pub fn find_offset(
        self: &Rc<Self>,
        query: OffsetQuery,
        current_epoch: LeaderEpoch,
        isolation: Isolation,
        bytes_max: usize,
        slot: Slot<Option<Found>>,
    ) {
        let state = self.state.borrow();
        let leadership =
            state.check_reader(current_epoch, Reader::NeedsLeader).and(state.role.leadership());
        // What is not found now may be only because the watermark trails.
        let is_complete = match leadership {
            Ok(leadership) => leadership.check_offsets_available(),
            Err(error) => return slot.fill(Err(error)),
        };
        let (start, visible) = (state.log.start(), state.visible_end(isolation));
        let at = |offset| Ok(Some(state.found(offset, Timestamp::NONE)));
        let plan = match query {
            OffsetQuery::Earliest => return slot.fill(at(start)),
            OffsetQuery::Latest => return slot.fill(is_complete.and(at(visible))),
            OffsetQuery::Tiered => return slot.fill(Ok(None)),
            OffsetQuery::AtOrAfter(target) => state.log.plan_time_search(target, start),
            // As in Kafka, this may name a deleted record whose segment still exists.
            OffsetQuery::GreatestTimestamp => {
                state.log.plan_time_search(state.log.max_timestamp(), Offset(0))
            }
        };
        let (replica, corrections) = (Rc::clone(self), state.corrections);
        spawn_local(async move {
            let found = blocking::run(Lane::Codec, move || plan.run(bytes_max)).await;
            // If retention took the segment, the client asks again after this error.
            let found =
                replica.check_read(found, start, corrections).map_err(|error| match error {
                    ResponseError::OffsetOutOfRange => ResponseError::OffsetNotAvailable,
                    error => error,
                });
            let state = replica.state.borrow();
            let visible = found.map(|found| found.filter(|&(offset, _)| offset < visible));
            slot.fill(visible.and_then(|found| match found {
                Some((offset, time)) => Ok(Some(state.found(offset, time))),
                None => is_complete.map(|()| None),
            }));
        });
    }

    /// The greatest epoch not above `asked`, and its end. `None` if `asked` is in the future.
    pub fn epoch_end(
        &self,
        asked: LeaderEpoch,
        current_epoch: LeaderEpoch,
    ) -> Answer<Option<(LeaderEpoch, Offset)>> {
        let state = self.state.borrow();
        state.check_reader(current_epoch, Reader::NeedsLeader)?;
        Ok(state.log.epochs().end_of(asked, state.log.end()))
    }

    /// Judges a plan that began at `from`. Meanwhile the folder may have passed to a new topic of
    /// the same name, the log may have been cut, or retention may have removed the segment.
    pub(super) fn check_read<T>(
        &self,
        outcome: Result<T, LogError>,
        from: Offset,
        corrections: u64,
    ) -> Answer<T> {
        self.check_online()?;
        let mut state = self.state.borrow_mut();
        if state.is_correcting || state.corrections != corrections {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        outcome.map_err(|error| {
            if from < state.log.start() {
                return ResponseError::OffsetOutOfRange;
            }
            // The rest of the log stays readable, and a consumer's retries do not flood the log.
            if let LogError::Damaged(damage) = error {
                self.note_damage(&mut state, damage);
            } else if !std::mem::replace(&mut state.read_fault_reported, true) {
                tracing::error!("{error}; reads that need this part fail");
            }
            ResponseError::KafkaStorageError
        })
    }
}

impl State {
    fn check_reader(&self, epoch: LeaderEpoch, reader: Reader) -> Answer<()> {
        self.role.check_read(epoch, reader)?;
        if self.is_correcting { Err(ResponseError::NotLeaderOrFollower) } else { Ok(()) }
    }

    pub(super) fn last_stable(&self) -> Offset {
        self.producers.last_stable(self.log.start(), self.role.high_watermark())
    }

    fn visible_end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.role.high_watermark(),
            Isolation::Committed => self.last_stable(),
        }
    }

    /// The one of `among` that is in sync, holds `offset` and is furthest along.
    fn best_follower(&self, among: &[NodeId], offset: Offset) -> Option<NodeId> {
        let holding = self.role.leadership().ok()?.followers_holding(offset);
        let best = holding.filter(|(node, _)| among.contains(node)).max_by_key(|&(_, end)| end);
        best.map(|(node, _)| node)
    }

    fn found(&self, offset: Offset, timestamp: Timestamp) -> Found {
        Found { offset, timestamp, epoch: self.log.epochs().at(offset) }
    }

    fn read(&self, reading: Reading) -> Read {
        let (high_watermark, last_stable) = (self.role.high_watermark(), self.last_stable());
        Read {
            high_watermark,
            last_stable,
            log_start: self.log.start(),
            reading,
            aborted: Vec::new(),
        }
    }
}
