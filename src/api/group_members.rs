//! The requests of a group's members: JoinGroup, SyncGroup, Heartbeat, LeaveGroup and
//! ConsumerGroupHeartbeat.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::Context;
use super::coordinator::{ask, ask_deferred, code, locate};
use crate::coordinator::{Caller, Groups};
use crate::shard::Purpose;

pub(super) const FIRST_JOIN_VERSION_WITH_NULL_PROTOCOL: i16 = 7;
const FIRST_LEAVE_VERSION_WITH_MEMBERS: i16 = 3;

fn caller(context: &Context, member_id: &str, client_id: StrBytes, version: i16) -> Caller {
    let unique = if member_id.is_empty() { Uuid::new_v4() } else { Uuid::nil() };
    Caller {
        client_id,
        host: context.peer.ip().to_canonical(),
        unique,
        version,
        subject: context.subject(),
    }
}

pub async fn join(
    context: &Context,
    request: JoinGroupRequest,
    version: i16,
    client_id: StrBytes,
) -> JoinGroupResponse {
    let (target, member_id) =
        (locate(&context.shard.view(), &request.group_id), request.member_id.clone());
    let question = (request, caller(context, &member_id, client_id, version));
    let join =
        |groups: &mut Groups, (request, caller), reply| groups.join(&request, &caller, reply);
    let answer = ask_deferred(context, Purpose::Store, [(target, question)], join).await.remove(0);
    let mut response = answer.unwrap_or_else(|error| {
        JoinGroupResponse::default()
            .with_error_code(error.code())
            .with_protocol_name(None)
            .with_member_id(member_id)
    });
    if version < FIRST_JOIN_VERSION_WITH_NULL_PROTOCOL {
        response.protocol_name.get_or_insert_default();
    }
    response
}

pub async fn sync(context: &Context, request: SyncGroupRequest, _: i16) -> SyncGroupResponse {
    let target = locate(&context.shard.view(), &request.group_id);
    let sync = |groups: &mut Groups, request, reply| groups.sync(&request, reply);
    let answer = ask_deferred(context, Purpose::Other, [(target, request)], sync).await.remove(0);
    answer.unwrap_or_else(|error| {
        // Clients do not expect this error here. The rebalance is lost, so they must join again.
        let is_loading = error == ResponseError::CoordinatorLoadInProgress;
        let error = if is_loading { ResponseError::RebalanceInProgress } else { error };
        SyncGroupResponse::default().with_error_code(error.code())
    })
}

pub async fn heartbeat(context: &Context, request: HeartbeatRequest, _: i16) -> HeartbeatResponse {
    let group = request.group_id.clone();
    let beat = |groups: &mut Groups, request| groups.heartbeat(&request);
    match ask(context, Purpose::Other, (&group, request), beat).await {
        // Clients do not expect this error here. Sessions start afresh when the load ends.
        Err(ResponseError::CoordinatorLoadInProgress) => HeartbeatResponse::default(),
        answer => HeartbeatResponse::default().with_error_code(code(&answer)),
    }
}

pub async fn leave(
    context: &Context,
    request: LeaveGroupRequest,
    version: i16,
) -> LeaveGroupResponse {
    let members = match version {
        FIRST_LEAVE_VERSION_WITH_MEMBERS.. => request.members,
        _ => vec![MemberIdentity::default().with_member_id(request.member_id)],
    };
    let question = (request.group_id.clone(), members.clone());
    let leave = |groups: &mut Groups, (id, members): (GroupId, Vec<_>)| groups.leave(&id, &members);
    let results = match ask(context, Purpose::Store, (&request.group_id, question), leave).await {
        Ok(results) => results,
        Err(error) => return LeaveGroupResponse::default().with_error_code(error.code()),
    };
    if version < FIRST_LEAVE_VERSION_WITH_MEMBERS {
        return LeaveGroupResponse::default().with_error_code(code(&results[0]));
    }
    let members = members.into_iter().zip(results).map(|(member, result)| {
        MemberResponse::default()
            .with_member_id(member.member_id)
            .with_group_instance_id(member.group_instance_id)
            .with_error_code(code(&result))
    });
    LeaveGroupResponse::default().with_members(members.collect())
}

pub async fn consumer_heartbeat(
    context: &Context,
    request: ConsumerGroupHeartbeatRequest,
    version: i16,
    client_id: StrBytes,
) -> ConsumerGroupHeartbeatResponse {
    let (group, caller) =
        (request.group_id.clone(), caller(context, &request.member_id, client_id, version));
    let purpose = if request.member_epoch > 0 { Purpose::Other } else { Purpose::Store };
    let beat =
        |groups: &mut Groups, (request, caller)| Ok(groups.consumer_heartbeat(&request, &caller));
    let answer = ask(context, purpose, (&group, (request, caller)), beat).await;
    answer.unwrap_or_else(|it| ConsumerGroupHeartbeatResponse::default().with_error_code(it.code()))
}
