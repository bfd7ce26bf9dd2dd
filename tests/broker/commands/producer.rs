use std::collections::BTreeSet;
use std::io::Write;

use ringroad::record;
use rustix::process::Signal;

use super::{Running, numbered, produce};
use crate::harness::{Client, Cluster, Node, wait_until};

fn stored(client: &mut Client, topic: &str, partition: i32) -> String {
    let values = client.read_all(topic, partition).into_iter();
    values.map(|value| String::from_utf8(value).unwrap() + "\n").collect()
}

#[test]
fn every_line_is_stored_in_order_whatever_the_settings() {
    let (node, lines) = (Node::start(&[]), numbered(0..3000));
    let settings = [
        "",
        "--batch-size 100 --max-memory-bytes 5000 --socket-buffer-size 4096",
        "--batch-size 100 --request-required-acks 1",
        "--batch-size 100 --request-required-acks 0",
        "--compression-codec zstd --command-property compression.zstd.level=1",
        "--timeout 600000",
    ];
    for (number, flags) in settings.into_iter().enumerate() {
        let topic = format!("made-{number}");
        assert_eq!(produce(&node, &format!("--topic {topic} {flags}"), &lines).output(), "");
        let mut client = node.client();
        wait_until("all is stored", || client.list_offset(&topic, 0, -1).offset >= 3000);
        assert!(stored(&mut client, &topic, 0) == lines, "{flags}");
        let records = client.fetch(&topic, 0, 0).records.unwrap();
        let first = record::batches(&records).next().unwrap().unwrap().header;
        assert_eq!(first.has_producer(), !flags.contains("acks"), "{flags}");
        assert_eq!(first.codec().unwrap().name() == "zstd", flags.contains("zstd"), "{flags}");
    }
}

#[test]
fn each_partitioner_places_records_as_it_says() {
    let node = Node::start(&[]);
    let lines: String = (0..400).map(|n| format!("user{:02}:{n}\t{}\n", n % 20, n % 20)).collect();
    let mut topics = 0..;
    let mut shares = |flags: &str| -> Vec<Vec<Vec<u8>>> {
        let (mut client, topic) = (node.client(), topics.next().unwrap().to_string());
        client.create_topic(&topic, 4, &[]);
        produce(&node, &format!("--topic {topic} {flags}"), &lines).output();
        (0..4).map(|partition| client.read_all(&topic, partition)).collect()
    };
    let counts = |shares: Vec<Vec<_>>| shares.iter().map(Vec::len).collect::<Vec<_>>();
    let users = |shares: &[Vec<Vec<u8>>]| -> usize {
        shares.iter().map(|share| share.iter().collect::<BTreeSet<_>>().len()).sum()
    };
    let keyed = "--reader-property parse.key=true";
    assert_eq!(counts(shares(&format!("{keyed} --partition 2"))), [0, 0, 400, 0]);
    assert_eq!(counts(shares(&format!("{keyed} --partitioner round-robin"))), [100; 4]);
    assert!(!counts(shares("--partitioner random")).contains(&0));
    assert!(counts(shares("--batch-size 100000")).contains(&400));
    assert!(!counts(shares("--batch-size 1000")).contains(&0));
    assert!(users(&shares(keyed)) > 20);
    let by_prefix = shares(&format!("{keyed} --partitioner key-prefix"));
    assert_eq!(users(&by_prefix), 20);
    assert_eq!(
        shares(&format!("{keyed} --partitioner key-prefix --key-prefix-length 6")),
        by_prefix
    );
    assert!(!counts(by_prefix).contains(&400));
    produce(&node, "--topic 0 --partition 4", "x").assert_fails("are 0 to 3");
}

