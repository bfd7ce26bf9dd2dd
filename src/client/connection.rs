//! One connection to one broker, with any number of requests in flight.
//!
//! `send` only queues. Bytes move, in both directions, while the caller awaits `receive`, so a
//! broker that has stopped reading until its replies are taken cannot deadlock us. The caller
//! bounds the requests that it queues; each has the connection's timeout to be answered in.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, RequestHeader, ResponseHeader,
};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes, VersionRange};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use super::login::{Dialogue, Next, Step};
use super::{Address, Error, Fault, check};
use crate::config::ClientSecurity;
use crate::tls::{self, Transport};
use crate::wire::{self, LENGTH_BYTES};

const REPLY_BYTES_MAX: usize = 256 << 20;
const READ_BYTES_MIN: usize = 4 << 10;
/// Requests share a buffer, and so a system call, until it holds this much.
const CHUNK_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// What brokers' logs and quotas call this client.
    pub client_id: &'static str,
    /// The limit on connecting, on each request, and on retrying.
    pub timeout: Duration,
    pub security: &'static ClientSecurity,
}

/// The claim to a request's reply. Tickets are redeemed in the order in which they were issued.
#[derive(Debug)]
pub struct Ticket<R> {
    correlation_id: i32,
    version: i16,
    deadline: Instant,
    request: PhantomData<fn() -> R>,
}

impl<R> Ticket<R> {
    /// For a request that the broker may hold for up to `wait` before it answers.
    pub fn held_for(self, wait: Duration) -> Self {
        Self { deadline: self.deadline + wait, ..self }
    }
}

#[derive(Debug)]
pub struct Connection {
    address: Address,
    settings: Settings,
    stream: Box<dyn Transport>,
    log_in_at: Option<Instant>,
    /// While it is under way, `unsent` waits, and `ahead` has the earlier requests and its own.
    login: Option<Dialogue>,
    ahead: VecDeque<BytesMut>,
    /// Replies that came before a login's.
    early: VecDeque<Bytes>,
    offered: Vec<ApiVersion>,
    last_correlation_id: i32,
    unsent: VecDeque<BytesMut>,
    /// Emptied chunks, kept because fresh memory costs a page fault every 4 KiB.
    spare: Vec<BytesMut>,
    received: BytesMut,
    /// Reused, since putting a timer off costs far less than making one.
    timer: Pin<Box<Sleep>>,
}

impl Connection {
    /// Connects, and learns which versions the broker speaks.
    pub async fn open(address: &Address, settings: Settings) -> Result<Self, Error> {
        let failed = |fault| Error::Connect { address: address.clone(), fault };
        let connecting = tls::connect(&address.host, address.port, settings.security.tls.as_ref());
        let stream = timeout(settings.timeout, connecting)
            .await
            .map_err(|_| failed(Fault::TimedOut(settings.timeout)))?
            .map_err(|error| failed(error.into()))?;
        let mut connection = Self {
            address: address.clone(),
            settings,
            stream,
            log_in_at: None,
            login: None,
            ahead: VecDeque::new(),
            early: VecDeque::new(),
            offered: Vec::new(),
            last_correlation_id: 0,
            unsent: VecDeque::new(),
            spare: Vec::new(),
            received: BytesMut::new(),
            timer: Box::pin(sleep_until(Instant::now())),
        };
        connection.offered = connection.negotiate().await.map_err(|error| match error {
            Error::Connection { fault, .. } => failed(fault),
            other => other,
        })?;
        Ok(connection)
    }

