//! What the replicas of one core share: the metadata that they act on, a clock, and their ways out.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::{Notify, mpsc};

use super::mailbox::Post;
use super::open_files::OpenFiles;
use super::transactions::Errands;
use super::{Notice, Replica, View};
use crate::config::NodeConfig;
use crate::metadata::Report;
use crate::partition::Uptime;
use crate::types::{NodeId, PartitionId};

/// How late a deadline, or a follower that has fallen behind, may be noticed.
const TICK: Duration = Duration::from_millis(100);

/// Why a replica cannot take writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trouble {
    /// It lacks space or descriptors, which may pass.
    Shortage,
    Failure,
}

pub(super) struct Core {
    pub post: Arc<Post>,
    pub config: Arc<NodeConfig>,
    /// A step ahead of the shard's view, so that a request never finds its replica unprepared.
    pub view: RefCell<Rc<View>>,
    /// Takes each replica that begins to follow, with its leader.
    pub followers: mpsc::UnboundedSender<(NodeId, Weak<Replica>)>,
    /// Signalled when a view brings other settings for the node.
    pub live_changed: Notify,
    pub errands: Errands,
    pub files: OpenFiles,
    /// The replicas that wait for something with a deadline. Idle ones cost nothing.
    ticking: RefCell<Vec<Weak<Replica>>>,
    troubles: RefCell<HashMap<PartitionId, Trouble>>,
    tick_wanted: Notify,
}

impl Core {
    pub fn new(
        post: Post,
        config: Arc<NodeConfig>,
        followers: mpsc::UnboundedSender<(NodeId, Weak<Replica>)>,
    ) -> Self {
        Self {
            files: OpenFiles::new(post.mailboxes.cores().len()),
            post: Arc::new(post),
            config,
            view: RefCell::default(),
            live_changed: Notify::new(),
            followers,
            errands: Errands::default(),
            ticking: RefCell::default(),
            troubles: RefCell::default(),
            tick_wanted: Notify::new(),
        }
    }

    pub fn view(&self) -> Rc<View> {
        Rc::clone(&self.view.borrow())
    }

    pub fn uptime(&self) -> Uptime {
        // One base for all cores, since a replica that moves takes its deadlines along.
        static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
        STARTED.elapsed()
    }

    pub fn report(&self, report: Report) {
        let view = self.view.borrow();
        if let Some(epoch) = view.standing {
            view.notify(Notice::Report(epoch, report));
        }
    }

    /// Has [`Replica::tick`] called once, soon.
    pub fn tick_soon(&self, replica: &Rc<Replica>) {
        self.ticking.borrow_mut().push(Rc::downgrade(replica));
        self.tick_wanted.notify_one();
    }

    /// Tells the controller, and again whenever an image shows that it does not know.
    pub fn note_trouble(&self, id: PartitionId, trouble: Trouble) {
        self.troubles.borrow_mut().insert(id, trouble);
        self.report_trouble(id, trouble);
        self.review_troubles();
    }

    pub fn end_trouble(&self, id: PartitionId) {
        self.troubles.borrow_mut().remove(&id);
    }

    pub fn review_troubles(&self) {
        if !self.troubles.borrow().is_empty() {
            self.tick_wanted.notify_one();
        }
    }

    /// Says whether the controller had yet to act.
    fn report_trouble(&self, id: PartitionId, trouble: Trouble) -> bool {
        let (view, node) = (self.view(), self.config.node_id);
        let report = view.image.partition(id).and_then(|it| match trouble {
            Trouble::Shortage => it.can_spare(node).then_some(Report::Stalled { partition: id }),
            Trouble::Failure => {
                (!it.failed.contains(&node)).then_some(Report::LogFailed { partition: id })
            }
        });
        report.map(|report| self.report(report)).is_some()
    }

    pub async fn keep_time(&self) {
        loop {
            self.tick_wanted.notified().await;
            tokio::time::sleep(TICK).await;
            self.ticking.take().iter().filter_map(Weak::upgrade).for_each(|replica| replica.tick());
            for (&id, &trouble) in self.troubles.borrow().iter() {
                if self.report_trouble(id, trouble) {
                    self.tick_wanted.notify_one();
                }
            }
        }
    }
}
