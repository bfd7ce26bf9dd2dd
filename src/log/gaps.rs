//! Where a log may skip offsets.
//!
//! No checksum covers a batch's base offset, so in a log that was never compacted a gap is damage.
//! An empty file named `<offset>.gaps` allows batches up to that offset to begin after a gap. It is
//! flushed before any such batch is in the log.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use super::append::sync;
use super::error::At;
use super::{Log, LogError, segment};
use crate::io::file::optional;
use crate::types::Offset;

const EXTENSION: &str = "gaps";

/// The greatest offset at which a batch may begin after a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gaps(pub(super) Offset);

impl Gaps {
    pub const NONE: Self = Self(Offset::NONE);

    /// Whether a batch may begin at `base` when the one before it ends at `end`.
    pub fn lets_follow(self, end: Offset, base: Offset) -> bool {
        base == end || (end < base && base <= self.0)
    }

    pub(super) fn load(folder: &Path) -> Result<Self, LogError> {
        Ok(segment::list_named(folder, EXTENSION)?.pop().map_or(Self::NONE, Self))
    }

    /// The greatest file counts, so the writer and compaction may both be here at once.
    pub(super) fn store(self, folder: &Path) -> Result<(), LogError> {
        let path = segment::path_of(folder, self.0, EXTENSION);
        File::create(&path).at(&path)?;
        sync(folder)?;
        let lesser = segment::list_named(folder, EXTENSION)?.into_iter().filter(|&it| it < self.0);
        lesser
            .map(|offset| segment::path_of(folder, offset, EXTENSION))
            .try_for_each(|path| optional(fs::remove_file(&path)).map(drop).at(&path))
    }
}

/// Lets a follower's log take what its leader has compacted.
pub struct Widening {
    folder: Arc<Path>,
    gaps: Gaps,
}

impl Log {
    pub fn gaps(&self) -> Gaps {
        self.gaps
    }

    /// `None` if a batch at `base` may be appended as things are. Otherwise plans to allow that,
    /// and any gap up to `expected_until` as well.
    pub fn plan_widening(&self, base: Offset, expected_until: Offset) -> Option<Widening> {
        let gaps = Gaps(base.max(expected_until));
        (!self.gaps.lets_follow(self.end(), base))
            .then(|| Widening { folder: Arc::clone(&self.folder), gaps })
    }

    pub fn finish_widening(&mut self, gaps: Gaps) {
        self.gaps = self.gaps.max(gaps);
    }
}

impl Widening {
    /// Blocks.
    pub fn run(self) -> Result<Gaps, LogError> {
        self.gaps.store(&self.folder).map(|()| self.gaps)
    }
}
