//! Lets a fuzzer reach the decoder of every API in the table.

use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::protocol::Request;

use super::HANDLERS;
use crate::wire::{self, Preamble, Produce};

pub(super) struct Codec {
    decodes: fn(Bytes, i16) -> bool,
    sample: fn(i16) -> Option<Vec<u8>>,
}

impl Codec {
    pub const PRODUCE: Self = Self {
        decodes: |frame, version| Produce::decode(&frame, version).is_ok(),
        ..Self::of::<ProduceRequest>()
    };

    pub const fn of<R: Request + Default>() -> Self {
        Self {
            decodes: |frame, version| wire::decode_request::<R>(frame, version).is_ok(),
            sample: |version| {
                let mut frame = wire::encode_request(&R::default(), version, 0, "").ok()?;
                Some(frame.split_off(wire::LENGTH_BYTES))
            },
        }
    }
}

pub fn decodes(frame: Bytes) -> bool {
    let Ok(Preamble { api_key, version, .. }) = Preamble::peek(&frame) else { return false };
    let handler = HANDLERS.iter().find(|it| it.key == api_key && it.versions.contains(&version));
    handler.is_some_and(|it| (it.codec.decodes)(frame, version))
}

pub fn sample_requests() -> Vec<Vec<u8>> {
    HANDLERS.iter().flat_map(|it| it.versions.clone().filter_map(it.codec.sample)).collect()
}
