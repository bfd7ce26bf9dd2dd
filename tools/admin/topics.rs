//! Topics: where their replicas are, and creating, growing and deleting them.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DescribeTopicPartitionsRequest,
    MetadataRequest,
};
use ringroad::client::{Error, TopicPartition, check};
use ringroad::types::{NodeId, TopicId, TopicName};

use super::{Admin, Outcomes, own_ids, own_name, verdict, wire_ids, wire_name};

/// Topics that one request for a description names.
const NAMES_AT_ONCE: usize = 2000;

#[derive(Clone, Debug)]
pub struct TopicState {
    pub id: TopicId,
    pub is_internal: bool,
    pub partitions: BTreeMap<i32, PartitionState>,
}

pub type TopicStates = BTreeMap<TopicName, TopicState>;

#[derive(Clone, Debug)]
pub struct PartitionState {
    pub leader: Option<NodeId>,
    /// The first is the preferred leader. During a reassignment, both the old and the new.
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    /// The eligible leader replicas, and the last known ones. Only `describe_topics` has them.
    pub elr: Option<[Vec<NodeId>; 2]>,
}

/// Where a new topic's replicas go.
#[derive(Clone, Debug)]
pub enum Layout {
    /// `None` takes the broker's default.
    Counts { partitions: Option<i32>, replication_factor: Option<i16> },
    /// Each partition's replicas.
    Given(Vec<Vec<NodeId>>),
}

#[derive(Clone, Debug)]
pub struct Growth {
    /// The old ones included.
    pub partitions: i32,
    /// The replicas of each new partition, unless the controller is to choose.
    pub replicas: Option<Vec<Vec<NodeId>>>,
}

impl PartitionState {
    pub fn new(leader: BrokerId, replicas: &[BrokerId], isr: &[BrokerId]) -> Self {
        let leader = (leader.0 >= 0).then_some(NodeId(leader.0));
        Self { leader, replicas: own_ids(replicas), isr: own_ids(isr), elr: None }
    }
}

impl Admin {
    /// Every topic, as one broker sees it: that may be a moment behind the controller.
    pub async fn topics(&self) -> Result<TopicStates, Error> {
        let request = MetadataRequest::default().with_topics(None);
        let reply = self.retry(async || {
            let reply = self.ask_any(&request).await?;
            check(reply.error_code, None).map(|()| reply)
        });
        let mut topics = TopicStates::new();
        for topic in reply.await?.topics {
            let name = own_name(topic.name.as_ref().ok_or(Error::Omitted("a topic's name"))?)?;
            let partitions = topic.partitions.iter().map(|it| {
                let state = PartitionState::new(it.leader_id, &it.replica_nodes, &it.isr_nodes);
                (it.partition_index, state)
            });
            let (id, is_internal) = (TopicId(topic.topic_id), topic.is_internal);
            topics.insert(name, TopicState { id, is_internal, partitions: partitions.collect() });
        }
        Ok(topics)
    }

    /// The same, by partition.
    pub async fn partitions(&self) -> Result<BTreeMap<TopicPartition, PartitionState>, Error> {
        let topics = self.topics().await?.into_iter();
        let partitions = topics.flat_map(|(name, topic)| {
            let partitions = topic.partitions.into_iter();
            partitions.map(move |(index, state)| (TopicPartition::new(&name, index), state))
        });
        Ok(partitions.collect())
    }

    /// Those of `names` that exist, with their eligible leader replicas, in replies of up to
    /// `page_partitions`. A Kafka before 3.8 fails this with `Error::Unsupported`.
    pub async fn describe_topics(
        &self,
        names: &[TopicName],
        page_partitions: i32,
    ) -> Result<TopicStates, Error> {
        let mut topics = TopicStates::new();
        for names in names.chunks(NAMES_AT_ONCE) {
            let attempt = async || self.describe_in_pages(names, page_partitions).await;
            topics.extend(self.retry(attempt).await?);
        }
        Ok(topics)
    }

