use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use rustix::process::Signal;

use super::{QUICK_GROUPS, Running, described, numbered, produce, run, sorted_numbers};
use crate::harness::{Node, batch, wait_until};

const MEMBER: &str = "console-consumer --topic t --group g --from-beginning \
    --command-property heartbeat.interval.ms=50";

/// With the topic "t".
fn node_with(partitions: i32, lines: usize) -> Node {
    let node = Node::start(&QUICK_GROUPS);
    node.client().create_topic("t", partitions, &[]);
    add(&node, 0..lines);
    node
}

fn add(node: &Node, numbers: std::ops::Range<usize>) {
    produce(node, "--topic t --partitioner round-robin", &numbered(numbers)).output();
}

#[test]
fn one_partition_is_read_from_any_offset() {
    let node = node_with(1, 10);
    let read = |flags: &str| run(&node, &format!("console-consumer --topic t --partition {flags}"));
    let finished = read("0 --offset 3 --max-messages 2 --property print.offset=true");
    assert_eq!(finished.stderr, "Processed a total of 2 messages\n");
    assert_eq!(finished.output(), "Offset:3\t3\nOffset:4\t4\n");
    assert_eq!(read("0 --from-beginning --max-messages 10").output(), numbered(0..10));
    assert_eq!(read("0 --timeout-ms 200").output(), "");
    let outside = "0 --offset 99 --max-messages 1 --command-property auto.offset.reset=";
    assert_eq!(read(&format!("{outside}earliest")).output(), "0\n");
    assert_eq!(read(&format!("{outside}by_duration:PT1H")).output(), "0\n");
    read(&format!("{outside}none")).assert_fails("t-0 has no valid offset");
    read("1").assert_fails("are 0 to 0");
}

#[test]
fn a_group_resumes_just_after_the_last_record_printed() {
    let node = node_with(3, 90);
    let read = |count| run(&node, &format!("{MEMBER} --max-messages {count}")).output();
    assert_eq!(sorted_numbers(&(read(7) + &read(40) + &read(43))), Vec::from_iter(0..90));
    assert_eq!(described(&node, "--group g", "LAG"), ["0"; 3]);
    assert_eq!(described(&node, "--group g", "CONSUMER-ID"), ["-"; 3]);
}

#[test]
fn without_a_group_nothing_is_committed_and_a_pattern_matches_whole_names() {
    let node = node_with(2, 4);
    produce(&node, "--topic t2", "4\n").output();
    produce(&node, "--topic not-t", "99\n").output();
    let line = "console-consumer --include t|t[0-9] --from-beginning \
        --command-property metadata.max.age.ms=50 --command-property heartbeat.interval.ms=50";
    let consumer = Running::start(&node.address, line);
    wait_until("both topics are read", || consumer.read("stdout").lines().count() >= 5);
    produce(&node, "--topic t3", "5\n").output();
    wait_until("a new topic is read", || consumer.read("stdout").contains('5'));
    consumer.signal(Signal::INT);
    let finished = consumer.finish();
    assert_eq!((finished.status, sorted_numbers(&finished.stdout)), (130, Vec::from_iter(0..6)));
    assert_eq!(described(&node, "--all-groups", "TOPIC"), [""; 0]);
}

#[test]
fn members_share_the_partitions_and_take_over_without_a_gap_or_a_repeat() {
    let mut node = node_with(4, 100);
    let [first, second] = [(); 2].map(|()| Running::start(&node.address, MEMBER));
    let await_shares = |node: &Node, shares: &[&str]| {
        let held = || described(node, "--group g --members", "#PARTITIONS");
        wait_until("the group has settled", || held() == shares);
    };
    await_shares(&node, &["2", "2"]);
    add(&node, 100..200);
    let printed = || first.read("stdout") + &second.read("stdout");
    wait_until("all is printed", || printed().lines().count() >= 200);
    first.signal(Signal::TERM);
    let first = first.finish();
    assert!(first.status == 143 && first.stdout.lines().count() >= 50, "{first:?}");
    await_shares(&node, &["4"]);

    node.kill_and_restart();
    add(&node, 200..300);
    let printed = || first.stdout.clone() + &second.read("stdout");
    wait_until("all is printed", || printed().lines().count() >= 300);
    assert_eq!(sorted_numbers(&printed()), Vec::from_iter(0..300));
}

#[test]
fn a_blocked_output_stops_neither_commits_nor_a_signal_and_nothing_unwritten_is_committed() {
    const LINES: usize = 100_000;
    let node = node_with(1, LINES);
    let line = format!("{MEMBER} --command-property auto.commit.interval.ms=20");
    let mut consumer = Running::start_with(&node.address, &line, |_| Stdio::piped());
    let committed = || described(&node, "--group g", "CURRENT-OFFSET").concat().parse::<usize>();
    wait_until("it commits while blocked", || committed().is_ok());
    consumer.signal(Signal::TERM);
    let mut pipe = consumer.child.stdout.take().unwrap();
    assert_eq!(consumer.finish().status, 143);
    let mut written = String::new();
    pipe.read_to_string(&mut written).unwrap();
    let written = written.matches('\n').count();
    assert!(committed().unwrap() <= written && written < LINES);

    let mut consumer = Running::start_with(&node.address, MEMBER, |_| Stdio::piped());
    let next = committed().unwrap();
    let head = BufReader::new(consumer.child.stdout.take().unwrap()).lines().next();
    assert_eq!(head.unwrap().unwrap(), next.to_string());
    consumer.finish().output();
    assert!(committed().unwrap() < LINES);
}

#[test]
fn a_record_that_a_deserializer_cannot_read_stops_the_run_unless_skipped() {
    let node = node_with(1, 0);
    node.client().produce("t", 0, batch(&[&b"\0\0\0\x07"[..], b"x", b"\xff\xff\xff\xff"]));
    let line = format!("{MEMBER} --value-deserializer IntegerDeserializer --max-messages 2");
    let finished = run(&node, &line);
    finished.assert_fails("t-0, offset 1: the deserializer needs 4 bytes, not 1");
    assert_eq!(finished.stdout, "7\n");
    assert_eq!(run(&node, &format!("{line} --skip-message-on-error")).output(), "-1\n");
}
