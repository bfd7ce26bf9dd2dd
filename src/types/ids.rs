//! 128-bit ids, written as Kafka writes them: 22 characters of URL-safe base64.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::NodeId;

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an id of 22 base64 characters")]
pub struct InvalidId(String);

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub Uuid);

        impl $name {
            /// A fresh id. None begins with `-`, which a command line would take for a flag.
            pub fn random() -> Self {
                loop {
                    let id = Self(Uuid::new_v4());
                    if !id.to_string().starts_with('-') {
                        return id;
                    }
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&URL_SAFE_NO_PAD.encode(self.0))
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;
            fn from_str(text: &str) -> Result<Self, InvalidId> {
                let bytes = URL_SAFE_NO_PAD.decode(text).ok();
                let uuid = bytes.and_then(|bytes| Uuid::from_slice(&bytes).ok());
                uuid.map(Self).ok_or_else(|| InvalidId(text.to_owned()))
            }
        }
    };
}

id!(
    /// Tells a topic from an earlier one of the same name.
    TopicId
);
id!(
    /// Chosen when a cluster's first node first starts.
    ClusterId
);
id!(
    /// Chosen when a data folder is first used.
    FolderId
);
id!(
    /// Chosen when a process starts, to tell it from others with the same `node.id`.
    Incarnation
);

/// The key of a partition everywhere but in folder names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

/// A controller as Raft knows it. One that has lost its store is another voter, so it cannot break
/// the promises that it has forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VoterId {
    pub node: NodeId,
    /// Chosen when the metadata store is made. Kafka calls it the directory id.
    pub store: FolderId,
}

impl fmt::Display for VoterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (directory {})", self.node, self.store)
    }
}
