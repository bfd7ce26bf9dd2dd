//! One segment: its files, and what is known of the batches in it.

use std::fs::{self, File, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::aborts::{self, Aborts};
use super::error::At;
use super::index::{Index, IndexKind};
use super::{Flaw, LogError};
use crate::io::file::{self, optional};
use crate::io::{Access, Anchor};
use crate::record::BatchHeader;
use crate::types::{Offset, Position, Timestamp};

pub(super) const LOG: &str = "log";
/// The state derived from all batches before a segment.
pub(super) const SNAPSHOT: &str = "state";
const NAME_DIGITS: usize = 20;

pub(super) fn path_of(folder: &Path, base: Offset, extension: &str) -> PathBuf {
    folder.join(format!("{:0NAME_DIGITS$}.{extension}", base.0))
}

/// The offset in the name of a segment's file.
pub fn base_offset_of(path: &Path) -> Option<Offset> {
    let stem = path.file_stem()?.to_str()?;
    let well_formed = stem.len() == NAME_DIGITS && stem.bytes().all(|byte| byte.is_ascii_digit());
    stem.parse().ok().filter(|_| well_formed).map(Offset)
}

/// The base offsets of the segments in `folder`, in order.
pub(super) fn list(folder: &Path) -> Result<Vec<Offset>, LogError> {
    list_named(folder, LOG)
}

/// The offsets in the names of the files that end in `wanted`, in order.
pub(super) fn list_named(folder: &Path, wanted: &str) -> Result<Vec<Offset>, LogError> {
    let mut bases = Vec::new();
    for entry in fs::read_dir(folder).at(folder)? {
        let path = entry.at(folder)?.path();
        if path.extension().is_some_and(|extension| extension == wanted) {
            bases.extend(base_offset_of(&path));
        }
    }
    bases.sort_unstable();
    Ok(bases)
}

/// A segment's files, the `.log` last, so that a crash while removing them leaves no orphans.
pub(super) fn paths(folder: &Path, base: Offset) -> impl Iterator<Item = PathBuf> {
    let indexes = IndexKind::BOTH.map(IndexKind::extension);
    indexes
        .into_iter()
        .chain([aborts::EXTENSION, SNAPSHOT, LOG])
        .map(move |it| path_of(folder, base, it))
}

pub(super) fn remove(folder: &Path, base: Offset) -> Result<(), LogError> {
    paths(folder, base).try_for_each(|path| optional(fs::remove_file(&path)).map(drop).at(&path))
}

/// A segment's files, each opened when first used. They close with the last plan that uses them.
#[derive(Debug)]
pub(super) struct Files {
    pub folder: Arc<Path>,
    pub base: Offset,
    log: OnceLock<Arc<File>>,
    indexes: [OnceLock<Arc<File>>; 2],
    /// They do not have their names yet, so they could not be opened again.
    is_pinned: bool,
}

impl Files {
    pub fn unopened(folder: &Arc<Path>, base: Offset) -> Arc<Self> {
        let folder = Arc::clone(folder);
        Arc::new(Self {
            folder,
            base,
            log: OnceLock::new(),
            indexes: Default::default(),
            is_pinned: false,
        })
    }

    pub fn pinned(
        folder: &Arc<Path>,
        base: Offset,
        log: Arc<File>,
        indexes: [Arc<File>; 2],
    ) -> Arc<Self> {
        let (folder, indexes) = (Arc::clone(folder), indexes.map(OnceLock::from));
        Arc::new(Self { folder, base, log: log.into(), indexes, is_pinned: true })
    }

    /// The same files, holding none open that need not be.
    pub fn closed(self: &Arc<Self>) -> Arc<Self> {
        if self.is_pinned { Arc::clone(self) } else { Self::unopened(&self.folder, self.base) }
    }

    /// Makes the files of an empty segment. The `.log` comes last: with it, the segment exists.
    pub fn create(folder: &Arc<Path>, base: Offset) -> Result<Arc<Self>, LogError> {
        let files = Self::unopened(folder, base);
        files.empty_indexes()?;
        let path = files.path(LOG);
        let file = OpenOptions::new().read(true).write(true).create_new(true).open(&path);
        files.log.set(Arc::new(file.at(&path)?)).expect("the files are new");
        Ok(files)
    }

    pub fn hold_open(&self, log: File) {
        self.log.get_or_init(|| Arc::new(log));
    }

    pub fn empty_indexes(&self) -> Result<(), LogError> {
        IndexKind::BOTH.into_iter().try_for_each(|kind| {
            let path = self.path(kind.extension());
            File::create(&path).map(drop).at(&path)
        })
    }

    pub fn path(&self, extension: &str) -> PathBuf {
        path_of(&self.folder, self.base, extension)
    }

    pub fn open_log(&self) -> Option<&Arc<File>> {
        self.log.get()
    }

    pub fn index_is_open(&self, kind: IndexKind) -> bool {
        self.indexes[kind as usize].get().is_some()
    }

    pub fn open_count(&self) -> usize {
        self.indexes.iter().chain([&self.log]).filter_map(OnceLock::get).count()
    }

    /// Whether a plan or a range would keep them open.
    pub fn is_in_use(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1 || self.open_log().is_some_and(|it| Arc::strong_count(it) > 1)
    }

    pub fn log(&self, access: Access) -> Result<&Arc<File>, LogError> {
        self.open(&self.log, LOG, access)
    }

    pub fn index(&self, kind: IndexKind, access: Access) -> Result<&Arc<File>, LogError> {
        self.open(&self.indexes[kind as usize], kind.extension(), access)
    }

    fn open<'a>(
        &self,
        slot: &'a OnceLock<Arc<File>>,
        extension: &str,
        access: Access,
    ) -> Result<&'a Arc<File>, LogError> {
        if let Some(file) = slot.get() {
            return Ok(file);
        }
        let path = self.path(extension);
        let file = file::open(&path, access).at(&path)?;
        Ok(slot.get_or_init(|| Arc::new(file)))
    }
}

