//! The cluster's metadata at one version.
//!
//! A clone costs a few reference counts, and a change copies only the topics that it touches: every
//! other topic keeps its `Arc`, so `Arc::ptr_eq` tells a reader what changed.

use std::borrow::Cow;
use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::shared_ptr::DefaultSharedPtr;

use super::{
    Acls, Broker, Change, Partition, Quotas, Reassigned, Record, Revision, ScramUsers, Settings,
    Topic,
};
use crate::config::{CORDON_ALL, CORDON_SETTING, Layers};
use crate::types::{NodeId, PartitionId, ProducerId, TopicId, TopicName};

pub(super) type HashMap<K, V> =
    imbl::GenericHashMap<K, V, foldhash::fast::RandomState, DefaultSharedPtr>;

static NO_SETTINGS: Settings = Settings::new();

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    version: u64,
    // The two hashed indexes serve the data path, the sorted one serves listings.
    by_name: HashMap<TopicName, Arc<Topic>>,
    by_id: HashMap<TopicId, Arc<Topic>>,
    sorted: OrdMap<TopicName, Arc<Topic>>,
    /// Names with a '.', by their metric name. Any other name is its own metric name.
    dotted: HashMap<String, TopicName>,
    partition_count: usize,
    brokers: OrdMap<NodeId, Arc<Broker>>,
    broker_settings: OrdMap<NodeId, Arc<Settings>>,
    cluster_settings: Arc<Settings>,
    next_producer_id: i64,
    acls: Arc<Acls>,
    scram: ScramUsers,
    quotas: Arc<Quotas>,
}

/// Records that cannot follow the image that they were applied to.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    /// Harmless: a proposal that outlived its deadline was committed before this one.
    #[error("the change was decided on version {base}, and the image is at {current}")]
    Stale { base: u64, current: u64 },
    #[error("a record names the topic id {0}, which does not exist")]
    UnknownTopic(TopicId),
    #[error("a record creates the topic {0}, whose name or id is taken")]
    TopicExists(TopicName),
    #[error(
        "a record revises partition {1} of the topic id {0}, and it or its revision is missing"
    )]
    BadRevision(TopicId, i32),
}

