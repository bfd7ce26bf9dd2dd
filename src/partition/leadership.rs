//! A leader's view of its partition: the offsets that it has handed out, and the watermarks.
//!
//! In offset order: last stable <= high watermark <= written <= assigned. The log keeps the written
//! and flushed ends; the others are here.

use foldhash::HashMap;
use kafka_protocol::ResponseError;

use super::producers::{Producer, Producers};
use crate::record::BatchHeader;
use crate::types::{LeaderEpoch, NodeId, Offset, ProducerId, Timestamp};

#[derive(Debug)]
pub struct Leadership {
    epoch: LeaderEpoch,
    assigned: Offset,
    high_watermark: Offset,
    /// How far each in-sync replica's log is safe, the leader's included.
    in_sync: Vec<(NodeId, Offset)>,
    /// The producers that have batches assigned and not yet written, as they will be afterwards.
    ahead: HashMap<ProducerId, Producer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// The header now carries its offset and epoch, and the batch must be written.
    New,
    /// An earlier copy of the batch lies here, though it may not be written yet.
    Repeated { base_offset: Offset, end: Offset, max_timestamp: Timestamp },
}

impl Leadership {
    /// Leads a log that ends at `end`, and is known committed up to `high_watermark`.
    pub fn new(epoch: LeaderEpoch, isr: &[NodeId], high_watermark: Offset, end: Offset) -> Self {
        let in_sync = isr.iter().map(|&node| (node, high_watermark)).collect();
        Self { epoch, assigned: end, high_watermark, in_sync, ahead: HashMap::default() }
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    /// Readers see only what lies before this.
    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Exclusive. No transaction can be open, since transactional batches are refused.
    pub fn last_stable(&self) -> Offset {
        self.high_watermark
    }

    /// Refuses a request that was made for another epoch. A request may name none.
    pub fn check_epoch(&self, claimed: LeaderEpoch) -> Result<(), ResponseError> {
        match claimed {
            LeaderEpoch::NONE => Ok(()),
            _ if claimed < self.epoch => Err(ResponseError::FencedLeaderEpoch),
            _ if claimed > self.epoch => Err(ResponseError::UnknownLeaderEpoch),
            _ => Ok(()),
        }
    }

    /// Gives a batch the next offsets, unless it repeats one that `written` or the queue holds.
    pub fn place(
        &mut self,
        header: &mut BatchHeader,
        written: &Producers,
        now: Timestamp,
    ) -> Result<Placement, ResponseError> {
        (header.base_offset, header.leader_epoch) = (self.assigned, self.epoch);
        if header.has_producer() {
            let id = header.producer_id;
            let known = self.ahead.get(&id).or_else(|| written.get(id));
            if let Some(repeated) = known.map(|known| known.check(header)).transpose()?.flatten() {
                return Ok(repeated);
            }
            let from_written = || written.get(id).cloned().unwrap_or_else(Producer::new);
            self.ahead.entry(id).or_insert_with(from_written).record(header, now);
        }
        self.assigned = header.next_offset();
        Ok(Placement::New)
    }

    /// The leader's own log now ends at `end`.
    pub fn written(&mut self, end: Offset) {
        self.ahead.retain(|_, producer| producer.end() > end);
    }

    /// Takes back every offset from `end`, the log's, because those batches will not be written.
    pub fn abandon_unwritten(&mut self, end: Offset) {
        self.assigned = end;
        self.ahead.clear();
    }

    /// `node` holds everything before `end` as safely as the topic asks.
    pub fn replica_reached(&mut self, node: NodeId, end: Offset) {
        if let Some((_, reached)) = self.in_sync.iter_mut().find(|(member, _)| *member == node) {
            *reached = end;
        }
        let slowest = self.in_sync.iter().map(|&(_, reached)| reached).min();
        self.high_watermark = self.high_watermark.max(slowest.unwrap_or(Offset::NONE));
    }
}
