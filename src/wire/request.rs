//! Reads a request frame, and writes those that one broker sends to another.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};

use super::{LENGTH_BYTES, WireError, decode};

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

/// As [`client_id`], unchecked and for any API. Empty if it cannot be read.
pub fn peek_client_id(frame: &[u8]) -> &[u8] {
    let field = frame.get(8..).and_then(<[u8]>::split_first_chunk);
    let text =
        field.and_then(|(&length, rest)| rest.get(..i16::from_be_bytes(length).try_into().ok()?));
    text.unwrap_or_default()
}

/// A whole frame, with its length.
pub fn encode_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &'static str,
) -> Result<Vec<u8>, WireError> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(StrBytes::from_static_str(client_id)));
    let mut frame = Vec::with_capacity(256);
    frame.resize(LENGTH_BYTES, 0);
    (header.encode(&mut frame, R::header_version(version)))
        .and_then(|()| request.encode(&mut frame, version))
        .map_err(|error| WireError::Unencodable(error.to_string()))?;
    let length = (frame.len() - LENGTH_BYTES) as u32;
    frame[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

/// Decodes the reply to an `R`, without its length.
pub fn decode_response<R: Request>(
    mut frame: Bytes,
    version: i16,
) -> Result<R::Response, WireError> {
    decode::<ResponseHeader>(&mut frame, R::Response::header_version(version))?;
    decode(&mut frame, version)
}
