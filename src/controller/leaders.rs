//! Elections that no failure forces: those that an operator asks for, and the periodic return of
//! preferred leaders.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use serde::{Deserialize, Serialize};

use super::elections::Revising;
use super::revise::Revised;
use super::{Command, Draft, Refusal};
use crate::metadata::Partition;
use crate::types::PartitionId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    /// The first replica takes over, if it is in sync.
    Preferred,
    /// Any live replica takes over a partition that has no leader.
    Unclean,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ElectLeaders {
    pub election: Election,
    /// Partition indexes by topic name. `None` asks for every partition that needs the election.
    pub topics: Option<Vec<(String, Vec<i32>)>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicElections {
    pub topic: String,
    /// By partition index.
    pub results: Vec<(i32, Result<(), Refusal>)>,
}

impl Command for ElectLeaders {
    /// In the order asked.
    type Outcome = Vec<TopicElections>;

    fn decide(self, draft: &mut Draft) -> Self::Outcome {
        let Self { election, topics } = self;
        let topics = topics.unwrap_or_else(|| needing(draft, election));
        let mut revised = Revised::default();
        let outcome = topics.into_iter().map(|(name, indexes)| {
            let topic = draft.image.topic(&name).map(|topic| topic.id);
            let results = indexes.into_iter().map(|index| {
                let result = topic.and_then(|topic| {
                    draft.revise(&mut revised, PartitionId { topic, index }, |it| election.hold(it))
                });
                (index, result.unwrap_or(Err(UNKNOWN)).map_err(refusal))
            });
            TopicElections { results: results.collect(), topic: name }
        });
        let outcome = outcome.collect();
        draft.push_revised(revised);
        outcome
    }
}

/// As in Kafka, every topic is listed, even with no partition.
fn needing(draft: &Draft, election: Election) -> Vec<(String, Vec<i32>)> {
    let topics = draft.image.topics().map(|topic| {
        let partitions = topic.partitions.iter().zip(0..);
        let needing = partitions.filter(|(partition, _)| election.is_needed(partition));
        (topic.name.to_string(), needing.map(|(_, index)| index).collect())
    });
    topics.collect()
}

/// The messages are fixed, so that a long request cannot ask for a far longer reply.
type Failure = (ResponseError, &'static str);

const UNKNOWN: Failure = (ResponseError::UnknownTopicOrPartition, "No such partition.");
const NOT_NEEDED: Failure = (ResponseError::ElectionNotNeeded, "It has such a leader already.");
const NOT_IN_SYNC: Failure =
    (ResponseError::PreferredLeaderNotAvailable, "The preferred leader is not in sync.");
const NONE_LIVE: Failure = (ResponseError::EligibleLeadersNotAvailable, "No replica is live.");

fn refusal((error, message): Failure) -> Refusal {
    Refusal { error, message: StrBytes::from_static_str(message) }
}

impl Election {
    fn is_needed(self, partition: &Partition) -> bool {
        match self {
            Self::Preferred => partition.leader != Some(partition.replicas[0]),
            Self::Unclean => partition.leader.is_none(),
        }
    }

    fn hold(self, partition: &mut Revising) -> Result<(), Failure> {
        match self {
            _ if !self.is_needed(&partition.state) => Err(NOT_NEEDED),
            Self::Preferred => partition.elect_preferred().then_some(()).ok_or(NOT_IN_SYNC),
            Self::Unclean => partition.elect_unclean().then_some(()).ok_or(NONE_LIVE),
        }
    }
}

/// Gives every partition back to its preferred leader, where that is in sync.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RebalanceLeaders;

impl Command for RebalanceLeaders {
    type Outcome = ();

    fn decide(self, draft: &mut Draft) {
        draft.revise_all(|partition| {
            partition.elect_preferred();
        });
    }
}
