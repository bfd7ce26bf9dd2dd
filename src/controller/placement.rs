//! Which brokers hold a new partition, and whether the cluster has room for it.

use std::collections::HashSet;
use std::ops::Range;

use kafka_protocol::ResponseError;

use super::{Draft, PARTITIONS_PER_COMMAND_MAX, Refusal};
use crate::metadata::{Image, Partition};
use crate::types::NodeId;

/// Goes round the brokers in turn, so that each partition's replicas are on different ones.
pub(super) fn place(
    image: &Image,
    indexes: Range<usize>,
    replica_count: usize,
) -> Result<Vec<Partition>, Refusal> {
    let brokers: Vec<_> = image.brokers().map(|broker| broker.id).collect();
    if replica_count > brokers.len() {
        let message = format!(
            "A replication factor of {replica_count} needs as many brokers, and the cluster has {}.",
            brokers.len()
        );
        return Err(Refusal::new(ResponseError::InvalidReplicationFactor, message));
    }
    let replicas = |index| (index..index + replica_count).map(|turn| brokers[turn % brokers.len()]);
    Ok(indexes.map(|index| Partition::new(replicas(index).collect())).collect())
}

/// Checks replicas that a client chose.
pub(super) fn assign(
    image: &Image,
    replicas: Vec<NodeId>,
    replica_count: usize,
) -> Result<Partition, Refusal> {
    let mut seen = HashSet::new();
    for &id in &replicas {
        if image.broker(id).is_none() {
            return Err(bad_assignment(format!("names broker {id}, which is not registered")));
        }
        if !seen.insert(id) {
            return Err(bad_assignment(format!("names broker {id} twice for one partition")));
        }
    }
    match replicas.len() {
        0 => Err(bad_assignment("gives a partition no replicas")),
        count if count == replica_count => Ok(Partition::new(replicas)),
        count => Err(bad_assignment(format!(
            "gives a partition {count} replicas, and the topic's first has {replica_count}"
        ))),
    }
}

pub(super) fn bad_assignment(problem: impl AsRef<str>) -> Refusal {
    let message = format!("The replica assignment {}.", problem.as_ref());
    Refusal::new(ResponseError::InvalidReplicaAssignment, message)
}

pub(super) fn check_command_size(partitions: usize) -> Result<(), Refusal> {
    if partitions <= PARTITIONS_PER_COMMAND_MAX {
        return Ok(());
    }
    let message = format!(
        "The request makes {partitions} partitions, and one request may make \
         {PARTITIONS_PER_COMMAND_MAX}. Add the rest with further requests."
    );
    Err(Refusal::new(ResponseError::PolicyViolation, message))
}

pub(super) fn check_room(draft: &Draft, partitions: usize) -> Result<(), Refusal> {
    let (existing, limit) = (draft.image.partition_count(), draft.config.partitions_max);
    if existing + partitions <= limit {
        return Ok(());
    }
    let message = format!(
        "The cluster has {existing} partitions, and {partitions} more would pass its limit of \
         {limit} (ringroad.partitions.max)."
    );
    Err(Refusal::new(ResponseError::PolicyViolation, message))
}
