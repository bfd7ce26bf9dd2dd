//! Encodes Fetch replies around file ranges. The tests hold it byte for byte to `kafka-protocol`,
//! whose encoder needs the records in memory.

use bytes::BufMut;
use kafka_protocol::messages::FetchResponse;

use super::encoder::Encoder;
use super::{NodeEndpoint, Response, TopicKey, WireError};
use crate::io::FileRange;
use crate::types::{LeaderEpoch, NodeId, Offset};

#[derive(Debug, Default)]
pub struct FetchReply {
    pub error_code: i16,
    pub throttle_ms: i32,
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
        let mut out = Encoder::begin::<FetchResponse>(correlation_id, version);
        out.memory().put_i32(self.throttle_ms);
        if version >= 7 {
            out.memory().put_i16(self.error_code);
            out.memory().put_i32(self.session_id);
        }
        out.topics(&self.partitions, |partition| &partition.topic, Encoder::fetched_partition);
        out.finish(&self.endpoints)
    }
}

impl Encoder {
    fn fetched_partition(&mut self, partition: &FetchedPartition) {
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
        if !self.is_flexible {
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
        if let Some(leader) = partition.current_leader {
            self.leader_field(1, leader);
        }
    }
}
