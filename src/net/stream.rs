//! A connection on a core, whatever protects it.

use std::io;

use bytes::BytesMut;

use super::Account;
use super::secured::Session;
use crate::io::{FileRange, Socket, ring};
use crate::tls::{ClientContext, ServerContext};

/// A cork joins ranges that are smaller on average into whole packets. Around larger ones it has
/// little to join, and under BBR it doubles the sender's CPU time.
const CORKED_RANGE_BYTES_MAX: usize = 32 << 10;
/// The core's other tasks get a turn after this much is sent.
pub const TURN_BYTES: usize = 2 << 20;

pub struct Stream {
    socket: Socket,
    tls: Option<Box<Session>>,
}

impl Stream {
    pub fn plain(socket: Socket) -> Self {
        Self { socket, tls: None }
    }

    /// Makes the handshake, and returns the user that the client's certificate stands for.
    pub async fn accept_tls(&mut self, context: &ServerContext) -> io::Result<String> {
        let server = rustls::ServerConnection::new(context.config()).map_err(io::Error::other)?;
        let session = self.tls.insert(Session::open(server.into(), &self.socket).await?);
        session.inspect(|state| context.user(state))
    }

    pub(super) async fn connect_tls(
        &mut self,
        context: &ClientContext,
        host: &str,
    ) -> io::Result<()> {
        let (config, name) = context.towards(host)?;
        let client = rustls::ClientConnection::new(config, name).map_err(io::Error::other)?;
        self.tls = Some(Session::open(client.into(), &self.socket).await?);
        Ok(())
    }

    /// Changes whenever the connection makes progress in either direction.
    pub fn activity(&self) -> u64 {
        self.socket.activity()
    }

    pub(super) async fn readable(&self) {
        match &self.tls {
            Some(session) if session.has_unread() => ring::take_turn().await,
            _ => self.socket.readable().await,
        }
    }

    /// As [`Socket::try_receive`].
    pub(super) fn try_receive(
        &self,
        buffer: &mut BytesMut,
        bytes_max: usize,
    ) -> io::Result<Option<usize>> {
        match &self.tls {
            None => self.socket.try_receive(buffer, bytes_max),
            Some(session) => session.try_receive(&self.socket, buffer, bytes_max),
        }
    }

    /// Sends `memory`, with each range before the byte at its index.
    pub async fn send(
        &self,
        memory: &[u8],
        files: &[(usize, FileRange)],
        account: &Account,
    ) -> io::Result<()> {
        let socket = &self.socket;
        if let Some(session) = &self.tls {
            return Box::pin(session.send(socket, memory, files, account)).await;
        }
        let file_bytes: usize = files.iter().map(|(_, range)| range.length).sum();
        let is_corked = file_bytes < files.len() * CORKED_RANGE_BYTES_MAX;
        if is_corked {
            socket.cork()?;
        }
        let (mut sent, mut bytes_since_turn) = (0, 0);
        for (at, range) in files {
            if bytes_since_turn > TURN_BYTES {
                bytes_since_turn = 0;
                ring::take_turn().await;
            }
            socket.send_ahead(&memory[sent..*at]).await?;
            socket.send_file(range).await?;
            (sent, bytes_since_turn) = (*at, bytes_since_turn + range.length);
        }
        socket.send(&memory[sent..]).await?;
        if is_corked {
            socket.uncork()?;
        }
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(session) = &self.tls {
            session.say_goodbye(&self.socket);
        }
    }
}
