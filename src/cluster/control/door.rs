//! The controller listener. It greets whoever is let in, serves only members of this cluster, and
//! answers a fault by closing that one connection.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::Controller;
use super::doorkeeper::{Doorkeeper, Visitor};
use super::sessions::Process;
use crate::cluster::protocol::{Pulse, Request, Status};
use crate::config::NodeConfig;
use crate::peer::{Connection, Hello, PeerError, Purpose, Welcome};
use crate::quorum::Leader;
use crate::types::{ClusterId, NodeId, VoterId};

/// A node has about twenty at most.
const CONNECTIONS_MAX: usize = 16_384;
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
/// For a request to arrive whole, counted from the last reply, and for a reply to be taken.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const ASK_TIMEOUT_MAX: Duration = Duration::from_secs(3600);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub(in crate::cluster) struct Door {
    keeper: Doorkeeper,
    welcome: watch::Sender<Welcome>,
    controller: watch::Sender<Option<Arc<Controller>>>,
    last_member_call: watch::Sender<Option<(Instant, NodeId, ClusterId)>>,
}

impl Door {
    pub fn new(config: &Arc<NodeConfig>, voter: VoterId, cluster: Option<ClusterId>) -> Self {
        let welcome = watch::Sender::new(Welcome { cluster, voter, founders: BTreeSet::new() });
        Self {
            keeper: Doorkeeper::new(config),
            welcome,
            controller: Default::default(),
            last_member_call: Default::default(),
        }
    }

    /// Returns this node's own id.
    pub fn show_founders(&self, founders: BTreeSet<VoterId>) -> VoterId {
        self.welcome.send_modify(|welcome| welcome.founders = founders);
        self.welcome.borrow().voter
    }

    /// When a node that has a cluster last connected.
    pub fn last_member_call(&self) -> Option<(Instant, NodeId, ClusterId)> {
        *self.last_member_call.borrow()
    }

    pub fn open(&self, cluster: ClusterId, controller: Arc<Controller>) {
        self.welcome.send_modify(|welcome| welcome.cluster = Some(cluster));
        self.controller.send_replace(Some(controller));
    }

    pub async fn accept_all(self: Arc<Self>, listener: TcpListener) {
        let (mut connections, mut warned) = (JoinSet::new(), None::<Instant>);
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((stream, from)) if connections.len() < CONNECTIONS_MAX => {
                        let door = Arc::clone(&self);
                        connections.spawn(async move { (from, door.serve(stream, from).await) });
                    }
                    Ok(_) => {}
                    Err(_) => sleep(ACCEPT_RETRY_DELAY).await,
                },
                Some(Ok((from, Err(error)))) = connections.join_next() => {
                    warn(from, &error, &mut warned);
                }
            }
        }
    }

    async fn serve(&self, stream: TcpStream, from: SocketAddr) -> Result<(), PeerError> {
        let welcome = self.welcome.borrow().clone();
        let image = self.controller.borrow().as_ref().map(|it| it.image()).unwrap_or_default();
        let greeting = async {
            let (mut connection, visitor) = self.keeper.admit(stream, from.ip(), &image).await?;
            connection.greet::<Hello>(&welcome).await.map(|hello| (connection, visitor, hello))
        };
        let (mut connection, visitor, hello) = timeout(GREETING_TIMEOUT, greeting).await??;
        drop(image);
        if let Some(cluster) = hello.cluster {
            self.last_member_call.send_replace(Some((Instant::now(), hello.node, cluster)));
        }
        welcome.admits(&hello).map_err(|error| match (error, hello.cluster) {
            (PeerError::OtherCluster(_), Some(theirs)) => PeerError::OtherCluster(theirs),
            (error, _) => error,
        })?;
        let mut started = self.controller.subscribe();
        let started = async { started.wait_for(Option::is_some).await.ok()?.clone() };
        let controller = timeout(IDLE_TIMEOUT, started).await?.ok_or(PeerError::Closed)?;
        match hello.purpose {
            Purpose::Raft(_) => serve_raft(&controller, &mut connection, &visitor).await,
            Purpose::Control => serve_control(&controller, &mut connection, &visitor, &hello).await,
        }
    }
}

