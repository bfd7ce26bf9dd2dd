//! Connections on tokio, with TLS or without. The cores have their own, in `net`.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::{ANONYMOUS, ClientContext, ServerContext};

/// What is written leaves for certain only once it is flushed.
pub trait Transport: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin {
    /// For its options.
    fn tcp(&self) -> &TcpStream;
}

impl Transport for TcpStream {
    fn tcp(&self) -> &TcpStream {
        self
    }
}

impl Transport for TlsStream<TcpStream> {
    fn tcp(&self) -> &TcpStream {
        self.get_ref().0
    }
}

/// A handshake that either side refuses fails with `InvalidData`.
pub async fn connect(
    host: &str,
    port: u16,
    context: Option<&Arc<ClientContext>>,
) -> io::Result<Box<dyn Transport>> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    let Some(context) = context else { return Ok(Box::new(stream)) };
    let (config, name) = context.towards(host)?;
    let secured = Box::pin(TlsConnector::from(config).connect(name, stream)).await?;
    Ok(Box::new(TlsStream::Client(secured)))
}

/// With the user that the peer's certificate stands for.
pub async fn accept(
    stream: TcpStream,
    context: Option<&Arc<ServerContext>>,
) -> io::Result<(Box<dyn Transport>, io::Result<String>)> {
    stream.set_nodelay(true)?;
    let Some(context) = context else { return Ok((Box::new(stream), Ok(ANONYMOUS.to_owned()))) };
    let secured = Box::pin(TlsAcceptor::from(context.config()).accept(stream)).await?;
    let user = context.user(secured.get_ref().1);
    Ok((Box::new(TlsStream::Server(secured)), user))
}
