//! What can go wrong in a call, and whether trying again can help.

use std::io;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::login::LoginFault;
use super::{Address, TopicPartition};
use crate::types::Offset;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no bootstrap server was given")]
    NoBootstrapServer,
    #[error("cannot connect to {address}: {fault}")]
    Connect { address: Address, fault: Fault },
    /// The connection is of no more use, and requests in flight may or may not have taken effect.
    #[error("the connection to {address} failed: {fault}")]
    Connection { address: Address, fault: Fault },
    #[error("{address} supports no version of {api} that this client does")]
    Unsupported { address: Address, api: String },
    #[error("cannot encode {api} version {version}: {reason}")]
    Encode { api: String, version: i16, reason: String },
    #[error("the broker's reply leaves out {0}")]
    Omitted(&'static str),
    #[error("the broker's reply holds {what} that cannot be read: {reason}")]
    Garbled { what: &'static str, reason: String },
    #[error("{partition} cannot be read at offset {offset}: {reason}")]
    Unreadable { partition: TopicPartition, offset: Offset, reason: String },
    #[error("{0} has no valid offset to start from, and auto.offset.reset is none")]
    NoOffset(TopicPartition),
    #[error("the group's protocol is {0:?}, so it is not a consumer group")]
    NotConsumers(String),
    #[error(
        "the broker answered {code} (error {}){}",
        code.code(),
        message.as_ref().map_or(String::new(), |message| format!(": {message:?}"))
    )]
    Refused { code: ResponseError, message: Option<String> },
}

/// Why a connection failed.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Io(io::Error),
    #[error("the other end closed the connection")]
    Closed,
    #[error("no answer within {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("its reply is not Kafka's protocol ({0}); is security.protocol right?")]
    Malformed(String),
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    #[error(transparent)]
    Login(#[from] LoginFault),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData => Self::Tls(error),
            io::ErrorKind::UnexpectedEof => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

impl Error {
    /// Whether the same request may succeed later, on a new connection and with fresh metadata.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Connect { fault, .. } | Self::Connection { fault, .. } => {
                !matches!(fault, Fault::Malformed(_) | Fault::Tls(_) | Fault::Login(_))
            }
            Self::Refused { code, .. } => code.is_retriable(),
            _ => false,
        }
    }

    pub(super) fn garbled(what: &'static str, reason: impl ToString) -> Self {
        Self::Garbled { what, reason: reason.to_string() }
    }

    /// The error code, if a broker answered with one.
    pub fn code(&self) -> Option<ResponseError> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }
}

impl From<ResponseError> for Error {
    fn from(code: ResponseError) -> Self {
        Self::Refused { code, message: None }
    }
}

/// Turns a reply's error code and message into a result.
pub fn check(error_code: i16, message: Option<&str>) -> Result<(), Error> {
    match ResponseError::try_from_code(error_code) {
        None => Ok(()),
        Some(code) => {
            let message = message.filter(|message| !message.is_empty()).map(str::to_owned);
            Err(Error::Refused { code, message })
        }
    }
}
