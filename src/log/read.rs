//! Finds batches by offset and records by time.

use std::io;
use std::sync::Arc;

use super::compaction::GROWTH_MAX;
use super::error::At;
use super::index::{Floor, Index, IndexKind};
use super::segment::{Files, LOG, Segment};
use super::{Flaw, Gaps, Log, LogError, Placed, Scanner};
use crate::io::file::read_exact_at;
use crate::io::{Access, FileRange};
use crate::record::{BatchHeader, BatchView};
use crate::types::{Offset, Position, Timestamp};

/// Whole batches from one segment. There are none if all that was asked for is in a gap.
#[derive(Clone, Debug)]
pub struct Located {
    pub range: FileRange,
    pub first_batch_bytes: usize,
    /// Whether a later read, as of the next segment, has more of what was asked for.
    pub continues: bool,
}

pub struct ReadPlan {
    files: Arc<Files>,
    size: Position,
    from: Seek,
    /// `None` reads to the end of the segment.
    until: Option<Seek>,
    pub continues: bool,
    gaps: Gaps,
    _reader: Arc<()>,
}

/// The way to the batch that holds an offset or, if that is in a gap, to the next.
#[derive(Clone, Copy)]
pub(super) enum Seek {
    Found(Placed),
    Search(Offset, Floor),
}

impl Log {
    /// Plans to read from the batch that holds `from` up to the one that holds `until`.
    /// Both must be in the log, and `from` the lesser.
    pub fn plan_read(&mut self, from: Offset, until: Offset) -> ReadPlan {
        assert!(self.start <= from && from < until && until <= self.end());
        let at = self.segments.partition_point(|segment| segment.summary.end <= from);
        if at + 1 < self.segments.len() {
            self.keep_open(self.segments[at].summary.base);
        }
        let segment = &self.segments[at];
        ReadPlan {
            files: Arc::clone(&segment.files),
            size: segment.summary.size,
            from: self.seek(segment, from),
            until: (until < segment.summary.end).then(|| self.seek(segment, until)),
            continues: until > segment.summary.end,
            gaps: self.gaps,
            _reader: Arc::clone(&self.readers),
        }
    }

    /// Where a consumer's read from `from` should begin: in a later segment, if the rest of this one
    /// is empty batches. librdkafka takes a reply without records for one that was cut short, and
    /// after ten reports an error.
    pub fn skip_empty_batches(&self, from: Offset, until: Offset) -> Offset {
        let at = self.segments.partition_point(|segment| segment.summary.end <= from);
        let summaries = self.segments.range(at..).map(|segment| &segment.summary);
        let empty =
            summaries.take_while(|it| it.records_end <= from.max(it.base) && it.end < until);
        empty.last().map_or(from, |summary| summary.end)
    }

    pub(super) fn seek(&self, segment: &Segment, offset: Offset) -> Seek {
        match self.recent.front().filter(|oldest| oldest.base_offset <= offset) {
            Some(_) => Seek::Found(self.recent[self.recent.partition_point(|it| it.end <= offset)]),
            None => {
                let relative = offset - segment.summary.base;
                Seek::Search(offset, segment.index(IndexKind::Offset).floor(relative))
            }
        }
    }

    pub fn max_timestamp(&self) -> Timestamp {
        let greatest = self.segments.iter().map(|segment| segment.summary.max_timestamp).max();
        greatest.unwrap_or(Timestamp::NONE)
    }

    /// Plans to find the first record at or after `from` whose time is `target` or later.
    pub fn plan_time_search(&self, target: Timestamp, from: Offset) -> TimePlan {
        let reaches = |segment: &&Segment| {
            segment.summary.end > from
                && !segment.is_empty()
                && segment.summary.max_timestamp >= target
        };
        // The first may reach the target only before `from`. The second then holds the answer.
        let segments =
            self.segments.iter().filter(reaches).take(2).map(|segment| {
                (segment.files.closed(), segment.summary.size, segment.indexes.clone())
            });
        let (gaps, _reader) = (self.gaps, Arc::clone(&self.readers));
        TimePlan { segments: segments.collect(), target, from, gaps, _reader }
    }
}

impl ReadPlan {
    pub fn opens_files(&self) -> bool {
        let reads_index = |seek: &Seek| matches!(seek, Seek::Search(_, Floor::Within { .. }));
        let needs_index = self.until.iter().chain([&self.from]).any(reads_index);
        self.files.open_log().is_none()
            || (needs_index && !self.files.index_is_open(IndexKind::Offset))
    }

