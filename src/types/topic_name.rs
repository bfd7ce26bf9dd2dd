//! Topic names that have passed Kafka's rules, and so are safe in a path or a log line.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const NAME_BYTES_MAX: usize = 249;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct TopicName(Arc<str>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidTopicName {
    #[error("Topic name is invalid: it is empty")]
    Empty,
    #[error("Topic name is invalid: it cannot be '.' or '..'")]
    Dots,
    #[error("Topic name is invalid: it has {0} characters, and the limit is {NAME_BYTES_MAX}")]
    TooLong(usize),
    #[error(
        "Topic name is invalid: it contains {0:?}; use ASCII letters, digits, '.', '_' and '-'"
    )]
    Character(char),
}

impl TopicName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether Kafka keeps this name for a coordinator's own topic.
    pub fn is_internal(&self) -> bool {
        matches!(
            self.as_str(),
            "__consumer_offsets" | "__transaction_state" | "__share_group_state"
        )
    }
}

impl FromStr for TopicName {
    type Err = InvalidTopicName;

    fn from_str(name: &str) -> Result<Self, InvalidTopicName> {
        let allowed = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        if let Some(bad) = name.chars().find(|c| !allowed(c)) {
            return Err(InvalidTopicName::Character(bad));
        }
        match name {
            "" => Err(InvalidTopicName::Empty),
            "." | ".." => Err(InvalidTopicName::Dots),
            _ if name.len() > NAME_BYTES_MAX => Err(InvalidTopicName::TooLong(name.len())),
            _ => Ok(Self(name.into())),
        }
    }
}

impl TryFrom<String> for TopicName {
    type Error = InvalidTopicName;
    fn try_from(name: String) -> Result<Self, InvalidTopicName> {
        name.parse()
    }
}

impl Borrow<str> for TopicName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