/// All that a restart needs to know of a segment without reading it. Part of the checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Summary {
    pub base: Offset,
    pub end: Offset,
    /// The end of the last batch that compaction has left a record in.
    pub records_end: Offset,
    pub size: Position,
    /// The first batch's time, from which the segment's age is counted.
    pub began: Timestamp,
    /// The broker's clock at the last write, for segments whose records carry no time.
    pub written: Timestamp,
    pub max_timestamp: Timestamp,
    /// The last offset of the first batch that reached `max_timestamp`.
    max_timestamp_offset: Offset,
    indexed_position: Position,
    indexed_timestamp: Timestamp,
}

impl Summary {
    /// Retention and compaction run on record time, where the records have any.
    pub fn newest_time(&self) -> Timestamp {
        if self.max_timestamp.0 >= 0 { self.max_timestamp } else { self.written }
    }

    /// Where gaps are allowed, only the segment's end shows that its last batch has moved.
    pub fn check_bounds(&self, at: Position, header: BatchHeader) -> Result<BatchHeader, Flaw> {
        let fits = match at + header.size_bytes() as u64 == self.size {
            true => header.next_offset() == self.end,
            false => header.next_offset() < self.end,
        };
        if fits { Ok(header) } else { Err(Flaw::Misplaced(header.base_offset)) }
    }
}

#[derive(Debug)]
pub(super) struct Segment {
    pub summary: Summary,
    pub indexes: [Index; 2],
    pub aborts: Aborts,
    pub files: Arc<Files>,
    /// From when the file is closed with unflushed batches, until they are flushed.
    pub anchor: Option<Anchor>,
    /// The summary in the checkpoint, if the files are known to match it.
    pub saved: Option<Summary>,
    /// A random number that spreads out time-based rolls.
    pub jitter_seed: i64,
}

impl Segment {
    pub fn empty(files: Arc<Files>) -> Self {
        let summary = Summary {
            base: files.base,
            end: files.base,
            records_end: files.base,
            size: Position(0),
            began: Timestamp::NONE,
            written: Timestamp::NONE,
            max_timestamp: Timestamp::NONE,
            max_timestamp_offset: files.base,
            indexed_position: Position(0),
            indexed_timestamp: Timestamp::NONE,
        };
        let indexes = IndexKind::BOTH.map(Index::empty);
        let aborts = Aborts::default();
        let jitter_seed = fastrand::i64(0..);
        Self { summary, indexes, aborts, files, anchor: None, saved: None, jitter_seed }
    }

    pub fn is_empty(&self) -> bool {
        self.summary.size == Position(0)
    }

    pub fn index(&self, kind: IndexKind) -> &Index {
        &self.indexes[kind as usize]
    }

    /// Takes in the batch that has just been written at the segment's end.
    pub fn observe(&mut self, header: &BatchHeader, index_interval_bytes: u64, now: Timestamp) {
        if self.is_empty() {
            self.summary.began = time_of(header, now);
        }
        let summary = &mut self.summary;
        let position = summary.size;
        summary.end = header.next_offset();
        if header.record_count > 0 {
            summary.records_end = summary.end;
        }
        summary.size = position + header.size_bytes() as u64;
        summary.written = now;
        if header.max_timestamp > summary.max_timestamp {
            summary.max_timestamp = header.max_timestamp;
            summary.max_timestamp_offset = header.last_offset();
        }
        if summary.indexed_position.bytes_until(position) > index_interval_bytes {
            summary.indexed_position = position;
            let relative = header.last_offset() - summary.base;
            self.indexes[IndexKind::Offset as usize].push(relative, position.0 as u32);
            self.index_max_timestamp();
        }
    }

    /// Kafka's tools expect a closed segment's time index to end with its greatest timestamp.
    pub fn index_max_timestamp(&mut self) {
        let summary = &mut self.summary;
        if summary.max_timestamp > summary.indexed_timestamp {
            summary.indexed_timestamp = summary.max_timestamp;
            let relative = (summary.max_timestamp_offset - summary.base) as u32;
            self.indexes[IndexKind::Time as usize].push(summary.max_timestamp.0, relative);
        }
    }
}

/// A batch's own time, or the broker's if it carries none.
pub(super) fn time_of(header: &BatchHeader, now: Timestamp) -> Timestamp {
    if header.max_timestamp.0 >= 0 { header.max_timestamp } else { now }
}
