//! The vocabulary that every other module shares: ids, offsets, epochs and names as distinct types.

mod address;
mod counters;
mod format;
mod ids;
mod numbers;
mod secret;
mod topic_name;

#[cfg(test)]
mod tests;

pub use address::Address;
pub use counters::Counters;
pub use format::{Codec, Compression, TimestampType};
pub use ids::{ClusterId, FolderId, Incarnation, PartitionId, TopicId, VoterId};
pub use numbers::{
    BrokerEpoch, CoreId, LeaderEpoch, NodeId, Offset, Position, ProducerId, Timestamp,
};
pub use secret::Secret;
pub use topic_name::{InvalidTopicName, TopicName};
