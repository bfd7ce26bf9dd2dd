//! Creating, growing and deleting topics, at every version, and across crashes.

use std::fs;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::*;
use uuid::Uuid;

use crate::harness::*;

fn topic(topic: &str, partitions: i32) -> CreatableTopic {
    let topic = CreatableTopic::default().with_name(name(topic));
    topic.with_num_partitions(partitions).with_replication_factor(-1)
}

fn with_setting(topic: CreatableTopic, key: &str, value: Option<&str>) -> CreatableTopic {
    let setting = CreatableTopicConfig::default().with_name(text(key)).with_value(value.map(text));
    topic.with_configs(vec![setting])
}

fn create(topics: Vec<CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_topics(topics)
}

fn grow(topics: &[(&str, i32)]) -> CreatePartitionsRequest {
    let topics = topics.iter().map(|&(topic, count)| {
        let topic = CreatePartitionsTopic::default().with_name(name(topic));
        topic.with_count(count).with_assignments(None)
    });
    CreatePartitionsRequest::default().with_topics(topics.collect())
}

fn delete(version: i16, topics: &[&str]) -> DeleteTopicsRequest {
    let names = topics.iter().map(|topic| name(topic));
    let state = |name| DeleteTopicState::default().with_name(Some(name));
    match version {
        ..6 => DeleteTopicsRequest::default().with_topic_names(names.collect()),
        6.. => DeleteTopicsRequest::default().with_topics(names.map(state).collect()),
    }
}

fn all_topics(client: &mut Client) -> Vec<MetadataResponseTopic> {
    client.call(12, &MetadataRequest::default().with_topics(None)).topics
}

fn error(code: i16) -> Option<ResponseError> {
    ResponseError::try_from_code(code)
}

#[test]
fn a_topic_takes_records_as_soon_as_any_version_has_created_it() {
    let node = Node::start(&["num.partitions=3"]);
    let (mut admin, mut producer) = (node.client(), node.client());
    for version in 2..=7 {
        let label = format!("v{version}");
        let new = with_setting(topic(&label, -1), "retention.ms", Some("86400000"));
        let reply = admin.call(version, &create(vec![new])).topics.remove(0);
        assert_eq!((reply.error_code, reply.error_message), (0, None));
        for partition in 0..3 {
            assert_eq!(producer.produce(&label, partition, batch(&["first"])), 0);
        }
        if version >= 5 {
            assert_eq!((reply.num_partitions, reply.replication_factor), (3, 1));
            let settings = reply.configs.unwrap();
            let setting = |key| {
                let found = settings.iter().find(|setting| setting.name.as_str() == key).unwrap();
                (found.value.as_deref().unwrap(), found.config_source)
            };
            assert_eq!(setting("retention.ms"), ("86400000", 1));
            assert_eq!(setting("cleanup.policy"), ("delete", 5));
        }
        if version == 7 {
            assert_eq!(reply.topic_id, all_topics(&mut admin).pop().unwrap().topic_id);
        }
    }
}

