use std::fs;
use std::ops::{Index, IndexMut};

use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::*;

use super::{Client, Node, name, wait_until};

pub const CLIENT_PORT: u16 = 19092;
pub const CONTROLLER_PORT: u16 = 19093;

/// Real processes that form one cluster. `cluster[id]` is the node with that id, counted from 1,
/// and has the means to kill, freeze, stop, wipe and restart it.
pub struct Cluster {
    nodes: Vec<Node>,
    /// The first three bytes of the nodes' loopback addresses. The last is the node's id.
    network: String,
    /// What a node that is added is given.
    pub settings: Vec<String>,
}

impl Cluster {
    /// Every node is a broker and a voter, with one core unless `settings` says otherwise.
    pub fn start(size: i32, settings: &[&str]) -> Self {
        let mut cluster = Self::stopped(size, settings);
        cluster.boot_all();
        cluster
    }

    /// Push to a node's `settings` before `boot_all` to set it apart, for instance in a rack.
    pub fn stopped(size: i32, settings: &[&str]) -> Self {
        Self::with_roles(&vec!["broker,controller"; size as usize], settings)
    }

    /// Stopped. The controllers are listed in `controller.quorum.voters`.
    pub fn with_roles(roles: &[&str], settings: &[&str]) -> Self {
        let network = format!("127.{}.{}", fastrand::u8(1..255), fastrand::u8(1..255));
        let controllers = roles.iter().zip(1..).filter(|(roles, _)| roles.contains("controller"));
        let voters: Vec<_> =
            controllers.map(|(_, id)| format!("{id}@{network}.{id}:{CONTROLLER_PORT}")).collect();
        let voters = format!("controller.quorum.voters={}", voters.join(","));
        let own = ["ringroad.cores=1", &voters];
        let settings = own.iter().chain(settings).map(|setting| setting.to_string()).collect();
        let mut cluster = Self { nodes: Vec::new(), network, settings };
        roles.iter().for_each(|roles| _ = cluster.add(roles));
        cluster
    }

    /// Adds a stopped node that is not listed as a controller, and returns its id.
    pub fn add(&mut self, roles: &str) -> i32 {
        let id = self.nodes.len() as i32 + 1;
        let mut node = Node::stopped(&[]);
        node.address = format!("{}.{id}:{CLIENT_PORT}", self.network);
        let listeners = [
            ("broker", format!("PLAINTEXT://{}", node.address)),
            ("controller", format!("CONTROLLER://{}", self.controller_address(id))),
        ];
        let listeners = listeners.into_iter().filter(|(role, _)| roles.contains(role));
        let listeners: Vec<_> = listeners.map(|(_, listener)| listener).collect();
        node.settings = vec![
            format!("node.id={id}"),
            format!("process.roles={roles}"),
            format!("listeners={}", listeners.join(",")),
        ];
        node.settings.extend_from_slice(&self.settings);
        self.nodes.push(node);
        id
    }

    pub fn ids(&self) -> std::ops::RangeInclusive<i32> {
        1..=self.nodes.len() as i32
    }

    pub fn controller_address(&self, id: i32) -> String {
        format!("{}.{id}:{CONTROLLER_PORT}", self.network)
    }

    /// For a client's `bootstrap.servers`.
    pub fn bootstrap(&self) -> String {
        let brokers = self.nodes.iter().filter(|node| is_broker(node));
        brokers.map(|node| node.address.as_str()).collect::<Vec<_>>().join(",")
    }

    /// Starts these nodes together, since none is ready before a majority of the voters run.
    pub fn boot(&mut self, ids: &[i32]) {
        ids.iter().for_each(|&id| self[id].launch());
        for &id in ids {
            if let Err(log) = self[id].await_ready() {
                panic!("node {id} did not start:\n{log}");
            }
        }
    }

    /// Starts every stopped node, and waits until each serving broker lists them all.
    pub fn boot_all(&mut self) {
        self.boot(&self.ids().filter(|&id| !self[id].is_running()).collect::<Vec<_>>());
        self.await_brokers(&self.serving());
    }

    /// `kill -9` of every running node at once.
    pub fn kill_all(&mut self) {
        // Frozen first, so that none sees another die.
        self.nodes.iter_mut().filter(|node| node.is_running()).for_each(Node::freeze);
        self.nodes.iter_mut().filter(|node| node.is_running()).for_each(Node::kill);
    }

    /// The brokers that run and are not frozen.
    pub fn serving(&self) -> Vec<i32> {
        let serves = |node: &Node| node.is_running() && !node.is_frozen() && is_broker(node);
        self.ids().filter(|&id| serves(&self[id])).collect()
    }

    /// To the first serving broker.
    pub fn client(&self) -> Client {
        self[self.serving()[0]].client()
    }

