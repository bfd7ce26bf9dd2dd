//! Opens a log. What the checkpoint covers is checked by size alone, and its indexes by checksum;
//! what lies beyond is read batch by batch. Only a torn tail is ever cut.

use std::collections::VecDeque;
use std::fs::{self, OpenOptions};
use std::path::Path;
use std::sync::Arc;

use super::aborts::{self, Aborts};
use super::checkpoint::{self, Checkpoint};
use super::compaction::swap;
use super::error::At;
use super::index::{Digest, Index, IndexKind};
use super::segment::{self, Files, LOG, Segment, Summary};
use super::{Aborted, Damage, Epochs, Flaw, Gaps, Log, LogError, Progress, Scanner};
use crate::io::Access;
use crate::io::file::optional;
use crate::record::{BatchHeader, Marker};
use crate::types::{Offset, Position, Timestamp};

/// State that follows from a log's batches. It is stored with the log and rolled back with it.
pub trait Derived: Default {
    fn observe(&mut self, header: &BatchHeader, now: Timestamp);
    /// Takes in any batch, with the marker that it holds. Gives the transaction that this aborts.
    fn observe_marked(
        &mut self,
        header: &BatchHeader,
        _marker: Option<Marker>,
        now: Timestamp,
    ) -> Option<Aborted> {
        self.observe(header, now);
        None
    }
    fn snapshot(&self) -> Vec<u8>;
    fn restore(snapshot: &[u8]) -> Option<Self>;
    /// The base offsets of the batches whose headers, observed alone, would give this state.
    fn needed_batches(&self) -> Vec<Offset>;
}

#[derive(Debug, Default)]
pub struct Findings {
    pub was_cut: bool,
    /// Damage that does not keep the records from being read.
    pub damage: Option<Damage>,
}

struct Recovery {
    folder: Arc<Path>,
    index_interval_bytes: u64,
    gaps: Gaps,
    now: Timestamp,
}

impl Log {
    /// Blocks. `folder` must exist; if it is empty, the log starts at offset zero.
    pub fn open<D: Derived>(
        folder: &Path,
        index_interval_bytes: u64,
        now: Timestamp,
    ) -> Result<(Self, D), LogError> {
        swap::settle(folder)?;
        let gaps = Gaps::load(folder)?;
        let recovery = Recovery { folder: folder.into(), index_interval_bytes, gaps, now };
        let checkpoint = Checkpoint::load(folder)?;
        let mut bases = VecDeque::from(segment::list(folder)?);
        if bases.is_empty() && checkpoint.is_none() {
            bases.push_back(Files::create(&recovery.folder, Offset(0))?.base);
        }
        let (mut log, snapshot) = recovery.restore::<D>(checkpoint, &mut bases)?;
        let mut derived = D::restore(&snapshot).unwrap_or_default();
        recovery.replay(&mut log, &mut derived, bases)?;

        log.start = log.start.clamp(log.segments[0].summary.base, log.end());
        log.saved_start = log.start;
        log.committed = log.committed.clamp(log.start, log.end());
        log.saved_committed = log.committed;
        log.epochs.forget_before(log.start);
        log.close_files();
        log.request_checkpoint();
        Ok((log, derived))
    }
}

impl Recovery {
    /// The log as far as the checkpoint knows it, and the derived state there. Takes the segments
    /// that it covers from `bases`.
    fn restore<D: Derived>(
        &self,
        checkpoint: Option<Checkpoint>,
        bases: &mut VecDeque<Offset>,
    ) -> Result<(Log, Vec<u8>), LogError> {
        let checkpoint = checkpoint.unwrap_or(Checkpoint {
            start: Offset(0),
            committed: Offset(0),
            segments: Vec::new(),
            epochs: Epochs::default(),
            derived: Vec::new(),
            progress: Progress::NONE,
            aborts: Vec::new(),
        });
        let Checkpoint { start, committed, mut epochs, mut derived, progress, .. } = checkpoint;
        let mut saved = checkpoint.segments;
        let Some(&first) = bases.front() else { return Err(self.missing(start)) };
        // Retention removes files before it writes the checkpoint.
        saved.retain(|(summary, _)| summary.base >= first);

        let mut segments = VecDeque::with_capacity(bases.len());
        for (at, (summary, digests)) in saved.iter().enumerate() {
            if bases.pop_front() != Some(summary.base) {
                return Err(self.missing(summary.base));
            }
            self.check_size(summary, saved.get(at + 1).map(|_| summary.size))?;
            let mut segment = self.restore_segment(summary, digests)?;
            segment.aborts = match checkpoint.aborts.binary_search_by_key(&summary.base, |it| it.0)
            {
                Ok(at) => {
                    self.restore_aborts::<D>(&saved, summary.base, checkpoint.aborts[at].1)?
                }
                Err(_) => Aborts::default(),
            };
            if at + 1 < saved.len() {
                segment.index_max_timestamp();
            }
            segments.push_back(segment);
        }
        if segments.is_empty() {
            bases.pop_front();
            segments.push_back(Segment::empty(self.unindexed(first)?));
            derived = checkpoint::load_snapshot(&self.folder, first)?.unwrap_or(derived);
        }
        let flushed = saved.last().map_or(first, |(summary, _)| summary.end);
        epochs.forget_from(flushed);
        let log = Log {
            folder: Arc::clone(&self.folder),
            segments,
            start,
            committed,
            flushed,
            epochs,
            recent: VecDeque::new(),
            savepoints: VecDeque::new(),
            opened: VecDeque::new(),
            doomed: Vec::new(),
            named: saved.last().map(|(summary, _)| summary.base),
            saved_start: start,
            saved_committed: committed,
            checkpoint_wanted: false,
            gaps: self.gaps,
            progress,
            swap: None,
            readers: Arc::default(),
            findings: Findings::default(),
        };
        Ok((log, derived))
    }

