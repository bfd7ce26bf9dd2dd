//! A node from start to stop. The calling thread becomes the control thread: it runs the metadata
//! quorum, accepts connections and hands them to the cores, and never touches a record.

mod connection;
mod cores;
mod error;
mod folders;
mod listen;
mod reconcile;

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::signal::unix::{SignalKind, signal};

pub use error::ServeError;
pub use folders::lock as lock_data_folder;

use crate::cluster::{Cluster, Startup};
use crate::config::NodeConfig;
use crate::io::process;
use crate::metadata::Endpoint;
use crate::shard::Mailboxes;
use crate::types::{ClusterId, NodeId};
use folders::DataFolders;
use listen::{Acceptor, Bound};
use reconcile::Reconciler;

/// What a node says of itself once it takes requests.
#[derive(Debug)]
pub struct Ready {
    pub node: NodeId,
    pub cluster: ClusterId,
    /// As advertised.
    pub endpoints: Vec<Endpoint>,
    /// The CPU of each core's thread.
    pub cpus: Vec<usize>,
    pub folders: Vec<PathBuf>,
}

/// Serves until SIGTERM or SIGINT. Its threads outlive the call, so the process should then exit.
pub fn run(config: NodeConfig, announce: impl FnOnce(&Ready)) -> Result<(), ServeError> {
    abort_on_panic();
    process::survive_file_size_limit();
    process::raise_open_file_limit();
    let config = Arc::new(config);
    // The likeliest refusals come first, before anything is written.
    let listeners = config.listeners.iter().map(|listener| listen::bind(listener, &config));
    let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
    let cpus = cores::choose_cpus(config.cores);
    let mailboxes = cores::start(&cpus, &config)?;
    let folders = DataFolders::claim(&config)?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let ready = Ready {
        node: config.node_id,
        cluster: folders.cluster,
        endpoints: listeners.iter().map(|bound| bound.endpoint.clone()).collect(),
        cpus,
        folders: folders.paths.clone(),
    };
    let node = Node { config, mailboxes, folders };
    runtime.map_err(ServeError::Resources)?.block_on(node.serve(listeners, ready, announce))
}

struct Node {
    config: Arc<NodeConfig>,
    mailboxes: Mailboxes,
    folders: DataFolders,
}

impl Node {
    async fn serve(
        self,
        listeners: Vec<Bound>,
        ready: Ready,
        announce: impl FnOnce(&Ready),
    ) -> Result<(), ServeError> {
        let Self { config, mailboxes, mut folders } = self;
        let mut terminate = signal(SignalKind::terminate()).map_err(ServeError::Resources)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(ServeError::Resources)?;
        let cluster = Cluster::start(Startup {
            config: Arc::clone(&config),
            cluster_id: folders.cluster,
            store_dir: folders.store.clone(),
            endpoints: ready.endpoints.clone(),
        })
        .await?;
        let mut reconciler = Reconciler::new(&config, &cluster, &mailboxes, &folders.paths);
        reconciler.start(std::mem::take(&mut folders.found)).await?;

        let acceptor = Acceptor::new(&config, &cluster, folders.cluster, &mailboxes);
        let accepting: Result<Vec<_>, _> =
            listeners.into_iter().map(|l| acceptor.spawn(l)).collect();
        let accepting = accepting.map_err(ServeError::Resources)?;
        announce(&ready);

        let stop = async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        };
        reconciler.follow(stop).await;
        tracing::info!("stopping: flushing the logs");
        accepting.iter().for_each(|task| task.abort());
        cluster.shutdown().await;
        let closing =
            mailboxes.cores().map(|core| mailboxes.call(core, async |shard| shard.close().await));
        let failures: Vec<_> = join_all(closing).await.into_iter().flatten().collect();
        failures.iter().for_each(|error| tracing::error!("{error}"));
        if failures.is_empty() { Ok(()) } else { Err(ServeError::Unflushed(failures.len())) }
    }
}

/// A core that unwound would leave its partitions unserved in a process that looks alive.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
