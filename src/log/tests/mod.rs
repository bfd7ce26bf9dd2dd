//! Drives a log as a replica does, beside a plain list of what it should hold.

mod compaction;
mod faults;
mod properties;
mod transactions;

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::*;
use crate::io::Access;
use crate::record::{Batch, BatchBuilder, BatchHeader, HEADER_BYTES, single_batch};
use crate::types::{Codec, Timestamp};

const NOW: Timestamp = Timestamp(1_000_000);

/// Every batch's base offset, so that one observed twice or never shows.
#[derive(Debug, Default, PartialEq)]
struct Seen(Vec<i64>);

impl Derived for Seen {
    fn observe(&mut self, header: &BatchHeader, _: Timestamp) {
        self.0.push(header.base_offset.0);
    }
    fn snapshot(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.0).unwrap()
    }
    fn restore(snapshot: &[u8]) -> Option<Self> {
        postcard::from_bytes(snapshot).ok().map(Self)
    }
    fn needed_batches(&self) -> Vec<Offset> {
        self.0.iter().copied().map(Offset).collect()
    }
}

fn tail(log: &Log) -> (Arc<fs::File>, Position) {
    log.plan_opening()(Access::Blocking).unwrap();
    log.tail()
}

struct Rig {
    folder: TempDir,
    log: Log,
    seen: Seen,
    limits: RollLimits,
    index_interval_bytes: u64,
    epoch: LeaderEpoch,
    /// Every batch from offset zero, with its records' times.
    model: Vec<(Batch, Vec<i64>)>,
}

impl Rig {
    fn new(segment_bytes: u64, index_interval_bytes: u64) -> Self {
        // In memory where possible: these tests flush thousands of times.
        let folder = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let (log, seen) = Log::open(folder.path(), index_interval_bytes, NOW).unwrap();
        let limits =
            RollLimits { segment_bytes, segment_ms: i64::MAX, jitter_ms: 0, index_bytes: 1 << 20 };
        Self {
            folder,
            log,
            seen,
            limits,
            index_interval_bytes,
            epoch: LeaderEpoch(0),
            model: Vec::new(),
        }
    }

    /// The batch that would come next: one record for each of `times`.
    fn next_batch(&self, times: &[i64], value: &[u8]) -> Batch {
        let mut builder = BatchBuilder::new();
        times.iter().for_each(|&time| builder.push(Timestamp(time), None, Some(value), &[]));
        let bytes = builder.finish(Codec::None.into(), None);
        let header = single_batch(&bytes).unwrap().header;
        let header =
            BatchHeader { base_offset: self.log.end(), leader_epoch: self.epoch, ..header };
        Batch { header, body: bytes.slice(HEADER_BYTES..) }
    }

    fn append(&mut self, times: &[i64], value: &[u8]) {
        let batch = self.next_batch(times, value);
        if self.log.room_for([&batch.header].into_iter(), &self.limits, NOW) == 0 {
            self.roll();
        }
        let (file, position) = tail(&self.log);
        file.write_all_at(&batch.to_bytes(), position.0).unwrap();
        self.log.observe(&batch.header, self.index_interval_bytes, NOW);
        self.seen.observe(&batch.header, NOW);
        self.model.push((batch, times.to_vec()));
    }

    fn roll(&mut self) {
        if let Some(roll) = self.log.plan_roll(self.seen.snapshot()) {
            self.log.finish_roll(roll.run().unwrap());
        }
    }

    fn upkeep(&mut self) {
        let upkeep = self.log.plan_upkeep(|| self.seen.snapshot());
        upkeep.run().unwrap();
        self.log.finish_upkeep(upkeep);
    }

    fn checkpoint(&mut self) {
        self.log.request_checkpoint();
        self.upkeep();
    }

    /// Forgets all that is in memory, as a crash does.
    fn reopen(&mut self) -> Result<(), LogError> {
        (self.log, self.seen) = Log::open(self.folder.path(), self.index_interval_bytes, NOW)?;
        Ok(())
    }

    fn keep_in_model(&mut self, end: Offset) {
        self.model.retain(|(batch, _)| batch.header.next_offset() <= end);
    }

    fn files(&self, extension: &str) -> Vec<PathBuf> {
        let bases = segment::list(self.folder.path()).unwrap();
        bases
            .into_iter()
            .map(|base| segment::path_of(self.folder.path(), base, extension))
            .collect()
    }

    fn read(&mut self, from: Offset, until: Offset) -> Vec<u8> {
        let plan = self.log.plan_read(from, until);
        let located = plan.run(Access::Cached).or_else(|_| plan.run(Access::Blocking)).unwrap();
        let mut bytes = vec![0; located.range.length];
        located.range.file.read_exact_at(&mut bytes, located.range.start.0).unwrap();
        assert_eq!(
            single_batch(&bytes[..located.first_batch_bytes]).unwrap().bytes.len(),
            located.first_batch_bytes
        );
        bytes
    }

