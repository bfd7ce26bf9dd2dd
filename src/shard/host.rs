//! Runs a coordinator on the leader of an internal topic's partition.
//!
//! It loads by replaying the log, and ends when the replica resigns or loses a write. No answer,
//! not even a read's, leaves before the high watermark has passed all that was decided until then.
//! Whatever is decided between two turns of its task is appended together.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use send_wrapper::SendWrapper;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::damage::Doubted;
use super::replica::{State, Status};
use super::{Answer, Replica, Shard, Slot, View, now};
use crate::coordinator::{self, Machine, Now, Release, Reply, Tick, TopicChanges, Unreadable};
use crate::io::blocking::{self, Lane};
use crate::io::file::read_exact_at;
use crate::io::{Access, ring};
use crate::log::{LogError, ReadPlan};
use crate::partition::{Acks, Uptime};
use crate::record::{self, Batch, Marker};
use crate::types::{CoreId, Offset, PartitionId, TopicName};

/// Of the log, replayed before the core's other tasks get a turn. A larger batch is one step.
const LOAD_STEP_BYTES: usize = 256 << 10;
const TIMERS_PER_TURN: usize = 64;
/// The wait before loading again doubles from the first to the second while loads fail.
const RETRY_DELAYS: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(60));

/// One attempt at coordinating, from the start of its load.
#[derive(Default)]
pub(super) struct Host {
    /// There once it has loaded.
    machine: RefCell<Option<Box<dyn Machine>>>,
    has_ended: Cell<bool>,
    wake: Notify,
}

/// Whether a request is of any use when nothing can be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It is refused at once then, which spares the coordinator a failed append and a new load.
    Store,
    Other,
}

/// Answers that wait for the high watermark.
struct Held {
    until: Offset,
    deadline: Uptime,
    releases: Vec<Release>,
}

#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error("it resigned, or lost a write")]
    Ended,
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("{0}")]
    Read(#[from] std::io::Error),
    #[error("the batch at offset {0} is damaged")]
    Damaged(Offset),
    #[error("at offset {0}, {1}")]
    Unreadable(Offset, Unreadable),
}

impl Host {
    /// The high watermark may have moved.
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    /// Every request that waits is told to find the coordinator again.
    pub fn end(&self) {
        self.has_ended.set(true);
        self.machine.take();
        self.wake();
    }

    pub fn is_loaded(&self) -> bool {
        self.machine.borrow().is_some()
    }

    /// Does nothing unless it is loaded. It must be an `M`.
    pub fn tell<M: Machine>(&self, now: Now, act: impl FnOnce(&mut M)) {
        self.decide(now, |machine| {
            act((machine as &mut dyn Any).downcast_mut().expect("its topic says which"));
        });
        self.wake();
    }

    fn check(&self) -> Result<(), Stop> {
        if self.has_ended.get() { Err(Stop::Ended) } else { Ok(()) }
    }

    /// `None` unless it is loaded.
    pub fn decide<T>(&self, now: Now, act: impl FnOnce(&mut dyn Machine) -> T) -> Option<T> {
        let mut machine = self.machine.borrow_mut();
        let machine = machine.as_deref_mut()?;
        machine.set_time(now);
        let outcome = act(machine);
        machine.output().end_decision();
        Some(outcome)
    }
}

/// What a client is to be told when a request did not reach its coordinator, or got no answer.
pub fn in_coordinator_terms(error: ResponseError) -> ResponseError {
    match error {
        ResponseError::CoordinatorLoadInProgress | ResponseError::CoordinatorNotAvailable => error,
        _ => ResponseError::NotCoordinator,
    }
}

impl View {
    /// The partition of the internal `topic` that holds a group or a transactional id.
    pub fn coordinator_of(&self, topic: &str, key: &str) -> Answer<(CoreId, PartitionId)> {
        let route = self.by_name(topic)?;
        route.locate(coordinator::partition_of(key, route.homes.len()))
    }
}

impl Shard {
    /// Tells the coordinators on this core of a view that their replicas have adopted.
    pub(super) fn inform_coordinators(&self, old: &View, new: &View) {
        let mut changes = None;
        let routes = coordinator::TOPICS.iter().filter_map(|topic| new.by_name(topic).ok());
        for (id, _) in routes.flat_map(|route| route.partitions()) {
            let Ok(replica) = self.replica(id) else { continue };
            let Some(host) = replica.state.borrow().host.clone() else { continue };
            let changes =
                *changes.get_or_insert_with(|| TopicChanges::between(&old.image, &new.image));
            host.decide(replica.now(), |it| it.set_image(Arc::clone(&new.image), changes));
            host.wake();
        }
    }
}

