//! Who leads a partition after crashes and disk faults, on real nodes.

use std::fs;

use kafka_protocol::ResponseError::*;
use rustix::process::{Resource, Rlimit, prlimit};

use crate::harness::*;
use crate::replication::*;

fn kill_brokers(cluster: &mut Cluster) {
    ALL.iter().for_each(|&id| cluster[id].freeze());
    cluster[4].kill();
    ALL.iter().for_each(|&id| cluster[id].kill());
}

/// The machine rebooted, and the log lost all but its first `bytes`.
fn lose_all_but(node: &Node, bytes: usize) {
    node.lose_power();
    let segment = node.data().join("t-0/00000000000000000000.log");
    fs::write(segment, &stored(node, 0)[..bytes]).unwrap();
}

#[test]
fn after_a_crash_of_all_nodes_consumers_see_everything_without_a_new_write() {
    let mut cluster = running(Cluster::stopped(3, &["min.insync.replicas=2"]));
    cluster.kill_all();
    cluster.boot_all();
    await_isr(&cluster, ALL);
    for id in cluster.ids() {
        wait_until("it shows the record", || {
            cluster[id].client().fetch("t", 0, 0).high_watermark == 1
        });
    }
}

#[test]
fn an_intact_replica_leads_without_waiting_for_the_others() {
    let mut cluster = running(brokers(&[]));
    for id in [1, 3, 2] {
        cluster[id].kill();
        cluster.await_brokers(&cluster.serving());
    }
    cluster.boot(&[3]);
    assert_eq!(cluster.leader("t", 0), 3);
}

#[test]
fn after_a_power_loss_everywhere_the_longest_log_leads_once_all_have_reported() {
    let mut cluster = running(brokers(&["min.insync.replicas=3"]));
    let first = stored(&cluster[1], 0).len();
    cluster[1].client().produce("t", 0, batch(&["second"]));
    let both = stored(&cluster[1], 0).len();
    kill_brokers(&mut cluster);
    [(1, 0), (2, first), (3, both)].into_iter().for_each(|(id, it)| lose_all_but(&cluster[id], it));

    cluster.boot(&[4, 1, 2]);
    cluster.await_partition("t", 0, |it| it.leader_id.0 != 1 && it.leader_id.0 != 2);
    cluster.boot(&[3]);
    assert_eq!(cluster.leader("t", 0), 3);
    await_isr(&cluster, ALL);
    cluster[3].client().produce("t", 0, batch(&["third"]));
    assert_eq!(cluster[3].client().read_all("t", 0), [&b"first"[..], b"second", b"third"]);
}

#[test]
fn a_replica_that_was_out_of_sync_leads_only_by_an_unclean_election() {
    let mut cluster = running(brokers(&[]));
    cluster[3].kill();
    cluster[1].client().produce("t", 0, batch(&["given up"]));
    cluster[1].kill();
    cluster[2].kill();
    cluster.boot(&[3]);
    let offline = cluster.await_partition("t", 0, |it| it.leader_id.0 == -1);
    assert_eq!(offline.error_code, LeaderNotAvailable.code());

    elect(&cluster, 1);
    assert_eq!(cluster.leader("t", 0), 3);
    cluster.boot_all();
    await_isr(&cluster, ALL);
    assert_eq!(cluster[3].client().produce("t", 0, batch(&["second"])), 1);
    assert!(ALL.iter().all(|&id| stored(&cluster[id], 0) == stored(&cluster[3], 0)));
}

#[test]
fn a_wiped_replica_copies_everything_and_then_leads_again_by_itself() {
    let mut cluster = running(brokers(&["leader.imbalance.check.interval.seconds=1"]));
    cluster[1].kill();
    cluster[1].wipe();
    assert_eq!(cluster.leader("t", 0), 2);
    cluster.boot_all();
    cluster.await_partition("t", 0, |it| it.leader_id == 1);
    cluster[1].client().produce("t", 0, numbered(1, "second"));
    assert_eq!(cluster[1].client().read_all("t", 0), [&b"first"[..], b"second"]);
}

#[test]
fn a_failed_data_folder_moves_its_leaderships_and_no_others() {
    let mut cluster = brokers(&["log.dirs=ringroad-data,second"]);
    cluster.boot_all();
    cluster.create_topic("t", &[ALL, ALL], &[]);
    let folder = cluster[1].scratch().join("second");
    assert!(folder.join("t-1").exists());
    fs::rename(&folder, folder.with_file_name("gone")).unwrap();

    let moved = cluster.await_partition("t", 1, |it| it.leader_id == 2);
    assert_eq!(
        (sorted_ids(&moved.isr_nodes), sorted_ids(&moved.offline_replicas)),
        (vec![2, 3], vec![1])
    );
    cluster[2].client().produce("t", 1, batch(&["x"]));
    cluster[1].client().produce("t", 0, batch(&["x"]));

    cluster[1].stop();
    fs::rename(folder.with_file_name("gone"), &folder).unwrap();
    cluster.boot_all();
    cluster.await_partition("t", 1, |it| sorted_ids(&it.isr_nodes) == ALL);
}

/// The file-size limit stands in for a full disk. It is far above the size of the metadata.
#[test]
fn a_leader_whose_disk_is_full_steps_down_and_returns_when_there_is_room() {
    let cluster = running(brokers(&[]));
    let limit = |current| {
        prlimit(Some(cluster[1].pid()), Resource::Fsize, Rlimit { current, maximum: None })
    };
    limit(Some(20_000_000)).unwrap();
    let (mut client, large) = (cluster[1].client(), batch(&[vec![7; 1_000_000]]));
    wait_until("a write fails", || client.try_produce("t", 0, large.clone()).error_code != 0);
    cluster.await_partition("t", 0, |it| it.leader_id == 2);
    assert_eq!(cluster[2].client().produce("t", 0, large), 20);
    limit(None).unwrap();
    await_isr(&cluster, ALL);
    wait_until("it has caught up", || stored(&cluster[1], 0) == stored(&cluster[2], 0));
}
