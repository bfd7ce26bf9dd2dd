//! Compaction: decides when a log is due, and takes in the segments that a [`Pass`] has rewritten.
//! `docs/compaction.md` gives the files and the order of the steps.
//!
//! A pass reads only closed, checkpointed segments and writes only drafts, so appends, reads,
//! retention and checkpoints go on beside it. Upkeep puts each finished draft in place.

mod draft;
mod key_map;
mod pass;
mod sieve;
pub(super) mod swap;
mod transactions;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use draft::Compacted;
pub use pass::{GROWTH_MAX, Halt, Pace, Pass};

use super::Log;
use super::segment::Summary;
use crate::types::{Offset, Timestamp};
use swap::Swap;

#[derive(Clone, Copy, Debug)]
pub struct CompactionRules {
    pub dirty_ratio_min: f64,
    pub lag_min_ms: i64,
    pub lag_max_ms: i64,
    pub delete_retention_ms: i64,
    /// False while a replica is out of sync: it may hold a transaction and lack its marker.
    pub markers_expire: bool,
    pub segment_bytes: u64,
    /// A merged segment spans no more time than this, since retention goes by its newest record.
    pub merged_span_ms: i64,
    pub index_interval_bytes: u64,
    pub key_map_bytes: usize,
    pub decompressed_bytes_max: usize,
}

/// How far compaction has come. Part of the checkpoint; losing it costs only the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// No key has two records before this.
    pub clean_end: Offset,
    /// When the first of the tombstones there may go.
    next_horizon: Option<Timestamp>,
}

impl Progress {
    pub(super) const NONE: Self = Self { clean_end: Offset(0), next_horizon: None };
}

impl Log {
    /// The share of the compactable bytes that is not yet compacted, if the log is due.
    /// Nothing from `committed` on is compactable.
    pub fn compaction_due(
        &self,
        rules: &CompactionRules,
        committed: Offset,
        now: Timestamp,
    ) -> Option<f64> {
        let Progress { clean_end, next_horizon } = self.progress;
        let segments = self.compactable(rules, committed, now);
        if self.swap.is_some() || segments.last()?.end < clean_end {
            return None;
        }
        let dirty = &segments[segments.partition_point(|it| it.end <= clean_end)..];
        let bytes = |segments: &[Summary]| segments.iter().map(|it| it.size.0).sum::<u64>() as f64;
        let ratio = bytes(dirty) / bytes(&segments).max(1.0);
        let is_due = ratio > rules.dirty_ratio_min
            || dirty.iter().any(|it| now.millis_since(it.began) > rules.lag_max_ms)
            || next_horizon.is_some_and(|horizon| horizon <= now);
        is_due.then_some(ratio)
    }

    /// Whether the active segment must roll, for its first record to be compacted in time.
    pub fn holds_up_compaction(&self, rules: &CompactionRules, now: Timestamp) -> bool {
        let active = self.active();
        !active.is_empty() && now.millis_since(active.summary.began) > rules.lag_max_ms
    }

    /// `None` unless compaction is due. `derived` is the snapshot of everything observed so far.
    pub fn plan_compaction(
        &self,
        rules: CompactionRules,
        committed: Offset,
        derived: Vec<u8>,
        now: Timestamp,
    ) -> Option<Pass> {
        self.compaction_due(&rules, committed, now)?;
        Some(Pass::new(self, self.compactable(&rules, committed, now), rules, derived, now))
    }

    /// From now on reads go to `compacted`, and the next upkeep makes that last. False if retention
    /// has taken part of what it was made from; the pass must then be abandoned.
    #[must_use]
    pub fn adopt(&mut self, compacted: Compacted) -> bool {
        assert!(self.swap.is_none(), "a pass waits for each swap");
        let Compacted { segment, gaps } = compacted;
        let Summary { base, end, .. } = segment.summary;
        let Ok(first) = self.segments.binary_search_by_key(&base, |it| it.summary.base) else {
            return false;
        };
        let after = self.segments.partition_point(|it| it.summary.base < end);
        let replaced = self.segments.drain(first..after).map(|it| it.summary.base).collect();
        let readers = Arc::downgrade(&std::mem::take(&mut self.readers));
        let (folder, has_aborts) = (Arc::clone(&self.folder), !segment.aborts.entries.is_empty());
        self.swap = Some(Swap { folder, base, replaced, has_aborts, readers });
        self.segments.insert(first, segment);
        self.gaps = self.gaps.max(gaps);
        true
    }

    /// Whether upkeep has yet to finish with the last segment that was adopted.
    pub fn is_swapping(&self) -> bool {
        self.swap.is_some()
    }

    /// Call it once `pass` has no more segments to give, and the last swap is over.
    pub fn finish_compaction(&mut self, pass: &Pass) -> Progress {
        self.progress = pass.progress();
        self.checkpoint_wanted = true;
        self.progress
    }

    /// A record may only replace another once it is as safe as that one: committed, and flushed.
    fn compactable(
        &self,
        rules: &CompactionRules,
        committed: Offset,
        now: Timestamp,
    ) -> Vec<Summary> {
        let is_old_enough = |summary: &Summary| {
            summary.end <= self.progress.clean_end
                || rules.lag_min_ms == 0
                || now.millis_since(summary.newest_time()) >= rules.lag_min_ms
        };
        let closed = self.segments.range(..self.segments.len() - 1);
        let saved = closed.take_while(|segment| !segment.is_unsaved()).map(|it| it.summary);
        saved.take_while(|summary| summary.end <= committed && is_old_enough(summary)).collect()
    }
}
