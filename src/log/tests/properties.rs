use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Append(Vec<i64>, usize),
    NewEpoch,
    Roll,
    Upkeep,
    Checkpoint,
    /// Appends go on while the checkpoint is being written.
    CheckpointDuringAppend,
    DeleteBefore(Index),
    Truncate(Index),
    /// From this many records before the end, without closing the log.
    Rewind(i64),
    Kill,
    /// Keeps only a prefix of the bytes that were not flushed.
    PowerLoss(Index),
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        14 => (vec(0..300i64, 1..4), 0..120usize).prop_map(|(times, size)| Step::Append(times, size)),
        1 => Just(Step::NewEpoch),
        1 => Just(Step::Roll),
        1 => Just(Step::Upkeep),
        1 => Just(Step::Checkpoint),
        1 => Just(Step::CheckpointDuringAppend),
        1 => any::<Index>().prop_map(Step::DeleteBefore),
        1 => any::<Index>().prop_map(Step::Truncate),
        2 => (1..6i64).prop_map(Step::Rewind),
        1 => Just(Step::Kill),
        2 => any::<Index>().prop_map(Step::PowerLoss),
    ]
}

impl Rig {
    fn pick(&self, index: &Index, from: Offset) -> Offset {
        from + index.index((self.log.end() - from) as usize + 1) as i64
    }

    fn take(&mut self, step: &Step) {
        match step {
            Step::Append(times, size) => {
                self.log.note_committed(self.log.end() + -8);
                self.log.save_point(200, || self.seen.snapshot());
                self.append(times, &vec![7; *size]);
            }
            Step::Rewind(records) => _ = self.rewind(self.log.end() + -records),
            Step::NewEpoch => self.epoch.0 += 1,
            Step::Roll => self.roll(),
            Step::Upkeep => self.upkeep(),
            Step::Checkpoint => self.checkpoint(),
            Step::CheckpointDuringAppend => {
                self.log.request_checkpoint();
                let upkeep = self.log.plan_upkeep(|| self.seen.snapshot());
                self.append(&[150], &[7; 100]);
                upkeep.run().unwrap();
                self.log.finish_upkeep(upkeep);
            }
            Step::DeleteBefore(index) => {
                self.log.advance_start(self.pick(index, self.log.start()));
                self.log.expire(Retention::default(), self.log.end(), NOW);
                self.checkpoint();
            }
            Step::Truncate(index) => {
                self.keep_in_model(self.pick(index, self.log.start()));
                let end =
                    self.model.last().map_or(Offset(0), |(batch, _)| batch.header.next_offset());
                assert_eq!(truncate(self.folder.path(), end).unwrap(), end);
                self.reopen_with_start(self.log.start().min(end));
                assert_eq!(tail(&self.log).1, Position(0), "a cut file must not be written again");
                self.checkpoint();
            }
            Step::Kill => self.reopen_with_start(self.log.start()),
            Step::PowerLoss(index) => {
                self.lose_all_but(index.index(self.log.unsaved_bytes() as usize + 1) as u64);
                self.reopen_with_start(self.log.start());
            }
        }
    }

    /// Whether the quick way served.
    fn rewind(&mut self, end: Offset) -> bool {
        let run = |plan: rewind::Rewind| plan.run(self.index_interval_bytes, NOW).unwrap();
        let Some((rewound, seen)) = self.log.plan_rewind(end).and_then(run) else { return false };
        self.log.finish_rewind(rewound);
        self.seen = seen;
        self.keep_in_model(end);
        assert_eq!(tail(&self.log).1, Position(0), "a cut file must not be written again");
        true
    }

    fn reopen_with_start(&mut self, start: Offset) {
        self.reopen().unwrap();
        assert_eq!(self.log.start(), start);
    }

    /// Cuts the log's files after `kept_bytes` of what no checkpoint covers.
    fn lose_all_but(&mut self, mut kept_bytes: u64) {
        let mut end = self.log.flushed();
        for segment in &self.log.segments {
            let saved = segment.saved.map_or(0, |summary| summary.size.0);
            let size = segment.summary.size.0.min(saved + kept_bytes);
            kept_bytes -= size - saved;
            let path = segment.files.path("log");
            edit(&path, |bytes| bytes.truncate(size as usize));
            let whole =
                crate::record::batches(&fs::read(path).unwrap()).last().map(|b| b.unwrap().header);
            end = end.max(whole.map_or(end, |header| header.next_offset()));
        }
        self.keep_in_model(end);
    }
}

