//! The HTTP endpoint: `/metrics`, `/health` and `/ready`. `docs/monitoring.md` describes it.
//!
//! It has a thread of its own, and only reads. The cores keep plain counters, and are asked for
//! them in small steps. Sums, consumer lag and the text are all made here.

mod changes;
mod http;
mod lag;
mod ledger;
mod machine;
mod page;
mod scrape;
mod shared;

#[cfg(test)]
mod tests;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use futures_util::future::join_all;
use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;
use tokio::task::{LocalSet, spawn_local};

use crate::cluster::Cluster;
use crate::config::NodeConfig;
use crate::shard::Mailboxes;
use scrape::Scraper;
use shared::Shared;

/// How far the node has got. It only moves down this list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Joining,
    Recovering,
    Registering,
    Serving,
    Stopping,
}

/// The parts of the node, each from when it exists.
#[derive(Clone, Default)]
struct Subject {
    phase: Phase,
    cluster: Option<Cluster>,
    connections: Option<Arc<AtomicUsize>>,
}

/// What the node tells of its progress. Nobody listens unless [`Self::serve`] is called.
#[derive(Clone, Default)]
pub struct Monitor(watch::Sender<Subject>);

impl Monitor {
    /// Starts the thread, which runs until the process ends.
    pub fn serve(
        &self,
        listener: TcpListener,
        config: &Arc<NodeConfig>,
        mailboxes: Option<Mailboxes>,
        control: &Handle,
    ) -> io::Result<()> {
        let (config, control) = (Arc::clone(config), control.clone());
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        let subject = self.0.subscribe();
        let run = move || {
            LocalSet::new().block_on(&runtime, run(listener, config, mailboxes, control, subject));
        };
        std::thread::Builder::new().name("monitor".to_owned()).spawn(run).map(drop)
    }

    pub fn enter(&self, phase: Phase) {
        self.0.send_modify(|it| it.phase = phase);
    }

    /// Call it once the cluster's image is up to date, or old elections would be counted.
    pub fn watch_cluster(&self, cluster: &Cluster) {
        self.0
            .send_modify(|it| (it.phase, it.cluster) = (Phase::Recovering, Some(cluster.clone())));
    }

    /// Call it once the logs are open.
    pub fn watch_connections(&self, open: &Arc<AtomicUsize>) {
        self.0.send_modify(|it| it.connections = Some(Arc::clone(open)));
        self.enter(Phase::Registering);
    }
}

async fn run(
    listener: tokio::net::TcpListener,
    config: Arc<NodeConfig>,
    mailboxes: Option<Mailboxes>,
    control: Handle,
    subject: watch::Receiver<Subject>,
) {
    let (changes, following) = changes::follow(config.node_id, subject.clone());
    spawn_local(following);
    let mut scraper = Scraper::new(config.clone(), mailboxes.clone(), subject.clone(), changes);
    let ping = async move || {
        let cores =
            mailboxes.iter().flat_map(|it| it.cores().map(|core| it.call(core, async |_| ())));
        join_all(cores).await;
        // It refuses only once the node has stopped.
        let _ = control.spawn(async {}).await;
    };
    let routes = http::Routes {
        metrics: Shared::new(async move || page::render(scraper.scrape().await)),
        ping: Shared::new(ping),
        readiness: Box::new(move || subject.borrow().readiness(&config)),
    };
    http::serve(listener, routes).await;
}

impl Subject {
    /// A broker goes on serving while no controller is active, so that leaves it ready.
    fn readiness(&self, config: &NodeConfig) -> Result<(), &'static str> {
        let cluster = match (self.phase, &self.cluster) {
            (Phase::Stopping, _) => return Err("stopping"),
            (Phase::Joining, _) | (_, None) => return Err("waiting for the controllers"),
            (Phase::Recovering, _) => return Err("recovering the logs"),
            (Phase::Registering, _) => return Err("waiting to register"),
            (Phase::Serving, Some(cluster)) => cluster,
        };
        if config.cluster.roles.has_broker() {
            cluster.standing(&cluster.images().borrow()).map(drop).ok_or("fenced")
        } else {
            cluster.control().hears_leader.then_some(()).ok_or("no controller is active")
        }
    }
}
