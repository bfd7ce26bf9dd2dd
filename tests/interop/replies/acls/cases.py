"""For each API, requests that would take effect, and the permissions that each needs.

A request is built from a scene and a new name that begins with "open".
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from replies.acls.scene import (
    ALL,
    ALTER,
    ALTER_CONFIGS,
    CLUSTER,
    CLUSTER_ACTION,
    CREATE,
    DELETE,
    DESCRIBE,
    DESCRIBE_CONFIGS,
    GROUP,
    IDEMPOTENT_WRITE,
    LONG_MS,
    READ,
    TOPIC,
    TRANSACTION,
    WRITE,
    Grant,
    Scene,
    acl,
    admin_acl,
    joining,
    selecting,
)
from replies.batches import batch
from replies.normalise import UNKNOWN_ID
from replies.session import TIMEOUT_MS, Topic, fetch_topic, new_topic
from replies.transactions.producers import Producer, as_older_add
from replies.wire import Message

Build = Callable[[Scene, str], Message]
Need = tuple[int, int]
BROKER, LOGGERS = 4, 8


@dataclass(frozen=True)
class Case:
    api: str
    title: str
    build: Build
    needs: list[Grant]
    # Each is enough by itself too.
    others: list[Grant] = field(default_factory=list)
    versions: range = range(100)
    # With permission, the reply has ids, sizes or settings in which the brokers may differ.
    is_loose: bool = False


CASES: list[Case] = []


def case(
    api: str,
    *needs: Need,
    title: str = "",
    others: tuple[Need, ...] = (),
    versions: range = range(100),
    is_loose: bool = False,
) -> Callable[[Build], Build]:
    def add(build: Build) -> Build:
        needed, enough = ([Grant(*each) for each in it] for it in (needs, others))
        CASES.append(Case(api, title, build, needed, enough, versions, is_loose))
        return build

    return add


def since(version: int) -> range:
    return range(version, 100)


def named(it: Scene) -> list[Topic]:
    """With and without permission, and with and without a topic."""
    return [it.open, it.closed, Topic("open-missing"), Topic("closed-missing")]


def with_partitions(it: Scene, key: str = "name", **partition: object) -> list[Message]:
    return [{key: topic.name, "partitions": [partition]} for topic in named(it)]


def producer(it: Scene, name: str) -> Producer:
    return Producer(it.s, name, timeout_ms=LONG_MS)


# Anybody.
case("ApiVersions", is_loose=True)(
    lambda *_: {"clientSoftwareName": "interop", "clientSoftwareVersion": "1.0"}
)
case("SaslHandshake", is_loose=True)(lambda *_: {"mechanism": "PLAIN"})
case("SaslAuthenticate", is_loose=True)(lambda *_: {"authBytes": b"none"})
case("DescribeCluster", (CLUSTER, DESCRIBE))(
    lambda *_: {"includeClusterAuthorizedOperations": True}
)


# Records.
@case("Produce", (TOPIC, WRITE), versions=since(3))
def _(it: Scene, _: str) -> Message:
    data = [{"index": 0, "records": batch()}]
    topics = [{"name": t.name, "topicId": t.id, "partitionData": data} for t in named(it)[:3]]
    return {"acks": -1, "timeoutMs": TIMEOUT_MS, "topicData": topics}


@case("Produce", (TRANSACTION, WRITE), (TOPIC, WRITE), title="transactional", versions=since(3))
def _(it: Scene, name: str) -> Message:
    writer = producer(it, name)
    writer.add(it.open, 1)
    return writer.produce_request(it.open, 0, 1)


@case("Fetch", (TOPIC, READ))
def _(it: Scene, _: str) -> Message:
    return {"topics": [fetch_topic(topic, {0: 0}) for topic in named(it)[:3]]}


case("Fetch", (TOPIC, READ), title="unknown", versions=range(13))(
    lambda it, _: {"topics": [fetch_topic(topic, {0: 0}) for topic in named(it)[2:]]}
)
case("Fetch", (CLUSTER, CLUSTER_ACTION), title="as a follower", versions=range(15), is_loose=True)(
    lambda it, _: {"replicaId": 2, "topics": [fetch_topic(it.open, {0: 0})]}
)
case("Fetch", (CLUSTER, CLUSTER_ACTION), title="with an epoch", versions=since(15), is_loose=True)(
    lambda it, _: {
        "replicaState": {"replicaId": 2, "replicaEpoch": 1},
        "topics": [fetch_topic(it.open, {0: 0})],
    }
)


def listing_offsets(replica: int) -> Build:
    return lambda it, _: {"replicaId": replica, "topics": with_partitions(it, timestamp=-1)}


for replica in (-1, 2):
    case("ListOffsets", (TOPIC, DESCRIBE), title=f"of replica {replica}")(listing_offsets(replica))
case("OffsetForLeaderEpoch", (TOPIC, DESCRIBE), others=((CLUSTER, CLUSTER_ACTION),))(
    lambda it, _: {"replicaId": 2, "topics": with_partitions(it, "topic", leaderEpoch=0)}
)


@case("DeleteRecords", (TOPIC, DELETE))
def _(it: Scene, name: str) -> Message:
    it.s.append(it.s.topic(name), batch())
    names = (name, "closed", "closed-missing")
    topics = [{"name": each, "partitions": [{"offset": 1}]} for each in names]
    return {"timeoutMs": TIMEOUT_MS, "topics": topics}


case("DescribeProducers", (TOPIC, READ))(
    lambda it, _: {
        "topics": [
            {"name": name, "partitionIndexes": [0]}
            for name in (*(topic.name for topic in named(it)), "not valid")
        ]
    }
)


# Topics.
@case("Metadata", (TOPIC, DESCRIBE), title="by name", versions=since(4))
def _(it: Scene, _: str) -> Message:
    topics = [{"name": topic.name} for topic in named(it)]
    return {"topics": topics, "allowAutoTopicCreation": False}


case("Metadata", (TOPIC, DESCRIBE), title="of all")(
    lambda it, _: {"topics": None if it.s.version else []}
)
case("Metadata", title="of closed names alone")(
    lambda *_: {"topics": [{"name": "closed"}, {"name": "closed-missing"}]}
)
case("Metadata", (TOPIC, DESCRIBE), title="by id", versions=since(12))(
    lambda it, _: {
        "topics": [{"name": None, "topicId": t.id} for t in (it.open, it.secret, Topic(""))]
    }
)
case("Metadata", (TOPIC, DESCRIBE), title="with operations", versions=since(8))(
    lambda it, _: {
        "topics": [{"name": topic.name} for topic in named(it)],
        "allowAutoTopicCreation": False,
        "includeTopicAuthorizedOperations": True,
        "includeClusterAuthorizedOperations": it.s.version <= 10,
    }
)
# Kafka creates the topic after its reply, and ringroad before.
case("Metadata", (TOPIC, DESCRIBE), (TOPIC, CREATE), title="that creates", is_loose=True)(
    lambda _, name: {"topics": [{"name": name}, {"name": "closed-missing"}]}
)
# Two at a time, since Kafka lists those that it refuses in the order of a hash table.
case("DescribeTopicPartitions", (TOPIC, DESCRIBE), title="by name")(
    lambda *_: {"topics": [{"name": "open"}, {"name": "closed"}]}
)
case("DescribeTopicPartitions", (TOPIC, DESCRIBE), title="of missing ones")(
    lambda *_: {"topics": [{"name": "open-missing"}, {"name": "closed"}]}
)
case("DescribeTopicPartitions", (TOPIC, DESCRIBE), title="of all")(
    lambda *_: {"topics": [], "responsePartitionLimit": 2}
)


@case("CreateTopics", (TOPIC, CREATE), others=((CLUSTER, CREATE),), is_loose=True)
def _(_: Scene, name: str) -> Message:
    names = (name, "open", "closed", "closed-twice", "closed-twice")
    return {"timeoutMs": TIMEOUT_MS, "topics": [new_topic(each) for each in names]}


@case("DeleteTopics", (TOPIC, DELETE), title="by name", others=((CLUSTER, ALL),))
def _(it: Scene, name: str) -> Message:
    names = [it.s.topic(name).name, "open-missing", "closed-missing"]
    if it.s.version < 6:
        return {"timeoutMs": TIMEOUT_MS, "topicNames": names}
    return {"timeoutMs": TIMEOUT_MS, "topics": [{"name": each} for each in names]}


@case("DeleteTopics", (TOPIC, DELETE), title="by id", versions=since(6))
def _(it: Scene, name: str) -> Message:
    ids = (it.s.topic(name).id, it.secret.id, UNKNOWN_ID)
    return {"timeoutMs": TIMEOUT_MS, "topics": [{"name": None, "topicId": each} for each in ids]}


@case("CreatePartitions", (TOPIC, ALTER))
def _(it: Scene, name: str) -> Message:
    names = (it.s.topic(name).name, "closed", "open-missing", "closed-twice", "closed-twice")
    topics = [{"name": each, "count": 3, "assignments": None} for each in names]
    return {"timeoutMs": TIMEOUT_MS, "topics": topics}


# Settings.
def _resources(kind: int, names: list[str], **fields: object) -> Message:
    return {"resources": [{"resourceType": kind, "resourceName": it, **fields} for it in names]}


case("DescribeConfigs", (TOPIC, DESCRIBE_CONFIGS), others=((TOPIC, ALTER_CONFIGS),))(
    lambda it, _: _resources(TOPIC, [t.name for t in named(it)], configurationKeys=["flush.ms"])
)
for kind in (BROKER, LOGGERS):
    case("DescribeConfigs", (CLUSTER, DESCRIBE_CONFIGS), title=f"of type {kind}", is_loose=True)(
        lambda *_, kind=kind: _resources(kind, ["1"], configurationKeys=["root"])
    )
for api in ("AlterConfigs", "IncrementalAlterConfigs"):
    case(api, (TOPIC, ALTER_CONFIGS))(
        lambda it, name: _resources(
            TOPIC,
            [it.s.topic(name).name, "closed", "open-missing", "closed-missing"],
            configs=[{"name": "retention.bytes", "value": "123456789"}],
        )
    )
    case(api, (CLUSTER, ALTER_CONFIGS), title="of a broker")(
        lambda _, name: _resources(
            BROKER, ["1"], configs=[{"name": "max.connections", "value": str(9000 + len(name))}]
        )
    )
case("IncrementalAlterConfigs", (CLUSTER, ALTER_CONFIGS), title="of a logger")(
    lambda *_: _resources(LOGGERS, ["1"], configs=[{"name": "root", "value": "INFO"}])
)


# Groups.
def finding(kind: int) -> Build:
    return lambda it, _: (
        {"keyType": kind}
        | ({"key": "open"} if it.s.version < 4 else {"coordinatorKeys": ["closed", "open"]})
    )


for kind, resource in enumerate((GROUP, TRANSACTION)):
    case("FindCoordinator", (resource, DESCRIBE), title=f"of type {kind}", versions=since(kind))(
        finding(kind)
    )
case("JoinGroup", (GROUP, READ), is_loose=True)(
    lambda _, name: {
        "groupId": name,
        "sessionTimeoutMs": LONG_MS,
        "rebalanceTimeoutMs": LONG_MS,
        "protocolType": "test",
        "protocols": [{"name": "only", "metadata": b""}],
    }
)
case("SyncGroup", (GROUP, READ))(
    lambda *_: {"groupId": "open", "memberId": "m", "protocolType": "test", "protocolName": "only"}
)
case("Heartbeat", (GROUP, READ))(lambda *_: {"groupId": "open", "memberId": "m"})
case("LeaveGroup", (GROUP, READ))(
    lambda it, _: (
        {"groupId": "open"}
        | ({"memberId": "m"} if it.s.version < 3 else {"members": [{"memberId": "m"}]})
    )
)
case("ConsumerGroupHeartbeat", (GROUP, READ), (TOPIC, DESCRIBE))(
    lambda _, name: joining(name, subscribedTopicNames=["open"])
)
case("ListGroups", (GROUP, DESCRIBE), others=((CLUSTER, DESCRIBE),))(lambda *_: {})
case("DescribeGroups", (GROUP, DESCRIBE))(
    lambda it, _: {
        "groups": ["open", "closed", "open-missing", "closed-missing"],
        "includeAuthorizedOperations": it.s.version >= 3,
    }
)
case("ConsumerGroupDescribe", (GROUP, DESCRIBE), (TOPIC, DESCRIBE))(
    lambda *_: {
        "groupIds": ["open-narrow", "open-wide", "closed-narrow", "closed-missing"],
        "includeAuthorizedOperations": True,
    }
)
case("DeleteGroups", (GROUP, DELETE))(
    lambda it, name: {"groupsNames": [it.commit(name), "closed", "closed", "closed-missing"]}
)
case("OffsetCommit", (GROUP, READ), (TOPIC, READ))(
    lambda it, name: {"groupId": name, "topics": with_partitions(it, committedOffset=2)}
)
case("OffsetDelete", (GROUP, DELETE), (TOPIC, READ))(
    lambda it, name: {"groupId": it.commit(name), "topics": with_partitions(it)}
)


def _offset_fetch(it: Scene, topics: list[Message] | None) -> Message:
    if it.s.version < 8:
        return {"groupId": "open", "topics": topics}
    return {"groups": [{"groupId": group, "topics": topics} for group in ("closed", "open")]}


case("OffsetFetch", (GROUP, DESCRIBE), (TOPIC, DESCRIBE))(
    lambda it, _: _offset_fetch(it, [{"name": t.name, "partitionIndexes": [0]} for t in named(it)])
)
case("OffsetFetch", (GROUP, DESCRIBE), (TOPIC, DESCRIBE), title="of all", versions=since(2))(
    lambda it, _: _offset_fetch(it, None)
)

# Transactions.
case("InitProducerId", (TOPIC, WRITE), others=((CLUSTER, IDEMPOTENT_WRITE),))(
    lambda *_: {"transactionalId": None}
)
case("InitProducerId", (TRANSACTION, WRITE), title="transactional")(
    lambda _, name: {"transactionalId": name, "transactionTimeoutMs": LONG_MS}
)


def _adding(it: Scene, name: str, *topics: str) -> Message:
    return producer(it, name).claim(topics=[{"name": each, "partitions": [0]} for each in topics])


case("AddPartitionsToTxn", (TRANSACTION, WRITE), (TOPIC, WRITE), versions=range(4))(
    lambda it, name: as_older_add(_adding(it, name, "open"))
)
case("AddPartitionsToTxn", (TRANSACTION, WRITE), (TOPIC, WRITE), title="mixed", versions=range(4))(
    lambda it, name: as_older_add(
        _adding(it, name, *(topic.name for topic in named(it)), "__consumer_offsets")
    )
)
case("AddPartitionsToTxn", (CLUSTER, CLUSTER_ACTION), title="as a broker", versions=since(4))(
    lambda it, name: {"transactions": [_adding(it, name, "open")]}
)
case("AddOffsetsToTxn", (TRANSACTION, WRITE), (GROUP, READ))(
    lambda it, name: producer(it, name).claim(groupId=name)
)


@case("TxnOffsetCommit", (TRANSACTION, WRITE), (GROUP, READ), (TOPIC, READ))
def _(it: Scene, name: str) -> Message:
    writer = producer(it, name)
    writer.add_offsets(name)
    return writer.claim(groupId=name, topics=with_partitions(it, committedOffset=2))


@case("EndTxn", (TRANSACTION, WRITE))
def _(it: Scene, name: str) -> Message:
    writer = producer(it, name)
    writer.add(it.closed, 1)
    return writer.claim(committed=True)


case("WriteTxnMarkers", (CLUSTER, CLUSTER_ACTION), others=((CLUSTER, ALTER),))(
    lambda *_: {
        "markers": [{"producerId": 7777, "topics": [{"name": "closed", "partitionIndexes": [1]}]}]
    }
)
case("ListTransactions", (TRANSACTION, DESCRIBE))(lambda *_: {"stateFilters": ["Ongoing"]})
case("DescribeTransactions", (TRANSACTION, DESCRIBE), (TOPIC, DESCRIBE))(
    lambda *_: {"transactionalIds": ["open", "closed", "open-missing", "closed-missing"]}
)

# The cluster.
case("DescribeAcls", (CLUSTER, DESCRIBE))(lambda *_: selecting(admin_acl(TOPIC)))
case("CreateAcls", (CLUSTER, ALTER))(
    lambda _, name: {"creations": [acl(TOPIC, name, READ, "*", principal="User:other")]}
)


@case("DeleteAcls", (CLUSTER, ALTER))
def _(it: Scene, name: str) -> Message:
    doomed = acl(TOPIC, name, READ, "*", principal="User:other")
    it.create([doomed])
    return {"filters": [selecting(doomed)]}


case("DescribeLogDirs", (CLUSTER, DESCRIBE), is_loose=True)(
    lambda *_: {"topics": [{"topic": "open", "partitions": [0]}]}
)
case("AlterReplicaLogDirs", (CLUSTER, ALTER))(
    lambda it, _: {
        "dirs": [{"path": it.s.data_dir, "topics": [{"name": "open", "partitions": [0]}]}]
    }
)
case("ElectLeaders", (CLUSTER, ALTER))(
    lambda *_: {"topicPartitions": [{"topic": "open", "partitions": [0]}]}
)
case("ElectLeaders", title="of all", is_loose=True)(lambda *_: {"topicPartitions": None})
case("AlterPartitionReassignments", (CLUSTER, ALTER))(
    lambda *_: {"topics": [{"name": "open", "partitions": [{"replicas": [1]}]}]}
)
case("ListPartitionReassignments", (CLUSTER, DESCRIBE))(
    lambda *_: {"topics": [{"name": "open", "partitionIndexes": [0]}]}
)
case("UnregisterBroker", (CLUSTER, ALTER))(lambda *_: {"brokerId": 9})
case("DescribeQuorum", (CLUSTER, DESCRIBE), is_loose=True)(
    lambda *_: {"topics": [{"topicName": "__cluster_metadata", "partitions": [{}]}]}
)
for api in ("AddRaftVoter", "RemoveRaftVoter"):
    case(api, (CLUSTER, ALTER))(lambda *_: {"clusterId": "another", "voterId": 9})
case("SaslHandshake")(lambda *_: {"mechanism": "PLAIN"})
case("SaslAuthenticate")(lambda *_: {"authBytes": b"token"})
case("DescribeClientQuotas", (CLUSTER, DESCRIBE_CONFIGS))(
    lambda *_: {"components": [{"entityType": "user", "match": "nobody"}]}
)
case("AlterClientQuotas", (CLUSTER, ALTER_CONFIGS))(
    lambda _, name: {
        "entries": [
            {
                "entity": [{"entityType": "user", "entityName": name}],
                "ops": [{"key": "producer_byte_rate", "value": 1e6}],
            }
        ]
    }
)
case("DescribeUserScramCredentials", (CLUSTER, DESCRIBE))(
    lambda *_: {"users": [{"name": "nobody"}]}
)
case("AlterUserScramCredentials", (CLUSTER, ALTER))(
    lambda _, name: {
        "upsertions": [
            {
                "name": name,
                "mechanism": 1,
                "iterations": 4096,
                "salt": b"salt",
                "saltedPassword": bytes(32),
            }
        ]
    }
)
