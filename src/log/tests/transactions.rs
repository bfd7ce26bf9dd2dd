//! Transactions through every way in which a log is cut, reopened, copied and compacted.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use fastrand::Rng;

use super::*;
use crate::log::aborts::{ABORTS_PER_READ, EXTENSION};
use crate::partition::Producers;
use crate::record::{self, Author, Marker, Outcome};
use crate::types::ProducerId;

const INTERVAL: u64 = 100;
const HORIZON_MS: i64 = 100;

#[derive(Clone, Copy, Debug)]
enum Event {
    /// A record of this key, in a producer's transaction or in none.
    Write(Option<i64>, u8),
    End(i64, Outcome),
}

struct Ledger {
    folder: TempDir,
    log: Log,
    producers: Producers,
    segment_bytes: u64,
    now: Timestamp,
    /// One for each offset.
    events: Vec<Event>,
    /// Nothing before this is cut any more.
    committed: Offset,
    markers_expire: bool,
}

impl Ledger {
    fn new(segment_bytes: u64) -> Self {
        let folder = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let (log, producers) = Log::open(folder.path(), INTERVAL, NOW).unwrap();
        let (events, committed) = (Vec::new(), Offset(0));
        Self {
            folder,
            log,
            producers,
            segment_bytes,
            now: NOW,
            events,
            committed,
            markers_expire: true,
        }
    }

    fn add(&mut self, event: Event) {
        let mut builder = BatchBuilder::new();
        let mut batch = match event {
            Event::End(id, outcome) => Marker { outcome, coordinator_epoch: LeaderEpoch(0) }
                .to_batch(Author::new(id, 0), self.now),
            Event::Write(producer, key) => {
                builder.push(self.now, Some(&[key]), Some(b"value"), &[]);
                Batch::built(match producer {
                    Some(id) => builder.finish_in_transaction(Author::new(id, 0)),
                    None => builder.finish(Codec::None.into(), None),
                })
            }
        };
        (batch.header.base_offset, batch.header.leader_epoch) = (self.log.end(), LeaderEpoch(0));
        self.events.push(event);
        self.append(&batch);
    }

    fn append(&mut self, batch: &Batch) {
        let Batch { header, body } = batch;
        if let Some(widening) = self.log.plan_widening(header.base_offset, Offset(0)) {
            self.log.finish_widening(widening.run().unwrap());
        }
        let segment_bytes = self.segment_bytes;
        let limits =
            RollLimits { segment_bytes, segment_ms: i64::MAX, jitter_ms: 0, index_bytes: 1 << 20 };
        if self.log.room_for([header].into_iter(), &limits, self.now) == 0 {
            self.roll();
        }
        self.log.save_point(200, || self.producers.snapshot());
        let (file, position) = tail(&self.log);
        file.write_all_at(&batch.to_bytes(), position.0).unwrap();
        self.log.observe(header, INTERVAL, self.now);
        let aborted =
            self.producers.observe_marked(header, Marker::in_batch(header, body), self.now);
        aborted.into_iter().for_each(|it| self.log.note_aborted(it));
    }

    fn roll(&mut self) {
        if let Some(roll) = self.log.plan_roll(self.producers.snapshot()) {
            self.log.finish_roll(roll.run().unwrap());
        }
    }

    fn checkpoint(&mut self) {
        self.log.request_checkpoint();
        let upkeep = self.log.plan_upkeep(|| self.producers.snapshot());
        upkeep.run().unwrap();
        self.log.finish_upkeep(upkeep);
    }

    fn reopen(&mut self) {
        (self.log, self.producers) = Log::open(self.folder.path(), INTERVAL, self.now).unwrap();
    }

    /// As a follower does it: the quick way where that serves.
    fn cut(&mut self, end: Offset) {
        match self.log.plan_rewind(end).and_then(|it| it.run(INTERVAL, self.now).unwrap()) {
            Some((rewound, producers)) => {
                self.log.finish_rewind(rewound);
                self.producers = producers;
            }
            None => {
                truncate(self.folder.path(), end).unwrap();
                self.reopen();
            }
        }
        self.events.truncate(end.0 as usize);
    }

    fn last_stable(&mut self) -> Offset {
        self.producers.note_committed(self.committed);
        self.producers.last_stable(self.log.start(), self.committed)
    }

