use super::*;

const BATCH_BYTES: usize = 100;

/// One batch of `BATCH_BYTES` for each key, three to a segment, all compactable.
fn table_of(keys: impl IntoIterator<Item = u8>) -> Table {
    let mut table = Table::new(3 * BATCH_BYTES as u64);
    keys.into_iter().for_each(|key| table.put(key));
    table.seal();
    table
}

impl Table {
    fn put(&mut self, key: u8) {
        let fits = |batch: &Batch| batch.header.size_bytes() == BATCH_BYTES;
        self.append((0..40).map(|it| self.next_batch(&[(key, Some(it))])).find(fits).unwrap());
    }

    fn path(&self, base: i64) -> PathBuf {
        segment::path_of(self.folder.path(), Offset(base), "log")
    }

    fn is_due(&self) -> bool {
        self.log.compaction_due(&self.rules, self.committed, self.now).is_some()
    }
}

fn next(pass: &mut Pass) -> Result<Option<Compacted>, Halt> {
    pass.next::<LastBatches>(&mut |_| ControlFlow::Continue(()))
}

#[test]
fn only_closed_committed_and_flushed_records_replace_others() {
    let mut table = table_of([1; 9]);
    table.committed = Offset(8);
    table.compact_fully();
    assert_eq!(table.offsets(), [5, 6, 7, 8]);

    (0..4).for_each(|_| table.put(1));
    table.committed = table.log.end();
    assert!(table.compact(Fate::Completes));
    assert_eq!(table.offsets(), [8, 9, 10, 11, 12]);
    table.compact_fully();
    assert_eq!(table.offsets(), [11, 12]);
}

#[test]
fn a_log_is_due_by_its_dirty_share_or_by_the_greatest_lag() {
    let mut table = table_of(0..9);
    table.compact_fully();
    (table.rules.dirty_ratio_min, table.rules.lag_max_ms) = (0.3, 1000);
    (0..3).for_each(|key| table.put(key));
    assert!(!table.log.holds_up_compaction(&table.rules, table.now));
    assert!(table.log.holds_up_compaction(&table.rules, Timestamp(NOW.0 + 1001)));
    table.seal();
    assert!(!table.is_due());
    table.now.0 += 1001;
    assert!(table.is_due());
    table.now = NOW;
    table.put(3);
    table.seal();
    assert!(table.is_due());
}

#[test]
fn records_younger_than_the_least_lag_neither_go_nor_replace_others() {
    let mut table = table_of([1, 1, 2]);
    table.rules.lag_min_ms = 500;
    table.now.0 += 300;
    [2, 2].into_iter().for_each(|key| table.put(key));
    table.seal();
    assert!(!table.is_due());
    table.now.0 += 300;
    table.compact_fully();
    assert_eq!(table.offsets(), [1, 2, 3, 4]);
    table.now.0 += 300;
    table.compact_fully();
    assert_eq!(table.offsets(), [1, 4]);
}

#[test]
fn a_tombstone_gets_its_horizon_once_and_goes_then_even_from_an_idle_log() {
    let mut table = table_of([1, 2]);
    table.write(&[(1, None), (3, Some(1))]);
    table.seal();
    table.now.0 += 5000;
    table.compact_fully();
    table.now.0 += 99;
    table.put(2);
    table.seal();
    table.compact_fully();
    let horizon = |table: &mut Table| table.read(Offset(2))[0].header.delete_horizon();
    assert_eq!(horizon(&mut table), Some(Timestamp(NOW.0 + 5100)));
    assert_eq!(table.offsets(), [2, 3, 4]);

    table.reopen().unwrap();
    assert!(!table.is_due());
    table.now.0 += 1;
    assert_eq!(table.compact_fully(), 1);
    assert_eq!((table.offsets(), horizon(&mut table)), (vec![3, 4], None));
    table.check();
}

#[test]
fn a_thinned_batch_keeps_its_codec_and_the_brokers_time() {
    for codec in Codec::ALL {
        let mut table = Table::new(1000);
        table.codec = codec;
        let mut batch = table.next_batch(&[(1, Some(5)), (2, None), (1, Some(6)), (1, Some(7))]);
        batch.header.set_log_append_time(Timestamp(77));
        batch.reseal();
        table.append(batch);
        table.seal();
        table.compact_fully();
        assert_eq!(table.offsets(), [1, 3]);
        assert_eq!(table.batches()[0].header.codec().unwrap(), codec);
        table.check();
    }
}

