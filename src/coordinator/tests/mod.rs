//! Scenarios on a virtual clock. tests/interop/replies compares single replies with Kafka's.

mod assignors;
mod census;
mod classic;
mod consumer;
mod offsets;
mod random;
mod records;

use std::cell::RefCell;
use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{self, *};
use kafka_protocol::protocol::Encodable;

use super::*;
use crate::metadata::{Partition, Record, Topic};
use crate::types::{NodeId, Timestamp, TopicName};
use crate::{config, record};

const GROUP: &str = "g";
const SESSION_MS: i32 = 10_000;
const REBALANCE_MS: i32 = 60_000;
const WALL_START_MS: i64 = 1_700_000_000_000;

/// A coordinator whose every record is committed at once.
struct World {
    config: NodeConfig,
    image: Image,
    groups: Groups,
    log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    elapsed_ms: u64,
    ids: u128,
}

/// An answer that may not have come yet.
struct Awaited<T>(Rc<RefCell<Option<T>>>);

impl<T: 'static> Awaited<T> {
    fn new() -> (Self, Reply<T>) {
        let place = Rc::new(RefCell::new(None));
        (Self(Rc::clone(&place)), Reply::new(move |answer| *place.borrow_mut() = Some(answer)))
    }

    fn waits(&self) -> bool {
        RefCell::borrow(&self.0).is_none()
    }

    #[track_caller]
    fn answer(&self) -> T {
        self.0.take().expect("it has been answered")
    }
}

fn now_at(elapsed_ms: u64) -> Now {
    Now { wall: Timestamp(WALL_START_MS + elapsed_ms as i64), tick: Tick(elapsed_ms) }
}

fn group_id() -> GroupId {
    GroupId(GROUP.into())
}

fn topic_name(name: &str) -> messages::TopicName {
    messages::TopicName(text(name))
}

fn partitions(count: usize) -> Vec<Partition> {
    vec![Partition::new(vec![NodeId(1)], vec![NodeId(1)], 1); count]
}

fn error_of(code: i16) -> Option<ResponseError> {
    ResponseError::try_from_code(code)
}

impl World {
    /// With a topic "t" of four partitions, and no delays unless `overrides` sets them.
    fn new(overrides: &[&str]) -> Self {
        let prompt =
            ["group.initial.rebalance.delay.ms=0", "group.consumer.assignment.interval.ms=0"];
        let overrides: Vec<_> = prompt.iter().chain(overrides).map(|it| it.to_string()).collect();
        let config = config::load(None, &overrides).unwrap().config;
        let groups = Groups::new(&config.groups, Arc::default(), now_at(0));
        let mut world =
            Self { config, image: Image::default(), groups, log: vec![], elapsed_ms: 0, ids: 0 };
        world.create_topic("t", 4);
        world
    }