proptest! {
    #![proptest_config(crate::seeded::cases(400))]

    #[test]
    fn the_log_matches_its_model_through_any_history(
        steps in vec(any_step(), 1..70), segment_bytes in 300..3000u64, interval in 0..400u64,
    ) {
        let mut rig = Rig::new(segment_bytes, interval);
        for step in &steps {
            rig.take(step);
            if !matches!(step, Step::Append(..)) {
                rig.check();
            }
        }
        rig.check();
        prop_assert!(find_damage(rig.folder.path()).unwrap().is_none());
    }
}

fn contents(folder: &Path) -> std::collections::BTreeMap<std::ffi::OsString, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let files = entries.filter(|entry| entry.file_name() != relocation::MARK);
    files.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
}

proptest! {
    #![proptest_config(crate::seeded::cases(100))]

    #[test]
    fn a_copy_made_in_passes_ends_the_same_as_the_log_through_any_history(
        steps in vec((any_step(), 0..4u8), 1..50), segment_bytes in 300..3000u64,
    ) {
        let mut rig = Rig::new(segment_bytes, 100);
        let other_disk = TempDir::new_in(rig.folder.path().parent().unwrap()).unwrap();
        let path = other_disk.path().join("future");
        fs::create_dir(&path).unwrap();
        let (mut future, mut cuts) = (relocation::FutureLog::new(rig.folder.path().into(), path), 0);
        for (step, dice) in &steps {
            // The log moves on between the asking and the pass.
            let reach = rig.log.reach(cuts);
            rig.take(step);
            cuts += u64::from(matches!(step, Step::Truncate(_) | Step::Rewind(_) | Step::PowerLoss(_)));
            if *dice == 0 {
                // The pass meets a write that is then taken back.
                let (file, position) = tail(&rig.log);
                file.write_all_at(&[9; 30], position.0).unwrap();
                future.catch_up(reach, &mut |_, _| Ok(())).unwrap();
                file.set_len(position.0).unwrap();
            }
        }
        // It is named by an offset beyond the last segment's.
        Gaps(rig.log.end() + 5).store(rig.folder.path()).unwrap();
        let arrived = future.take_over(rig.log.reach(cuts)).unwrap();
        rig.log.finish_relocation(arrived);
        prop_assert!(rig.log.folder().starts_with(other_disk.path()));
        prop_assert!(contents(rig.log.folder()) == contents(rig.folder.path()));
    }
}

#[test]
fn a_crash_at_any_byte_keeps_exactly_the_whole_batches() {
    let filled = || {
        let mut rig = Rig::new(250, 0);
        for time in 0..8 {
            rig.append(&[time, time], b"value");
            if time == 0 {
                rig.checkpoint();
            }
        }
        rig
    };
    for kept_bytes in 0..=filled().log.unsaved_bytes() {
        let mut rig = filled();
        rig.lose_all_but(kept_bytes);
        assert_eq!(
            rig.model.len() as u64,
            1 + kept_bytes / rig.model[0].0.header.size_bytes() as u64
        );
        rig.reopen().unwrap();
        rig.append(&[99], b"after");
        rig.reopen().unwrap();
        rig.check();
    }
}

#[test]
fn a_cut_near_the_end_reads_only_from_a_savepoint_and_flushes_nothing() {
    let mut rig = Rig::new(1 << 20, 100);
    for time in 0..100 {
        rig.take(&Step::Append(vec![time], 50));
        rig.take(&Step::Upkeep);
    }
    let segment = &rig.files("log")[0];
    let flip = || edit(segment, |bytes| bytes[70] ^= 1);
    flip();
    assert!(rig.rewind(Offset(95)));
    flip();
    assert_eq!(rig.log.flushed(), Offset(0));
    rig.check();
    rig.reopen().unwrap();
    rig.check();

    rig.append(&[7], b"saved");
    rig.append(&[8], b"saved too");
    rig.checkpoint();
    assert!(!rig.rewind(Offset(96)));
}
