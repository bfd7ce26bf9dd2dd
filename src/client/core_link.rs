//! A core's connection to another broker, which keeps itself logged in.

use std::io;

use bytes::Bytes;
use tokio::time::Instant;

use super::login::{Dialogue, LoginFault, log_in};
use crate::config::ClientSecurity;
use crate::metadata::Endpoint;
use crate::net::{self, Account, Inbox, Stream};

pub(crate) struct CoreLink {
    stream: Stream,
    inbox: Inbox,
    account: Account,
    security: &'static ClientSecurity,
    log_in_at: Option<Instant>,
}

impl From<LoginFault> for io::Error {
    fn from(fault: LoginFault) -> Self {
        Self::other(fault)
    }
}

impl CoreLink {
    /// `receive_buffer_bytes` of `None` leaves the size to the kernel.
    pub async fn open(
        Endpoint { host, port, .. }: &Endpoint,
        security: &'static ClientSecurity,
        receive_buffer_bytes: Option<usize>,
        reply_bytes_max: usize,
    ) -> io::Result<Self> {
        let stream =
            net::connect(host, *port, receive_buffer_bytes, security.tls.as_deref()).await?;
        let (account, log_in_at) =
            (Account::unlimited(), security.login.as_ref().map(|_| Instant::now()));
        Ok(Self {
            stream,
            inbox: Inbox::new(reply_bytes_max, &account),
            account,
            security,
            log_in_at,
        })
    }

    /// Sends a request after logging in, if that is due. Replies to earlier ones may then be lost.
    pub async fn begin(&mut self, frame: &[u8]) -> io::Result<()> {
        if let (Some(due), Some(login)) = (self.log_in_at, &self.security.login)
            && due <= Instant::now()
        {
            let exchange = async |request: Vec<u8>| {
                self.send(&request).await?;
                loop {
                    let reply = self.receive().await?;
                    if Dialogue::is_reply(&reply) {
                        return io::Result::Ok(reply);
                    }
                }
            };
            self.log_in_at = Box::pin(log_in(login, "ringroad", exchange)).await?;
        }
        self.send(frame).await
    }

    /// Takes a frame with its length.
    pub async fn send(&self, frame: &[u8]) -> io::Result<()> {
        self.stream.send(frame, &[], &self.account).await
    }

    /// The next frame, without its length. If it is cancelled, the next call carries on.
    pub async fn receive(&mut self) -> io::Result<Bytes> {
        loop {
            if let Some(frame) = self.inbox.take_frame().map_err(io::Error::other)? {
                return Ok(frame);
            }
            if self.inbox.receive(&self.stream).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}
