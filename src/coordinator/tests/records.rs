use proptest::prelude::*;

use super::super::stored::{self, Record as Stored};
use super::*;

/// Has a record of every kind.
fn log() -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
    let (world, mut new) = (&mut World::new(&[]), Modern::new("a"));
    world.commit(&World::commit_request("t", 0, 1).with_retention_time_ms(5)).unwrap();
    Old::of_instance("i").settle(world, "").commit(world, "t", 5).unwrap();
    new.request.subscribed_topic_regex = Some("t.*".into());
    new.beat(world).unwrap();
    new.leave(world, -1);
    world.log.clone()
}

#[test]
fn every_record_reads_back_as_it_was_written() {
    let mut kinds = BTreeSet::new();
    for (key, value) in log() {
        let (group, record) = stored::decode(&key, value.as_deref()).unwrap().unwrap();
        let again = match record {
            Stored::Offset(it) => it.encode(&group),
            Stored::Classic(Some(it)) => it.encode(&group),
            Stored::Classic(None) => stored::Generation::tombstone(&group),
            Stored::Consumer(it) => it.encode(&group),
        };
        kinds.insert(key[1]);
        assert_eq!((again.key, again.value), (key, value));
    }
    assert_eq!(Vec::from_iter(kinds), [1, 2, 3, 5, 6, 7, 8, 16]);
}

#[test]
fn other_kinds_of_group_are_passed_over_and_a_later_version_is_refused() {
    assert_eq!(stored::decode(b"\0\x0a\0\x01g", Some(b"anything")), Ok(None));
    assert_eq!(stored::decode(b"\0\x02\0\x01g", Some(b"\0\x05")), Err(Unreadable::Version(5)));
    assert_eq!(stored::decode(b"\0\x02\0\x01g", Some(b"\0\x03\0")), Err(Unreadable::Malformed));
}

#[test]
fn a_log_with_any_bytes_changed_loads_or_is_refused() {
    let log = log();
    proptest!(crate::seeded::cases(300), |(edits: Vec<(usize, usize, u8)>)| {
        let mut log = log.clone();
        for &(record, at, byte) in edits.iter().take(3) {
            let count = log.len();
            let (key, value) = &mut log[record % count];
            let bytes = value.as_mut().unwrap_or(key);
            let length = bytes.len();
            bytes[at % length] = byte;
        }
        let world = &mut World::new(&[]);
        if log.iter().all(|(key, value)| world.groups.replay(key, value.as_deref()).is_ok()) {
            world.act(Groups::loaded);
            world.pass(REBALANCE_MS);
        }
    });
}