    /// Crashes after `steps` of those that change files.
    fn compact(&mut self, key_map_bytes: usize, mut steps: usize) {
        self.checkpoint();
        let rules = CompactionRules {
            dirty_ratio_min: 0.0,
            lag_min_ms: 0,
            lag_max_ms: i64::MAX,
            delete_retention_ms: HORIZON_MS,
            markers_expire: self.markers_expire,
            segment_bytes: self.segment_bytes,
            merged_span_ms: i64::MAX,
            index_interval_bytes: INTERVAL,
            key_map_bytes,
            decompressed_bytes_max: 1 << 20,
        };
        let (stable, state) = (self.last_stable(), self.producers.snapshot());
        let Some(mut pass) = self.log.plan_compaction(rules, stable, state, self.now) else {
            return;
        };
        while let Some(segment) =
            pass.next::<Producers>(&mut |_| ControlFlow::Continue(())).unwrap()
        {
            assert!(self.log.adopt(segment));
            let swap: Vec<_> = self.log.swap.clone().unwrap().steps().collect();
            if steps <= swap.len() {
                swap[..steps].iter().for_each(|step| step.take(self.folder.path()).unwrap());
                return self.reopen();
            }
            steps -= swap.len();
            self.checkpoint();
        }
        self.log.finish_compaction(&pass);
    }

    fn read(&mut self, from: Offset, until: Offset) -> Vec<Batch> {
        let range = self.log.plan_read(from, until).run(Access::Blocking).unwrap().range;
        let mut bytes = vec![0; range.length];
        range.file.read_exact_at(&mut bytes, range.start.0).unwrap();
        record::batches(&bytes).map(|it| Batch::built(it.unwrap().bytes.to_vec().into())).collect()
    }

    fn batches(&mut self) -> Vec<Batch> {
        let (mut batches, mut next) = (Vec::<Batch>::new(), self.log.start());
        while next < self.log.end() {
            batches.extend(self.read(next, self.log.end()));
            next = batches.last().unwrap().header.next_offset();
        }
        batches
    }

    /// The offsets that a `read_committed` consumer gets, by the rules that clients follow.
    fn consume(&mut self, mut next: Offset) -> BTreeSet<i64> {
        let (mut seen, stable) = (BTreeSet::new(), self.last_stable());
        while next < stable {
            let (until, mut listed) = self.log.aborted_within(next, stable);
            assert!(listed.is_sorted_by_key(|it| it.1));
            let mut aborting = BTreeSet::new();
            let batches = self.read(next, until);
            next = batches.last().map_or(until, |it| it.header.next_offset());
            for Batch { header, body } in batches {
                let begun = listed.extract_if(.., |it| it.1 <= header.last_offset());
                aborting.extend(begun.map(|it| it.0));
                if Marker::in_batch(&header, &body).is_some_and(|it| it.outcome == Outcome::Abort) {
                    aborting.remove(&header.producer_id);
                } else if !header.is_control() && header.record_count > 0 {
                    seen.extend(
                        (!aborting.contains(&header.producer_id)).then_some(header.base_offset.0),
                    );
                }
            }
        }
        seen
    }

    /// The outcome of the record at `offset`, if that is committed.
    fn fate(&self, offset: usize) -> Option<Outcome> {
        let Event::Write(Some(own), _) = self.events[offset] else { return Some(Outcome::Commit) };
        self.events[offset..self.committed.0 as usize].iter().find_map(|event| match *event {
            Event::End(id, outcome) if id == own => Some(outcome),
            _ => None,
        })
    }

    fn check(&mut self, from: Offset, compacts: bool) {
        let end = self.committed.0 as usize;
        let stable = (0..end).find(|&offset| self.fate(offset).is_none()).unwrap_or(end);
        assert_eq!(self.last_stable(), Offset(stable as i64));
        let (mut all, mut latest) = (BTreeSet::new(), BTreeMap::new());
        for offset in (0..stable).filter(|&it| self.fate(it) == Some(Outcome::Commit)) {
            if let Event::Write(_, key) = self.events[offset] {
                all.insert(offset as i64);
                latest.insert(key, offset as i64);
            }
        }
        let seen = self.consume(Offset(0));
        assert!(seen.is_subset(&all), "{:?} are aborted", seen.difference(&all));
        assert!(latest.values().all(|it| seen.contains(it)), "a key's last record is lost");
        assert!(compacts || seen == all);
        assert!(self.consume(from).iter().eq(seen.range(from.0..)), "from {from}");
    }

    /// A new replica that has copied this one.
    fn follower(&mut self) -> Self {
        let mut follower = Self::new(self.segment_bytes + 150);
        self.batches().iter().for_each(|batch| follower.append(batch));
        Self { events: self.events.clone(), committed: self.committed, now: self.now, ..follower }
    }

    fn indexes(&self) -> Vec<PathBuf> {
        let bases = segment::list_named(self.folder.path(), EXTENSION).unwrap();
        bases
            .into_iter()
            .map(|base| segment::path_of(self.folder.path(), base, EXTENSION))
            .collect()
    }

