//! Reads batches of an open log, to see that they are still as they were written.

use std::sync::Arc;

use rustix::fs::{Advice, fadvise};

use super::read::{Seek, find};
use super::segment::{Files, LOG, Summary};
use super::{Damage, Epochs, Gaps, Log, LogError, Scanner};
use crate::io::Access;
use crate::types::Offset;

pub struct Check {
    files: Arc<Files>,
    summary: Summary,
    from: Seek,
    /// The log's. The epochs before it are forgotten.
    start: Offset,
    epochs: Epochs,
    gaps: Gaps,
    _reader: Arc<()>,
}

impl Log {
    /// `None` if there is nothing from `from` on.
    pub fn plan_check(&self, from: Offset) -> Option<Check> {
        let from = from.max(self.start);
        let at = self.segments.partition_point(|segment| segment.summary.end <= from);
        let segment = self.segments.range(at..).find(|it| !it.is_empty())?;
        Some(Check {
            files: segment.files.closed(),
            summary: segment.summary,
            from: self.seek(segment, from.max(segment.summary.base)),
            start: self.start,
            epochs: self.epochs.clone(),
            gaps: self.gaps,
            _reader: Arc::clone(&self.readers),
        })
    }
}

impl Check {
    /// Blocks. Checks whole batches, to the segment's end or until it has read `bytes`, and gives
    /// the offset to go on from.
    pub fn run(&self, bytes: u64) -> Result<Offset, LogError> {
        let (file, path) = (self.files.log(Access::Blocking)?, self.files.path(LOG));
        // Keeps these pages from pushing out those that readers want.
        let _ = fadvise(file, 0, None, Advice::NoReuse);
        let mut scanner = Scanner::sweep(file, self.summary.size);
        let first = find(&self.files, &mut scanner, self.from, self.gaps, Access::Blocking)?;
        let (mut at, mut next) = (first.position, first.base_offset);
        while at < self.summary.size.min(first.position + bytes) {
            let header = scanner.verified(at, next, self.gaps);
            let header = header.and_then(|header| self.summary.check_bounds(at, header));
            let header = header.map_err(|flaw| flaw.in_file(&path, at, next))?;
            let base = header.base_offset;
            // The checksum does not cover it.
            if base >= self.start && header.leader_epoch != self.epochs.at(base) {
                let cause = "a batch has another leader epoch than it was written with".to_owned();
                return Err(Damage { file: path, position: at, offset: next, cause }.into());
            }
            (at, next) = (at + header.size_bytes() as u64, header.next_offset());
        }
        Ok(next)
    }
}