    fn check_size(&self, summary: &Summary, size_max: Option<Position>) -> Result<(), LogError> {
        let size = self.size_of(summary.base)?;
        if size >= summary.size && size_max.is_none_or(|size_max| size <= size_max) {
            return Ok(());
        }
        let cause = format!("it has {size} bytes, and {} were flushed", summary.size);
        Err(self.damage(summary.base, size.min(summary.size), summary.base, cause))
    }

    fn restore_segment(
        &self,
        summary: &Summary,
        digests: &[Digest; 2],
    ) -> Result<Segment, LogError> {
        let mut segment = Segment::empty(Files::unopened(&self.folder, summary.base));
        for (kind, digest) in IndexKind::BOTH.into_iter().zip(digests) {
            let path = segment.files.path(kind.extension());
            let bytes = optional(fs::read(&path)).at(&path)?;
            let saved = bytes.as_ref().and_then(|bytes| bytes.get(..digest.bytes as usize));
            let index = saved.map(|saved| Index::from_stored(kind, saved));
            let Some(index) = index.filter(|index| index.digest() == *digest) else {
                tracing::warn!("{path:?} is missing or damaged; building it again");
                return self.reindex(summary);
            };
            if bytes.is_some_and(|bytes| bytes.len() as u64 > digest.bytes) {
                let file = OpenOptions::new().write(true).open(&path);
                file.and_then(|file| file.set_len(digest.bytes)).at(&path)?;
            }
            segment.indexes[kind as usize] = index;
        }
        Ok(Segment { summary: *summary, saved: Some(*summary), ..segment })
    }

    /// Rebuilds the indexes of a segment's flushed part, in which any flaw is damage.
    fn reindex(&self, summary: &Summary) -> Result<Segment, LogError> {
        let files = Files::unopened(&self.folder, summary.base);
        files.empty_indexes()?;
        let mut segment = Segment::empty(Files::unopened(&self.folder, summary.base));
        let mut scanner = Scanner::sweep(files.log(Access::Blocking)?, summary.size);
        while segment.summary.size < summary.size {
            let Summary { size: at, end, .. } = segment.summary;
            let header = scanner
                .verified(at, end, self.gaps)
                .and_then(|header| summary.check_bounds(at, header))
                .map_err(|flaw| flaw.in_file(&files.path(LOG), at, end))?;
            segment.observe(&header, self.index_interval_bytes, summary.written);
        }
        Ok(segment)
    }

    /// The aborts of the segment at `base`, from its `.txnindex` or else from its batches.
    fn restore_aborts<D: Derived>(
        &self,
        saved: &[(Summary, [Digest; 2])],
        base: Offset,
        digest: Digest,
    ) -> Result<Aborts, LogError> {
        let path = segment::path_of(&self.folder, base, aborts::EXTENSION);
        if let Some(aborts) = Aborts::load(&path, digest)? {
            return Ok(aborts);
        }
        tracing::warn!("{path:?} is missing or damaged; building it again");
        // From the log's start, since a later snapshot knows of records that compaction removed.
        let snapshot = checkpoint::load_snapshot(&self.folder, saved[0].0.base)?;
        let mut derived = snapshot.and_then(|it| D::restore(&it)).unwrap_or_default();
        let mut found = Aborts::default();
        for (summary, _) in saved.iter().take_while(|(it, _)| it.base <= base) {
            let files = Files::unopened(&self.folder, summary.base);
            let log = files.path(LOG);
            let mut scanner = Scanner::sweep(files.log(Access::Blocking)?, summary.size);
            let (mut at, mut end) = (Position(0), summary.base);
            found = Aborts::default();
            while at < summary.size {
                let header = scanner.verified(at, end, self.gaps);
                let header = header.map_err(|flaw| flaw.in_file(&log, at, end))?;
                let marker = scanner.marker(at, &header).at(&log)?;
                if let Some(aborted) = derived.observe_marked(&header, marker, self.now) {
                    found.push(aborted);
                }
                (at, end) = (at + header.size_bytes() as u64, header.next_offset());
            }
        }
        optional(fs::remove_file(&path)).at(&path)?;
        found.store_all(&path).map(|()| found)
    }

