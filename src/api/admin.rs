//! What the requests that change topics share: a list of parts, each answered by itself.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;

use super::Context;
use crate::cluster::DEFAULT_TIMEOUT;
use crate::controller::{Command, Refusal};
use crate::types::NodeId;

/// Leaves one part for each key, in the order first seen. A key that came twice is refused.
pub(super) fn refuse_repeats<K: Clone + Eq + Hash, P>(
    parts: impl IntoIterator<Item = (K, Result<P, Refusal>)>,
) -> Vec<(K, Result<P, Refusal>)> {
    let repeated = repeated();
    let mut places = HashMap::new();
    let mut distinct: Vec<(K, Result<P, Refusal>)> = Vec::new();
    for (key, part) in parts {
        match places.entry(key.clone()) {
            Entry::Vacant(place) => {
                place.insert(distinct.len());
                distinct.push((key, part));
            }
            Entry::Occupied(place) => distinct[*place.get()].1 = Err(repeated.clone()),
        }
    }
    distinct
}

pub(super) fn repeated() -> Refusal {
    Refusal::new(ResponseError::InvalidRequest, "The request names this topic more than once.")
}

/// Submits a command within a request's timeout.
pub(super) async fn submit<C: Command>(
    context: &Context,
    timeout_ms: i32,
    command: C,
) -> Result<C::Outcome, Refusal> {
    context.cluster.submit_within(command, patience(timeout_ms)).await
}

pub(super) fn patience(timeout_ms: i32) -> Duration {
    match u64::try_from(timeout_ms) {
        Ok(ms @ 1..) => Duration::from_millis(ms),
        // The protocol once gave this the meaning "do not wait". Kafka now times it out unseen.
        _ => DEFAULT_TIMEOUT,
    }
}

/// Submits the parts that are not yet refused as one command, and gives every part its result.
pub(super) async fn submit_parts<K, P, T, C>(
    context: &Context,
    timeout_ms: i32,
    parts: Vec<(K, Result<P, Refusal>)>,
    command: impl FnOnce(Vec<P>) -> C,
) -> Vec<(K, Result<T, Refusal>)>
where
    T: Clone,
    C: Command<Outcome = Vec<Result<T, Refusal>>>,
{
    let mut accepted = Vec::new();
    let parts: Vec<_> =
        parts.into_iter().map(|(key, part)| (key, part.map(|part| accepted.push(part)))).collect();
    let count = accepted.len();
    // A caller without permission must not be able to keep the controller busy.
    let outcome = match count {
        0 => Ok(Vec::new()),
        _ => submit(context, timeout_ms, command(accepted)).await,
    };
    let mut results = outcome.unwrap_or_else(|refusal| vec![Err(refusal); count]).into_iter();
    let mut next_result = |()| results.next().expect("a command answers each of its parts");
    parts.into_iter().map(|(key, part)| (key, part.and_then(&mut next_result))).collect()
}

/// The error code and message of a part's reply.
pub(super) fn status<T>(result: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    match result {
        Ok(_) => (0, None),
        Err(refusal) => (refusal.error.code(), Some(refusal.message.clone())),
    }
}

pub(super) fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}
