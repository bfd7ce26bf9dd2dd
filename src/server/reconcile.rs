//! Makes the cores and the data folders match the metadata, one image at a time.
//!
//! It alone chooses each partition's core and folder. The cores learn of a new partition only
//! after its log is open, so a topic that can be seen can be written.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

use super::ServeError;
use super::core_balance::{CoreBalancer, Move};
use super::probe::next_failure;
use super::relocate::{Event, Moved, Relocator, settle_arrivals};
use super::removal::{discard, remove_in_background};
use super::repair::Repairs;
use crate::cluster::Cluster;
use crate::config::{Layers, LiveConfig, NodeConfig};
use crate::log::LogError;
use crate::log::folder::{self, Listing, Retirement};
use crate::metadata::{Generation, Image, Topic};
use crate::shard::{Assignment, Home, Mailboxes, Notice, Notices, Opened, Route, Shard, View};
use crate::types::{CoreId, PartitionId};

/// How soon a log that lacked space or descriptors is opened again.
const REOPEN_DELAY: Duration = Duration::from_secs(1);
/// The load of a folder that has failed, so that any other is chosen before it.
const FAILED_LOAD: usize = usize::MAX / 2;

pub struct Reconciler {
    config: Arc<NodeConfig>,
    cluster: Cluster,
    mailboxes: Mailboxes,
    folders: Vec<PathBuf>,
    view: View,
    live: watch::Sender<Arc<LiveConfig>>,
    notices: Notices,
    /// How many partitions each core, and each folder, has.
    core_loads: Vec<usize>,
    folder_loads: Vec<usize>,
    /// The folders in which partitions were found at the start.
    found: HashMap<PartitionId, usize>,
    to_reopen: Vec<PartitionId>,
    /// A replica comes here at most once for each time that it is opened.
    stale: UnboundedReceiver<PartitionId>,
    relocator: Relocator,
    repairs: Repairs,
}

impl Reconciler {
    pub fn new(
        config: &Arc<NodeConfig>,
        cluster: &Cluster,
        mailboxes: &Mailboxes,
        folders: &[PathBuf],
    ) -> Self {
        let told = cluster.clone();
        let (relocator, relocate) = Relocator::new(mailboxes, folders);
        let (repairs, repair) = Repairs::new(config.node_id);
        let (note_stale, stale) = unbounded_channel();
        let notices = Arc::new(move |notice| match notice {
            Notice::Report(epoch, report) => told.report(epoch, report),
            Notice::DiskFault => told.note_write_error(),
            Notice::Damaged(id) => _ = repair.send(id),
            Notice::Stale(id) => _ = note_stale.send(id),
            Notice::Folders(request) => drop(relocate.send(request)),
        });
        Self {
            notices,
            config: Arc::clone(config),
            cluster: cluster.clone(),
            mailboxes: mailboxes.clone(),
            folders: folders.to_vec(),
            view: View::default(),
            live: watch::Sender::default(),
            core_loads: vec![0; mailboxes.cores().len()],
            folder_loads: vec![0; folders.len()],
            found: HashMap::default(),
            to_reopen: Vec::new(),
            stale,
            relocator,
            repairs,
        }
    }

    /// The node settings that can change, for the control thread.
    pub fn live(&self) -> watch::Receiver<Arc<LiveConfig>> {
        self.live.subscribe()
    }

    /// Matches what the data folders hold to the metadata, and recovers every log.
    pub async fn start(
        &mut self,
        mut listings: Vec<Listing>,
        last_used_in: Generation,
    ) -> Result<(), ServeError> {
        settle_arrivals(&mut listings)?;
        let futures = listings.iter_mut().map(|it| std::mem::take(&mut it.futures)).collect();
        let image = Arc::clone(&self.cluster.images().borrow());
        // A recovered quorum may have missed that a partition came here, and left all others.
        let is_complete = image.generation() == last_used_in;
        for (at, listing) in listings.into_iter().enumerate() {
            remove_in_background(listing.deleted);
            for found in listing.partitions {
                let topic = image.topic(found.topic.as_str());
                let partition = topic.and_then(|topic| topic.partition(found.index));
                let is_here = partition.map(|it| it.replicas.contains(&self.config.node_id));
                let topic = match (topic, is_here) {
                    (Some(it), Some(true)) if found.topic_id.is_none_or(|id| id == it.id) => it,
                    (Some(it), Some(false)) if found.topic_id == Some(it.id) && is_complete => {
                        tracing::info!("{:?} has moved to other brokers; deleting it", found.path);
                        discard(vec![found.path]).await;
                        continue;
                    }
                    _ => {
                        let kept = folder::retire(&found.path, Retirement::Stray)?;
                        let (path, kept) = (found.path, kept.unwrap_or_default());
                        tracing::warn!(
                            "{path:?} is not this node's by the metadata; it is kept as {kept:?}"
                        );
                        continue;
                    }
                };
                let id = PartitionId { topic: topic.id, index: found.index };
                if let Some(other) = self.found.insert(id, at) {
                    let other = folder::path_in(&self.folders[other], &found.topic, found.index);
                    return Err(ServeError::PartitionTwice(other, found.path));
                }
                self.folder_loads[at] += 1;
            }
        }
        self.apply(image).await;
        self.relocator.resume(&self.view, futures).await;
        Ok(())
    }

