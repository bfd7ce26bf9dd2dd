//! Moves partitions between this node's data folders. The reconciler drives it, so a switch never
//! meets a deletion or a move between cores; only the copying goes on beside those.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fs, io};

use foldhash::{HashMap, HashSet};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use indexmap::IndexMap;
use kafka_protocol::ResponseError;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::removal::{discard, remove_in_background};
use crate::io::blocking;
use crate::log::LogError;
use crate::log::folder::{self, Listing};
use crate::log::relocation::{FutureLog, Reach, leave_behind};
use crate::shard::{Answer, FolderRequest, FutureReplica, Mailboxes, Switched, Throttle, View};
use crate::types::{Offset, PartitionId};

/// Writes wait while the last bytes are copied. The allowance doubles with each pass, from the
/// first of these to the second, so that a busy log gets across too.
const LAST_BYTES: (u64, u64) = (1 << 20, 64 << 20);
const PASS_INTERVAL: Duration = Duration::from_millis(10);
/// For reads that began in the old folder. One that takes longer may fail, and is tried again.
const READER_PATIENCE: Duration = Duration::from_secs(1);

pub struct Relocator {
    mailboxes: Mailboxes,
    folders: Vec<PathBuf>,
    requests: mpsc::UnboundedReceiver<FolderRequest>,
    /// In the order asked. As many copy at once as there are data folders.
    moves: IndexMap<PartitionId, Move>,
    passes: FuturesUnordered<LocalBoxFuture<'static, Pass>>,
    /// Those with a pass under way, though their move may have been cancelled since.
    copying: HashSet<PartitionId>,
    /// For replicas that this node has yet to be given.
    preferred: HashMap<PartitionId, usize>,
    throttle: watch::Sender<Option<Arc<Throttle>>>,
}

struct Move {
    to: usize,
    shown: Arc<FutureReplica>,
    /// `None` during a pass.
    log: Option<FutureLog>,
    last_bytes: u64,
    is_cancelled: Arc<AtomicBool>,
}

pub struct Pass {
    id: PartitionId,
    is_cancelled: Arc<AtomicBool>,
    /// With the bytes that are left.
    outcome: Result<(FutureLog, u64), LogError>,
}

pub enum Event {
    Asked(FolderRequest),
    Copied(Pass),
}

/// A partition that is now in another data folder.
pub struct Moved {
    pub id: PartitionId,
    pub from: usize,
    pub to: usize,
}

impl Relocator {
    /// A connection has one request at a time in the channel.
    pub fn new(
        mailboxes: &Mailboxes,
        folders: &[PathBuf],
    ) -> (Self, mpsc::UnboundedSender<FolderRequest>) {
        let (ask, requests) = mpsc::unbounded_channel();
        let (moves, passes, copying, preferred, throttle) = Default::default();
        let (mailboxes, folders) = (mailboxes.clone(), folders.to_vec());
        (Self { mailboxes, folders, requests, moves, passes, copying, preferred, throttle }, ask)
    }

    /// Begins again the moves that a stop interrupted, given the copies in each data folder.
    pub async fn resume(&mut self, view: &View, futures: Vec<Vec<(PartitionId, PathBuf)>>) {
        let mut useless = Vec::new();
        for (to, futures) in futures.into_iter().enumerate() {
            for (id, path) in futures {
                let is_wanted = view.home_of(id).is_some_and(|home| home.folder != to)
                    && !self.moves.contains_key(&id);
                if !is_wanted || self.begin(view, id, to).await.is_err() {
                    useless.push(path);
                }
            }
        }
        discard(useless).await;
        self.start_passes(view).await;
    }

    pub fn take_preferred(&mut self, id: PartitionId) -> Option<usize> {
        self.preferred.remove(&id)
    }

    /// Call it with each new view.
    pub async fn review(&mut self, view: &View) {
        self.throttle.send_replace(view.throttles.folders.clone());
        self.preferred.retain(|&id, _| view.image.partition(id).is_some());
        let gone = self.moves.keys().copied().filter(|&id| view.home_of(id).is_none());
        self.cancel(view, gone.collect()).await;
        self.start_passes(view).await;
    }

    /// May be cancelled.
    pub async fn next_event(&mut self) -> Event {
        tokio::select! {
            Some(request) = self.requests.recv() => Event::Asked(request),
            Some(pass) = self.passes.next() => Event::Copied(pass),
            else => std::future::pending().await,
        }
    }

