//! Topics, partitions and settings.

use super::*;

#[test]
fn topics_get_the_defaults_their_counts_or_their_assignment() {
    let mut controller = Controller::new(&["num.partitions=2"]);
    let topics = vec![named("plain"), sized("wide", 4, 2), assigned(&[(1, &[1, 2]), (0, &[3, 1])])];
    assert_eq!(controller.create(topics), [None; 3]);
    assert_eq!(controller.shape("plain"), (2, 1));
    assert_eq!(controller.shape("wide"), (4, 2));
    assert_eq!(controller.replicas("assigned"), [[3, 1], [1, 2]]);
    assert_eq!(controller.image.topic("assigned").unwrap().partitions[0].leader, Some(NodeId(3)));
}

#[test]
fn bad_topics_get_kafkas_errors_and_change_nothing() {
    let mut controller = Controller::new(&[]);
    controller.create(vec![named("a.b")]);
    let before = controller.image.clone();
    let padded = format!("1{}", " ".repeat(40_000));
    let cases = [
        (named("a.b"), TopicAlreadyExists),
        (named("a_b"), InvalidTopicException),
        (named("__cluster_metadata"), InvalidRequest),
        (sized("t", 0, 1), InvalidPartitions),
        (sized("t", -2, 1), InvalidPartitions),
        (sized("t", 1, 0), InvalidReplicationFactor),
        (sized("t", 0, -2), InvalidReplicationFactor),
        (sized("t", 1, 4), InvalidReplicationFactor),
        (sized("t", i32::MAX, 1), PolicyViolation),
        (assigned(&[(0, &[])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[9])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[1, 1])]), InvalidReplicaAssignment),
        (assigned(&[(1, &[1])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[1]), (0, &[1])]), InvalidReplicaAssignment),
        (assigned(&[(0, &[1]), (1, &[1, 2])]), InvalidReplicaAssignment),
        (NewTopic { partition_count: Some(1), ..assigned(&[(0, &[1])]) }, InvalidRequest),
        (NewTopic { replication_factor: Some(1), ..assigned(&[(0, &[1])]) }, InvalidRequest),
        (NewTopic { settings: settings("no.such.key", "1"), ..named("t") }, InvalidConfig),
        (NewTopic { settings: settings("retention.ms", "soon"), ..named("t") }, InvalidConfig),
        (NewTopic { settings: settings("retention.ms", &padded), ..named("t") }, InvalidConfig),
    ];
    for (case, (topic, error)) in cases.into_iter().enumerate() {
        assert_eq!(controller.create(vec![topic]), [Some(error)], "case {case}");
    }
    assert_eq!(controller.image, before);
}

#[test]
fn each_topic_is_decided_knowing_those_before_it() {
    let mut controller = Controller::new(&["ringroad.partitions.max=5"]);
    let topics = || vec![sized("a.b", 3, 1), named("a_b"), sized("c", 3, 1), sized("d", 2, 1)];
    let expected = [None, Some(InvalidTopicException), Some(PolicyViolation), None];
    let validated = controller.run(CreateTopics { topics: topics(), mode: Mode::ValidateOnly });
    assert_eq!(errors(validated), expected);
    assert_eq!(controller.image.partition_count(), 0);
    assert_eq!(controller.create(topics()), expected);
    assert_eq!(controller.image.partition_count(), 5);

    assert_eq!(controller.grow(more("d", 3, None)), Some(PolicyViolation));
    controller.run(DeleteTopics(vec![Doomed::Name("a.b".to_owned())]));
    assert_eq!(controller.grow(more("d", 5, None)), None);
}

#[test]
fn one_command_makes_at_most_ten_thousand_partitions() {
    let mut controller = Controller::new(&[]);
    let pair = |second| vec![sized("a", 5000, 1), sized("b", second, 1)];
    assert_eq!(controller.create(pair(5001)), [Some(PolicyViolation); 2]);
    assert_eq!(controller.create(pair(5000)), [None; 2]);
    assert_eq!(controller.grow(more("a", 15_001, None)), Some(PolicyViolation));
    assert_eq!(controller.grow(more("a", 15_000, None)), None);
}

