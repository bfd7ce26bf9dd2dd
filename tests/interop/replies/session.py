"""One run of a scenario against one broker at one version, and the transcript that it leaves."""

from collections.abc import Mapping
from dataclasses import dataclass

from brokers import HOST, Broker
from replies.normalise import UNKNOWN_ID, Normaliser
from replies.wire import Codec, Connection, InexpressibleError, Message
from waiting import wait_until

TIMEOUT_MS = 30_000
MIB = 1 << 20

# The versions for requests that only set the scene or look at its outcome.
HELPER_VERSIONS = {
    "ApiVersions": 3,
    "Metadata": 12,
    "Produce": 12,
    "Fetch": 12,
    "ListOffsets": 7,
    "CreateTopics": 7,
    "DeleteTopics": 5,
    "DeleteRecords": 2,
    "DescribeConfigs": 4,
    "IncrementalAlterConfigs": 1,
    "InitProducerId": 4,
    "CreatePartitions": 3,
    "FindCoordinator": 4,
    "JoinGroup": 9,
    "SyncGroup": 5,
    "Heartbeat": 4,
    "LeaveGroup": 5,
    "ConsumerGroupHeartbeat": 1,
    "OffsetCommit": 9,
    "OffsetFetch": 9,
    "DescribeGroups": 6,
    "ConsumerGroupDescribe": 1,
    "AddPartitionsToTxn": 3,
    "AddOffsetsToTxn": 3,
    "TxnOffsetCommit": 3,
    "EndTxn": 3,
    "DescribeTransactions": 0,
    "DescribeProducers": 0,
    "DescribeAcls": 3,
    "CreateAcls": 3,
    "DeleteAcls": 3,
}


@dataclass(frozen=True)
class Topic:
    name: str
    id: str = UNKNOWN_ID


def produce_request(topic: Topic, records: bytes | None, partition: int = 0) -> Message:
    data = [{"index": partition, "records": records}]
    topics = [{"name": topic.name, "topicId": topic.id, "partitionData": data}]
    return {"acks": -1, "timeoutMs": TIMEOUT_MS, "topicData": topics}


def fetch_topic(topic: Topic, offsets: Mapping[int, int], **fields: object) -> Message:
    """`offsets` says where to read each partition from; `fields` apply to each partition."""
    partitions = [
        {"partition": index, "fetchOffset": offset, "partitionMaxBytes": MIB, **fields}
        for index, offset in offsets.items()
    ]
    return {"topic": topic.name, "topicId": topic.id, "partitions": partitions}


def offsets_request(topic: Topic, timestamp: int, partition: int = 0, **fields: object) -> Message:
    partitions = [{"partitionIndex": partition, "timestamp": timestamp, **fields}]
    topics = [{"name": topic.name, "partitions": partitions}]
    return {"replicaId": -1, "timeoutMs": TIMEOUT_MS, "topics": topics}


def delete_records_request(topic: Topic, offset: int, partition: int = 0) -> Message:
    partitions = [{"partitionIndex": partition, "offset": offset}]
    return {"timeoutMs": TIMEOUT_MS, "topics": [{"name": topic.name, "partitions": partitions}]}


def new_topic(name: str, configs: Mapping[str, str | None] = {}, **fields: object) -> Message:
    pairs = [{"name": key, "value": value} for key, value in configs.items()]
    return {"name": name, "numPartitions": 1, "replicationFactor": 1, "configs": pairs, **fields}