#[test]
fn bad_topics_are_refused_alone_and_touch_no_path() {
    let node = Node::start(&[]);
    let mut client = node.client();
    client.create_topic("taken.name", 1, &[]);
    let folders = || fs::read_dir(node.data()).unwrap().count();
    let before = folders();
    let on_broker = |label, id| {
        let replicas = CreatableReplicaAssignment::default().with_broker_ids(vec![BrokerId(id)]);
        topic(label, -1).with_assignments(vec![replicas])
    };
    let longest_string = "\u{1}".repeat(32_767);
    let bad_names = ["", ".", "..", "../out", "a b", "a\0", "é", &"x".repeat(250), &longest_string];
    let mut cases = Vec::from(bad_names.map(|bad| (topic(bad, 1), Some(InvalidTopicException))));
    cases.extend([
        (topic("taken.name", 1), Some(TopicAlreadyExists)),
        (topic("taken_name", 1), Some(InvalidTopicException)),
        (topic("none", 0), Some(InvalidPartitions)),
        (topic("copies", 1).with_replication_factor(2), Some(InvalidReplicationFactor)),
        (on_broker("elsewhere", 9), Some(InvalidReplicaAssignment)),
        (with_setting(topic("null", 1), "retention.ms", None), Some(InvalidConfig)),
        (with_setting(topic("key", 1), &longest_string, None), Some(InvalidConfig)),
        (with_setting(topic("value", 1), "flush.ms", Some(&longest_string)), Some(InvalidConfig)),
        (on_broker("here", 1), None),
        (topic(&"x".repeat(249), 1), None),
    ]);
    let (topics, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    for (version, validate_only) in [(7, true), (2, false)] {
        assert_eq!(folders(), before);
        let request = create(topics.clone()).with_validate_only(validate_only);
        let replies = client.call(version, &request).topics;
        assert!(replies.iter().map(|reply| &reply.name).eq(topics.iter().map(|it| &it.name)));
        assert_eq!(Vec::from_iter(replies.iter().map(|it| error(it.error_code))), expected);
    }
    assert_eq!(folders(), before + 2);
    assert!(!node.scratch().join("out-0").exists());
    assert_eq!(client.produce(&"x".repeat(249), 0, batch(&["fits"])), 0);
    assert_eq!(client.call(6, &delete(6, &[&"x".repeat(249)])).responses[0].error_code, 0);
    wait_until("the longest name's folder is gone", || folders() == before + 1);
}

#[test]
fn a_repeated_name_is_refused_once_and_changes_nothing() {
    let node = Node::start(&[]);
    let mut client = node.client();
    client.create_topic("old", 1, &[]);
    let before = all_topics(&mut client);
    let refused = [InvalidRequest.code()];
    let created = client.call(7, &create(vec![topic("new", 1); 20_000])).topics;
    assert!(created.iter().map(|reply| reply.error_code).eq(refused));
    let grown = client.call(3, &grow(&[("old", 2); 20_000])).results;
    assert!(grown.iter().map(|reply| reply.error_code).eq(refused));
    let deleted = client.call(5, &delete(5, &["old"; 20_000])).responses;
    assert!(deleted.iter().map(|reply| reply.error_code).eq(refused));
    assert_eq!(all_topics(&mut client), before);
}

#[test]
fn new_partitions_take_records_as_soon_as_any_version_has_added_them() {
    let node = Node::start(&["ringroad.partitions.max=6"]);
    let mut client = node.client();
    client.create_topic("t", 1, &[]);
    client.produce("t", 0, batch(&["old"]));
    for version in 0..=3 {
        let count = i32::from(version) + 2;
        let mut errors = |request| {
            let results = client.call::<CreatePartitionsRequest>(version, &request).results;
            Vec::from_iter(results.iter().map(|result| error(result.error_code)))
        };
        assert_eq!(errors(grow(&[("t", count)]).with_validate_only(true)), [None]);
        assert_eq!(errors(grow(&[("no", 9), ("t", count)])), [Some(UnknownTopicOrPartition), None]);
        assert_eq!(errors(grow(&[("t", count)])), [Some(InvalidPartitions)]);
        assert_eq!(errors(grow(&[("t", 7)])), [Some(PolicyViolation)]);
        assert_eq!(client.produce("t", count - 1, batch(&["new"])), 0);
    }
    assert_eq!(client.read_all("t", 0), [b"old"]);
}

#[test]
fn a_topic_deleted_at_any_version_comes_back_empty_under_a_new_id() {
    let mut node = Node::start(&[]);
    let mut client = node.client();
    let mut id = client.create_topic("t", 2, &[("retention.ms", "-1")]);
    for version in 1..=6 {
        client.produce("t", 1, batch(&["doomed"]));
        let replies = client.call(version, &delete(version, &["t", "absent"])).responses;
        let errors = Vec::from_iter(replies.iter().map(|reply| error(reply.error_code)));
        assert_eq!(errors, [None, Some(UnknownTopicOrPartition)]);
        let late = client.try_produce("t", 1, batch(&["late"]));
        assert_eq!(error(late.error_code), Some(UnknownTopicOrPartition));

        let old_id = std::mem::replace(&mut id, client.create_topic("t", 2, &[]));
        assert_ne!(id, old_id);
        assert!(client.read_all("t", 1).is_empty());
    }
    client.produce("t", 1, batch(&["kept"]));
    node.kill_and_restart();
    assert_eq!(node.client().read_all("t", 1), [b"kept"]);
}

#[test]
fn a_topic_is_deleted_by_its_id() {
    let node = Node::start(&[]);
    let mut client = node.client();
    let id = client.create_topic("t", 1, &[]);
    let mut delete = |topic: Option<&str>, id| {
        let state = DeleteTopicState::default().with_name(topic.map(name)).with_topic_id(id);
        let request = DeleteTopicsRequest::default().with_topics(vec![state]);
        let reply = client.call(6, &request).responses.remove(0);
        (error(reply.error_code), reply.name, reply.topic_id)
    };
    assert_eq!(delete(None, Uuid::nil()), (Some(InvalidRequest), None, Uuid::nil()));
    assert_eq!(delete(Some("t"), id), (Some(InvalidRequest), Some(name("t")), id));
    assert_eq!(delete(None, id), (None, Some(name("t")), id));
    assert_eq!(delete(None, id), (Some(UnknownTopicId), None, id));
    wait_until("its folder is gone", || !node.data().join("t-0").exists());
}

#[test]
fn deletion_can_be_turned_off() {
    let node = Node::start(&["delete.topic.enable=false"]);
    let mut client = node.client();
    client.create_topic("t", 1, &[]);
    for (version, expected) in [(2, InvalidRequest), (3, TopicDeletionDisabled)] {
        let reply = client.call(version, &delete(version, &["t"])).responses.remove(0);
        assert_eq!(error(reply.error_code), Some(expected));
    }
    assert_eq!(all_topics(&mut client).len(), 1);
}

#[test]
fn acknowledged_changes_survive_kill_9_and_leader_epochs_rise() {
    let mut node = Node::start(&[]);
    let mut client = node.client();
    client.create_topic("small", 1, &[("max.message.bytes", "100")]);
    // Enough changes for a snapshot, with more in the log after it.
    for number in 0..150 {
        client.create_topic(&format!("t{number}"), 1, &[]);
    }
    assert_eq!(client.call(3, &grow(&[("t0", 4)])).results[0].error_code, 0);
    assert_eq!(client.call(6, &delete(6, &["t1"])).responses[0].error_code, 0);
    let mut expected = all_topics(&mut client);
    assert_eq!(expected.len(), 150);
    for _ in 0..2 {
        node.kill_and_restart();
        for partition in expected.iter_mut().flat_map(|topic| &mut topic.partitions) {
            partition.leader_epoch += 1;
        }
        assert_eq!(all_topics(&mut node.client()), expected);
    }
    let large = node.client().try_produce("small", 0, batch(&[[0; 100]]));
    assert_eq!(error(large.error_code), Some(MessageTooLarge));
}

#[test]
fn a_kill_9_amid_changes_loses_none_that_was_acknowledged() {
    let mut node = Node::start(&[]);
    for round in 0..8 {
        let mut client = node.client();
        let label = |number: usize| format!("round{round}-{number}");
        let sent = (0..20).map(|number| client.send(7, &create(vec![topic(&label(number), 2)])));
        let acknowledged: Vec<_> = Vec::from_iter(sent)[..=round]
            .iter()
            .map(|&id| client.receive::<CreateTopicsRequest>(7, id).topics[0].topic_id)
            .collect();
        node.kill_and_restart();

        let mut client = node.client();
        let topics = all_topics(&mut client);
        assert!(acknowledged.iter().all(|&id| topics.iter().any(|topic| topic.topic_id == id)));
        // Those that were in flight are whole, or absent.
        for topic in topics {
            client.produce(&topic.name.unwrap(), 1, batch(&["usable"]));
        }
    }
}
