use kafka_protocol::ResponseError::{self, *};

use super::producers::PRODUCERS_MAX;
use super::*;
use crate::log::Derived;
use crate::record::{BatchBuilder, BatchHeader, single_batch};
use crate::types::{Codec, LeaderEpoch, NodeId, Offset, ProducerId, Timestamp};

const NOW: Timestamp = Timestamp(1000);
const LEADER: NodeId = NodeId(1);

struct Partition {
    leadership: Leadership,
    producers: Producers,
    queue: Vec<BatchHeader>,
    template: BatchHeader,
}

#[derive(Debug, PartialEq)]
enum Took {
    New(i64),
    Repeat(i64),
}
use Took::*;

impl Partition {
    fn new() -> Self {
        let empty = BatchBuilder::new().finish(Codec::None.into(), None);
        let mut partition = crate::metadata::Partition::new(vec![LEADER], vec![LEADER], 1);
        partition.leader_epoch = LeaderEpoch(3);
        Self {
            leadership: Leadership::new(LEADER, &partition, Offset(0), Offset(0), Uptime::ZERO),
            producers: Producers::default(),
            queue: Vec::new(),
            template: single_batch(&empty).unwrap().header,
        }
    }

    fn send(
        &mut self,
        id: i64,
        epoch: i16,
        sequence: i32,
        count: i32,
    ) -> Result<Took, ResponseError> {
        let mut header = BatchHeader {
            producer_id: ProducerId(id),
            producer_epoch: epoch,
            base_sequence: sequence,
            last_offset_delta: count - 1,
            ..self.template
        };
        Ok(match self.leadership.place(&mut header, Acks::All, &self.producers, NOW)? {
            Placement::Repeated { base_offset, .. } => Repeat(base_offset.0),
            Placement::New => {
                assert_eq!(header.leader_epoch, LeaderEpoch(3));
                self.queue.push(header);
                New(header.base_offset.0)
            }
        })
    }

    fn write(&mut self, batches: usize) {
        for header in self.queue.drain(..batches) {
            self.producers.observe(&header, NOW);
            self.leadership.written(header.next_offset());
        }
    }
}

#[test]
fn the_last_five_batches_are_known_whether_or_not_they_are_written() {
    for written in 0..=6 {
        let mut partition = Partition::new();
        (0..6).for_each(|n| assert_eq!(partition.send(7, 0, 2 * n, 2), Ok(New(2 * n as i64))));
        partition.write(written);
        (1..6).for_each(|n| assert_eq!(partition.send(7, 0, 2 * n, 2), Ok(Repeat(2 * n as i64))));
        assert_eq!(partition.send(7, 0, 0, 2), Err(OutOfOrderSequenceNumber));
        assert_eq!(partition.send(7, 0, 10, 1), Err(OutOfOrderSequenceNumber));
        assert_eq!(partition.send(7, 0, 13, 1), Err(OutOfOrderSequenceNumber));
        assert_eq!(partition.send(7, 0, 12, 1), Ok(New(12)));
    }
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let mut partition = Partition::new();
    assert_eq!(partition.send(7, 1, 40, 1), Ok(New(0)));
    assert_eq!(partition.send(7, 2, 41, 1), Err(OutOfOrderSequenceNumber));
    assert_eq!(partition.send(7, 2, 0, 1), Ok(New(1)));
    assert_eq!(partition.send(7, 1, 40, 1), Err(InvalidProducerEpoch));
}

#[test]
fn sequences_wrap() {
    let mut partition = Partition::new();
    assert_eq!(partition.send(7, 0, i32::MAX, 1), Ok(New(0)));
    assert_eq!(partition.send(7, 0, 0, 1), Ok(New(1)));
    assert_eq!(partition.send(8, 0, i32::MAX - 1, 4), Ok(New(2)));
    assert_eq!(partition.send(8, 0, 2, 1), Ok(New(6)));
}

#[test]
fn a_batch_whose_write_failed_is_not_taken_for_a_repeat() {
    let mut partition = Partition::new();
    partition.send(7, 0, 0, 1).unwrap();
    partition.send(7, 0, 1, 1).unwrap();
    partition.write(1);
    partition.leadership.abandon_unwritten(Offset(1));
    assert_eq!(partition.send(7, 0, 2, 1), Err(OutOfOrderSequenceNumber));
    assert_eq!(partition.send(7, 0, 1, 1), Ok(New(1)));
    assert_eq!(partition.send(7, 0, 0, 1), Ok(Repeat(0)));
}

#[test]
fn idle_producers_expire_and_the_quietest_make_room() {
    let mut partition = Partition::new();
    for id in 0..=PRODUCERS_MAX as i64 {
        partition.send(id, 0, 0, 1).unwrap();
        partition.write(1);
    }
    assert_eq!(partition.send(50_000, 0, 0, 1), Ok(Repeat(50_000)));
    assert!(matches!(partition.send(0, 0, 0, 1), Ok(New(_))));
    partition.producers.expire(500, Timestamp(NOW.0 + 499));
    assert_eq!(partition.send(50_000, 0, 0, 1), Ok(Repeat(50_000)));
    partition.producers.expire(500, Timestamp(NOW.0 + 500));
    assert!(matches!(partition.send(50_000, 0, 0, 1), Ok(New(_))));
}
