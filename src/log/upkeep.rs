//! A log's background work: swapping compacted segments in, removing expired ones, storing index
//! entries, and checkpoints. Appends go on meanwhile; upkeep touches only what was written before
//! it was planned.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::append::sync;
use super::checkpoint::Checkpoint;
use super::compaction::swap::Swap;
use super::error::At;
use super::index::{Index, IndexKind};
use super::segment::{self, Files, LOG, Segment};
use super::{Log, LogError, aborts};
use crate::types::Offset;

/// An index keeps about this much in memory before it is written out.
const UNSTORED_INDEX_BYTES_MAX: usize = 4096;

pub struct Upkeep {
    folder: Arc<Path>,
    swap: Option<Swap>,
    doomed: Vec<Offset>,
    index_writes: Vec<IndexWrite>,
    /// For each `.txnindex`: its segment, and where the bytes go.
    abort_writes: Vec<(Offset, (u64, Vec<u8>))>,
    /// What to sync first, and then the checkpoint.
    checkpoint: Option<(Vec<PathBuf>, Checkpoint)>,
}

struct IndexWrite {
    base: Offset,
    kind: IndexKind,
    at: u64,
    bytes: Vec<u8>,
}

impl Log {
    /// Asks the next upkeep to flush and checkpoint, unless nothing has changed since the last.
    pub fn request_checkpoint(&mut self) {
        self.checkpoint_wanted |= self.start != self.saved_start
            || self.committed != self.saved_committed
            || !self.doomed.is_empty()
            || self.segments.iter().any(|segment| segment.is_unsaved() && !segment.is_empty());
    }

    /// Takes back the request that opening a log makes, if all that a restart would read again is
    /// under `bytes` of the active segment.
    pub fn spare_checkpoint_below(&mut self, bytes: u64) {
        let closed_are_saved = !self.segments.iter().rev().skip(1).any(Segment::is_unsaved);
        self.checkpoint_wanted &= !closed_are_saved || self.unsaved_bytes() >= bytes;
    }

    /// How much a restart would have to read, if it came now.
    pub fn unsaved_bytes(&self) -> u64 {
        let saved = |segment: &Segment| segment.saved.map_or(0, |summary| summary.size.0);
        self.segments.iter().map(|segment| segment.summary.size.0 - saved(segment)).sum()
    }

    /// The start offset that a restart would find.
    pub fn saved_start(&self) -> Offset {
        self.saved_start
    }

    pub fn needs_upkeep(&self) -> bool {
        let is_long = |index: &Index| index.unstored().1.len() >= UNSTORED_INDEX_BYTES_MAX;
        self.checkpoint_wanted || self.swap.is_some() || self.active().indexes.iter().any(is_long)
    }

    /// `derived` gives the snapshot of everything observed so far.
    pub fn plan_upkeep(&mut self, derived: impl FnOnce() -> Vec<u8>) -> Upkeep {
        let indexes = self.segments.iter().flat_map(|segment| {
            segment.indexes.iter().map(|index| (segment.summary.base, index.kind, index.unstored()))
        });
        let index_writes = indexes
            .filter(|(_, _, (_, bytes))| !bytes.is_empty())
            .map(|(base, kind, (at, bytes))| IndexWrite { base, kind, at, bytes: bytes.to_vec() })
            .collect();
        let checkpoint = (std::mem::take(&mut self.checkpoint_wanted) || self.swap.is_some())
            .then(|| (self.unsaved_paths(), self.checkpoint(derived())));
        // Only with a checkpoint, behind which no rewind reaches.
        let abort_writes = (self.segments.iter())
            .filter(|it| checkpoint.is_some() && it.aborts.has_unstored())
            .map(|it| (it.summary.base, it.aborts.unstored()))
            .collect();
        let (folder, doomed) = (Arc::clone(&self.folder), self.doomed.clone());
        Upkeep { folder, swap: self.swap.clone(), doomed, index_writes, abort_writes, checkpoint }
    }

