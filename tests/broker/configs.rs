//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::{
    AlterConfigsRequest, ApiVersionsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest, alter_configs_request as legacy,
    incremental_alter_configs_request as incremental,
};
use kafka_protocol::protocol::Message;

use crate::harness::{Client, Node, batch, text, wait_until};

/// A resource's type and name.
pub type Resource<'a> = (i8, &'a str);
/// An operation, a key and a value.
type Edit<'a> = (i8, &'a str, Option<&'a str>);

const TOPIC: Resource = (2, "t");
const BROKER: Resource = (4, "1");
pub const CLUSTER: Resource = (4, "");
const LOGGERS: Resource = (8, "1");

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

const FROM_TOPIC: i8 = 1;
const FROM_BROKER: i8 = 2;
const FROM_CLUSTER: i8 = 3;
const FROM_FILE: i8 = 4;
const FROM_DEFAULT: i8 = 5;
const FROM_LOGGER: i8 = 6;

fn node_with_topic(settings: &[&str]) -> (Node, Client) {
    let node = Node::start(settings);
    let mut client = node.client();
    client.create_topic("t", 1, &[]);
    (node, client)
}

fn describe_request(resources: &[Resource], keys: Option<&[&str]>) -> DescribeConfigsRequest {
    let resource = |&(kind, name): &Resource| {
        DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configuration_keys(keys.map(|keys| keys.iter().map(|key| text(key)).collect()))
    };
    DescribeConfigsRequest::default().with_resources(resources.iter().map(resource).collect())
}

fn edit_request(resources: &[(Resource, &[Edit])]) -> IncrementalAlterConfigsRequest {
    let config = |&(operation, key, value): &Edit| {
        let config = incremental::AlterableConfig::default().with_config_operation(operation);
        config.with_name(text(key)).with_value(value.map(text))
    };
    let resource = |&((kind, name), edits): &(Resource, &[Edit])| {
        incremental::AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configs(edits.iter().map(config).collect())
    };
    let resources = resources.iter().map(resource).collect();
    IncrementalAlterConfigsRequest::default().with_resources(resources)
}

fn replace_request((kind, name): Resource, values: &[(&str, Option<&str>)]) -> AlterConfigsRequest {
    let config = |&(key, value): &(&str, Option<&str>)| {
        legacy::AlterableConfig::default().with_name(text(key)).with_value(value.map(text))
    };
    let resource = legacy::AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(values.iter().map(config).collect());
    AlterConfigsRequest::default().with_resources(vec![resource])
}

fn errors_of(client: &mut Client, edits: &[(Resource, &[Edit])]) -> Vec<Option<ResponseError>> {
    let responses = client.call(1, &edit_request(edits)).responses;
    responses.iter().map(|one| ResponseError::try_from_code(one.error_code)).collect()
}

#[track_caller]
pub fn set(client: &mut Client, resource: Resource, key: &str, value: &str) {
    assert_eq!(errors_of(client, &[(resource, &[(SET, key, Some(value))])]), [None]);
}

#[track_caller]
pub fn unset(client: &mut Client, resource: Resource, key: &str) {
    assert_eq!(errors_of(client, &[(resource, &[(DELETE, key, None)])]), [None]);
}

#[track_caller]
fn check(client: &mut Client, resource: Resource, key: &str, expected: (&str, i8)) {
    let reply = client.call(4, &describe_request(&[resource], Some(&[key])));
    let [entry] = &reply.results[0].configs[..] else { panic!("{reply:?}") };
    assert_eq!((entry.value.as_deref().unwrap(), entry.config_source), expected);
}

