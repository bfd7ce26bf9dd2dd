//! A node from start to stop. The calling thread becomes the control thread: it runs the metadata
//! quorum, accepts connections and hands them to the cores, and never touches a record.

mod admission;
mod connection;
mod core_balance;
mod cores;
mod error;
mod folders;
mod listen;
mod probe;
mod reconcile;
mod recovery;
mod relocate;
mod removal;
mod repair;
mod steward;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{join, join_all};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

pub use crate::cluster::void_evidence;
pub use error::ServeError;
pub use folders::lock as lock_data_folder;
pub use recovery::Survivor;

use crate::cluster::{Cluster, Startup};
use crate::config::NodeConfig;
use crate::io::process;
use crate::metadata::Endpoint;
use crate::monitor::{Monitor, Phase};
use crate::shard::Mailboxes;
use crate::types::{ClusterId, FolderId, NodeId};
use folders::DataFolders;
use listen::{Acceptor, Bound};
use reconcile::Reconciler;

/// What a node says of itself once it takes requests.
#[derive(Debug)]
pub struct Ready {
    pub node: NodeId,
    pub cluster: ClusterId,
    /// As advertised, with the controller listener last.
    pub endpoints: Vec<Endpoint>,
    /// The CPU of each core's thread.
    pub cpus: Vec<usize>,
    pub folders: Vec<PathBuf>,
    /// Where metrics and health checks are served.
    pub http: Option<SocketAddr>,
}

/// Serves until SIGTERM or SIGINT. Its threads outlive the call, so the process should then exit.
pub fn run(config: NodeConfig, announce: impl FnOnce(&Ready)) -> Result<(), ServeError> {
    abort_on_panic();
    process::survive_file_size_limit();
    process::raise_open_file_limit();
    process::grow_descriptor_table();
    let config = Arc::new(config);
    // The likeliest refusals come first, before anything is written.
    let listeners = config.listeners.iter().map(|listener| listen::bind(listener, &config));
    let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
    let for_peers =
        config.cluster.listener.as_ref().map(|it| listen::bind(it, &config)).transpose()?;
    let for_http = listen::bind_http(&config)?;
    let is_broker = config.cluster.roles.has_broker();
    let cpus = if is_broker { cores::choose_cpus(config.cores) } else { Vec::new() };
    let mailboxes = is_broker.then(|| cores::start(&cpus, &config)).transpose()?;
    let folders = DataFolders::claim(&config)?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(ServeError::Resources)?;
    let endpoints =
        listeners.iter().chain(&for_peers).map(|bound| bound.endpoint.clone()).collect();
    let (node, paths) = (config.node_id, folders.paths.clone());
    let (monitor, http) =
        (Monitor::default(), for_http.as_ref().and_then(|it| it.local_addr().ok()));
    if let Some(socket) = for_http {
        let serving = monitor.serve(socket, &config, mailboxes.clone(), runtime.handle());
        serving.map_err(ServeError::Resources)?;
    }
    let announce = |cluster| {
        monitor.enter(Phase::Serving);
        announce(&Ready { node, cluster, endpoints, cpus, folders: paths, http });
    };
    let mut node = Node { config, mailboxes, folders, monitor: monitor.clone() };
    let served = runtime.block_on(node.serve(listeners, for_peers, announce));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    served
}

struct Node {
    config: Arc<NodeConfig>,
    /// `None` unless the node is a broker.
    mailboxes: Option<Mailboxes>,
    folders: DataFolders,
    monitor: Monitor,
}

impl Node {
    async fn serve(
        &mut self,
        listeners: Vec<Bound>,
        for_peers: Option<Bound>,
        announce: impl FnOnce(ClusterId),
    ) -> Result<(), ServeError> {
        let mut signalled = pin!(stop_signal().map_err(ServeError::Resources)?);
        let startup = Startup {
            config: Arc::clone(&self.config),
            cluster_id: self.folders.cluster,
            generation: self.folders.generation,
            store_dir: self.folders.store.clone(),
            listener: for_peers
                .map(Bound::into_controller)
                .transpose()
                .map_err(ServeError::Resources)?,
        };
        let cluster = tokio::select! {
            cluster = Cluster::start(startup) => cluster?,
            () = &mut signalled => return Ok(()),
        };
        let monitor = self.monitor.clone();
        let stop = async {
            let why = tokio::select! { () = signalled => Ok(()), error = cluster.rejected() => Err(error.into()) };
            monitor.enter(Phase::Stopping);
            why
        };
        let served = self.serve_in(&cluster, listeners, announce, stop).await;
        cluster.shutdown().await;
        served
    }

