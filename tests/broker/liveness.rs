//! How a cluster notices that a node has gone, and takes it back.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::harness::*;

/// With these, only a closed connection can reveal a death before the test gives up.
const NO_TIMEOUTS: [&str; 2] =
    ["broker.session.timeout.ms=600000", "controller.quorum.fetch.timeout.ms=600000"];

#[test]
fn a_killed_node_is_fenced_without_any_timeout_even_if_it_was_the_active_controller() {
    let mut cluster = Cluster::start(3, &NO_TIMEOUTS);
    cluster.create_topic("t", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &[]);
    for offset in [1, 0, 0] {
        let victim = (cluster.active_controller() + offset - 1) % 3 + 1;
        cluster[victim].kill();
        cluster.await_brokers(&cluster.serving());
        (0..3).for_each(|index| assert_ne!(cluster.leader("t", index), victim));
        cluster.boot_all();
        (0..3).for_each(|index| {
            _ = cluster.await_partition("t", index, |it| it.isr_nodes.len() == 3)
        });
    }
}

#[test]
fn clients_are_told_of_a_broker_even_while_all_are_fenced() {
    let mut cluster = Cluster::with_roles(&["broker", "controller"], &[]);
    cluster.boot_all();
    cluster.create_topic("t", &[&[1]], &[]);
    let mut client = cluster[1].client();
    // The controller is frozen in turn, so that the broker cannot register again.
    wait_until("the broker knows that it is fenced", || {
        cluster[2].thaw();
        cluster.leader("t", 0);
        let fencings = |controller: &Node| controller.log().matches("fenced broker 1").count();
        let before = fencings(&cluster[2]);
        cluster[1].freeze();
        wait_until("it is fenced", || fencings(&cluster[2]) > before);
        std::thread::sleep(Duration::from_millis(300));
        cluster[2].freeze();
        cluster[1].thaw();
        std::thread::sleep(Duration::from_millis(300));
        client.partition("t", 0).unwrap().leader_id == -1
    });
    assert_eq!(client.brokers(), [1]);
}

#[test]
fn a_fenced_node_registers_again() {
    let mut cluster = Cluster::start(3, &[]);
    // The active controller, so that its silence must be noticed by a successor.
    let victim = cluster.active_controller();
    cluster.create_topic("t", &[&[victim]], &[]);
    cluster[victim].client().produce("t", 0, batch(&["before"]));
    cluster[victim].freeze();
    cluster.await_brokers(&cluster.serving());
    let fenced = cluster.await_partition("t", 0, |it| it.leader_id.0 == -1);
    cluster[victim].thaw();
    cluster.await_partition("t", 0, |it| {
        it.leader_id.0 == victim && it.leader_epoch > fenced.leader_epoch
    });
    cluster.await_brokers(&[1, 2, 3]);
    assert_eq!(cluster[victim].client().produce("t", 0, batch(&["after"])), 1);
    assert!(!cluster[victim].log().contains("fenced broker"), "it blamed the others");
}

#[test]
fn a_controller_that_was_paused_fences_nobody() {
    // The brokers miss their controller only once more than a session has passed.
    let settings = ["controller.quorum.fetch.timeout.ms=4000"];
    let mut cluster = Cluster::with_roles(&["broker,controller", "broker", "broker"], &settings);
    cluster.boot_all();
    cluster.create_topic("t", &[&[1], &[2], &[3]], &[]);
    cluster[1].freeze();
    cluster[2].await_log("no controller is active");
    cluster[1].thaw();
    cluster.create_topic("later", &[&[1]], &[]);
    for index in 0..3 {
        assert_eq!(cluster.await_partition("t", index, |_| true).leader_epoch, 0);
    }
}

