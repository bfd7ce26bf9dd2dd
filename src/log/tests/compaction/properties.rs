use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::io::file::optional;

#[derive(Clone, Debug)]
enum Step {
    Write(Vec<Write>, Codec, Option<i64>),
    NewEpoch,
    Roll,
    Commit(Index),
    Wait(i64),
    Compact(Fate),
    Truncate(Index),
    Kill,
    LoseCheckpoint,
    /// A new replica copies the log, and takes over.
    FailOver,
}

fn any_step() -> impl Strategy<Value = Step> {
    let writes = vec((0..12u8, option::weighted(0.8, 0..30usize)), 1..6);
    let batch = (writes, select(&Codec::ALL[..]), option::of(0..3i64));
    prop_oneof![
        24 => batch.prop_map(|(writes, codec, producer)| Step::Write(writes, codec, producer)),
        1 => Just(Step::NewEpoch),
        2 => Just(Step::Roll),
        5 => any::<Index>().prop_map(Step::Commit),
        3 => (0..150i64).prop_map(Step::Wait),
        3 => Just(Step::Compact(Fate::Completes)),
        1 => (0..40usize).prop_map(|batches| Step::Compact(Fate::Stopped(batches))),
        3 => (0..25usize).prop_map(|steps| Step::Compact(Fate::Crashes(steps))),
        1 => any::<Index>().prop_map(Step::Truncate),
        1 => Just(Step::Kill),
        1 => Just(Step::LoseCheckpoint),
        1 => Just(Step::FailOver),
    ]
}

impl Table {
    /// The end of a batch, from the high watermark on.
    fn pick(&self, index: &Index) -> Offset {
        let ends = self.history.iter().map(|batch| batch.header.next_offset());
        let later = ends.filter(|&end| end > self.committed);
        *index.get(&later.chain([self.committed]).collect::<Vec<_>>())
    }

    fn take(&mut self, step: &Step) {
        match step {
            Step::Write(writes, codec, producer) => {
                (self.codec, self.producer) = (*codec, *producer);
                self.write(writes);
            }
            Step::NewEpoch => self.epoch.0 += 1,
            Step::Roll => self.roll(),
            Step::Commit(index) => self.committed = self.pick(index),
            Step::Wait(ms) => self.now.0 += ms,
            Step::Compact(fate) => {
                self.checkpoint();
                self.compact(*fate);
            }
            Step::Truncate(index) => {
                let end = self.pick(index);
                assert_eq!(truncate(self.folder.path(), end).unwrap(), end);
                self.history.retain(|batch| batch.header.next_offset() <= end);
                self.reopen().unwrap();
            }
            Step::Kill => self.reopen().unwrap(),
            Step::LoseCheckpoint => {
                optional(fs::remove_file(self.folder.path().join(checkpoint::NAME))).unwrap();
                self.reopen().unwrap();
            }
            Step::FailOver => {
                let (rules, epoch) = (self.rules, self.epoch);
                let mut follower = self.follower(rules.segment_bytes);
                // It cannot compact past its own closed segments, but it holds what was compacted.
                follower.roll();
                *self = Self { rules, epoch, ..follower };
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded::cases(100))]

    #[test]
    fn each_keys_latest_value_stays_at_its_offset_through_any_history(
        steps in vec(any_step(), 1..90),
        segment_bytes in 150..1500u64,
        // From one key to all of them.
        key_map_bytes in 0..600usize,
    ) {
        let mut table = Table::new(segment_bytes);
        table.rules.key_map_bytes = key_map_bytes;
        for step in &steps {
            table.take(step);
            if !matches!(step, Step::Write(..) | Step::Commit(_) | Step::Wait(_) | Step::NewEpoch) {
                table.check();
                table.check_files();
            }
        }

        table.seal();
        table.compact_fully();
        table.check();
        table.now.0 += table.rules.delete_retention_ms;
        table.compact_fully();
        let written = table.history.iter().flat_map(entries_of);
        let latest: BTreeMap<_, _> = written.map(|entry| (entry.key.clone(), entry)).collect();
        let mut expected: Vec<Entry> = latest.into_values().filter(|it| it.value.is_some()).collect();
        expected.sort_by_key(|entry| entry.offset);
        prop_assert_eq!(table.entries(), expected);
        table.check_files();
    }
}

/// Several groups of segments, with tombstones that are due in the last and a map of four keys.
fn ripe() -> Table {
    let mut table = Table::new(400);
    table.rules.key_map_bytes = 120;
    for round in 0..2 {
        for at in 0..14u8 {
            table.producer = Some(i64::from(at % 3));
            table.write(&[
                (at % 4, Some(40)),
                (20 + at, Some(20)),
                (at % 3, (at < 9).then_some(9)),
            ]);
        }
        table.seal();
        if round == 0 {
            table.compact_fully();
            table.now.0 += 100;
        }
    }
    table
}

#[test]
fn a_crash_at_any_step_loses_nothing_and_the_work_is_finished_later() {
    let mut whole = ripe();
    whole.rules.key_map_bytes = 1 << 20;
    whole.compact_fully();
    for steps in 0.. {
        let mut table = ripe();
        table.rules.key_map_bytes = 1 << 20;
        let completed = table.compact(Fate::Crashes(steps));
        table.check();
        table.check_files();
        table.checkpoint();
        table.compact_fully();
        assert_eq!(table.entries(), whole.entries());
        if completed {
            return assert!(steps > 30, "the pass had only {steps} steps");
        }
    }
}

#[test]
fn a_small_key_map_takes_more_passes_to_the_same_end() {
    let (mut small, mut large) = (ripe(), ripe());
    large.rules.key_map_bytes = 1 << 20;
    assert_eq!(large.compact_fully(), 1);
    assert!(small.compact_fully() > 5);
    assert_eq!(small.entries(), large.entries());
}
