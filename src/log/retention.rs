//! Decides which segments leave the log. Upkeep then removes their files.

use super::Log;
use crate::types::{Offset, Timestamp};

/// `None` is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub ms: Option<i64>,
    pub bytes: Option<u64>,
}

impl Log {
    /// Hides the records before `start`, which must not be past the end.
    pub fn advance_start(&mut self, start: Offset) {
        assert!(start <= self.end());
        if start > self.start {
            self.start = start;
            self.epochs.forget_before(start);
            self.checkpoint_wanted = true;
        }
    }

    /// Drops the oldest segments that `retention` or the start offset no longer needs, none of
    /// them beyond `committed`. Returns whether the active segment should roll, to go as well.
    pub fn expire(&mut self, retention: Retention, committed: Offset, now: Timestamp) -> bool {
        let mut size_bytes = self.size_bytes();
        loop {
            let oldest = self.segments[0].summary;
            size_bytes -= oldest.size.0;
            let unneeded = oldest.end <= self.start
                || retention.ms.is_some_and(|ms| now.millis_since(oldest.newest_time()) > ms)
                || retention.bytes.is_some_and(|bytes| size_bytes >= bytes);
            if !unneeded || oldest.end > committed {
                return false;
            }
            if self.segments.len() == 1 {
                return !self.active().is_empty();
            }
            self.segments.pop_front();
            self.doomed.push(oldest.base);
            self.checkpoint_wanted = true;
            self.advance_start(self.segments[0].summary.base);
        }
    }
}