impl Image {
    /// Counts the changes so far.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic_by_id(id.topic)?.partition(id.index)
    }

    /// Every topic, in order of name.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.sorted.values()
    }

    /// The topics called `first` or later, in order of name.
    pub fn topics_from(&self, first: &str) -> impl Iterator<Item = &Arc<Topic>> + use<'_> {
        let range = (Bound::Included(first), Bound::Unbounded);
        self.sorted.range::<_, str>(range).map(|(_, topic)| topic)
    }

    /// The topic whose name is `name` once '.' and '_' count as the same, as they do in metrics.
    pub fn topic_named_like(&self, name: &TopicName) -> Option<&TopicName> {
        let key = metric_name(name);
        self.dotted.get(&*key).or_else(|| self.topic(&key).map(|topic| &topic.name))
    }

    /// The partitions of all topics together.
    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub fn broker(&self, id: NodeId) -> Option<&Broker> {
        self.brokers.get(&id).map(Arc::as_ref)
    }

    /// Every registered broker, in order of id.
    pub fn brokers(&self) -> impl ExactSizeIterator<Item = &Broker> {
        self.brokers.values().map(Arc::as_ref)
    }

    pub fn broker_settings(&self, id: NodeId) -> &Settings {
        self.broker_settings.get(&id).map_or(&NO_SETTINGS, Arc::as_ref)
    }

    /// Whether the broker is to get no new replicas.
    pub fn is_cordoned(&self, id: NodeId) -> bool {
        self.broker_settings(id).get(CORDON_SETTING).is_some_and(|it| it.trim() == CORDON_ALL)
    }

    /// The settings for every broker that has no value of its own.
    pub fn cluster_settings(&self) -> &Settings {
        &self.cluster_settings
    }

    /// The dynamic settings that bear on a node.
    pub fn layers(&self, node: NodeId) -> Layers<'_> {
        Layers {
            cluster: &self.cluster_settings,
            broker: self.broker_settings(node),
            ..Layers::EMPTY
        }
    }

    /// The lowest producer id that no broker has been given.
    pub fn next_producer_id(&self) -> ProducerId {
        ProducerId(self.next_producer_id)
    }

    /// The same `Arc` for as long as no rule changes.
    pub fn acls(&self) -> &Arc<Acls> {
        &self.acls
    }

    pub fn quotas(&self) -> &Arc<Quotas> {
        &self.quotas
    }

    pub fn scram(&self) -> &ScramUsers {
        &self.scram
    }

    /// The image that follows this one.
    pub fn apply(&self, change: &Change) -> Result<Self, ReplayError> {
        if change.base_version != self.version {
            return Err(ReplayError::Stale { base: change.base_version, current: self.version });
        }
        let mut next = Self { version: self.version + 1, ..self.clone() };
        change.records.iter().try_for_each(|record| next.replay(record))?;
        Ok(next)
    }

    /// The fewest records from which `restore` builds this image again.
    pub fn to_records(&self) -> Vec<Record> {
        let mut records = vec![
            Record::ProducerIds { next: self.next_producer_id() },
            Record::ClusterSettings { settings: self.cluster_settings().clone() },
        ];
        records.extend(self.brokers().cloned().map(Record::Broker));
        records.extend(self.broker_settings.iter().map(|(&broker, settings)| {
            Record::BrokerSettings { broker, settings: Settings::clone(settings) }
        }));
        records.extend(self.scram.to_records().chain(self.quotas.to_records()));
        records.extend(self.topics().cloned().map(Record::Topic));
        for topic in self.topics() {
            let moving = (0..).zip(&topic.partitions).filter(|(_, it)| it.reassignment.is_some());
            let partitions: Vec<_> = moving.map(|(index, it)| Reassigned::of(index, it)).collect();
            if !partitions.is_empty() {
                records.push(Record::PartitionsReassigned { topic: topic.id, partitions });
            }
        }
        if self.acls.count() > 0 {
            records.push(Record::AclsCreated { acls: self.acls.iter().cloned().collect() });
        }
        records
    }

    pub fn restore(version: u64, records: &[Record]) -> Result<Self, ReplayError> {
        let mut image = Self { version, ..Self::default() };
        records.iter().try_for_each(|record| image.replay(record))?;
        Ok(image)
    }

    /// Applies one record in place and keeps the version. The controller uses it on a draft, so
    /// that each part of a request is decided knowing the parts before it.
    pub fn replay(&mut self, record: &Record) -> Result<(), ReplayError> {
        match record {
            Record::Broker(broker) => {
                self.brokers.insert(broker.id, Arc::new(broker.clone()));
            }
            Record::Topic(topic) => self.add_topic(topic)?,
            Record::TopicDeleted { topic } => self.remove_topic(*topic)?,
            Record::PartitionsAdded { topic, partitions } => {
                self.edit_topic(*topic, |topic| topic.partitions.extend_from_slice(partitions))?;
                self.partition_count += partitions.len();
            }
            Record::PartitionsRevised { revisions, topics } => {
                for (topic, revised) in topics {
                    self.revise_partitions(*topic, revised, revisions)?;
                }
            }
            Record::TopicSettings { topic, settings } => {
                self.edit_topic(*topic, |topic| topic.settings.clone_from(settings))?;
            }
            Record::BrokerSettings { broker, settings } => {
                self.broker_settings.insert(*broker, Arc::new(settings.clone()));
            }
            Record::ClusterSettings { settings } => {
                self.cluster_settings = Arc::new(settings.clone());
            }
            Record::ProducerIds { next } => self.next_producer_id = next.0,
            Record::PartitionsReassigned { topic, partitions } => {
                self.reassign_partitions(*topic, partitions)?;
            }
            Record::BrokerUnregistered { broker } => _ = self.brokers.remove(broker),
            Record::AclsCreated { acls } => {
                let all = Arc::make_mut(&mut self.acls);
                acls.iter().for_each(|acl| all.insert(acl));
            }
            Record::AclsDeleted { acls } => {
                let all = Arc::make_mut(&mut self.acls);
                acls.iter().for_each(|acl| all.remove(acl));
            }
            Record::ScramCredential { user, mechanism, credential } => {
                self.scram.set(user, *mechanism, credential.as_ref());
            }
            Record::ScramSeeded {} => self.scram.is_seeded = true,
            Record::Quota { entity, flow, bytes_per_second } => {
                Arc::make_mut(&mut self.quotas).set(entity, *flow, *bytes_per_second);
            }
        }
        Ok(())
    }

    fn add_topic(&mut self, topic: &Arc<Topic>) -> Result<(), ReplayError> {
        if self.by_name.contains_key(&topic.name) || self.by_id.contains_key(&topic.id) {
            return Err(ReplayError::TopicExists(topic.name.clone()));
        }
        if let Cow::Owned(key) = metric_name(&topic.name) {
            self.dotted.insert(key, topic.name.clone());
        }
        self.partition_count += topic.partitions.len();
        self.index(Arc::clone(topic));
        Ok(())
    }

    fn remove_topic(&mut self, id: TopicId) -> Result<(), ReplayError> {
        let topic = self.by_id.remove(&id).ok_or(ReplayError::UnknownTopic(id))?;
        self.by_name.remove(&topic.name);
        self.sorted.remove(&topic.name);
        if let Cow::Owned(key) = metric_name(&topic.name) {
            self.dotted.remove(&key);
        }
        self.partition_count -= topic.partitions.len();
        Ok(())
    }

    fn edit_topic(
        &mut self,
        id: TopicId,
        edit: impl FnOnce(&mut Topic),
    ) -> Result<(), ReplayError> {
        let mut topic = Topic::clone(self.topic_by_id(id).ok_or(ReplayError::UnknownTopic(id))?);
        edit(&mut topic);
        self.index(Arc::new(topic));
        Ok(())
    }

    fn revise_partitions(
        &mut self,
        id: TopicId,
        revised: &[(i32, usize)],
        revisions: &[Revision],
    ) -> Result<(), ReplayError> {
        let mut topic = Topic::clone(self.topic_by_id(id).ok_or(ReplayError::UnknownTopic(id))?);
        for &(index, place) in revised {
            let partition = usize::try_from(index).ok().and_then(|at| topic.partitions.get_mut(at));
            let (partition, revision) =
                partition.zip(revisions.get(place)).ok_or(ReplayError::BadRevision(id, index))?;
            revision.apply_to(partition);
        }
        self.index(Arc::new(topic));
        Ok(())
    }

    fn reassign_partitions(&mut self, id: TopicId, all: &[Reassigned]) -> Result<(), ReplayError> {
        let mut topic = Topic::clone(self.topic_by_id(id).ok_or(ReplayError::UnknownTopic(id))?);
        for Reassigned { index, replicas, reassignment } in all {
            let at = usize::try_from(*index).ok().filter(|_| !replicas.is_empty());
            let partition = at.and_then(|at| topic.partitions.get_mut(at));
            let partition = partition.ok_or(ReplayError::BadRevision(id, *index))?;
            partition.replicas.clone_from(replicas);
            partition.reassignment.clone_from(reassignment);
        }
        self.index(Arc::new(topic));
        Ok(())
    }

    fn index(&mut self, topic: Arc<Topic>) {
        self.by_name.insert(topic.name.clone(), Arc::clone(&topic));
        self.by_id.insert(topic.id, Arc::clone(&topic));
        self.sorted.insert(topic.name.clone(), topic);
    }
}

/// Owned exactly when the name has a '.'.
fn metric_name(name: &TopicName) -> Cow<'_, str> {
    let name = name.as_str();
    if name.contains('.') { Cow::Owned(name.replace('.', "_")) } else { Cow::Borrowed(name) }
}
