//! The users who log in by SCRAM.

use std::sync::Arc;

use imbl::OrdMap;

use super::Record;
use crate::sasl::{ScramCredential, ScramHash};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScramUsers {
    credentials: OrdMap<(String, ScramHash), Arc<ScramCredential>>,
    /// Whether the first users have been made. They are made once, so a deleted one stays so.
    pub is_seeded: bool,
}

impl ScramUsers {
    pub fn get(&self, user: &str, hash: ScramHash) -> Option<&ScramCredential> {
        self.credentials.get(&(user.to_owned(), hash)).map(Arc::as_ref)
    }

    /// A name for each credential, in order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.credentials.keys().map(|(user, _)| user.as_str())
    }

    pub(super) fn set(&mut self, user: &str, hash: ScramHash, new: Option<&ScramCredential>) {
        let key = (user.to_owned(), hash);
        match new {
            Some(credential) => self.credentials.insert(key, Arc::new(credential.clone())),
            None => self.credentials.remove(&key),
        };
    }

    pub(super) fn to_records(&self) -> impl Iterator<Item = Record> {
        let records = self.credentials.iter().map(|((user, hash), it)| Record::ScramCredential {
            user: user.clone(),
            mechanism: *hash,
            credential: Some(ScramCredential::clone(it)),
        });
        records.chain(self.is_seeded.then_some(Record::ScramSeeded {}))
    }
}
