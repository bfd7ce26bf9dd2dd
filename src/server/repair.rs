//! Replaces a damaged replica's log with an empty one, which then copies the leader's.
//!
//! That waits until the controller knows that the replica has failed and another one leads, so
//! nobody counts on the old log. It is kept until the new one is in sync.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::sleep;

use super::removal::remove_in_background;
use crate::cluster::Cluster;
use crate::controller::RenewReplicas;
use crate::log::folder::{self, Retirement};
use crate::metadata::Partition;
use crate::shard::{Mailboxes, Shard, View};
use crate::types::{NodeId, PartitionId};

const RETRY_DELAY: Duration = Duration::from_millis(200);

pub struct Repairs {
    node: NodeId,
    /// A replica comes here once each time that it goes offline.
    reported: UnboundedReceiver<PartitionId>,
    damaged: Vec<PartitionId>,
    /// With their old logs, while those are kept. A late report of the failure may come at any time.
    replaced: HashMap<PartitionId, Vec<PathBuf>>,
    renewing: Option<JoinHandle<()>>,
}

impl Repairs {
    pub fn new(node: NodeId) -> (Self, UnboundedSender<PartitionId>) {
        let (report, reported) = unbounded_channel();
        let (damaged, replaced, renewing) = Default::default();
        (Self { node, reported, damaged, replaced, renewing }, report)
    }

    pub fn add(&mut self, id: PartitionId) {
        if !self.damaged.contains(&id) {
            self.damaged.push(id);
        }
    }

    /// Resolves when there may be more to do than the next image would bring. May be cancelled.
    pub async fn due(&mut self) {
        tokio::select! {
            Some(id) = self.reported.recv() => self.add(id),
            () = sleep(RETRY_DELAY), if self.renewing.is_some() => {}
        }
    }

    /// Those whose logs may now be set aside.
    pub fn take_ready(&mut self, view: &View) -> Vec<PartitionId> {
        self.damaged.retain(|&id| view.home_of(id).is_some());
        let is_ready = |id: &mut PartitionId| {
            let partition = view.image.partition(*id).filter(|_| view.standing.is_some());
            partition.is_some_and(|it| it.failed.contains(&self.node) && it.leader.is_some())
        };
        self.damaged.extract_if(.., is_ready).collect()
    }

    /// Says whether the folder's name is now free for a new log.
    pub async fn set_aside(
        &mut self,
        id: PartitionId,
        view: &View,
        mailboxes: &Mailboxes,
        folders: &[PathBuf],
    ) -> bool {
        let (Ok(route), Some(home)) = (view.by_id(id.topic), view.home_of(id)) else {
            return false;
        };
        let topic = &route.topic.name;
        let path = folder::path_in(&folders[home.folder], topic, id.index);
        mailboxes.call(home.core, async move |shard: Rc<Shard>| shard.quiesce(id).await).await;
        let retire = move || folder::retire(&path, Retirement::Stray);
        match spawn_blocking(retire).await.expect("a panic aborts") {
            Ok(kept) => {
                tracing::warn!(
                    "copying {topic}-{} anew; until then it is kept as {kept:?}",
                    id.index
                );
                self.replaced.entry(id).or_default().extend(kept);
                true
            }
            Err(error) => {
                tracing::error!("{error}; the partition is offline until the node restarts");
                false
            }
        }
    }

    /// Tells the controller of the new logs, and removes the old ones that have been made good.
    pub async fn review(&mut self, view: &View, mailboxes: &Mailboxes, cluster: &Cluster) {
        self.renewing.take_if(|task| task.is_finished());
        let (from, mut partitions) = (self.node, Vec::new());
        for (&id, kept) in &mut self.replaced {
            // An election may then have chosen a log that lacks records, even the new one.
            let lacks_source = |it: &Partition| it.leader.is_none_or(|leader| leader == from);
            if !kept.is_empty() && view.image.partition(id).is_some_and(lacks_source) {
                let kept = std::mem::take(kept);
                tracing::warn!(
                    "the leader went before the copy was whole; {kept:?} is left for you"
                );
            }
            match view.home_of(id).zip(view.image.partition(id)) {
                Some((home, it)) if it.failed.contains(&from) => {
                    let is_online = async move |shard: Rc<Shard>| shard.is_online(id);
                    partitions.extend(mailboxes.call(home.core, is_online).await.then_some(id));
                }
                _ if kept.is_empty() => {}
                Some((_, it)) if it.isr.contains(&from) => {
                    tracing::info!("the partition is repaired, so {kept:?} goes");
                    remove_in_background(std::mem::take(kept));
                }
                Some(_) => {}
                None => remove_in_background(std::mem::take(kept)),
            }
        }
        self.replaced.retain(|&id, _| view.home_of(id).is_some());
        if let Some(epoch) = view.standing.filter(|_| !partitions.is_empty()) {
            let (cluster, command) = (cluster.clone(), RenewReplicas { from, epoch, partitions });
            let renew = async move { drop(cluster.submit(command).await) };
            self.renewing.get_or_insert_with(|| tokio::spawn(renew));
        }
    }
}
