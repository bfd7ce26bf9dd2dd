//! One core's share of the node: its mailbox, the replicas that it owns, and its copy of the routes.
//!
//! Only the owning core touches a replica; other cores send it messages. No state is borrowed
//! across an await, and whatever waits is data in a queue. Knows nothing of sockets or API versions.

mod append;
mod ask;
mod keeper;
mod mailbox;
mod read;
mod replica;
mod view;
mod watch;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use kafka_protocol::ResponseError;
use tokio::task::spawn_local;

pub use append::Appended;
pub use ask::{Answer, Asks, Slot};
pub use mailbox::Mailboxes;
pub use read::{Found, Isolation, OffsetQuery, Read, ReadRequest};
pub use replica::{Assignment, Replica};
pub use view::{Home, Route, View};
pub use watch::Watch;

use crate::config::{NodeConfig, TopicConfig};
use crate::io::buffers;
use crate::log::LogError;
use crate::types::{CoreId, PartitionId, Timestamp};
use mailbox::Post;

const BUFFER_RELEASE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Shard {
    post: Rc<Post>,
    config: Arc<NodeConfig>,
    view: RefCell<Rc<View>>,
    /// `None` for a log that could not be opened.
    replicas: RefCell<HashMap<PartitionId, Option<Rc<Replica>>>>,
}

impl Shard {
    /// Serves `core`'s mailbox for ever. Must run on that core's ring.
    pub async fn run(core: CoreId, mailboxes: Mailboxes, config: Arc<NodeConfig>) {
        let post = Rc::new(Post { here: core, mailboxes });
        let shard =
            Rc::new(Self { post, config, view: Default::default(), replicas: Default::default() });
        let config = &shard.config;
        shard.every(config.retention_check_interval, Replica::enforce_retention);
        let producer_idle = config.producer_expiration;
        shard.every(config.checkpoint_interval, move |replica| replica.tidy(producer_idle));
        spawn_local(async {
            loop {
                tokio::time::sleep(BUFFER_RELEASE_INTERVAL).await;
                buffers::release_if_idle();
            }
        });
        shard.post.deliver_to(&shard).await;
    }

    pub fn view(&self) -> Rc<View> {
        Rc::clone(&self.view.borrow())
    }

    pub fn set_view(&self, view: View) {
        self.view.replace(Rc::new(view));
    }

    /// Recovers or creates a partition's log. If that fails, its requests get a storage error.
    pub async fn open(&self, assignment: Assignment) -> Result<(), LogError> {
        let id = assignment.id;
        let opened = Replica::open(assignment, self.config.node_id, Rc::clone(&self.post)).await;
        self.replicas.borrow_mut().insert(id, opened.as_ref().ok().cloned());
        opened.map(drop)
    }

    pub fn configure(&self, id: PartitionId, config: Arc<TopicConfig>) {
        if let Ok(replica) = self.replica(id) {
            replica.configure(config);
        }
    }

    /// Returns once nothing more will touch the partition's files.
    pub async fn forget(&self, id: PartitionId) {
        let replica = self.replicas.borrow_mut().remove(&id);
        if let Some(replica) = replica.flatten() {
            replica.quiesce().await;
        }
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