    /// Reads the rest of the active segment, and then the `later` ones.
    fn replay<D: Derived>(
        &self,
        log: &mut Log,
        derived: &mut D,
        mut later: VecDeque<Offset>,
    ) -> Result<(), LogError> {
        loop {
            let flaw = self.replay_active(log, derived)?;
            if flaw.is_some() || later.front().is_some_and(|&next| next != log.end()) {
                log.findings.was_cut = true;
                return self.cut_torn_tail(log, flaw, later);
            }
            let Some(next) = later.pop_front() else { return Ok(()) };
            // The segment that a truncation begins has none yet.
            if checkpoint::load_snapshot(&self.folder, next)?.is_none() {
                checkpoint::store_snapshot(&self.folder, next, &derived.snapshot());
            }
            log.add_segment(self.unindexed(next)?);
        }
    }

    fn replay_active<D: Derived>(
        &self,
        log: &mut Log,
        derived: &mut D,
    ) -> Result<Option<Flaw>, LogError> {
        let files = Arc::clone(&log.active().files);
        let (path, size) = (files.path(LOG), self.size_of(files.base)?);
        if log.active().summary.size >= size {
            return Ok(None);
        }
        let mut scanner = Scanner::sweep(files.log(Access::Blocking)?, size);
        while log.active().summary.size < size {
            let (at, end) = (log.active().summary.size, log.end());
            let header = match scanner.verified(at, end, self.gaps) {
                Ok(header) => header,
                Err(flaw) => {
                    if matches!(flaw, Flaw::Io(_))
                        || scanner.resumes_after(at, end, self.gaps).at(&path)?
                    {
                        return Err(flaw.in_file(&path, at, end));
                    }
                    return Ok(Some(flaw));
                }
            };
            // The checksum does not cover the epoch.
            if header.leader_epoch < log.epochs.at(end + -1) {
                let cause = "its leader epoch is below the last batch's".to_owned();
                log.findings.damage =
                    Some(Damage { file: path.clone(), position: at, offset: end, cause });
            }
            log.observe(&header, self.index_interval_bytes, self.now);
            let marker = scanner.marker(at, &header).at(&path)?;
            if let Some(aborted) = derived.observe_marked(&header, marker, self.now) {
                log.note_aborted(aborted);
            }
        }
        Ok(None)
    }

    /// The log's good part has ended. That is a torn tail only if no later segment holds anything.
    fn cut_torn_tail(
        &self,
        log: &Log,
        flaw: Option<Flaw>,
        later: VecDeque<Offset>,
    ) -> Result<(), LogError> {
        let Summary { base, size, end, .. } = log.active().summary;
        let cause =
            flaw.map_or("the next segment does not follow on".to_owned(), |f| f.to_string());
        for &next in &later {
            if self.size_of(next)? > Position(0) {
                return Err(self.damage(base, size, end, cause));
            }
        }
        let path = log.active().files.path(LOG);
        let lost_bytes = size.bytes_until(self.size_of(base)?);
        tracing::warn!("{path:?}: cutting {lost_bytes} unflushed bytes from offset {end}: {cause}");
        later.into_iter().rev().try_for_each(|next| segment::remove(&self.folder, next))?;
        cut(&path, size)
    }

    /// A segment's files, with its indexes emptied.
    fn unindexed(&self, base: Offset) -> Result<Arc<Files>, LogError> {
        let files = Files::unopened(&self.folder, base);
        files.empty_indexes()?;
        let aborts = files.path(aborts::EXTENSION);
        optional(fs::remove_file(&aborts)).at(&aborts)?;
        Ok(files)
    }

    fn size_of(&self, base: Offset) -> Result<Position, LogError> {
        let path = segment::path_of(&self.folder, base, LOG);
        Ok(Position(fs::metadata(&path).at(&path)?.len()))
    }

    fn missing(&self, base: Offset) -> LogError {
        self.damage(base, Position(0), base, "the file is missing".to_owned())
    }

    fn damage(&self, base: Offset, position: Position, offset: Offset, cause: String) -> LogError {
        Damage { file: segment::path_of(&self.folder, base, LOG), position, offset, cause }.into()
    }
}

/// Shortens a file for good, so that no power loss can mix its old tail with a new one.
pub(super) fn cut(path: &Path, length: Position) -> Result<(), LogError> {
    let file = OpenOptions::new().write(true).open(path).at(path)?;
    file.set_len(length.0).and_then(|()| file.sync_all()).at(path)
}
