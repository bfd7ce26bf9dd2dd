//! Binds the listeners, and deals the connections that they accept to the cores in turn.

use std::cell::{OnceCell, RefCell};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;

use super::admission::{Admission, Overrides, Ticket};
use super::{ServeError, connection};
use crate::api::{Allowance, Buckets, Context, LoginGate, Sessions};
use crate::cluster::Cluster;
use crate::config::{HttpListener, Listener, LiveConfig, NodeConfig, Protection};
use crate::metadata::Endpoint;
use crate::net::{self, Budget};
use crate::security::Principal;
use crate::shard::Mailboxes;
use crate::types::{Address, ClusterId, CoreId};

/// After a failed accept, most likely for want of descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

thread_local! {
    static BUDGET: OnceCell<Rc<Budget>> = const { OnceCell::new() };
}

pub struct Bound {
    protection: Protection,
    socket: TcpListener,
    pub endpoint: Endpoint,
}

pub fn bind(listener: &Listener, config: &NodeConfig) -> Result<Bound, ServeError> {
    let bound = open((&listener.host, listener.port), config)
        .and_then(|socket| Ok((socket.local_addr()?, socket)));
    let address = format!("{}:{}", listener.host, listener.port);
    let (local, socket) = bound.map_err(|cause| match cause.kind() {
        io::ErrorKind::AddrInUse => {
            ServeError::PortTaken { listener: listener.name.clone(), address }
        }
        _ => ServeError::Listen { address, cause },
    })?;
    let host = match listener.advertised_host.as_str() {
        "" => rustix::system::uname().nodename().to_string_lossy().into_owned(),
        host => host.to_owned(),
    };
    let port = if listener.advertised_port == 0 { local.port() } else { listener.advertised_port };
    if !local.ip().to_canonical().is_loopback() && !listener.protection.authenticates {
        let name = &listener.name;
        tracing::warn!(
            "{name} listens on {local} without authentication: anybody who can reach it is let in"
        );
    }
    Ok(Bound {
        socket,
        protection: listener.protection.clone(),
        endpoint: Endpoint { listener: listener.name.clone(), host, port },
    })
}

/// Several nodes may share a host, so only an address that was asked for must be had.
pub fn bind_http(config: &NodeConfig) -> Result<Option<TcpListener>, ServeError> {
    let Some(HttpListener { address, is_default }) = config.http.clone() else { return Ok(None) };
    match open((&address.host, address.port), config) {
        Ok(socket) => Ok(Some(socket)),
        Err(cause) if is_default => {
            let error = ServeError::Http { address, cause };
            tracing::warn!("{error}. This node goes on without metrics and health checks");
            Ok(None)
        }
        Err(cause) => Err(ServeError::Http { address, cause }),
    }
}

impl Bound {
    /// For the controller listener, which the control thread serves itself.
    pub fn into_controller(self) -> io::Result<(tokio::net::TcpListener, Address)> {
        let Endpoint { host, port, .. } = self.endpoint;
        Ok((tokio::net::TcpListener::from_std(self.socket)?, Address { host, port }))
    }
}

/// Without `SO_REUSEPORT`, under which a second broker would silently share the port.
fn open((host, port): (&str, u16), config: &NodeConfig) -> io::Result<TcpListener> {
    let address: SocketAddr = match host {
        "" if Socket::new(Domain::IPV6, Type::STREAM, None).is_ok() => {
            (Ipv6Addr::UNSPECIFIED, port).into()
        }
        "" => (Ipv4Addr::UNSPECIFIED, port).into(),
        // Like the JVM, prefer IPv4 for a name that has both.
        host => ((host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6))
            .ok_or(io::ErrorKind::AddrNotAvailable)?,
    };
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // Connections inherit these three.
    socket.set_keepalive(true)?;
    config.socket_send_buffer_bytes.map(|bytes| socket.set_send_buffer_size(bytes)).transpose()?;
    config
        .socket_receive_buffer_bytes
        .map(|bytes| socket.set_recv_buffer_size(bytes))
        .transpose()?;
    socket.bind(&address.into())?;
    socket.listen(config.socket_listen_backlog)?;
    Ok(socket.into())
}

