//! Binds the listeners, and deals the connections that they accept to the cores in turn.

use std::cell::RefCell;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;

use super::{ServeError, connection};
use crate::api::{Context, Sessions};
use crate::cluster::Cluster;
use crate::config::{HttpListener, Listener, LiveConfig, NodeConfig};
use crate::metadata::Endpoint;
use crate::security::Principal;
use crate::shard::Mailboxes;
use crate::types::{Address, ClusterId, CoreId};

/// After a failed accept, most likely for want of descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct Bound {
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
    Ok(Bound { socket, endpoint: Endpoint { listener: listener.name.clone(), host, port } })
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
    /// Has a permit for every connection that there could be.
    pub connection_slots: Arc<Semaphore>,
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
            connection_slots: Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)),
            session_slots: Arc::new(Semaphore::new(config.fetch_sessions_max)),
        }
    }

    pub fn spawn(&self, bound: Bound) -> io::Result<JoinHandle<()>> {
        let socket = tokio::net::TcpListener::from_std(bound.socket)?;
        Ok(tokio::spawn(self.clone().accept_all(socket, bound.endpoint.listener)))
    }

    async fn accept_all(self, socket: tokio::net::TcpListener, listener: String) {
        let mut refusing = false;
        for core in self.mailboxes.cores().cycle() {
            let accepted =
                socket.accept().await.and_then(|(stream, peer)| Ok((stream.into_std()?, peer)));
            if accepted.is_err() {
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
            let handed =
                accepted.and_then(|(stream, peer)| self.hand_to(core, stream, peer, &listener));
            if let (Err(error), false) = (&handed, refusing) {
                tracing::warn!("{listener} is refusing connections: {error}");
            }
            refusing = handed.is_err();
        }
    }

    fn hand_to(
        &self,
        core: CoreId,
        stream: TcpStream,
        peer: SocketAddr,
        listener: &str,
    ) -> io::Result<()> {
        let open = Semaphore::MAX_PERMITS - self.connection_slots.available_permits();
        let slot = Arc::clone(&self.connection_slots).try_acquire_owned().ok();
        let slot = slot.filter(|_| open < self.live.borrow().connections_max);
        let slot = slot.ok_or_else(|| io::Error::other("max.connections is reached"))?;
        let (Self { config, cluster, cluster_id, session_slots, .. }, listener) =
            (self.clone(), listener.to_owned());
        self.mailboxes.send(core, move |shard| {
            let sessions = RefCell::new(Sessions::new(session_slots));
            let context = Context {
                config,
                cluster,
                cluster_id,
                listener,
                peer,
                principal: RefCell::new(Principal::anonymous()),
                permits: RefCell::default(),
                shard: shard.clone(),
                sessions,
                latest_request: Default::default(),
            };
            tokio::task::spawn_local(async move {
                connection::serve(stream, peer, context).await;
                drop(slot);
            });
        });
        Ok(())
    }
}
