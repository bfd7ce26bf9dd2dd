//! Frames on one socket. Its users set the deadlines, and drop it after any error.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{PROTOCOL_VERSION, PeerError};

const MAGIC: [u8; 8] = *b"ringroad";
const GREETING_BYTES_MAX: usize = 16 << 10;
/// The largest message is a snapshot, at under 200 bytes for each partition.
const MESSAGE_BYTES_MAX: usize = 512 << 20;

pub struct Connection(TcpStream);

impl Connection {
    /// Sends this side's greeting, and reads the other's.
    pub async fn open<T: DeserializeOwned>(
        stream: TcpStream,
        greeting: &impl Serialize,
    ) -> Result<(Self, T), PeerError> {
        stream.set_nodelay(true)?;
        let mut connection = Self(stream);
        let opening = [&MAGIC[..], &PROTOCOL_VERSION.to_be_bytes(), &frame(greeting)?].concat();
        connection.0.write_all(&opening).await?;
        if connection.0.read_u64().await.map_err(read_error)?.to_be_bytes() != MAGIC {
            return Err(PeerError::Stranger);
        }
        match connection.0.read_u16().await.map_err(read_error)? {
            PROTOCOL_VERSION => {}
            other => return Err(PeerError::Version(other)),
        }
        let theirs = connection.receive_within(GREETING_BYTES_MAX).await?;
        Ok((connection, theirs))
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), PeerError> {
        Ok(self.0.write_all(&frame(message)?).await?)
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, PeerError> {
        self.receive_within(MESSAGE_BYTES_MAX).await
    }

    /// Resolves when the peer hangs up, or speaks out of turn.
    pub async fn ended(&self) {
        let _ = self.0.peek(&mut [0]).await;
    }

    /// Whether an idle connection is still of use.
    pub(super) fn is_open(&self) -> bool {
        self.0.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    async fn receive_within<T: DeserializeOwned>(&mut self, limit: usize) -> Result<T, PeerError> {
        let length = self.0.read_u32().await.map_err(read_error)? as usize;
        if length > limit {
            return Err(PeerError::TooLong(length));
        }
        let mut bytes = Vec::with_capacity(length.min(GREETING_BYTES_MAX));
        if (&mut self.0).take(length as u64).read_to_end(&mut bytes).await? < length {
            return Err(PeerError::Closed);
        }
        Ok(postcard::from_bytes(&bytes)?)
    }
}

fn frame(message: &impl Serialize) -> Result<Vec<u8>, PeerError> {
    let mut frame = postcard::to_extend(message, vec![0; 4])?;
    let length = frame.len() - 4;
    if length > MESSAGE_BYTES_MAX {
        return Err(PeerError::TooLong(length));
    }
    frame[..4].copy_from_slice(&(length as u32).to_be_bytes());
    Ok(frame)
}

fn read_error(error: io::Error) -> PeerError {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => PeerError::Closed,
        _ => PeerError::Io(error),
    }
}