class Session:
    """Starts on a broker with no topics but internal ones, and leaves it so."""

    def __init__(self, codec: Codec, broker: Broker, api: str, version: int, prefix: str) -> None:
        self.api = api
        self.version = version
        self.data_dir = str(broker.data_dir)
        self._codec, self._port = codec, broker.port
        self._connections: list[Connection] = []
        self.connection = self.connect()
        self.transcript: dict[str, Message] = {}
        self.skipped: set[str] = set()
        self._helper = Connection(codec, broker.port)
        self._prefix = prefix
        self._normaliser = Normaliser(broker, prefix)

    def connect(self, source: str = HOST) -> Connection:
        """A further connection, closed with the session."""
        self._connections.append(Connection(self._codec, self._port, source))
        return self._connections[-1]

    def learn_member(self, member_id: str) -> None:
        self._normaliser.learn_member(member_id)

    def check(self, case: str, body: Message) -> Message | None:
        """Sends the API and version under test, and puts the reply in the transcript.

        A case that this version has no fields for is skipped.
        """
        try:
            sent = self.connection.send(self.api, self.version, body)
        except InexpressibleError:
            self.skipped.add(case)
            return None
        reply = self.connection.receive(self.api, self.version, sent)
        self.note(case, reply)
        return reply

    def observe(self, case: str, api: str, body: Message) -> None:
        """Puts the reply of another API in the transcript, to show what a case did."""
        self.note(case, self.call(api, body))

    def observe_log(self, case: str, topic: Topic, partitions: int = 1) -> None:
        offsets = dict.fromkeys(range(partitions), 0)
        self.observe(case, "Fetch", {"topics": [fetch_topic(topic, offsets)]})

    def note(self, case: str, reply: Message | None) -> None:
        assert case not in self.transcript, f"two cases are named {case!r}"
        closed = {"connection": "closed"}
        self.transcript[case] = self._normaliser.normalise(self.api, reply or closed)

    def call(self, api: str, body: Message, version: int | None = None) -> Message:
        """A request on a second connection, left out of the transcript."""
        version = HELPER_VERSIONS[api] if version is None else version
        reply = self._helper.receive(api, version, self._helper.send(api, version, body))
        assert reply is not None, f"the broker closed the connection on {api}"
        return reply

    def name(self, alias: str) -> str:
        """A topic name that no other session uses. The transcript shows it as `alias`."""
        return self._prefix + alias

    def topic(self, alias: str, partitions: int = 1, configs: Mapping[str, str] = {}) -> Topic:
        """Creates a topic and waits until it is served."""
        request = {"topics": [new_topic(self.name(alias), configs, numPartitions=partitions)]}
        (created,) = self.call("CreateTopics", request)["topics"]
        assert created["errorCode"] == 0, created
        topic = Topic(created["name"], created["topicId"])
        self._normaliser.learn_topic(topic.name, topic.id)
        wait_until(
            lambda: all(self._is_served(topic, index) for index in range(partitions)),
            f"{topic.name} is served",
        )
        return topic

    def append(self, topic: Topic, *batches: bytes, partition: int = 0) -> None:
        for batch in batches:
            reply = self.call("Produce", produce_request(topic, batch, partition))
            assert reply["responses"][0]["partitionResponses"][0]["errorCode"] == 0, reply

    def producer_id(self) -> int:
        granted: Message = {}

        def is_granted() -> bool:
            granted.update(self.call("InitProducerId", {"transactionalId": None}))
            return bool(granted["errorCode"] == 0)

        wait_until(is_granted, "a producer id is granted")
        return int(granted["producerId"])

    def settle(self) -> None:
        """Waits until every change made so far has taken effect.

        Kafka answers before it applies a change, but applies changes in order.
        """
        marker = self.topic("marker")
        self.call("DeleteTopics", {"topicNames": [marker.name], "timeoutMs": TIMEOUT_MS})
        wait_until(lambda: marker.name not in self._topic_names(), "the marker topic is gone")

    def close(self) -> None:
        for connection in self._connections:
            connection.close()
        if names := self._topic_names():
            self.call("DeleteTopics", {"topicNames": names, "timeoutMs": TIMEOUT_MS})
            wait_until(lambda: not self._topic_names(), "all topics are gone")
        self._helper.close()

    def _topic_names(self) -> list[str]:
        topics = self.call("Metadata", {"topics": None})["topics"]
        return [topic["name"] for topic in topics if not topic["isInternal"]]

    def _is_served(self, topic: Topic, partition: int) -> bool:
        reply = self.call("ListOffsets", offsets_request(topic, -1, partition))
        return bool(reply["topics"][0]["partitions"][0]["errorCode"] == 0)
