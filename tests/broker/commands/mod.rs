//! The commands that stand in for Kafka's scripts. `tests/interop` sets them beside Kafka's own.

mod consumer;
mod groups;
mod operating;
mod producer;
mod transactions;

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, ChildStdin, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::harness::{Node, ringroad, wait_until};

const QUICK_GROUPS: [&str; 2] =
    ["group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=2"];

/// Killed if the test fails first.
pub struct Running {
    child: Child,
    scratch: TempDir,
}

#[derive(Debug)]
pub struct Finished {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    /// `line` is the command and its flags, with spaces between them.
    pub fn start(bootstrap: &str, line: &str) -> Self {
        Self::start_with(bootstrap, line, Stdio::from)
    }

    fn start_with(bootstrap: &str, line: &str, stdout: impl FnOnce(File) -> Stdio) -> Self {
        let scratch = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let file = |name| File::create(scratch.path().join(name)).unwrap();
        let mut command = ringroad();
        command.args(line.split_whitespace()).args(["--bootstrap-server", bootstrap]);
        command.stdin(Stdio::piped()).stdout(stdout(file("stdout"))).stderr(file("stderr"));
        Self { child: command.spawn().unwrap(), scratch }
    }

    fn stdin(&mut self) -> &mut ChildStdin {
        self.child.stdin.as_mut().unwrap()
    }

    fn read(&self, stream: &str) -> String {
        fs::read_to_string(self.scratch.path().join(stream)).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn finish(mut self) -> Finished {
        self.child.stdin.take();
        wait_until("the command ends", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap().code().unwrap();
        Finished { status, stdout: self.read("stdout"), stderr: self.read("stderr") }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Finished {
    #[track_caller]
    pub fn output(self) -> String {
        assert_eq!(self.status, 0, "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn assert_fails(&self, complaint: &str) {
        assert!(self.status == 1 && self.stderr.contains(complaint), "{self:?}");
    }
}

fn run(node: &Node, line: &str) -> Finished {
    Running::start(&node.address, line).finish()
}

fn produce(node: &Node, flags: &str, input: &str) -> Finished {
    let mut producer = Running::start(&node.address, &format!("console-producer {flags}"));
    // It may have stopped reading, as the caller will see.
    let _ = producer.stdin().write_all(input.as_bytes());
    producer.finish()
}

fn numbered(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

fn sorted_numbers(lines: &str) -> Vec<usize> {
    let mut numbers: Vec<usize> = lines.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort();
    numbers
}

/// One column of `consumer-groups --describe`, from top to bottom.
fn described(node: &Node, flags: &str, title: &str) -> Vec<String> {
    let table = run(node, &format!("consumer-groups --describe {flags}")).output();
    let mut rows = table.trim().lines().map(str::split_whitespace);
    let Some(place) = rows.next().and_then(|mut titles| titles.position(|it| it == title)) else {
        return Vec::new();
    };
    rows.map(|mut row| row.nth(place).unwrap().to_owned()).collect()
}

#[test]
fn what_cannot_be_honoured_is_refused_before_anything_is_done() {
    let node = Node::stopped(&[]);
    let address = node.address.replace(":0", ":1");
    let file = node.scratch().join("client.properties");
    fs::write(&file, "\u{feff}# ours\r\nclient.id=x\r\nsasl.login.class=secret\r\n").unwrap();
    let (write, read) = ("console-producer --topic t", "console-consumer --topic t");
    for (command, flags, complaint) in [
        (write, "--command-property transactional.id=x", "transactional.id: not supported"),
        (write, "--producer-property security.protocol=SASL_PLAINTEXT", "needs sasl.mechanism"),
        (write, "--property parse.keys=true", "parse.keys: not supported"),
        (write, "--line-reader my.Reader", "my.Reader"),
        (write, "--request-required-acks 1 --command-property enable.idempotence=true", "acks=all"),
        (write, "--partitioner key-prefix", "parse.key=true"),
        (write, "--key-prefix-length 2", "--partitioner key-prefix"),
        (write, &format!("--command-config {}", file.display()), ":3: sasl.login.class: not"),
        (read, "--command-property group.protocol=consumer", "use classic"),
        (read, "--formatter my.Formatter", "my.Formatter"),
        (read, "--value-deserializer my.Avro", "not supported"),
        (read, "--group a --consumer-property group.id=b", "but group.id is"),
        (read, "--group a --partition 0", "cannot be used together"),
        (read, "--offset 3", "--partition"),
        (read, "--from-beginning --command-property auto.offset.reset=none", "--from-beginning"),
        ("consumer-groups", "--delete --group g --dry-run", "need --reset-offsets"),
        ("consumer-groups", "--delete --group g --topic t", "--topic needs"),
        ("consumer-groups", "--list --describe --group g", "cannot be used with"),
        ("consumer-groups", "--list --state asleep", "use PreparingRebalance or"),
        ("consumer-groups", "--reset-offsets --group g --to-latest", "--topic or --all-topics"),
        ("consumer-groups", "--list --timeout 50", "cannot connect to"),
    ] {
        let finished = Running::start(&address, &format!("{command} {flags}")).finish();
        finished.assert_fails(complaint);
        assert!(finished.stdout.is_empty() && !finished.stderr.contains("secret"), "{finished:?}");
    }
}