#[test]
fn every_version_describes() {
    let (_node, mut client) = node_with_topic(&["message.max.bytes=5000"]);
    set(&mut client, TOPIC, "max.message.bytes", "6000");
    for version in DescribeConfigsRequest::VERSIONS.min..=DescribeConfigsRequest::VERSIONS.max {
        let request = describe_request(&[TOPIC], Some(&["max.message.bytes", "no.such.key"]))
            .with_include_synonyms(true)
            .with_include_documentation(version >= 3);
        let reply = client.call(version, &request);
        let [entry] = &reply.results[0].configs[..] else { panic!("{reply:?}") };
        let synonyms = entry.synonyms.iter().map(|s| (&*s.name, s.value.as_deref(), s.source));
        let expected = [
            ("max.message.bytes", Some("6000"), FROM_TOPIC),
            ("message.max.bytes", Some("5000"), FROM_FILE),
            ("message.max.bytes", Some("1048588"), FROM_DEFAULT),
        ];
        assert_eq!(synonyms.collect::<Vec<_>>(), expected);
        if version >= 3 {
            assert_eq!(entry.config_type, 3);
            assert!(entry.documentation.as_ref().unwrap().contains("largest record batch"));
        }

        let everyone = [TOPIC, BROKER, CLUSTER];
        let all = client.call(version, &describe_request(&everyone, None)).results;
        assert_eq!(client.call(version, &describe_request(&everyone, Some(&[]))).results, all);
        assert_eq!((all[0].configs.len(), all[2].configs.len()), (37, 0));
        assert!(all[0].configs.iter().all(|entry| entry.synonyms.is_empty() && !entry.read_only));
        assert!(all[1].configs.iter().any(|entry| &*entry.name == "node.id" && entry.read_only));
    }
}

#[test]
fn what_cannot_be_described_is_refused_alone() {
    let (_node, mut client) = node_with_topic(&[]);
    let mut errors = |resources: &[Resource]| -> Vec<_> {
        let error = |one: &DescribeConfigsResult| ResponseError::try_from_code(one.error_code);
        client.call(4, &describe_request(resources, None)).results.iter().map(error).collect()
    };
    assert_eq!(errors(&[(2, "missing"), TOPIC]), [Some(UnknownTopicOrPartition), None]);
    assert_eq!(errors(&[(2, "a b"), (2, "")]), [Some(InvalidTopicException); 2]);
    assert_eq!(errors(&[(4, "2"), (4, "one"), (8, "2"), (32, "g")]), [Some(InvalidRequest); 4]);
    assert_eq!(errors(&[TOPIC; 102])[100..], [None, Some(InvalidRequest)]);
}

#[test]
fn every_version_replaces() {
    let (_node, mut client) = node_with_topic(&[]);
    for version in AlterConfigsRequest::VERSIONS.min..=AlterConfigsRequest::VERSIONS.max {
        set(&mut client, TOPIC, "retention.ms", "5");
        let request = replace_request(TOPIC, &[("segment.ms", Some("7"))]);
        let validated = client.call(version, &request.clone().with_validate_only(true));
        assert_eq!(validated.responses[0].error_code, 0);
        let null = client.call(version, &replace_request(TOPIC, &[("segment.ms", None)]));
        assert_eq!(null.responses[0].error_code, InvalidRequest.code());
        check(&mut client, TOPIC, "retention.ms", ("5", FROM_TOPIC));

        assert_eq!(client.call(version, &request), validated);
        check(&mut client, TOPIC, "segment.ms", ("7", FROM_TOPIC));
        check(&mut client, TOPIC, "retention.ms", ("604800000", FROM_DEFAULT));
    }
}

#[test]
fn every_version_edits() {
    let (_node, mut client) = node_with_topic(&[]);
    let versions = IncrementalAlterConfigsRequest::VERSIONS;
    for version in versions.min..=versions.max {
        let mut before = ("delete", FROM_DEFAULT);
        for (operation, value, after) in [
            (APPEND, Some("compact"), ("delete,compact", FROM_TOPIC)),
            (SUBTRACT, Some("delete"), ("compact", FROM_TOPIC)),
            (SET, Some("delete"), ("delete", FROM_TOPIC)),
            (DELETE, None, ("delete", FROM_DEFAULT)),
        ] {
            let request = edit_request(&[(TOPIC, &[(operation, "cleanup.policy", value)])]);
            let validated = client.call(version, &request.clone().with_validate_only(true));
            check(&mut client, TOPIC, "cleanup.policy", before);
            assert_eq!(client.call(version, &request), validated);
            check(&mut client, TOPIC, "cleanup.policy", after);
            before = after;
        }
    }
}

