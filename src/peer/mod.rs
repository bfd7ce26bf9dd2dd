//! Connections to a controller's listener: a greeting, then requests that are answered in turn.
//!
//! After TLS and a login, where the listener has them, each side opens with `ringroad`, the oldest
//! version that it speaks, and a message that holds its greeting and then the newest version. Both
//! go on in the newest that they share. Every message is a 32-bit length and that many bytes of
//! `postcard`, so any change to a message's type needs a new version, and the greetings never
//! change. Nothing is allocated for bytes that have not arrived.

mod client;
mod connection;
mod login;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::config::ClientSecurity;
use crate::types::{ClusterId, Incarnation, NodeId, VoterId};

pub use client::{Client, greet};
pub use connection::Connection;

/// Version 2 adds ACLs, SCRAM users, quotas and repairs.
pub const VERSIONS: RangeInclusive<u16> = 1..=2;

/// What the side that connects says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// `None` from a node that has yet to find its cluster. It gets the `Welcome` and no more.
    pub cluster: Option<ClusterId>,
    pub node: NodeId,
    pub incarnation: Incarnation,
    pub purpose: Purpose,
}

/// The side that connects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub hello: Hello,
    pub security: &'static ClientSecurity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Control,
    /// With this voter, and not with another that has since taken its address.
    Raft(VoterId),
}

/// What a controller says of itself, to anybody.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    pub cluster: Option<ClusterId>,
    pub voter: VoterId,
    /// While it has no cluster: all the controllers that it lists, once each has answered.
    pub founders: BTreeSet<VoterId>,
}

impl Welcome {
    /// Both sides ask this, and hang up unless it holds.
    pub fn admits(&self, hello: &Hello) -> Result<(), PeerError> {
        match (self.cluster, hello.cluster, hello.purpose) {
            (None, ..) | (_, None, _) => Err(PeerError::NoCluster),
            (Some(its), Some(ours), _) if its != ours => Err(PeerError::OtherCluster(its)),
            (.., Purpose::Raft(wanted)) if wanted != self.voter => Err(PeerError::OtherVoter),
            _ => Ok(()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it closed the connection")]
    Closed,
    #[error("it did not answer in time")]
    TimedOut,
    #[error("it does not speak the protocol of ringroad's controllers")]
    Stranger,
    #[error("only one of the two controller listeners has SASL")]
    OtherProtection,
    #[error("the login failed: {0:?}")]
    Login(String),
    #[error("User:{} lacks ClusterAction on the cluster; see super.users", .0.escape_debug())]
    Forbidden(String),
    #[error("it speaks versions {0:?} of the controllers' protocol, and this node {VERSIONS:?}")]
    Versions(RangeInclusive<u16>),
    #[error("a message of {0} bytes is above the limit")]
    TooLong(usize),
    #[error("a message cannot be read: {0}")]
    Malformed(#[from] postcard::Error),
    #[error("it is in no cluster yet")]
    NoCluster,
    #[error("it belongs to another cluster, {0}")]
    OtherCluster(ClusterId),
    #[error("another voter has that address now")]
    OtherVoter,
}

impl From<tokio::time::error::Elapsed> for PeerError {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::TimedOut
    }
}
