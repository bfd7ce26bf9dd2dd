//! Calls that concern a cluster rather than one broker: metadata, routing to leaders, topics.
//!
//! Each call opens the connections that it needs, so none is found dead after a restart.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{
    self, BrokerId, CreateTopicsRequest, DeleteTopicsRequest, InitProducerIdRequest,
    ListOffsetsRequest, MetadataRequest, MetadataResponse,
};
use tokio::time::timeout;

use super::backoff::retry_for;
use super::partition::{own_name, wire_name};
use super::{Address, Connection, Error, Settings, check};
use crate::record::ProducerStamp;
use crate::types::{Offset, ProducerId, Timestamp, TopicId, TopicName};

/// How long a bootstrap server has before the next is tried beside it. A machine that is down
/// refuses nothing, and would otherwise cost every call the whole timeout.
const HEAD_START: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Cluster {
    /// Tried in order, until one answers.
    pub bootstrap: Vec<Address>,
    pub settings: Settings,
}

/// A topic as one metadata reply showed it.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: messages::TopicName,
    /// All zeros from a broker too old to have topic ids.
    pub id: TopicId,
    leaders: Vec<Option<Address>>,
}

pub type Topics = BTreeMap<TopicName, Topic>;

#[derive(Debug)]
pub struct NewTopic<'a> {
    pub name: &'a TopicName,
    pub partitions: i32,
    /// `None` takes the broker's default.
    pub replication_factor: Option<i16>,
    pub configs: &'a [(String, String)],
}

/// The numbers are the timestamps that stand for these in ListOffsets.
#[derive(Clone, Copy, Debug)]
pub enum LogEdge {
    Start = -2,
    End = -1,
}

impl From<LogEdge> for Timestamp {
    fn from(edge: LogEdge) -> Self {
        Self(edge as i64)
    }
}

/// What a look-up asks the broker to do about a topic that does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMissing {
    Leave,
    /// Only if the broker's `auto.create.topics.enable` allows.
    Create,
}

/// The numbers are the protocol's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    ReadUncommitted = 0,
    ReadCommitted = 1,
}

impl Topic {
    fn new(
        name: &TopicName,
        topic: &MetadataResponseTopic,
        reply: &MetadataResponse,
    ) -> Result<Self, Error> {
        check(topic.error_code, None)?;
        if topic.partitions.is_empty() {
            return Err(ResponseError::LeaderNotAvailable.into());
        }
        let mut leaders = vec![None; topic.partitions.len()];
        for partition in &topic.partitions {
            let slot = leaders.get_mut(partition.partition_index as usize);
            *slot.ok_or(Error::Omitted("a partition"))? = address_of(reply, partition.leader_id);
        }
        Ok(Self { name: wire_name(name), id: TopicId(topic.topic_id), leaders })
    }

    pub fn partition_count(&self) -> i32 {
        self.leaders.len() as i32
    }

    pub fn leader(&self, partition: i32) -> Result<&Address, Error> {
        let leader = self.leaders.get(partition as usize);
        let leader = leader.ok_or(ResponseError::UnknownTopicOrPartition)?;
        Ok(leader.as_ref().ok_or(ResponseError::LeaderNotAvailable)?)
    }

    pub fn is_led_by(&self, partition: i32, connection: &Connection) -> bool {
        self.leader(partition).is_ok_and(|leader| leader == connection.address())
    }
}

impl Cluster {
    /// Repeats `attempt` while it fails in a way that may pass, for up to the timeout.
    pub async fn retry<T>(&self, attempt: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
        retry_for(self.settings.timeout, attempt).await
    }

    pub async fn connect_to_any(&self) -> Result<Connection, Error> {
        let (mut untried, mut attempts) = (self.bootstrap.iter(), FuturesUnordered::new());
        let mut last_error = Error::NoBootstrapServer;
        loop {
            if let Some(address) = untried.next() {
                attempts.push(Connection::open(address, self.settings));
            }
            match timeout(HEAD_START, attempts.next()).await {
                Ok(Some(Ok(connection))) => return Ok(connection),
                Ok(Some(Err(error))) => last_error = error,
                Ok(None) => return Err(last_error),
                Err(_still_silent) => {}
            }
        }
    }

