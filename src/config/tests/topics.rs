//! The expected defaults, sources and synonyms are those that Kafka 4.4 reports.

use super::*;
use crate::types::{Codec, Compression, TimestampType};

fn topic(settings: &[&str]) -> TopicConfig {
    start(&[]).topic_config(Layers { topic: &overrides(settings), ..Layers::EMPTY })
}

fn find<'a>(described: &'a [Described], name: &str) -> &'a Described {
    described.iter().find(|entry| entry.name == name).unwrap()
}

fn synonyms(entry: &Described) -> Vec<(&str, &str, Source)> {
    entry.synonyms.iter().map(|one| (&*one.name, one.value.as_str(), one.source)).collect()
}

#[test]
fn the_defaults_are_kafkas() {
    let expected = TopicConfig {
        segment_bytes: 1 << 30,
        segment_ms: 604_800_000,
        segment_jitter_ms: 0,
        segment_index_bytes: 10 << 20,
        index_interval_bytes: 4096,
        retention_ms: Some(604_800_000),
        retention_bytes: None,
        cleanup: Cleanup { delete: true, compact: false },
        compaction: CompactionConfig {
            dirty_ratio_min: 0.5,
            lag_min_ms: 0,
            lag_max_ms: i64::MAX,
            delete_retention_ms: 86_400_000,
        },
        flush_messages: i64::MAX,
        flush_ms: i64::MAX,
        message_bytes_max: 1_048_588,
        compression: None,
        timestamp_type: TimestampType::CreateTime,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: 3_600_000,
        throttled_leaders: Throttled::Only([].into()),
        throttled_followers: Throttled::Only([].into()),
        mirror_source: None,
    };
    assert_eq!(TopicConfig::default(), expected);
}

#[test]
fn each_broker_key_reaches_its_own_field() {
    let config = start(&[
        "log.segment.bytes=2000000",
        "log.roll.hours=2",
        "log.roll.jitter.hours=1",
        "log.index.size.max.bytes=40",
        "log.index.interval.bytes=5",
        "log.retention.hours=-1",
        "log.retention.bytes=0",
        "log.cleanup.policy=compact",
        "log.cleaner.min.cleanable.ratio=0.25",
        "log.cleaner.min.compaction.lag.ms=11",
        "log.cleaner.max.compaction.lag.ms=12",
        "log.cleaner.delete.retention.ms=13",
        "log.flush.interval.messages=6",
        "log.flush.scheduler.interval.ms=7",
        "message.max.bytes=8",
        "compression.type=snappy",
        "log.message.timestamp.type=LogAppendTime",
        "log.message.timestamp.before.max.ms=9",
        "log.message.timestamp.after.max.ms=10",
    ]);
    let expected = TopicConfig {
        segment_bytes: 2_000_000,
        segment_ms: 7_200_000,
        segment_jitter_ms: 3_600_000,
        segment_index_bytes: 40,
        index_interval_bytes: 5,
        retention_ms: None,
        retention_bytes: Some(0),
        cleanup: Cleanup { delete: false, compact: true },
        compaction: CompactionConfig {
            dirty_ratio_min: 0.25,
            lag_min_ms: 11,
            lag_max_ms: 12,
            delete_retention_ms: 13,
        },
        flush_messages: 6,
        flush_ms: 7,
        message_bytes_max: 8,
        compression: Some(Codec::Snappy.into()),
        timestamp_type: TimestampType::LogAppendTime,
        timestamp_before_max_ms: 9,
        timestamp_after_max_ms: 10,
        ..TopicConfig::default()
    };
    assert_eq!(config.topic_config(Layers::EMPTY), expected);
}

#[test]
fn the_strongest_layer_and_the_finest_unit_count() {
    let retention = |node: &[&str], layers: Layers| start(node).topic_config(layers).retention_ms;
    let node = ["log.retention.hours=1", "log.retention.minutes=2", "log.retention.ms=3"];
    assert_eq!(retention(&node[..1], Layers::EMPTY), Some(3_600_000));
    assert_eq!(retention(&node[..2], Layers::EMPTY), Some(120_000));
    assert_eq!(retention(&node, Layers::EMPTY), Some(3));
    let cluster = &overrides(&["log.retention.ms=4"]);
    let broker = &overrides(&["log.retention.ms=5"]);
    let topic = &overrides(&["retention.ms=-1"]);
    assert_eq!(retention(&node, Layers { cluster, ..Layers::EMPTY }), Some(4));
    assert_eq!(retention(&node, Layers { cluster, broker, ..Layers::EMPTY }), Some(5));
    assert_eq!(retention(&node, Layers { cluster, broker, topic }), None);
}

