//! A data folder as each released format left it. Every one must go on opening, whole.
//!
//! Never replace a sample. When a format changes, add one:
//! `cargo test --test broker -- --ignored write_a_sample`.

use std::fs;
use std::path::Path;
use std::process::Command;

use kafka_protocol::messages::*;
use ringroad::record::{BatchBuilder, Outcome, Protocol};
use ringroad::types::{Codec, Timestamp};

use crate::groups::commit_request;
use crate::harness::*;
use crate::replication::numbered;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/formats");
/// Nothing in a sample may expire, however old it grows.
const FOR_EVER: [&str; 6] = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:ANONYMOUS",
    "log.retention.ms=-1",
    "offsets.retention.minutes=2147483647",
    "log.flush.offset.checkpoint.interval.ms=2147483647",
    "offsets.topic.num.partitions=1",
];

fn tar(node: &Node, action: &str, archive: &Path, members: &[&str]) {
    let mut command = Command::new("tar");
    command.args(["--owner=0", "--group=0", "--numeric-owner", "--no-same-owner", action]);
    assert!(
        command.arg(archive).args(members).current_dir(node.scratch()).status().unwrap().success()
    );
}

/// What the third format added, each with a command that stores it and one that shows it.
const ACCESS: [[&str; 3]; 3] = [
    ["acls --add --allow-principal User:ann --topic t", "acls --list", "principal=User:ann"],
    [
        "configs --alter --user ann --add-config SCRAM-SHA-256=[password=x]",
        "configs --describe --user ann",
        "SCRAM-SHA-256",
    ],
    [
        "configs --alter --user ann --add-config producer_byte_rate=7",
        "configs --describe --user ann",
        "rate=7.0",
    ],
];

fn run(node: &Node, line: &str) -> String {
    let output = ringroad()
        .args(line.split(' '))
        .args(["--bootstrap-server", &node.address])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn value(number: i32) -> String {
    format!("{number:0300}")
}

fn compacted(client: &mut Client) -> Vec<(i64, Vec<u8>)> {
    values_in(&client.fetch("compacted", 0, 0).records.unwrap())
}

#[test]
#[ignore = "writes a new sample"]
fn write_a_sample() {
    let mut node =
        Node::start(&[&FOR_EVER[..], &TRANSACTING, &["log.cleaner.backoff.ms=5"]].concat());
    let mut client = node.client();
    client.create_topic("t", 2, &[("internal.segment.bytes", "2000")]);
    (0..12).for_each(|it| _ = client.produce("t", 0, numbered(it, &value(it))));
    client.create_topic(
        "compacted",
        1,
        &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")],
    );
    for value in ["old", "new"] {
        let mut builder = BatchBuilder::new();
        builder.push(Timestamp(now_ms()), Some(b"key"), Some(value.as_bytes()), &[]);
        client.produce("compacted", 0, builder.finish(Codec::None.into(), None));
    }
    wait_until("it is compacted", || compacted(&mut client) == [(1, b"new".to_vec())]);
    client.find_coordinator();
    wait_until("it is committed", || client.commit_with(&commit_request("g", 5, "")).is_ok());
    client.call(4, &InitProducerIdRequest::default().with_transactional_id(None));
    let mut producer = Transactor::start(&node, "tx", Protocol::Bumping);
    for (value, outcome) in [("aborted", Outcome::Abort), ("committed", Outcome::Commit)] {
        producer.write(&node, 1, value);
        producer.end(&node, outcome);
    }
    client.await_committed(1, &["committed"]);
    ACCESS.iter().for_each(|[store, ..]| _ = run(&node, store));
    assert!(node.stop().success());
    let roster = node.data().join("ringroad-folders.json");
    let text = fs::read_to_string(&roster).unwrap();
    fs::write(roster, text.replace(node.scratch().to_str().unwrap(), "/srv")).unwrap();
    let number = fs::read_dir(SAMPLES).unwrap().count() + 1;
    tar(&node, "-czf", &Path::new(SAMPLES).join(format!("{number}.tar.gz")), &["ringroad-data"]);
}

#[test]
fn every_released_format_opens_with_nothing_lost_or_rebuilt() {
    let samples: Vec<_> = fs::read_dir(SAMPLES).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!samples.is_empty());
    for sample in samples {
        let mut node = Node::stopped(&FOR_EVER);
        tar(&node, "-xzf", &sample, &[]);
        node.boot();
        let mut client = node.client();
        let expected: Vec<_> = (0..12).map(|it| value(it).into_bytes()).collect();
        assert_eq!(client.read_all("t", 0), expected);
        assert_eq!(client.produce("t", 0, numbered(10, &value(10))), 10, "a retry is recognised");
        assert_eq!(compacted(&mut client), [(1, b"new".to_vec())]);
        assert_eq!(client.committed("g"), Some(5));
        // The first format had no transactions.
        if !sample.ends_with("1.tar.gz") {
            assert_eq!(client.read_committed(1), ["committed"]);
        }
        if !sample.ends_with("1.tar.gz") && !sample.ends_with("2.tar.gz") {
            ACCESS.iter().for_each(|[_, show, shown]| assert!(run(&node, show).contains(shown)));
        }
        let producer =
            client.call(4, &InitProducerIdRequest::default().with_transactional_id(None));
        assert!(producer.producer_id.0 > 0, "a producer id is never given twice");
        assert!(!node.log().contains("damaged"), "{}", node.log());
    }
}