#[test]
fn a_refused_resource_changes_nothing_and_holds_back_no_other() {
    let (_node, mut client) = node_with_topic(&[]);
    let good = (SET, "segment.ms", Some("7"));
    let long = "x".repeat(40_000);
    let cases: &[(Resource, &[Edit], ResponseError)] = &[
        (TOPIC, &[good, (SET, "retention.ms", Some("soon"))], InvalidConfig),
        (TOPIC, &[good, (SET, "retention.ms", Some(&long))], InvalidConfig),
        (TOPIC, &[good, (SET, &long, Some("1"))], InvalidConfig),
        (TOPIC, &[good, (APPEND, "retention.ms", Some("1"))], InvalidConfig),
        (TOPIC, &[good, (SET, "retention.ms", None)], InvalidRequest),
        (TOPIC, &[good, (9, "retention.ms", Some("1"))], InvalidRequest),
        (TOPIC, &[good, good], InvalidRequest),
        ((2, "missing"), &[good], UnknownTopicOrPartition),
        ((2, "a b"), &[good], InvalidTopicException),
        ((2, ""), &[good], InvalidRequest),
        ((99, "t"), &[good], InvalidRequest),
        ((4, "2"), &[(SET, "log.roll.ms", Some("7"))], InvalidRequest),
        (BROKER, &[(SET, "log.roll.ms", Some("7")), (SET, "node.id", Some("2"))], InvalidRequest),
    ];
    for (index, &(resource, edits, error)) in cases.iter().enumerate() {
        let value = index.to_string();
        let other = (CLUSTER, &[(SET, "message.max.bytes", Some(value.as_str()))][..]);
        assert_eq!(errors_of(&mut client, &[(resource, edits), other]), [Some(error), None]);
        check(&mut client, CLUSTER, "message.max.bytes", (&value, FROM_CLUSTER));
    }
    assert_eq!(errors_of(&mut client, &[(TOPIC, &[good][..]); 2]), [Some(InvalidRequest); 2]);
    check(&mut client, TOPIC, "segment.ms", ("604800000", FROM_DEFAULT));
}

#[test]
fn each_layer_is_in_force_at_once_and_after_a_kill() {
    let (mut node, mut client) = node_with_topic(&["message.max.bytes=1000"]);
    let check_limit = |client: &mut Client, limit: usize, source| {
        check(client, TOPIC, "max.message.bytes", (&limit.to_string(), source));
        client.produce("t", 0, batch(&[vec![0; limit - 100]]));
        let refused = client.try_produce("t", 0, batch(&[vec![0; limit]]));
        assert_eq!(refused.error_code, MessageTooLarge.code());
    };
    let layers = [
        (CLUSTER, "message.max.bytes", 3000, FROM_CLUSTER),
        (BROKER, "message.max.bytes", 2000, FROM_BROKER),
        (TOPIC, "max.message.bytes", 4000, FROM_TOPIC),
    ];
    for (resource, key, limit, source) in layers {
        set(&mut client, resource, key, &limit.to_string());
        check_limit(&mut client, limit, source);
    }
    for (resource, key, limit, source) in layers.into_iter().rev() {
        node.kill_and_restart();
        client = node.client();
        check_limit(&mut client, limit, source);
        assert_eq!(errors_of(&mut client, &[(resource, &[(DELETE, key, None)])]), [None]);
    }
    check_limit(&mut client, 1000, FROM_FILE);
}