#[test]
fn a_level_goes_with_its_own_codec() {
    let levels = ["compression.gzip.level=2", "compression.zstd.level=-7"];
    let compression = |codec| topic(&[codec, levels[0], levels[1]]).compression;
    let with = |codec, level| Some(Compression { codec, level });
    assert_eq!(compression("compression.type=producer"), None);
    assert_eq!(compression("compression.type=uncompressed"), with(Codec::None, None));
    assert_eq!(compression("compression.type=gzip"), with(Codec::Gzip, Some(2)));
    assert_eq!(compression("compression.type=zstd"), with(Codec::Zstd, Some(-7)));
    assert_eq!(compression("compression.type=lz4"), with(Codec::Lz4, None));
    assert_eq!(topic(&["compression.type=gzip"]).compression, with(Codec::Gzip, None));
}

#[test]
fn unusual_topic_values() {
    let cleanup = |policy| topic(&[policy]).cleanup;
    assert_eq!(cleanup("cleanup.policy="), Cleanup { delete: false, compact: false });
    assert_eq!(cleanup("cleanup.policy=compact, delete"), Cleanup { delete: true, compact: true });
    assert_eq!(topic(&["retention.ms=0", "retention.bytes=-9"]).retention_bytes, None);
    assert_eq!(topic(&["internal.segment.bytes=99", "segment.bytes=2000000"]).segment_bytes, 99);
    assert_eq!(topic(&["segment.bytes=huge", "from.the.future=1"]), TopicConfig::default());
}

#[test]
fn a_topic_is_described_with_sources_and_synonyms() {
    let config = start(&["log.retention.hours=24", "log.segment.bytes=2000000"]);
    let plain = config.describe_topic(Layers::EMPTY);
    assert_eq!(plain.len(), 37);
    assert_eq!(find(&plain, "segment.bytes").source, Source::Static);
    let retention = find(&plain, "retention.ms");
    assert_eq!(retention.value.as_deref(), Some("86400000"));
    assert_eq!((retention.source, synonyms(retention)), (Source::Default, vec![]));

    let layered = config.describe_topic(Layers {
        cluster: &overrides(&["log.retention.ms=7"]),
        broker: &overrides(&["log.retention.ms=8"]),
        topic: &overrides(&["retention.ms= +05 "]),
    });
    let retention = find(&layered, "retention.ms");
    assert_eq!((retention.value.as_deref(), retention.source), (Some("5"), Source::Topic));
    let expected = [
        ("retention.ms", "5", Source::Topic),
        ("log.retention.ms", "8", Source::Broker),
        ("log.retention.ms", "7", Source::Cluster),
        ("log.retention.hours", "24", Source::Static),
        ("log.retention.hours", "168", Source::Default),
    ];
    assert_eq!(synonyms(retention), expected);
}

#[test]
fn a_broker_is_described_with_what_can_change() {
    let cluster = &overrides(&["message.max.bytes=7"]);
    let config = start(&["broker.id=3", "log.retention.hours=24"]);
    let described = config.describe_broker(Layers { cluster, ..Layers::EMPTY });
    let summary = |name| {
        let entry = find(&described, name);
        (entry.value.as_deref(), entry.source, entry.read_only, entry.value_type)
    };
    assert_eq!(summary("node.id"), (Some("3"), Source::Static, true, ValueType::Int));
    assert_eq!(summary("log.retention.hours"), (Some("24"), Source::Static, true, ValueType::Int));
    assert_eq!(summary("log.retention.ms"), (None, Source::Default, false, ValueType::Long));
    assert_eq!(summary("message.max.bytes"), (Some("7"), Source::Cluster, false, ValueType::Int));

    let [only] = &describe_cluster(cluster)[..] else { panic!("expected one entry") };
    assert_eq!(synonyms(only), [("message.max.bytes", "7", Source::Cluster)]);
}