    /// Call only if `upkeep` ran without error. If it did not, a later one does its work.
    pub fn finish_upkeep(&mut self, upkeep: Upkeep) {
        if let Some(swap) = upkeep.swap {
            self.swap = None;
            let files = Files::unopened(&self.folder, swap.base);
            self.segment_mut(swap.base).into_iter().for_each(|it| it.files = Arc::clone(&files));
        }
        self.doomed.drain(..upkeep.doomed.len());
        for write in upkeep.index_writes {
            if let Some(segment) = self.segment_mut(write.base) {
                segment.indexes[write.kind as usize].mark_stored(write.bytes.len());
            }
        }
        for (base, (_, bytes)) in upkeep.abort_writes {
            self.segment_mut(base).into_iter().for_each(|it| it.aborts.mark_stored(bytes.len()));
        }
        let Some((_, checkpoint)) = upkeep.checkpoint else { return };
        (self.saved_start, self.saved_committed) = (checkpoint.start, checkpoint.committed);
        checkpoint.segments.last().inspect(|(summary, _)| self.note_flushed(summary.end));
        for (summary, _) in checkpoint.segments {
            self.named = self.named.max(Some(summary.base));
            // One that was compacted meanwhile is saved already, and not as this summary says.
            if let Some(segment) = self.segment_mut(summary.base).filter(|it| it.is_unsaved()) {
                segment.saved = Some(summary);
            }
        }
    }

    fn unsaved_paths(&self) -> Vec<PathBuf> {
        let unsaved = self.segments.iter().filter(|segment| segment.is_unsaved());
        let files = unsaved.flat_map(|segment| {
            // Of an empty index there is only the name, which is flushed with the folder.
            let indexes = segment.indexes.iter().filter(|index| index.entry_count() > 0);
            let extensions = indexes.map(|index| index.kind.extension()).chain([LOG]);
            extensions.map(|extension| segment.files.path(extension))
        });
        let aborting = self.segments.iter().filter(|segment| segment.aborts.has_unstored());
        let aborts = aborting.map(|segment| segment.files.path(aborts::EXTENSION));
        files.chain(aborts).chain(self.folder_paths()).collect()
    }

    fn checkpoint(&self, derived: Vec<u8>) -> Checkpoint {
        let describe =
            |segment: &Segment| (segment.summary, segment.indexes.each_ref().map(Index::digest));
        let segments = self.segments.iter().map(describe).collect();
        let aborting = self.segments.iter().filter(|it| !it.aborts.entries.is_empty());
        Checkpoint {
            start: self.start,
            committed: self.committed,
            segments,
            epochs: self.epochs.clone(),
            derived,
            progress: self.progress,
            aborts: aborting.map(|it| (it.summary.base, it.aborts.digest)).collect(),
        }
    }
}

impl Segment {
    pub(super) fn is_unsaved(&self) -> bool {
        self.saved != Some(self.summary)
    }
}

impl Upkeep {
    /// Blocks. Removal comes first, because on a full disk the rest needs the room that it makes.
    pub fn run(&self) -> Result<(), LogError> {
        self.swap.iter().try_for_each(Swap::run)?;
        self.doomed.iter().try_for_each(|&base| segment::remove(&self.folder, base))?;
        for write in &self.index_writes {
            let path = segment::path_of(&self.folder, write.base, write.kind.extension());
            let file = OpenOptions::new().write(true).open(&path).at(&path)?;
            file.write_all_at(&write.bytes, write.at).at(&path)?;
        }
        for (base, (at, bytes)) in &self.abort_writes {
            aborts::store(&segment::path_of(&self.folder, *base, aborts::EXTENSION), *at, bytes)?;
        }
        let Some((paths, checkpoint)) = &self.checkpoint else { return Ok(()) };
        paths.iter().try_for_each(|path| sync(path))?;
        checkpoint.store(&self.folder)?;
        self.swap.iter().try_for_each(Swap::close)
    }
}
