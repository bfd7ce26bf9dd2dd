//! Creating and deleting topics.

use std::collections::HashMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::assignment::{assign, bad_assignment, check_command_size, check_room, new_partitions};
use super::placement::place;
use super::{Command, Draft, Mode, Refusal, settings};
use crate::config::{Alteration, NodeConfig, Scope};
use crate::metadata::{Image, Record, Settings, Topic};
use crate::types::{NodeId, TopicId, TopicName};

/// Kafka's name for its own metadata log, which its tools treat specially.
const RESERVED_NAME: &str = "__cluster_metadata";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateTopics {
    pub topics: Vec<NewTopic>,
    pub mode: Mode,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewTopic {
    /// Fresh and random. It also chooses the broker at which placement starts.
    pub id: TopicId,
    pub name: TopicName,
    /// `None` for `num.partitions`.
    pub partition_count: Option<i32>,
    /// `None` for `default.replication.factor`.
    pub replication_factor: Option<i16>,
    /// The replicas by partition index. If there are any, they stand in for both counts.
    pub assignments: Vec<(i32, Vec<NodeId>)>,
    pub settings: Settings,
}

impl NewTopic {
    pub fn with_defaults(id: TopicId, name: TopicName) -> Self {
        let (assignments, settings) = Default::default();
        Self { id, name, partition_count: None, replication_factor: None, assignments, settings }
    }

    /// Zero if the count is not valid.
    fn size(&self, config: &NodeConfig) -> usize {
        match self.assignments.len() {
            0 => self.partition_count.unwrap_or(config.num_partitions).try_into().unwrap_or(0),
            assigned => assigned,
        }
    }
}

impl Command for CreateTopics {
    /// In the order of `topics`.
    type Outcome = Vec<Result<Arc<Topic>, Refusal>>;

    fn decide(self, draft: &mut Draft) -> Self::Outcome {
        let size = self.topics.iter().map(|topic| topic.size(draft.config)).sum();
        match check_command_size(size) {
            Ok(()) => draft.decide_each(self.mode, self.topics, create),
            Err(refusal) => vec![Err(refusal); self.topics.len()],
        }
    }
}

fn create(draft: &mut Draft, mut new: NewTopic) -> Result<Arc<Topic>, Refusal> {
    // The same command, sent again because the controller that committed it did not answer.
    if let Some(topic) = draft.image.topic_by_id(new.id).filter(|topic| topic.name == new.name) {
        return Ok(Arc::clone(topic));
    }
    check_name(&draft.image, &new.name)?;
    let asked = Alteration::Replace(std::mem::take(&mut new.settings));
    let settings = settings::altered(&asked, Scope::Topic, &Settings::new())?;
    check_room(draft, new.size(draft.config))?;
    let assignments = match new.assignments.is_empty() {
        true => placed_replicas(draft, &new)?,
        false => assigned_replicas(&draft.image, &mut new)?,
    };
    let partitions = new_partitions(draft, &settings, assignments);
    let topic = Arc::new(Topic { id: new.id, name: new.name, partitions, settings });
    draft.push(Record::Topic(Arc::clone(&topic)));
    Ok(topic)
}

fn check_name(image: &Image, name: &TopicName) -> Result<(), Refusal> {
    let (error, message) = match image.topic_named_like(name) {
        // Scripts and frameworks match on these words.
        Some(other) if other == name => {
            (ResponseError::TopicAlreadyExists, format!("Topic '{name}' already exists."))
        }
        Some(other) => (
            ResponseError::InvalidTopicException,
            format!("Topic '{name}' collides with '{other}': metrics treat '.' and '_' alike."),
        ),
        None if name.as_str() == RESERVED_NAME => {
            (ResponseError::InvalidRequest, format!("The name '{name}' is reserved."))
        }
        None => return Ok(()),
    };
    Err(Refusal::new(error, message))
}

fn placed_replicas(draft: &Draft, new: &NewTopic) -> Result<Vec<Vec<NodeId>>, Refusal> {
    let factor = new.replication_factor.unwrap_or(draft.config.default_replication_factor);
    let Ok(replica_count @ 1..) = usize::try_from(factor) else {
        let message = "The replication factor must be at least 1, or -1 for the default.";
        return Err(Refusal::new(ResponseError::InvalidReplicationFactor, message));
    };
    let size @ 1.. = new.size(draft.config) else {
        let message = "The partition count must be at least 1, or -1 for the default.";
        return Err(Refusal::new(ResponseError::InvalidPartitions, message));
    };
    place(&draft.image, new.id, &[], size, replica_count)
}

fn assigned_replicas(image: &Image, new: &mut NewTopic) -> Result<Vec<Vec<NodeId>>, Refusal> {
    if new.partition_count.is_some() || new.replication_factor.is_some() {
        let message = "With a replica assignment, the partition count and the replication factor \
                       must both be -1.";
        return Err(Refusal::new(ResponseError::InvalidRequest, message));
    }
    let mut assignments = std::mem::take(&mut new.assignments);
    assignments.sort_by_key(|&(index, _)| index);
    if !assignments.iter().zip(0..).all(|(&(index, _), expected)| index == expected) {
        return Err(bad_assignment("must number its partitions from 0, with no gap or repeat"));
    }
    let replica_count = assignments.first().map_or(0, |(_, replicas)| replicas.len());
    assignments.into_iter().map(|(_, replicas)| assign(image, replicas, replica_count)).collect()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteTopics(pub Vec<Doomed>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Doomed {
    Name(String),
    Id(TopicId),
}

impl Command for DeleteTopics {
    /// The topics as they last were, in the order asked.
    type Outcome = Vec<Result<Arc<Topic>, Refusal>>;

    fn decide(self, draft: &mut Draft) -> Self::Outcome {
        let found: Vec<_> = self.0.iter().map(|doomed| find(&draft.image, doomed)).collect();
        let mut mentions = HashMap::<TopicId, usize>::new();
        for topic in found.iter().flatten() {
            *mentions.entry(topic.id).or_default() += 1;
        }
        draft.decide_each(Mode::Apply, found, |draft, found| {
            let topic = found?;
            if mentions[&topic.id] > 1 {
                let message = "The request names this topic more than once.";
                return Err(Refusal::new(ResponseError::InvalidRequest, message));
            }
            draft.push(Record::TopicDeleted { topic: topic.id });
            Ok(topic)
        })
    }
}

fn find(image: &Image, doomed: &Doomed) -> Result<Arc<Topic>, Refusal> {
    match doomed {
        Doomed::Name(name) => {
            image.topic(name).cloned().ok_or_else(|| Refusal::unknown_topic(name))
        }
        Doomed::Id(id) => image.topic_by_id(*id).cloned().ok_or_else(|| {
            Refusal::new(ResponseError::UnknownTopicId, format!("No topic has the id {id}."))
        }),
    }
}
