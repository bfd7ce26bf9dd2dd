//! The request handlers, a file for each API or small family, and the one table that lists them.
//!
//! A handler turns a request into a [`Response`]. It never sees a socket.

mod acls;
mod admin;
mod allowance;
mod alter_configs;
mod alter_replica_log_dirs;
mod api_versions;
mod config_resource;
mod context;
mod coordinator;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_load;
mod describe_log_dirs;
mod describe_topic_partitions;
mod description;
mod elect_leaders;
mod fetch;
mod fetch_session;
mod group_admin;
mod group_members;
mod group_offsets;
mod guard;
mod init_producer_id;
mod layout;
mod leader_hints;
mod list_offsets;
mod login;
mod metadata;
pub mod meters;
mod mirror_append;
mod offset_for_leader_epoch;
mod produce;
mod quorum;
mod quotas;
mod reassignments;
#[cfg(any(test, feature = "fuzz"))]
mod samples;
mod scram;
mod setbacks;
mod transaction_admin;
mod transactional_writes;
mod transactions;

use std::ops::RangeInclusive;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::{FutureExt, LocalBoxFuture, ready};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, Request};

pub use allowance::{Allowance, Buckets};
pub use context::Context;
pub use fetch_session::Sessions;
pub use guard::Permits;
pub use login::Gate as LoginGate;
#[cfg(any(test, feature = "fuzz"))]
pub use samples::{decodes, sample_requests};
pub use setbacks::Setbacks;

use crate::config::loggers;
use crate::wire::{self, Preamble, Response, WireError};

/// Why a connection must close. Kafka's protocol has no other way to refuse these.
#[derive(Debug, thiserror::Error)]
pub enum Hangup {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("API {} at version {} is not served", .0.api_key, .0.version)]
    Unserved(Preamble),
    #[error("a produce with acks=0 failed with {0}")]
    Unacknowledged(kafka_protocol::ResponseError),
    #[error("{0}")]
    Login(Box<login::LoginFailure>, Box<[u8]>),
}

impl Hangup {
    /// A reply that goes before the close.
    pub fn last_words(&self) -> &[u8] {
        if let Self::Login(_, reply) = self { reply } else { &[] }
    }
}

/// `None` where the client expects no reply.
pub type Outcome = Result<Option<Response>, Hangup>;

/// An admitted request.
pub struct Pending {
    /// To be polled only once every earlier request on the connection has its outcome.
    pub outcome: LocalBoxFuture<'static, Outcome>,
    pub order: Order,
}

/// Whether later requests on the connection may be admitted before this one has its outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Overlaps,
    /// It may change what they would find, such as by creating their topic.
    HoldsBack,
}

struct Handler {
    key: i16,
    versions: RangeInclusive<i16>,
    start: Start,
    #[cfg(any(test, feature = "fuzz"))]
    codec: samples::Codec,
}

/// Produce and Fetch check each partition at a [`guard::Gate`].
enum Start {
    /// Takes effect on admission, so that a pipelined producer's writes can be coalesced.
    Produce,
    Fetch,
    InTurn(fn(Rc<Context>, Preamble, Bytes) -> Result<guard::Guarded, WireError>),
}

/// A row for a handler that returns its API's response type, at every version of the request. The
/// guard says who may call it. With a fourth word, the handler also takes the client id.
macro_rules! handler {
    ($request:ty, $guard:path, $handle:path $(, $client_id:ident)?) => {
        Handler {
            key: <$request>::KEY,
            versions: <$request>::VERSIONS.min..=<$request>::VERSIONS.max,
            start: Start::InTurn(|context, preamble, frame| {
                let version = preamble.version;
                $(let $client_id = wire::client_id::<$request>(&frame, version)?;)?
                let handle = async move |context: &Context, request: $request| {
                    $handle(context, request, version $(, $client_id)?).await
                };
                Ok(guard::serve(context, preamble, frame, $guard, handle))
            }),
            #[cfg(any(test, feature = "fuzz"))]
            codec: samples::Codec::of::<$request>(),
        }
    };
}

