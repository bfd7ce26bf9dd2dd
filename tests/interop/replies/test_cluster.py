"""The requests about the cluster as a whole, its quorum, and producer ids."""

import struct

from replies.compare import API_KEYS, compared
from replies.normalise import UNKNOWN_ID

SOFTWARE = {"clientSoftwareName": "interop", "clientSoftwareVersion": "1.0"}


@compared("ApiVersions")
def test_api_versions(s):
    s.check("plain", SOFTWARE)
    if s.version >= 3:
        for name in ("", "has space", "-dash"):
            s.check(f"software name {name!r}", SOFTWARE | {"clientSoftwareName": name})


@compared("ApiVersions", since=4)
def test_versions_not_served(s):
    sent = s.connection.send("ApiVersions", 99, SOFTWARE)
    s.note("ApiVersions v99", s.connection.receive("ApiVersions", 0, sent))
    sent = s.connection.send("Metadata", 0, {"topics": []})
    s.note("then the connection still works", s.connection.receive("Metadata", 0, sent))

    def header(key, version):
        return struct.pack(">hhih", key, version, 1, -1)

    frames = {
        "Metadata v99": header(API_KEYS["Metadata"], 99) + bytes(8),
        "Fetch v3": header(API_KEYS["Fetch"], 3) + bytes(20),
        "ListOffsets v0": header(API_KEYS["ListOffsets"], 0) + bytes(8),
        "unknown API": header(999, 0),
        "cut header": header(API_KEYS["Metadata"], 1)[:3],
        "cut body": header(API_KEYS["Metadata"], 1) + struct.pack(">i", 5),
        "bytes after the body": header(API_KEYS["Metadata"], 1) + bytes(9),
    }
    for case, frame in frames.items():
        s.connection.send_frame(frame)
        s.note(case, {"closed": s.connection.receive_frame() is None})


def named(*names, **fields):
    return {"topics": [{"name": name} for name in names], **fields}


@compared("Metadata")
def test_metadata(s):
    topic, _ = s.topic("t", 3), s.topic("u")
    s.check("empty list", named())
    if s.version >= 1:
        s.check("null list", {"topics": None})
    s.check("one topic", named(topic.name))
    s.check("a topic twice", named(topic.name, topic.name))
    s.check("topic operations", named(topic.name, includeTopicAuthorizedOperations=True))
    s.check("cluster operations", named(includeClusterAuthorizedOperations=True))
    bad_names = ("", ".", "..", "a/b", "a b", "é", "x" * 250)
    s.check("bad names", named(*bad_names))
    no_creation = {"allowAutoTopicCreation": False}
    s.check("bad names, no creation", named(*bad_names, **no_creation))
    s.check("unknown, no creation", named(s.name("missing"), topic.name, **no_creation))
    s.check("internal, no creation", named("__consumer_offsets", **no_creation))
    request = named(s.name("missing"), includeTopicAuthorizedOperations=True, **no_creation)
    s.check("operations of an unknown topic", request)


@compared("Metadata", since=10)
def test_metadata_by_id(s):
    topic, other = s.topic("t"), s.topic("u")
    by_id = {"topicId": topic.id, "name": None}
    s.check("by id", {"topics": [by_id]})
    s.check("unknown id", {"topics": [{"topicId": UNKNOWN_ID, "name": None}]})
    s.check("id with another's name", {"topics": [{"topicId": topic.id, "name": other.name}]})
    s.check("one by id, one by name", {"topics": [by_id, {"name": other.name}]})
    s.check("neither id nor name", {"topics": [{"name": None}]})


@compared("Metadata")
def test_metadata_creates_topics(s):
    s.topic("a.b")
    s.check("first ask", named(s.name("new")))
    s.check("name collides", named(s.name("a_b")))
    s.settle()
    s.check("second ask", named(s.name("new")))