    fn unique(&mut self) -> Uuid {
        self.ids += 1;
        Uuid::from_u128(self.ids.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835))
    }

    fn caller(&mut self, version: i16) -> Caller {
        let host = [127, 0, 0, 1].into();
        Caller { client_id: "client".into(), host, unique: self.unique(), version, subject: None }
    }

    fn act<T>(&mut self, act: impl FnOnce(&mut Groups) -> T) -> T {
        self.groups.set_time(now_at(self.elapsed_ms));
        let outcome = act(&mut self.groups);
        while self.groups.expire_one() {}
        let (batches, releases) = self.groups.output().take();
        for batch in batches.iter().flat_map(|bytes| record::batches(bytes)) {
            for record in batch.unwrap().records(&mut Vec::new(), usize::MAX).unwrap() {
                let record = record.unwrap();
                self.log.push((record.key.unwrap().to_vec(), record.value.map(<[u8]>::to_vec)));
            }
        }
        releases.into_iter().for_each(|release| release());
        outcome
    }

    fn pass(&mut self, ms: i32) {
        let end = self.elapsed_ms + ms as u64;
        while let Some(Tick(next)) = self.groups.next_deadline().filter(|it| it.0 <= end) {
            self.elapsed_ms = self.elapsed_ms.max(next);
            self.act(|_| ());
        }
        self.elapsed_ms = end;
    }

    /// As after a failover.
    fn reload(&mut self) {
        let image = Arc::new(self.image.clone());
        self.groups = Groups::new(&self.config.groups, image, now_at(self.elapsed_ms));
        for (key, value) in &self.log {
            self.groups.replay(key, value.as_deref()).unwrap();
        }
        self.act(Groups::loaded);
    }

    /// Of the first `count` records, keeps each key's last, unless that is a tombstone.
    fn compact(&mut self, count: usize) {
        let rest = self.log.split_off(count);
        let last: BTreeMap<_, _> = self.log.iter().map(|(key, _)| key.clone()).zip(0..).collect();
        let records = std::mem::take(&mut self.log).into_iter().zip(0..);
        let kept = records.filter(|((key, value), at)| last[key] == *at && value.is_some());
        self.log = kept.map(|(record, _)| record).chain(rest).collect();
    }

    fn change(&mut self, record: Record) {
        let old = self.image.clone();
        self.image.replay(&record).unwrap();
        let (new, changes) = (self.image.clone(), TopicChanges::between(&old, &self.image));
        self.act(|groups| groups.set_image(Arc::new(new), changes));
    }

    fn new_topic(&mut self, name: &str, count: usize) -> Record {
        let (id, name): (_, TopicName) = (TopicId(self.unique()), name.parse().unwrap());
        let settings = Default::default();
        Record::Topic(Arc::new(Topic { id, name, partitions: partitions(count), settings }))
    }

    fn create_topic(&mut self, name: &str, count: usize) {
        let record = self.new_topic(name, count);
        self.change(record);
    }

    fn topic_id(&self, name: &str) -> TopicId {
        self.image.topic(name).unwrap().id
    }

    fn delete_topic(&mut self, name: &str) {
        self.change(Record::TopicDeleted { topic: self.topic_id(name) });
    }

    fn add_partitions(&mut self, name: &str, count: usize) {
        let topic = self.topic_id(name);
        self.change(Record::PartitionsAdded { topic, partitions: partitions(count) });
    }

    /// `None` if there is no such group.
    fn state(&self) -> Option<String> {
        let listed = self.groups.list(&Listing::new(&ListGroupsRequest::default()));
        let own = listed.into_iter().find(|it| it.group_id == group_id());
        own.map(|it| format!("{} {}", it.group_type, it.group_state))
    }

    #[track_caller]
    fn check_state(&self, expected: &str) {
        assert_eq!(self.state().as_deref(), Some(expected));
    }

    fn commit_request(topic: &str, index: i32, offset: i64) -> OffsetCommitRequest {
        let partition = offset_commit_request::OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset);
        let topic = offset_commit_request::OffsetCommitRequestTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(vec![partition]);
        OffsetCommitRequest::default().with_group_id(group_id()).with_topics(vec![topic])
    }

    fn commit(&mut self, request: &OffsetCommitRequest) -> Result<(), ResponseError> {
        self.act(|groups| groups.commit(request, 9))[0]
    }

    fn offsets(&self) -> Vec<(String, i32, i64)> {
        let all = offset_fetch_request::OffsetFetchRequestGroup::default()
            .with_group_id(group_id())
            .with_topics(None);
        let topics = self.groups.fetch_offsets(&all, Stability::Any).unwrap();
        let flat = topics.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions.map(|it| (topic.name.to_string(), it.partition_index, it.committed_offset))
        });
        flat.collect()
    }
}

/// A member of the classic protocol.
#[derive(Clone)]
struct Old {
    request: JoinGroupRequest,
    version: i16,
    generation: i32,
}

fn subscription(topics: &[&str], owned: &[(&str, i32)]) -> Bytes {
    let owned = owned.iter().map(|&(topic, index)| {
        consumer_protocol_subscription::TopicPartition::default()
            .with_topic(topic_name(topic))
            .with_partitions(vec![index])
    });
    let subscription = ConsumerProtocolSubscription::default()
        .with_topics(topics.iter().map(|it| text(it)).collect())
        .with_owned_partitions(owned.collect());
    let mut bytes = Vec::new();
    bytes.put_i16(1);
    subscription.encode(&mut bytes, 1).unwrap();
    bytes.into()
}

