//! A fetcher's connection to its leader.

use std::io;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest, FetchResponse};
use kafka_protocol::protocol::Request;

use crate::client::CoreLink;
use crate::config::NodeConfig;
use crate::metadata::Endpoint;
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
    Wire(#[from] WireError),
    #[error("it has no listener called {0}")]
    NoListener(String),
    #[error("it did not answer within replica.socket.timeout.ms")]
    TimedOut,
    #[error("it refused the fetch with {0}")]
    Refused(ResponseError),
}

pub(super) struct Link {
    link: CoreLink,
    correlation_id: i32,
    /// The id of the fetch that awaits its reply.
    fetch_id: i32,
}

impl Link {
    pub async fn open(endpoint: &Endpoint, config: &NodeConfig) -> io::Result<Self> {
        let buffer_bytes = config.replica_socket_receive_buffer_bytes;
        let link =
            CoreLink::open(endpoint, config.to_brokers, buffer_bytes, REPLY_BYTES_MAX).await?;
        Ok(Self { link, correlation_id: 0, fetch_id: 0 })
    }

    pub async fn send_fetch(&mut self, request: &FetchRequest) -> Result<(), LinkError> {
        let frame = self.encode(request, FETCH_VERSION)?;
        self.link.begin(&frame).await?;
        self.fetch_id = self.correlation_id;
        Ok(())
    }

    /// Makes the leader answer the fetch now.
    pub async fn interrupt(&mut self) -> Result<(), LinkError> {
        if self.correlation_id != self.fetch_id {
            return Ok(());
        }
        let frame = self.encode(&ApiVersionsRequest::default(), 0)?;
        Ok(self.link.send(&frame).await?)
    }

    /// If it is cancelled, the next call carries on.
    pub async fn receive(&mut self) -> Result<FetchResponse, LinkError> {
        loop {
            // Any other is the reply to an interruption.
            let frame = self.link.receive().await?;
            if frame.starts_with(&self.fetch_id.to_be_bytes()) {
                return decode(frame);
            }
        }
    }

    fn encode<R: Request>(&mut self, request: &R, version: i16) -> Result<Vec<u8>, WireError> {
        self.correlation_id = self.correlation_id.wrapping_add(1) & i32::MAX;
        wire::encode_request(request, version, self.correlation_id, "ringroad-follower")
    }
}

fn decode(frame: Bytes) -> Result<FetchResponse, LinkError> {
    let response = wire::decode_response::<FetchRequest>(frame, FETCH_VERSION)?;
    ResponseError::try_from_code(response.error_code)
        .map_or(Ok(response), |it| Err(LinkError::Refused(it)))
}
