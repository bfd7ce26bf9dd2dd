//! What the cluster knows about itself: the records that the controller commits, and the immutable
//! image that replaying them gives.
//!
//! Pure. The same code changes the image in service and on load, so the two cannot disagree. The
//! serde forms here are a stored format: see `docs/metadata.md` before changing one.

mod acl;
mod acls;
mod entities;
mod image;
mod partition;
mod quotas;
mod record;
mod recovery;
mod report;
mod scram;

#[cfg(test)]
mod tests;

pub use acl::{
    ANY_CODE, Acl, AclFilter, CLUSTER_NAME, Operation, PatternFilter, PatternType, Permission,
    ResourceType, WILDCARD,
};
pub use acls::Acls;
pub use entities::{Broker, BrokerState, Endpoint, Settings, Topic};
pub use image::{Image, ReplayError};
pub use partition::{
    LogEnd, Partition, PartitionEpoch, Reassigned, Reassignment, Revision, Suspect,
};
pub use quotas::{Flow, Quota, QuotaEntity, QuotaName, Quotas};
pub use record::{Change, Record};
pub use recovery::Generation;
pub use report::Report;
pub use scram::ScramUsers;