@compared("DescribeCluster")
def test_describe_cluster(s):
    s.check("plain", {})
    s.check("operations", {"includeClusterAuthorizedOperations": True})
    s.check("with fenced brokers", {"includeFencedBrokers": True})
    for kind in (0, 2, 3):
        s.check(f"endpoint type {kind}", {"endpointType": kind})


@compared("DescribeTopicPartitions")
def test_describe_topic_partitions(s):
    b, a, c = s.topic("b", 3).name, s.topic("a", 2).name, s.topic("c").name

    def cursor(name, index):
        return {"topicName": name, "partitionIndex": index}

    s.check("all", named())
    s.check("some, unsorted and twice", named(c, a, c))
    s.check("unknown and bad", named(s.name("missing"), "a b", a))
    s.check("empty name", named("", a))
    for limit in (-1, 0, 1, 2, 3, 5, 6):
        s.check(f"limit {limit}", named(responsePartitionLimit=limit))
    s.check("limit, unknown topic after it", named(a, s.name("z"), responsePartitionLimit=1))
    for index in (-1, 0, 1, 3, 9):
        s.check(f"cursor at b-{index}", named(cursor=cursor(b, index)))
    s.check("cursor and limit", named(a, b, c, cursor=cursor(b, 1), responsePartitionLimit=2))
    s.check("cursor outside the list", named(a, c, cursor=cursor(b, 0)))
    s.check("cursor at an unknown topic", named(cursor=cursor(s.name("bb"), 1)))


@compared("ElectLeaders")
def test_elect_leaders(s):
    topic = s.topic("t", 2)
    asked = [
        {"topic": topic.name, "partitions": [1, 0, 2, -1]},
        {"topic": s.name("missing"), "partitions": [0]},
    ]
    s.check("preferred", {"topicPartitions": asked})
    s.check("nothing", {"topicPartitions": []})


@compared("ElectLeaders", since=1)
def test_elect_leaders_by_type(s):
    asked = [{"topic": s.topic("t").name, "partitions": [0, 1]}]
    for kind in (1, 2):
        s.check(f"election type {kind}", {"electionType": kind, "topicPartitions": asked})


@compared("InitProducerId")
def test_init_producer_id(s):
    granted = s.producer_id()
    plain = {"transactionalId": None}
    s.check("first", plain)
    s.check("second", plain)
    s.check("negative timeout", plain | {"transactionTimeoutMs": -1})
    s.check("with its old id", plain | {"producerId": granted, "producerEpoch": 0})
    s.check("id without epoch", plain | {"producerId": granted})
    s.check("epoch without id", plain | {"producerEpoch": 0})
    s.check("empty transactional id", {"transactionalId": ""})
    s.check("transactional id", {"transactionalId": "tx", "transactionTimeoutMs": 1000})


@compared("DescribeQuorum")
def test_describe_quorum_of_something_else(s):
    def asking(topic, *indexes):
        return {"topicName": topic, "partitions": [{"partitionIndex": i} for i in indexes]}

    log = "__cluster_metadata"
    s.check("nothing", {"topics": []})
    s.check("another topic", {"topics": [asking("other", 0)]})
    s.check("another partition", {"topics": [asking(log, 1)]})
    s.check("two partitions", {"topics": [asking(log, 0, 1)]})


@compared("AddRaftVoter")
def test_add_raft_voter(s):
    listeners = [{"name": "CONTROLLER", "host": "127.0.0.1", "port": 1}]
    voter = {"clusterId": None, "timeoutMs": 1000, "voterId": 9, "listeners": listeners}
    s.check("no directory", voter)
    s.check("another cluster", voter | {"clusterId": "other", "voterDirectoryId": UNKNOWN_ID})


@compared("RemoveRaftVoter")
def test_remove_raft_voter(s):
    voter = {"clusterId": None, "voterId": 9}
    s.check("no directory", voter)
    s.check("another cluster", voter | {"clusterId": "other", "voterDirectoryId": UNKNOWN_ID})