    /// Holds the log to the model: its end, derived state, epochs, and every lookup.
    fn check(&mut self) {
        let (model, start) = (self.model.clone(), self.log.start());
        let end = model.last().map_or(Offset(0), |(batch, _)| batch.header.next_offset());
        assert_eq!(self.log.end(), end);
        assert_eq!(
            self.seen,
            Seen(model.iter().map(|(batch, _)| batch.header.base_offset.0).collect())
        );

        let mut records = Vec::new();
        for (batch, times) in &model {
            for (delta, &time) in (0..).zip(times) {
                let offset = batch.header.base_offset + delta;
                if offset >= start {
                    assert_eq!(self.read(offset, batch.header.next_offset()), batch.to_bytes());
                    assert_eq!(self.log.epochs().at(offset), batch.header.leader_epoch);
                    records.push((offset, Timestamp(time)));
                }
            }
        }
        for &(_, time) in records.iter().step_by(records.len() / 20 + 1) {
            for target in [time, Timestamp(time.0 + 1)] {
                let expected = records.iter().copied().find(|&(_, time)| time >= target);
                assert_eq!(
                    self.log.plan_time_search(target, start).run(1 << 20).unwrap(),
                    expected
                );
            }
        }
    }
}

fn edit(path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    edit(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn lookups_cross_index_blocks_in_the_file_and_in_memory() {
    let mut rig = Rig::new(1 << 20, 0);
    for time in 0..1500 {
        rig.append(&[2 * time], b"x");
        if rig.log.needs_upkeep() {
            rig.upkeep();
        }
    }
    assert!(fs::metadata(&rig.files("index")[0]).unwrap().len() > 4096);
    rig.check();
    rig.checkpoint();
    rig.reopen().unwrap();
    rig.check();
}

#[test]
fn a_segment_rolls_on_size_on_record_time_and_on_a_full_index() {
    let segments = |configure: fn(&mut RollLimits)| {
        let mut rig = Rig::new(1 << 20, 0);
        configure(&mut rig.limits);
        (0..6).for_each(|time| rig.append(&[time * 10], &[0; 32]));
        segment::list(rig.folder.path()).unwrap().iter().map(|base| base.0).collect::<Vec<_>>()
    };
    assert_eq!(segments(|_| {}), [0]);
    assert_eq!(segments(|limits| limits.segment_bytes = 200), [0, 2, 4]);
    assert_eq!(segments(|limits| limits.segment_ms = 20), [0, 3]);
    assert_eq!(segments(|limits| limits.index_bytes = 48), [0, 4]);
}

#[test]
fn retention_takes_whole_committed_segments_oldest_first() {
    let start_after = |retention: Retention, committed: i64| {
        let mut rig = Rig::new(100, 0);
        // The second segment is newer than the third.
        [100, 500, 200, 400].into_iter().for_each(|time| rig.append(&[time], &[0; 32]));
        let wants_roll = rig.log.expire(retention, Offset(committed), Timestamp(1000));
        rig.upkeep();
        assert_eq!(rig.files("log").len() as i64, 4 - rig.log.start().0);
        (rig.log.start().0, wants_roll)
    };
    let (ms, bytes) =
        (|ms| Retention { ms: Some(ms), bytes: None }, |b| Retention { ms: None, bytes: Some(b) });
    assert_eq!(start_after(Retention::default(), 4), (0, false));
    assert_eq!(start_after(ms(900), 4), (0, false));
    assert_eq!(start_after(ms(700), 4), (1, false));
    assert_eq!(start_after(ms(499), 4), (3, true));
    assert_eq!(start_after(ms(499), 2), (2, false));
    assert_eq!(start_after(bytes(200), 4), (2, false));
    assert_eq!(start_after(bytes(201), 4), (1, false));
}

#[test]
fn an_epoch_ends_where_the_next_known_one_begins() {
    let mut epochs = Epochs::default();
    for (epoch, start) in [(2, 0), (3, 10), (4, 10), (7, 25)] {
        epochs.observe(LeaderEpoch(epoch), Offset(start));
    }
    let end_of = |asked| epochs.end_of(LeaderEpoch(asked), Offset(40)).map(|(e, end)| (e.0, end.0));
    let expected = [
        (-1, None),
        (1, Some((1, 0))),
        (3, Some((2, 10))),
        (6, Some((4, 25))),
        (7, Some((7, 40))),
        (8, None),
    ];
    expected.into_iter().for_each(|(asked, answer)| assert_eq!(end_of(asked), answer, "{asked}"));
}

#[test]
fn a_flush_covers_the_closed_segments_and_the_folder_only_when_they_are_new() {
    let mut rig = Rig::new(100, 0);
    let flush_had_earlier_work = |rig: &mut Rig| {
        let mut flush = rig.log.plan_flush();
        let earlier = flush.sync_earlier().map(|sync| sync().unwrap());
        rig.log.finish_flush(&flush);
        assert_eq!(rig.log.flushed(), rig.log.end());
        earlier.is_some()
    };
    rig.append(&[1], b"");
    assert!(flush_had_earlier_work(&mut rig));
    assert!(!flush_had_earlier_work(&mut rig));
    rig.append(&[1], b"");
    assert!(flush_had_earlier_work(&mut rig));
}