impl Old {
    /// At a version that needs no id to join.
    fn new() -> Self {
        let protocol = join_group_request::JoinGroupRequestProtocol::default()
            .with_name("range".into())
            .with_metadata(subscription(&["t"], &[]));
        let request = JoinGroupRequest::default()
            .with_group_id(group_id())
            .with_session_timeout_ms(SESSION_MS)
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol]);
        Self { request, version: 3, generation: -1 }
    }

    fn of_instance(instance: &str) -> Self {
        let request = Self::new().request.with_group_instance_id(Some(text(instance)));
        Self { request, version: 9, generation: -1 }
    }

    fn join(&self, world: &mut World) -> Awaited<JoinGroupResponse> {
        let ((awaited, reply), caller) = (Awaited::new(), world.caller(self.version));
        world.act(|groups| groups.join(&self.request, &caller, reply));
        awaited
    }

    #[track_caller]
    fn accept(&mut self, awaited: Awaited<JoinGroupResponse>) -> JoinGroupResponse {
        let answer = awaited.answer();
        assert_eq!(error_of(answer.error_code), None);
        (self.request.member_id, self.generation) =
            (answer.member_id.clone(), answer.generation_id);
        answer
    }

    #[track_caller]
    fn join_at_once(&mut self, world: &mut World) -> JoinGroupResponse {
        self.accept(self.join(world))
    }

    fn sync(&self, world: &mut World, given: &[(&str, Bytes)]) -> Awaited<SyncGroupResponse> {
        let assignments = given.iter().map(|(id, assignment)| {
            sync_group_request::SyncGroupRequestAssignment::default()
                .with_member_id(text(id))
                .with_assignment(assignment.clone())
        });
        let request = SyncGroupRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.request.member_id.clone())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id(self.generation)
            .with_assignments(assignments.collect());
        let (awaited, reply) = Awaited::new();
        world.act(|groups| groups.sync(&request, reply));
        awaited
    }

    /// Makes a stable group of this member alone.
    fn settle(mut self, world: &mut World, assignment: impl Into<Bytes>) -> Self {
        self.join_at_once(world);
        assert_eq!(self.sync(world, &[(self.id(), assignment.into())]).answer().error_code, 0);
        self
    }

    fn id(&self) -> &str {
        &self.request.member_id
    }

    fn heartbeat(&self, world: &mut World) -> Result<(), ResponseError> {
        let request = HeartbeatRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.request.member_id.clone())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id(self.generation);
        world.act(|groups| groups.heartbeat(&request))
    }

    fn commit(&self, world: &mut World, topic: &str, offset: i64) -> Result<(), ResponseError> {
        let request = World::commit_request(topic, 0, offset)
            .with_member_id(self.request.member_id.clone())
            .with_generation_id_or_member_epoch(self.generation);
        world.commit(&request)
    }

    fn leave(&self, world: &mut World) -> Result<(), ResponseError> {
        let who = leave_group_request::MemberIdentity::default().with_member_id(text(self.id()));
        world.act(|groups| groups.leave(GROUP, &[who]))?[0]
    }
}

/// A member of the consumer protocol, which does at once what it is told.
#[derive(Clone)]
struct Modern {
    request: ConsumerGroupHeartbeatRequest,
    owned: Partitions,
}

impl Modern {
    fn new(id: &str) -> Self {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group_id())
            .with_member_id(text(id))
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_subscribed_topic_names(Some(vec![topic_name("t")]));
        Self { request, owned: Partitions::new() }
    }

    /// The answer is lost on its way.
    fn send(&self, world: &mut World) -> ConsumerGroupHeartbeatResponse {
        let owned = by_topic(&self.owned).map(|(topic, indexes)| {
            consumer_group_heartbeat_request::TopicPartitions::default()
                .with_topic_id(topic.0)
                .with_partitions(indexes)
        });
        let request = self.request.clone().with_topic_partitions(Some(owned.collect()));
        let caller = world.caller(1);
        world.act(|groups| groups.consumer_heartbeat(&request, &caller))
    }

    /// Gives the number of partitions that it then holds.
    fn beat(&mut self, world: &mut World) -> Result<usize, ResponseError> {
        let answer = self.send(world);
        self.request.member_epoch = answer.member_epoch;
        let topics = answer.assignment.into_iter().flat_map(|it| it.topic_partitions);
        let owned = topics.flat_map(|it| {
            let topic = TopicId(it.topic_id);
            it.partitions.into_iter().map(move |index| PartitionId { topic, index })
        });
        self.owned = owned.collect();
        error_of(answer.error_code).map_or(Ok(self.owned.len()), Err)
    }

    fn leave(&mut self, world: &mut World, epoch: i32) {
        self.owned.clear();
        self.request.member_epoch = epoch;
        self.send(world);
        self.request.member_epoch = 0;
    }
}

#[test]
fn a_groups_partition_is_the_one_that_java_chooses() {
    // The last has the hash -2^31, whose absolute value Kafka takes to be zero.
    let cases = [("", 0), ("test-group", 12), ("g\u{1F600}", 32), ("polygenelubricants", 0)];
    for (group, partition) in cases {
        assert_eq!(partition_of(group, 50), partition, "{group}");
    }
}