    async fn serve_in(
        &mut self,
        cluster: &Cluster,
        listeners: Vec<Bound>,
        announce: impl FnOnce(ClusterId),
        stop: impl Future<Output = Result<(), ServeError>>,
    ) -> Result<(), ServeError> {
        let mut stop = pin!(stop);
        let folders = self.folders.adopt(cluster.id(), self.config.node_id)?;
        let prepare = async {
            cluster.catch_up().await;
            cluster.seed_users().await;
            if self.config.uses_tls() {
                cluster.reload_stores().await;
            }
        };
        tokio::select! { biased; why = &mut stop => return why, () = Box::pin(prepare) => {} }
        self.monitor.watch_cluster(cluster);
        let Some(mailboxes) = self.mailboxes.clone() else {
            announce(cluster.id());
            let why = stop.await;
            cluster.hand_over().await;
            return why;
        };
        let mut reconciler = self.recover(cluster, &mailboxes, folders).await?;

        let endpoints: Vec<_> = listeners.iter().map(|bound| bound.endpoint.clone()).collect();
        let acceptor =
            Acceptor::new(&self.config, cluster, cluster.id(), &mailboxes, reconciler.live());
        self.monitor.watch_connections(&acceptor.admission.open);
        let accepting: Result<Vec<_>, _> =
            listeners.into_iter().map(|l| acceptor.spawn(l)).collect();
        let accepting = accepting.map_err(ServeError::Resources)?;
        let registered = async {
            cluster.register(&endpoints).await?;
            announce(cluster.id());
            tokio::select! {
                error = cluster.stay_registered(&endpoints) => Err::<Infallible, _>(error),
                never = Box::pin(steward::Steward::new(&self.config, cluster).run()) => never,
            }
        };
        let (handed_over, has_handed_over) = oneshot::channel();
        let life = async {
            let why =
                tokio::select! { why = stop => why, Err(error) = registered => Err(error.into()) };
            cluster.hand_over().await;
            let _ = handed_over.send(());
            why
        };
        let (why, ()) = join(life, reconciler.follow(async { drop(has_handed_over.await) })).await;
        accepting.iter().for_each(|task| task.abort());
        why.and(close(cluster, &mailboxes).await)
    }

    /// Opens every log, having first seen whether the last process left them whole.
    async fn recover(
        &mut self,
        cluster: &Cluster,
        mailboxes: &Mailboxes,
        folders: Vec<(FolderId, PathBuf)>,
    ) -> Result<Reconciler, ServeError> {
        let image = Arc::clone(&cluster.images().borrow());
        let holdings = self.folders.holdings(&image, self.config.node_id);
        cluster.take_over_folders(folders, holdings).await?;
        let mut reconciler = Reconciler::new(&self.config, cluster, mailboxes, &self.folders.paths);
        reconciler.start(std::mem::take(&mut self.folders.found), self.folders.generation).await?;
        self.folders.enter(image.generation())?;
        Ok(reconciler)
    }
}

async fn close(cluster: &Cluster, mailboxes: &Mailboxes) -> Result<(), ServeError> {
    tracing::info!("stopping: flushing the logs");
    let closing =
        mailboxes.cores().map(|core| mailboxes.call(core, async |shard| shard.close().await));
    let failures: Vec<_> = join_all(closing).await.into_iter().flatten().collect();
    for error in &failures {
        tracing::error!("{error}");
        cluster.note_write_error();
    }
    cluster.sign_off().await?;
    if failures.is_empty() { Ok(()) } else { Err(ServeError::Unflushed(failures.len())) }
}

/// The signals are caught from this call on, and not only once the future is polled.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
}

/// A core that unwound would leave its partitions unserved in a process that looks alive.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
