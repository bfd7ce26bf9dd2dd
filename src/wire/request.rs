//! Reads a request frame.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::{Request, StrBytes};

use super::{WireError, decode};

/// The fields that begin a request of any API and version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preamble {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
}

impl Preamble {
    pub fn peek(frame: &[u8]) -> Result<Self, WireError> {
        let Some(mut bytes) = frame.get(..8) else {
            return Err(WireError::Malformed("the frame is shorter than a header".to_owned()));
        };
        let (api_key, version) = (bytes.get_i16(), bytes.get_i16());
        Ok(Self { api_key, version, correlation_id: bytes.get_i32() })
    }
}

/// Decodes a frame, without its length. Bytes after the request are ignored, as Kafka ignores them.
pub fn decode_request<R: Request>(mut frame: Bytes, version: i16) -> Result<R, WireError> {
    decode::<RequestHeader>(&mut frame, R::header_version(version))?;
    decode(&mut frame, version)
}

/// What the client calls itself in a frame's header. Empty for a null.
pub fn client_id<R: Request>(frame: &Bytes, version: i16) -> Result<StrBytes, WireError> {
    let header = decode::<RequestHeader>(&mut frame.clone(), R::header_version(version))?;
    Ok(header.client_id.unwrap_or_default())
}
