"""CreateTopics, DeleteTopics and CreatePartitions."""

from replies.batches import batch
from replies.compare import compared
from replies.normalise import UNKNOWN_ID
from replies.session import TIMEOUT_MS, fetch_topic, new_topic, offsets_request, produce_request


def topics(*entries, **fields):
    return {"topics": list(entries), "timeoutMs": TIMEOUT_MS, **fields}


def observe_topics(s, case="topics afterwards"):
    s.settle()
    s.observe(case, "Metadata", {"topics": None})


def placed(*replicas_by_partition):
    assignments = [{"partitionIndex": i, "brokerIds": ids} for i, ids in replicas_by_partition]
    return {"numPartitions": -1, "replicationFactor": -1, "assignments": assignments}


@compared("CreateTopics")
def test_create_topics_counts(s):
    cases = {
        "plain": {"numPartitions": 3},
        "defaults": {"numPartitions": -1, "replicationFactor": -1},
        "partitions 0": {"numPartitions": 0},
        "partitions -2": {"numPartitions": -2},
        "partitions 2147483647": {"numPartitions": 2**31 - 1},
        "replicas 0": {"replicationFactor": 0},
        "replicas -2": {"replicationFactor": -2},
        "replicas 2": {"replicationFactor": 2},
        "placed": placed((1, [1]), (0, [1])),
        "placed, with partitions": placed((0, [1])) | {"numPartitions": 1},
        "placed, with replicas": placed((0, [1])) | {"replicationFactor": 1},
        "placed on an unknown broker": placed((0, [9])),
        "placed twice on a broker": placed((0, [1, 1])),
        "placed nowhere": placed((0, [])),
        "placed with a gap": placed((0, [1]), (2, [1])),
        "placed from 1": placed((1, [1])),
        "a partition placed twice": placed((0, [1]), (0, [1])),
    }
    for case, fields in cases.items():
        name = s.name(case.replace(",", "").replace(" ", "-"))
        s.check(case, topics(new_topic(name, **fields)))
    s.check("validate only", topics(new_topic(s.name("dry")), validateOnly=True))
    s.check(
        "validate only, bad", topics(new_topic(s.name("dry"), numPartitions=0), validateOnly=True)
    )
    s.check("no topics", topics())
    observe_topics(s)


@compared("CreateTopics")
def test_create_topics_names(s):
    existing = s.topic("a.b").name
    for name in ("", ".", "..", "../x", "a b", "é", "a\0", "x" * 250, "__cluster_metadata"):
        s.check(f"name {name[:20]!r}", topics(new_topic(name)))
    s.check("longest name", topics(new_topic(s.name("").ljust(249, "x"))))
    s.check("exists", topics(new_topic(existing)))
    s.check("exists, validate only", topics(new_topic(existing), validateOnly=True))
    s.check("exists, with bad counts", topics(new_topic(existing, numPartitions=0)))
    s.check("collides", topics(new_topic(s.name("a_b"))))
    s.check("differs in case", topics(new_topic(s.name("A.B"))))
    twice = new_topic(s.name("twice"))
    s.check("twice", topics(twice, new_topic(s.name("once")), twice))
    observe_topics(s)


@compared("CreateTopics")
def test_create_topics_configs(s):
    cases = {
        "good": {"retention.ms": "1000", "cleanup.policy": "compact, delete"},
        "unknown key": {"no.such.key": "1"},
        "broker key": {"log.retention.ms": "1"},
        "null value": {"retention.ms": None},
        "not a number": {"retention.ms": "soon"},
        "too small": {"segment.bytes": "1000"},
        "bad choice": {"compression.type": "brotli"},
    }
    for index, (case, configs) in enumerate(cases.items()):
        s.check(case, topics(new_topic(s.name(f"t{index}"), configs)))
    observe_topics(s)


@compared("DeleteTopics")
def test_delete_topics(s):
    def delete(*names):
        entries = [{"name": name} for name in names] if s.version >= 6 else []
        return topics(*entries, topicNames=names)

    topic, twice, mixed = s.topic("t"), s.topic("twice"), s.topic("mixed")
    s.append(topic, batch(3))
    s.check("plain", delete(topic.name))
    s.check("again", delete(topic.name))
    s.check("bad names", delete("", "a b"))
    s.check("twice", delete(twice.name, twice.name))
    s.check("known and unknown", delete(s.name("missing"), mixed.name))
    s.check("no topics", delete())
    observe_topics(s)
    s.observe("produce afterwards", "Produce", produce_request(topic, batch()))
    s.observe("fetch afterwards", "Fetch", {"topics": [fetch_topic(topic, {0: 0})]})
    s.observe("made again, it is empty", "ListOffsets", offsets_request(s.topic("t"), -1))


@compared("DeleteTopics", since=6)
def test_delete_topics_by_id(s):
    topic, kept = s.topic("t"), s.topic("kept")
    s.check("by id", topics({"topicId": topic.id}))
    s.check("unknown id", topics({"topicId": UNKNOWN_ID}))
    s.check("neither id nor name", topics({}))
    s.check("both id and name", topics({"topicId": kept.id, "name": kept.name}))
    s.check("an id twice", topics({"topicId": kept.id}, {"topicId": kept.id}))
    s.check("once by id, once by name", topics({"topicId": kept.id}, {"name": kept.name}))
    observe_topics(s)


@compared("CreatePartitions")
def test_create_partitions(s):
    topic = s.topic("t", 2)

    def grow(count, replicas=None, name=topic.name):
        assignments = None if replicas is None else [{"brokerIds": ids} for ids in replicas]
        return {"name": name, "count": count, "assignments": assignments}

    for count in (3, 3, 2, 0, -1, 2**31 - 1):
        s.check(f"to {count}, step {len(s.transcript)}", topics(grow(count)))
    s.check("validate only", topics(grow(9), validateOnly=True))
    s.check("placed", topics(grow(4, [[1]])))
    s.check("too few placed", topics(grow(6, [[1]])))
    s.check("none placed", topics(grow(5, [])))
    s.check("placed on an unknown broker", topics(grow(5, [[9]])))
    s.check("placed twice on a broker", topics(grow(5, [[1, 1]])))
    s.check("placed nowhere", topics(grow(5, [[]])))
    s.check("twice", topics(grow(7), grow(8)))
    s.check("unknown and bad names", topics(grow(2, name=s.name("missing")), grow(2, name="a b")))
    s.check("no topics", topics())
    observe_topics(s)
    s.observe("a new partition takes writes", "Produce", produce_request(topic, batch(), 3))
