//! FindCoordinator, and the way from any connection to a group's coordinator.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::Context;
use super::description::{is_reachable, text};
use crate::controller::{CreateTopics, Mode, NewTopic, Refusal};
use crate::coordinator::{Groups, Machine, OFFSETS_TOPIC, Reply, partition_of};
use crate::metadata::Image;
use crate::shard::{self, Answer, Asks, Purpose, View};
use crate::types::{CoreId, PartitionId, TopicId};

const FIRST_VERSION_WITH_MANY_KEYS: i16 = 4;
const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
/// If the topic takes longer, the client is told to ask again.
const CREATE_TIMEOUT: Duration = Duration::from_secs(5);
/// Every consumer asks again several times a second.
const WARNING_INTERVAL_MS: i64 = 60_000;

pub async fn find(
    context: &Context,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let ready = match request.key_type {
        GROUP => create_offsets_topic(context).await,
        // Clients do not retry this one, and it points at `transactional.id`.
        TRANSACTION => Err(Refusal::new(
            ResponseError::TransactionalIdAuthorizationFailed,
            "ringroad has no transactions.",
        )),
        _ => Err(Refusal::new(ResponseError::InvalidRequest, "Only groups have coordinators.")),
    };
    let image = context.image();
    let find = |key: StrBytes| {
        let found = ready.clone().and_then(|()| leader(context, &image, &key));
        found
            .unwrap_or_else(|refusal| {
                let nobody = Coordinator::default().with_node_id(BrokerId(-1)).with_port(-1);
                nobody
                    .with_error_code(refusal.error.code())
                    .with_error_message(Some(refusal.message))
            })
            .with_key(key)
    };
    if version >= FIRST_VERSION_WITH_MANY_KEYS {
        let coordinators = request.coordinator_keys.into_iter().map(find).collect();
        return FindCoordinatorResponse::default().with_coordinators(coordinators);
    }
    let found = find(request.key);
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

fn leader(context: &Context, image: &Image, group: &str) -> Result<Coordinator, Refusal> {
    let find = || {
        let topic = image.topic(OFFSETS_TOPIC)?;
        let partition = topic.partition(partition_of(group, topic.partitions.len()))?;
        let node = partition.leader.filter(|&node| is_reachable(context, image, node))?;
        Some((node, image.broker(node)?.endpoint(&context.listener)?))
    };
    let (node, endpoint) = find().ok_or_else(|| {
        let message = "The group's partition of __consumer_offsets has no leader.";
        Refusal::new(ResponseError::CoordinatorNotAvailable, message)
    })?;
    Ok(Coordinator::default()
        .with_error_message(None)
        .with_node_id(BrokerId(node.0))
        .with_host(text(&endpoint.host))
        .with_port(endpoint.port.into()))
}

/// Does nothing if it exists.
pub(super) async fn create_offsets_topic(context: &Context) -> Result<(), Refusal> {
    static WARNED_AT: AtomicI64 = AtomicI64::new(0);
    if context.image().topic(OFFSETS_TOPIC).is_some() {
        return Ok(());
    }
    let config = &context.config.groups;
    let settings = [
        ("cleanup.policy", "compact".to_owned()),
        ("compression.type", "producer".to_owned()),
        ("segment.bytes", config.topic_segment_bytes.to_string()),
    ];
    let is_alone = context.config.cluster.is_standalone();
    let topic = NewTopic {
        partition_count: Some(config.topic_partitions),
        replication_factor: Some(if is_alone { 1 } else { config.topic_replication_factor }),
        settings: settings.map(|(name, value)| (name.to_owned(), value)).into(),
        ..NewTopic::with_defaults(TopicId::random(), OFFSETS_TOPIC.parse().expect("it is valid"))
    };
    let command = CreateTopics { topics: vec![topic], mode: Mode::Apply };
    let results = context.cluster.submit_within(command, CREATE_TIMEOUT).await;
    match results.and_then(|results| results.into_iter().try_for_each(|it| it.map(drop))) {
        Err(refusal) if refusal.error != ResponseError::TopicAlreadyExists => {
            let message = format!(
                "Cannot create {OFFSETS_TOPIC} with the offsets.topic.* settings: {}",
                refusal.message
            );
            let now = shard::now().0;
            if now.abs_diff(WARNED_AT.load(Ordering::Relaxed)) >= WARNING_INTERVAL_MS as u64 {
                WARNED_AT.store(now, Ordering::Relaxed);
                tracing::warn!("{message} No group can work until then.");
            }
            Err(Refusal::new(ResponseError::CoordinatorNotAvailable, message))
        }
        _ => Ok(()),
    }
}

type Target = Answer<(CoreId, PartitionId)>;

pub(super) fn locate(view: &View, group: &str) -> Target {
    let route = view.by_name(OFFSETS_TOPIC)?;
    route.locate(partition_of(group, route.homes.len()))
}

/// Puts each question to its coordinator, which answers through the `Reply`, now or later.
pub(super) async fn ask_deferred<Q: Send + 'static, A: Send + 'static>(
    context: &Context,
    purpose: Purpose,
    questions: impl IntoIterator<Item = (Target, Q)>,
    act: impl Fn(&mut Groups, Q, Reply<A>) + Copy + Send + 'static,
) -> Vec<Answer<A>> {
    let mut asks = Asks::default();
    questions.into_iter().for_each(|(target, question)| asks.push(target, question));
    let answers = asks.send(&context.shard, move |replica, question, slot| {
        replica.coordinate(purpose, slot, |groups, reply| act(groups, question, reply));
    });
    let in_group_terms = |error| match error {
        ResponseError::CoordinatorLoadInProgress | ResponseError::CoordinatorNotAvailable => error,
        _ => ResponseError::NotCoordinator,
    };
    answers.await.into_iter().map(|answer| answer.map_err(in_group_terms)).collect()
}

/// The same, for questions that the coordinator can decide at once.
pub(super) async fn ask_each<Q: Send + 'static, A: Send + 'static>(
    context: &Context,
    purpose: Purpose,
    questions: impl IntoIterator<Item = (Target, Q)>,
    act: impl Fn(&mut Groups, Q) -> Answer<A> + Copy + Send + 'static,
) -> Vec<Answer<A>> {
    let answers = ask_deferred(context, purpose, questions, move |groups, question, reply| {
        let answer = act(groups, question);
        groups.output().reply(reply, answer);
    });
    answers.await.into_iter().map(Result::flatten).collect()
}

pub(super) async fn ask<Q: Send + 'static, A: Send + 'static>(
    context: &Context,
    purpose: Purpose,
    (group, question): (&str, Q),
    act: impl Fn(&mut Groups, Q) -> Answer<A> + Copy + Send + 'static,
) -> Answer<A> {
    let target = locate(&context.shard.view(), group);
    ask_each(context, purpose, [(target, question)], act).await.remove(0)
}

pub(super) fn code<T>(result: &Answer<T>) -> i16 {
    result.as_ref().map_or_else(|error| error.code(), |_| 0)
}
