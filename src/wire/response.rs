//! Replies as memory with file ranges between, so that handlers never see a socket.

use bytes::BufMut;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::{LENGTH_BYTES, WireError};
use crate::io::FileRange;

/// Whole reply frames, one or several.
#[derive(Debug, Default)]
pub struct Response {
    pub memory: Vec<u8>,
    /// Each range goes before the byte of `memory` at its index. In order.
    pub files: Vec<(usize, FileRange)>,
}

impl Response {
    pub fn encode<T: Encodable + HeaderVersion>(
        correlation_id: i32,
        body: &T,
        version: i16,
    ) -> Result<Self, WireError> {
        let mut response = Self::begin(correlation_id, T::header_version(version));
        let encoded = body.encode(&mut response.memory, version);
        encoded.map_err(|error| WireError::Unencodable(error.to_string()))?;
        response.finish()
    }

    pub fn append(&mut self, next: Self) {
        if self.memory.is_empty() {
            *self = next;
            return;
        }
        let shift = self.memory.len();
        self.memory.extend_from_slice(&next.memory);
        self.files.extend(next.files.into_iter().map(|(at, range)| (at + shift, range)));
    }

    pub(super) fn begin(correlation_id: i32, header_version: i16) -> Self {
        let mut memory = Vec::with_capacity(256);
        memory.put_bytes(0, LENGTH_BYTES);
        memory.put_i32(correlation_id);
        if header_version >= 1 {
            memory.put_u8(0);
        }
        Self { memory, files: Vec::new() }
    }

    pub(super) fn finish(mut self) -> Result<Self, WireError> {
        let file_bytes: usize = self.files.iter().map(|(_, range)| range.length).sum();
        let length = i32::try_from(self.memory.len() - LENGTH_BYTES + file_bytes)
            .map_err(|_| WireError::Unencodable("it is larger than 2 GiB".to_owned()))?;
        self.memory[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
        Ok(self)
    }
}
