//! The guards of Kafka's APIs that need one permission on the cluster.

use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::*;

use super::{Access, Verdict};
use crate::api::{acls, elect_leaders, quotas, scram};
use crate::controller::Refusal;
use crate::metadata::Operation::{self, Alter, AlterConfigs, Describe, DescribeConfigs};
use crate::metadata::{CLUSTER_NAME, ResourceType};

/// `refuse` makes the whole reply for a caller who lacks `operation` on the cluster.
pub(in crate::api) fn needs<T>(
    access: &Access,
    operation: Operation,
    refuse: impl FnOnce(Refusal) -> T,
) -> Verdict<T> {
    match access.require(operation, ResourceType::Cluster, CLUSTER_NAME) {
        Ok(()) => Verdict::Allow,
        Err(refusal) => Verdict::Refuse(refuse(refusal)),
    }
}

/// A guard whose refusal is an error code and a message.
macro_rules! plain {
    ($name:ident, $operation:expr, $request:ty => $response:ty) => {
        pub fn $name(access: &Access, _: &mut $request, _: i16) -> Verdict<$response> {
            needs(access, $operation, |Refusal { error, message }| {
                <$response>::default()
                    .with_error_code(error.code())
                    .with_error_message(Some(message))
            })
        }
    };
}

plain!(describe_acls, Describe, DescribeAclsRequest => DescribeAclsResponse);
plain!(describe_quorum, Describe, DescribeQuorumRequest => DescribeQuorumResponse);
plain!(add_voter, Alter, AddRaftVoterRequest => AddRaftVoterResponse);
plain!(remove_voter, Alter, RemoveRaftVoterRequest => RemoveRaftVoterResponse);
plain!(unregister_broker, Alter, UnregisterBrokerRequest => UnregisterBrokerResponse);

pub fn describe_users(
    access: &Access,
    request: &mut DescribeUserScramCredentialsRequest,
    _: i16,
) -> Verdict<DescribeUserScramCredentialsResponse> {
    needs(access, Describe, |Refusal { error, message }| {
        // Kafka gives one for each user, without the name.
        let result = DescribeUserScramCredentialsResult::default()
            .with_error_code(error.code())
            .with_error_message(Some(message.clone()));
        DescribeUserScramCredentialsResponse::default()
            .with_error_code(error.code())
            .with_error_message(Some(message))
            .with_results(vec![result; request.users.iter().flatten().count()])
    })
}

pub fn list_reassignments(
    access: &Access,
    request: &mut ListPartitionReassignmentsRequest,
    _: i16,
) -> Verdict<ListPartitionReassignmentsResponse> {
    needs(access, Describe, |Refusal { error, message }| {
        let echo =
            |index: &i32| OngoingPartitionReassignment::default().with_partition_index(*index);
        let topics = request.topics.iter().flatten().map(|topic| {
            OngoingTopicReassignment::default()
                .with_name(topic.name.clone())
                .with_partitions(topic.partition_indexes.iter().map(echo).collect())
        });
        ListPartitionReassignmentsResponse::default()
            .with_error_code(error.code())
            .with_error_message(Some(message))
            .with_topics(topics.collect())
    })
}

/// Anybody learns the brokers.
pub fn describe(
    _: &Access,
    request: &mut DescribeClusterRequest,
    _: i16,
) -> Verdict<DescribeClusterResponse> {
    let with_operations = request.include_cluster_authorized_operations;
    Verdict::amend(move |access, response: &mut DescribeClusterResponse| {
        if with_operations && response.error_code == 0 {
            response.cluster_authorized_operations = access.cluster_operations();
        }
    })
}

pub fn create_acls(
    access: &Access,
    request: &mut CreateAclsRequest,
    _: i16,
) -> Verdict<CreateAclsResponse> {
    needs(access, Alter, |refusal| acls::refuse_create(request, refusal))
}

pub fn delete_acls(
    access: &Access,
    request: &mut DeleteAclsRequest,
    _: i16,
) -> Verdict<DeleteAclsResponse> {
    needs(access, Alter, |refusal| acls::refuse_delete(request, refusal))
}

pub fn alter_users(
    access: &Access,
    request: &mut AlterUserScramCredentialsRequest,
    _: i16,
) -> Verdict<AlterUserScramCredentialsResponse> {
    needs(access, Alter, |refusal| scram::refuse(request, refusal))
}

pub fn describe_quotas(
    access: &Access,
    _: &mut DescribeClientQuotasRequest,
    _: i16,
) -> Verdict<DescribeClientQuotasResponse> {
    needs(access, DescribeConfigs, quotas::refuse_describe)
}

pub fn alter_quotas(
    access: &Access,
    request: &mut AlterClientQuotasRequest,
    _: i16,
) -> Verdict<AlterClientQuotasResponse> {
    needs(access, AlterConfigs, |refusal| quotas::refuse_alter(request, refusal))
}

pub fn elect(
    access: &Access,
    request: &mut ElectLeadersRequest,
    version: i16,
) -> Verdict<ElectLeadersResponse> {
    needs(access, Alter, |refusal| elect_leaders::refuse(request, version, refusal))
}

pub fn reassign(
    access: &Access,
    request: &mut AlterPartitionReassignmentsRequest,
    _: i16,
) -> Verdict<AlterPartitionReassignmentsResponse> {
    needs(access, Alter, |Refusal { error, message }| {
        let responses = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|asked| {
                ReassignablePartitionResponse::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(error.code())
                    .with_error_message(Some(message.clone()))
            });
            ReassignableTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        AlterPartitionReassignmentsResponse::default()
            .with_responses(responses.collect())
            .with_error_code(error.code())
            .with_error_message(Some(message))
    })
}

pub fn describe_log_dirs(
    access: &Access,
    _: &mut DescribeLogDirsRequest,
    _: i16,
) -> Verdict<DescribeLogDirsResponse> {
    needs(access, Describe, |it| {
        DescribeLogDirsResponse::default().with_error_code(it.error.code())
    })
}

pub fn alter_log_dirs(
    access: &Access,
    request: &mut AlterReplicaLogDirsRequest,
    _: i16,
) -> Verdict<AlterReplicaLogDirsResponse> {
    needs(access, Alter, |refusal| {
        let results = request.dirs.iter().flat_map(|dir| &dir.topics).map(|topic| {
            let partitions = topic.partitions.iter().map(|&index| {
                AlterReplicaLogDirPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(refusal.error.code())
            });
            AlterReplicaLogDirTopicResult::default()
                .with_topic_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        AlterReplicaLogDirsResponse::default().with_results(results.collect())
    })
}
