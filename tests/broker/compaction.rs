//! Compaction in a running node.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::*;
use ringroad::record::{self, BatchBuilder, ProducerStamp};
use ringroad::types::{Codec, ProducerId, Timestamp};

use crate::harness::*;

const EAGER: &str = "log.cleaner.backoff.ms=5";
/// Small segments, and every record compacted at once, even in an idle log.
const PROMPT: [(&str, &str); 3] = [
    ("cleanup.policy", "compact"),
    ("internal.segment.bytes", "4000"),
    ("max.compaction.lag.ms", "1"),
];

/// An offset, a key, and a value or a tombstone.
type Entry = (i64, String, Option<String>);

fn keyed(records: &[(&str, Option<&str>)], codec: Codec, producer: Option<ProducerStamp>) -> Bytes {
    let mut builder = BatchBuilder::new();
    for (key, value) in records {
        builder.push(Timestamp(now_ms()), Some(key.as_bytes()), value.map(str::as_bytes), &[]);
    }
    builder.finish(codec.into(), producer)
}

/// What the tests write at `offset`: a few keys often, and many seldom.
fn entry_at(offset: i64) -> Entry {
    let key = if offset % 4 == 0 { offset / 4 % 150 } else { offset % 7 };
    (offset, format!("key-{key}"), Some(format!("{offset:060}")))
}

/// Five records from `offset` on.
fn batch_at(offset: i64) -> Bytes {
    let entries: Vec<Entry> = (offset..offset + 5).map(entry_at).collect();
    let records: Vec<_> =
        entries.iter().map(|(_, key, value)| (&**key, value.as_deref())).collect();
    keyed(&records, Codec::ALL[offset as usize / 5 % Codec::ALL.len()], None)
}

fn fill(client: &mut Client, offsets: std::ops::Range<i64>) {
    offsets.step_by(5).for_each(|at| assert_eq!(client.produce("t", 0, batch_at(at)), at));
}

fn latest_before(end: i64) -> Vec<Entry> {
    let by_key: BTreeMap<_, _> = (0..end).map(entry_at).map(|it| (it.1.clone(), it)).collect();
    let mut entries: Vec<Entry> = by_key.into_values().collect();
    entries.sort();
    entries
}

/// Reads to the end, as a consumer does.
#[track_caller]
fn read_from(client: &mut Client, mut next: i64) -> Vec<Entry> {
    let (mut entries, text) = (Vec::new(), |it: &[u8]| String::from_utf8(it.to_vec()).unwrap());
    loop {
        let (fetched, asked) = (client.fetch("t", 0, next), next);
        assert_eq!(fetched.error_code, 0);
        if next == fetched.high_watermark {
            return entries;
        }
        for batch in record::batches(&fetched.records.unwrap()).map(Result::unwrap) {
            assert!(batch.checksum_holds());
            for it in batch.records(&mut Vec::new(), usize::MAX).unwrap().map(Result::unwrap) {
                let entry = (it.offset.0, text(it.key.unwrap()), it.value.map(text));
                entries.extend((entry.0 >= next).then_some(entry));
            }
            next = batch.header.next_offset().0;
        }
        assert!(next > asked, "a fetch before the end did not move on");
    }
}

fn files(folder: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|it| extensions.iter().any(|&wanted| it.extension().unwrap() == wanted)).collect()
}

fn is_compacting(node: &Node) -> bool {
    let threads = fs::read_dir(node.proc("task")).unwrap().flatten();
    threads.flat_map(|it| fs::read(it.path().join("comm"))).any(|name| name == b"aside\n")
}

fn set(client: &mut Client, key: &str, value: &str) {
    let setting = AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)));
    let topic = AlterConfigsResource::default().with_resource_type(2).with_resource_name(text("t"));
    let resources = vec![topic.with_configs(vec![setting])];
    let reply =
        client.call(1, &IncrementalAlterConfigsRequest::default().with_resources(resources));
    assert_eq!(reply.responses[0].error_code, 0);
}

#[test]
fn each_keys_latest_record_stays_and_the_tools_accept_the_files() {
    // Room for 32 keys.
    let mut node = Node::start(&[EAGER, "log.cleaner.dedupe.buffer.size=960"]);
    let client = &mut node.client();
    client.create_topic("t", 1, &PROMPT);
    fill(client, 0..300);
    let latest = latest_before(300);
    wait_until("the log is compacted", || read_from(client, 0) == latest);
    for offset in 0..=300 {
        assert_eq!(read_from(client, offset), latest[latest.partition_point(|it| it.0 < offset)..]);
    }
    assert_eq!([-2, 0, -1].map(|at| client.list_offset("t", 0, at).offset), [0, latest[0].0, 300]);

    assert!(node.stop().success());
    assert!(!node.log().contains("ERROR"), "{}", node.log());
    let folder = node.data().join("t-0");
    let segments = files(&folder, &["log", "index", "timeindex"]);
    assert!(
        ringroad().args(["dump-log", "--files"]).args(segments).output().unwrap().status.success()
    );
    assert!(ringroad().arg("repair-log").arg(&folder).output().unwrap().status.success());
}

