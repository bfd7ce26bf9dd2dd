//! Starting and stopping, and what an operator is told when a start is refused.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use crate::harness::*;

#[track_caller]
fn assert_refused(node: &mut Node, words: &[&str]) {
    let log = node.try_boot().unwrap_err();
    assert!(words.iter().all(|word| log.contains(word)), "{log}");
}

fn entries(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|e| e.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn a_node_says_where_it_is_and_sigterm_leaves_nothing_to_recover() {
    let mut node = Node::start(&[]);
    assert!(node.banner.contains(node.data().to_str().unwrap()), "{}", node.banner);
    node.client().create_topic("t", 1, &[]);
    node.client().produce("t", 0, batch(&["v"]));
    assert!(node.stop().success());
    let checkpoint = node.data().join("t-0/ringroad.checkpoint");
    let written = fs::metadata(&checkpoint).unwrap().modified().unwrap();
    node.boot();
    assert_eq!(node.client().read_all("t", 0), [b"v"]);
    assert!(node.stop().success());
    assert_eq!(fs::metadata(&checkpoint).unwrap().modified().unwrap(), written);
}

#[test]
fn a_taken_port_is_refused_before_anything_is_written() {
    let (running, other) = (Node::start(&[]), TcpListener::bind("127.0.0.1:0").unwrap());
    for address in [running.address.clone(), other.local_addr().unwrap().to_string()] {
        let mut node = Node::stopped(&[]);
        node.address = address.clone();
        assert_refused(&mut node, &[&address, "port is taken", "listeners="]);
        assert!(!node.data().exists());
    }
}

#[test]
fn a_folder_in_use_or_of_another_node_or_cluster_is_refused() {
    let (mut owner, mut other) = (Node::start(&[]), Node::start(&[]));
    let folder = format!("log.dirs={}", owner.data().display());
    assert_refused(&mut Node::stopped(&[&folder]), &["in use", "log.dirs"]);
    owner.kill();
    other.kill();
    assert_refused(
        &mut Node::stopped(&[&folder, "node.id=7"]),
        &["belongs to node 1", "node.id=1"],
    );
    let both = format!("{folder},{}", other.data().display());
    assert_refused(&mut Node::stopped(&[&both]), &["different clusters"]);
    owner.boot();
}

#[test]
fn a_folder_of_kafkas_is_refused_and_nothing_is_written_anywhere() {
    for (entry, message) in
        [("meta.properties", "Apache Kafka"), ("orders-0", "not made by ringroad")]
    {
        let mut node = Node::stopped(&["log.dirs=new,theirs"]);
        let theirs = node.scratch().join("theirs");
        fs::create_dir_all(theirs.join(entry)).unwrap();
        assert_refused(&mut node, &[message, "untouched"]);
        assert_eq!(entries(&theirs), [entry]);
        assert!(!node.scratch().join("new").exists());
    }
}

#[test]
fn a_disk_that_is_not_mounted_is_not_taken_for_an_empty_one() {
    let mut node = Node::start(&["log.dirs=a,b"]);
    node.client().create_topic("t", 2, &[]);
    node.client().produce("t", 1, batch(&["v"]));
    node.kill();
    let away = node.scratch().join("away");
    for (folder, message) in [("b", "missing or empty"), ("a", "metadata store")] {
        let folder = node.scratch().join(folder);
        fs::rename(&folder, &away).and_then(|()| fs::create_dir(&folder)).unwrap();
        assert_refused(&mut node, &[message]);
        fs::rename(&away, &folder).unwrap();
    }
    node.boot();
    assert_eq!(node.client().read_all("t", 1), [b"v"]);
}

#[test]
fn a_folder_from_a_newer_release_is_refused() {
    let mut node = Node::start(&[]);
    node.kill();
    fs::write(node.data().join("ringroad-identity.json"), r#"{"version": 2}"#).unwrap();
    assert_refused(&mut node, &["format version 2", "newer"]);
}

#[test]
fn a_blocked_io_uring_is_explained_and_epoll_serves_unless_it_is_forbidden() {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    // As Docker's default profile does. The filter stays on this thread and what it starts.
    let blocked = || {
        let rules = [(libc::SYS_io_uring_setup, Vec::new())].into();
        let (allow, refuse) = (SeccompAction::Allow, SeccompAction::Errno(libc::EPERM as u32));
        let filter =
            SeccompFilter::new(rules, allow, refuse, std::env::consts::ARCH.try_into().unwrap());
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        let mut node = Node::stopped(&["ringroad.io=io_uring"]);
        assert_refused(&mut node, &["cannot use io_uring", "seccomp", "kernel.io_uring_disabled"]);
        assert!(!node.data().exists());
        let node = Node::start(&["ringroad.io=auto", "log.flush.interval.messages=1"]);
        node.client().create_topic("t", 1, &[]);
        node.client().produce("t", 0, batch(&["v"]));
        assert_eq!(node.client().read_all("t", 0), [b"v"]);
        assert_eq!(node.log().matches("seccomp").count(), 1, "{}", node.log());
    };
    std::thread::spawn(blocked).join().unwrap();
}