    /// One connection to each broker that leads any of `partitions`.
    pub async fn connect_to_leaders(
        &self,
        topic: &Topic,
        partitions: impl IntoIterator<Item = i32>,
    ) -> Result<Vec<Connection>, Error> {
        let mut connections: Vec<Connection> = Vec::new();
        for partition in partitions {
            let leader = topic.leader(partition)?;
            if !connections.iter().any(|connection| connection.address() == leader) {
                connections.push(Connection::open(leader, self.settings).await?);
            }
        }
        Ok(connections)
    }

    /// Looks a topic up. Never creates it.
    pub async fn topic(&self, name: &TopicName) -> Result<Topic, Error> {
        self.find_topic(name, IfMissing::Leave).await
    }

    pub async fn find_topic(&self, name: &TopicName, missing: IfMissing) -> Result<Topic, Error> {
        let reply = self.metadata(asking_for([name], missing)).await?;
        let topic = reply.topics.first().ok_or(Error::Omitted("the topic"))?;
        Topic::new(name, topic, &reply)
    }

    /// Those of `names` that exist and are ready.
    pub async fn topics<'a>(
        &self,
        names: impl IntoIterator<Item = &'a TopicName>,
        missing: IfMissing,
    ) -> Result<Topics, Error> {
        ready_topics(&self.metadata(asking_for(names, missing)).await?)
    }

    pub async fn all_topics(&self) -> Result<Topics, Error> {
        ready_topics(&self.metadata(MetadataRequest::default().with_topics(None)).await?)
    }

    pub async fn brokers(&self) -> Result<Vec<Address>, Error> {
        let reply = self.metadata(asking_for([], IfMissing::Leave)).await?;
        Ok(reply.brokers.iter().filter_map(|broker| address_of(&reply, broker.node_id)).collect())
    }

    /// One edge of every partition's log, in the order of the partitions.
    pub async fn offsets(&self, topic: &Topic, edge: LogEdge) -> Result<Vec<Offset>, Error> {
        let all: Vec<i32> = (0..topic.partition_count()).collect();
        self.offsets_at(topic, &all, edge.into(), Isolation::ReadUncommitted).await
    }

    /// The first offset at or after `time` in each of `partitions`, or else `Offset::NONE`.
    pub async fn offsets_at(
        &self,
        topic: &Topic,
        partitions: &[i32],
        time: Timestamp,
        isolation: Isolation,
    ) -> Result<Vec<Offset>, Error> {
        let mut offsets = BTreeMap::new();
        for mut connection in self.connect_to_leaders(topic, partitions.iter().copied()).await? {
            let led = partitions.iter().filter(|&&index| topic.is_led_by(index, &connection));
            let query = ListOffsetsPartition::default().with_timestamp(time.0);
            let queries = led.map(|&partition| query.clone().with_partition_index(partition));
            let wanted = ListOffsetsTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(queries.collect());
            let request = ListOffsetsRequest::default()
                .with_replica_id(BrokerId(-1))
                .with_isolation_level(isolation as i8)
                .with_timeout_ms(self.timeout_ms())
                .with_topics(vec![wanted]);
            let reply = connection.call(&request).await?;
            for answer in reply.topics.iter().flat_map(|topic| &topic.partitions) {
                check(answer.error_code, None)?;
                offsets.insert(answer.partition_index, Offset(answer.offset));
            }
        }
        let found = partitions.iter().map(|partition| offsets.get(partition).copied());
        found.collect::<Option<_>>().ok_or(Error::Omitted("a partition"))
    }

    /// Returns the new topic's id, which is all zeros from a broker too old to have one.
    pub async fn create_topic(&self, topic: &NewTopic<'_>) -> Result<TopicId, Error> {
        let configs = topic.configs.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(key.clone().into())
                .with_value(Some(value.clone().into()))
        });
        let wanted = CreatableTopic::default()
            .with_name(wire_name(topic.name))
            .with_num_partitions(topic.partitions)
            .with_replication_factor(topic.replication_factor.unwrap_or(-1))
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![wanted])
            .with_timeout_ms(self.timeout_ms());
        let reply = self.connect_to_controller().await?.call(&request).await?;
        let answer = reply.topics.first().ok_or(Error::Omitted("the topic"))?;
        check(answer.error_code, answer.error_message.as_deref())?;
        Ok(TopicId(answer.topic_id))
    }

    /// Deletes by id where the broker can, which spares a later topic of the same name. A topic
    /// that is gone already, perhaps by an attempt whose reply was lost, counts as deleted.
    pub async fn delete_topic(&self, name: &TopicName, id: TopicId) -> Result<(), Error> {
        let mut connection = self.connect_to_controller().await?;
        let mut request = DeleteTopicsRequest::default().with_timeout_ms(self.timeout_ms());
        if connection.version::<DeleteTopicsRequest>()? >= 6 {
            request.topics.push(DeleteTopicState::default().with_name(None).with_topic_id(id.0));
        } else {
            request.topic_names.push(wire_name(name));
        }
        let reply = connection.call(&request).await?;
        let answer = reply.responses.first().ok_or(Error::Omitted("the topic"))?;
        match ResponseError::try_from_code(answer.error_code) {
            Some(ResponseError::UnknownTopicId | ResponseError::UnknownTopicOrPartition) => Ok(()),
            _ => check(answer.error_code, answer.error_message.as_deref()),
        }
    }

    /// The stamp for a new idempotent producer's first batch.
    pub async fn new_producer(&self) -> Result<ProducerStamp, Error> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let reply = self.connect_to_any().await?.call(&request).await?;
        check(reply.error_code, None)?;
        let id = ProducerId(reply.producer_id.0);
        Ok(ProducerStamp { id, epoch: reply.producer_epoch, base_sequence: 0 })
    }

    /// The timeout, as requests state it.
    pub fn timeout_ms(&self) -> i32 {
        millis(self.settings.timeout)
    }

    async fn metadata(&self, request: MetadataRequest) -> Result<MetadataResponse, Error> {
        let reply = self.connect_to_any().await?.call(&request).await?;
        check(reply.error_code, None)?;
        Ok(reply)
    }

    async fn connect_to_controller(&self) -> Result<Connection, Error> {
        let reply = self.metadata(asking_for([], IfMissing::Leave)).await?;
        let address =
            address_of(&reply, reply.controller_id).ok_or(ResponseError::NotController)?;
        Connection::open(&address, self.settings).await
    }
}

/// A duration, as requests state it.
pub(super) fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

fn asking_for<'a>(
    names: impl IntoIterator<Item = &'a TopicName>,
    missing: IfMissing,
) -> MetadataRequest {
    let wanted = |name| MetadataRequestTopic::default().with_name(Some(wire_name(name)));
    MetadataRequest::default()
        .with_topics(Some(names.into_iter().map(wanted).collect()))
        .with_allow_auto_topic_creation(missing == IfMissing::Create)
}

fn ready_topics(reply: &MetadataResponse) -> Result<Topics, Error> {
    let mut topics = Topics::new();
    for topic in &reply.topics {
        let name = own_name(topic.name.as_ref().ok_or(Error::Omitted("a topic's name"))?)?;
        match Topic::new(&name, topic, reply) {
            Ok(topic) => drop(topics.insert(name, topic)),
            Err(error) if error.is_retriable() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(topics)
}

fn address_of(metadata: &MetadataResponse, node: BrokerId) -> Option<Address> {
    let broker = metadata.brokers.iter().find(|broker| broker.node_id == node)?;
    Some(Address { host: broker.host.to_string(), port: broker.port.try_into().ok()? })
}
