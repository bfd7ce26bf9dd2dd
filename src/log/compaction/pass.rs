//! One compaction of a log: map the keys that are new since the last, then rewrite the segments,
//! oldest first. That order is what makes it safe to stop anywhere: a tombstone goes only after
//! the records that it deletes.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use super::draft::{Compacted, Draft, SEGMENT_BYTES_MAX};
use super::key_map::KeyMap;
use super::sieve::{Sieve, Unreadable, Verdict};
use super::transactions::Transactions;
use super::{CompactionRules, Progress, swap};
use crate::io::Access;
use crate::log::error::At;
use crate::log::segment::{self, Files, LOG, Summary};
use crate::log::{Aborted, Derived, Epochs, Gaps, Log, LogError, Scanner, checkpoint};
use crate::record::{BatchView, HEADER_BYTES};
use crate::types::{Offset, Position, Timestamp};

/// A draft below this fraction of a segment takes in the next segment, however large. Otherwise
/// full segments that each shrink to little would stay apart until another pass.
const SMALL_FRACTION: u64 = 8;
/// A delete horizon lengthens every record's timestamp, by at most nine bytes to a record of seven.
pub const GROWTH_MAX: usize = 3;

/// Told of each batch's bytes as they are read or written. It may sleep, or end the pass.
pub trait Pace: FnMut(usize) -> ControlFlow<()> {}
impl<T: FnMut(usize) -> ControlFlow<()>> Pace for T {}

/// Why a pass cannot go on. The log is whole, and no draft is left.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("it was told to stop")]
    Stopped,
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("the batch at offset {0} cannot be compacted: {1}")]
    Batch(Offset, String),
}

pub struct Pass {
    source: Source,
    /// Those not yet rewritten.
    segments: VecDeque<Summary>,
    rules: CompactionRules,
    before: Progress,
    epochs: Epochs,
    aborted: Vec<Aborted>,
    derived: Vec<u8>,
    now: Timestamp,
    /// `None` until the keys are mapped.
    sieve: Option<Sieve>,
}

struct Source {
    folder: Arc<Path>,
    gaps: Gaps,
}

impl Pass {
    pub(super) fn new(
        log: &Log,
        segments: Vec<Summary>,
        rules: CompactionRules,
        derived: Vec<u8>,
        now: Timestamp,
    ) -> Self {
        Self {
            source: Source { folder: Arc::clone(&log.folder), gaps: log.gaps },
            segments: segments.into(),
            rules,
            before: log.progress,
            epochs: log.epochs.clone(),
            aborted: log.all_aborted().copied().collect(),
            derived,
            now,
            sieve: None,
        }
    }

    /// Blocks until the next segment is ready for [`Log::adopt`], or there is none. The swap of
    /// the one before must be over.
    pub fn next<D: Derived>(&mut self, pace: &mut impl Pace) -> Result<Option<Compacted>, Halt> {
        self.rewrite_next::<D>(pace).inspect_err(|_| self.abandon())
    }

    /// Removes a segment that was not adopted. Blocks. If this fails, the next start does it.
    pub fn abandon(&self) {
        let _ = swap::discard_drafts(&self.source.folder);
    }

    pub(super) fn progress(&self) -> Progress {
        let sieve = self.sieve.as_ref().filter(|_| self.segments.is_empty());
        let sieve = sieve.expect("the pass has run to its end");
        Progress { clean_end: sieve.mapped_end, next_horizon: sieve.next_horizon }
    }

    fn rewrite_next<D: Derived>(
        &mut self,
        pace: &mut impl Pace,
    ) -> Result<Option<Compacted>, Halt> {
        if self.sieve.is_none() {
            self.sieve = Some(self.map_keys::<D>(pace)?);
        }
        let Self { source, segments, rules, sieve, .. } = self;
        let sieve = sieve.as_mut().expect("it was just made");
        while let Some(first) = segments.pop_front() {
            if source.has_expired(&first)? {
                continue;
            }
            let merges = |size, next: &mut Summary| may_merge(&first, size, next, rules);
            let alone = !segments.front_mut().is_some_and(|next| merges(first.size, next));
            if alone && !source.would_change(&first, sieve, pace)? {
                continue;
            }
            let mut draft = Draft::create(&source.folder, first, rules.index_interval_bytes)?;
            let mut last = first;
            loop {
                source.copy(&last, sieve, &mut draft, pace)?;
                match segments.pop_front_if(|next| merges(draft.size(), next)) {
                    Some(next) => last = next,
                    None => break,
                }
            }
            // The aborts before `mapped_end` have no records left, here or in an earlier segment.
            let aborts =
                sieve.transactions.ending_within(first.base.max(sieve.mapped_end), last.end);
            return Ok(Some(draft.finish(&last, aborts, source.gaps)?));
        }
        Ok(None)
    }