    async fn negotiate(&mut self) -> Result<Vec<ApiVersion>, Error> {
        // Version 3 is the first that names the software. An older broker refuses it in version
        // 0's layout, so the error code is read before the rest is decoded.
        let ticket = self.queue(&greeting(), 3)?;
        let mut body = self.receive_body(&ticket).await?;
        let reply: ApiVersionsResponse =
            if body.starts_with(&ResponseError::UnsupportedVersion.code().to_be_bytes()) {
                let ticket = self.queue(&ApiVersionsRequest::default(), 0)?;
                self.receive(&ticket).await?
            } else {
                wire::decode(&mut body, ticket.version).map_err(|error| self.malformed(error))?
            };
        check(reply.error_code, None)?;
        if self.settings.security.login.is_some() {
            self.log_in_at = Some(Instant::now());
            self.log_in_if_due()?;
            self.flush().await?;
        }
        Ok(reply.api_keys)
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The version that requests of type `R` are sent in: the highest that both ends know.
    pub fn version<R: Request>(&self) -> Result<i16, Error> {
        let offer = self.offered.iter().find(|offer| offer.api_key == R::KEY);
        offer
            .map(|offer| VersionRange { min: offer.min_version, max: offer.max_version })
            .map(|offered| offered.intersect(&R::VERSIONS))
            .filter(|shared| !shared.is_empty())
            .map(|shared| shared.max)
            .ok_or_else(|| Error::Unsupported { address: self.address.clone(), api: name::<R>() })
    }

    /// Queues a request. If it gets no reply (`acks=0`), drop the ticket and `flush`.
    pub fn send<R: Request>(&mut self, request: &R) -> Result<Ticket<R>, Error> {
        self.queue(request, self.version::<R>()?)
    }

    /// Waits for the reply to the oldest request. Safe to cancel, and to call again.
    pub async fn receive<R: Request>(&mut self, ticket: &Ticket<R>) -> Result<R::Response, Error> {
        let mut body = self.receive_body(ticket).await?;
        wire::decode(&mut body, ticket.version).map_err(|error| self.malformed(error))
    }

    /// Sends a request and waits for its reply. No other may be in flight.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, Error> {
        let ticket = self.send(request)?;
        self.receive(&ticket).await
    }

    /// Waits until the kernel has taken everything queued.
    pub async fn flush(&mut self) -> Result<(), Error> {
        self.until(Instant::now() + self.settings.timeout, Self::poll_flush).await
    }

    /// Waits until the broker has handled every request so far, none of which may expect a reply.
    pub async fn catch_up(&mut self) -> Result<(), Error> {
        // A broker answers in order, so any reply shows that.
        self.call(&greeting()).await.map(drop)
    }

    pub(super) fn set_send_buffer(&self, bytes: usize) -> Result<(), Error> {
        let outcome = socket2::SockRef::from(self.stream.tcp()).set_send_buffer_size(bytes);
        outcome.map_err(|why| Error::Connect { address: self.address.clone(), fault: why.into() })
    }

    fn log_in_if_due(&mut self) -> Result<(), Error> {
        let due = self.log_in_at.take_if(|due| *due <= Instant::now());
        let Some(login) = due.and(self.settings.security.login.as_ref()) else { return Ok(()) };
        let first = Dialogue::begin(login, self.settings.client_id);
        let failed = |fault| Error::Connection { address: self.address.clone(), fault };
        let first = first.map_err(|fault| failed(Fault::Login(fault)))?;
        self.ahead.append(&mut self.unsent);
        self.go_on_with(first);
        Ok(())
    }

    fn go_on_with(&mut self, next: Next) {
        match next {
            Next::Send(dialogue, frame) => {
                self.login = Some(dialogue);
                self.ahead.push_back(frame[..].into());
            }
            Next::Done(renewal) => self.log_in_at = renewal,
        }
    }

    fn queue<R: Request>(&mut self, request: &R, version: i16) -> Result<Ticket<R>, Error> {
        self.log_in_if_due()?;
        let correlation_id = self.last_correlation_id.wrapping_add(1) & i32::MAX;
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(correlation_id)
            .with_client_id(Some(StrBytes::from_static_str(self.settings.client_id)));

        let open = self.unsent.pop_back_if(|chunk| chunk.len() < CHUNK_BYTES);
        let mut chunk = open.or_else(|| self.spare.pop()).unwrap_or_default();
        let start = chunk.len();
        chunk.put_u32(0);
        let encoded = header
            .encode(&mut chunk, R::header_version(version))
            .and_then(|()| request.encode(&mut chunk, version))
            .and_then(|()| Ok(i32::try_from(chunk.len() - start - LENGTH_BYTES)?));
        match encoded {
            Ok(length) => chunk[start..][..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes()),
            Err(_) => chunk.truncate(start),
        }
        self.unsent.push_back(chunk);
        encoded.map_err(|why| Error::Encode {
            api: name::<R>(),
            version,
            reason: why.to_string(),
        })?;

        self.last_correlation_id = correlation_id;
        let deadline = Instant::now() + self.settings.timeout;
        Ok(Ticket { correlation_id, version, deadline, request: PhantomData })
    }

