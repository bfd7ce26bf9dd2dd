//! What a leader asks of a batch that opens a transaction, and of a marker that ends one.
//!
//! Only the coordinator sends markers, so a transaction that it does not know of would stay open for
//! ever. A batch that opens one therefore takes three steps (KIP-890): [`Leadership::guard`], a
//! question to the coordinator, and [`Leadership::admit`], which refuses it if a marker has come
//! in between.

use foldhash::HashMap;
use kafka_protocol::ResponseError;

use super::producers::{PRODUCERS_MAX, Producer, Transacting};
use super::{Leadership, Producers};
use crate::record::{Author, Ending, Protocol};
use crate::types::{LeaderEpoch, Offset, ProducerId};

/// In one partition. The producers of these are never forgotten.
pub(super) const OPEN_TRANSACTIONS_MAX: usize = PRODUCERS_MAX / 2;
const NEWCOMERS_MAX: usize = 10_000;

/// How a producer stood in a partition before its coordinator was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    /// If so, the coordinator need not be asked.
    pub is_open: bool,
    leader_epoch: LeaderEpoch,
    /// `None` where the marker that would end this transaction fences its epoch. The one that
    /// ends the transaction before may well come in between.
    last_marker: Option<Offset>,
    /// That marker's.
    coordinator_epoch: LeaderEpoch,
}

impl Guard {
    /// A coordinator that has been replaced may not know it, and vouch for a transaction that its
    /// successor has ended here.
    pub fn believes(&self, coordinator_epoch: LeaderEpoch) -> bool {
        self.last_marker.is_none() || coordinator_epoch >= self.coordinator_epoch
    }
}

/// The epoch and the lowest sequence of each unknown producer that is being verified. Its first
/// batch may fail to be, and the second must not then take its place.
#[derive(Debug, Default)]
pub(super) struct Newcomers(HashMap<ProducerId, (i16, i32)>);

impl Newcomers {
    fn note(&mut self, author: Author, sequence: i32) {
        if self.0.len() == NEWCOMERS_MAX {
            self.0.clear();
        }
        let (epoch, lowest) = self.0.entry(author.id).or_insert((author.epoch, sequence));
        if author.epoch > *epoch || (author.epoch == *epoch && sequence < *lowest) {
            (*epoch, *lowest) = (author.epoch, sequence);
        }
    }
}

impl Leadership {
    /// For a transactional batch that begins with `sequence`.
    pub fn guard(
        &mut self,
        author: Author,
        sequence: i32,
        protocol: Protocol,
        written: &Producers,
    ) -> Result<Guard, ResponseError> {
        if self.producer(author.id, written).is_none() {
            self.newcomers.note(author, if protocol == Protocol::Bumping { 0 } else { sequence });
        }
        let guard = self.standing_of(author, written)?;
        Ok(Guard {
            last_marker: guard.last_marker.filter(|_| protocol == Protocol::Verifying),
            ..guard
        })
    }

    /// Whether a transactional batch may be placed, now that its coordinator has agreed.
    pub fn admit(
        &mut self,
        author: Author,
        sequence: i32,
        guard: Guard,
        written: &Producers,
    ) -> Result<(), ResponseError> {
        let now = self.standing_of(author, written)?;
        if now.is_open {
            return Ok(());
        }
        if now.leader_epoch != guard.leader_epoch {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        if guard.last_marker.is_some() && now.last_marker != guard.last_marker {
            return Err(ResponseError::InvalidTxnState);
        }
        if written.open_count() >= OPEN_TRANSACTIONS_MAX {
            return Err(ResponseError::PolicyViolation);
        }
        let overtakes = self.newcomers.0.get(&author.id).is_some_and(|it| sequence > it.1);
        if overtakes && self.producer(author.id, written).is_none() {
            return Err(ResponseError::OutOfOrderSequenceNumber);
        }
        self.newcomers.0.remove(&author.id);
        Ok(())
    }

    /// Whether a marker may be placed. One that comes late must not end the next transaction.
    pub fn admit_marker(&self, ending: Ending, written: &Producers) -> Result<(), ResponseError> {
        let Some(known) = self.producer(ending.author.id, written) else { return Ok(()) };
        let own = known.transacting();
        let is_late = ending.protocol == Protocol::Bumping && own.open_from.is_some();
        if ending.author.epoch < known.epoch || (ending.author.epoch == known.epoch && is_late) {
            Err(ResponseError::InvalidProducerEpoch)
        } else if ending.marker.coordinator_epoch < own.coordinator_epoch {
            Err(ResponseError::TransactionCoordinatorFenced)
        } else {
            Ok(())
        }
    }

    fn standing_of(&self, author: Author, written: &Producers) -> Result<Guard, ResponseError> {
        let known = self.producer(author.id, written);
        let epoch = known.map_or(author.epoch, |it| it.epoch);
        if author.epoch < epoch {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        let own = known.map_or(Transacting::NEVER, Producer::transacting);
        let is_open = own.open_from.is_some() && author.epoch == epoch;
        Ok(Guard {
            is_open,
            leader_epoch: self.epoch,
            last_marker: Some(own.marker),
            coordinator_epoch: own.coordinator_epoch,
        })
    }
}
