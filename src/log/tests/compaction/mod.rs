//! Compacts a log as a replica does, beside a list of everything that was ever written to it.

mod cases;
mod properties;

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::*;
use crate::record::{self, ProducerStamp};
use crate::types::ProducerId;

/// The base offset of each producer's last batch.
#[derive(Debug, Default, PartialEq)]
struct LastBatches(BTreeMap<i64, Offset>);

impl Derived for LastBatches {
    fn observe(&mut self, header: &BatchHeader, _: Timestamp) {
        self.0.extend(header.has_producer().then_some((header.producer_id.0, header.base_offset)));
    }
    fn snapshot(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.0).unwrap()
    }
    fn restore(snapshot: &[u8]) -> Option<Self> {
        postcard::from_bytes(snapshot).ok().map(Self)
    }
    fn needed_batches(&self) -> Vec<Offset> {
        self.0.values().copied().collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    offset: Offset,
    time: Timestamp,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

fn entries_of(batch: &Batch) -> Vec<Entry> {
    let (bytes, owned) = (batch.to_bytes(), |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec));
    let view = record::BatchView { header: batch.header, bytes: &bytes };
    assert!(view.checksum_holds());
    let entry = |record: record::Record| Entry {
        offset: record.offset,
        time: record.timestamp,
        key: owned(record.key),
        value: owned(record.value),
        headers: record.headers().map(|(name, value)| (name.to_vec(), owned(value))).collect(),
    };
    let entries: Vec<Entry> =
        view.records(&mut Vec::new(), 1 << 20).unwrap().map(|it| entry(it.unwrap())).collect();
    assert_eq!(entries.len(), batch.header.record_count as usize);
    entries
}

/// A key, and the length of its value or `None` for a tombstone.
type Write = (u8, Option<usize>);

/// Where a pass is cut short.
#[derive(Clone, Copy, Debug)]
enum Fate {
    Completes,
    /// After this many batches.
    Stopped(usize),
    /// After this many of the steps that change files.
    Crashes(usize),
}

struct Table {
    folder: TempDir,
    log: Log,
    derived: LastBatches,
    rules: CompactionRules,
    now: Timestamp,
    epoch: LeaderEpoch,
    committed: Offset,
    codec: Codec,
    producer: Option<i64>,
    history: Vec<Batch>,
    /// For each tombstone, the time of the first pass that may have reached it.
    reached: BTreeMap<Offset, Timestamp>,
}

impl Table {
    fn new(segment_bytes: u64) -> Self {
        let folder = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let (log, derived) = Log::open(folder.path(), 100, NOW).unwrap();
        let rules = CompactionRules {
            markers_expire: true,
            dirty_ratio_min: 0.0,
            lag_min_ms: 0,
            lag_max_ms: i64::MAX,
            delete_retention_ms: 100,
            segment_bytes,
            merged_span_ms: i64::MAX,
            index_interval_bytes: 100,
            key_map_bytes: 1 << 20,
            decompressed_bytes_max: 1 << 20,
        };
        Self {
            folder,
            log,
            derived,
            rules,
            now: NOW,
            epoch: LeaderEpoch(0),
            committed: Offset(0),
            codec: Codec::None,
            producer: None,
            history: Vec::new(),
            reached: BTreeMap::new(),
        }
    }

    fn next_batch(&self, writes: &[Write]) -> Batch {
        let (mut builder, base_offset) = (BatchBuilder::new(), self.log.end());
        for (offset, &(key, length)) in (base_offset.0..).zip(writes) {
            let (value, mark) = (length.map(|it| vec![offset as u8; it]), offset.to_be_bytes());
            let headers = [(&b"mark"[..], Some(&mark[6..])), (b"", None)];
            // Times go back and forth within a batch.
            let time = Timestamp(self.now.0 - offset * 7 % 5);
            builder.push(time, Some(&[key]), value.as_deref(), &headers[..offset as usize % 3]);
        }
        let base_sequence = base_offset.0 as i32;
        let stamp = |id| ProducerStamp { id: ProducerId(id), epoch: 3, base_sequence };
        let bytes = builder.finish(self.codec.into(), self.producer.map(stamp));
        let header = single_batch(&bytes).unwrap().header;
        let header = BatchHeader { base_offset, leader_epoch: self.epoch, ..header };
        Batch { header, body: bytes.slice(HEADER_BYTES..) }
    }

    fn write(&mut self, writes: &[Write]) {
        self.append(self.next_batch(writes));
    }

