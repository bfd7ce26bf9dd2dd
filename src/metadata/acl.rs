//! One access rule, and the filter that selects rules. The codes and names are Kafka's.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// As a resource's name, a host, or a user's name.
pub const WILDCARD: &str = "*";
/// The only name that the cluster resource has.
pub const CLUSTER_NAME: &str = "kafka-cluster";
/// In a filter, the code that stands for every value.
pub const ANY_CODE: i8 = 1;
/// In a filter, the pattern type that selects every rule which bears on a name.
const MATCH_CODE: i8 = 2;

/// Peers know a variant by its place, so a new one goes last.
macro_rules! coded {
    ($type:ident { $($variant:ident = $code:literal $name:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $type {
            $($variant = $code,)*
        }

        impl $type {
            pub const VALUES: &[Self] = &[$(Self::$variant,)*];

            pub fn from_code(code: i8) -> Option<Self> {
                Self::VALUES.iter().copied().find(|&it| it as i8 == code)
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(match self { $(Self::$variant => $name,)* })
            }
        }
    };
}

coded!(ResourceType {
    Topic = 2 "TOPIC",
    Group = 3 "GROUP",
    Cluster = 4 "CLUSTER",
    TransactionalId = 5 "TRANSACTIONAL_ID",
    DelegationToken = 6 "DELEGATION_TOKEN",
    User = 7 "USER",
});

coded!(PatternType {
    Literal = 3 "LITERAL",
    Prefixed = 4 "PREFIXED",
});

coded!(Operation {
    All = 2 "ALL",
    Read = 3 "READ",
    Write = 4 "WRITE",
    Create = 5 "CREATE",
    Delete = 6 "DELETE",
    Alter = 7 "ALTER",
    Describe = 8 "DESCRIBE",
    ClusterAction = 9 "CLUSTER_ACTION",
    DescribeConfigs = 10 "DESCRIBE_CONFIGS",
    AlterConfigs = 11 "ALTER_CONFIGS",
    IdempotentWrite = 12 "IDEMPOTENT_WRITE",
    CreateTokens = 13 "CREATE_TOKENS",
    DescribeTokens = 14 "DESCRIBE_TOKENS",
    TwoPhaseCommit = 15 "TWO_PHASE_COMMIT",
});

coded!(Permission {
    Deny = 2 "DENY",
    Allow = 3 "ALLOW",
});

impl ResourceType {
    /// Those that mean something for it, besides [`Operation::All`].
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            Self::TransactionalId => &[Write, Describe, TwoPhaseCommit],
            Self::DelegationToken => &[Describe],
            Self::User => &[CreateTokens, DescribeTokens],
        }
    }
}

/// The order of the fields is the order in which [`super::Acls`] keeps them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Acl {
    /// With its type, as in `User:alice`.
    pub principal: Arc<str>,
    pub resource: ResourceType,
    pub pattern: PatternType,
    pub name: Arc<str>,
    pub host: Arc<str>,
    pub operation: Operation,
    pub permission: Permission,
}

impl Acl {
    /// Whether it bears on the resource of its type that has this name.
    pub fn covers(&self, name: &str) -> bool {
        match self.pattern {
            PatternType::Literal => *self.name == *name || *self.name == *WILDCARD,
            PatternType::Prefixed => name.starts_with(&*self.name),
        }
    }
}

/// `None` stands for any value. A wildcard is only text here: it selects the rules that have it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AclFilter {
    pub principal: Option<Arc<str>>,
    pub resource: Option<ResourceType>,
    pub pattern: PatternFilter,
    pub name: Option<Arc<str>>,
    pub host: Option<Arc<str>>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PatternFilter {
    #[default]
    Any,
    /// Every rule that covers the filter's name.
    Match,
    Only(PatternType),
}

impl PatternFilter {
    pub fn from_code(code: i8) -> Option<Self> {
        match code {
            ANY_CODE => Some(Self::Any),
            MATCH_CODE => Some(Self::Match),
            code => PatternType::from_code(code).map(Self::Only),
        }
    }

    pub fn code(self) -> i8 {
        match self {
            Self::Any => ANY_CODE,
            Self::Match => MATCH_CODE,
            Self::Only(pattern) => pattern as i8,
        }
    }
}

impl AclFilter {
    pub fn selects(&self, acl: &Acl) -> bool {
        fn fits<T: PartialEq>(wanted: &Option<T>, found: &T) -> bool {
            wanted.as_ref().is_none_or(|wanted| wanted == found)
        }
        let is_named = || match self.pattern {
            PatternFilter::Any => fits(&self.name, &acl.name),
            PatternFilter::Match => self.name.as_ref().is_none_or(|name| acl.covers(name)),
            PatternFilter::Only(pattern) => pattern == acl.pattern && fits(&self.name, &acl.name),
        };
        fits(&self.resource, &acl.resource)
            && fits(&self.operation, &acl.operation)
            && fits(&self.permission, &acl.permission)
            && fits(&self.principal, &acl.principal)
            && fits(&self.host, &acl.host)
            && is_named()
    }
}
