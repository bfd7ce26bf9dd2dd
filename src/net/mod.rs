//! Length-prefixed frames over a core's sockets, plain or with TLS, within one budget of memory.
//! Knows nothing of what they hold.

mod budget;
mod inbox;
mod secured;
mod stream;

#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;

use tokio::net::{TcpSocket, lookup_host};

pub use budget::{Account, BYTES_DEFAULT, Budget, Held};
pub use inbox::{BadLength, Inbox};
pub use stream::{Stream, TURN_BYTES};

use crate::io::Socket;
use crate::tls::ClientContext;

/// `receive_buffer_bytes` of `None` leaves the size to the kernel.
pub async fn connect(
    host: &str,
    port: u16,
    receive_buffer_bytes: Option<usize>,
    tls: Option<&ClientContext>,
) -> io::Result<Stream> {
    // IPv4 first, as a listener chooses for a name that has both.
    let address = lookup_host((host, port)).await?.min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv6() { TcpSocket::new_v6()? } else { TcpSocket::new_v4()? };
    if let Some(bytes) = receive_buffer_bytes {
        socket.set_recv_buffer_size(bytes as u32)?;
    }
    let mut stream = Stream::plain(Socket::new(socket.connect(address).await?.into_std()?)?);
    if let Some(context) = tls {
        Box::pin(stream.connect_tls(context, host)).await?;
    }
    Ok(stream)
}