    fn append(&mut self, batch: Batch) {
        if let Some(widening) = self.log.plan_widening(batch.header.base_offset, Offset(0)) {
            self.log.finish_widening(widening.run().unwrap());
        }
        let segment_bytes = self.rules.segment_bytes;
        let limits =
            RollLimits { segment_bytes, segment_ms: i64::MAX, jitter_ms: 0, index_bytes: 1 << 20 };
        if self.log.room_for([&batch.header].into_iter(), &limits, self.now) == 0 {
            self.roll();
        }
        let (file, position) = tail(&self.log);
        file.write_all_at(&batch.to_bytes(), position.0).unwrap();
        self.log.observe(&batch.header, self.rules.index_interval_bytes, self.now);
        self.derived.observe(&batch.header, self.now);
        self.history.push(batch);
    }

    fn roll(&mut self) {
        if let Some(roll) = self.log.plan_roll(self.derived.snapshot()) {
            self.log.finish_roll(roll.run().unwrap());
        }
    }

    fn checkpoint(&mut self) {
        self.log.request_checkpoint();
        let upkeep = self.log.plan_upkeep(|| self.derived.snapshot());
        upkeep.run().unwrap();
        self.log.finish_upkeep(upkeep);
    }

    /// Makes all that is written compactable.
    fn seal(&mut self) {
        self.roll();
        self.checkpoint();
        self.committed = self.log.end();
    }

    fn reopen(&mut self) -> Result<(), LogError> {
        let interval = self.rules.index_interval_bytes;
        (self.log, self.derived) = Log::open(self.folder.path(), interval, self.now)?;
        Ok(())
    }

    fn plan(&mut self) -> Option<Pass> {
        for entry in self.history.iter().flat_map(entries_of) {
            if entry.value.is_none() && entry.offset < self.committed {
                self.reached.entry(entry.offset).or_insert(self.now);
            }
        }
        self.log.plan_compaction(self.rules, self.committed, self.derived.snapshot(), self.now)
    }