    pub async fn handle(
        &mut self,
        event: Event,
        view: &View,
        is_sound: impl Fn(usize) -> bool,
    ) -> Option<Moved> {
        let moved = match event {
            Event::Asked((wanted, answer)) => {
                let differs = |&&(id, to): &&_| {
                    is_sound(to) && self.moves.get(&id).is_some_and(|it: &Move| it.to != to)
                };
                self.cancel(view, wanted.iter().filter(differs).map(|it| it.0).collect()).await;
                let mut answers = Vec::new();
                for (id, to) in wanted {
                    answers.push(match is_sound(to) {
                        true => self.begin(view, id, to).await,
                        false => Err(ResponseError::KafkaStorageError),
                    });
                }
                // The connection may have closed.
                let _ = answer.send(answers);
                None
            }
            Event::Copied(pass) => self.finish_pass(view, pass).await,
        };
        self.start_passes(view).await;
        moved
    }

    async fn begin(&mut self, view: &View, id: PartitionId, to: usize) -> Answer<()> {
        let route = view.by_id(id.topic).ok().filter(|_| view.image.partition(id).is_some());
        let name = &route.ok_or(ResponseError::UnknownTopicOrPartition)?.topic.name;
        let Some(home) = view.home_of(id) else {
            self.preferred.insert(id, to);
            return Err(ResponseError::ReplicaNotAvailable);
        };
        if home.folder == to || self.moves.contains_key(&id) {
            return Ok(());
        }
        let source = folder::path_in(&self.folders[home.folder], name, id.index);
        let folder = folder::future_path_in(&self.folders[to], name, id);
        let path = folder.clone();
        let made = spawn_blocking(move || fs::create_dir(path)).await.expect("a panic aborts");
        if let Some(error) = made.err().filter(|it| it.kind() != io::ErrorKind::AlreadyExists) {
            tracing::error!("cannot make {folder:?}: {error}");
            return Err(ResponseError::KafkaStorageError);
        }
        tracing::info!("{source:?} is moving to {:?}", self.folders[to]);
        let log = Some(FutureLog::new(source, folder.clone()));
        let shown = Arc::new(FutureReplica { folder, size_bytes: 0.into(), end: 0.into() });
        let (last_bytes, is_cancelled) = (LAST_BYTES.0, Arc::default());
        self.moves
            .insert(id, Move { to, shown: Arc::clone(&shown), log, last_bytes, is_cancelled });
        let shown = self.show(view, id, Some(shown)).await;
        if shown.is_err() {
            self.cancel(view, vec![id]).await;
        }
        shown.map(drop)
    }

    pub async fn cancel(&mut self, view: &View, ids: Vec<PartitionId>) {
        let mut copies = Vec::new();
        for id in ids {
            let Some(cancelled) = self.moves.shift_remove(&id) else { continue };
            cancelled.is_cancelled.store(true, Relaxed);
            copies.push(cancelled.shown.folder.clone());
            // A replica that is gone or offline shows nothing.
            let _ = self.show(view, id, None).await;
        }
        if !copies.is_empty() {
            discard(copies).await;
        }
    }

    async fn give_up(&mut self, view: &View, id: PartitionId, error: Option<LogError>) {
        let why = error.map_or("the partition is offline".to_owned(), |error| error.to_string());
        tracing::error!("the move to {:?} is given up: {why}", self.moves[&id].shown.folder);
        self.cancel(view, vec![id]).await;
    }

    async fn show(
        &self,
        view: &View,
        id: PartitionId,
        future: Option<Arc<FutureReplica>>,
    ) -> Answer<Reach> {
        let home = view.home_of(id).ok_or(ResponseError::ReplicaNotAvailable)?;
        self.mailboxes.call(home.core, async move |shard| shard.show_future(id, future)).await
    }

    async fn start_passes(&mut self, view: &View) {
        loop {
            let mut first = self.moves.iter().take(self.folders.len());
            let Some((&id, next)) = first.find(|(id, _)| !self.copying.contains(id)) else {
                return;
            };
            let Ok(reach) = self.show(view, id, Some(Arc::clone(&next.shown))).await else {
                self.give_up(view, id, None).await;
                continue;
            };
            let pass = self.moves[&id].pass(id, reach, self.throttle.subscribe());
            self.passes.push(Box::pin(pass));
            self.copying.insert(id);
        }
    }