#[test]
fn partitions_are_only_added() {
    let mut controller = Controller::new(&[]);
    controller.create(vec![sized("t", 2, 2)]);
    let cases = [
        (more("absent", 3, None), UnknownTopicOrPartition),
        (more("t", 2, None), InvalidPartitions),
        (more("t", i32::MIN, None), InvalidPartitions),
        (more("t", 3, Some(&[])), InvalidReplicaAssignment),
        (more("t", 3, Some(&[&[1]])), InvalidReplicaAssignment),
        (more("t", 3, Some(&[&[1, 9]])), InvalidReplicaAssignment),
    ];
    for (case, (new, error)) in cases.into_iter().enumerate() {
        assert_eq!(controller.grow(new), Some(error), "case {case}");
    }
    let topics = vec![more("t", 9, None)];
    assert_eq!(controller.run(CreatePartitions { topics, mode: Mode::ValidateOnly }), [Ok(())]);
    assert_eq!(controller.grow(more("t", 3, None)), None);
    assert_eq!(controller.grow(more("t", 4, Some(&[&[3, 2]]))), None);
    assert_eq!(controller.shape("t"), (4, 2));
    assert_eq!(controller.replicas("t")[3], [3, 2]);
}

#[test]
fn topics_are_deleted_by_name_or_id_but_not_by_both() {
    let mut controller = Controller::new(&[]);
    controller.create(vec![named("a"), named("b"), named("c")]);
    let name = |name: &str| Doomed::Name(name.to_owned());
    let id = |name| Doomed::Id(controller.image.topic(name).unwrap().id);
    let (doomed, expected): (Vec<_>, Vec<_>) = [
        (name("a"), None),
        (id("b"), None),
        (name("c"), Some(InvalidRequest)),
        (id("c"), Some(InvalidRequest)),
        (name("../x"), Some(UnknownTopicOrPartition)),
        (Doomed::Id(TopicId::random()), Some(UnknownTopicId)),
    ]
    .into_iter()
    .unzip();
    assert_eq!(errors(controller.run(DeleteTopics(doomed))), expected);
    assert!(controller.image.topics().map(|topic| topic.name.as_str()).eq(["c"]));
}

#[test]
fn settings_change_only_where_they_were_aimed() {
    let mut controller = Controller::new(&[]);
    controller.create(vec![NewTopic { settings: settings("retention.ms", "5"), ..named("t") }]);
    let topic = || Resource::Topic("t".to_owned());
    let set = |value: &str| edit("log.retention.ms", Edit::Set(value.to_owned()));
    assert_eq!(controller.alter(Resource::Broker(NodeId(2)), set("6")), None);
    assert_eq!(controller.alter(Resource::Cluster, set("7")), None);
    assert_eq!(controller.alter(topic(), edit("segment.ms", Edit::Set("8".to_owned()))), None);
    let image = &controller.image;
    assert!(image.topic("t").unwrap().settings.values().eq(["5", "8"]));
    assert_eq!(image.broker_settings(NodeId(1)), &Settings::new());
    assert_eq!(image.broker_settings(NodeId(2)), &settings("log.retention.ms", "6"));
    assert_eq!(image.cluster_settings(), &settings("log.retention.ms", "7"));

    assert_eq!(controller.alter(topic(), Alteration::Replace(settings("flush.ms", "9"))), None);
    assert_eq!(controller.image.topic("t").unwrap().settings, settings("flush.ms", "9"));
}

#[test]
fn refused_validated_and_idle_alterations_commit_nothing() {
    let mut controller = Controller::new(&[]);
    controller.create(vec![named("t")]);
    let version = controller.image.version();
    let topic = |name: &str| Resource::Topic(name.to_owned());
    let set = || edit("log.retention.ms", Edit::Set("1".to_owned()));
    assert_eq!(controller.alter(topic("t"), set()), Some(InvalidConfig));
    assert_eq!(controller.alter(topic("absent"), set()), Some(UnknownTopicOrPartition));
    assert_eq!(controller.alter(Resource::Broker(NodeId(9)), set()), Some(BrokerIdNotRegistered));
    assert_eq!(controller.alter(topic("t"), edit("retention.ms", Edit::Delete)), None);
    let alterations = BTreeMap::from([(Resource::Cluster, set())]);
    let validated = controller.run(AlterSettings { alterations, mode: Mode::ValidateOnly });
    assert_eq!(validated[&Resource::Cluster], Ok(()));
    assert_eq!(controller.image.version(), version);
}

#[test]
fn blocks_of_producer_ids_never_overlap() {
    let mut controller = Controller::new(&[]);
    assert_eq!(controller.run(AllocateProducerIds), 0..1000);
    assert_eq!(controller.run(AllocateProducerIds), 1000..2000);
}

#[test]
fn a_long_message_is_cut_between_characters() {
    assert_eq!(Refusal::new(InvalidRequest, "€".repeat(20_000)).message.len(), 1023);
}
