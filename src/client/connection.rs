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
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use super::{Address, Error, Fault, check};
use crate::config::ClientSecurity;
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
    stream: TcpStream,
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
        let connecting = TcpStream::connect((address.host.as_str(), address.port));
        let stream = timeout(settings.timeout, connecting)
            .await
            .map_err(|_| failed(Fault::TimedOut(settings.timeout)))?
            .and_then(|stream| stream.set_nodelay(true).map(|()| stream))
            .map_err(|error| failed(error.into()))?;
        let mut connection = Self {
            address: address.clone(),
            settings,
            stream,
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

    /// False for Kafka, which has none of ringroad's own APIs.
    pub fn is_ringroad(&self) -> bool {
        self.version::<wire::own::load::DescribeLoadRequest>().is_ok()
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
        self.until(Instant::now() + self.settings.timeout, Self::poll_write).await
    }

    /// Waits until the broker has handled every request so far, none of which may expect a reply.
    pub async fn catch_up(&mut self) -> Result<(), Error> {
        // A broker answers in order, so any reply shows that.
        self.call(&greeting()).await.map(drop)
    }

    pub(super) fn set_send_buffer(&self, bytes: usize) -> Result<(), Error> {
        let outcome = socket2::SockRef::from(&self.stream).set_send_buffer_size(bytes);
        outcome.map_err(|why| Error::Connect { address: self.address.clone(), fault: why.into() })
    }

    fn queue<R: Request>(&mut self, request: &R, version: i16) -> Result<Ticket<R>, Error> {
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
        let mut frame = self.until(ticket.deadline, Self::poll_frame).await?;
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
        while let Some(chunk) = self.unsent.front_mut() {
            if chunk.is_empty() {
                self.spare.extend(self.unsent.pop_front());
            } else {
                let written = ready!(Pin::new(&mut self.stream).poll_write(cx, chunk))?;
                chunk.advance(written);
            }
        }
        Poll::Ready(Ok(()))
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
