//! A "no" in the form that a reply carries.

use std::fmt;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use serde::{Deserialize, Serialize};

/// Messages quote users' text, and old reply versions cannot carry a string above 32 KiB.
const MESSAGE_BYTES_MAX: usize = 1024;

/// Cheap to clone, since one refusal may answer every part of a request.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[serde(from = "(i16, String)", into = "(i16, String)")]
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

impl From<(i16, String)> for Refusal {
    fn from((code, message): (i16, String)) -> Self {
        let error = ResponseError::try_from_code(code);
        Self::new(error.unwrap_or(ResponseError::UnknownServerError), message)
    }
}

impl From<Refusal> for (i16, String) {
    fn from(refusal: Refusal) -> Self {
        (refusal.error.code(), refusal.message.to_string())
    }
}
