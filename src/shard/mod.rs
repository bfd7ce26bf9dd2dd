//! One core's share of the node: its mailbox, the replicas that it owns, and its copy of the routes.
//!
//! Only the owning core touches a replica; other cores send it messages. No state is borrowed
//! across an await, and whatever waits is data in a queue. Knows nothing of sockets or API versions.

mod append;
mod ask;
mod cleaner;
mod core;
mod damage;
mod duty;
mod flush;
mod follow;
mod host;
mod keeper;
mod load;
mod mailbox;
mod mirror;
mod open_files;
mod read;
mod relocate;
mod replica;
mod survey;
mod throttle;
mod transactions;
mod transit;
mod view;
mod watch;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use kafka_protocol::ResponseError;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_local;

pub use append::{Appended, Wait};
pub use ask::{Answer, Asks, Slot};
pub use cleaner::CLEANER_SHARES;
pub use follow::{FetchPosition, Following, LeaderSays, Taken};
pub use host::{Purpose, in_coordinator_terms};
pub use mailbox::Mailboxes;
pub use mirror::Mirrored;
pub use read::{Fetcher, Found, Isolation, OffsetQuery, Read, ReadRequest, Reading};
pub use relocate::{FolderRequest, FutureReplica, Stored, Switched};
pub use replica::{Assignment, Replica};
pub use survey::Figures;
pub use throttle::{Throttle, Throttles};
pub use transactions::{Errand, MARKER_TIMEOUT};
pub use view::{Home, Notice, Notices, Route, View};
pub use watch::Watch;

use self::core::{Core, Trouble};
use crate::config::NodeConfig;
use crate::io::buffers;
use crate::log::LogError;
use crate::types::{CoreId, NodeId, PartitionId, Timestamp};
use mailbox::Post;
use transit::Queued;

const BUFFER_RELEASE_INTERVAL: Duration = Duration::from_secs(5);

/// Each replica that begins to follow, with its leader. An image adds each replica once at most.
pub type Followers = mpsc::UnboundedReceiver<(NodeId, Weak<Replica>)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opened {
    Whole,
    /// Less a torn tail.
    Cut,
}

pub struct Shard {
    core: Rc<Core>,
    view: RefCell<Rc<View>>,
    /// `None` for a log that could not be opened.
    replicas: RefCell<HashMap<PartitionId, Option<Rc<Replica>>>>,
    tally: load::Tally,
    /// How many its mailbox has brought.
    pub messages: Cell<u64>,
    /// Replicas on their way to or from this core, which are not in `replicas`.
    in_transit: RefCell<HashMap<PartitionId, Queued>>,
}

impl Shard {
    pub fn new(
        core: CoreId,
        mailboxes: Mailboxes,
        config: Arc<NodeConfig>,
    ) -> (Rc<Self>, Followers) {
        let (follow, followers) = mpsc::unbounded_channel();
        let core = Rc::new(Core::new(Post { here: core, mailboxes }, config, follow));
        let (view, replicas, tally, messages, in_transit) = Default::default();
        (Rc::new(Self { core, view, replicas, tally, messages, in_transit }), followers)
    }

    /// Serves the core's mailbox for ever. Must run on that core's ring. The cores share
    /// `cleaners`, which has [`CLEANER_SHARES`] permits.
    pub async fn run(self: Rc<Self>, cleaners: Arc<Semaphore>) {
        let (core, config) = (Rc::clone(&self.core), self.config());
        self.every(config.retention_check_interval, Replica::enforce_retention);
        self.every(config.checkpoint_interval, Replica::tidy);
        spawn_local(async move { core.keep_time().await });
        spawn_local(Rc::clone(&self).hand_over_tallies());
        spawn_local(Rc::clone(&self).clean(cleaners));
        if let Some(interval) = config.scrub_interval {
            spawn_local(Rc::clone(&self).scrub(interval));
        }
        spawn_local(async {
            loop {
                tokio::time::sleep(BUFFER_RELEASE_INTERVAL).await;
                buffers::release_if_idle();
            }
        });
        self.core.post.deliver_to(&self, &self.messages).await;
    }

    pub fn config(&self) -> &NodeConfig {
        &self.core.config
    }

    /// What requests go by.
    pub fn view(&self) -> Rc<View> {
        Rc::clone(&self.view.borrow())
    }

    /// What the replicas go by.
    pub fn adopted_view(&self) -> Rc<View> {
        self.core.view()
    }