    /// Applies each new image until `stop`. It never stops in the middle of one.
    pub async fn follow(&mut self, stop: impl Future<Output = ()>) {
        let (mut images, mut stop) = (self.cluster.images(), std::pin::pin!(stop));
        let mut probe = Box::pin(next_failure(self.sound_folders()));
        let mut balancer = CoreBalancer::new(&self.mailboxes, self.config.core_balance_interval);
        let mut reopening = interval(REOPEN_DELAY);
        reopening.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let image = Arc::clone(&images.borrow_and_update());
            if image.version() != self.view.image.version() {
                self.apply(image).await;
            }
            self.repair().await;
            tokio::select! {
                biased;
                () = &mut stop => return,
                Ok(()) = images.changed() => {}
                (folder, error) = &mut probe, if !self.config.cluster.is_standalone() => {
                    self.abandon(folder, &error);
                    probe = Box::pin(next_failure(self.sound_folders()));
                }
                () = self.repairs.due() => {}
                event = self.relocator.next_event() => self.relocate(event).await,
                Some(id) = self.stale.recv() => self.reopen_later(id).await,
                _ = reopening.tick(), if !self.to_reopen.is_empty() => {
                    let ids = std::mem::take(&mut self.to_reopen);
                    self.open(&self.view.clone(), ids, Attempt::Repeated).await;
                }
                () = balancer.due() => {
                    for Move { from, to, .. } in balancer.even_out(&mut self.view).await {
                        self.core_loads[from.0] -= 1;
                        self.core_loads[to.0] += 1;
                    }
                }
            }
        }
    }

    async fn apply(&mut self, image: Arc<Image>) {
        let old = self.view.clone();
        // Deletions come first, since a new topic may want the same folder names.
        let deleted = old.routes().filter(|route| image.topic_by_id(route.topic.id).is_none());
        self.delete(deleted, |_| true).await;
        let node = self.config.node_id;
        let same_defaults = old.image.cluster_settings() == image.cluster_settings()
            && old.image.broker_settings(node) == image.broker_settings(node);
        let mut added = Vec::new();
        let routes = image.topics().map(|topic| match old.by_id(topic.id).ok() {
            Some(route) if same_defaults && Arc::ptr_eq(&route.topic, topic) => Arc::clone(route),
            before => Arc::new(self.route(&image, topic, before.map(Arc::as_ref), &mut added)),
        });
        let routes: Vec<_> = routes.collect();
        let standing = self.cluster.standing(&image);
        let live = Arc::new(self.config.live(image.layers(node)));
        let limits = (Arc::clone(&live), old.throttles.renewed(&live));
        self.live.send_replace(live);
        let view =
            View::new(Arc::clone(&image), standing, limits, routes, Arc::clone(&self.notices));
        self.open(&view, added, Attempt::First).await;

        self.mailboxes.publish(&view).await;
        self.view = view;
        // Only now, so that those who are turned away are told of the new leader.
        let is_changed = |route: &&Arc<Route>| {
            image.topic_by_id(route.topic.id).is_some_and(|new| !Arc::ptr_eq(new, &route.topic))
        };
        let has_left = |id| image.partition(id).is_some_and(|it| !it.replicas.contains(&node));
        self.delete(old.routes().filter(is_changed), has_left).await;
        self.relocator.review(&self.view).await;
        self.cluster.reconciled(image.version());
    }

    async fn repair(&mut self) {
        let view = self.view.clone();
        for id in self.repairs.take_ready(&view) {
            self.relocator.cancel(&view, vec![id]).await;
            if self.repairs.set_aside(id, &view, &self.mailboxes, &self.folders).await {
                self.open(&view, vec![id], Attempt::First).await;
            }
        }
        self.repairs.review(&view, &self.mailboxes, &self.cluster).await;
    }

    async fn reopen_later(&mut self, id: PartitionId) {
        let Some(home) = self.view.home_of(id).filter(|_| !self.to_reopen.contains(&id)) else {
            return;
        };
        self.relocator.cancel(&self.view, vec![id]).await;
        self.mailboxes.call(home.core, async move |shard: Rc<Shard>| shard.quiesce(id).await).await;
        self.to_reopen.push(id);
    }

    async fn relocate(&mut self, event: Event) {
        let is_sound = |folder| self.folder_loads[folder] < FAILED_LOAD;
        let moved = self.relocator.handle(event, &self.view, is_sound).await;
        let Some(Moved { id, from, to }) = moved else { return };
        self.folder_loads[from] -= 1;
        self.folder_loads[to] += 1;
        // No core goes by a home's folder, so they can learn of it with the next view.
        self.view = self.view.with_folder(id, to);
    }

    /// For a replica that is new to this node.
    fn choose_folder(&mut self, id: PartitionId) -> usize {
        let preferred = self.relocator.take_preferred(id);
        match preferred.filter(|&at| self.folder_loads[at] < FAILED_LOAD) {
            Some(at) => {
                self.folder_loads[at] += 1;
                at
            }
            None => take_least(&mut self.folder_loads),
        }
    }

    /// Lists the topic's partitions that are new to this node in `added`.
    fn route(
        &mut self,
        image: &Image,
        topic: &Arc<Topic>,
        before: Option<&Route>,
        added: &mut Vec<PartitionId>,
    ) -> Route {
        let config = Arc::new(self.config.topic_config(Layers {
            cluster: image.cluster_settings(),
            broker: image.broker_settings(self.config.node_id),
            topic: &topic.settings,
        }));
        let mut homes = before.map(|route| route.homes.clone()).unwrap_or_default();
        homes.resize(topic.partitions.len(), None);
        for ((index, partition), home) in (0..).zip(&topic.partitions).zip(&mut homes) {
            if !partition.replicas.contains(&self.config.node_id) {
                *home = None;
            } else if home.is_none() {
                let id = PartitionId { topic: topic.id, index };
                let folder = self.found.remove(&id).unwrap_or_else(|| self.choose_folder(id));
                *home = Some(Home { core: CoreId(take_least(&mut self.core_loads)), folder });
                added.push(id);
            }
        }
        Route { topic: Arc::clone(topic), config, homes }
    }

    async fn open(&mut self, view: &View, ids: Vec<PartitionId>, attempt: Attempt) {
        let open = |id: PartitionId| {
            let route = view.by_id(id.topic).ok()?;
            let home = route.homes[id.index as usize]?;
            let folder = folder::path_in(&self.folders[home.folder], &route.topic.name, id.index);
            let assignment =
                Assignment { id, folder: folder.clone(), config: Arc::clone(&route.config) };
            let opened = self.mailboxes.call(home.core, async |shard| shard.open(assignment).await);
            Some((id, folder, opened))
        };
        let opening: Vec<_> = ids.into_iter().filter_map(open).collect();
        let mut was_cut = false;
        for (id, folder, opened) in opening {
            match opened.await {
                Ok(opened) => was_cut |= opened == Opened::Cut,
                Err(error) if error.is_shortage() => {
                    if attempt == Attempt::First {
                        tracing::error!("{error}; the partition is offline until there is room");
                    }
                    self.to_reopen.push(id);
                }
                Err(LogError::Damaged(damage)) => {
                    tracing::error!(
                        "{damage}. The partition is offline and nothing was cut. It is copied anew \
                         if another replica leads. If none can, restore the file, or stop the node \
                         and run `ringroad repair-log {folder:?}`"
                    );
                    self.repairs.add(id);
                }
                Err(error) => tracing::error!("{error}; the partition is offline"),
            }
        }
        if was_cut {
            self.cluster.note_cut_log().await;
        }
    }

    fn sound_folders(&self) -> Vec<(usize, PathBuf)> {
        let folders = self.folders.iter().cloned().enumerate();
        folders.filter(|&(at, _)| self.folder_loads[at] < FAILED_LOAD).collect()
    }

    fn abandon(&mut self, folder: usize, error: &io::Error) {
        let path = &self.folders[folder];
        tracing::error!(
            "{path:?} has failed: {error}; its partitions are offline until the node restarts"
        );
        self.folder_loads[folder] += FAILED_LOAD;
        let partitions = self.view.routes().flat_map(|route| route.partitions());
        for (id, home) in partitions.filter(|(_, home)| home.folder == folder) {
            self.mailboxes.send(home.core, move |shard| shard.abandon(id));
        }
    }

    /// Closes and deletes those partitions of `routes` that `is_doomed`.
    async fn delete<'a>(
        &mut self,
        routes: impl Iterator<Item = &'a Arc<Route>>,
        is_doomed: impl Fn(PartitionId) -> bool,
    ) {
        let (mut closing, mut folders) = (Vec::new(), Vec::new());
        for route in routes {
            for (id, home) in route.partitions().filter(|&(id, _)| is_doomed(id)) {
                let forget = async move |shard: Rc<Shard>| shard.forget(id).await;
                closing.push(self.mailboxes.call(home.core, forget));
                self.core_loads[home.core.0] -= 1;
                self.folder_loads[home.folder] -= 1;
                self.to_reopen.retain(|&other| other != id);
                let data_folder = &self.folders[home.folder];
                folders.push(folder::path_in(data_folder, &route.topic.name, id.index));
            }
        }
        if !folders.is_empty() {
            join_all(closing).await;
            discard(folders).await;
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    First,
    Repeated,
}

/// Adds one to the least of `loads`, and returns its index.
fn take_least(loads: &mut [usize]) -> usize {
    let least = (0..loads.len()).min_by_key(|&at| loads[at]).expect("there is at least one");
    loads[least] += 1;
    least
}
