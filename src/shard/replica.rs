//! A partition on its owning core, from opening to closing.
//!
//! Two tasks do its I/O, each started only while there is work: the writer (`append.rs`) and the
//! keeper (`keeper.rs`). The core's cleaner (`cleaner.rs`) may be compacting it beside them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use kafka_protocol::ResponseError;
use send_wrapper::SendWrapper;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::append::Waiter;
use super::cleaner::Cleaning;
use super::core::{Core, Trouble};
use super::damage::Health;
use super::host::Host;
use super::keeper::Deletion;
use super::open_files::Holding;
use super::relocate::Relocation;
use super::watch::Watchers;
use super::{Answer, Notice, now};
use crate::config::TopicConfig;
use crate::io::blocking::{self, Lane};
use crate::log::{Derived, Log, LogError, folder};
use crate::partition::{Correction, Extent, Producers, Role};
use crate::record::Batch;
use crate::types::{BrokerEpoch, Counters, Offset, PartitionId};

/// After a crash, thousands of small logs are quicker to read once more than to flush one by one.
const REPLAYED_BYTES_MAX: u64 = 1 << 20;

/// How many replicas this process has opened.
static OPENED: AtomicU64 = AtomicU64::new(0);

/// A partition that a core is to own.
#[derive(Clone)]
pub struct Assignment {
    pub id: PartitionId,
    pub folder: PathBuf,
    pub config: Arc<TopicConfig>,
}

pub struct Replica {
    pub id: PartitionId,
    pub(super) core: Rc<Core>,
    pub(super) state: RefCell<State>,
    pub(super) files: Holding,
    /// Signalled when the writer, the keeper or a compaction ends.
    pub(super) task_ended: Notify,
    /// Signalled after each upkeep, and when the keeper ends.
    pub(super) upkeep_ended: Notify,
}

pub(super) struct State {
    pub status: Status,
    pub config: Arc<TopicConfig>,
    pub log: Log,
    pub producers: Producers,
    pub role: Role,
    pub counters: Counters,
    /// The broker epoch in which the role was taken up.
    pub standing: Option<BrokerEpoch>,
    /// The coordinator that runs on this leader, if it is an internal topic's. It never moves.
    pub host: Option<SendWrapper<Rc<Host>>>,
    /// Counts resignations, from a start of its own: a partition may leave this node and return
    /// while the answer to a fetch is on its way.
    pub tenure: u64,
    /// From resigning until the writer has come to rest.
    pub duty_wanted: bool,
    /// Batches that have their offsets and wait for the writer.
    pub queue: VecDeque<Batch>,
    /// Produce requests, oldest first, for each kind of `Acks`.
    pub waiters: [VecDeque<Waiter>; 2],
    pub deletions: Vec<Deletion>,
    pub consumer_watchers: Watchers,
    pub follower_watchers: Watchers,
    /// The high watermark that consumers were last told of, and the bytes written beyond it.
    pub announced: Offset,
    pub unannounced_bytes: usize,
    /// The leader's high watermark and log start, to be followed once the queue is written.
    pub leader_marks: Option<(Offset, Offset)>,
    /// Waits for the writer.
    pub correction: Option<Correction>,
    /// While this is set, `log` does not describe the files.
    pub is_correcting: bool,
    /// Counts them, which tells work that was planned on a log since replaced.
    pub corrections: u64,
    /// Set when the disk is full: appends are refused until then.
    pub paused_until: Option<Instant>,
    pub read_fault_reported: bool,
    pub health: Health,
    pub roll_wanted: bool,
    pub writer_runs: bool,
    pub keeper_runs: bool,
    pub cleaning: Cleaning,
    pub relocation: Relocation,
    pub flush_timer_runs: bool,
    pub ticks: bool,
    /// A throttle has left a follower without records since the last tick.
    pub holds_back: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Online,
    /// Takes no new requests, and finishes the writes that it has queued.
    Closing,
    /// After a disk fault or damage. Stays so until the node restarts or the replica is replaced.
    Failed,
}