    /// Maps as many of the new keys as fit, and drops the segments beyond them from the pass.
    fn map_keys<D: Derived>(&mut self, pace: &mut impl Pace) -> Result<Sieve, Halt> {
        let (Some(first), Some(last)) = (self.segments.front(), self.segments.back()) else {
            unreachable!("a log that is due has a segment to compact");
        };
        // The state as of the last segment's end, since what came after may yet be truncated.
        let snapshot = checkpoint::load_snapshot(&self.source.folder, last.end)?;
        let derived = D::restore(snapshot.as_ref().unwrap_or(&self.derived)).unwrap_or_default();
        let mut needed = derived.needed_batches();
        needed.sort_unstable();

        let dirty_start = self.before.clean_end.max(first.base);
        let mut sieve = Sieve {
            keys: KeyMap::new((last.end - dirty_start) as usize, self.rules.key_map_bytes),
            mapped_end: dirty_start,
            needed,
            epochs: std::mem::take(&mut self.epochs),
            transactions: Transactions::new(std::mem::take(&mut self.aborted)),
            markers_expire: self.rules.markers_expire,
            now: self.now,
            new_horizon: Timestamp(self.now.0.saturating_add(self.rules.delete_retention_ms)),
            decompressed_bytes_max: self.rules.decompressed_bytes_max.saturating_mul(GROWTH_MAX),
            next_horizon: None,
            scratch: Vec::new(),
        };
        for summary in self.segments.iter().filter(|summary| summary.end > dirty_start) {
            if self.source.has_expired(summary)? {
                continue;
            }
            let has_room = self.source.all_batches(summary, pace, |batch, _| {
                let is_clean = batch.header.next_offset() <= dirty_start;
                Ok(is_clean || sieve.map(batch).map_err(unreadable(batch))?)
            })?;
            if !has_room {
                break;
            }
        }
        self.segments.retain(|summary| summary.base < sieve.mapped_end);
        Ok(sieve)
    }
}

/// Whether `next` joins a segment that began with `first` and has reached `size`.
fn may_merge(first: &Summary, size: Position, next: &Summary, rules: &CompactionRules) -> bool {
    let merged_bytes = size.0 + next.size.0;
    (merged_bytes <= rules.segment_bytes || size.0 <= rules.segment_bytes / SMALL_FRACTION)
        && merged_bytes <= SEGMENT_BYTES_MAX
        && next.end - first.base <= i64::from(i32::MAX)
        && next.newest_time().millis_since(first.began) <= rules.merged_span_ms
}

fn unreadable(batch: BatchView) -> impl FnOnce(Unreadable) -> Halt {
    let offset = batch.header.base_offset;
    move |cause| Halt::Batch(offset, cause.to_string())
}

fn spend(pace: &mut impl Pace, bytes: usize) -> Result<(), Halt> {
    pace(bytes).continue_value().ok_or(Halt::Stopped)
}

impl Source {
    /// Whether retention has removed a segment since the pass was planned. Starting over for that
    /// would keep a long pass from ever ending.
    fn has_expired(&self, summary: &Summary) -> Result<bool, LogError> {
        let is_gone = !segment::path_of(&self.folder, summary.base, LOG).exists();
        Ok(is_gone && segment::list(&self.folder)?.first().is_some_and(|&it| it > summary.base))
    }

    /// Reading a segment twice costs less than writing one that is as it was.
    fn would_change(
        &self,
        summary: &Summary,
        sieve: &mut Sieve,
        pace: &mut impl Pace,
    ) -> Result<bool, Halt> {
        let with_records = sieve.transactions.with_records.clone();
        let stays = self.all_batches(summary, pace, |batch, _| {
            Ok(match sieve.sift(batch).map_err(unreadable(batch))? {
                Verdict::Unchanged => true,
                Verdict::Changed(_) => false,
                Verdict::Gone => {
                    batch.header.record_count == 0 && batch.header.next_offset() == summary.end
                }
            })
        })?;
        if !stays {
            // The segment is to be sifted again from its start.
            sieve.transactions.with_records = with_records;
        }
        Ok(!stays)
    }

    fn copy(
        &self,
        summary: &Summary,
        sieve: &mut Sieve,
        draft: &mut Draft,
        pace: &mut impl Pace,
    ) -> Result<(), Halt> {
        let copied = self.all_batches(summary, pace, |batch, pace| {
            let size = draft.size();
            match sieve.sift(batch).map_err(unreadable(batch))? {
                Verdict::Unchanged => draft.push(&batch.header, &batch.bytes[HEADER_BYTES..])?,
                Verdict::Changed(thinned) => draft.push(&thinned.header, &thinned.body)?,
                Verdict::Gone => draft.pass_over(batch.header),
            }
            spend(pace, size.bytes_until(draft.size()) as usize).map(|()| true)
        });
        copied.map(drop)
    }

    /// Whether `visit` says true of every batch in a segment. Each is verified first, or
    /// compaction would seal damage under a new checksum.
    fn all_batches<P: Pace>(
        &self,
        summary: &Summary,
        pace: &mut P,
        mut visit: impl FnMut(BatchView, &mut P) -> Result<bool, Halt>,
    ) -> Result<bool, Halt> {
        let files = Files::unopened(&self.folder, summary.base);
        let path = files.path(LOG);
        let mut scanner = Scanner::sweep(files.log(Access::Blocking)?, summary.size);
        let (mut position, mut next) = (Position(0), summary.base);
        while position < summary.size {
            let header = scanner.verified(position, next, self.gaps);
            let header = header.and_then(|header| summary.check_bounds(position, header));
            let header = header.map_err(|flaw| flaw.in_file(&path, position, next))?;
            spend(pace, header.size_bytes())?;
            let bytes = scanner.batch(position, &header).at(&path)?;
            if !visit(BatchView { header, bytes }, pace)? {
                return Ok(false);
            }
            (position, next) = (position + header.size_bytes() as u64, header.next_offset());
        }
        Ok(true)
    }
}
