//! A partition's log on disk, in Kafka's layout. `docs/storage.md` gives the formats.
//!
//! A [`Log`] is the in-memory picture of bytes that are already written; its methods do no I/O.
//! Each returns an owned plan, which the caller runs wherever blocking is allowed, and then
//! reports back. At most one append or roll, one upkeep and one compaction may be under way at a
//! time.
//!
//! Knows nothing of leaders, replicas or cores.

mod aborts;
mod append;
mod check;
mod checkpoint;
mod compaction;
mod descriptors;
mod epochs;
mod error;
pub mod folder;
mod gaps;
mod index;
mod read;
mod recovery;
pub(crate) mod relocation;
mod retention;
mod rewind;
mod scan;
mod segment;
mod truncate;
mod upkeep;

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

pub use aborts::Aborted;
pub use append::{Roll, RollLimits};
pub use checkpoint::decode_extended;
pub use compaction::swap::finish_swap;
pub use compaction::{Compacted, CompactionRules, Halt, Pace, Pass, Progress};
pub use descriptors::Closed;
pub use epochs::Epochs;
pub use error::{Damage, LogError};
pub use gaps::{Gaps, Widening};
pub use index::IndexKind;
pub use read::{Located, ReadPlan, TimePlan};
pub use recovery::{Derived, Findings};
pub use retention::Retention;
pub use scan::{Flaw, Scanner};
pub use segment::base_offset_of;
pub use truncate::{find_damage, restart, segment_files_from, truncate};
pub use upkeep::Upkeep;

use crate::types::{LeaderEpoch, Offset, Position};
use compaction::swap::Swap;
use rewind::Savepoint;
use segment::Segment;

pub struct Log {
    folder: Arc<Path>,
    /// Never empty. The last one takes the appends.
    segments: VecDeque<Segment>,
    start: Offset,
    committed: Offset,
    /// Everything before this survives a power loss.
    flushed: Offset,
    epochs: Epochs,
    /// The active segment's last batches, so that a fetch at the tail reads no index.
    recent: VecDeque<Placed>,
    /// In the active segment, oldest first.
    savepoints: VecDeque<Savepoint>,
    /// The closed segments whose files may be open, least recently read first.
    opened: VecDeque<Offset>,
    /// Segments that have left the log, whose files still exist.
    doomed: Vec<Offset>,
    /// The newest segment whose name is known to survive a power loss.
    named: Option<Offset>,
    /// The start offset that a restart would find.
    saved_start: Offset,
    saved_committed: Offset,
    checkpoint_wanted: bool,
    gaps: Gaps,
    progress: Progress,
    /// A compacted segment that is in `segments`, and whose files upkeep has yet to rename.
    swap: Option<Swap>,
    /// Every read plan holds this, so that a swap can wait for those made before it.
    readers: Arc<()>,
    /// What opening it brought to light.
    pub findings: Findings,
}

/// Where a batch lies in its segment.
#[derive(Clone, Copy, Debug)]
struct Placed {
    base_offset: Offset,
    end: Offset,
    position: Position,
    size_bytes: usize,
}

impl Log {
    pub fn folder(&self) -> &Arc<Path> {
        &self.folder
    }

    /// The first offset that may be read.
    pub fn start(&self) -> Offset {
        self.start
    }

    /// The offset after the last one whose write has completed.
    pub fn end(&self) -> Offset {
        self.active().summary.end
    }

    /// The high watermark as last noted, here or before a restart.
    pub fn committed(&self) -> Offset {
        self.committed
    }

    /// The next checkpoint will keep `committed`.
    pub fn note_committed(&mut self, committed: Offset) {
        self.committed = committed;
    }

    pub fn flushed(&self) -> Offset {
        self.flushed
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.summary.size.0).sum()
    }

    /// False if its batches, if any, are all empty.
    pub fn holds_records(&self) -> bool {
        self.segments.iter().any(|segment| segment.summary.records_end > segment.summary.base)
    }

    pub fn epochs(&self) -> &Epochs {
        &self.epochs
    }

    /// Records that `epoch` begins at `start`, before any batch of it is written.
    pub fn begin_epoch(&mut self, epoch: LeaderEpoch, start: Offset) {
        self.epochs.observe(epoch, start);
    }

    fn active(&self) -> &Segment {
        self.segments.back().expect("a log has a segment")
    }

    fn active_mut(&mut self) -> &mut Segment {
        self.segments.back_mut().expect("a log has a segment")
    }

    fn segment_mut(&mut self, base: Offset) -> Option<&mut Segment> {
        let at = self.segments.binary_search_by_key(&base, |segment| segment.summary.base).ok()?;
        self.segments.get_mut(at)
    }
}
