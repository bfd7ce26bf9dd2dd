//! A connection on a core, whatever protects it.

use std::io;

use crate::io::Socket;

pub struct Stream {
    pub(super) socket: Socket,
}

impl Stream {
    pub fn plain(socket: Socket) -> Self {
        Self { socket }
    }

    /// For its options and its activity. Bytes go through the stream.
    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub async fn send(&self, bytes: &[u8]) -> io::Result<()> {
        self.socket.send(bytes).await
    }
}
