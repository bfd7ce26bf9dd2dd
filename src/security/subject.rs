//! Whether a caller may do something, decided as by Kafka's `StandardAuthorizer`.

use core::net::IpAddr;
use std::sync::{Arc, LazyLock};

use super::Principal;
use super::host::admits;
use crate::config::AuthorizerConfig;
use crate::metadata::{
    Acl, AclFilter, Acls, Operation, PatternType, Permission, ResourceType, WILDCARD,
};

static EVERY_USER: LazyLock<Arc<str>> = LazyLock::new(|| "User:*".into());

/// A principal at an address, on a node that has ACLs on.
#[derive(Clone, Debug)]
pub struct Subject {
    /// With its type, as rules spell it.
    pub(super) principal: Arc<str>,
    pub(super) host: IpAddr,
    is_super_user: bool,
    allows_if_no_acl: bool,
}

/// What settled a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule<'a> {
    SuperUser,
    Acl(&'a Acl),
    DefaultAllow,
    DefaultDeny,
}

impl Rule<'_> {
    pub fn allows(self) -> bool {
        match self {
            Self::SuperUser | Self::DefaultAllow => true,
            Self::Acl(acl) => acl.permission == Permission::Allow,
            Self::DefaultDeny => false,
        }
    }
}

impl Subject {
    pub fn new(config: &AuthorizerConfig, principal: &Principal, host: IpAddr) -> Self {
        let principal = principal.to_string();
        Self {
            is_super_user: config.super_users.contains(&principal),
            principal: principal.into(),
            host: host.to_canonical(),
            allows_if_no_acl: config.allows_if_no_acl,
        }
    }

    pub fn is_super_user(&self) -> bool {
        self.is_super_user
    }

    /// A rule that denies outweighs any that allows. One rule for anybody closes a resource to
    /// those whom `allow.everyone.if.no.acl.found` would let in.
    pub fn decide<'a>(
        &'a self,
        acls: &'a Acls,
        operation: Operation,
        resource: ResourceType,
        name: &'a str,
    ) -> Rule<'a> {
        if self.is_super_user {
            return Rule::SuperUser;
        }
        let (mut allowing, mut is_open) = (None, self.allows_if_no_acl);
        for place in acls.places_covering(resource, name) {
            is_open = false;
            let rules = acls.at(place, &self.principal).chain(acls.at(place, &EVERY_USER));
            for acl in rules.filter(|acl| self.is_bound(acl, operation)) {
                match acl.permission {
                    Permission::Deny => return Rule::Acl(acl),
                    Permission::Allow => allowing = Some(Rule::Acl(acl)),
                }
            }
        }
        allowing.unwrap_or(if is_open { Rule::DefaultAllow } else { Rule::DefaultDeny })
    }

    /// Whether there is a topic, present or not, that it may write.
    pub fn may_write_some_topic(&self, acls: &Acls) -> bool {
        // No topic has this name, and no prefix begins it, so it gets what most names get.
        let may_write =
            |name: &str| self.decide(acls, Operation::Write, ResourceType::Topic, name).allows();
        may_write("")
            || [&self.principal, &EVERY_USER].into_iter().any(|principal| {
                let filter = AclFilter {
                    principal: Some(Arc::clone(principal)),
                    resource: Some(ResourceType::Topic),
                    ..AclFilter::default()
                };
                let mut allowing = acls.candidates(&filter).filter(|acl| {
                    acl.permission == Permission::Allow && self.is_bound(acl, Operation::Write)
                });
                allowing.any(|acl| match acl.pattern {
                    PatternType::Literal => may_write(&acl.name),
                    // A denial of the prefix as a whole name leaves the longer names.
                    PatternType::Prefixed => may_write(&format!("{}{WILDCARD}", acl.name)),
                })
            })
    }

    /// Only a rule that allows an operation also allows those that it implies.
    fn is_bound(&self, acl: &Acl, asked: Operation) -> bool {
        use Operation::*;
        let is_implied = matches!(
            (acl.operation, asked),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        (acl.operation == All
            || acl.operation == asked
            || (is_implied && acl.permission == Permission::Allow))
            && admits(&acl.host, self.host)
    }
}