/// Everything that is served, and so everything that is advertised. The busiest come first.
static HANDLERS: &[Handler] = &[
    // Versions 0 to 2 are refused. Unless they are advertised, older librdkafka stops compressing.
    Handler {
        key: ProduceRequest::KEY,
        versions: 0..=ProduceRequest::VERSIONS.max,
        start: Start::Produce,
        #[cfg(any(test, feature = "fuzz"))]
        codec: samples::Codec::PRODUCE,
    },
    Handler {
        key: FetchRequest::KEY,
        versions: FetchRequest::VERSIONS.min..=FetchRequest::VERSIONS.max,
        start: Start::Fetch,
        #[cfg(any(test, feature = "fuzz"))]
        codec: samples::Codec::of::<FetchRequest>(),
    },
    handler!(OffsetCommitRequest, guard::offsets::commit, group_offsets::commit),
    handler!(HeartbeatRequest, guard::groups::heartbeat, group_members::heartbeat),
    handler!(
        ConsumerGroupHeartbeatRequest,
        guard::groups::consumer_heartbeat,
        group_members::consumer_heartbeat,
        client_id
    ),
    handler!(EndTxnRequest, guard::transactions::end, transactions::end),
    handler!(
        AddPartitionsToTxnRequest,
        guard::transactions::add_partitions,
        transactions::add_partitions
    ),
    handler!(
        WriteTxnMarkersRequest,
        guard::transactions::write_markers,
        transactions::write_markers
    ),
    handler!(
        TxnOffsetCommitRequest,
        guard::offsets::commit_in_transaction,
        transactional_writes::commit_offsets
    ),
    handler!(AddOffsetsToTxnRequest, guard::transactions::add_offsets, transactions::add_offsets),
    handler!(ListOffsetsRequest, guard::topics::list_offsets, list_offsets::handle),
    handler!(MetadataRequest, guard::in_handler, metadata::handle),
    handler!(ApiVersionsRequest, guard::anybody, api_versions::handle),
    handler!(FindCoordinatorRequest, guard::groups::find_coordinator, coordinator::find),
    handler!(JoinGroupRequest, guard::groups::join, group_members::join, client_id),
    handler!(SyncGroupRequest, guard::groups::sync, group_members::sync),
    handler!(LeaveGroupRequest, guard::groups::leave, group_members::leave),
    handler!(OffsetFetchRequest, guard::offsets::fetch, group_offsets::fetch),
    handler!(OffsetDeleteRequest, guard::offsets::delete, group_offsets::delete),
    handler!(ListGroupsRequest, guard::groups::list, group_admin::list),
    handler!(DescribeGroupsRequest, guard::groups::describe, group_admin::describe),
    handler!(
        ConsumerGroupDescribeRequest,
        guard::groups::describe_consumers,
        group_admin::describe_consumers
    ),
    handler!(DeleteGroupsRequest, guard::groups::delete, group_admin::delete),
    handler!(ListTransactionsRequest, guard::transactions::list, transaction_admin::list),
    handler!(
        DescribeTransactionsRequest,
        guard::transactions::describe,
        transaction_admin::describe
    ),
    handler!(
        DescribeProducersRequest,
        guard::topics::describe_producers,
        transaction_admin::describe_producers
    ),
    handler!(CreateTopicsRequest, guard::topics::create, create_topics::handle),
    handler!(DeleteTopicsRequest, guard::topics::delete, delete_topics::handle),
    handler!(DeleteRecordsRequest, guard::topics::delete_records, delete_records::handle),
    handler!(
        InitProducerIdRequest,
        guard::transactions::init_producer_id,
        init_producer_id::handle
    ),
    handler!(
        OffsetForLeaderEpochRequest,
        guard::topics::epoch_ends,
        offset_for_leader_epoch::handle
    ),
    handler!(DescribeConfigsRequest, guard::configs::describe, describe_configs::handle),
    handler!(AlterConfigsRequest, guard::configs::alter, alter_configs::handle),
    handler!(
        AlterReplicaLogDirsRequest,
        guard::cluster::alter_log_dirs,
        alter_replica_log_dirs::handle
    ),
    handler!(DescribeLogDirsRequest, guard::cluster::describe_log_dirs, describe_log_dirs::handle),
    handler!(CreatePartitionsRequest, guard::topics::create_partitions, create_partitions::handle),
    handler!(ElectLeadersRequest, guard::cluster::elect, elect_leaders::handle),
    handler!(AlterPartitionReassignmentsRequest, guard::cluster::reassign, reassignments::alter),
    handler!(
        ListPartitionReassignmentsRequest,
        guard::cluster::list_reassignments,
        reassignments::list
    ),
    handler!(
        UnregisterBrokerRequest,
        guard::cluster::unregister_broker,
        reassignments::unregister_broker
    ),
    handler!(
        IncrementalAlterConfigsRequest,
        guard::configs::alter_incrementally,
        alter_configs::handle_incremental
    ),
    handler!(DescribeQuorumRequest, guard::cluster::describe_quorum, quorum::describe),
    handler!(AddRaftVoterRequest, guard::cluster::add_voter, quorum::add_voter),
    handler!(RemoveRaftVoterRequest, guard::cluster::remove_voter, quorum::remove_voter),
    handler!(DescribeClusterRequest, guard::cluster::describe, describe_cluster::handle),
    handler!(DescribeTopicPartitionsRequest, guard::in_handler, describe_topic_partitions::handle),
    handler!(DescribeAclsRequest, guard::cluster::describe_acls, acls::describe),
    handler!(CreateAclsRequest, guard::cluster::create_acls, acls::create),
    handler!(DeleteAclsRequest, guard::cluster::delete_acls, acls::delete),
    handler!(SaslHandshakeRequest, guard::anybody, login::late_handshake),
    handler!(SaslAuthenticateRequest, guard::anybody, login::late_token),
    handler!(DescribeUserScramCredentialsRequest, guard::cluster::describe_users, scram::describe),
    handler!(AlterUserScramCredentialsRequest, guard::cluster::alter_users, scram::alter),
    handler!(DescribeClientQuotasRequest, guard::cluster::describe_quotas, quotas::describe),
    handler!(AlterClientQuotasRequest, guard::cluster::alter_quotas, quotas::alter),
    // ringroad's own.
    handler!(
        wire::own::load::DescribeLoadRequest,
        guard::own::describe_load,
        describe_load::handle
    ),
    handler!(
        wire::own::mirror::MirrorAppendRequest,
        guard::own::mirror_append,
        mirror_append::handle
    ),
    handler!(
        wire::own::layout::DescribeLayoutRequest,
        guard::own::describe_layout,
        layout::describe
    ),
    handler!(
        wire::own::layout::MoveReplicasRequest,
        guard::own::move_replicas,
        layout::move_replicas
    ),
    handler!(wire::own::layout::CordonBrokerRequest, guard::own::cordon, layout::cordon),
];

