//! Who a caller is, and what it may do. Pure: told the time and given its random bytes.

mod audit;
mod host;
mod principal;
mod subject;

pub use audit::AuditLine;
pub use host::is_valid_host;
pub use principal::Principal;
pub use subject::{Rule, Subject};

pub use crate::metadata::{
    ANY_CODE, Acl, AclFilter, CLUSTER_NAME, Operation, PatternFilter, PatternType, Permission,
    ResourceType, WILDCARD,
};
