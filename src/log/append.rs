//! Where the next batches go, when the active segment must give way, and how to flush.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::At;
use super::index::Index;
use super::segment::{self, Files, LOG, Segment};
use super::{Log, LogError, Placed, checkpoint};
use crate::io::file::optional;
use crate::record::BatchHeader;
use crate::types::{Offset, Position, Timestamp};

const RECENT_BATCHES_MAX: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct RollLimits {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub jitter_ms: i64,
    pub index_bytes: u64,
}

impl Log {
    /// How many of `headers` go into the active segment. None means that it must roll first.
    pub fn room_for<'a>(
        &self,
        headers: impl Iterator<Item = &'a BatchHeader>,
        limits: &RollLimits,
        now: Timestamp,
    ) -> usize {
        let active = self.active();
        let jitter_ms = active.jitter_seed % limits.jitter_ms.min(limits.segment_ms).max(1);
        let age_max_ms = limits.segment_ms - jitter_ms;
        // A batch adds at most one entry to each index, and closing adds one more.
        let free = |index: &Index| {
            let capacity = limits.index_bytes as usize / index.kind.entry_bytes();
            capacity.saturating_sub(index.entry_count() + 1)
        };
        let free_entries = active.indexes.iter().map(free).min().unwrap_or(0);

        let (mut size, mut began) = (active.summary.size.0, active.summary.began);
        let fits = |&(count, header): &(usize, &BatchHeader)| {
            let time = segment::time_of(header, now);
            let was_empty = size == 0;
            size += header.size_bytes() as u64;
            if was_empty {
                began = time;
                return true;
            }
            count < free_entries
                && size <= limits.segment_bytes
                && (header.record_count == 0 || time.millis_since(began) <= age_max_ms)
                && header.last_offset() - active.summary.base <= i64::from(i32::MAX)
        };
        headers.enumerate().take_while(fits).count()
    }

    /// The file and position at which the next batch is to be written. It must be open.
    pub fn tail(&self) -> (Arc<File>, Position) {
        let active = self.active();
        let file = active.files.open_log().expect("the active segment is open");
        (Arc::clone(file), active.summary.size)
    }

    /// Takes in a batch that now lies at the tail. Appends and recovery both come through here.
    pub fn observe(&mut self, header: &BatchHeader, index_interval_bytes: u64, now: Timestamp) {
        assert!(self.gaps.lets_follow(self.end(), header.base_offset), "batches come in order");
        if self.recent.len() == RECENT_BATCHES_MAX {
            self.recent.pop_front();
        }
        self.recent.push_back(Placed {
            base_offset: header.base_offset,
            end: header.next_offset(),
            position: self.active().summary.size,
            size_bytes: header.size_bytes(),
        });
        self.epochs.observe(header.leader_epoch, header.base_offset);
        self.active_mut().observe(header, index_interval_bytes, now);
    }

    /// `derived` is the snapshot of everything observed so far. `None` if the active segment is
    /// empty, and so as good as a new one.
    pub fn plan_roll(&self, derived: Vec<u8>) -> Option<Roll> {
        let folder = Arc::clone(&self.folder);
        (!self.active().is_empty()).then(|| Roll { folder, base: self.end(), derived })
    }

    pub fn finish_roll(&mut self, rolled: Rolled) {
        assert_eq!(rolled.0.base, self.end(), "nothing is appended during a roll");
        self.add_segment(rolled.0);
        self.checkpoint_wanted = true;
    }

    pub(super) fn add_segment(&mut self, files: Arc<Files>) {
        let closed = self.active().summary.base;
        self.active_mut().index_max_timestamp();
        self.segments.push_back(Segment::empty(files));
        self.recent.clear();
        self.savepoints.clear();
        self.keep_open(closed);
    }

    /// Plans to make everything written so far survive a power loss.
    pub fn plan_flush(&self) -> Flush {
        let active = self.active().summary.base;
        let closed = self.segments.iter().rev().skip(1);
        let unflushed = closed.take_while(|segment| segment.summary.end > self.flushed);
        let mut earlier: Vec<PathBuf> = unflushed.map(|segment| segment.files.path(LOG)).collect();
        let file = self.active().files.open_log().cloned();
        if file.is_none() {
            earlier.push(self.active().files.path(LOG));
        }
        if self.named != Some(active) {
            earlier.extend(self.folder_paths());
        }
        Flush { earlier, active: file, active_base: active, end: self.end() }
    }

    pub fn finish_flush(&mut self, flush: &Flush) {
        self.note_flushed(flush.end);
        self.named = self.named.max(Some(flush.active_base));
    }

    /// The folders whose entries lead to the segments.
    pub(super) fn folder_paths(&self) -> impl Iterator<Item = PathBuf> {
        let parent = self.folder.parent().filter(|_| self.named.is_none());
        parent.into_iter().chain([&*self.folder]).map(Path::to_owned)
    }
}

pub struct Roll {
    folder: Arc<Path>,
    base: Offset,
    derived: Vec<u8>,
}

pub struct Rolled(Arc<Files>);

impl Roll {
    /// Blocks. After an error the log goes on as it was.
    pub fn run(self) -> Result<Rolled, LogError> {
        let files = Files::create(&self.folder, self.base)?;
        checkpoint::store_snapshot(&self.folder, self.base, &self.derived);
        Ok(Rolled(files))
    }
}

/// Complete once [`Flush::sync_earlier`] has run and `active` has been synced.
pub struct Flush {
    earlier: Vec<PathBuf>,
    /// `None` if it is closed, and so among the earlier ones.
    pub active: Option<Arc<File>>,
    active_base: Offset,
    end: Offset,
}

impl Flush {
    /// Blocking work that only the first flush after a roll has, or that of a closed file.
    pub fn sync_earlier(&mut self) -> Option<impl FnOnce() -> Result<(), LogError> + use<>> {
        let paths = std::mem::take(&mut self.earlier);
        (!paths.is_empty()).then_some(move || paths.iter().try_for_each(|path| sync(path)))
    }
}

/// Passes over a file that is gone: retention may have removed it since the plan was made.
pub(super) fn sync(path: &Path) -> Result<(), LogError> {
    let Some(file) = optional(File::open(path)).at(path)? else { return Ok(()) };
    file.sync_all().map_err(|source| LogError::Flush { path: path.to_owned(), source })
}
