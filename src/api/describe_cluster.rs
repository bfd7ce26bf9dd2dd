//! DescribeCluster: the cluster's id and its brokers.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};

use super::Context;
use super::description::{CLUSTER_OPERATIONS, controller_id, listening_brokers, text};

// The kinds of endpoint that a client may believe it has reached.
const BROKER: i8 = 1;
const CONTROLLER: i8 = 2;

pub async fn handle(
    context: &Context,
    request: DescribeClusterRequest,
    _version: i16,
) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER {
        return refuse(request.endpoint_type);
    }
    let image = context.image();
    let brokers = listening_brokers(context, &image)
        .filter(|(broker, _)| request.include_fenced_brokers || !broker.is_fenced())
        .map(|(broker, endpoint)| {
            DescribeClusterBroker::default()
                .with_broker_id(BrokerId(broker.id.0))
                .with_host(text(&endpoint.host))
                .with_port(endpoint.port.into())
                .with_rack(broker.rack.as_ref().map(text))
                .with_is_fenced(broker.is_fenced())
        });
    let mut response = DescribeClusterResponse::default()
        .with_cluster_id(text(context.cluster_id))
        .with_controller_id(controller_id(context, &image))
        .with_brokers(brokers.collect());
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    response
}

fn refuse(endpoint_type: i8) -> DescribeClusterResponse {
    let (error, message) = match endpoint_type {
        CONTROLLER => (
            ResponseError::MismatchedEndpointType,
            text("This is a broker's listener, and the request is for a controller's."),
        ),
        other => {
            (ResponseError::UnsupportedEndpointType, text(format!("No endpoint has type {other}.")))
        }
    };
    DescribeClusterResponse::default()
        .with_error_code(error.code())
        .with_error_message(Some(message))
}