    async fn finish_pass(&mut self, view: &View, pass: Pass) -> Option<Moved> {
        let Pass { id, is_cancelled, outcome } = pass;
        self.copying.remove(&id);
        let home = view.home_of(id).filter(|_| !is_cancelled.load(Relaxed))?;
        let going = &mut self.moves[&id];
        let allowed = going.last_bytes;
        going.last_bytes = LAST_BYTES.1.min(2 * allowed);
        let switched = match outcome {
            Ok((log, left)) if left <= allowed => {
                self.mailboxes
                    .call(home.core, async move |it| it.switch_folder(id, log).await)
                    .await
            }
            Ok((log, _)) => {
                self.mailboxes.send(home.core, move |shard| shard.postpone_switch(id));
                Switched::NotNow(log)
            }
            Err(error) => Switched::Failed(Some(error)),
        };
        match switched {
            Switched::NotNow(log) => going.log = Some(log),
            Switched::Failed(error) => self.give_up(view, id, error).await,
            Switched::Done(readers) => {
                let moved = Moved { id, from: home.folder, to: going.to };
                self.moves.shift_remove(&id);
                self.clear_up(view, &moved, readers).await;
                return Some(moved);
            }
        }
        None
    }

    async fn clear_up(&self, view: &View, &Moved { id, from, to }: &Moved, readers: Weak<()>) {
        let read = async {
            while readers.strong_count() > 0 {
                sleep(Duration::from_millis(1)).await;
            }
        };
        let _ = timeout(READER_PATIENCE, read).await;
        let name = &view.by_id(id.topic).expect("it has a home").topic.name;
        let [old, new] = [from, to].map(|at| folder::path_in(&self.folders[at], name, id.index));
        tracing::info!("{old:?} has moved to {new:?}");
        let left = spawn_blocking(move || leave_behind(Some(&old), &new));
        match left.await.expect("a panic aborts") {
            Ok(retired) => remove_in_background(retired.into_iter().collect()),
            Err(error) => tracing::error!("{error}; the next start removes the old copy"),
        }
    }
}

impl Move {
    fn pass(
        &mut self,
        id: PartitionId,
        reach: Reach,
        throttle: watch::Receiver<Option<Arc<Throttle>>>,
    ) -> impl Future<Output = Pass> + use<> {
        let mut log = self.log.take().expect("one pass runs at a time");
        let (shown, stop) = (Arc::clone(&self.shown), Arc::clone(&self.is_cancelled));
        let (path, is_cancelled) = (shown.folder.clone(), Arc::clone(&stop));
        let copy = move || {
            let throttle = || throttle.borrow().clone();
            let left = log.catch_up(reach, &mut |bytes, segment: Option<Offset>| {
                if let Some(base) = segment {
                    shown.size_bytes.fetch_add(bytes, Relaxed);
                    shown.end.fetch_max(base.0, Relaxed);
                }
                throttle().inspect(|it| it.charge(bytes as usize));
                while !stop.load(Relaxed) {
                    let Some(wait) = throttle().and_then(|it| it.wait()) else { return Ok(()) };
                    std::thread::sleep(wait);
                }
                Err(io::Error::other("the move was cancelled"))
            })?;
            shown.size_bytes.store(log.size_bytes(), Relaxed);
            shown.end.store(reach.end.0, Relaxed);
            Ok((log, left))
        };
        async move {
            sleep(PASS_INTERVAL).await;
            let outcome = blocking::run_aside(copy).await;
            let outcome = outcome.unwrap_or_else(|source| Err(LogError::Io { path, source }));
            Pass { id, is_cancelled, outcome }
        }
    }
}

/// Ends the moves that a crash interrupted after their copy had taken over. Blocks.
pub fn settle_arrivals(listings: &mut [Listing]) -> Result<(), LogError> {
    let found = listings.iter().flat_map(|listing| &listing.partitions);
    let arrived: Vec<_> =
        found.filter(|it| it.has_arrived).map(|it| (it.path.clone(), it.topic_id)).collect();
    for (new, topic_id) in arrived {
        let is_replaced = |it: &mut folder::Found| {
            !it.has_arrived && it.topic_id == topic_id && it.path.file_name() == new.file_name()
        };
        let old =
            listings.iter_mut().find_map(|it| it.partitions.extract_if(.., is_replaced).next());
        let retired = leave_behind(old.as_ref().map(|old| old.path.as_path()), &new)?;
        remove_in_background(retired.into_iter().collect());
    }
    Ok(())
}