    pub fn run(&self, access: Access) -> Result<Located, LogError> {
        let file = self.files.log(access)?;
        let mut scanner = Scanner::lookup(file, self.size, access);
        let first = find(&self.files, &mut scanner, self.from, self.gaps, access)?;
        let end = match self.until {
            Some(until) => find(&self.files, &mut scanner, until, self.gaps, access)?.position,
            None => self.size,
        };
        let length = first.position.bytes_until(end) as usize;
        let range = FileRange { file: Arc::clone(file), start: first.position, length };
        Ok(Located { range, first_batch_bytes: first.size_bytes, continues: self.continues })
    }
}

pub(super) fn find(
    files: &Files,
    scanner: &mut Scanner,
    seek: Seek,
    gaps: Gaps,
    access: Access,
) -> Result<Placed, LogError> {
    let (offset, floor) = match seek {
        Seek::Found(placed) => return Ok(placed),
        Seek::Search(offset, floor) => (offset, floor),
    };
    let indexed = resolve(files, IndexKind::Offset, floor, offset - files.base, access)?;
    let mut position = Position(indexed.unwrap_or(0).into());
    loop {
        let header = header_at(files, scanner, position, offset)?;
        let size_bytes = header.size_bytes();
        if header.last_offset() >= offset {
            let (base_offset, end) = (header.base_offset, header.next_offset());
            // A follower takes a gap before the first batch of a read on trust.
            if base_offset > offset && !gaps.lets_follow(offset, base_offset) {
                return Err(Flaw::Misplaced(base_offset).in_file(
                    &files.path(LOG),
                    position,
                    offset,
                ));
            }
            return Ok(Placed { base_offset, end, position, size_bytes });
        }
        position = position + size_bytes as u64;
    }
}

fn header_at(
    files: &Files,
    scanner: &mut Scanner,
    position: Position,
    near: Offset,
) -> Result<BatchHeader, LogError> {
    scanner.header(position).map_err(|flaw| flaw.in_file(&files.path(LOG), position, near))
}

fn resolve(
    files: &Files,
    kind: IndexKind,
    floor: Floor,
    key: i64,
    access: Access,
) -> Result<Option<u32>, LogError> {
    let (at, length) = match floor {
        Floor::Value(value) => return Ok(value),
        Floor::Within { at, length } => (Position(at), length),
    };
    let mut block = vec![0; length];
    match read_exact_at(files.index(kind, access)?, &mut block, at, access) {
        Ok(()) => Ok(kind.floor(&block, key)),
        Err(error) => Err(error).at(&files.path(kind.extension())),
    }
}

pub struct TimePlan {
    segments: Vec<(Arc<Files>, Position, [Index; 2])>,
    target: Timestamp,
    from: Offset,
    gaps: Gaps,
    _reader: Arc<()>,
}

impl TimePlan {
    /// Blocks. `bytes_max` is the most that a produced batch may decompress to.
    pub fn run(&self, bytes_max: usize) -> Result<Option<(Offset, Timestamp)>, LogError> {
        let access = Access::Blocking;
        for (files, size, [offsets, times]) in &self.segments {
            let key = self.target.0;
            let indexed = resolve(files, IndexKind::Time, times.floor(key), key, access)?;
            let mut offset = self.from.max(files.base + indexed.map_or(0, i64::from));
            let mut scanner = Scanner::lookup(files.log(access)?, *size, access);
            let seek = Seek::Search(offset, offsets.floor(offset - files.base));
            let mut position = find(files, &mut scanner, seek, self.gaps, access)?.position;
            while position < *size {
                let header = header_at(files, &mut scanner, position, offset)?;
                if header.max_timestamp >= self.target {
                    let path = files.path(LOG);
                    let batch =
                        BatchView { header, bytes: scanner.batch(position, &header).at(&path)? };
                    if !batch.checksum_holds() {
                        return Err(Flaw::Checksum.in_file(&path, position, offset));
                    }
                    let found =
                        self.search(batch, bytes_max.saturating_mul(GROWTH_MAX)).at(&path)?;
                    if found.is_some() {
                        return Ok(found);
                    }
                }
                (position, offset) = (position + header.size_bytes() as u64, header.next_offset());
            }
        }
        Ok(None)
    }

    fn search(
        &self,
        batch: BatchView,
        bytes_max: usize,
    ) -> io::Result<Option<(Offset, Timestamp)>> {
        for record in batch.records(&mut Vec::new(), bytes_max).map_err(io::Error::other)? {
            let record = record.map_err(io::Error::other)?;
            if record.offset >= self.from && record.timestamp >= self.target {
                return Ok(Some((record.offset, record.timestamp)));
            }
        }
        Ok(None)
    }
}