impl Replica {
    pub(super) async fn open(assignment: Assignment, core: Rc<Core>) -> Result<Rc<Self>, LogError> {
        let Assignment { id, folder, config } = assignment;
        let settings = Arc::clone(&config);
        let (log, producers) = blocking::run(Lane::Foreground, move || {
            folder::claim(&folder, id.topic)?;
            let (mut log, producers) =
                Log::open::<Producers>(&folder, settings.index_interval_bytes, now())?;
            // What a crash left in the page cache must be on disk before a retry is acknowledged.
            if flush_is_due(&log, &settings) {
                let upkeep = log.plan_upkeep(|| producers.snapshot());
                upkeep.run()?;
                log.finish_upkeep(upkeep);
            }
            log.spare_checkpoint_below(REPLAYED_BYTES_MAX);
            Ok::<_, LogError>((log, producers))
        })
        .await?;

        let state = State {
            status: Status::Online,
            config,
            role: Role::new(core.config.node_id, id, log.committed()),
            announced: log.committed(),
            log,
            producers,
            standing: None,
            counters: Counters::default(),
            host: None,
            tenure: OPENED.fetch_add(1, Ordering::Relaxed) << 32,
            duty_wanted: false,
            queue: VecDeque::new(),
            waiters: Default::default(),
            deletions: Vec::new(),
            consumer_watchers: Watchers::default(),
            follower_watchers: Watchers::default(),
            unannounced_bytes: 0,
            leader_marks: None,
            correction: None,
            is_correcting: false,
            corrections: 0,
            paused_until: None,
            read_fault_reported: false,
            health: Health::default(),
            roll_wanted: false,
            writer_runs: false,
            keeper_runs: false,
            cleaning: Cleaning::default(),
            relocation: Relocation::default(),
            flush_timer_runs: false,
            ticks: false,
            holds_back: false,
        };
        let replica = Self::around(state, id, core);
        replica.start_keeper(&mut replica.state.borrow_mut());
        Ok(replica)
    }

    pub(super) fn around(state: State, id: PartitionId, core: Rc<Core>) -> Rc<Self> {
        let (task_ended, upkeep_ended) = Default::default();
        let (files, state) = (Holding::new(&core), RefCell::new(state));
        let replica = Rc::new(Self { id, core, state, files, task_ended, upkeep_ended });
        replica.count_files();
        replica
    }

    pub(super) fn check_online(&self) -> Answer<()> {
        match self.state.borrow().status {
            Status::Online => Ok(()),
            Status::Closing => Err(ResponseError::NotLeaderOrFollower),
            Status::Failed => Err(ResponseError::KafkaStorageError),
        }
    }

    pub fn folder(&self) -> Arc<Path> {
        Arc::clone(self.state.borrow().log.folder())
    }

    /// Takes the partition offline after a disk fault.
    pub(super) fn fail(&self, error: &LogError) {
        tracing::error!("{error}; {:?} is offline", self.folder());
        self.core.view().notify(match error {
            LogError::Damaged(_) => Notice::Damaged(self.id),
            _ => Notice::DiskFault,
        });
        self.go_offline(&mut self.state.borrow_mut(), Trouble::Failure);
    }

    /// For a shortage that has left the log in memory unlike the one on disk.
    pub(super) fn give_up_for_now(&self, error: &LogError) {
        tracing::error!("{error}; {:?} is offline until there is room", self.folder());
        self.core.view().notify(Notice::Stale(self.id));
        self.go_offline(&mut self.state.borrow_mut(), Trouble::Shortage);
    }

    pub(super) fn go_offline(&self, state: &mut State, trouble: Trouble) {
        state.status = Status::Failed;
        state.cleaning.stop();
        self.resign(state, ResponseError::KafkaStorageError);
        self.core.note_trouble(self.id, trouble);
    }

    /// Refuses new requests, and returns once nothing works on its files.
    pub(super) async fn quiesce(&self) {
        loop {
            {
                let mut state = self.state.borrow_mut();
                if state.status == Status::Online {
                    state.status = Status::Closing;
                }
                state.cleaning.stop();
                if !state.writer_runs && !state.keeper_runs && !state.cleaning.runs() {
                    return self.resign(&mut state, ResponseError::NotLeaderOrFollower);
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

pub(super) fn extent(log: &Log) -> Extent<'_> {
    Extent { start: log.start(), end: log.end(), epochs: log.epochs() }
}
