//! The offset at which each leader epoch began.

use serde::{Deserialize, Serialize};

use crate::types::{LeaderEpoch, Offset};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epochs {
    /// Both the epochs and their starts rise strictly.
    starts: Vec<(LeaderEpoch, Offset)>,
    /// That of the last batch before the log's start, by which an emptied log is still compared.
    last_deleted: Option<LeaderEpoch>,
}

impl Epochs {
    /// A batch of `epoch` lies at `offset`, or will. An epoch that wrote nothing is replaced.
    pub fn observe(&mut self, epoch: LeaderEpoch, offset: Offset) {
        let latest = |epochs: &Self| epochs.starts.last().map_or(LeaderEpoch::NONE, |it| it.0);
        if epoch != latest(self) {
            self.forget_from(offset);
            if epoch > latest(self) {
                self.starts.push((epoch, offset));
            }
        }
    }

    pub fn forget_from(&mut self, end: Offset) {
        self.starts.retain(|&(_, start)| start < end);
    }

    pub fn forget_before(&mut self, log_start: Offset) {
        self.last_deleted = Some(self.at(log_start + -1));
        let begun = self.starts.partition_point(|&(_, start)| start <= log_start);
        if let Some(current) = begun.checked_sub(1) {
            self.starts.drain(..current);
            self.starts[0].1 = log_start;
        }
    }

    /// The epoch in which `offset` was, or will be, written.
    pub fn at(&self, offset: Offset) -> LeaderEpoch {
        let begun = self.starts.partition_point(|&(_, start)| start <= offset);
        let epoch = self.starts[..begun].last().map(|&(epoch, _)| epoch);
        epoch.or(self.last_deleted).unwrap_or(LeaderEpoch::NONE)
    }

    /// The greatest known epoch not above `asked`, and where the next one begins. `None` for an
    /// epoch in the future.
    pub fn end_of(&self, asked: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        let (known, later) = self.starts.split_at(self.starts.partition_point(|it| it.0 <= asked));
        let floor = known.last().map(|&(epoch, _)| epoch);
        match later.first() {
            _ if asked == LeaderEpoch::NONE => None,
            Some(&(_, next_start)) => Some((floor.unwrap_or(asked), next_start)),
            None => (floor == Some(asked)).then_some((asked, log_end)),
        }
    }
}