#[test]
fn a_tombstone_stays_for_delete_retention_ms_and_then_the_end_is_still_reached() {
    let node = Node::start(&[EAGER]);
    let client = &mut node.client();
    client.create_topic("t", 1, &PROMPT);
    client.produce("t", 0, keyed(&[("a", Some("1")), ("b", Some("2"))], Codec::None, None));
    client.produce("t", 0, keyed(&[("a", None)], Codec::None, None));
    let kept = [(2, "a".to_owned(), None)];
    wait_until("the tombstone has deleted its key", || read_from(client, 0)[1..] == kept);

    set(client, "delete.retention.ms", "0");
    client.produce("t", 0, keyed(&[("b", None)], Codec::Zstd, None));
    wait_until("the second tombstone has gone", || read_from(client, 0) == kept);
    assert_eq!(read_from(client, 3), []);
    assert_eq!(client.list_offset("t", 0, -3).offset, 2);
}

#[test]
fn a_producers_last_batches_are_still_known_once_their_records_are_gone() {
    let mut node = Node::start(&[EAGER]);
    node.client().create_topic("t", 1, &PROMPT);
    let stamp = |base_sequence| ProducerStamp { id: ProducerId(7), epoch: 0, base_sequence };
    let sent = |sequence| keyed(&[("k", Some("old"))], Codec::None, Some(stamp(sequence)));
    (0..9).for_each(|sequence| assert!(node.client().produce("t", 0, sent(sequence)) >= 0));
    node.client().produce("t", 0, keyed(&[("k", Some("new"))], Codec::None, None));
    wait_until("the log is compacted", || read_from(&mut node.client(), 0).len() == 1);

    // With only the segments left, the node knows what a new follower would.
    assert!(node.stop().success());
    let derived = files(&node.data().join("t-0"), &["checkpoint", "state"]);
    derived.iter().for_each(|path| fs::remove_file(path).unwrap());
    node.boot();
    let offsets: Vec<i64> = (4..10).map(|at| node.client().produce("t", 0, sent(at))).collect();
    assert_eq!(offsets, [4, 5, 6, 7, 8, 10]);
}

#[test]
fn kill_9_while_compacting_loses_no_latest_record() {
    let mut node =
        Node::start(&["log.cleaner.backoff.ms=0", "log.cleaner.dedupe.buffer.size=2400"]);
    node.client().create_topic("t", 1, &PROMPT);
    let (folder, mut end) = (node.data().join("t-0"), 0);
    for round in 0..4 {
        let client = &mut node.client();
        // Each kill follows the sight of a draft, or of a swap.
        let sign = [["cleaned", "swap"][round % 2]];
        wait_until("a compaction is under way", || {
            (0..20).any(|_| {
                fill(client, end..end + 5);
                end += 5;
                !files(&folder, &sign).is_empty()
            })
        });
        node.kill_and_restart();
        let entries = read_from(&mut node.client(), 0);
        assert!(entries.iter().all(|entry| *entry == entry_at(entry.0)));
        assert!(latest_before(end).iter().all(|latest| entries.contains(latest)));
    }
    wait_until("the work is finished", || read_from(&mut node.client(), 0) == latest_before(end));
}

#[test]
fn with_both_policies_old_segments_go_and_the_rest_is_compacted() {
    let node = Node::start(&[EAGER, "log.retention.check.interval.ms=5"]);
    let client = &mut node.client();
    client.create_topic("t", 1, &PROMPT[1..]);
    fill(client, 0..500);
    assert_eq!(read_from(client, 0).len(), 500);
    set(client, "cleanup.policy", "compact,delete");
    wait_until("the log is compacted", || read_from(client, 0) == latest_before(500));

    set(client, "retention.bytes", "2000");
    fill(client, 500..1000);
    wait_until("retention has run", || client.list_offset("t", 0, -2).offset > 0);
    set(client, "retention.ms", "0");
    wait_until("all has expired", || client.list_offset("t", 0, -2).offset == 1000);
    wait_until("one segment is left", || {
        files(&node.data().join("t-0"), &["log", "cleaned"]).len() == 1
    });
    assert!(!node.log().contains("ERROR"), "{}", node.log());
}

