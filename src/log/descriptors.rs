//! Which of a log's files are open. Any may be closed, and is opened again when it is next used.

use std::sync::Arc;

use super::segment::Segment;
use super::{Log, LogError};
use crate::io::{Access, Anchor};
use crate::types::Offset;

/// Bounds a log's open files: two for each of these, and two for the active segment.
const OPEN_CLOSED_SEGMENTS_MAX: usize = 4;

/// What came of closing a log's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    All,
    /// A read, a write or a flush holds some.
    NotThoseInUse,
    /// Some must be flushed first.
    NotThoseUnflushed,
}

impl Log {
    pub fn open_files(&self) -> usize {
        let place = |base| self.segments.binary_search_by_key(base, |it| it.summary.base).ok();
        let closed = self.opened.iter().filter_map(place).map(|at| &self.segments[at]);
        closed.chain([self.active()]).map(|segment| segment.files.open_count()).sum()
    }

    pub fn tail_is_open(&self) -> bool {
        self.active().files.open_log().is_some()
    }

    /// Plans to open the file that the next batch goes to.
    pub fn plan_opening(&self) -> impl Fn(Access) -> Result<(), LogError> + use<> {
        let files = Arc::clone(&self.active().files);
        move |access| files.log(access).map(drop)
    }

    /// Marks a closed segment as in use, and closes the files of the one least so.
    pub(super) fn keep_open(&mut self, base: Offset) {
        self.opened.retain(|&opened| opened != base);
        self.opened.push_back(base);
        if self.opened.len() > OPEN_CLOSED_SEGMENTS_MAX && self.close(self.opened[0]) {
            self.opened.pop_front();
        }
    }

    /// Closes the files of the closed segments.
    pub fn close_idle_files(&mut self) {
        let mut opened = std::mem::take(&mut self.opened);
        opened.retain(|&base| !self.close(base));
        self.opened = opened;
    }

    pub fn close_files(&mut self) -> Closed {
        let active = self.active().summary.base;
        let (mut opened, mut outcome) = (std::mem::take(&mut self.opened), Closed::All);
        let mut stays_open = |base| {
            if self.segment_mut(base).is_some_and(|segment| segment.files.is_in_use()) {
                outcome = Closed::NotThoseInUse;
            } else if self.close(base) {
                return false;
            } else {
                outcome = Closed::NotThoseUnflushed;
            }
            true
        };
        opened.retain(|&base| stays_open(base));
        stays_open(active);
        self.opened = opened;
        outcome
    }

    /// Says whether it could.
    fn close(&mut self, base: Offset) -> bool {
        let flushed = self.flushed;
        self.segment_mut(base).is_none_or(|segment| segment.close_files(flushed))
    }

    /// Notes that everything before `end` survives a power loss.
    pub(super) fn note_flushed(&mut self, end: Offset) {
        let before = self.flushed;
        self.flushed = before.max(end);
        let unflushed = self.segments.iter_mut().rev().take_while(|it| it.summary.end > before);
        unflushed.filter(|it| it.summary.end <= end).for_each(|it| it.anchor = None);
    }
}

impl Segment {
    /// A file with unflushed batches is closed only once an anchor has taken the descriptor's
    /// place, or the next flush might not learn that writing them back has failed.
    fn close_files(&mut self, flushed: Offset) -> bool {
        let is_unflushed = !self.is_empty() && self.summary.end > flushed;
        if let Some(file) = self.files.open_log().filter(|_| is_unflushed && self.anchor.is_none())
        {
            let Some(anchor) = Anchor::new(file) else { return false };
            self.anchor = Some(anchor);
        }
        if self.files.open_count() > 0 || self.files.is_in_use() {
            self.files = self.files.closed();
        }
        true
    }
}
