//! FindCoordinator, and the way from any connection to a coordinator.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::Context;
use super::description::{is_reachable, text};
use crate::controller::{CreateTopics, Mode, NewTopic, Refusal};
use crate::coordinator::{
    Groups, Machine, OFFSETS_TOPIC, Reply, TRANSACTIONS_TOPIC, partition_for,
};
use crate::metadata::Image;
use crate::shard::{self, Answer, Asks, Purpose, View, in_coordinator_terms};
use crate::types::{CoreId, PartitionId, TopicId};

pub(super) const FIRST_VERSION_WITH_MANY_KEYS: i16 = 4;
pub(super) const GROUP: i8 = 0;
pub(super) const TRANSACTION: i8 = 1;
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
        GROUP => create_offsets_topic(context).await.map(|()| OFFSETS_TOPIC),
        TRANSACTION => create_transactions_topic(context).await.map(|()| TRANSACTIONS_TOPIC),
        _ => Err(Refusal::new(
            ResponseError::InvalidRequest,
            "Only groups and transactions have coordinators.",
        )),
    };
    let image = context.image();
    let find = |key: StrBytes| {
        let found = ready.clone().and_then(|topic| leader(context, &image, topic, &key));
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

fn leader(context: &Context, image: &Image, name: &str, key: &str) -> Result<Coordinator, Refusal> {
    let find = || {
        let partition = partition_for(image, name, key)?;
        let node = partition.leader.filter(|&node| is_reachable(context, image, node))?;
        Some((node, image.broker(node)?.endpoint(&context.listener)?))
    };
    let (node, endpoint) = find().ok_or_else(|| {
        let message = format!("The key's partition of {name} has no leader.");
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
    if context.image().topic(OFFSETS_TOPIC).is_some() {
        return Ok(());
    }
    let config = &context.config.groups;
    let settings = [
        ("cleanup.policy", "compact".to_owned()),
        ("compression.type", "producer".to_owned()),
        ("segment.bytes", config.topic_segment_bytes.to_string()),
    ];
    let shape = (config.topic_partitions, config.topic_replication_factor);
    create(context, OFFSETS_TOPIC, shape, &settings, ("offsets.topic", "group")).await
}

async fn create_transactions_topic(context: &Context) -> Result<(), Refusal> {
    if context.image().topic(TRANSACTIONS_TOPIC).is_some() {
        return Ok(());
    }
    let config = &context.config.transactions;
    let min_isr = if context.config.cluster.is_standalone() { 1 } else { config.topic_min_isr };
    let settings = [
        ("cleanup.policy", "compact".to_owned()),
        ("compression.type", "uncompressed".to_owned()),
        ("min.insync.replicas", min_isr.to_string()),
        ("segment.bytes", config.topic_segment_bytes.to_string()),
        ("unclean.leader.election.enable", "false".to_owned()),
    ];
    let shape = (config.topic_partitions, config.topic_replication_factor);
    let words = ("transaction.state.log", "transaction");
    create(context, TRANSACTIONS_TOPIC, shape, &settings, words).await
}

/// `prefix` begins the names of the node's settings for the topic, and `user` is what needs it.
async fn create(
    context: &Context,
    name: &str,
    (partitions, replication_factor): (i32, i16),
    settings: &[(&str, String)],
    (prefix, user): (&str, &str),
) -> Result<(), Refusal> {
    static WARNED_AT: AtomicI64 = AtomicI64::new(0);
    let is_alone = context.config.cluster.is_standalone();
    let topic = NewTopic {
        partition_count: Some(partitions),
        replication_factor: Some(if is_alone { 1 } else { replication_factor }),
        settings: settings.iter().map(|(name, value)| (name.to_string(), value.clone())).collect(),
        ..NewTopic::with_defaults(TopicId::random(), name.parse().expect("it is valid"))
    };
    let command = CreateTopics { topics: vec![topic], mode: Mode::Apply };
    let results = context.cluster.submit_within(command, CREATE_TIMEOUT).await;
    match results.and_then(|results| results.into_iter().try_for_each(|it| it.map(drop))) {
        Err(refusal) if refusal.error != ResponseError::TopicAlreadyExists => {
            let message =
                format!("Cannot create {name} with the {prefix}.* settings: {}", refusal.message);
            let now = shard::now().0;
            if now.abs_diff(WARNED_AT.load(Ordering::Relaxed)) >= WARNING_INTERVAL_MS as u64 {
                WARNED_AT.store(now, Ordering::Relaxed);
                tracing::warn!("{message} No {user} can work until then.");
            }
            Err(Refusal::new(ResponseError::CoordinatorNotAvailable, message))
        }
        _ => Ok(()),
    }
}

type Target = Answer<(CoreId, PartitionId)>;

pub(super) fn locate(view: &View, group: &str) -> Target {
    view.coordinator_of(OFFSETS_TOPIC, group)
}

/// Puts each question to its coordinator, which answers through the `Reply`, now or later.
pub(super) async fn ask_deferred<M: Machine, Q: Send + 'static, A: Send + 'static>(
    context: &Context,
    purpose: Purpose,
    questions: impl IntoIterator<Item = (Target, Q)>,
    act: impl Fn(&mut M, Q, Reply<A>) + Copy + Send + 'static,
) -> Vec<Answer<A>> {
    let mut asks = Asks::default();
    questions.into_iter().for_each(|(target, question)| asks.push(target, question));
    let answers = asks.send(&context.shard, move |replica, question, slot| {
        replica.coordinate(purpose, slot, |machine, reply| act(machine, question, reply));
    });
    answers.await.into_iter().map(|answer| answer.map_err(in_coordinator_terms)).collect()
}

/// The same, for questions that the coordinator can decide at once.
pub(super) async fn ask_each<M: Machine, Q: Send + 'static, A: Send + 'static>(
    context: &Context,
    purpose: Purpose,
    questions: impl IntoIterator<Item = (Target, Q)>,
    act: impl Fn(&mut M, Q) -> Answer<A> + Copy + Send + 'static,
) -> Vec<Answer<A>> {
    let answers = ask_deferred(context, purpose, questions, move |machine, question, reply| {
        let answer = act(machine, question);
        machine.output().reply(reply, answer);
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