fn warn(from: SocketAddr, error: &PeerError, warned: &mut Option<Instant>) {
    use PeerError::{Closed, Io, NoCluster, OtherVoter, TimedOut};
    let is_routine = match error {
        Io(error) => error.kind() != std::io::ErrorKind::InvalidData,
        other => matches!(other, Closed | TimedOut | NoCluster | OtherVoter),
    };
    if !is_routine && warned.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
        tracing::warn!("the controller listener refused {from}: {error}");
        *warned = Some(Instant::now());
    }
}

async fn serve_raft(
    controller: &Controller,
    connection: &mut Connection,
    visitor: &Visitor,
) -> Result<(), PeerError> {
    loop {
        let message = timeout(IDLE_TIMEOUT, connection.receive()).await??;
        visitor.check(&controller.image())?;
        let is_led = controller.links.as_ref().is_some_and(|it| it.active().borrow().is_some());
        let leader = if is_led { Leader::Heard } else { Leader::Lost };
        reply(connection, controller.quorum.answer(message, leader)).await?;
    }
}

async fn serve_control(
    controller: &Controller,
    connection: &mut Connection,
    visitor: &Visitor,
    hello: &Hello,
) -> Result<(), PeerError> {
    let mut attendance = None;
    loop {
        let request = timeout(IDLE_TIMEOUT, connection.receive()).await??;
        visitor.check(&controller.image())?;
        match request {
            Request::Heartbeat { pulse, known, hold } => {
                let begin = || Attendance::new(controller, hello, connection.version);
                let attendance = attendance.get_or_insert_with(begin);
                reply(connection, attendance.beat(pulse, known, hold)).await?;
            }
            Request::Follow { version } => {
                reply(connection, controller.news_after(version)).await?
            }
            Request::Ask { ask, within } => {
                let deadline = Instant::now() + within.min(ASK_TIMEOUT_MAX);
                reply(connection, controller.answer(ask, deadline)).await?;
            }
        }
    }
}

/// Gives the work up if the asker hangs up.
async fn reply(
    connection: &mut Connection,
    work: impl Future<Output = impl Serialize>,
) -> Result<(), PeerError> {
    let reply = tokio::select! {
        biased;
        () = connection.ended() => return Err(PeerError::Closed),
        reply = work => reply,
    };
    timeout(IDLE_TIMEOUT, connection.send(&reply)).await?
}

/// Lives as long as a connection that carries heartbeats.
struct Attendance<'a> {
    controller: &'a Controller,
    process: Process,
}

impl<'a> Attendance<'a> {
    fn new(controller: &'a Controller, hello: &Hello, version: u16) -> Self {
        let process = (hello.node, hello.incarnation);
        controller.sessions().connected(process, version, controller.now());
        Self { controller, process }
    }

    async fn beat(&self, pulse: Pulse, known: Option<Status>, hold: Duration) -> Status {
        let Self { controller, process } = *self;
        controller.sessions().beat(process, pulse, controller.now());
        let mut statuses = controller.status.subscribe();
        let known = known.map(|known| Status { is_duplicate: false, ..known });
        let differs = async { drop(statuses.wait_for(|it| Some(it) != known.as_ref()).await) };
        let _ = timeout(hold.min(controller.config.cluster.session_timeout / 4), differs).await;
        let image = controller.image();
        let is_duplicate = controller.sessions().is_duplicate(process, &image, controller.now());
        Status { is_duplicate, ..controller.status.borrow().clone() }
    }
}

impl Drop for Attendance<'_> {
    fn drop(&mut self) {
        self.controller.sessions().disconnected(self.process, self.controller.now());
    }
}