    /// Waits for there to be one.
    pub fn active_controller(&self) -> i32 {
        self.client().quorum().leader_id.0
    }

    /// Waits until every serving broker lists exactly these brokers.
    #[track_caller]
    pub fn await_brokers(&self, expected: &[i32]) {
        for id in self.serving() {
            let mut client = self[id].client();
            let what = format!("node {id} lists the brokers {expected:?}");
            wait_until(&what, || client.brokers() == expected);
        }
    }

    /// Waits until `holds` for the partition as every serving broker sees it, and returns it.
    #[track_caller]
    pub fn await_partition(
        &self,
        topic: &str,
        index: i32,
        holds: impl Fn(&MetadataResponsePartition) -> bool,
    ) -> MetadataResponsePartition {
        let mut last = None;
        for id in self.serving() {
            let mut client = self[id].client();
            wait_until(&format!("node {id} sees {topic}-{index} as expected"), || {
                last = client.partition(topic, index);
                last.as_ref().is_some_and(&holds)
            });
        }
        last.unwrap()
    }

    /// Waits for the partition to have a leader that is serving.
    #[track_caller]
    pub fn leader(&self, topic: &str, index: i32) -> i32 {
        let serving = self.serving();
        self.await_partition(topic, index, |it| serving.contains(&it.leader_id.0)).leader_id.0
    }

    /// Makes a topic with these replicas for each partition, and waits until every broker has it.
    #[track_caller]
    pub fn create_topic(&self, topic: &str, replicas: &[&[i32]], settings: &[(&str, &str)]) {
        use create_topics_request::*;
        let assignments = replicas.iter().zip(0..).map(|(replicas, index)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(replicas.iter().map(|&id| BrokerId(id)).collect())
        });
        let configs = settings.iter().map(|(key, value)| {
            let config = CreatableTopicConfig::default().with_name(super::text(key));
            config.with_value(Some(super::text(value)))
        });
        let new = CreatableTopic::default()
            .with_name(name(topic))
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(assignments.collect())
            .with_configs(configs.collect());
        let reply = self.client().call(7, &CreateTopicsRequest::default().with_topics(vec![new]));
        assert_eq!(reply.topics[0].error_code, 0, "{:?}", reply.topics[0].error_message);
        self.await_partition(topic, 0, |_| true);
    }
}

fn is_broker(node: &Node) -> bool {
    !node.settings.iter().any(|setting| setting == "process.roles=controller")
}

impl Index<i32> for Cluster {
    type Output = Node;

    fn index(&self, id: i32) -> &Node {
        &self.nodes[id as usize - 1]
    }
}

impl IndexMut<i32> for Cluster {
    fn index_mut(&mut self, id: i32) -> &mut Node {
        &mut self.nodes[id as usize - 1]
    }
}

impl Node {
    /// Leaves a stopped node with an empty disk.
    pub fn wipe(&self) {
        assert!(!self.is_running());
        fs::remove_dir_all(self.data()).unwrap();
    }

    /// Makes a killed node believe that its machine has booted since. To lose unflushed records
    /// as well, cut its segments.
    pub fn lose_power(&self) {
        assert!(!self.is_running());
        let path = self.data().join("ringroad-intact.json");
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
        let evidence = fs::read_to_string(&path).unwrap();
        fs::write(path, evidence.replace(boot_id.trim(), "an earlier boot")).unwrap();
    }
}

impl Client {
    /// The ids of those that are not fenced, in order.
    pub fn brokers(&mut self) -> Vec<i32> {
        let reply = self.call(12, &MetadataRequest::default().with_topics(Some(Vec::new())));
        reply.brokers.iter().map(|broker| broker.node_id.0).collect()
    }

    pub fn partition(&mut self, topic: &str, index: i32) -> Option<MetadataResponsePartition> {
        let asked = metadata_request::MetadataRequestTopic::default().with_name(Some(name(topic)));
        let request = MetadataRequest::default().with_topics(Some(vec![asked]));
        let mut reply = self.call(12, &request.with_allow_auto_topic_creation(false));
        reply.topics.remove(0).partitions.into_iter().find(|it| it.partition_index == index)
    }

    #[track_caller]
    pub fn quorum(&mut self) -> describe_quorum_response::PartitionData {
        let topic = TopicData::default()
            .with_topic_name(name("__cluster_metadata"))
            .with_partitions(vec![PartitionData::default()]);
        let mut reply = self.call(2, &DescribeQuorumRequest::default().with_topics(vec![topic]));
        assert_eq!(reply.error_code, 0, "{:?}", reply.error_message);
        reply.topics.remove(0).partitions.remove(0)
    }
}

/// Plain ids, in order.
pub fn sorted_ids(brokers: &[BrokerId]) -> Vec<i32> {
    let mut ids: Vec<_> = brokers.iter().map(|broker| broker.0).collect();
    ids.sort();
    ids
}
