//! Compares what was read back with what was acknowledged. No I/O.
//!
//! A lane numbers its records from zero, writes them to one partition, and has them acknowledged
//! in order. So a sound log shows each lane's numbers once each and rising, up to the last one
//! acknowledged at least. Memory grows only with the gaps found.

use std::collections::BTreeMap;

use ringroad::record::BatchView;
use ringroad::types::Offset;
use serde::Serialize;

use super::payload::Payload;

const EXAMPLES_MAX: usize = 10;
/// Twice the largest batch that the flags allow.
pub const PLAIN_BYTES_MAX: usize = 128 << 20;

/// What one lane wrote.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    pub partition: i32,
    pub sent: u64,
    pub acknowledged: u64,
}

/// Counts of records.
#[derive(Debug, Default, Serialize)]
pub struct Verdict {
    pub passed: bool,
    pub acknowledged: u64,
    pub lost: u64,
    pub doubled: u64,
    pub reordered: u64,
    pub corrupt: u64,
    /// The first findings, in words.
    pub examples: Vec<String>,
}

#[derive(Debug)]
struct Trail {
    written: Written,
    /// One more than the highest number seen.
    next: u64,
    /// The numbers below `next` not yet seen: each range's end, by its start.
    gaps: BTreeMap<u64, u64>,
}

#[derive(Debug)]
pub struct Checker<'a> {
    payload: &'a Payload,
    trails: Vec<Trail>,
    verdict: Verdict,
}

impl<'a> Checker<'a> {
    /// `lanes` is in the order of the lanes' numbers.
    pub fn new(payload: &'a Payload, lanes: impl IntoIterator<Item = Written>) -> Self {
        let trail = |written| Trail { written, next: 0, gaps: BTreeMap::new() };
        Self {
            payload,
            trails: lanes.into_iter().map(trail).collect(),
            verdict: Verdict::default(),
        }
    }

    /// Takes each partition's batches in the order of the log. A batch may begin before `start`,
    /// with records that no consumer would be given.
    pub fn read(
        &mut self,
        partition: i32,
        start: Offset,
        batch: &BatchView<'_>,
        scratch: &mut Vec<u8>,
    ) {
        let records = batch.checksum_holds().then(|| batch.records(scratch, PLAIN_BYTES_MAX));
        let Some(Ok(records)) = records else {
            self.verdict.corrupt += batch.header.record_count.max(1) as u64;
            return self.note(partition, batch.header.base_offset, "a damaged batch");
        };
        for record in records {
            match record {
                Ok(record) if record.offset < start => {}
                Ok(record) => self.see(partition, record.offset, record.value.unwrap_or_default()),
                Err(_) => {
                    self.verdict.corrupt += 1;
                    self.note(partition, batch.header.base_offset, "a malformed record");
                }
            }
        }
    }

    fn see(&mut self, partition: i32, offset: Offset, value: &[u8]) {
        let Some(stamp) = self.payload.stamp_of(value) else { return };
        let trail = self.trails.get_mut(stamp.lane as usize).filter(|trail| {
            trail.written.partition == partition && stamp.number < trail.written.sent
        });
        let (count, finding) = match trail.filter(|_| self.payload.is_intact(stamp, value)) {
            None => (&mut self.verdict.corrupt, "a record that was never sent there"),
            Some(trail) if stamp.number >= trail.next => return trail.advance_to(stamp.number),
            Some(trail) => match trail.fill_gap(stamp.number) {
                Some(()) => (&mut self.verdict.reordered, "a record behind one sent after it"),
                None => (&mut self.verdict.doubled, "a second copy of a record"),
            },
        };
        *count += 1;
        self.note(partition, offset, finding);
    }

    fn note(&mut self, partition: i32, offset: Offset, finding: &str) {
        if self.verdict.examples.len() < EXAMPLES_MAX {
            self.verdict
                .examples
                .push(format!("partition {partition}, offset {offset}: {finding}"));
        }
    }

    pub fn finish(self) -> Verdict {
        let mut verdict = self.verdict;
        for Trail { written, next, gaps } in self.trails {
            verdict.acknowledged += written.acknowledged;
            for (start, end) in gaps.into_iter().chain([(next, u64::MAX)]) {
                let lost = end.min(written.acknowledged).saturating_sub(start);
                verdict.lost += lost;
                if lost > 0 && verdict.examples.len() < EXAMPLES_MAX {
                    verdict.examples.push(format!(
                        "partition {}: {lost} lost, after the first {start} from their producer",
                        written.partition
                    ));
                }
            }
        }
        verdict.passed = verdict.lost + verdict.doubled + verdict.reordered + verdict.corrupt == 0;
        verdict
    }
}

impl Trail {
    fn advance_to(&mut self, number: u64) {
        if number > self.next {
            self.gaps.insert(self.next, number);
        }
        self.next = number + 1;
    }

    /// `None` if `number` was not missing.
    fn fill_gap(&mut self, number: u64) -> Option<()> {
        let (&start, &end) =
            self.gaps.range(..=number).next_back().filter(|gap| number < *gap.1)?;
        self.gaps.remove(&start);
        let sides = [(start, number), (number + 1, end)];
        self.gaps.extend(sides.into_iter().filter(|(start, end)| start < end));
        Some(())
    }
}
