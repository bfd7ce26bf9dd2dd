//! Encodes Fetch replies around file ranges. The tests hold it byte for byte to `kafka-protocol`,
//! whose encoder needs the records in memory.

use bytes::BufMut;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};

use super::{NodeEndpoint, Response, WireError};
use crate::io::FileRange;
use crate::types::{LeaderEpoch, NodeId, Offset, TopicId};

const FIRST_FLEXIBLE_VERSION: i16 = 12;

/// A topic as a request named it, which may be no valid name at all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(StrBytes),
    Id(TopicId),
}

#[derive(Debug, Default)]
pub struct FetchReply {
    pub error_code: i16,
    pub session_id: i32,
    /// Neighbours of the same topic are sent under one heading.
    pub partitions: Vec<FetchedPartition>,
    /// Of the leaders that `partitions` name. Only for version 16 and later.
    pub endpoints: Vec<NodeEndpoint>,
}

#[derive(Debug)]
pub struct FetchedPartition {
    pub topic: TopicKey,
    pub index: i32,
    pub error_code: i16,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    pub log_start: Offset,
    /// The epoch at which the fetcher's log departs from ours, and where that epoch ends.
    pub diverging: Option<(LeaderEpoch, Offset)>,
    pub current_leader: Option<(NodeId, LeaderEpoch)>,
    pub preferred_replica: Option<NodeId>,
    /// Producer ids and first offsets. `None` is sent as null.
    pub aborted: Option<Vec<(i64, Offset)>>,
    /// `None` is sent as zero bytes, never as null, which librdkafka cannot parse.
    pub records: Option<FileRange>,
}

impl FetchReply {
    pub fn encode(&self, correlation_id: i32, version: i16) -> Result<Response, WireError> {
        let response = Response::begin(correlation_id, FetchResponse::header_version(version));
        let mut out = Encoder { response, version };
        out.memory().put_i32(0); // throttle time
        if version >= 7 {
            out.memory().put_i16(self.error_code);
            out.memory().put_i32(self.session_id);
        }
        let topics = self.partitions.chunk_by(|a, b| a.topic == b.topic);
        out.length(Some(topics.clone().count()));
        for partitions in topics {
            out.topic(&partitions[0].topic);
            out.length(Some(partitions.len()));
            partitions.iter().for_each(|partition| out.partition(partition));
            out.no_tags();
        }
        out.endpoints(&self.endpoints)?;
        out.response.finish()
    }
}

struct Encoder {
    response: Response,
    version: i16,
}

impl Encoder {
    fn memory(&mut self) -> &mut Vec<u8> {
        &mut self.response.memory
    }

    fn is_flexible(&self) -> bool {
        self.version >= FIRST_FLEXIBLE_VERSION
    }

    fn length(&mut self, length: Option<usize>) {
        if !self.is_flexible() {
            return self.memory().put_i32(length.map_or(-1, |length| length as i32));
        }
        self.varint(length.map_or(0, |length| length + 1));
    }

    fn varint(&mut self, mut rest: usize) {
        while rest >= 0x80 {
            self.memory().put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.memory().put_u8(rest as u8);
    }

    /// The reply's own tagged fields.
    fn endpoints(&mut self, endpoints: &[NodeEndpoint]) -> Result<(), WireError> {
        if endpoints.is_empty() {
            self.no_tags();
            return Ok(());
        }
        let mut field = Self { response: Response::default(), version: self.version };
        field.length(Some(endpoints.len()));
        for endpoint in endpoints {
            let encoded = endpoint.encode(field.memory(), self.version);
            encoded.map_err(|error| WireError::Unencodable(error.to_string()))?;
        }
        self.memory().put_slice(&[1, 0]); // one field: number 0
        self.varint(field.memory().len());
        self.memory().append(field.memory());
        Ok(())
    }

    fn no_tags(&mut self) {
        if self.is_flexible() {
            self.memory().put_u8(0);
        }
    }

    fn topic(&mut self, topic: &TopicKey) {
        match topic {
            TopicKey::Id(id) => self.memory().put_slice(id.0.as_bytes()),
            TopicKey::Name(name) => {
                if self.is_flexible() {
                    self.length(Some(name.len()));
                } else {
                    self.memory().put_i16(name.len() as i16);
                }
                self.memory().put_slice(name.as_bytes());
            }
        }
    }

    fn partition(&mut self, partition: &FetchedPartition) {
        self.memory().put_i32(partition.index);
        self.memory().put_i16(partition.error_code);
        self.memory().put_i64(partition.high_watermark.0);
        self.memory().put_i64(partition.last_stable.0);
        if self.version >= 5 {
            self.memory().put_i64(partition.log_start.0);
        }
        self.length(partition.aborted.as_ref().map(Vec::len));
        for (producer_id, first_offset) in partition.aborted.iter().flatten() {
            self.memory().put_i64(*producer_id);
            self.memory().put_i64(first_offset.0);
            self.no_tags();
        }
        if self.version >= 11 {
            self.memory().put_i32(partition.preferred_replica.map_or(-1, |node| node.0));
        }
        self.length(Some(partition.records.as_ref().map_or(0, |range| range.length)));
        if let Some(range) = &partition.records {
            self.response.files.push((self.response.memory.len(), range.clone()));
        }
        if !self.is_flexible() {
            return;
        }
        let tags =
            u8::from(partition.diverging.is_some()) + u8::from(partition.current_leader.is_some());
        self.memory().put_u8(tags);
        if let Some((epoch, end)) = partition.diverging {
            self.memory().put_slice(&[0, 13]); // field number 0, of 13 bytes
            self.memory().put_i32(epoch.0);
            self.memory().put_i64(end.0);
            self.no_tags();
        }
        if let Some((leader, epoch)) = partition.current_leader {
            self.memory().put_slice(&[1, 9]);
            self.memory().put_i32(leader.0);
            self.memory().put_i32(epoch.0);
            self.no_tags();
        }
    }
}