    /// Compacts all that is written, and gives the offsets that still hold a record or a marker.
    fn left_after_compaction(&mut self) -> Vec<i64> {
        self.roll();
        self.committed = self.log.end();
        self.compact(1 << 20, usize::MAX);
        let left = self.batches().into_iter().filter(|it| it.header.record_count > 0);
        left.map(|it| it.header.base_offset.0).collect()
    }
}

fn step(ledger: &mut Ledger, random: &mut Rng, compacts: bool) {
    let (end, producer) = (ledger.log.end(), random.i64(0..3));
    match random.u8(..40) {
        0..14 => ledger.add(Event::Write(Some(producer), random.u8(..6))),
        14..17 => ledger.add(Event::Write(None, random.u8(..6))),
        17..26 => ledger.add(Event::End(producer, Outcome::of(random.bool()))),
        26..30 => ledger.committed = Offset(random.i64(ledger.committed.0..=end.0)),
        30 => ledger.checkpoint(),
        31 => ledger.reopen(),
        32..34 if ledger.committed < end => {
            ledger.cut(Offset(random.i64(ledger.committed.0..end.0)))
        }
        34 => {
            if let Some(path) = random.choice(ledger.indexes()) {
                fs::write(path, [7; 34]).unwrap();
                ledger.reopen();
            }
        }
        35 => *ledger = ledger.follower(),
        36..39 if compacts => {
            let key_map_bytes = if random.bool() { 1 << 20 } else { 100 };
            ledger.compact(
                key_map_bytes,
                if random.bool() { usize::MAX } else { random.usize(..30) },
            );
        }
        _ => ledger.now.0 += HORIZON_MS,
    }
}

#[test]
fn consumers_see_exactly_the_committed_records_whatever_happens_to_the_log() {
    for seed in 0..40 {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let mut ledger = Ledger::new(random.u64(200..900));
        for _ in 0..200 {
            step(&mut ledger, &mut random, seed % 4 > 0);
            ledger.check(Offset(random.i64(0..=ledger.committed.0)), seed % 4 > 0);
        }
    }
}

#[test]
fn compaction_removes_aborted_records_and_then_the_markers_that_nothing_needs() {
    use {Event::*, Outcome::*};
    let mut ledger = Ledger::new(1 << 20);
    let events = [
        Write(Some(1), 1),
        End(1, Commit),
        Write(Some(2), 2),
        End(2, Commit),
        Write(Some(3), 1),
        End(3, Abort),
        Write(None, 2),
    ];
    events.into_iter().for_each(|event| ledger.add(event));
    ledger.checkpoint();
    let index = fs::read(&ledger.indexes()[0]).unwrap();
    let numbers = [3_i64, 4, 5, 6].map(i64::to_be_bytes).concat();
    assert_eq!(index, [&[0, 0], &numbers[..]].concat(), "Kafka's format");

    assert_eq!(ledger.left_after_compaction(), [0, 1, 3, 5, 6]);
    assert_eq!(ledger.indexes(), [] as [PathBuf; 0]);
    ledger.now.0 += HORIZON_MS - 1;
    assert_eq!(ledger.left_after_compaction(), [0, 1, 3, 5, 6]);
    ledger.now.0 += 1;
    ledger.markers_expire = false;
    assert_eq!(ledger.left_after_compaction(), [0, 1, 3, 5, 6], "a replica is out of sync");
    ledger.markers_expire = true;
    ledger.add(Write(None, 9));
    assert_eq!(ledger.left_after_compaction(), [0, 1, 6, 7]);
}

#[test]
fn compaction_stops_at_an_open_transaction() {
    let mut ledger = Ledger::new(1);
    let events = [(None, 1), (None, 1), (Some(1), 1), (None, 1)];
    events.into_iter().for_each(|(producer, key)| ledger.add(Event::Write(producer, key)));
    assert_eq!(ledger.left_after_compaction(), [1, 2, 3]);
}

#[test]
fn a_read_lists_only_so_many_aborts_and_the_next_goes_on() {
    let mut ledger = Ledger::new(1 << 20);
    ledger.add(Event::Write(Some(2), 0));
    for _ in 0..2 * ABORTS_PER_READ {
        ledger.add(Event::Write(Some(1), 0));
        ledger.add(Event::End(1, Outcome::Abort));
    }
    ledger.add(Event::End(2, Outcome::Abort));
    ledger.add(Event::Write(None, 0));
    ledger.committed = ledger.log.end();
    let (until, listed) = ledger.log.aborted_within(Offset(0), ledger.committed);
    assert_eq!((until.0 as usize, listed.len()), (2 * ABORTS_PER_READ + 1, ABORTS_PER_READ + 1));
    assert_eq!(listed[0], (ProducerId(2), Offset(0)));
    ledger.check(Offset(5), false);
}
