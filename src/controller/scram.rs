//! Making and deleting SCRAM credentials. No password, salted or not, gets this far.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::{Command, Draft, Refusal};
use crate::metadata::Record;
use crate::sasl::{ScramCredential, ScramHash};

const CREDENTIALS_MAX: usize = 100_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScramChange {
    pub hash: ScramHash,
    /// `None` deletes it.
    pub credential: Option<ScramCredential>,
}

/// By user. Parts that are already refused come along, since a user's first fault is the one told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlterScram(pub Vec<(String, Result<ScramChange, Refusal>)>);

impl Command for AlterScram {
    /// Has every user.
    type Outcome = BTreeMap<String, Result<(), Refusal>>;

    fn decide(self, draft: &mut Draft) -> Self::Outcome {
        let message = "A user credential cannot be altered twice in the same request";
        let twice = Refusal::new(ResponseError::DuplicateResource, message);
        let mut by_user: BTreeMap<String, Result<ScramChange, Refusal>> = BTreeMap::new();
        for (user, change) in self.0 {
            let checked = match by_user.remove(&user) {
                Some(earlier) => earlier.and(Err(twice.clone())),
                None => change.and_then(|change| check_deletion(draft, &user, change)),
            };
            by_user.insert(user, checked);
        }
        let apply = |(user, change): (String, Result<ScramChange, Refusal>)| {
            let outcome = change.and_then(|change| apply(draft, &user, change));
            (user, outcome)
        };
        by_user.into_iter().map(apply).collect()
    }
}

fn check_deletion(draft: &Draft, user: &str, change: ScramChange) -> Result<ScramChange, Refusal> {
    if change.credential.is_none() && draft.image.scram().get(user, change.hash).is_none() {
        let message = "Attempt to delete a user credential that does not exist";
        return Err(Refusal::new(ResponseError::ResourceNotFound, message));
    }
    Ok(change)
}

fn apply(draft: &mut Draft, user: &str, change: ScramChange) -> Result<(), Refusal> {
    let (ScramChange { hash, credential }, users) = (change, draft.image.scram());
    if users.get(user, hash).is_none() && users.names().len() >= CREDENTIALS_MAX {
        let message = format!("A cluster holds {CREDENTIALS_MAX} SCRAM credentials at most.");
        return Err(Refusal::new(ResponseError::PolicyViolation, message));
    }
    draft.push(Record::ScramCredential { user: user.to_owned(), mechanism: hash, credential });
    Ok(())
}

/// The first users. Only a cluster's first such command does anything, and it replaces nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeedScram(pub Vec<(String, ScramHash, ScramCredential)>);

impl Command for SeedScram {
    type Outcome = ();

    fn decide(self, draft: &mut Draft) {
        if draft.image.scram().is_seeded {
            return;
        }
        for (user, mechanism, credential) in self.0 {
            if draft.image.scram().get(&user, mechanism).is_none() {
                let credential = Some(credential);
                draft.push(Record::ScramCredential { user, mechanism, credential });
            }
        }
        draft.push(Record::ScramSeeded {});
    }
}