/// Takes a connection's next frame, without its length. Call it for one frame at a time.
pub async fn admit(context: &Rc<Context>, frame: Bytes) -> Pending {
    if let Some(pending) = login::intercept(context, &frame) {
        return pending;
    }
    try_admit(context, frame).await.unwrap_or_else(|hangup| settled(Err(hangup)))
}

async fn try_admit(context: &Rc<Context>, frame: Bytes) -> Result<Pending, Hangup> {
    let preamble = Preamble::peek(&frame)?;
    tracing::debug!(target: loggers::REQUESTS, "{} sent {preamble:?}, of {} bytes", context.peer, frame.len());
    let serves = |handler: &&Handler| {
        handler.key == preamble.api_key && handler.versions.contains(&preamble.version)
    };
    match HANDLERS.iter().find(serves).map(|handler| &handler.start) {
        Some(Start::Produce) => produce::admit(context, preamble, frame).await,
        Some(Start::Fetch) => {
            context.latest_request.send_replace(preamble.correlation_id);
            let outcome = Box::pin(fetch::handle(Rc::clone(context), preamble, frame));
            Ok(Pending { outcome, order: Order::Overlaps })
        }
        Some(Start::InTurn(start)) => {
            context.latest_request.send_replace(preamble.correlation_id);
            let outcome = start(Rc::clone(context), preamble, frame)?.into_outcome();
            Ok(Pending { outcome, order: Order::HoldsBack })
        }
        None if preamble.api_key == ApiVersionsRequest::KEY => {
            Ok(settled(Ok(Some(api_versions::refuse_version(preamble)?))))
        }
        None => Err(Hangup::Unserved(preamble)),
    }
}

fn settled(outcome: Outcome) -> Pending {
    Pending { outcome: ready(outcome).boxed_local(), order: Order::HoldsBack }
}
