//! Metadata: the brokers, and where each partition is led. It may create the topics asked for.

use std::collections::HashSet;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use uuid::Uuid;

use super::Context;
use super::coordinator::create_offsets_topic;
use super::description::{
    CLUSTER_OPERATIONS, TOPIC_OPERATIONS, broker_ids, controller_id, is_reachable, leader_id,
    listening_brokers, missing, offline_replicas, text, topic_name,
};
use super::guard::Access;
use crate::controller::{CreateTopics, Mode, NewTopic, PARTITIONS_PER_COMMAND_MAX};
use crate::coordinator::OFFSETS_TOPIC;
use crate::metadata::{Image, Operation, Partition, ResourceType, Topic};
use crate::types::{self, NodeId, TopicId};

/// Earlier versions have the field for an id, and may not use it.
const FIRST_VERSION_WITH_IDS: i16 = 12;
const FIRST_VERSION_WITH_LISTENER_ERROR: i16 = 6;
/// A topic that takes longer is reported as unknown, and clients ask again.
const AUTO_CREATE_TIMEOUT: Duration = Duration::from_secs(1);

enum Asked {
    All,
    Names(Vec<TopicName>),
    Ids(Vec<Uuid>),
}

pub async fn handle(context: &Context, request: MetadataRequest, version: i16) -> MetadataResponse {
    let is_by_id = |topic: &MetadataRequestTopic| topic.name.is_none() || !topic.topic_id.is_nil();
    let mut asked = match request.topics {
        None => Asked::All,
        // Version 0 has no null.
        Some(topics) if version == 0 && topics.is_empty() => Asked::All,
        Some(topics) if version < FIRST_VERSION_WITH_IDS && topics.iter().any(is_by_id) => {
            return refuse(topics);
        }
        Some(topics) => distinct(topics),
    };
    let access = Access::of::<MetadataRequest>(context);
    let creates = request.allow_auto_topic_creation && context.config.auto_create_topics;
    let mut denied = Vec::new();
    if let Asked::Names(names) = &mut asked {
        denied.extend(access.iter().flat_map(|access| withhold(access, names, creates)));
        if creates {
            auto_create(context, names).await;
        }
    }

    let image = context.image();
    let mut response = MetadataResponse::default()
        .with_brokers(brokers(context, &image))
        .with_cluster_id(Some(text(context.cluster_id)))
        .with_controller_id(controller_id(context, &image))
        .with_topics(topics(context, &image, access.as_ref(), asked, version));
    // Decoding leaves these flags unset in the versions whose replies lack the fields.
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations =
            access.as_ref().map_or(CLUSTER_OPERATIONS, Access::cluster_operations);
    }
    if request.include_topic_authorized_operations {
        for topic in &mut response.topics {
            let Some(name) = &topic.name else { continue };
            let held = access.as_ref().map(|it| it.operations(ResourceType::Topic, name));
            topic.topic_authorized_operations = held.unwrap_or(TOPIC_OPERATIONS);
        }
    }
    response.topics.extend(denied);
    response
}

/// Takes out and answers the names that the caller may not describe, or would create and may not.
fn withhold(
    access: &Access,
    names: &mut Vec<TopicName>,
    creates: bool,
) -> Vec<MetadataResponseTopic> {
    let may = |operation, name: &str| access.may(operation, ResourceType::Topic, name);
    let hidden: Vec<_> = names.extract_if(.., |name| !may(Operation::Describe, name)).collect();
    let is_checked = creates && !access.has_on_cluster(Operation::Create);
    let uncreated = names.extract_if(.., |name| {
        is_checked && access.image.topic(name).is_none() && !may(Operation::Create, name)
    });
    let uncreated =
        uncreated.map(|name| denied().with_is_internal(missing(&name).1).with_name(Some(name)));
    uncreated.chain(hidden.into_iter().map(|name| denied().with_name(Some(name)))).collect()
}

fn denied() -> MetadataResponseTopic {
    MetadataResponseTopic::default().with_error_code(ResponseError::TopicAuthorizationFailed.code())
}

/// As in Kafka, one id makes the whole request one by id.
fn distinct(topics: Vec<MetadataRequestTopic>) -> Asked {
    let mut seen = HashSet::new();
    let ids = topics.iter().map(|topic| topic.topic_id);
    let ids: Vec<_> = ids.filter(|id| !id.is_nil() && seen.insert(*id)).collect();
    if !ids.is_empty() {
        return Asked::Ids(ids);
    }
    let mut seen = HashSet::new();
    let names = topics.into_iter().map(|topic| topic.name.unwrap_or_default());
    Asked::Names(names.filter(|name| seen.insert(name.clone())).collect())
}

fn refuse(topics: Vec<MetadataRequestTopic>) -> MetadataResponse {
    let refused = topics.into_iter().map(|topic| {
        MetadataResponseTopic::default()
            .with_error_code(ResponseError::InvalidRequest.code())
            .with_name(Some(topic.name.unwrap_or_default()))
            .with_topic_id(topic.topic_id)
    });
    MetadataResponse::default().with_topics(refused.collect())
}

