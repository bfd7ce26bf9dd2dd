//! `ringroad bench` against a node.

use std::net::TcpListener;
use std::process::{Child, Stdio};

use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::{
    DeleteRecordsRequest, GroupId, ListGroupsRequest, MetadataRequest, OffsetFetchRequest,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{Node, batch, name, ringroad, values_in, wait_until};

/// Killed if the test fails first.
pub struct Bench(Option<Child>);

pub struct Finished {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Bench {
    pub fn start(address: &str, flags: &str) -> Self {
        let mut command = ringroad();
        command.args(["bench", "--bootstrap-server", address, "--warm-up", "0s"]);
        command.args(flags.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(Some(command.spawn().unwrap()))
    }

    /// Returns once records are arriving in partition 0 of the topic "t".
    pub fn start_writing(node: &Node, flags: &str) -> Self {
        let bench = Self::start(&node.address, &format!("--json --topic t {flags}"));
        wait_until("records arrive", || node.client().list_offset("t", 0, -1).offset >= 5);
        bench
    }

    pub fn finish(mut self) -> Finished {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let status = output.status.code().unwrap();
        Finished { status, stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

impl Finished {
    #[track_caller]
    pub fn report(&self, status: i32) -> Value {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }
}

#[track_caller]
fn report_of(node: &Node, flags: &str) -> Value {
    let finished = Bench::start(&node.address, &format!("--json {flags}")).finish();
    assert_eq!(finished.stderr, "", "{flags}");
    finished.report(0)
}

fn topic_count(node: &Node) -> usize {
    node.client().call(12, &MetadataRequest::default().with_topics(None)).topics.len()
}

#[test]
fn html_draws_throughput_and_each_flows_latency() {
    let node = Node::start(&[]);
    let path = node.scratch().join("bench.html");
    let flags = format!("--mode end-to-end --rate 500 --duration 300ms --html {}", path.display());
    report_of(&node, &flags);
    let page = std::fs::read_to_string(path).unwrap();
    for caption in
        ["Throughput,", "Latency, produce,", "Latency, end to end,", "Latency percentiles"]
    {
        assert!(page.contains(&format!("<figcaption>{caption}")), "{caption}");
    }
    let refused = Bench::start(&node.address, "--html /nowhere/bench.html").finish();
    assert!(refused.status == 2 && refused.stderr.contains("cannot write"), "{}", refused.stderr);
}

#[test]
fn a_plain_run_prints_a_table_and_removes_its_topic() {
    let node = Node::start(&[]);
    let finished = Bench::start(&node.address, "--max-bytes 1MiB").finish();
    assert_eq!((finished.status, &*finished.stderr), (0, ""));
    assert!(finished.stdout.contains("p99.99"), "{}", finished.stdout);
    assert!(finished.stdout.contains("--max-bytes"), "{}", finished.stdout);
    assert_eq!(topic_count(&node), 0);
}

#[test]
fn the_counts_are_what_the_broker_stored_and_an_existing_topic_stays() {
    let node = Node::start(&[]);
    for acks in ["0", "1", "all"] {
        node.client().create_topic(acks, 3, &[]);
        let flags = format!("--topic {acks} --acks {acks} --connections 2 --max-bytes 1MiB");
        let report = report_of(&node, &flags);
        let stored = || (0..3).map(|p| node.client().list_offset(acks, p, -1).offset).sum::<i64>();
        wait_until("all is stored", || report["produce"]["records"] == stored());
        assert!(report["produce"]["bytes"].as_u64().unwrap() >= 1 << 20);
    }
}

#[test]
fn end_to_end_reads_each_record_once_with_every_codec() {
    let node = Node::start(&[]);
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let flags = "--mode end-to-end --verify --keys 50 --connections 5 --max-bytes 200KiB";
        let report = report_of(&node, &format!("{flags} --compression {codec}"));
        assert_eq!(report["consume"]["records"], report["produce"]["records"]);
        assert_eq!(report["verify"]["acknowledged"], report["produce"]["records"]);
    }
}

#[test]
fn a_fan_out_reads_each_record_that_many_times() {
    let report = report_of(&Node::start(&[]), "--mode end-to-end --fan-out 3 --max-bytes 200KiB");
    let records = |flow: &str| report[flow]["records"].as_u64().unwrap();
    assert_eq!(records("consume"), 3 * records("produce"));
}

#[test]
fn a_fixed_rate_accounts_for_every_record_that_was_due() {
    let report = report_of(&Node::start(&[]), "--rate 1000 --duration 300ms --connections 3");
    let count = |value: &Value| value.as_u64().unwrap();
    assert_eq!(count(&report["produce"]["records"]) + count(&report["overdue_records"]), 300);
}

#[test]
fn consume_mode_fills_a_new_topic_and_refuses_an_empty_or_missing_one() {
    let node = Node::start(&[]);
    let report = report_of(&node, "--mode consume --max-bytes 256KiB --duration 500ms");
    assert!(report["consume"]["records"].as_u64().unwrap() > 0);
    node.client().create_topic("empty", 1, &[]);
    for (topic, complaint) in [("empty", "has no records"), ("missing", "does not exist")] {
        let run = Bench::start(&node.address, &format!("--mode consume --topic {topic}")).finish();
        assert!(run.status == 1 && run.stderr.contains(complaint), "{}", run.stderr);
    }
    assert_eq!(topic_count(&node), 1);
}

#[test]
fn each_group_reads_each_record_once_and_is_removed_afterwards() {
    let node = Node::start(&["group.initial.rebalance.delay.ms=200"]);
    let flags = "--mode end-to-end --groups 3 --connections 5 --max-bytes 200KiB";
    let report = report_of(&node, flags);
    let written = report["produce"]["records"].as_u64().unwrap();
    assert_eq!(report["consume"]["records"], 3 * written);
    assert_eq!([&report["group"]["groups"], &report["group"]["members"]], [3, 5]);
    assert!(node.client().call(5, &ListGroupsRequest::default()).groups.is_empty());
}

#[test]
fn a_group_commits_and_one_that_exists_is_left_alone() {
    let node = Node::start(&["group.initial.rebalance.delay.ms=0"]);
    node.client().create_topic("t", 1, &[]);
    node.client().produce("t", 0, batch(&["x"]));
    let flags = "--json --mode consume --topic t --group g --connections 1 --rate 50 --duration 5m";
    let bench = Bench::start(&node.address, flags);
    let offsets =
        OffsetFetchRequest::default().with_group_id(GroupId("g".into())).with_topics(None);
    wait_until("it commits", || !node.client().call(7, &offsets).topics.is_empty());
    let second = Bench::start(&node.address, flags).finish();
    assert!(second.status == 1 && second.stderr.contains("already exists"), "{}", second.stderr);
    kill_process(Pid::from_child(bench.0.as_ref().unwrap()), Signal::INT).unwrap();
    let report = bench.finish().report(130);
    assert!(report["consume"]["records"] != 0 && report["group"]["commits"] != 0, "{report}");
    assert_eq!(report["group"]["rejoins"], 0);
}

const VERIFIED: &str = "--verify --rate 2000 --record-size 100 --duration 4s";

#[test]
fn verification_passes_across_a_crash() {
    let mut node = Node::start(&[]);
    let bench = Bench::start_writing(&node, VERIFIED);
    node.kill_and_restart();
    let report = bench.finish().report(0);
    assert_eq!(report["verify"]["passed"], true);
    assert_ne!(report["retries"], 0);
    assert_eq!(topic_count(&node), 0);
}

#[test]
fn verification_fails_when_records_go_missing_or_are_doubled() {
    let node = Node::start(&[]);
    let bench = Bench::start_writing(&node, VERIFIED);
    let mut client = node.client();
    let values = values_in(&client.fetch("t", 0, 0).records.unwrap());
    client.produce("t", 0, batch(&[&values[4].1]));
    let cut = DeleteRecordsPartition::default().with_offset(3);
    let cut = DeleteRecordsTopic::default().with_name(name("t")).with_partitions(vec![cut]);
    client.call(2, &DeleteRecordsRequest::default().with_topics(vec![cut]).with_timeout_ms(30_000));

    let verdict = &bench.finish().report(3)["verify"];
    let counts = ["lost", "doubled", "reordered", "corrupt"].map(|finding| &verdict[finding]);
    assert_eq!(counts, [&json!(3), &json!(1), &json!(0), &json!(0)], "{verdict}");
}

#[test]
fn a_signal_reports_so_far_and_removes_the_topic() {
    let node = Node::start(&[]);
    for signal in [Signal::INT, Signal::TERM] {
        let bench = Bench::start_writing(&node, "--rate 1000 --duration 5m");
        kill_process(Pid::from_child(bench.0.as_ref().unwrap()), signal).unwrap();
        assert_eq!(bench.finish().report(130)["ended_by"], "interrupt");
        assert_eq!(topic_count(&node), 0);
    }
}

#[test]
fn a_refused_write_ends_the_run_with_the_brokers_error() {
    let node = Node::start(&[]);
    let finished = Bench::start(&node.address, "--topic-config max.message.bytes=100").finish();
    assert!(finished.status == 1 && finished.stderr.contains("MessageTooLarge"));
    assert_eq!(topic_count(&node), 0);
}

#[test]
fn a_broker_that_hangs_up_is_named() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let bench = Bench::start(&address, "--json");
    drop(listener.accept().unwrap());
    let finished = bench.finish();
    assert_eq!((finished.status, &*finished.stdout), (1, ""));
    assert!(finished.stderr.contains(&format!("cannot connect to {address}")));
}
