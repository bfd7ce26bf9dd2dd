//! Creating and deleting access rules.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::{Command, Draft, Refusal};
use crate::metadata::{Acl, AclFilter, CLUSTER_NAME, Record, ResourceType};
use crate::security::is_valid_host;

/// In a cluster. With the next limit, it keeps a snapshot within what a peer takes.
pub const ACLS_MAX: usize = 250_000;
/// A rule's name, principal and host together.
const ACL_BYTES_MAX: usize = 1024;
/// Created or deleted, as in Kafka. It bounds a log entry's size.
pub const ACLS_PER_COMMAND_MAX: usize = 10_000;
/// Rules that one deletion holds against its filters. Heartbeats wait meanwhile.
const COMPARISONS_MAX: usize = 8 * ACLS_MAX;

/// A rule that exists already counts as created.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateAcls(pub Vec<Acl>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteAcls(pub Vec<AclFilter>);

impl Command for CreateAcls {
    type Outcome = Vec<Result<(), Refusal>>;

    fn decide(self, draft: &mut Draft) -> Self::Outcome {
        let (existing, mut new) = (draft.image.acls(), BTreeSet::new());
        let create = |acl: Acl| {
            check(&acl)?;
            if existing.contains(&acl) || new.contains(&acl) {
                return Ok(());
            }
            if existing.count() + new.len() >= ACLS_MAX {
                let message = format!("A cluster may have {ACLS_MAX} ACLs. Use prefixes.");
                return Err(Refusal::new(ResponseError::PolicyViolation, message));
            }
            new.insert(acl);
            Ok(())
        };
        let outcome = self.0.into_iter().map(create).collect();
        if !new.is_empty() {
            draft.push(Record::AclsCreated { acls: new.into_iter().collect() });
        }
        outcome
    }
}

fn check(acl: &Acl) -> Result<(), Refusal> {
    let Acl { principal, name, host, .. } = acl;
    let problem = if acl.resource == ResourceType::Cluster && **name != *CLUSTER_NAME {
        format!("The cluster resource is always called {CLUSTER_NAME}.")
    } else if name.is_empty() {
        "The resource's name is empty.".to_owned()
    } else if principal.len() + name.len() + host.len() > ACL_BYTES_MAX {
        format!("An ACL's name, principal and host may have {ACL_BYTES_MAX} bytes together.")
    } else if !principal.contains(':') {
        format!("The principal {principal:?} has no type. Write it as User:NAME.")
    } else if !is_valid_host(host) {
        format!("The host {host:?} is neither *, an address nor a range such as 10.0.0.0/8.")
    } else {
        return Ok(());
    };
    Err(Refusal::new(ResponseError::InvalidRequest, problem))
}

impl Command for DeleteAcls {
    /// What each filter selected, before any was deleted. Past a limit, nothing is deleted.
    type Outcome = Vec<Result<Vec<Acl>, Refusal>>;

    fn decide(self, draft: &mut Draft) -> Self::Outcome {
        let (mut outcome, mut compared, mut selected) = (Vec::new(), 0, 0);
        for filter in &self.0 {
            let candidates = draft.image.acls().candidates(filter).inspect(|_| compared += 1);
            let found = candidates.filter(|acl| filter.selects(acl));
            let found: Vec<_> = found.take(ACLS_PER_COMMAND_MAX + 1).cloned().collect();
            selected += found.len();
            outcome.push(Ok(found));
            let problem = if selected > ACLS_PER_COMMAND_MAX {
                format!("One request may delete {ACLS_PER_COMMAND_MAX} ACLs.")
            } else if compared > COMPARISONS_MAX {
                "These filters take too long. Send fewer at once, or name principals.".to_owned()
            } else {
                continue;
            };
            return vec![Err(Refusal::new(ResponseError::InvalidRequest, problem)); self.0.len()];
        }
        let doomed: BTreeSet<_> = outcome.iter().flatten().flatten().collect();
        if !doomed.is_empty() {
            draft.push(Record::AclsDeleted { acls: doomed.into_iter().cloned().collect() });
        }
        outcome
    }
}
