//! The coordinator's runtime: loading, and what it answers when its log is in trouble.

use std::fs;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::*;
use rustix::process::{Resource, Rlimit, prlimit};

use crate::harness::*;

const OFFSETS: &str = "__consumer_offsets";
const ONE_PARTITION: &str = "offsets.topic.num.partitions=1";
const NO_DELAY: &str = "group.initial.rebalance.delay.ms=0";

fn result(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

pub fn commit_request(group: &str, offset: i64, metadata: &str) -> OffsetCommitRequest {
    let partition = offset_commit_request::OffsetCommitRequestPartition::default()
        .with_committed_offset(offset)
        .with_committed_metadata(Some(text(metadata)));
    let topic = offset_commit_request::OffsetCommitRequestTopic::default()
        .with_name(name("t"))
        .with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(GroupId(text(group))).with_topics(vec![topic])
}

fn join_request() -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(GroupId(text("members")))
        .with_session_timeout_ms(600_000)
        .with_rebalance_timeout_ms(600_000)
        .with_protocol_type(text("connect"))
        .with_protocols(vec![Default::default()])
}

impl Client {
    pub fn find_coordinator(&mut self) -> FindCoordinatorResponse {
        self.call(3, &FindCoordinatorRequest::default().with_key(text("g")))
    }

    pub fn commit_with(&mut self, request: &OffsetCommitRequest) -> Result<(), ResponseError> {
        result(self.call(8, request).topics[0].partitions[0].error_code)
    }

    fn commit(&mut self, group: &str, offset: i64) -> Result<(), ResponseError> {
        self.commit_with(&commit_request(group, offset, ""))
    }

    fn try_committed(&mut self, group: &str) -> Result<Option<i64>, ResponseError> {
        let request = OffsetFetchRequest::default().with_group_id(GroupId(text(group)));
        let reply = self.call(7, &request.with_topics(None));
        result(reply.error_code)?;
        Ok(reply.topics.first().map(|topic| topic.partitions[0].committed_offset))
    }

    /// Waits for the coordinator to have loaded.
    #[track_caller]
    pub fn committed(&mut self, group: &str) -> Option<i64> {
        let mut found = Err(NotCoordinator);
        wait_until("the coordinator answers", || {
            found = self.try_committed(group);
            found.is_ok()
        });
        found.unwrap()
    }
}

fn single(settings: &[&str]) -> (Node, Client) {
    let node = Node::start(settings);
    let mut client = node.client();
    client.create_topic("t", 1, &[]);
    assert_eq!(client.find_coordinator().error_code, 0);
    assert_eq!(client.committed("g"), None);
    (node, client)
}

/// Nodes 1 to 3, and the one of them that coordinates every group.
fn three(settings: &[&str]) -> (Cluster, i32) {
    let cluster = Cluster::start(3, &[&[ONE_PARTITION, NO_DELAY], settings].concat());
    cluster.create_topic("t", &[&[1, 2, 3]], &[]);
    wait_until("there is a coordinator", || cluster.client().find_coordinator().error_code == 0);
    let leader = cluster.leader(OFFSETS, 0);
    assert_eq!(cluster.client().find_coordinator().node_id.0, leader);
    assert_eq!(cluster[leader].client().committed("g"), None);
    (cluster, leader)
}

fn others(leader: i32) -> [i32; 2] {
    [leader % 3 + 1, (leader + 1) % 3 + 1]
}

#[test]
fn with_default_settings_commits_and_deletions_outlast_kill_9_and_a_new_core_count() {
    let (mut node, mut client) = single(&[]);
    let groups: Vec<_> = (0..200).map(|number| format!("group-{number}")).collect();
    for (group, offset) in groups.iter().zip(0..) {
        client.committed(group);
        client.commit(group, offset).unwrap();
    }
    let request = DeleteGroupsRequest::default().with_groups_names(vec![GroupId(text("group-0"))]);
    assert_eq!(client.call(2, &request).results[0].error_code, 0);
    node.settings.push("ringroad.cores=1".into());
    node.kill_and_restart();

    let mut client = node.client();
    for (group, offset) in groups.iter().zip(0..) {
        assert_eq!(client.committed(group), Some(offset).filter(|&offset| offset > 0));
    }
    wait_until("all are listed", || {
        client.call(5, &ListGroupsRequest::default()).groups.len() == 199
    });
}

#[test]
fn a_log_of_many_segments_loads_before_and_after_compaction() {
    let settings = [ONE_PARTITION, "offsets.topic.segment.bytes=1048576"];
    let (mut node, mut client) =
        single(&[settings[0], settings[1], "log.cleaner.backoff.ms=9999999"]);
    client.commit("early", 1).unwrap();
    let filler = "x".repeat(4000);
    for offset in 0..1000 {
        client.commit_with(&commit_request(&format!("g{}", offset % 3), offset, &filler)).unwrap();
    }
    let folder = node.data().join(format!("{OFFSETS}-0"));
    let stored_bytes = || -> u64 {
        let files = fs::read_dir(&folder).unwrap().flatten();
        let segments = files.filter(|it| it.path().extension().is_some_and(|it| it == "log"));
        segments.filter_map(|it| Some(it.metadata().ok()?.len())).sum()
    };
    let check = |node: &mut Node| {
        node.kill_and_restart();
        let found = ["early", "g0", "g1", "g2"].map(|group| node.client().committed(group));
        assert_eq!(found, [1, 999, 997, 998].map(Some));
    };
    check(&mut node);
    assert!(stored_bytes() > 4_000_000);
    node.settings.push("log.cleaner.backoff.ms=5".into());
    check(&mut node);
    wait_until("the log is compacted", || stored_bytes() < 2_000_000);
    check(&mut node);
}

