//! Raft's messages between controllers, as sent and as answered.

use std::time::Duration;

use openraft::AnyError;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, v2::RaftNetworkV2};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::state_machine::SnapshotBytes;
use super::stored::{Entry, LogId, SnapshotHead, Vote};
use super::voter::{Failure, Types, Voter};
use crate::peer::{Caller, Client, Purpose};
use crate::types::{Address, VoterId};

/// Every answer waits for the peer's disk, which records may have saturated.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(120);
const VOTE_RETRY_DELAY: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub struct Message(Call);

#[derive(Serialize, Deserialize)]
pub struct Answer(Reply);

#[derive(Serialize, Deserialize)]
enum Call {
    Append { vote: Vote, previous: Option<LogId>, entries: Vec<Entry>, committed: Option<LogId> },
    PreVote { vote: Vote, last: Option<LogId> },
    Vote { vote: Vote, last: Option<LogId>, handed_over: bool },
    Snapshot { vote: Vote, head: SnapshotHead, image: Vec<u8> },
    HandOver { vote: Vote, to: VoterId, last: Option<LogId> },
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Done,
    AppendedUpTo(Option<LogId>),
    Conflict,
    Vote(Vote),
    Ballot {
        vote: Vote,
        last: Option<LogId>,
        granted: bool,
    },
    /// The voter has stopped, or will not help to replace a leader that it still hears.
    Declined,
}

/// Whether this node hears from a leader. It is known from heartbeats that touch no disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leader {
    Heard,
    Lost,
}

/// `None` for a standalone node, which never has a peer to call.
pub(super) struct Network(pub Option<Caller>);

pub(super) struct Peer(Option<Client>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, voter: VoterId, address: &Address) -> Peer {
        Peer(self.0.map(|mut caller| {
            caller.hello.purpose = Purpose::Raft(voter);
            Client::new(address.clone(), caller)
        }))
    }
}

fn unreachable(cause: impl ToString) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(cause.to_string()))
}

impl Peer {
    async fn call(&mut self, call: Call, within: Duration) -> Result<Reply, Unreachable<Types>> {
        let client = self.0.as_mut().ok_or_else(|| unreachable("this node runs alone"))?;
        let Answer(reply) = client.call(&Message(call), within).await.map_err(unreachable)?;
        Ok(reply)
    }

    async fn ballot(&mut self, call: Call) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.call(call, ANSWER_TIMEOUT).await? {
            Reply::Ballot { vote, last, granted } => {
                Ok(VoteResponse::new(VoteOf::<Types>::from(vote), last.map(Into::into), granted))
            }
            _ => Err(unreachable("declined").into()),
        }
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = SnapshotBytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let call = Call::Append {
            vote: (&request.vote).into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        Ok(match self.call(call, ANSWER_TIMEOUT).await? {
            Reply::Done => AppendEntriesResponse::Success,
            Reply::AppendedUpTo(id) => AppendEntriesResponse::PartialSuccess(id.map(Into::into)),
            Reply::Conflict => AppendEntriesResponse::Conflict,
            Reply::Vote(vote) => AppendEntriesResponse::HigherVote(vote.into()),
            _ => return Err(unreachable("declined").into()),
        })
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last) = ((&request.vote).into(), request.last_log_id.map(Into::into));
        self.ballot(Call::PreVote { vote, last }).await
    }

    /// Keeps asking until `openraft` gives up, since the peer may be just about to start.
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        loop {
            let (vote, last) = ((&request.vote).into(), request.last_log_id.map(Into::into));
            let handed_over = request.leadership_transfer;
            match self.ballot(Call::Vote { vote, last, handed_over }).await {
                Ok(ballot) => return Ok(ballot),
                Err(_) => sleep(VOTE_RETRY_DELAY).await,
            }
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, SnapshotBytes>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let (head, image) = ((&snapshot.meta).into(), snapshot.snapshot.into());
        let call = Call::Snapshot { vote: (&vote).into(), head, image };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            reply = self.call(call, SNAPSHOT_TIMEOUT) => match reply? {
                Reply::Vote(vote) => Ok(SnapshotResponse::new(vote.into())),
                _ => Err(unreachable("declined").into()),
            },
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let call = Call::HandOver {
            vote: request.from_leader().into(),
            to: *request.to_node_id(),
            last: request.last_log_id().copied().map(Into::into),
        };
        match self.call(call, ANSWER_TIMEOUT).await? {
            Reply::Done => Ok(Ok(())),
            _ => Err(unreachable("declined").into()),
        }
    }
}

pub(super) async fn answer(voter: Option<&Voter>, message: Message, leader: Leader) -> Answer {
    let Some(voter) = voter else { return Answer(Reply::Declined) };
    Answer(reply(voter, message.0, leader).await.unwrap_or(Reply::Declined))
}

async fn reply(voter: &Voter, call: Call, leader: Leader) -> Result<Reply, Failure> {
    let raft = &voter.raft;
    let ballot = |response: VoteResponse<Types>| Reply::Ballot {
        vote: (&response.vote).into(),
        last: response.last_log_id.map(Into::into),
        granted: response.vote_granted,
    };
    Ok(match call {
        Call::Append { vote, previous, entries, committed } => {
            let request = AppendEntriesRequest {
                vote: vote.into(),
                prev_log_id: previous.map(Into::into),
                entries: entries.into_iter().map(Into::into).collect(),
                leader_commit: committed.map(Into::into),
            };
            match raft.append_entries(request).await? {
                AppendEntriesResponse::Success => Reply::Done,
                AppendEntriesResponse::PartialSuccess(id) => {
                    Reply::AppendedUpTo(id.map(Into::into))
                }
                AppendEntriesResponse::Conflict => Reply::Conflict,
                AppendEntriesResponse::HigherVote(vote) => Reply::Vote((&vote).into()),
            }
        }
        Call::PreVote { .. } if leader == Leader::Heard => Reply::Declined,
        Call::PreVote { vote, last } => {
            voter.end_lease().await?;
            ballot(raft.pre_vote(VoteRequest::new(vote.into(), last.map(Into::into))).await?)
        }
        Call::Vote { vote, last, handed_over } => {
            if leader == Leader::Lost {
                voter.end_lease().await?;
            }
            let request = VoteRequest::new(vote.into(), last.map(Into::into));
            ballot(raft.vote(VoteRequest { leadership_transfer: handed_over, ..request }).await?)
        }
        Call::Snapshot { vote, head, image } => {
            let snapshot = SnapshotOf::<Types, _> { meta: head.into(), snapshot: image.into() };
            Reply::Vote((&raft.install_full_snapshot(vote.into(), snapshot).await?.vote).into())
        }
        Call::HandOver { vote, to, last } => {
            let request = TransferLeaderRequest::new(vote.into(), to, last.map(Into::into));
            raft.handle_transfer_leader(request).await?.map_or(Reply::Declined, |()| Reply::Done)
        }
    })
}