#[test]
fn a_running_log_rolls_and_expires_by_its_new_settings() {
    let (_node, mut client) = node_with_topic(&["log.retention.check.interval.ms=10"]);
    let large = || batch(&[vec![0; 700_000]]);
    client.produce("t", 0, large());
    set(&mut client, TOPIC, "segment.bytes", "1048576");
    client.produce("t", 0, large());
    set(&mut client, CLUSTER, "log.retention.bytes", "600000");
    wait_until("the first segment is gone", || client.list_offset("t", 0, -2).offset == 1);
    assert_eq!(client.read_all("t", 0).len(), 1);
}

#[test]
fn a_topic_made_again_has_none_of_its_old_settings() {
    let (_node, mut client) = node_with_topic(&[]);
    set(&mut client, TOPIC, "retention.ms", "5");
    client.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![text("t").into()]));
    client.create_topic("t", 1, &[]);
    check(&mut client, TOPIC, "retention.ms", ("604800000", FROM_DEFAULT));
}

#[test]
fn the_operator_reads_warnings_and_refusals_in_the_log() {
    let node = Node::start(&["num.partition=3"]);
    assert!(node.log().contains("the nearest name is num.partitions"), "{}", node.log());

    let mut guarded = Node::stopped(&["authorizer.class.name=a.B"]);
    assert!(guarded.try_boot().unwrap_err().contains("its only authorizer is"));
    assert!(!guarded.data().exists());
}

#[test]
fn a_node_setting_changes_while_it_runs() {
    let (node, mut client) = node_with_topic(&["max.connections=1"]);
    let admits_another = || {
        let mut other = node.client();
        let request = other.frame(0, &ApiVersionsRequest::default());
        other.send_frame(&request);
        other.receive_frame().is_some()
    };
    assert!(!admits_another());
    set(&mut client, CLUSTER, "max.connections", "9");
    check(&mut client, BROKER, "max.connections", ("9", FROM_CLUSTER));
    assert!(admits_another());
    set(&mut client, BROKER, "max.connections", "0");
    assert!(!admits_another());
    unset(&mut client, BROKER, "max.connections");
    assert!(admits_another());
}

#[test]
fn compaction_can_be_turned_on_while_the_node_runs() {
    let node = Node::start(&["log.cleaner.threads=0", "log.cleaner.backoff.ms=600000"]);
    let mut client = node.client();
    client.create_topic("t", 1, &[("internal.segment.bytes", "100")]);
    (0..3).for_each(|_| _ = client.produce("t", 0, batch(&["x"])));
    set(&mut client, TOPIC, "cleanup.policy", "compact");
    assert!(!node.log().contains("is compacted"));
    set(&mut client, BROKER, "log.cleaner.threads", "2");
    node.await_log("is compacted");
}

#[test]
fn log_levels_change_until_the_node_stops() {
    let (mut node, mut client) = node_with_topic(&[]);
    let (requests, states) = ("kafka.request.logger", "state.change.logger");
    let bad: &[(Edit, ResponseError)] = &[
        ((SET, "root", Some("debug")), InvalidConfig),
        ((SET, "no.such", Some("INFO")), InvalidConfig),
        ((DELETE, "root", None), InvalidRequest),
        ((APPEND, "root", Some("INFO")), InvalidRequest),
    ];
    for &(edit, error) in bad {
        let edits = [(SET, requests, Some("DEBUG")), edit];
        assert_eq!(errors_of(&mut client, &[(LOGGERS, &edits)]), [Some(error)]);
    }
    check(&mut client, LOGGERS, requests, ("INFO", FROM_LOGGER));
    assert!(!node.log().contains("DEBUG"));

    set(&mut client, LOGGERS, states, "WARN");
    set(&mut client, LOGGERS, "root", "DEBUG");
    check(&mut client, LOGGERS, requests, ("DEBUG", FROM_LOGGER));
    client.create_topic("unseen", 1, &[]);
    unset(&mut client, LOGGERS, states);
    client.create_topic("seen", 1, &[]);
    let log = node.log();
    assert!(log.contains("api_key: 19") && log.contains("/seen-0") && !log.contains("unseen-0"));

    node.kill_and_restart();
    check(&mut node.client(), LOGGERS, "root", ("INFO", FROM_LOGGER));
}
