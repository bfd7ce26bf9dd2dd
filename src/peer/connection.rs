//! Frames on one socket. Its users set the deadlines, and drop it after any error.

use std::io;

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{PROTOCOL_VERSION, PeerError};
use crate::tls::Transport;

const MAGIC: [u8; 8] = *b"ringroad";
/// Opens a login, which comes before the greeting.
pub(super) const LOGIN_MAGIC: [u8; 8] = *b"ringsasl";
pub(super) const GREETING_BYTES_MAX: usize = 16 << 10;
/// The largest message is a snapshot, at under 200 bytes for each partition.
const MESSAGE_BYTES_MAX: usize = 512 << 20;

pub struct Connection(Box<dyn Transport>);

impl Connection {
    pub fn new(transport: Box<dyn Transport>) -> Self {
        Self(transport)
    }

    /// Sends this side's greeting, and reads the other's.
    pub async fn greet<T: DeserializeOwned>(
        &mut self,
        greeting: &impl Serialize,
    ) -> Result<T, PeerError> {
        self.write(&[&MAGIC[..], &PROTOCOL_VERSION.to_be_bytes(), &frame(greeting)?].concat())
            .await?;
        self.expect(MAGIC).await?;
        match self.0.read_u16().await.map_err(read_error)? {
            PROTOCOL_VERSION => {}
            other => return Err(PeerError::Version(other)),
        }
        self.receive_within(GREETING_BYTES_MAX).await
    }

    pub(super) async fn expect(&mut self, magic: [u8; 8]) -> Result<(), PeerError> {
        match self.0.read_u64().await.map_err(read_error)?.to_be_bytes() {
            theirs if theirs == magic => Ok(()),
            MAGIC | LOGIN_MAGIC => Err(PeerError::OtherProtection),
            _ => Err(PeerError::Stranger),
        }
    }

    pub(super) async fn write(&mut self, bytes: &[u8]) -> Result<(), PeerError> {
        self.0.write_all(bytes).await?;
        Ok(self.0.flush().await?)
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), PeerError> {
        self.write(&frame(message)?).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, PeerError> {
        self.receive_within(MESSAGE_BYTES_MAX).await
    }

    /// Resolves when the peer hangs up, or speaks out of turn.
    pub async fn ended(&mut self) {
        let _ = self.0.read_u8().await;
    }

    /// Whether an idle connection is still of use.
    pub(super) fn is_open(&mut self) -> bool {
        self.ended().now_or_never().is_none()
    }

    pub(super) async fn receive_within<T: DeserializeOwned>(
        &mut self,
        limit: usize,
    ) -> Result<T, PeerError> {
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