    async fn describe_in_pages(
        &self,
        names: &[TopicName],
        page_partitions: i32,
    ) -> Result<TopicStates, Error> {
        let wanted = names.iter().map(|name| TopicRequest::default().with_name(wire_name(name)));
        let mut request = DescribeTopicPartitionsRequest::default()
            .with_topics(wanted.collect())
            .with_response_partition_limit(page_partitions);
        let (mut connection, mut topics) =
            (self.cluster.connect_to_any().await?, TopicStates::new());
        loop {
            let reply = connection.call(&request).await?;
            let is_gone = |code| code == ResponseError::UnknownTopicOrPartition.code();
            for topic in reply.topics.iter().filter(|topic| !is_gone(topic.error_code)) {
                check(topic.error_code, None)?;
                let name = own_name(topic.name.as_ref().ok_or(Error::Omitted("a topic's name"))?)?;
                let (id, is_internal) = (TopicId(topic.topic_id), topic.is_internal);
                let empty = TopicState { id, is_internal, partitions: BTreeMap::new() };
                let partitions = &mut topics.entry(name).or_insert(empty).partitions;
                for it in &topic.partitions {
                    let lists = [&it.eligible_leader_replicas, &it.last_known_elr];
                    let elr = Some(lists.map(|list| own_ids(list.as_deref().unwrap_or_default())));
                    let state = PartitionState::new(it.leader_id, &it.replica_nodes, &it.isr_nodes);
                    partitions.insert(it.partition_index, PartitionState { elr, ..state });
                }
            }
            let Some(next) = reply.next_cursor else { return Ok(topics) };
            let next = Cursor::default()
                .with_topic_name(next.topic_name)
                .with_partition_index(next.partition_index);
            if request.cursor.replace(next.clone()) == Some(next) {
                return Err(Error::Omitted("the next page"));
            }
        }
    }

    /// After a lost reply, the retry may find the topic that the first attempt created.
    pub async fn create_topic(
        &self,
        name: &TopicName,
        layout: &Layout,
        settings: &BTreeMap<String, String>,
    ) -> Result<(), Error> {
        let settings = settings.iter().map(|(key, value)| {
            let setting = CreatableTopicConfig::default().with_name(key.clone().into());
            setting.with_value(Some(value.clone().into()))
        });
        let mut topic = CreatableTopic::default()
            .with_name(wire_name(name))
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_configs(settings.collect());
        match layout {
            Layout::Counts { partitions, replication_factor } => {
                topic.num_partitions = partitions.unwrap_or(-1);
                topic.replication_factor = replication_factor.unwrap_or(-1);
            }
            Layout::Given(lists) => {
                topic.assignments.extend((0..).zip(lists).map(|(index, list)| {
                    let assignment = CreatableReplicaAssignment::default();
                    assignment.with_partition_index(index).with_broker_ids(wire_ids(list))
                }))
            }
        }
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.cluster.timeout_ms());
        let attempt = async || {
            let reply = self.ask_any(&request).await?;
            let answer = reply.topics.first().ok_or(Error::Omitted("the topic"))?;
            verdict(answer.error_code, &answer.error_message)
        };
        self.retry(attempt).await?
    }

    pub async fn grow_topics(
        &self,
        growths: &BTreeMap<TopicName, Growth>,
    ) -> Result<Outcomes<TopicName>, Error> {
        let assignment =
            |list: &Vec<_>| CreatePartitionsAssignment::default().with_broker_ids(wire_ids(list));
        let topics = growths.iter().map(|(name, growth)| {
            let lists = growth.replicas.as_ref();
            CreatePartitionsTopic::default()
                .with_name(wire_name(name))
                .with_count(growth.partitions)
                .with_assignments(lists.map(|lists| lists.iter().map(assignment).collect()))
        });
        let request = CreatePartitionsRequest::default()
            .with_topics(topics.collect())
            .with_timeout_ms(self.cluster.timeout_ms());
        let attempt = async || {
            let mut outcomes = Outcomes::new();
            for it in self.ask_any(&request).await?.results {
                outcomes.insert(own_name(&it.name)?, verdict(it.error_code, &it.error_message)?);
            }
            let is_whole = growths.keys().all(|name| outcomes.contains_key(name));
            if is_whole { Ok(outcomes) } else { Err(Error::Omitted("a topic")) }
        };
        self.retry(attempt).await
    }

    pub async fn delete_topic(&self, name: &TopicName, id: TopicId) -> Result<(), Error> {
        let attempt = async || self.cluster.delete_topic(name, id).await;
        self.retry(attempt).await
    }
}
