//! The guards of the three config APIs.

use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::*;

use super::{Access, Verdict, withhold};
use crate::api::config_resource::TOPIC;
use crate::controller::Refusal;
use crate::metadata::{CLUSTER_NAME, Operation, ResourceType};

const GROUP: i8 = 32;

/// Whatever is not a topic's or a group's is the cluster's.
fn refusal(access: &Access, operation: Operation, kind: i8, name: &str) -> Option<Refusal> {
    let (resource, name) = match kind {
        TOPIC => (ResourceType::Topic, name),
        GROUP => (ResourceType::Group, name),
        _ => (ResourceType::Cluster, CLUSTER_NAME),
    };
    access.require(operation, resource, name).err()
}

/// The three requests, and their replies, name a resource alike.
macro_rules! guard {
    ($name:ident, $operation:ident, $request:ty => $response:ty, $list:ident: $result:ty, $placed:ident) => {
        pub fn $name(access: &Access, request: &mut $request, _: i16) -> Verdict<$response> {
            let withheld = withhold(&mut request.resources, |asked| {
                let (kind, name) = (asked.resource_type, &asked.resource_name);
                let Refusal { error, message } =
                    refusal(access, Operation::$operation, kind, name)?;
                let result =
                    <$result>::default().with_resource_type(kind).with_resource_name(name.clone());
                Some(result.with_error_code(error.code()).with_error_message(Some(message)))
            });
            withheld.$placed(|response| &mut response.$list)
        }
    };
}

guard!(
    describe, DescribeConfigs, DescribeConfigsRequest => DescribeConfigsResponse,
    results: DescribeConfigsResult, at_the_end
);
guard!(
    alter, AlterConfigs, AlterConfigsRequest => AlterConfigsResponse,
    responses: alter_configs_response::AlterConfigsResourceResponse, in_place
);
guard!(
    alter_incrementally, AlterConfigs,
    IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse,
    responses: incremental_alter_configs_response::AlterConfigsResourceResponse, in_place
);
