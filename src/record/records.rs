//! Walks the records of an uncompressed body, checking every length.

use super::BatchHeader;
use crate::types::{Offset, Timestamp, TimestampType};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record's fields do not match its length")]
pub struct MalformedRecord;

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub(super) headers: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut fields = Fields(self.headers);
        std::iter::from_fn(move || fields.header())
    }
}

/// Ends at the end of the body or after the first malformed record.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    rest: Fields<'a>,
    base_offset: Offset,
    base_timestamp: Timestamp,
    append_time: Option<Timestamp>,
}

impl<'a> Records<'a> {
    pub fn new(header: &BatchHeader, plain_body: &'a [u8]) -> Self {
        let stamped = header.timestamp_type() == TimestampType::LogAppendTime;
        Self {
            rest: Fields(plain_body),
            base_offset: header.base_offset,
            base_timestamp: header.base_timestamp,
            append_time: stamped.then_some(header.max_timestamp),
        }
    }

    #[inline(always)]
    fn parse(&mut self) -> Option<Record<'a>> {
        let mut fields = Fields(self.rest.sized()??);
        let _attributes = fields.byte()?;
        let created = Timestamp(self.base_timestamp.0.wrapping_add(fields.varint(64)?));
        let offset = self.base_offset + fields.varint(32)?;
        let key = fields.sized()?;
        let value = fields.sized()?;
        let header_count = u32::try_from(fields.varint(32)?).ok()?;
        let headers = fields.0;
        for _ in 0..header_count {
            fields.header()?;
        }
        let timestamp = self.append_time.unwrap_or(created);
        fields.0.is_empty().then_some(Record { offset, timestamp, key, value, headers })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, MalformedRecord>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.0.is_empty() {
            return None;
        }
        let record = self.parse();
        if record.is_none() {
            self.rest.0 = &[];
        }
        Some(record.ok_or(MalformedRecord))
    }
}

/// Each read gives `None` if the bytes are malformed.
#[derive(Clone, Debug)]
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    #[inline(always)]
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// A zigzag varint of a `bits`-wide integer. Longer ones would stop Java's consumers.
    #[inline(always)]
    fn varint(&mut self, bits: u32) -> Option<i64> {
        let mut byte = self.byte()?;
        let mut zigzag = u64::from(byte & 0x7f);
        let mut shift = 7;
        while byte >= 0x80 {
            if shift >= bits {
                return None;
            }
            byte = self.byte()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            shift += 7;
        }
        Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// A length and that many bytes; the inner `None` is a null.
    #[inline(always)]
    fn sized(&mut self) -> Option<Option<&'a [u8]>> {
        match self.varint(32)? {
            -1 => Some(None),
            length => self.0.split_off(..usize::try_from(length).ok()?).map(Some),
        }
    }

    #[inline]
    fn header(&mut self) -> Option<(&'a [u8], Option<&'a [u8]>)> {
        Some((self.sized()??, self.sized()?))
    }
}
