//! InitProducerId, for producers that are idempotent and not transactional.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::Context;
use crate::types::ProducerId;

const NO_EPOCH: i16 = -1;

pub async fn handle(
    context: &Context,
    request: InitProducerIdRequest,
    _version: i16,
) -> InitProducerIdResponse {
    let (error_code, id, epoch) = match new_id(context, &request).await {
        Ok(id) => (0, id, 0),
        Err(error) => (error.code(), ProducerId::NONE, NO_EPOCH),
    };
    InitProducerIdResponse::default()
        .with_error_code(error_code)
        .with_producer_id(id.0.into())
        .with_producer_epoch(epoch)
}

/// As in Kafka, a producer that brings its old id gets a new one too.
async fn new_id(
    context: &Context,
    request: &InitProducerIdRequest,
) -> Result<ProducerId, ResponseError> {
    if (request.producer_id.0 == ProducerId::NONE.0) != (request.producer_epoch == NO_EPOCH) {
        return Err(ResponseError::InvalidRequest);
    }
    match &request.transactional_id {
        Some(id) if id.is_empty() => Err(ResponseError::InvalidRequest),
        // Of the errors that librdkafka does not retry, the one that points at `transactional.id`.
        Some(_) => Err(ResponseError::TransactionalIdAuthorizationFailed),
        // Java's producer retries this error, and gives up for good on a storage error.
        None => context
            .cluster
            .next_producer_id()
            .await
            .map_err(|_| ResponseError::CoordinatorLoadInProgress),
    }
}