/// Kafka answers "unknown" and creates the topics meanwhile. Waiting a few milliseconds for them
/// instead spares the client its retry delay.
async fn auto_create(context: &Context, names: &[TopicName]) {
    if names.iter().any(|name| name.as_str() == OFFSETS_TOPIC) {
        // It logs a failure, and the reply has no place for the reason.
        let _ = create_offsets_topic(context).await;
    }
    let image = context.image();
    let partitions_each = context.config.num_partitions.unsigned_abs() as usize;
    let topics: Vec<_> = names
        .iter()
        .filter(|name| image.topic(name).is_none())
        .filter_map(|name| name.parse::<types::TopicName>().ok())
        // Their coordinators make these, with settings of their own.
        .filter(|name| !name.is_internal())
        // The rest are made when the client asks again.
        .take((PARTITIONS_PER_COMMAND_MAX / partitions_each).max(1))
        .map(|name| NewTopic::with_defaults(TopicId::random(), name))
        .collect();
    if topics.is_empty() {
        return;
    }
    let command = CreateTopics { topics, mode: Mode::Apply };
    let refusal = match context.cluster.submit_within(command, AUTO_CREATE_TIMEOUT).await {
        Ok(results) => results
            .into_iter()
            .filter_map(Result::err)
            .find(|refusal| refusal.error != ResponseError::TopicAlreadyExists),
        Err(refusal) => Some(refusal),
    };
    // The reply has no place for the reason.
    if let Some(refusal) = refusal {
        tracing::warn!("cannot create a topic that a client asked about: {refusal}");
    }
}

/// Told of no broker, librdkafka forgets all that it knows, and 2.13 is reported never to come back.
/// So while all are fenced, as after a restart of the whole cluster, all are listed.
fn brokers(context: &Context, image: &Image) -> Vec<MetadataResponseBroker> {
    let all = || listening_brokers(context, image);
    let lists_all = all().all(|(broker, _)| broker.is_fenced());
    let described =
        all().filter(|(broker, _)| lists_all || !broker.is_fenced()).map(|(broker, endpoint)| {
            MetadataResponseBroker::default()
                .with_node_id(BrokerId(broker.id.0))
                .with_host(text(&endpoint.host))
                .with_port(endpoint.port.into())
                .with_rack(broker.rack.as_ref().map(text))
        });
    described.collect()
}

fn topics(
    context: &Context,
    image: &Image,
    access: Option<&Access>,
    asked: Asked,
    version: i16,
) -> Vec<MetadataResponseTopic> {
    let describe = |topic: &Topic| describe(context, image, topic, version);
    let by_name = |name: TopicName| match image.topic(&name) {
        Some(topic) => describe(topic),
        None => {
            let (error_code, is_internal) = missing(&name);
            MetadataResponseTopic::default()
                .with_error_code(error_code)
                .with_name(Some(name))
                .with_is_internal(is_internal)
        }
    };
    let is_shown = |topic: &Topic, check: fn(&Access, Operation, ResourceType, &str) -> bool| {
        access.is_none_or(|it| {
            check(it, Operation::Describe, ResourceType::Topic, topic.name.as_str())
        })
    };
    let by_id = |id| match image.topic_by_id(TopicId(id)) {
        Some(topic) if is_shown(topic, Access::may) => describe(topic),
        Some(_) => denied().with_name(None).with_topic_id(id),
        None => MetadataResponseTopic::default()
            .with_error_code(ResponseError::UnknownTopicId.code())
            .with_name(None)
            .with_topic_id(id),
    };
    match asked {
        Asked::All => {
            image.topics().filter(|it| is_shown(it, Access::has)).map(|it| describe(it)).collect()
        }
        Asked::Names(names) => names.into_iter().map(by_name).collect(),
        Asked::Ids(ids) => ids.into_iter().map(by_id).collect(),
    }
}

fn describe(
    context: &Context,
    image: &Image,
    topic: &Topic,
    version: i16,
) -> MetadataResponseTopic {
    let partitions = topic.partitions.iter().zip(0..).map(|(partition, index)| {
        describe_partition(context, image, partition, version).with_partition_index(index)
    });
    MetadataResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.name.is_internal())
        .with_partitions(partitions.collect())
}

fn describe_partition(
    context: &Context,
    image: &Image,
    partition: &Partition,
    version: i16,
) -> MetadataResponsePartition {
    // Clients of version 0 look every replica up among the brokers, so it lists only those there.
    let is_listed = |node: &&NodeId| version > 0 || is_reachable(context, image, **node);
    let replicas = broker_ids(partition.replicas.iter().filter(is_listed));
    let leader = leader_id(context, image, partition);
    let error_code = match (partition.leader, leader.0) {
        (Some(_), -1) if version >= FIRST_VERSION_WITH_LISTENER_ERROR => {
            ResponseError::ListenerNotFound.code()
        }
        (_, -1) => ResponseError::LeaderNotAvailable.code(),
        _ if replicas.len() < partition.replicas.len() => ResponseError::ReplicaNotAvailable.code(),
        _ => 0,
    };
    MetadataResponsePartition::default()
        .with_error_code(error_code)
        .with_leader_id(leader)
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(replicas)
        .with_isr_nodes(broker_ids(partition.isr.iter().filter(is_listed)))
        .with_offline_replicas(offline_replicas(context, image, partition))
}
