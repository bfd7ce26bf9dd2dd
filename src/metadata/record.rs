//! The facts that the controller commits. A released record never changes its form or meaning: a
//! new version of one is a new variant, which older releases refuse to read.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Acl, Broker, Flow, Partition, QuotaEntity, Reassigned, Revision, Settings, Topic};
use crate::sasl::{ScramCredential, ScramHash};
use crate::types::{NodeId, ProducerId, TopicId};

/// Records that take effect together or not at all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// The version of the image that the records were decided on. They apply to no other.
    pub base_version: u64,
    pub records: Vec<Record>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// Replaces any earlier registration under the same id.
    #[serde(rename = "broker.v1")]
    Broker(Broker),
    #[serde(rename = "topic.v1")]
    Topic(Arc<Topic>),
    /// Removes the topic with its partitions and settings.
    #[serde(rename = "topic_deleted.v1")]
    TopicDeleted { topic: TopicId },
    #[serde(rename = "partitions_added.v1")]
    PartitionsAdded { topic: TopicId, partitions: Vec<Partition> },
    /// A broker's death changes many partitions in few ways, so each way is stored once. `topics`
    /// pairs each partition's index with a place in `revisions`.
    #[serde(rename = "partitions_revised.v1")]
    PartitionsRevised { revisions: Vec<Revision>, topics: Vec<(TopicId, Vec<(i32, usize)>)> },
    /// Like the next two, replaces all the earlier settings.
    #[serde(rename = "topic_settings.v1")]
    TopicSettings { topic: TopicId, settings: Settings },
    #[serde(rename = "broker_settings.v1")]
    BrokerSettings { broker: NodeId, settings: Settings },
    #[serde(rename = "cluster_settings.v1")]
    ClusterSettings { settings: Settings },
    /// Every producer id below `next` has been given to some broker.
    #[serde(rename = "producer_ids.v1")]
    ProducerIds { next: ProducerId },
    /// It moves no epoch, so in a change each of these partitions is also revised.
    #[serde(rename = "partitions_reassigned.v1")]
    PartitionsReassigned { topic: TopicId, partitions: Vec<Reassigned> },
    /// Its settings stay, and so does its place among any partition's replicas.
    #[serde(rename = "broker_unregistered.v1")]
    BrokerUnregistered { broker: NodeId },
    #[serde(rename = "acls_created.v1")]
    AclsCreated { acls: Vec<Acl> },
    #[serde(rename = "acls_deleted.v1")]
    AclsDeleted { acls: Vec<Acl> },
    /// `None` deletes the credential.
    #[serde(rename = "scram_credential.v1")]
    ScramCredential { user: String, mechanism: ScramHash, credential: Option<ScramCredential> },
    /// The first users have been made.
    #[serde(rename = "scram_seeded.v1")]
    ScramSeeded {},
    /// `None` lifts the quota.
    #[serde(rename = "quota.v1")]
    Quota { entity: QuotaEntity, flow: Flow, bytes_per_second: Option<u64> },
}

impl Record {
    /// The first format of the store that may hold it.
    pub fn format(&self) -> u32 {
        match self {
            Self::Broker(_)
            | Self::Topic(_)
            | Self::TopicDeleted { .. }
            | Self::PartitionsAdded { .. }
            | Self::PartitionsRevised { .. }
            | Self::TopicSettings { .. }
            | Self::BrokerSettings { .. }
            | Self::ClusterSettings { .. }
            | Self::ProducerIds { .. } => 1,
            Self::PartitionsReassigned { .. } | Self::BrokerUnregistered { .. } => 2,
            Self::AclsCreated { .. } | Self::AclsDeleted { .. } => 3,
            Self::ScramCredential { .. } | Self::ScramSeeded {} | Self::Quota { .. } => 3,
        }
    }
}
