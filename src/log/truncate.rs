//! Cuts a closed log back to an offset. Opening it afterwards rebuilds the epochs and the derived
//! state from what is left, so they roll back by the same code that recovers them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::checkpoint::{self, Checkpoint};
use super::compaction::swap;
use super::error::At;
use super::segment::{self, Files, LOG};
use super::{Damage, Flaw, Gaps, LogError, Scanner, recovery};
use crate::io::file::{optional, replace, sync_path};
use crate::types::{Offset, Position};

/// Removes every batch that holds `end` or a later offset, and returns the log's new end, which
/// in a compacted log may lie well before `end`. Blocks.
/// A crash part-way leaves a log that opens, with some of those batches still in it.
///
/// The next append goes to a new file. Bytes queued on a socket still point into the old one, and
/// must never turn into other batches.
pub fn truncate(folder: &Path, end: Offset) -> Result<Offset, LogError> {
    swap::settle(folder)?;
    let (mut bases, gaps) = (segment::list(folder)?, Gaps::load(folder)?);
    let later = bases.split_off(bases.partition_point(|&base| base <= end).max(1).min(bases.len()));
    let base = bases.last().copied().unwrap_or(end);
    let path = segment::path_of(folder, base, LOG);
    let kept = (!bases.is_empty()).then(|| good_part(&path, base, end, gaps)).transpose()?;
    let (position, end) = match kept {
        // Cutting there would drop records that the caller counts on keeping.
        Some((at, next, Some(flaw))) if next < end => return Err(flaw.in_file(&path, at, next)),
        Some((position, next, _)) => (position, next),
        None => (Position(0), end),
    };

    rewind_checkpoint(folder, &bases, end)?;
    later.into_iter().rev().try_for_each(|base| segment::remove(folder, base))?;
    if position == Position(0) {
        let name = path.file_name().expect("a segment has a name").to_string_lossy();
        replace(folder, &name, &[]).at(&path)?;
    } else {
        recovery::cut(&path, position)?;
        Files::create(&folder.into(), end)?;
        sync_path(folder).at(folder)?;
    }
    Ok(end)
}

/// Empties a closed log, and lets it begin at `start`. Blocks. A crash part-way leaves a log that
/// opens, as a prefix of the old one or as an empty one.
pub fn restart(folder: &Path, start: Offset) -> Result<(), LogError> {
    swap::settle(folder)?;
    let path = folder.join(checkpoint::NAME);
    optional(fs::remove_file(&path)).and_then(|_| sync_path(folder)).at(&path)?;
    segment::list(folder)?.into_iter().rev().try_for_each(|base| segment::remove(folder, base))?;
    sync_path(folder).at(folder)?;
    Files::create(&folder.into(), start)?;
    sync_path(folder).at(folder)
}

/// Moves the checkpoint back to the start of a `kept` segment, if it reaches `end`.
fn rewind_checkpoint(folder: &Path, kept: &[Offset], end: Offset) -> Result<(), LogError> {
    let Some(mut checkpoint) = Checkpoint::load(folder)? else { return Ok(()) };
    if checkpoint.segments.last().is_some_and(|(summary, _)| summary.end < end) {
        return Ok(());
    }
    // With no snapshot at all, recovery starts from the first segment. So it does if an earlier
    // truncation has left the checkpoint with none, and then no later snapshot fits.
    let mut resume = (Offset(0), Vec::new());
    for &base in kept.iter().rev().filter(|_| !checkpoint.segments.is_empty()) {
        if let Some(snapshot) = checkpoint::load_snapshot(folder, base)? {
            resume = (base, snapshot);
            break;
        }
    }
    checkpoint.segments.retain(|(summary, _)| summary.base < resume.0);
    checkpoint.derived = resume.1;
    checkpoint.start = checkpoint.start.min(end);
    checkpoint.committed = checkpoint.committed.min(end);
    checkpoint.progress.clean_end = checkpoint.progress.clean_end.min(end);
    checkpoint.store(folder)
}

/// The position and offset at which a segment's intact batches before `end` stop, and the flaw
/// there, if any.
fn good_part(
    path: &Path,
    base: Offset,
    end: Offset,
    gaps: Gaps,
) -> Result<(Position, Offset, Option<Flaw>), LogError> {
    let file = File::open(path).at(path)?;
    let size = Position(file.metadata().at(path)?.len());
    let mut scanner = Scanner::sweep(&file, size);
    let (mut position, mut next) = (Position(0), base);
    while position < size {
        match scanner.verified(position, next, gaps) {
            Ok(header) if header.next_offset() > end => break,
            Ok(header) => {
                (position, next) = (position + header.size_bytes() as u64, header.next_offset());
            }
            Err(Flaw::Io(error)) => return Err(error).at(path),
            Err(flaw) => return Ok((position, next, Some(flaw))),
        }
    }
    Ok((position, next, None))
}

/// Reads every batch of a closed log, flushed or not, and returns the first damage. A swap that
/// was under way must have been finished.
pub fn find_damage(folder: &Path) -> Result<Option<Damage>, LogError> {
    let saved =
        Checkpoint::load(folder)?.and_then(|checkpoint| checkpoint.segments.last().copied());
    let flushed = saved.map_or(Offset(0), |(summary, _)| summary.end);
    let (bases, gaps) = (segment::list(folder)?, Gaps::load(folder)?);
    if bases.is_empty() && saved.is_some() {
        let (file, cause) = (folder.to_owned(), "every segment is missing".to_owned());
        return Ok(Some(Damage { file, position: Position(0), offset: flushed, cause }));
    }
    for (at, &base) in bases.iter().enumerate() {
        let file = segment::path_of(folder, base, LOG);
        let (position, offset, flaw) = good_part(&file, base, Offset(i64::MAX), gaps)?;
        let expected = bases.get(at + 1).copied().unwrap_or(flushed.max(offset));
        let newest_gone = saved.is_some_and(|(last, _)| at + 1 == bases.len() && last.base > base);
        let cause = match flaw {
            Some(flaw) => flaw.to_string(),
            None if offset != expected => {
                format!("the records up to offset {expected} are missing")
            }
            None if newest_gone => "the segment after it is missing".to_owned(),
            None => continue,
        };
        return Ok(Some(Damage { file, position, offset, cause }));
    }
    Ok(None)
}

/// The `.log` files that truncating to `offset` would change or remove.
pub fn segment_files_from(folder: &Path, offset: Offset) -> Result<Vec<PathBuf>, LogError> {
    let bases = segment::list(folder)?;
    let first = bases.partition_point(|&base| base < offset).saturating_sub(1);
    Ok(bases[first..].iter().map(|&base| segment::path_of(folder, base, LOG)).collect())
}