    /// Runs one pass, if one is due. Says whether one was, and came to its end.
    fn compact(&mut self, fate: Fate) -> bool {
        let Some(mut pass) = self.plan() else { return false };
        let (mut batches_left, mut steps_left) = match fate {
            Fate::Completes => (usize::MAX, usize::MAX),
            Fate::Stopped(batches) => (batches, usize::MAX),
            Fate::Crashes(steps) => (usize::MAX, steps),
        };
        let mut pace = |_| match count_down(&mut batches_left) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        };
        loop {
            match pass.next::<LastBatches>(&mut pace) {
                Ok(Some(compacted)) => assert!(self.log.adopt(compacted)),
                Ok(None) => break,
                Err(Halt::Stopped) => return false,
                Err(halt) => panic!("{halt}"),
            }
            if !self.swap(&mut steps_left) {
                self.reopen().unwrap();
                return false;
            }
        }
        self.log.finish_compaction(&pass);
        self.checkpoint();
        true
    }

    /// False if the steps ran out first.
    fn swap(&mut self, steps_left: &mut usize) -> bool {
        for step in self.log.swap.clone().unwrap().steps() {
            if !count_down(steps_left) {
                return false;
            }
            step.take(self.folder.path()).unwrap();
        }
        if !count_down(steps_left) {
            return false;
        }
        let path = self.folder.path().join(crate::log::compaction::swap::INTENT_NAME);
        let intent = fs::read(&path).unwrap();
        self.checkpoint();
        // The last step is its removal.
        count_down(steps_left) || fs::write(path, intent).map(|()| false).unwrap()
    }

    /// Returns how many passes it took.
    fn compact_fully(&mut self) -> usize {
        let passes = (0..1000).take_while(|_| self.compact(Fate::Completes)).count();
        assert!(passes < 1000, "compaction never ends");
        passes
    }

    fn read(&mut self, from: Offset) -> Vec<Batch> {
        let plan = self.log.plan_read(from, self.log.end());
        let range = plan.run(Access::Cached).or_else(|_| plan.run(Access::Blocking)).unwrap().range;
        let mut bytes = vec![0; range.length];
        range.file.read_exact_at(&mut bytes, range.start.0).unwrap();
        let owned = |view: record::BatchView| Batch {
            header: view.header,
            body: view.bytes[HEADER_BYTES..].to_vec().into(),
        };
        record::batches(&bytes).map(|view| owned(view.unwrap())).collect()
    }

    fn batches(&mut self) -> Vec<Batch> {
        let (mut batches, mut next) = (Vec::new(), self.log.start());
        while next < self.log.end() {
            batches.extend(self.read(next));
            let end = batches.last().map_or(next, |batch| batch.header.next_offset());
            assert!(std::mem::replace(&mut next, end) < end, "a consumer is stuck");
        }
        batches
    }

    fn entries(&mut self) -> Vec<Entry> {
        self.batches().iter().flat_map(entries_of).collect()
    }

    fn offsets(&mut self) -> Vec<i64> {
        self.entries().iter().map(|entry| entry.offset.0).collect()
    }

    fn bases(&self) -> Vec<i64> {
        segment::list(self.folder.path()).unwrap().iter().map(|base| base.0).collect()
    }

    /// A new replica that has copied this one.
    fn follower(&mut self, segment_bytes: u64) -> Self {
        let mut follower = Self::new(segment_bytes);
        self.batches().into_iter().for_each(|batch| follower.append(batch));
        let (history, reached) = (self.history.clone(), self.reached.clone());
        Self { history, reached, now: self.now, committed: self.committed, ..follower }
    }

    /// Holds the log to all that compaction promises, however far it has come.
    fn check(&mut self) {
        let (batches, entries) = (self.batches(), self.entries());
        let end = self.history.last().map_or(Offset(0), |batch| batch.header.next_offset());
        assert_eq!(self.log.end(), end);
        self.check_headers(&batches);

        let written: Vec<Entry> = self.history.iter().flat_map(entries_of).collect();
        assert!(entries.is_sorted_by(|a, b| a.offset < b.offset));
        entries.iter().for_each(|entry| assert_eq!(*entry, written[entry.offset.0 as usize]));
        let untouchable = self.committed.min(self.log.active().summary.base);
        let latest: BTreeMap<_, _> =
            written[..untouchable.0 as usize].iter().map(|entry| (&entry.key, entry)).collect();
        for entry in latest.into_values().chain(&written[untouchable.0 as usize..]) {
            if !entries.contains(entry) {
                let waited_ms =
                    self.reached.get(&entry.offset).map(|&it| self.now.millis_since(it));
                assert!(waited_ms >= Some(self.rules.delete_retention_ms), "{entry:?} is lost");
                let is_older = |it: &Entry| it.key == entry.key && it.offset < entry.offset;
                assert!(!entries.iter().any(is_older), "{entry:?} went before what it deletes");
            }
        }

        for offset in (0..end.0).map(Offset) {
            let expected = batches.iter().find(|batch| batch.header.last_offset() >= offset);
            assert_eq!(self.read(offset)[0].header, expected.unwrap().header);
            let skipped = offset..self.log.skip_empty_batches(offset, end);
            assert!(skipped.end < end && !entries.iter().any(|it| skipped.contains(&it.offset)));
        }
        let greatest = entries.iter().map(|entry| entry.time).max();
        assert_eq!(self.log.max_timestamp(), greatest.unwrap_or(Timestamp::NONE));
        for target in written.iter().step_by(written.len() / 10 + 1).map(|entry| entry.time) {
            let expected =
                entries.iter().find(|it| it.time >= target).map(|it| (it.offset, it.time));
            assert_eq!(
                self.log.plan_time_search(target, Offset(0)).run(1 << 20).unwrap(),
                expected
            );
        }
    }

    fn check_headers(&self, batches: &[Batch]) {
        let identity = |Batch { header: it, .. }: &Batch| {
            let producer = (it.producer_id, it.producer_epoch, it.base_sequence);
            (it.base_offset, it.last_offset(), it.leader_epoch, producer)
        };
        let identities: Vec<_> = self.history.iter().map(identity).collect();
        batches.iter().for_each(|batch| assert!(identities.contains(&identity(batch))));
        let mut derived = LastBatches::default();
        for Batch { header, .. } in &self.history {
            assert_eq!(self.log.epochs().at(header.base_offset), header.leader_epoch);
            derived.observe(header, self.now);
        }
        assert_eq!(self.derived, derived);
    }

    fn check_files(&self) {
        assert!(find_damage(self.folder.path()).unwrap().is_none());
        for entry in fs::read_dir(self.folder.path()).unwrap() {
            let path = entry.unwrap().path();
            let extension = path.extension().unwrap().to_str().unwrap();
            let has_log = path.with_extension("log").exists();
            assert!(has_log || ["checkpoint", "gaps"].contains(&extension), "{path:?} is left");
        }
    }
}

fn count_down(left: &mut usize) -> bool {
    left.checked_sub(1).map(|less| *left = less).is_some()
}
