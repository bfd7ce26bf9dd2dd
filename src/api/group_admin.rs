//! ListGroups, DescribeGroups, ConsumerGroupDescribe and DeleteGroups.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::*;

use super::Context;
use super::coordinator::{ask_each, code, locate};
use super::description::{GROUP_OPERATIONS, text};
use crate::coordinator::{Groups, Listing, OFFSETS_TOPIC};
use crate::shard::{Answer, Purpose};

const FIRST_VERSION_THAT_REFUSES_A_MISSING_GROUP: i16 = 6;

/// The groups that this node coordinates. Clients ask every broker.
pub async fn list(context: &Context, request: ListGroupsRequest, _: i16) -> ListGroupsResponse {
    let (view, listing) = (context.shard.view(), Listing::new(&request));
    let own = view.by_name(OFFSETS_TOPIC).into_iter().flat_map(|route| route.partitions());
    let questions = own.map(|(id, home)| (Ok((home.core, id)), listing.clone()));
    let list = |groups: &mut Groups, listing| Ok(groups.list(&listing));
    let mut listed = Vec::new();
    for answer in ask_each(context, Purpose::Other, questions, list).await {
        match answer {
            Ok(groups) => listed.extend(groups),
            Err(ResponseError::NotCoordinator) => {}
            Err(error) => return ListGroupsResponse::default().with_error_code(error.code()),
        }
    }
    ListGroupsResponse::default().with_groups(listed)
}

/// Answers each distinct id once.
async fn ask_about<A: Send + 'static>(
    context: &Context,
    purpose: Purpose,
    mut ids: Vec<GroupId>,
    act: fn(&mut Groups, &str) -> Answer<A>,
) -> impl Iterator<Item = (GroupId, Answer<A>)> {
    let (view, mut seen) = (context.shard.view(), HashSet::new());
    ids.retain(|id| seen.insert(id.clone()));
    let questions = ids.iter().map(|id| (locate(&view, id), id.clone()));
    let answers = ask_each(context, purpose, questions, move |groups, id| act(groups, &id)).await;
    ids.into_iter().zip(answers)
}

pub async fn describe(
    context: &Context,
    request: DescribeGroupsRequest,
    version: i16,
) -> DescribeGroupsResponse {
    let describe = |groups: &mut Groups, id: &str| groups.describe_classic(id);
    let answers = ask_about(context, Purpose::Other, request.groups, describe).await;
    let groups = answers.map(|(id, answer)| {
        let blank = describe_groups_response::DescribedGroup::default();
        let mut group = answer.unwrap_or_else(|error| match error {
            ResponseError::GroupIdNotFound => {
                let dead = blank.with_group_state("Dead".into());
                if version < FIRST_VERSION_THAT_REFUSES_A_MISSING_GROUP {
                    return dead;
                }
                let message = format!("Group {} not found.", id.as_str());
                dead.with_error_code(error.code()).with_error_message(Some(text(message)))
            }
            _ => blank.with_error_code(error.code()),
        });
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = GROUP_OPERATIONS;
        }
        group.with_group_id(id)
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

pub async fn describe_consumers(
    context: &Context,
    request: ConsumerGroupDescribeRequest,
    _: i16,
) -> ConsumerGroupDescribeResponse {
    let describe = |groups: &mut Groups, id: &str| groups.describe_consumer(id);
    let answers = ask_about(context, Purpose::Other, request.group_ids, describe).await;
    let groups = answers.map(|(id, answer)| {
        let group = match answer {
            Ok(group) if request.include_authorized_operations => {
                group.with_authorized_operations(GROUP_OPERATIONS)
            }
            Ok(group) => group,
            Err(error) => {
                let is_missing = error == ResponseError::GroupIdNotFound;
                let message = is_missing.then(|| text(format!("Group {} not found.", id.as_str())));
                consumer_group_describe_response::DescribedGroup::default()
                    .with_error_code(error.code())
                    .with_error_message(message)
            }
        };
        group.with_group_id(id)
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}

pub async fn delete(
    context: &Context,
    request: DeleteGroupsRequest,
    _: i16,
) -> DeleteGroupsResponse {
    let answers = ask_about(context, Purpose::Store, request.groups_names, Groups::delete).await;
    let results = answers.map(|(id, answer)| {
        DeletableGroupResult::default().with_group_id(id).with_error_code(code(&answer))
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}