    /// Gives the replicas their duties and settings. Every core does so before any serves the view.
    pub fn adopt(&self, view: View) {
        let view = Rc::new(view);
        let old = self.core.view.replace(Rc::clone(&view));
        if old.live != view.live {
            self.core.live_changed.notify_waiters();
        }
        let same_brokers =
            old.standing == view.standing && old.image.brokers().eq(view.image.brokers());
        let is_same = |route: &Arc<Route>| {
            same_brokers && old.by_id(route.topic.id).is_ok_and(|old| Arc::ptr_eq(old, route))
        };
        let changed = view.routes().filter(|route| !is_same(route)).flat_map(|it| it.partitions());
        let own = changed.filter(|(_, home)| home.core == self.core.post.here);
        own.filter_map(|(id, _)| self.replica(id).ok()).for_each(|replica| replica.adopt_view());
        self.inform_coordinators(&old, &view);
        self.core.review_troubles();
    }

    pub fn serve_adopted_view(&self) {
        self.view.replace(self.core.view());
    }

    /// Recovers or creates a partition's log. If that fails, its requests get a storage error.
    pub async fn open(&self, assignment: Assignment) -> Result<Opened, LogError> {
        let id = assignment.id;
        let opened = Replica::open(assignment, Rc::clone(&self.core)).await;
        self.replicas.borrow_mut().insert(id, opened.as_ref().ok().cloned());
        let replica = opened.inspect_err(|error| {
            let trouble = if error.is_shortage() { Trouble::Shortage } else { Trouble::Failure };
            self.core.note_trouble(id, trouble);
        })?;
        self.core.end_trouble(id);
        let findings = std::mem::take(&mut replica.state.borrow_mut().log.findings);
        if let Some(damage) = findings.damage {
            replica.note_damage(&mut replica.state.borrow_mut(), damage);
        }
        replica.adopt_view();
        Ok(if findings.was_cut { Opened::Cut } else { Opened::Whole })
    }

    pub fn is_online(&self, id: PartitionId) -> bool {
        self.replica(id).is_ok()
    }

    /// Takes a partition offline, because its data folder has failed.
    pub fn abandon(&self, id: PartitionId) {
        if let Ok(replica) = self.replica(id) {
            self.core.view().notify(Notice::DiskFault);
            replica.go_offline(&mut replica.state.borrow_mut(), Trouble::Failure);
        }
    }

    /// Returns once nothing works on the files of a replica that is offline.
    pub async fn quiesce(&self, id: PartitionId) {
        let replica = self.replicas.borrow().get(&id).cloned();
        if let Some(replica) = replica.flatten() {
            replica.quiesce().await;
        }
    }

    /// Returns once nothing more will touch the partition's files.
    pub async fn forget(&self, id: PartitionId) {
        let replica = self.replicas.borrow_mut().remove(&id);
        if let Some(replica) = replica.flatten() {
            replica.quiesce().await;
        }
        self.core.end_trouble(id);
    }

    /// Finishes the queued writes, then flushes and checkpoints every log. Returns what failed.
    pub async fn close(&self) -> Vec<LogError> {
        let replicas: Vec<_> = self.replicas.take().into_values().flatten().collect();
        let closing: Vec<_> = replicas.into_iter().map(|r| spawn_local(r.close())).collect();
        let mut failures = Vec::new();
        for closed in closing {
            failures.extend(closed.await.expect("a closing task is not cancelled").err());
        }
        failures
    }

    fn replica(&self, id: PartitionId) -> Result<Rc<Replica>, ResponseError> {
        match self.replicas.borrow().get(&id) {
            Some(Some(replica)) => replica.check_online().map(|()| Rc::clone(replica)),
            Some(None) => Err(ResponseError::KafkaStorageError),
            None => Err(ResponseError::NotLeaderOrFollower),
        }
    }

    fn every(self: &Rc<Self>, interval: Duration, chore: impl Fn(&Rc<Replica>) + 'static) {
        let shard = Rc::clone(self);
        spawn_local(async move {
            loop {
                tokio::time::sleep(interval).await;
                let replicas = shard.replicas.borrow();
                replicas.values().flatten().filter(|r| r.check_online().is_ok()).for_each(&chore);
            }
        });
    }
}

/// The broker's clock.
pub fn now() -> Timestamp {
    Timestamp(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64))
}