#[test]
fn a_commit_that_the_disk_refuses_is_never_seen() {
    let (node, mut client) = single(&[ONE_PARTITION]);
    let limit =
        |current| prlimit(Some(node.pid()), Resource::Fsize, Rlimit { current, maximum: None });
    client.commit("g", 1).unwrap();
    limit(Some(3000)).unwrap();
    assert_eq!(client.commit_with(&commit_request("g", 2, &"x".repeat(4000))), Err(NotCoordinator));
    assert_eq!(client.committed("g"), Some(1));
    limit(None).unwrap();
    wait_until("commits succeed", || client.commit("g", 3).is_ok());
    assert_eq!(client.committed("g"), Some(3));
}

#[test]
fn the_offsets_topic_cannot_grow_and_its_deletion_releases_whoever_waits() {
    let (node, mut client) = single(&[ONE_PARTITION, "group.initial.rebalance.delay.ms=600000"]);
    let more = create_partitions_request::CreatePartitionsTopic::default()
        .with_name(name(OFFSETS))
        .with_count(2)
        .with_assignments(None);
    let reply = client.call(3, &CreatePartitionsRequest::default().with_topics(vec![more]));
    assert_eq!(result(reply.results[0].error_code), Err(InvalidRequest));

    let mut member = node.client();
    let joining = member.send(3, &join_request());
    wait_until("it waits", || !client.call(5, &ListGroupsRequest::default()).groups.is_empty());
    client.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![name(OFFSETS)]));
    let reply = member.receive::<JoinGroupRequest>(3, joining);
    assert_eq!(result(reply.error_code), Err(NotCoordinator));
    assert_eq!(client.find_coordinator().error_code, 0);
    assert_eq!(client.committed("g"), None);
}

#[test]
fn too_few_brokers_for_the_offsets_topic_is_said_to_client_and_operator() {
    let cluster = Cluster::start(1, &[]);
    let reply = cluster.client().find_coordinator();
    assert_eq!(result(reply.error_code), Err(CoordinatorNotAvailable));
    assert!(reply.error_message.unwrap().contains("offsets.topic."));
    cluster[1].await_log("Cannot create __consumer_offsets");
}

#[test]
fn nothing_is_answered_from_records_that_the_followers_lack() {
    let patient = ["offsets.commit.timeout.ms=300", "broker.session.timeout.ms=600000"];
    let (mut cluster, leader) = three(&patient);
    let mut client = cluster[leader].client();
    client.commit("g", 1).unwrap();
    assert_eq!(cluster[others(leader)[0]].client().commit("g", 9), Err(NotCoordinator));

    others(leader).into_iter().for_each(|id| cluster[id].freeze());
    assert_eq!(client.commit("g", 2), Err(NotCoordinator));
    assert_eq!(client.try_committed("g"), Err(NotCoordinator));
    others(leader).into_iter().for_each(|id| cluster[id].thaw());
    assert_eq!(client.committed("g"), Some(2));
}

#[test]
fn below_the_minimum_isr_commits_are_refused_and_members_carry_on() {
    let (mut cluster, leader) = three(&["min.insync.replicas=3"]);
    let mut client = cluster[leader].client();
    let joined = client.call(3, &join_request());
    let sync = SyncGroupRequest::default()
        .with_group_id(join_request().group_id)
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id);
    assert_eq!(client.call(3, &sync).error_code, 0);
    let heartbeat = HeartbeatRequest::default()
        .with_group_id(sync.group_id)
        .with_member_id(joined.member_id)
        .with_generation_id(joined.generation_id);
    client.commit("g", 1).unwrap();

    let victim = others(leader)[0];
    cluster[victim].kill();
    cluster.await_partition(OFFSETS, 0, |it| it.isr_nodes.len() == 2);
    assert_eq!(client.commit("g", 2), Err(CoordinatorNotAvailable));
    assert_eq!(client.try_committed("g"), Ok(Some(1)));
    assert_eq!(client.call(3, &heartbeat).error_code, 0);
    cluster.boot(&[victim]);
    wait_until("commits succeed", || client.commit("g", 3).is_ok());

    // The next coordinator knows both the offset and the member.
    cluster[leader].kill();
    let mut client = cluster[cluster.leader(OFFSETS, 0)].client();
    cluster.boot(&[leader]);
    assert_eq!(client.committed("g"), Some(3));
    assert_eq!(client.call(3, &heartbeat).error_code, 0);
}