    async fn receive_body<R: Request>(&mut self, ticket: &Ticket<R>) -> Result<Bytes, Error> {
        let mut frame = self.until(ticket.deadline, Self::poll_reply).await?;
        let header: ResponseHeader =
            wire::decode(&mut frame, R::Response::header_version(ticket.version))
                .map_err(|error| self.malformed(error))?;
        let (got, wanted) = (header.correlation_id, ticket.correlation_id);
        if got != wanted {
            return Err(self.malformed(format!("it answers request {got} instead of {wanted}")));
        }
        Ok(frame)
    }

    async fn until<T>(
        &mut self,
        deadline: Instant,
        poll: impl Fn(&mut Self, &mut Context<'_>) -> Poll<Result<T, Fault>>,
    ) -> Result<T, Error> {
        self.timer.as_mut().reset(deadline);
        let outcome = poll_fn(|cx| match poll(self, cx) {
            Poll::Pending => {
                ready!(self.timer.as_mut().poll(cx));
                Poll::Ready(Err(Fault::TimedOut(self.settings.timeout)))
            }
            ready => ready,
        });
        outcome.await.map_err(|fault| Error::Connection { address: self.address.clone(), fault })
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        let queue = if self.login.is_some() { &mut self.ahead } else { &mut self.unsent };
        while let Some(chunk) = queue.front_mut() {
            if chunk.is_empty() {
                self.spare.extend(queue.pop_front().filter(|_| self.login.is_none()));
            } else {
                let written = ready!(Pin::new(&mut self.stream).poll_write(cx, chunk))?;
                chunk.advance(written);
            }
        }
        Pin::new(&mut self.stream).poll_flush(cx).map_err(Fault::from)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        while self.login.is_some() {
            let reply = ready!(self.poll_past_login(cx))?;
            self.early.extend(reply);
        }
        self.poll_write(cx)
    }

    fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Fault>> {
        let mut reply = self.early.pop_front();
        loop {
            match reply {
                Some(reply) => return Poll::Ready(Ok(reply)),
                None => reply = ready!(self.poll_past_login(cx))?,
            }
        }
    }

    /// `None` if the next frame was for the login.
    fn poll_past_login(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Fault>> {
        let frame = ready!(self.poll_frame(cx))?;
        let Some(dialogue) = self.login.take_if(|_| Dialogue::is_reply(&frame)) else {
            return Poll::Ready(Ok(Some(frame)));
        };
        self.go_on_with(match dialogue.take(frame)? {
            Step::Ready(next) => next,
            Step::Slow(work) => work()?,
        });
        Poll::Ready(Ok(None))
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Fault>> {
        if let Poll::Ready(Err(fault)) = self.poll_write(cx) {
            return Poll::Ready(Err(fault));
        }
        loop {
            let held = self.received.len();
            let length = self.received.first_chunk().map(|&bytes| u32::from_be_bytes(bytes));
            let length = length.unwrap_or(0) as usize;
            if length > REPLY_BYTES_MAX {
                let reason = format!("{length} bytes long, and the limit is {REPLY_BYTES_MAX}");
                return Poll::Ready(Err(Fault::Malformed(reason)));
            }
            let missing = (LENGTH_BYTES + length).saturating_sub(held);
            if missing == 0 {
                self.received.advance(LENGTH_BYTES);
                return Poll::Ready(Ok(self.received.split_to(length).freeze()));
            }
            // A new frame starts at the front of the buffer, once the last has been dropped.
            if held == 0 {
                let _ = self.received.try_reclaim(self.received.capacity() + 1);
            }
            // Room grows with the bytes that came, not with the length declared.
            self.received.reserve(missing.min(held).max(READ_BYTES_MIN));
            if ready!(pin!(self.stream.read_buf(&mut self.received)).poll(cx))? == 0 {
                return Poll::Ready(Err(Fault::Closed));
            }
        }
    }

    fn malformed(&self, reason: impl ToString) -> Error {
        let fault = Fault::Malformed(reason.to_string());
        Error::Connection { address: self.address.clone(), fault }
    }
}

fn greeting() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(env!("CARGO_PKG_NAME").into())
        .with_client_software_version(env!("CARGO_PKG_VERSION").into())
}

fn name<R: Request>() -> String {
    let own = |()| format!("ringroad's own API {}", R::KEY);
    ApiKey::try_from(R::KEY).map_or_else(own, |key| format!("{key:?}"))
}
