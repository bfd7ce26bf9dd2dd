//! The offset at which each leader epoch began.

use serde::{Deserialize, Serialize};

use crate::types::{LeaderEpoch, Offset};

/// Both the epochs and their starts rise strictly.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub(super) fn observe(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if epoch > self.0.last().map_or(LeaderEpoch::NONE, |&(latest, _)| latest) {
            self.forget_from(offset);
            self.0.push((epoch, offset));
        }
    }

    pub(super) fn forget_from(&mut self, end: Offset) {
        self.0.retain(|&(_, start)| start < end);
    }

    pub(super) fn forget_before(&mut self, log_start: Offset) {
        let begun = self.0.partition_point(|&(_, start)| start <= log_start);
        if let Some(current) = begun.checked_sub(1) {
            self.0.drain(..current);
            self.0[0].1 = log_start;
        }
    }

    /// The epoch in which `offset` was, or will be, written.
    pub fn at(&self, offset: Offset) -> LeaderEpoch {
        let begun = self.0.partition_point(|&(_, start)| start <= offset);
        self.0[..begun].last().map_or(LeaderEpoch::NONE, |&(epoch, _)| epoch)
    }

    /// The greatest known epoch not above `asked`, and where the next one begins. `None` for an
    /// epoch in the future.
    pub fn end_of(&self, asked: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        let (known, later) = self.0.split_at(self.0.partition_point(|&(epoch, _)| epoch <= asked));
        let floor = known.last().map(|&(epoch, _)| epoch);
        match later.first() {
            _ if asked == LeaderEpoch::NONE => None,
            Some(&(_, next_start)) => Some((floor.unwrap_or(asked), next_start)),
            None => (floor == Some(asked)).then_some((asked, log_end)),
        }
    }
}