impl Replica {
    /// Puts a request to this partition's coordinator, which must be an `M`.
    pub fn coordinate<M: Machine, A: Send + 'static>(
        &self,
        purpose: Purpose,
        slot: Slot<A>,
        act: impl FnOnce(&mut M, Reply<A>),
    ) {
        let host = match self.state.borrow().loaded_host(purpose) {
            Ok(host) => host,
            Err(error) => return slot.fill(Err(error)),
        };
        host.tell(self.now(), |it| act(it, Reply::new(move |answer| slot.fill(Ok(answer)))));
    }

    /// Queues what the coordinator has decided, without waiting for its task's turn.
    pub(super) fn append_decided(self: &Rc<Self>) {
        let Some(host) = self.state.borrow().host.clone() else { return };
        let batches = host.decide(self.now(), |machine| machine.output().take_batches());
        if self.append_own(batches.unwrap_or_default()).is_err() {
            host.end();
        }
    }

    /// Looks at this partition's coordinator, if it is a loaded `M`. What it holds may not be
    /// committed yet.
    pub(super) fn inspect<M: Machine, T>(&self, look: impl FnOnce(&M) -> T) -> Option<T> {
        let host = self.state.borrow().loaded_host(Purpose::Other).ok()?;
        let machine = host.machine.borrow();
        (machine.as_deref()? as &dyn Any).downcast_ref().map(look)
    }

    /// For a replica that has begun to lead.
    pub(super) fn start_coordinating(self: &Rc<Self>, state: &State, view: &View) {
        let topic = view.image.topic_by_id(self.id.topic).map(|topic| &topic.name);
        if let Some(topic) = topic.filter(|it| coordinator::TOPICS.contains(&it.as_str())) {
            spawn_local(Rc::clone(self).coordinate_during(state.tenure, topic.clone()));
        }
    }

    async fn coordinate_during(self: Rc<Self>, tenure: u64, topic: TopicName) {
        let mut delay = RETRY_DELAYS.0;
        while self.state.borrow().tenure == tenure {
            let host = Rc::new(Host::default());
            self.state.borrow_mut().host = Some(SendWrapper::new(Rc::clone(&host)));
            match self.load(&host, &topic).await {
                Ok(()) => {
                    self.serve(&host).await;
                    delay = RETRY_DELAYS.0;
                }
                Err(_) if host.has_ended.get() => {}
                Err(error) => {
                    tracing::error!("cannot load {:?}: {error}; trying again", self.folder());
                    self.doubt(&mut self.state.borrow_mut(), Doubted::All);
                    delay = RETRY_DELAYS.1.min(delay * 2);
                }
            }
            host.end();
            if self.state.borrow().tenure == tenure {
                sleep(delay).await;
            }
        }
    }

    /// What it replays may not be committed yet.
    async fn load(&self, host: &Host, topic: &TopicName) -> Result<(), Stop> {
        // An earlier attempt's batches may still be on their way into the log.
        while self.state.borrow().writer_runs {
            self.task_ended.notified().await;
        }
        host.check()?;
        let image = || Arc::clone(&self.core.view().image);
        let mut machine = coordinator::of_topic(topic, &self.core.config, image(), self.now());
        let (mut next, end) = (Offset(0), self.state.borrow().log.end());
        loop {
            let plan = {
                let log = &mut self.state.borrow_mut().log;
                next = next.max(log.start());
                if next >= end {
                    break;
                }
                log.plan_read(next, end)
            };
            let bytes = blocking::run(Lane::Foreground, move || read_step(&plan)).await;
            host.check()?;
            next = match bytes? {
                Some(bytes) => self.replay(&mut *machine, &bytes, next)?,
                None => end,
            };
        }
        machine.set_time(self.now());
        machine.set_image(image(), TopicChanges::None);
        machine.loaded();
        host.machine.replace(Some(machine));
        Ok(())
    }

    /// Gives the offset that follows the last whole batch.
    fn replay(
        &self,
        machine: &mut dyn Machine,
        bytes: &[u8],
        from: Offset,
    ) -> Result<Offset, Stop> {
        let (mut next, mut scratch) = (from, Vec::new());
        for batch in record::batches(bytes) {
            let damaged = || Stop::Damaged(next);
            let batch = batch.ok().filter(|it| it.checksum_holds()).ok_or_else(damaged)?;
            let bytes_max = self.core.config.batch_decompressed_bytes_max;
            let header = batch.header;
            if let Some(marker) = Marker::in_batch(&header, &batch.bytes[record::HEADER_BYTES..]) {
                machine.end_transaction(header.producer_id, marker.outcome);
            }
            let records = batch.records(&mut scratch, bytes_max).map_err(|_| damaged())?;
            for record in records.filter(|_| !header.is_control()) {
                let record = record.map_err(|_| damaged())?;
                let (key, value) = (record.key.unwrap_or_default(), record.value);
                let replayed = match header.is_transactional() {
                    true => machine.replay_staged(header.producer_id, key, value),
                    false => machine.replay(key, value),
                };
                replayed.map_err(|error| Stop::Unreadable(record.offset, error))?;
            }
            next = batch.header.next_offset();
        }
        if next > from { Ok(next) } else { Err(Stop::Damaged(from)) }
    }

    /// Returns once the coordinator's state can no longer be trusted to match the log.
    async fn serve(self: &Rc<Self>, host: &Rc<Host>) {
        let (mut held, mut decided) = (VecDeque::new(), VecDeque::new());
        let turn = |machine: &mut dyn Machine| {
            for _ in 0..TIMERS_PER_TURN {
                if !machine.expire_one() {
                    break;
                }
                machine.output().end_decision();
            }
            (machine.output().take(), machine.output().take_decisions(), machine.next_deadline())
        };
        while let Some(((batches, releases), decisions, timer)) = host.decide(self.now(), turn) {
            let Ok(end) = self.append_own(batches) else { return };
            decided.extend(decisions.into_iter().map(|decision| (end, decision)));
            let now = self.core.uptime();
            if !releases.is_empty() {
                let deadline = now + self.core.config.groups.commit_timeout;
                held.push_back(Held { until: end, deadline, releases });
            }
            let committed = self.state.borrow().role.high_watermark();
            while let Some((_, decision)) = decided.pop_front_if(|it| it.0 <= committed) {
                self.send_markers(host, decision);
            }
            while let Some(due) =
                held.pop_front_if(|it| it.until <= committed || it.deadline <= now)
            {
                // The late ones are dropped. Their records may yet be committed.
                if due.until <= committed {
                    due.releases.into_iter().for_each(|release| release());
                }
            }
            let timer = timer.map(|tick| Duration::from_millis(tick.0));
            match timer.into_iter().chain(held.front().map(|it| it.deadline)).min() {
                Some(deadline) if deadline <= now => ring::take_turn().await,
                Some(deadline) => drop(timeout(deadline - now, host.wake.notified()).await),
                None => host.wake.notified().await,
            }
        }
    }

    /// Queues batches that this node has built, and gives the end of all that is queued.
    fn append_own(self: &Rc<Self>, batches: Vec<Bytes>) -> Answer<Offset> {
        let state = &mut *self.state.borrow_mut();
        for bytes in batches {
            if !state.takes_writes() {
                return Err(ResponseError::CoordinatorNotAvailable);
            }
            state.place(Batch::built(bytes), Acks::All)?;
            self.start_writer(state);
        }
        Ok(state.role.leadership()?.assigned())
    }

    pub(super) fn now(&self) -> Now {
        Now { wall: now(), tick: Tick(self.core.uptime().as_millis() as u64) }
    }
}

impl State {
    fn takes_writes(&self) -> bool {
        let has_replicas = self.role.leadership().is_ok_and(|it| it.has_enough_replicas());
        has_replicas && self.status == Status::Online && !self.is_paused()
    }

    fn loaded_host(&self, purpose: Purpose) -> Answer<Rc<Host>> {
        self.role.leadership()?;
        match &self.host {
            _ if purpose == Purpose::Store && !self.takes_writes() => {
                Err(ResponseError::CoordinatorNotAvailable)
            }
            Some(host) if host.is_loaded() => Ok(Rc::clone(host)),
            _ => Err(ResponseError::CoordinatorLoadInProgress),
        }
    }
}

/// `None` if compaction has left nothing of what was asked for.
fn read_step(plan: &ReadPlan) -> Result<Option<Vec<u8>>, Stop> {
    let located = plan.run(Access::Blocking)?;
    let range = located.range;
    if range.length == 0 && !located.continues {
        return Ok(None);
    }
    let mut bytes = vec![0; range.length.min(LOAD_STEP_BYTES.max(located.first_batch_bytes))];
    read_exact_at(&range.file, &mut bytes, range.start, Access::Blocking)?;
    Ok(Some(bytes))
}
