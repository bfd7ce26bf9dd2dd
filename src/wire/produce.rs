//! Reads Produce requests and writes their replies, through one flat list of partitions.
//!
//! With `kafka-protocol`'s nested messages, this took a tenth of a small request's CPU time. The
//! tests hold both directions to that library.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::{HeaderVersion, StrBytes};
use uuid::Uuid;

use super::encoder::Encoder;
use super::guard::READS_MAX;
use super::{NodeEndpoint, Response, TopicKey, WireError};
use crate::types::{LeaderEpoch, NodeId, Offset, Timestamp, TopicId};

const FIRST_VERSION_WITH_LOG_START: i16 = 5;
const FIRST_VERSION_WITH_EXPLANATIONS: i16 = 8;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;
/// Topics, partitions and tagged fields together. Each has three fields or so.
const ELEMENTS_MAX: usize = READS_MAX / 3;

/// A request, which becomes its own reply as it is filled in.
#[derive(Debug)]
pub struct Produce {
    pub transactional_id: Option<StrBytes>,
    pub acks: i16,
    pub timeout_ms: i32,
    pub partitions: Vec<ProducedPartition>,
}

#[derive(Debug)]
pub struct ProducedPartition {
    pub topic: TopicKey,
    pub index: i32,
    /// Empty for a null.
    pub records: Bytes,
    pub error_code: i16,
    pub base_offset: Offset,
    pub append_time: Timestamp,
    pub log_start: Offset,
    /// Only for version 10 and later.
    pub current_leader: Option<(NodeId, LeaderEpoch)>,
    pub explanation: Option<Box<Explanation>>,
}

/// Why a batch was refused.
#[derive(Debug)]
pub struct Explanation {
    pub message: String,
    /// Each faulty record's place in the batch.
    pub records: Vec<(i32, String)>,
}

impl Produce {
    /// Takes a frame without its length. Bytes after the request are ignored, as Kafka does.
    pub fn decode(frame: &Bytes, version: i16) -> Result<Self, WireError> {
        let mut reader =
            Reader { frame, rest: frame, is_flexible: false, elements_left: ELEMENTS_MAX };
        reader.take(8)?; // the preamble
        // Even a flexible header has the client's id in the old form.
        reader.text()?.map(str::from_utf8).transpose().map_err(malformed)?;
        reader.is_flexible = ProduceRequest::header_version(version) >= 2;
        reader.skip_tags()?;
        let transactional_id = reader.string()?;
        let acks = i16::from_be_bytes(reader.fixed()?);
        let timeout_ms = i32::from_be_bytes(reader.fixed()?);
        let mut partitions = Vec::with_capacity(1);
        for _ in 0..reader.count()? {
            let topic = match version {
                FIRST_VERSION_WITH_TOPIC_IDS.. => {
                    TopicKey::Id(TopicId(Uuid::from_bytes(reader.fixed()?)))
                }
                _ => TopicKey::Name(reader.string()?.ok_or_else(|| malformed("a null topic"))?),
            };
            for _ in 0..reader.count()? {
                let index = i32::from_be_bytes(reader.fixed()?);
                let length = reader.length()?;
                partitions.push(ProducedPartition {
                    topic: topic.clone(),
                    index,
                    records: frame.slice_ref(reader.take(length.unwrap_or(0))?),
                    error_code: 0,
                    base_offset: Offset::NONE,
                    append_time: Timestamp::NONE,
                    log_start: Offset::NONE,
                    current_leader: None,
                    explanation: None,
                });
                reader.skip_tags()?;
            }
            reader.skip_tags()?;
        }
        reader.skip_tags()?;
        Ok(Self { transactional_id, acks, timeout_ms, partitions })
    }
}

/// `endpoints` are those of the leaders that `partitions` name.
pub fn encode_produce_reply(
    correlation_id: i32,
    partitions: &[ProducedPartition],
    endpoints: &[NodeEndpoint],
    throttle_ms: i32,
    version: i16,
) -> Result<Response, WireError> {
    let mut out = Encoder::begin::<ProduceResponse>(correlation_id, version);
    out.topics(partitions, |partition| &partition.topic, write_partition);
    out.memory().put_i32(throttle_ms);
    out.finish(endpoints)
}

fn write_partition(out: &mut Encoder, partition: &ProducedPartition) {
    out.memory().put_i32(partition.index);
    out.memory().put_i16(partition.error_code);
    out.memory().put_i64(partition.base_offset.0);
    out.memory().put_i64(partition.append_time.0);
    if out.version >= FIRST_VERSION_WITH_LOG_START {
        out.memory().put_i64(partition.log_start.0);
    }
    if out.version >= FIRST_VERSION_WITH_EXPLANATIONS {
        let explanation = partition.explanation.as_deref();
        let records = explanation.map_or(&[][..], |it| &it.records);
        out.length(Some(records.len()));
        for (index, message) in records {
            out.memory().put_i32(*index);
            out.string(Some(message));
            out.no_tags();
        }
        out.string(explanation.map(|it| it.message.as_str()));
    }
    match partition.current_leader {
        Some(leader) => {
            out.memory().push(1); // one tagged field
            out.leader_field(0, leader);
        }
        None => out.no_tags(),
    }
}

struct Reader<'a> {
    frame: &'a Bytes,
    rest: &'a [u8],
    is_flexible: bool,
    elements_left: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], WireError> {
        self.rest.split_off(..count).ok_or_else(|| malformed("it ends too soon"))
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        Ok(self.take(N)?.try_into().expect("that many were taken"))
    }

    fn varint(&mut self) -> Result<usize, WireError> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.fixed()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(malformed("a varint has more than five bytes"))
    }

    /// Of an array or of bytes. `None` for a null.
    fn length(&mut self) -> Result<Option<usize>, WireError> {
        match self.is_flexible {
            true => Ok(self.varint()?.checked_sub(1)),
            false => nullable(i32::from_be_bytes(self.fixed()?)),
        }
    }

    fn count(&mut self) -> Result<usize, WireError> {
        let count = self.length()?.ok_or_else(|| malformed("a null array"))?;
        self.spend(count)
    }

    fn spend(&mut self, count: usize) -> Result<usize, WireError> {
        self.elements_left =
            self.elements_left.checked_sub(count).ok_or(WireError::TooManyFields)?;
        Ok(count)
    }

    fn text(&mut self) -> Result<Option<&'a [u8]>, WireError> {
        let length = match self.is_flexible {
            true => self.length()?,
            false => nullable(i16::from_be_bytes(self.fixed()?).into())?,
        };
        length.map(|length| self.take(length)).transpose()
    }

    fn string(&mut self) -> Result<Option<StrBytes>, WireError> {
        let bytes = self.text()?.map(|text| self.frame.slice_ref(text));
        bytes.map(StrBytes::from_utf8).transpose().map_err(malformed)
    }

    fn skip_tags(&mut self) -> Result<(), WireError> {
        let count = if self.is_flexible { self.varint()? } else { 0 };
        for _ in 0..self.spend(count)? {
            let (_number, length) = (self.varint()?, self.varint()?);
            self.take(length)?;
        }
        Ok(())
    }
}

fn nullable(length: i32) -> Result<Option<usize>, WireError> {
    let length = (length != -1).then(|| usize::try_from(length));
    length.transpose().map_err(|_| malformed("a negative length"))
}

#[cold]
fn malformed(why: impl ToString) -> WireError {
    WireError::Malformed(why.to_string())
}