#[derive(Clone)]
pub struct Acceptor {
    config: Arc<NodeConfig>,
    cluster: Cluster,
    cluster_id: ClusterId,
    mailboxes: Mailboxes,
    live: watch::Receiver<Arc<LiveConfig>>,
    pub admission: Arc<Admission>,
    buckets: Arc<Buckets>,
    session_slots: Arc<Semaphore>,
}

impl Acceptor {
    pub fn new(
        config: &Arc<NodeConfig>,
        cluster: &Cluster,
        cluster_id: ClusterId,
        mailboxes: &Mailboxes,
        live: watch::Receiver<Arc<LiveConfig>>,
    ) -> Self {
        Self {
            config: Arc::clone(config),
            cluster: cluster.clone(),
            cluster_id,
            mailboxes: mailboxes.clone(),
            live,
            admission: Admission::new(config),
            buckets: Arc::new(Buckets::new(config.quota_burst)),
            session_slots: Arc::new(Semaphore::new(config.fetch_sessions_max)),
        }
    }

    pub fn spawn(&self, bound: Bound) -> io::Result<JoinHandle<()>> {
        let socket = tokio::net::TcpListener::from_std(bound.socket)?;
        let listener = bound.endpoint.listener.into();
        Ok(tokio::spawn(self.clone().accept_all(socket, listener, bound.protection)))
    }

    async fn accept_all(
        self,
        socket: tokio::net::TcpListener,
        listener: Arc<str>,
        protection: Protection,
    ) {
        let (mut overrides, mut warned) = (Overrides::default(), None::<Instant>);
        for core in self.mailboxes.cores().cycle() {
            let admitted = async {
                let accepted = socket.accept().await;
                if accepted.is_err() {
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
                let ((stream, peer), live) = (accepted?, Arc::clone(&self.live.borrow()));
                overrides.follow(&live.connections.by_host).await;
                let ticket =
                    self.admission.admit(&listener, peer.ip(), &live.connections, &overrides);
                io::Result::Ok((ticket.map_err(io::Error::other)?, stream.into_std()?, peer))
            };
            match admitted.await {
                Ok(accepted) => self.hand_to(core, accepted, &listener, &protection),
                Err(error) if warned.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) => {
                    tracing::warn!("{listener} is refusing connections: {error}");
                    warned = Some(Instant::now());
                }
                Err(_) => {}
            }
        }
    }

    fn hand_to(
        &self,
        core: CoreId,
        (ticket, stream, peer): (Ticket, TcpStream, SocketAddr),
        listener: &str,
        protection: &Protection,
    ) {
        let Self { config, cluster, cluster_id, session_slots, buckets, .. } = self.clone();
        let (listener, Protection { tls, logins, .. }) = (listener.to_owned(), protection.clone());
        let cores = self.mailboxes.cores().count();
        let bytes = config.connection_memory_bytes.map_or(net::BYTES_DEFAULT, |it| it / cores);
        self.mailboxes.send(core, move |shard| {
            let account = BUDGET.with(|it| it.get_or_init(|| Budget::new(bytes)).open_account());
            let context = Context {
                config,
                cluster,
                cluster_id,
                listener,
                peer,
                principal: RefCell::new(Principal::anonymous()),
                gate: LoginGate::new(logins),
                permits: RefCell::default(),
                allowance: Allowance::new(buckets),
                shard: shard.clone(),
                sessions: RefCell::new(Sessions::new(session_slots, &account)),
                setbacks: RefCell::default(),
                account,
                latest_request: Default::default(),
            };
            tokio::task::spawn_local(async move {
                connection::serve(stream, tls.as_deref(), context).await;
                drop(ticket);
            });
        });
    }
}
