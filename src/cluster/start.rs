//! From a node's settings and folders to its place in a cluster.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::control::{Controller, Door};
use super::discovery::discover;
use super::links::{Links, OwnSeat};
use super::remote::Remote;
use super::{ClusterError, Route};
use crate::config::NodeConfig;
use crate::metadata::{Generation, Image};
use crate::peer::{Caller, Hello, Purpose};
use crate::quorum::{Company, Members, Quorum, Seat};
use crate::types::{Address, ClusterId, Incarnation};

pub struct Startup {
    pub config: Arc<NodeConfig>,
    /// What the data folders say, unless they are all new.
    pub cluster_id: Option<ClusterId>,
    /// The latest that the data folders have been used in.
    pub generation: Generation,
    /// Made if it is missing. The caller holds the lock on the data folder around it.
    pub store_dir: PathBuf,
    /// The controller listener and its advertised address, exactly if the settings have one.
    pub listener: Option<(tokio::net::TcpListener, Address)>,
}

pub(super) struct Started {
    pub id: ClusterId,
    pub route: Route,
    pub controller: Option<Arc<Controller>>,
    pub images: watch::Receiver<Arc<Image>>,
}

pub(super) async fn alone(
    startup: Startup,
    tasks: &mut JoinSet<()>,
) -> Result<Started, ClusterError> {
    let Startup { config, cluster_id, store_dir, .. } = startup;
    let mut seat = Seat::open(config.node_id, store_dir).await?;
    let id = cluster_id.or(seat.cluster()).unwrap_or_else(ClusterId::random);
    seat.enrol(id, [(seat.voter(), Address::default())].into()).await?;
    let quorum = Arc::new(Quorum::start(seat, Company::Alone).await?);
    let images = quorum.images();
    let controller = Controller::start(config, quorum, None, tasks);
    let route = Route::Local(Arc::clone(&controller));
    Ok(Started { id, route, controller: Some(controller), images })
}

pub(super) async fn among_peers(
    startup: Startup,
    incarnation: Incarnation,
    tasks: &mut JoinSet<()>,
) -> Result<Started, ClusterError> {
    let Startup { config, mut cluster_id, generation, store_dir, listener } = startup;
    let mut post = None;
    if let Some((listener, advertised)) = listener {
        let seat = Seat::open(config.node_id, store_dir).await?;
        cluster_id = cluster_id.or(seat.cluster());
        let door = Arc::new(Door::new(&config, seat.voter(), cluster_id));
        tasks.spawn(Arc::clone(&door).accept_all(listener));
        post = Some((seat, door, advertised));
    }
    let hello =
        Hello { cluster: None, node: config.node_id, incarnation, purpose: Purpose::Control };
    let mut caller = Caller { hello, security: config.cluster.to_controllers };
    let door = post.as_ref().map(|(_, door, _)| Arc::clone(door));
    let (id, founders) = match cluster_id {
        Some(id) => (id, Members::new()),
        None => discover(&config.cluster.controllers, &caller, door.as_deref()).await,
    };
    caller.hello.cluster = Some(id);

    let mut own = None;
    if let Some((mut seat, _, advertised)) = post {
        seat.enrol(id, founders).await?;
        seat.write_kafka_properties(id).await;
        let quorum = Arc::new(Quorum::start(seat, Company::Peers(caller)).await?);
        own = Some(OwnSeat { quorum, advertised });
    }
    let quorum = own.as_ref().map(|own| Arc::clone(&own.quorum));
    let (publish, images) = watch::channel(Arc::default());
    let links =
        Arc::new(Links::new(caller, config.cluster.clone(), own, images.clone(), generation));
    let controller = quorum.zip(door).map(|(quorum, door)| {
        let controller = Controller::start(config, quorum, Some(Arc::clone(&links)), tasks);
        door.open(id, Arc::clone(&controller));
        controller
    });
    tasks.spawn(Arc::clone(&links).run());
    let remote = Arc::new(Remote::new(links));
    tasks.spawn(Arc::clone(&remote).follow(publish));
    Ok(Started { id, route: Route::Remote(remote), controller, images })
}
