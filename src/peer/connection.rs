//! Frames on one socket. Its users set the deadlines, and drop it after any error.

use std::io;

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{PeerError, VERSIONS};
use crate::tls::Transport;

const MAGIC: [u8; 8] = *b"ringroad";
/// Opens a login, which comes before the greeting.
pub(super) const LOGIN_MAGIC: [u8; 8] = *b"ringsasl";
pub(super) const GREETING_BYTES_MAX: usize = 16 << 10;
/// The largest message is a snapshot, at under 200 bytes for each partition.
const MESSAGE_BYTES_MAX: usize = 512 << 20;

pub struct Connection {
    transport: Box<dyn Transport>,
    /// As agreed in the greeting.
    pub version: u16,
}

impl Connection {
    pub fn new(transport: Box<dyn Transport>) -> Self {
        Self { transport, version: *VERSIONS.start() }
    }

    /// Sends this side's greeting, and reads the other's.
    pub async fn greet<T: DeserializeOwned>(
        &mut self,
        greeting: &impl Serialize,
    ) -> Result<T, PeerError> {
        let own = frame(&(greeting, VERSIONS.end()))?;
        self.write(&[&MAGIC[..], &VERSIONS.start().to_be_bytes(), &own].concat()).await?;
        self.expect(MAGIC).await?;
        let oldest = self.transport.read_u16().await.map_err(read_error)?;
        let bytes = self.receive_bytes(GREETING_BYTES_MAX).await?;
        let (theirs, rest) = postcard::take_from_bytes(&bytes)?;
        // A node that speaks only version 1 names no newest.
        let newest = if rest.is_empty() { oldest } else { postcard::from_bytes(rest)? };
        self.version = newest.min(*VERSIONS.end());
        if self.version < oldest.max(*VERSIONS.start()) {
            return Err(PeerError::Versions(oldest..=newest));
        }
        Ok(theirs)
    }

    pub(super) async fn expect(&mut self, magic: [u8; 8]) -> Result<(), PeerError> {
        match self.transport.read_u64().await.map_err(read_error)?.to_be_bytes() {
            theirs if theirs == magic => Ok(()),
            MAGIC | LOGIN_MAGIC => Err(PeerError::OtherProtection),
            _ => Err(PeerError::Stranger),
        }
    }

    pub(super) async fn write(&mut self, bytes: &[u8]) -> Result<(), PeerError> {
        self.transport.write_all(bytes).await?;
        Ok(self.transport.flush().await?)
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), PeerError> {
        self.write(&frame(message)?).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, PeerError> {
        self.receive_within(MESSAGE_BYTES_MAX).await
    }

    /// Resolves when the peer hangs up, or speaks out of turn.
    pub async fn ended(&mut self) {
        let _ = self.transport.read_u8().await;
    }

    /// Whether an idle connection is still of use.
    pub(super) fn is_open(&mut self) -> bool {
        self.ended().now_or_never().is_none()
    }

    pub(super) async fn receive_within<T: DeserializeOwned>(
        &mut self,
        limit: usize,
    ) -> Result<T, PeerError> {
        Ok(postcard::from_bytes(&self.receive_bytes(limit).await?)?)
    }

    async fn receive_bytes(&mut self, limit: usize) -> Result<Vec<u8>, PeerError> {
        let length = self.transport.read_u32().await.map_err(read_error)? as usize;
        if length > limit {
            return Err(PeerError::TooLong(length));
        }
        let mut bytes = Vec::with_capacity(length.min(GREETING_BYTES_MAX));
        if (&mut self.transport).take(length as u64).read_to_end(&mut bytes).await? < length {
            return Err(PeerError::Closed);
        }
        Ok(bytes)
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
