//! Writes a batch again with fewer records. Its offsets, sequences and epochs stay as they were.

use super::builder::{put_field, put_varint};
use super::{Batch, BatchHeader, CodecError, Record, codec};
use crate::types::{Codec, Timestamp, TimestampType};

impl BatchHeader {
    /// The whole of this batch once it has lost every record. It keeps no time, which a search by
    /// time would expect to find in a record.
    pub fn emptied(mut self) -> Self {
        (self.body_bytes, self.record_count) = (0, 0);
        self.max_timestamp = Timestamp::NONE;
        self.set_codec(Codec::None);
        self.set_base_timestamp(Timestamp::NONE);
        Self { crc: self.checksum(&[]), ..self }
    }
}

/// The batch of `header` with only `records`, which must be some of its own, in order.
/// `delete_horizon` is the time from which its tombstones may be removed.
pub fn thinned<'a>(
    mut header: BatchHeader,
    records: impl Iterator<Item = Record<'a>>,
    delete_horizon: Option<Timestamp>,
) -> Result<Batch, CodecError> {
    let mut records = records.peekable();
    let Some(first) = records.peek() else {
        return Ok(Batch { header: header.emptied(), body: Default::default() });
    };
    match delete_horizon {
        Some(horizon) => header.set_delete_horizon(horizon),
        None => header.set_base_timestamp(first.timestamp),
    }
    let (mut plain, mut fields) = (Vec::new(), Vec::new());
    let mut greatest = Timestamp::NONE;
    header.record_count = 0;
    for record in records {
        fields.clear();
        fields.push(0);
        put_varint(&mut fields, record.timestamp.0.wrapping_sub(header.base_timestamp.0));
        put_varint(&mut fields, record.offset - header.base_offset);
        put_field(&mut fields, record.key);
        put_field(&mut fields, record.value);
        put_varint(&mut fields, record.headers().count() as i64);
        fields.extend_from_slice(record.headers);
        put_field(&mut plain, Some(&fields));
        greatest = greatest.max(record.timestamp);
        header.record_count += 1;
    }
    if header.timestamp_type() == TimestampType::CreateTime {
        header.max_timestamp = greatest;
    }
    let mut body = Vec::new();
    match header.codec()? {
        Codec::None => body = plain,
        codec => codec::compress(codec.into(), &plain, &mut body),
    }
    header.body_bytes = body.len() as u32;
    let mut batch = Batch { header, body: body.into() };
    batch.reseal();
    Ok(batch)
}