/// Preloaded, it makes each `fdatasync` slow while a file called `slow` is in the working folder.
const SLOW_DISK: &str = "
    #include <sys/syscall.h>
    #include <unistd.h>
    int fdatasync(int fd) {
        if (access(\"slow\", F_OK) == 0) sleep(2);
        return syscall(SYS_fdatasync, fd);
    }";

#[test]
fn syncs_that_outlast_every_timeout_cause_no_election_and_fence_nobody() {
    let mut cluster = Cluster::stopped(3, &[]);
    let [source, library] = ["slow.c", "slow.so"].map(|name| cluster[1].scratch().join(name));
    fs::write(&source, SLOW_DISK).unwrap();
    let built =
        Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status();
    assert!(built.unwrap().success());
    for id in cluster.ids() {
        let mut command = ringroad();
        command.env("LD_PRELOAD", &library);
        cluster[id].launch_with(command);
    }
    cluster.ids().for_each(|id| cluster[id].await_ready().unwrap());
    cluster.create_topic("t", &[&[1], &[2], &[3]], &[]);
    let term = cluster.client().quorum().leader_epoch;

    let flags: Vec<_> = cluster.ids().map(|id| cluster[id].scratch().join("slow")).collect();
    flags.iter().for_each(|flag| fs::write(flag, "").unwrap());
    let began = Instant::now();
    cluster.create_topic("slowly", &[&[1]], &[]);
    assert!(began.elapsed().as_secs() >= 4, "the disk was not slow");
    flags.iter().for_each(|flag| fs::remove_file(flag).unwrap());

    cluster.create_topic("later", &[&[1]], &[]);
    assert_eq!(cluster.client().quorum().leader_epoch, term);
    for index in 0..3 {
        assert_eq!(cluster.await_partition("t", index, |_| true).leader_epoch, 0);
    }
}

#[test]
fn after_a_crash_of_every_node_the_slowest_has_a_session_to_come_back() {
    let mut cluster = Cluster::start(3, &NO_TIMEOUTS);
    cluster.create_topic("t", &[&[1, 2, 3]], &[]);
    cluster.kill_all();
    cluster.boot(&[1, 2]);
    cluster.create_topic("later", &[&[1]], &[]);
    assert_eq!(cluster.client().brokers(), [1, 2, 3]);
    cluster.boot_all();
    let partition = cluster.await_partition("t", 0, |_| true);
    assert_eq!((partition.leader_id.0, sorted_ids(&partition.isr_nodes)), (1, vec![1, 2, 3]));
}

#[test]
fn a_second_process_with_an_id_in_use_is_refused_and_the_first_is_untouched() {
    let mut cluster = Cluster::start(3, &[]);
    cluster.create_topic("t", &[&[2]], &[]);
    let directories = |cluster: &Cluster| -> Vec<_> {
        cluster.client().quorum().current_voters.iter().map(|it| it.replica_directory_id).collect()
    };
    let before = directories(&cluster);
    for roles in ["broker", "broker,controller", "controller"] {
        let twin = cluster.add(roles);
        let listed =
            format!("controller.quorum.bootstrap.servers={}", cluster.controller_address(1));
        let settings = ["node.id=2", "controller.quorum.voters=", &listed];
        cluster[twin].settings.extend(settings.map(str::to_owned));
        let log = cluster[twin].try_boot().unwrap_err();
        assert!(log.contains("another live process is node 2"), "{log}");
    }
    assert_eq!(cluster.await_partition("t", 0, |_| true).leader_epoch, 0);
    assert_eq!(directories(&cluster), before);
}

#[test]
fn sigterm_hands_over_partitions_and_the_quorum_and_the_last_nodes_still_stop() {
    let mut cluster = Cluster::start(3, &NO_TIMEOUTS);
    let first = cluster.active_controller();
    let second = first % 3 + 1;
    cluster.create_topic("t", &[&[first, second]], &[]);
    assert!(cluster[first].stop().success());
    // The node itself saw both moves before it went.
    assert_eq!(cluster[first].log().matches("is the active controller").count(), 2);
    cluster.await_brokers(&cluster.serving());
    assert_eq!(cluster.leader("t", 0), second);
    for id in cluster.serving() {
        assert!(!cluster[id].log().contains("fenced broker"));
        assert!(cluster[id].stop().success());
    }
    cluster.boot_all();
    cluster.await_partition("t", 0, |it| it.isr_nodes.len() == 2);
}

#[test]
fn preferred_leaders_return_by_themselves() {
    let mut cluster = Cluster::start(3, &["leader.imbalance.check.interval.seconds=1"]);
    cluster.create_topic("t", &[&[1, 2]], &[]);
    cluster[1].kill();
    assert_eq!(cluster.leader("t", 0), 2);
    cluster.boot_all();
    cluster.await_partition("t", 0, |it| it.leader_id.0 == 1);
}

/// Who leads when node 2 is back alone, after `mishap`, and both replicas had all that was committed.
fn leader_after(cluster: &mut Cluster, mishap: impl FnOnce(&mut Node)) -> i32 {
    cluster.boot_all();
    cluster.await_partition("t", 0, |it| it.isr_nodes.len() == 2);
    cluster[3].kill();
    cluster.await_brokers(&[2]);
    mishap(&mut cluster[2]);
    cluster[2].boot();
    cluster[2].client().partition("t", 0).unwrap().leader_id.0
}

#[test]
fn a_replica_leads_alone_only_if_it_provably_lost_nothing() {
    let mut cluster = Cluster::with_roles(&["controller", "broker", "broker"], &[]);
    cluster.boot_all();
    cluster.create_topic("t", &[&[2, 3]], &[("min.insync.replicas", "2")]);
    cluster[2].client().produce("t", 0, batch(&["a record"]));
    assert_eq!(leader_after(&mut cluster, Node::kill), 2);
    let stop_and_reboot = |node: &mut Node| {
        assert!(node.stop().success());
        node.lose_power();
    };
    assert_eq!(leader_after(&mut cluster, stop_and_reboot), 2);

    let repair = |node: &Node| {
        let segment = node.data().join("t-0/00000000000000000000.log");
        let mut bytes = fs::read(&segment).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(&segment, bytes).unwrap();
        let mut command = ringroad();
        command.arg("repair-log").arg(node.data().join("t-0")).arg("--cut-and-keep-in");
        assert!(command.arg(node.scratch().join("cut")).output().unwrap().status.success());
    };
    let lose_partition = |node: &Node| fs::remove_dir_all(node.data().join("t-0")).unwrap();
    let losses: [fn(&Node); 4] = [Node::lose_power, repair, lose_partition, Node::wipe];
    for (number, lose) in losses.into_iter().enumerate() {
        let mishap = |node: &mut Node| {
            node.kill();
            lose(node);
        };
        assert_eq!(leader_after(&mut cluster, mishap), -1, "loss {number}");
    }
    cluster.boot_all();
    assert_eq!(cluster.leader("t", 0), 3);
}