#[test]
fn a_bad_line_ends_the_run_after_those_before_it() {
    let node = Node::start(&[]);
    let finished = produce(&node, "--topic t --property parse.key=true", "a\t1\nb\t2\nc 3\nd\t4\n");
    finished
        .assert_fails("line 3: no key separator \"\\t\" in \"c 3\". Lines written before it: 2");
    let endless = format!("5\n{}", "x".repeat(3 << 20));
    produce(&node, "--topic t", &endless).assert_fails("line 2 does not fit in max.request.size");
    assert_eq!(stored(&mut node.client(), "t", 0), "1\n2\n5\n");

    node.client().create_topic("small", 1, &[("max.message.bytes", "100")]);
    let refused = produce(&node, "--topic small --sync", &format!("ok\n{}\nok\n", "x".repeat(200)));
    refused.assert_fails("MessageTooLarge");
    refused.assert_fails("Of 2 lines read, 1 were acknowledged");
}

#[test]
fn a_line_is_sent_without_waiting_for_more_and_a_signal_ends_the_run() {
    let node = Node::start(&[]);
    node.client().create_topic("t", 1, &[]);
    let mut producer = Running::start(&node.address, "console-producer --topic t");
    producer.stdin().write_all(b"typed\nhalf typ").unwrap();
    wait_until("it is stored", || stored(&mut node.client(), "t", 0) == "typed\n");
    producer.signal(Signal::INT);
    wait_until("it ends", || producer.child.try_wait().unwrap().is_some());
    assert_eq!(producer.finish().status, 130);
}

/// The frozen node takes the batches once it thaws, long after the producer has given up on those
/// connections and sent them again.
#[test]
fn batches_that_are_sent_twice_are_stored_once() {
    let mut node = Node::start(&[]);
    node.client().create_topic("t", 1, &[]);
    let line = "console-producer --topic t --batch-size 200 --request-timeout-ms 100";
    let mut producer = Running::start(&node.address, line);
    producer.stdin().write_all(numbered(0..10).as_bytes()).unwrap();
    wait_until("some are stored", || node.client().list_offset("t", 0, -1).offset == 10);
    node.freeze();
    producer.stdin().write_all(numbered(10..500).as_bytes()).unwrap();
    wait_until("it retries", || producer.read("stderr").contains("still trying"));
    node.thaw();
    producer.finish().output();
    assert!(stored(&mut node.client(), "t", 0) == numbered(0..500));
}

#[test]
fn no_line_is_lost_or_doubled_when_leaders_die() {
    const LINES: usize = 30_000;
    let mut cluster = Cluster::start(3, &["min.insync.replicas=2"]);
    cluster.create_topic("t", &[&[1, 2, 3]], &[]);
    let line = "console-producer --topic t --batch-size 200";
    let mut producer = Running::start(&cluster.bootstrap(), line);
    let mut stdin = producer.child.stdin.take().unwrap();
    for third in [0, LINES / 3] {
        let leader = cluster.leader("t", 0);
        let mut client = cluster[leader].client();
        stdin.write_all(numbered(third..third + LINES / 3).as_bytes()).unwrap();
        wait_until("they are arriving", || client.list_offset("t", 0, -1).offset > third as i64);
        cluster[leader].kill();
        cluster.leader("t", 0);
        cluster.boot_all();
        cluster.await_partition("t", 0, |partition| partition.isr_nodes.len() == 3);
    }
    stdin.write_all(numbered(LINES / 3 * 2..LINES).as_bytes()).unwrap();
    drop(stdin);
    producer.finish().output();
    assert!(stored(&mut cluster[cluster.leader("t", 0)].client(), "t", 0) == numbered(0..LINES));
}

#[test]
fn keyless_lines_avoid_a_partition_that_has_no_leader() {
    let mut cluster = Cluster::start(3, &[]);
    cluster.create_topic("t", &[&[1], &[3]], &[]);
    cluster[3].kill();
    cluster.await_partition("t", 1, |partition| partition.leader_id.0 == -1);
    produce(&cluster[1], "--topic t --batch-size 100", &numbered(0..100)).output();
    assert_eq!(stored(&mut cluster[1].client(), "t", 0), numbered(0..100));
}
