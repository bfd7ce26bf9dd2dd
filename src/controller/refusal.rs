//! A "no" in the form that a reply carries.

use std::fmt;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

/// Messages quote users' text, and old reply versions cannot carry a string above 32 KiB.
const MESSAGE_BYTES_MAX: usize = 1024;

/// Cheap to clone, since one refusal may answer every part of a request.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", message.as_str())]
pub struct Refusal {
    pub error: ResponseError,
    pub message: StrBytes,
}

impl Refusal {
    pub fn new(error: ResponseError, message: impl fmt::Display) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
        Self { error, message: message.into() }
    }

    pub(super) fn unknown_topic(name: &str) -> Self {
        Self::new(ResponseError::UnknownTopicOrPartition, format!("There is no topic {name:?}."))
    }
}