#[test]
fn a_slow_compaction_holds_up_neither_retention_nor_deletion_nor_a_stop() {
    let mut node = Node::start(&[
        EAGER,
        "log.cleaner.io.max.bytes.per.second=1",
        "log.retention.check.interval.ms=5",
    ]);
    let begin = |node: &Node| {
        node.client().create_topic("t", 1, &[("cleanup.policy", "compact,delete"), PROMPT[1]]);
        fill(&mut node.client(), 0..500);
        wait_until("a pass has begun", || is_compacting(node));
    };
    begin(&node);
    let client = &mut node.client();
    let partition = delete_records_request::DeleteRecordsPartition::default().with_offset(400);
    let topic = delete_records_request::DeleteRecordsTopic::default().with_name(name("t"));
    let topics = vec![topic.with_partitions(vec![partition])];
    let deleted = client.call(2, &DeleteRecordsRequest::default().with_topics(topics));
    assert_eq!(deleted.topics[0].partitions[0].low_watermark, 400);
    let folder = node.data().join("t-0");
    wait_until("the first segment is gone", || !folder.join("00000000000000000000.log").exists());

    let request = DeleteTopicsRequest::default().with_topic_names(vec![name("t")]);
    assert_eq!(client.call(5, &request).responses[0].error_code, 0);
    wait_until("the folder is gone", || !folder.exists());
    begin(&node);
    assert_eq!(read_from(client, 0).len(), 500);
    assert!(node.stop().success());
}

#[test]
fn damage_stops_one_logs_compaction_and_is_reported() {
    let mut node = Node::start(&["log.cleaner.enable=false", EAGER]);
    node.client().create_topic("t", 1, &PROMPT);
    fill(&mut node.client(), 0..200);
    assert!(node.stop().success());
    let segment = node.data().join("t-0/00000000000000000000.log");
    let mut bytes = fs::read(&segment).unwrap();
    bytes[100] ^= 1;
    fs::write(&segment, &bytes).unwrap();

    node.settings.push("log.cleaner.enable=true".to_owned());
    node.boot();
    wait_until("it is reported", || node.log().contains("was not compacted"));
    assert!(node.log().contains("00000000000000000000.log\" is damaged at byte 0"));
    assert_eq!(fs::read(&segment).unwrap(), bytes);
    fill(&mut node.client(), 200..205);
    assert_eq!(read_from(&mut node.client(), 5).len(), 200);
}

#[test]
fn a_follower_catches_up_from_a_compacted_leader_and_takes_over() {
    let mut cluster = Cluster::stopped(3, &[EAGER]);
    // Whatever gaps its log has, it has then copied.
    cluster[2].settings.push("log.cleaner.enable=false".to_owned());
    cluster.boot_all();
    cluster.create_topic("t", &[&[1, 2]], &PROMPT);
    let in_sync = |cluster: &Cluster, count| {
        cluster.await_partition("t", 0, |it| it.isr_nodes.len() == count)
    };
    let leader = &mut cluster[1].client();
    fill(leader, 0..100);
    cluster[2].kill();
    in_sync(&cluster, 1);
    let stamp = ProducerStamp { id: ProducerId(7), epoch: 0, base_sequence: 0 };
    let replaced = keyed(&[("key-1", Some("replaced")); 5], Codec::None, Some(stamp));
    assert_eq!(leader.produce("t", 0, replaced.clone()), 100);
    fill(leader, 105..800);
    wait_until("the leader has compacted", || read_from(leader, 0) == latest_before(800));
    // The gaps outlast the policy that made them.
    set(leader, "cleanup.policy", "delete");

    cluster.boot(&[2]);
    in_sync(&cluster, 2);
    cluster[2].kill();
    cluster.boot(&[2]);
    fill(leader, 800..805);
    in_sync(&cluster, 2);
    let expected = read_from(leader, 100);
    assert!(cluster[1].stop().success());
    assert_eq!(cluster.leader("t", 0), 2);
    let successor = &mut cluster[2].client();
    wait_until("it has all", || successor.list_offset("t", 0, -1).offset == 805);
    assert_eq!(read_from(successor, 100), expected);
    assert_eq!(successor.produce("t", 0, replaced), 100);
    fill(successor, 805..810);
}

#[test]
fn a_truncation_stops_a_compaction_and_does_not_wait_it_out() {
    let mut cluster = Cluster::start(3, &[EAGER, "log.cleaner.io.max.bytes.per.second=1"]);
    cluster.create_topic("t", &[&[1, 2]], &PROMPT);
    let leader = &mut cluster[1].client();
    fill(leader, 0..500);
    wait_until("a pass has begun", || is_compacting(&cluster[1]));

    // The fetch that node 2 has waiting may take the first of these, but never the second.
    cluster[2].freeze();
    for _ in 0..2 {
        let request = produce_request("t", 0, batch_at(500)).with_acks(1);
        assert_eq!(
            leader.call(PRODUCE, &request).responses[0].partition_responses[0].error_code,
            0
        );
    }
    cluster[1].freeze();
    cluster[2].thaw();
    assert_eq!(cluster.leader("t", 0), 2);
    let other = keyed(&[("other", Some("value"))], Codec::None, None);
    assert!(cluster[2].client().produce("t", 0, other) <= 505);
    cluster[1].thaw();
    cluster.await_partition("t", 0, |it| it.isr_nodes.len() == 2);
    assert!(cluster[1].log().contains("ended at 510; to match its leader's"));
}
