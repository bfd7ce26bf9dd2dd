//! A fetcher's connection to its leader.

use std::io;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest, FetchResponse};
use kafka_protocol::protocol::Request;

use crate::config::NodeConfig;
use crate::metadata::Endpoint;
use crate::net::{self, BadLength, Inbox, Stream};
use crate::wire::{self, WireError};

/// The first with a follower's broker epoch. Every release serves it.
const FETCH_VERSION: i16 = 15;
/// A reply's first batch comes whole, whatever was asked for.
const REPLY_BYTES_MAX: usize = i32::MAX as usize;

#[derive(Debug, thiserror::Error)]
pub(super) enum LinkError {
    #[error(transparent)]
    Socket(#[from] io::Error),
    #[error(transparent)]
    Length(#[from] BadLength),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("it has no listener called {0}")]
    NoListener(String),
    #[error("it did not answer within replica.socket.timeout.ms")]
    TimedOut,
    #[error("it refused the fetch with {0}")]
    Refused(ResponseError),
}

pub(super) struct Link {
    stream: Stream,
    inbox: Inbox,
    correlation_id: i32,
    /// The id of the fetch that awaits its reply.
    fetch_id: i32,
}

impl Link {
    pub async fn open(endpoint: &Endpoint, config: &NodeConfig) -> io::Result<Self> {
        let buffer_bytes = config.replica_socket_receive_buffer_bytes;
        let stream =
            net::connect(&endpoint.host, endpoint.port, buffer_bytes, config.to_brokers).await?;
        Ok(Self { stream, inbox: Inbox::new(REPLY_BYTES_MAX), correlation_id: 0, fetch_id: 0 })
    }

    pub async fn send_fetch(&mut self, request: &FetchRequest) -> Result<(), LinkError> {
        self.send(request, FETCH_VERSION).await?;
        self.fetch_id = self.correlation_id;
        Ok(())
    }

    /// Makes the leader answer the fetch now.
    pub async fn interrupt(&mut self) -> Result<(), LinkError> {
        if self.correlation_id != self.fetch_id {
            return Ok(());
        }
        self.send(&ApiVersionsRequest::default(), 0).await
    }

    /// If it is cancelled, the next call carries on.
    pub async fn receive(&mut self) -> Result<FetchResponse, LinkError> {
        loop {
            match self.inbox.take_frame()? {
                Some(frame) if frame.starts_with(&self.fetch_id.to_be_bytes()) => {
                    return decode(frame);
                }
                // The reply to an interruption.
                Some(_) => {}
                None if self.inbox.receive(&self.stream).await? == 0 => {
                    return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
                }
                None => {}
            }
        }
    }

    async fn send<R: Request>(&mut self, request: &R, version: i16) -> Result<(), LinkError> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let frame =
            wire::encode_request(request, version, self.correlation_id, "ringroad-follower")?;
        Ok(self.stream.send(&frame).await?)
    }
}

fn decode(frame: Bytes) -> Result<FetchResponse, LinkError> {
    let response = wire::decode_response::<FetchRequest>(frame, FETCH_VERSION)?;
    ResponseError::try_from_code(response.error_code)
        .map_or(Ok(response), |it| Err(LinkError::Refused(it)))
}
