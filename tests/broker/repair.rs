//! A replica whose log is damaged gives way, spreads nothing, and is copied anew.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use crate::harness::*;
use crate::replication::*;

const SCRUBBING: &str = "ringroad.scrub.interval.ms=100";
/// Of a batch: the last byte of its offset, its length, its epoch and its checksum, and a record's.
const FIELDS: [u64; 5] = [7, 11, 15, 20, 65];

fn flip(node: &Node, at: u64) {
    let path = node.data().join("t-0/00000000000000000000.log");
    let byte = fs::read(&path).unwrap()[at as usize];
    File::options().write(true).open(path).unwrap().write_all_at(&[byte ^ 4], at).unwrap();
}

/// Returns where the batch begins.
fn write(cluster: &Cluster, value: &str) -> u64 {
    let leader = &cluster[cluster.leader("t", 0)];
    let at = stored(leader, 0).len() as u64;
    leader.client().produce("t", 0, batch(&[value]));
    at
}

#[track_caller]
fn await_all_hold(cluster: &Cluster, whole: &[u8]) {
    let holds = |&id: &i32| {
        let names = fs::read_dir(cluster[id].data()).unwrap().map(|it| it.unwrap().file_name());
        let copies: Vec<_> = names.filter(|it| it.to_str().unwrap().starts_with("t-0")).collect();
        copies == ["t-0"] && stored(&cluster[id], 0) == whole
    };
    wait_until("every replica is whole, and no old log is left", || ALL.iter().all(holds));
    await_isr(cluster, ALL);
}

#[test]
fn the_scrub_finds_a_flipped_bit_in_any_field_on_a_leader_or_a_follower() {
    let cluster = running(brokers(&[SCRUBBING]));
    let last = write(&cluster, "second");
    let whole = stored(&cluster[1], 0);
    for at in FIELDS.into_iter().flat_map(|field| [field, last + field]) {
        let leader = cluster.leader("t", 0);
        flip(&cluster[if at < last { leader } else { leader % 3 + 1 }], at);
        await_all_hold(&cluster, &whole);
    }
}

#[test]
fn a_follower_copies_no_damaged_batch_and_its_leader_finds_out() {
    for field in FIELDS {
        let mut cluster = running(brokers(&["replica.fetch.backoff.ms=10"]));
        cluster[3].kill();
        let at = write(&cluster, "second");
        // Beyond those that a leader finds without reading.
        (0..100).for_each(|_| _ = write(&cluster, "later"));
        let whole = stored(&cluster[1], 0);
        flip(&cluster[1], at + field);
        cluster.boot_all();
        await_all_hold(&cluster, &whole);
    }
}

#[test]
fn damage_that_a_start_finds_or_takes_for_a_torn_write_loses_nothing() {
    for is_last in [false, true] {
        let mut cluster = running(brokers(&[]));
        let at = write(&cluster, "second");
        let whole = stored(&cluster[1], 0);
        cluster.kill_all();
        flip(&cluster[1], if is_last { at + 65 } else { 65 });
        cluster.boot(&[4, 1]);
        cluster.boot_all();
        await_all_hold(&cluster, &whole);
    }
}

#[test]
fn the_only_replica_keeps_its_damaged_log_and_serves_the_rest() {
    let node = Node::start(&[SCRUBBING]);
    let mut client = node.client();
    client.create_topic("t", 1, &[]);
    client.produce("t", 0, batch(&["first"]));
    flip(&node, 65);
    node.await_log("is damaged at byte 0");
    assert_eq!(client.produce("t", 0, batch(&["second"])), 1);
    assert_eq!(values_in(&client.fetch("t", 0, 1).records.unwrap()), [(1, b"second".to_vec())]);
}
