//! A partition on its owning core, from opening to closing.
//!
//! Two tasks do its I/O, each started only while there is work: the writer (`append.rs`) and the
//! keeper (`keeper.rs`).

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::append::Waiter;
use super::mailbox::Post;
use super::watch::Watchers;
use super::{Answer, Slot, now};
use crate::config::TopicConfig;
use crate::io::blocking::{self, Lane};
use crate::log::{Derived, Log, LogError, folder};
use crate::metadata::Partition;
use crate::partition::{Leadership, Producers};
use crate::record::Batch;
use crate::types::{NodeId, Offset, PartitionId};

/// A partition that a core is to own.
#[derive(Clone)]
pub struct Assignment {
    pub id: PartitionId,
    pub folder: PathBuf,
    pub partition: Partition,
    pub config: Arc<TopicConfig>,
}

pub struct Replica {
    pub(super) node: NodeId,
    pub(super) post: Rc<Post>,
    pub(super) state: RefCell<State>,
    /// Signalled when the writer or the keeper ends.
    pub(super) task_ended: Notify,
}

pub(super) struct State {
    pub status: Status,
    pub config: Arc<TopicConfig>,
    pub log: Log,
    pub producers: Producers,
    pub leadership: Leadership,
    /// Batches that have their offsets and wait for the writer.
    pub queue: VecDeque<Batch>,
    /// Produce requests that wait for the high watermark, oldest first.
    pub waiters: VecDeque<Waiter>,
    pub watchers: Watchers,
    /// Written since the watchers were last told.
    pub unannounced_bytes: usize,
    /// DeleteRecords requests that wait for their start offset to be saved.
    pub deletions: Vec<(Offset, Slot<Offset>)>,
    /// Set when the disk is full: appends are refused until then.
    pub paused_until: Option<Instant>,
    pub read_fault_reported: bool,
    pub roll_wanted: bool,
    pub writer_runs: bool,
    pub keeper_runs: bool,
    pub flush_timer_runs: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Online,
    /// Takes no new requests, and finishes the writes that it has queued.
    Closing,
    /// After a disk fault. Stays so until the node restarts.
    Failed,
}

impl Replica {
    pub(super) async fn open(
        assignment: Assignment,
        node: NodeId,
        post: Rc<Post>,
    ) -> Result<Rc<Self>, LogError> {
        let Assignment { id, folder, partition, config } = assignment;
        let settings = Arc::clone(&config);
        let (mut log, producers) = blocking::run(Lane::Foreground, move || {
            folder::claim(&folder, id.topic)?;
            let (mut log, producers) =
                Log::open::<Producers>(&folder, settings.index_interval_bytes, now())?;
            // What a crash left in the page cache must be on disk before a retry is acknowledged.
            if flush_is_due(&log, &settings) {
                let upkeep = log.plan_upkeep(|| producers.snapshot());
                upkeep.run()?;
                log.finish_upkeep(upkeep);
            }
            Ok::<_, LogError>((log, producers))
        })
        .await?;

        log.begin_epoch(partition.leader_epoch, log.end());
        let mut leadership =
            Leadership::new(partition.leader_epoch, &partition.isr, log.start(), log.end());
        leadership.replica_reached(node, log.end());
        let state = State {
            status: Status::Online,
            config,
            log,
            producers,
            leadership,
            queue: VecDeque::new(),
            waiters: VecDeque::new(),
            watchers: Watchers::default(),
            unannounced_bytes: 0,
            deletions: Vec::new(),
            paused_until: None,
            read_fault_reported: false,
            roll_wanted: false,
            writer_runs: false,
            keeper_runs: false,
            flush_timer_runs: false,
        };
        let replica =
            Rc::new(Self { node, post, state: RefCell::new(state), task_ended: Notify::new() });
        replica.start_keeper(&mut replica.state.borrow_mut());
        Ok(replica)
    }

    pub(super) fn configure(self: &Rc<Self>, config: Arc<TopicConfig>) {
        let mut state = self.state.borrow_mut();
        state.config = config;
        // A stricter flush policy applies to what is already written.
        self.start_writer(&mut state);
    }

    pub(super) fn check_online(&self) -> Answer<()> {
        match self.state.borrow().status {
            Status::Online => Ok(()),
            Status::Closing => Err(ResponseError::NotLeaderOrFollower),
            Status::Failed => Err(ResponseError::KafkaStorageError),
        }
    }

    pub fn size_bytes(&self) -> u64 {
        self.state.borrow().log.size_bytes()
    }

    /// Takes the partition offline after a disk fault.
    pub(super) fn fail(&self, error: &LogError) {
        let mut state = self.state.borrow_mut();
        tracing::error!("{error}; {:?} is offline until the node restarts", state.log.folder());
        state.status = Status::Failed;
        state.fail_unwritten();
        state.fail_deletions();
        state.watchers.release(&self.post);
    }

    /// Refuses new requests, and returns once the writer and the keeper have ended.
    pub(super) async fn quiesce(&self) {
        loop {
            {
                let mut state = self.state.borrow_mut();
                if state.status == Status::Online {
                    state.status = Status::Closing;
                }
                if !state.writer_runs && !state.keeper_runs {
                    return state.watchers.release(&self.post);
                }
            }
            self.task_ended.notified().await;
        }
    }

    pub(super) async fn close(self: Rc<Self>) -> Result<(), LogError> {
        self.quiesce().await;
        if self.state.borrow().status == Status::Failed {
            return Ok(());
        }
        self.state.borrow_mut().log.request_checkpoint();
        if self.state.borrow().log.needs_upkeep() { self.upkeep().await } else { Ok(()) }
    }
}

/// Whether `flush.messages` demands a flush before anything more is acknowledged.
pub(super) fn flush_is_due(log: &Log, config: &TopicConfig) -> bool {
    log.end() - log.flushed() >= config.flush_messages
}
