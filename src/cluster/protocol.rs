//! What a node asks of a controller. A change to these types needs a new version in `peer`.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::controller::AnyCommand;
use crate::metadata::{Change, Record};
use crate::quorum::Members;
use crate::types::{Address, FolderId, Incarnation, NodeId, VoterId};

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Gets a `Status`: at once if that differs from `known`, and otherwise after `hold`.
    Heartbeat { pulse: Pulse, known: Option<Status>, hold: Duration },
    /// Gets `News`, once there is a later version or after a while.
    Follow { version: Option<u64> },
    /// For the active controller. Gets a `Result<Answer, Refusal>`.
    Ask { ask: Ask, within: Duration },
}

/// What a node tells every controller of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Pulse {
    /// Only from a controller.
    pub voter: Option<VoterId>,
    /// Of its controller listener, once it knows.
    pub address: Option<Address>,
    /// Of its image.
    pub version: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Status {
    pub term: u64,
    pub leads: bool,
    pub voters: Members,
    /// Another live process had the asker's `node.id` first.
    pub is_duplicate: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum News {
    Changes(Vec<Arc<Change>>),
    Image { version: u64, records: Vec<Record> },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Ask {
    Command(AnyCommand),
    /// For a version that holds all that was committed before. It is withheld from a process
    /// while another with its id may be alive.
    CatchUp(NodeId, Incarnation),
    DescribeQuorum,
    AddVoter(VoterId),
    RemoveVoter(VoterId),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    /// In `postcard`, of a type that the `Ask` implies.
    pub outcome: Vec<u8>,
    /// Of an image in which the outcome holds.
    pub version: u64,
}

/// The quorum as the active controller sees it. An end is a count of Raft entries.
#[derive(Debug, Serialize, Deserialize)]
pub struct QuorumReport {
    pub leader: NodeId,
    pub term: u64,
    pub committed_end: u64,
    pub voters: Vec<MemberReport>,
    /// Brokers, and controllers that do not vote.
    pub observers: Vec<MemberReport>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MemberReport {
    pub node: NodeId,
    /// Only a controller has these two.
    pub store: Option<FolderId>,
    pub address: Option<Address>,
    pub end: Option<u64>,
    pub since_heard: Option<Duration>,
}

#[cfg(any(test, feature = "fuzz"))]
pub fn decodes(bytes: &[u8]) -> bool {
    use postcard::from_bytes;
    from_bytes::<Request>(bytes).is_ok()
        | from_bytes::<Status>(bytes).is_ok()
        | from_bytes::<News>(bytes).is_ok()
        | from_bytes::<QuorumReport>(bytes).is_ok()
}
