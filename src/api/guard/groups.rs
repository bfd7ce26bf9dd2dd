//! The guards of FindCoordinator, and of the APIs for a group's members and its admins.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{Access, Verdict, withhold};
use crate::api::coordinator::{FIRST_VERSION_WITH_MANY_KEYS, GROUP, TRANSACTION};
use crate::api::group_members::FIRST_JOIN_VERSION_WITH_NULL_PROTOCOL;
use crate::controller::Refusal;
use crate::metadata::Operation::{Delete, Describe, Read};
use crate::metadata::ResourceType::{self, Group, Topic};

const DENIED: i16 = ResponseError::GroupAuthorizationFailed.code();
const TOPIC_DENIED: i16 = ResponseError::TopicAuthorizationFailed.code();
const FIRST_SYNC_VERSION_WITH_PROTOCOL: i16 = 5;

/// A caller who may describe none of the keys does not get the coordinators' topic created.
pub fn find_coordinator(
    access: &Access,
    request: &mut FindCoordinatorRequest,
    version: i16,
) -> Verdict<FindCoordinatorResponse> {
    let resource = match request.key_type {
        GROUP => Group,
        TRANSACTION => ResourceType::TransactionalId,
        _ => return Verdict::Allow,
    };
    if version < FIRST_VERSION_WITH_MANY_KEYS {
        let Err(Refusal { error, message }) = access.require(Describe, resource, &request.key)
        else {
            return Verdict::Allow;
        };
        let nobody = FindCoordinatorResponse::default().with_node_id(BrokerId(-1)).with_port(-1);
        return Verdict::Refuse(
            nobody.with_error_code(error.code()).with_error_message(Some(message)),
        );
    }
    let withheld = withhold(&mut request.coordinator_keys, |key| {
        let Refusal { error, message } = access.require(Describe, resource, key).err()?;
        let nobody =
            Coordinator::default().with_key(key.clone()).with_node_id(BrokerId(-1)).with_port(-1);
        Some(nobody.with_error_code(error.code()).with_error_message(Some(message)))
    });
    if request.coordinator_keys.is_empty() {
        let coordinators = withheld.answers().collect();
        return Verdict::Refuse(FindCoordinatorResponse::default().with_coordinators(coordinators));
    }
    withheld.in_place(|response| &mut response.coordinators)
}

pub fn join(
    access: &Access,
    request: &mut JoinGroupRequest,
    version: i16,
) -> Verdict<JoinGroupResponse> {
    Verdict::allow_if(access.may(Read, Group, &request.group_id), || {
        let protocol = (version < FIRST_JOIN_VERSION_WITH_NULL_PROTOCOL).then(StrBytes::default);
        JoinGroupResponse::default().with_error_code(DENIED).with_protocol_name(protocol)
    })
}

pub fn sync(
    access: &Access,
    request: &mut SyncGroupRequest,
    version: i16,
) -> Verdict<SyncGroupResponse> {
    let is_whole = version < FIRST_SYNC_VERSION_WITH_PROTOCOL
        || (request.protocol_type.is_some() && request.protocol_name.is_some());
    Verdict::allow_if(access.may(Read, Group, &request.group_id), || {
        let code = if is_whole { DENIED } else { ResponseError::InconsistentGroupProtocol.code() };
        SyncGroupResponse::default().with_error_code(code)
    })
}

pub fn heartbeat(
    access: &Access,
    request: &mut HeartbeatRequest,
    _: i16,
) -> Verdict<HeartbeatResponse> {
    let refusal = || HeartbeatResponse::default().with_error_code(DENIED);
    Verdict::allow_if(access.may(Read, Group, &request.group_id), refusal)
}

pub fn leave(
    access: &Access,
    request: &mut LeaveGroupRequest,
    _: i16,
) -> Verdict<LeaveGroupResponse> {
    let refusal = || LeaveGroupResponse::default().with_error_code(DENIED);
    Verdict::allow_if(access.may(Read, Group, &request.group_id), refusal)
}

/// The coordinator leaves what the caller may not describe out of a pattern's matches.
pub fn consumer_heartbeat(
    access: &Access,
    request: &mut ConsumerGroupHeartbeatRequest,
    _: i16,
) -> Verdict<ConsumerGroupHeartbeatResponse> {
    let mut topics = request.subscribed_topic_names.iter().flatten();
    let denial = (access.denial(Read, Group, &request.group_id))
        .or_else(|| topics.find_map(|topic| access.denial(Describe, Topic, topic)));
    denial.map_or(Verdict::Allow, |code| {
        Verdict::Refuse(ConsumerGroupHeartbeatResponse::default().with_error_code(code))
    })
}

pub fn list(access: &Access, _: &mut ListGroupsRequest, _: i16) -> Verdict<ListGroupsResponse> {
    if access.has_on_cluster(Describe) {
        return Verdict::Allow;
    }
    Verdict::amend(|access, response: &mut ListGroupsResponse| {
        response.groups.retain(|group| access.has(Describe, Group, &group.group_id));
    })
}

pub fn describe(
    access: &Access,
    request: &mut DescribeGroupsRequest,
    _: i16,
) -> Verdict<DescribeGroupsResponse> {
    let withheld = withhold(&mut request.groups, |id| {
        let group = describe_groups_response::DescribedGroup::default().with_group_id(id.clone());
        Some(group.with_error_code(access.denial(Describe, Group, id)?))
    });
    let with_operations = request.include_authorized_operations;
    Verdict::amend(move |access, response: &mut DescribeGroupsResponse| {
        for group in response.groups.iter_mut().filter(|it| with_operations && it.error_code == 0) {
            group.authorized_operations = access.operations(Group, &group.group_id);
        }
        response.groups.splice(..0, withheld.answers());
    })
}

pub fn describe_consumers(
    access: &Access,
    request: &mut ConsumerGroupDescribeRequest,
    _: i16,
) -> Verdict<ConsumerGroupDescribeResponse> {
    let refused = |id: &GroupId, code| {
        let group = consumer_group_describe_response::DescribedGroup::default();
        group.with_group_id(id.clone()).with_error_code(code)
    };
    let withheld = withhold(&mut request.group_ids, |id| {
        Some(refused(id, access.denial(Describe, Group, id)?))
    });
    let with_operations = request.include_authorized_operations;
    Verdict::amend(move |access, response: &mut ConsumerGroupDescribeResponse| {
        for group in response.groups.iter_mut().filter(|it| it.error_code == 0) {
            let assignments =
                group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
            let topics =
                assignments.flat_map(|it| &it.topic_partitions).map(|it| it.topic_name.as_str());
            if !HashSet::<_>::from_iter(topics).iter().all(|name| access.may(Describe, Topic, name))
            {
                let message = "The group is assigned a topic that the caller may not describe.";
                *group =
                    refused(&group.group_id, TOPIC_DENIED).with_error_message(Some(message.into()));
            } else if with_operations {
                group.authorized_operations = access.operations(Group, &group.group_id);
            }
        }
        response.groups.splice(..0, withheld.answers());
    })
}

pub fn delete(
    access: &Access,
    request: &mut DeleteGroupsRequest,
    _: i16,
) -> Verdict<DeleteGroupsResponse> {
    let mut seen = HashSet::new();
    request.groups_names.retain(|id| seen.insert(id.clone()));
    let withheld = withhold(&mut request.groups_names, |id| {
        let code = access.denial(Delete, Group, id)?;
        Some(DeletableGroupResult::default().with_group_id(id.clone()).with_error_code(code))
    });
    withheld.at_the_end(|response| &mut response.results)
}