#[test]
fn a_consumer_is_sent_only_empty_batches_only_if_no_record_follows() {
    let mut table = table_of([1, 9, 9, 9, 9, 9, 9, 9, 9]);
    table.rules.merged_span_ms = i64::MIN;
    table.compact_fully();
    let begins = |from, until| table.log.skip_empty_batches(Offset(from), Offset(until)).0;
    assert_eq!([0, 1, 4, 7].map(|from| begins(from, 9)), [0, 6, 6, 7]);
    assert_eq!(begins(1, 6), 3);
}

#[test]
fn records_without_a_key_go_as_in_kafka() {
    let mut rig = Rig::new(1000, 0);
    let mut table = Table::new(1000);
    rig.append(&[1, 2], b"from before the policy changed");
    table.append(rig.model.remove(0).0);
    table.put(1);
    table.seal();
    table.compact_fully();
    assert_eq!(table.offsets(), [2]);
}

#[test]
fn small_segments_merge_and_those_with_nothing_to_lose_are_not_written() {
    use std::os::unix::fs::MetadataExt;
    let mut table = table_of(0..6);
    let inodes = |table: &Table| [0, 3].map(|base| fs::metadata(table.path(base)).unwrap().ino());
    let before = inodes(&table);
    for key in 10..13 {
        table.put(key);
        table.seal();
    }
    assert_eq!(table.bases(), [0, 3, 6, 7, 8, 9]);
    table.compact_fully();
    assert_eq!((table.bases(), inodes(&table)), (vec![0, 3, 6, 9], before));

    let mut table = table_of([1; 30]);
    table.rules.segment_bytes = 500;
    assert_eq!(table.compact_fully(), 1);
    assert_eq!(table.bases(), [0, 30]);
}

#[test]
fn merging_does_not_keep_old_records_from_retention() {
    let mut table = Table::new(1000);
    table.rules.merged_span_ms = 250;
    for key in 0..6 {
        table.put(key);
        table.seal();
        table.compact_fully();
        table.now.0 += 100;
    }
    assert_eq!(table.bases(), [0, 3, 6]);
}

#[test]
fn reads_from_before_and_during_a_swap_get_the_bytes_that_they_planned() {
    let mut table = table_of([1; 9]);
    table.log.close_idle_files();
    let bytes_of = |range: &crate::io::FileRange| {
        let mut bytes = vec![0; range.length];
        range.file.read_exact_at(&mut bytes, range.start.0).map(|()| bytes).unwrap()
    };
    let originals = [0, 3].map(|base| fs::read(table.path(base)).unwrap());
    let handed_out = table.log.plan_read(Offset(3), Offset(9)).run(Access::Blocking).unwrap();
    let unopened = table.log.plan_read(Offset(0), Offset(9));

    table.rules.segment_bytes = 1000;
    let compacted = next(&mut table.plan().unwrap()).unwrap().unwrap();
    assert!(table.log.adopt(compacted));
    table.log.close_idle_files();
    table.check();
    let upkeep = table.log.plan_upkeep(|| table.derived.snapshot());
    std::thread::scope(|scope| {
        scope.spawn(|| upkeep.run().unwrap());
        table.check();
        assert_eq!(bytes_of(&unopened.run(Access::Blocking).unwrap().range), originals[0]);
        drop(unopened);
    });
    table.log.finish_upkeep(upkeep);
    assert_eq!((table.offsets(), table.bases()), (vec![8], vec![0, 9]));
    assert_eq!(bytes_of(&handed_out.range), originals[1]);
}

