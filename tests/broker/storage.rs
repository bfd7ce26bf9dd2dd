//! Crashes, full disks and damaged files.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Output;

use kafka_protocol::messages::*;
use ringroad::record::ProducerStamp;
use ringroad::types::{Codec, ProducerId};
use rustix::process::{Resource, Rlimit, prlimit};

use crate::harness::*;

const STORAGE_ERROR: i16 = 56;

fn first_segment(node: &Node, extension: &str) -> PathBuf {
    node.data().join("t-0/00000000000000000000").with_extension(extension)
}

fn flip_byte(path: &Path, at: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
}

fn run(subcommand: &str, arguments: &[&dyn AsRef<std::ffi::OsStr>]) -> (bool, String) {
    let Output { status, stdout, stderr } =
        ringroad().arg(subcommand).args(arguments.iter().map(|it| it.as_ref())).output().unwrap();
    (status.success(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

#[test]
fn kill_9_under_load_loses_nothing_acknowledged() {
    let mut node = Node::start(&["log.flush.interval.ms=5"]);
    node.client().create_topic("t", 2, &[("internal.segment.bytes", "30000")]);
    node.client().create_topic("synced", 2, &[("flush.messages", "1")]);
    let value = |offset: i64| format!("{offset:0500}").into_bytes();
    for round in 0..6 {
        let (topic, partition) = (["t", "synced"][round % 2], (round / 2 % 2) as i32);
        let mut client = node.client();
        let start = client.list_offset(topic, partition, -1).offset;
        let send = |offset| {
            client.send(PRODUCE, &produce_request(topic, partition, batch(&[value(offset)])))
        };
        let ids: Vec<i32> = (start..start + 600).map(send).collect();
        let acknowledged = 40 * (round + 1);
        for &id in &ids[..acknowledged] {
            let reply = client.receive::<ProduceRequest>(PRODUCE, id);
            assert_eq!(reply.responses[0].partition_responses[0].error_code, 0);
        }
        node.kill_and_restart();
        let stored = node.client().read_all(topic, partition);
        assert!(stored.len() >= start as usize + acknowledged);
        assert!((0..).zip(stored).all(|(offset, stored)| stored == value(offset)));
    }
}

#[test]
fn a_torn_tail_is_cut_and_said_so() {
    let mut node = Node::start(&[]);
    node.client().create_topic("t", 1, &[]);
    node.client().produce("t", 0, batch(&["whole"]));
    node.kill();
    let mut segment =
        fs::OpenOptions::new().append(true).open(first_segment(&node, "log")).unwrap();
    segment.write_all(&batch(&["torn"])[..65]).unwrap();
    node.boot();
    assert!(node.log().contains("cutting 65 unflushed bytes from offset 1"), "{}", node.log());
    assert_eq!(node.client().produce("t", 0, batch(&["after"])), 1);
    assert_eq!(node.client().read_all("t", 0), [b"whole", b"after"]);
}

#[test]
fn damage_takes_only_its_partition_offline_until_the_operator_cuts_it() {
    let mut node = Node::start(&[]);
    node.client().create_topic("t", 2, &[]);
    for partition in [0, 0, 0, 1] {
        node.client().produce("t", partition, batch(&[[7; 32]]));
    }
    node.kill();
    let segment = first_segment(&node, "log");
    flip_byte(&segment, 190);
    let damaged = fs::read(&segment).unwrap();
    node.boot();
    assert!(node.log().contains("damaged at byte 100, near offset 1"), "{}", node.log());
    assert_ne!(node.client().try_produce("t", 0, batch(&["v"])).error_code, 0);
    assert_ne!(node.client().fetch("t", 0, 0).error_code, 0);
    assert_eq!(node.client().read_all("t", 1), [[7; 32]]);

    let (folder, kept) = (node.data().join("t-0"), node.scratch().join("kept"));
    let cut = || run("repair-log", &[&folder, &"--cut-and-keep-in", &kept]);
    assert!(cut().1.contains("in use"));
    assert!(node.stop().success());
    assert!(!run("repair-log", &[&folder]).0);
    assert_eq!(fs::read(&segment).unwrap(), damaged);
    assert!(cut().0);
    assert_eq!(fs::read(kept.join(segment.file_name().unwrap())).unwrap(), damaged);
    assert!(run("repair-log", &[&folder]).0);
    node.boot();
    assert_eq!(node.client().produce("t", 0, batch(&["v"])), 1);
}

/// The file-size limit stands in for a full disk: writes are cut short, and then fail.
#[test]
fn a_full_disk_fails_writes_keeps_reads_and_recovers_by_itself() {
    let mut node = Node::start(&[]);
    let mut client = node.client();
    client.create_topic("t", 1, &[]);
    let limit =
        |current| prlimit(Some(node.pid()), Resource::Fsize, Rlimit { current, maximum: None });
    let nth = |n: i32| {
        let stamp = ProducerStamp { id: ProducerId(1), epoch: 0, base_sequence: n };
        batch_of(&[[n as u8; 10_000]], now_ms(), Codec::None, Some(stamp))
    };
    limit(Some(35_000)).unwrap();
    let errors: Vec<i16> = (0..4).map(|n| client.try_produce("t", 0, nth(n)).error_code).collect();
    assert_eq!(errors, [0, 0, 0, STORAGE_ERROR]);
    assert_eq!(client.read_all("t", 0).len(), 3);
    assert_eq!(fs::metadata(first_segment(&node, "log")).unwrap().len(), 3 * nth(0).len() as u64);

    limit(None).unwrap();
    wait_until("writes succeed", || client.try_produce("t", 0, nth(3)).error_code != STORAGE_ERROR);
    assert_eq!(client.produce("t", 0, nth(4)), 4);
    node.kill_and_restart();
    assert!(node.client().read_all("t", 0) == [0, 1, 2, 3, 4].map(|n| [n; 10_000]));
}

#[test]
fn a_disk_fault_takes_only_its_partition_offline() {
    let mut node = Node::start(&[]);
    let mut client = node.client();
    client.create_topic("t", 2, &[("internal.segment.bytes", "100")]);
    client.produce("t", 0, batch(&["acknowledged"]));
    // The next segment's index cannot be made.
    let obstacle = node.data().join("t-0/00000000000000000001.index");
    fs::create_dir(&obstacle).unwrap();
    assert_eq!(client.try_produce("t", 0, batch(&["refused"])).error_code, STORAGE_ERROR);
    assert_ne!(client.fetch("t", 0, 0).error_code, 0);
    client.produce("t", 1, batch(&["elsewhere"]));
    fs::remove_dir(obstacle).unwrap();
    node.kill_and_restart();
    assert_eq!(node.client().read_all("t", 0), [b"acknowledged"]);
}

#[test]
fn partitions_spread_over_the_data_folders_and_are_found_in_any_order() {
    let mut node = Node::start(&["metadata.log.dir=meta", "log.dirs=a,b"]);
    node.client().create_topic("t", 4, &[]);
    (0..4).for_each(|n| drop(node.client().try_produce("t", n, batch(&[vec![7; n as usize]]))));
    assert!(node.stop().success());
    node.settings.push("log.dirs=b,a".to_owned());
    node.boot();
    for version in 1..=4 {
        let folders = node
            .client()
            .call(version, &DescribeLogDirsRequest::default().with_topics(None))
            .results;
        assert_eq!(folders.len(), 2);
        for folder in folders {
            assert_eq!(folder.topics[0].partitions.len(), 2);
            for partition in &folder.topics[0].partitions {
                let file =
                    format!("{}/t-{}/{:020}.log", folder.log_dir, partition.partition_index, 0);
                assert_eq!(partition.partition_size, 68 + i64::from(partition.partition_index));
                assert_eq!(fs::metadata(file).unwrap().len() as i64, partition.partition_size);
            }
        }
    }
}

#[test]
fn a_folder_of_no_known_topic_is_set_aside_and_a_deleted_topics_are_removed() {
    let mut node = Node::start(&[]);
    node.client().create_topic("t", 1, &[]);
    node.client().call(5, &DeleteTopicsRequest::default().with_topic_names(vec![name("t")]));
    let with_prefix = |node: &Node, prefix: &str| -> Vec<String> {
        let names = fs::read_dir(node.data())
            .unwrap()
            .map(|e| e.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.starts_with(prefix)).collect()
    };
    wait_until("the folder is gone", || with_prefix(&node, "t-0").is_empty());
    node.kill();
    fs::create_dir(node.data().join("unknown-0")).unwrap();
    node.boot();
    assert!(with_prefix(&node, "unknown-0")[0].ends_with("-stray"));
}

#[test]
fn dump_log_prints_records_as_text_and_finds_what_is_wrong() {
    let mut node = Node::start(&["log.index.interval.bytes=1"]);
    node.client().create_topic("t", 1, &[]);
    for (time, codec) in (100..).zip(Codec::ALL) {
        node.client().produce("t", 0, batch_of(&["two\nlines \x1b[2J"], time, codec, None));
    }
    assert!(node.stop().success());
    let files = ["log", "index", "timeindex"].map(|extension| first_segment(&node, extension));
    let dump =
        || run("dump-log", &[&"--print-data-log", &"--files", &files[0], &files[1], &files[2]]);
    let (sound, text) = dump();
    assert!(sound, "{text}");
    assert_eq!(text.matches(r"payload: two\nlines \u{1b}[2J").count(), 5);
    assert!(text.contains("compresscodec: zstd") && text.contains("timestamp: 104 offset: 4"));

    for (file, at) in files.iter().zip([70, 7, 7]) {
        flip_byte(file, at);
        let (sound, text) = dump();
        assert!(!sound && text.contains(&format!("error: {file:?}")), "{text}");
        flip_byte(file, at);
    }
}
