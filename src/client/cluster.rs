//! Calls that concern a cluster rather than one broker: metadata, routing to leaders, topics.
//!
//! Each call opens the connections that it needs, so none is found dead after a restart.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    self, BrokerId, CreateTopicsRequest, DeleteTopicsRequest, InitProducerIdRequest,
    ListOffsetsRequest, MetadataRequest, MetadataResponse,
};

use super::{Address, Backoff, Connection, Error, Settings, check};
use crate::record::ProducerStamp;
use crate::types::{Offset, ProducerId, TopicId, TopicName};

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

impl Topic {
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
        let mut backoff = Backoff::new(self.settings.timeout);
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => backoff.pause_after(error).await?,
            }
        }
    }

    pub async fn connect_to_any(&self) -> Result<Connection, Error> {
        let mut last_error = Error::NoBootstrapServer;
        for address in &self.bootstrap {
            match Connection::open(address, self.settings).await {
                Ok(connection) => return Ok(connection),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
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
        let name = wire_name(name);
        let wanted = MetadataRequestTopic::default().with_name(Some(name.clone()));
        let reply = self.metadata(vec![wanted]).await?;
        let topic = reply.topics.first().ok_or(Error::Omitted("the topic"))?;
        check(topic.error_code, None)?;
        if topic.partitions.is_empty() {
            return Err(ResponseError::LeaderNotAvailable.into());
        }
        let mut leaders = vec![None; topic.partitions.len()];
        for partition in &topic.partitions {
            let slot = leaders.get_mut(partition.partition_index as usize);
            *slot.ok_or(Error::Omitted("a partition"))? = address_of(&reply, partition.leader_id);
        }
        Ok(Topic { name, id: TopicId(topic.topic_id), leaders })
    }

    /// One edge of every partition's log, in the order of the partitions.
    pub async fn offsets(&self, topic: &Topic, edge: LogEdge) -> Result<Vec<Offset>, Error> {
        let all = 0..topic.partition_count();
        let mut offsets = vec![None; all.len()];
        for mut connection in self.connect_to_leaders(topic, all.clone()).await? {
            let led = all.clone().filter(|&partition| topic.is_led_by(partition, &connection));
            let query = ListOffsetsPartition::default().with_timestamp(edge as i64);
            let queries = led.map(|partition| query.clone().with_partition_index(partition));
            let wanted = ListOffsetsTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(queries.collect());
            let request = ListOffsetsRequest::default()
                .with_replica_id(BrokerId(-1))
                .with_timeout_ms(self.timeout_ms())
                .with_topics(vec![wanted]);
            let reply = connection.call(&request).await?;
            for answer in reply.topics.iter().flat_map(|topic| &topic.partitions) {
                check(answer.error_code, None)?;
                if let Some(slot) = offsets.get_mut(answer.partition_index as usize) {
                    *slot = Some(Offset(answer.offset));
                }
            }
        }
        offsets.into_iter().collect::<Option<_>>().ok_or(Error::Omitted("a partition"))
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

    /// Deletes by id where the broker can, which spares a later topic of the same name.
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
        check(answer.error_code, answer.error_message.as_deref())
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
        self.settings.timeout.as_millis().try_into().unwrap_or(i32::MAX)
    }

    async fn metadata(&self, topics: Vec<MetadataRequestTopic>) -> Result<MetadataResponse, Error> {
        let request = MetadataRequest::default()
            .with_topics(Some(topics))
            .with_allow_auto_topic_creation(false);
        let reply = self.connect_to_any().await?.call(&request).await?;
        check(reply.error_code, None)?;
        Ok(reply)
    }

    async fn connect_to_controller(&self) -> Result<Connection, Error> {
        let reply = self.metadata(Vec::new()).await?;
        let address =
            address_of(&reply, reply.controller_id).ok_or(ResponseError::NotController)?;
        Connection::open(&address, self.settings).await
    }
}

fn wire_name(name: &TopicName) -> messages::TopicName {
    messages::TopicName(name.to_string().into())
}

fn address_of(metadata: &MetadataResponse, node: BrokerId) -> Option<Address> {
    let broker = metadata.brokers.iter().find(|broker| broker.node_id == node)?;
    Some(Address { host: broker.host.to_string(), port: broker.port.try_into().ok()? })
}