#[test]
fn a_checkpoint_and_retention_go_on_beside_a_pass() {
    let mut table = table_of([1; 9]);
    let mut pass = table.plan().unwrap();
    table.put(2);
    table.log.request_checkpoint();
    let earlier = table.log.plan_upkeep(|| table.derived.snapshot());
    assert!(table.log.adopt(next(&mut pass).unwrap().unwrap()));
    earlier.run().unwrap();
    table.log.finish_upkeep(earlier);
    assert_eq!((table.log.unsaved_bytes(), table.log.is_swapping()), (0, true));
    table.checkpoint();

    // Retention takes the segment that was just compacted, and part of the next draft's.
    let compacted = next(&mut pass).unwrap().unwrap();
    table.log.advance_start(Offset(7));
    table.log.expire(Retention::default(), table.committed, table.now);
    assert!(!table.log.adopt(compacted));
    pass.abandon();
    table.checkpoint();
    table.check_files();
    table.compact_fully();
    table.reopen().unwrap();
    assert_eq!((table.log.start(), table.offsets()), (Offset(7), vec![8, 9]));
}

#[test]
fn a_pass_goes_on_without_the_segments_that_retention_has_removed() {
    let mut table = table_of([1; 9]);
    let mut pass = table.plan().unwrap();
    table.log.advance_start(Offset(3));
    table.log.expire(Retention::default(), table.committed, table.now);
    table.checkpoint();
    while let Some(compacted) = next(&mut pass).unwrap() {
        assert!(table.log.adopt(compacted));
        table.checkpoint();
    }
    assert_eq!(table.log.finish_compaction(&pass).clean_end, Offset(9));
    assert_eq!(table.offsets(), [8]);
}

#[test]
fn truncating_into_a_gap_ends_the_log_at_the_batch_before_and_what_follows_is_dirty() {
    let mut table = table_of([1, 2, 2, 2, 2, 2]);
    table.rules.segment_bytes = 1000;
    table.compact_fully();
    assert_eq!(truncate(table.folder.path(), Offset(4)).unwrap(), Offset(1));
    table.history.truncate(1);
    table.reopen().unwrap();
    table.put(1);
    table.seal();
    table.compact_fully();
    assert_eq!(table.offsets(), [1]);
    table.check();
}

#[test]
fn a_follower_recovers_a_torn_tail_that_follows_a_gap() {
    let mut leader = table_of([1, 2, 2, 2, 3, 3, 3, 3]);
    leader.compact_fully();
    let mut follower = leader.follower(1 << 20);
    follower.reopen().unwrap();
    assert_eq!(follower.offsets(), [0, 3, 7]);
    edit(&follower.path(0), |bytes| bytes.truncate(bytes.len() - 10));
    follower.reopen().unwrap();
    assert_eq!(follower.offsets(), [0, 3]);
}

#[test]
fn a_gap_is_damage_beyond_what_was_compacted() {
    let mut table = table_of([1; 6]);
    table.compact_fully();
    (0..3).for_each(|_| table.put(1));
    table.checkpoint();
    edit(&table.path(6), |bytes| bytes[2 * BATCH_BYTES + 7] += 1);
    assert_eq!(find_damage(table.folder.path()).unwrap().unwrap().offset, Offset(8));
    table.reopen().unwrap();
    let read = table.log.plan_read(Offset(8), Offset(9)).run(Access::Blocking);
    assert!(matches!(read, Err(LogError::Damaged(_))));
}

#[test]
fn a_compacted_segment_that_is_missing_is_damage() {
    let mut table = table_of([0, 1, 9, 2, 3, 9, 4, 5, 9]);
    table.compact_fully();
    fs::remove_file(table.path(3)).unwrap();
    fs::remove_file(table.folder.path().join(checkpoint::NAME)).unwrap();
    assert!(matches!(table.reopen(), Err(LogError::Damaged(_))));
    assert_eq!(find_damage(table.folder.path()).unwrap().unwrap().offset, Offset(3));
}

#[test]
fn a_pass_that_meets_damage_stops_and_changes_nothing() {
    for at in [7, BATCH_BYTES - 2] {
        let mut table = table_of([1; 9]);
        edit(&table.path(3), |bytes| bytes[BATCH_BYTES + at] ^= 1);
        let contents = |table: &Table| [0, 3, 6].map(|base| fs::read(table.path(base)).unwrap());
        let before = contents(&table);
        assert!(matches!(next(&mut table.plan().unwrap()), Err(Halt::Log(LogError::Damaged(_)))));
        assert_eq!(contents(&table), before);
    }
}
