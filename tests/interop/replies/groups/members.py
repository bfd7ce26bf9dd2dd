"""Members of both protocols, played request by request."""

import struct
from collections.abc import Iterable, Mapping

from replies.session import HELPER_VERSIONS, TIMEOUT_MS, Session, Topic
from replies.wire import Message
from waiting import wait_until

MEMBER_ID_REQUIRED = 79


def _string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def _partitions(topic: Topic, indexes: Iterable[int]) -> bytes:
    numbers = [struct.pack(">i", index) for index in indexes]
    return (
        struct.pack(">i", 1)
        + _string(topic.name)
        + struct.pack(">i", len(numbers))
        + b"".join(numbers)
    )


def subscription(topic: Topic, owned: Iterable[int] = ()) -> bytes:
    """As a classic consumer writes it, at version 1."""
    head = struct.pack(">hi", 1, 1) + _string(topic.name) + struct.pack(">i", -1)
    return head + _partitions(topic, owned)


def assignment(topic: Topic, indexes: Iterable[int]) -> bytes:
    return struct.pack(">h", 1) + _partitions(topic, indexes) + struct.pack(">i", -1)


def commit_request(
    group: str, topic: Topic, offsets: Mapping[int, int], **fields: object
) -> Message:
    """`fields` apply to each partition."""
    partitions = [
        {"partitionIndex": index, "committedOffset": offset, **fields}
        for index, offset in offsets.items()
    ]
    return {"groupId": group, "topics": [{"name": topic.name, "partitions": partitions}]}


def all_offsets(group: str) -> Message:
    return {"groups": [{"groupId": group, "topics": None}]}


class Classic:
    """A member with a connection of its own, on which its JoinGroup or SyncGroup can wait."""

    def __init__(
        self, s: Session, group: str, metadata: bytes = b"data", instance: str | None = None
    ) -> None:
        self.group = s.name(group)
        self.metadata = metadata
        self.instance = instance
        self.id = ""
        self.generation = -1
        self._s = s
        self._connection = s.connect()
        self._waiting = ("", 0, 0)

    def identity(self) -> Message:
        return {"memberId": self.id, "groupInstanceId": self.instance}

    def request(self) -> Message:
        """What Heartbeat and SyncGroup have in common."""
        return self.identity() | {"groupId": self.group, "generationId": self.generation}

    def committer(self) -> Message:
        return self.identity() | {"generationIdOrMemberEpoch": self.generation}

    def join_request(self) -> Message:
        return self.identity() | {
            "groupId": self.group,
            "sessionTimeoutMs": TIMEOUT_MS,
            "rebalanceTimeoutMs": TIMEOUT_MS,
            "protocolType": "consumer",
            "protocols": [{"name": "range", "metadata": self.metadata}],
        }

    def send(self, api: str, body: Message) -> None:
        """At the version under test, if it is that API."""
        version = self._s.version if api == self._s.api else HELPER_VERSIONS[api]
        self._waiting = (api, version, self._connection.send(api, version, body))

    def receive(self, case: str | None = None) -> Message:
        reply = self._connection.receive(*self._waiting)
        assert reply is not None
        if self._waiting[0] == "JoinGroup" and reply["errorCode"] in (0, MEMBER_ID_REQUIRED):
            self.id, self.generation = reply["memberId"], reply["generationId"]
            self._s.learn_member(self.id)
        if case is not None:
            self._s.note(case, reply)
        return reply

    def begin_join(self, **fields: object) -> None:
        """Gets an id first, where the version demands it."""
        version = self._s.version if self._s.api == "JoinGroup" else HELPER_VERSIONS["JoinGroup"]
        if not self.id and self.instance is None and version >= 4:
            self.send("JoinGroup", self.join_request() | fields)
            assert self.receive()["errorCode"] == MEMBER_ID_REQUIRED
        self.send("JoinGroup", self.join_request() | fields)

    def join(self, case: str | None = None, **fields: object) -> Message:
        self.begin_join(**fields)
        return self.receive(case)

    def sync_request(self, assignments: Mapping["Classic", bytes] = {}) -> Message:
        given = [{"memberId": it.id, "assignment": data} for it, data in assignments.items()]
        chosen = {"protocolType": "consumer", "protocolName": "range"}
        return self.request() | chosen | {"assignments": given}

    def sync(self, assignments: Mapping["Classic", bytes] = {}, case: str | None = None) -> None:
        self.send("SyncGroup", self.sync_request(assignments))
        self.receive(case)

    def settle(self, assigned: bytes = b"all", **fields: object) -> "Classic":
        """Makes a stable group of this member alone."""
        assert self.join(None, **fields)["errorCode"] == 0
        self.sync({self: assigned})
        return self

    def leave(self) -> None:
        self._s.call("LeaveGroup", {"groupId": self.group, "members": [self.identity()]})

    def await_rebalance(self) -> None:
        wait_until(lambda: self._s.call("Heartbeat", self.request())["errorCode"], "it must join")


class Consumer:
    """A member of the consumer protocol that holds what it was last told to."""

    def __init__(self, s: Session, group: str, member: str, topic: Topic) -> None:
        self.group = s.name(group)
        self.id = member
        self.epoch = 0
        self.held: list[Message] = []
        self._s = s
        self._topic = topic

    def request(self) -> Message:
        return {"groupId": self.group, "memberId": self.id, "memberEpoch": self.epoch}

    def committer(self) -> Message:
        return {"memberId": self.id, "generationIdOrMemberEpoch": self.epoch}

    def join_request(self) -> Message:
        return self.request() | {
            "memberEpoch": 0,
            "rebalanceTimeoutMs": TIMEOUT_MS,
            "subscribedTopicNames": [self._topic.name],
            # Unlike the uniform one, it leaves no choice of who gets which partition.
            "serverAssignor": "range",
            "topicPartitions": [],
        }

    def join(self, case: str | None = None, **fields: object) -> "Consumer":
        self.send(case, self.join_request() | fields)
        return self

    def beat(self, case: str | None = None, **fields: object) -> None:
        self.send(case, self.request() | fields)

    def acknowledge(self, case: str | None = None) -> None:
        self.beat(case, topicPartitions=self.held)

    def send(self, case: str | None, body: Message) -> None:
        api = "ConsumerGroupHeartbeat"
        if case is not None and api == self._s.api:
            reply = self._s.check(case, body)
        else:
            reply = self._s.call(api, body)
            if case is not None:
                self._s.note(case, reply)
        if reply is not None and reply["errorCode"] == 0:
            self.epoch = reply["memberEpoch"]
            if reply["assignment"] is not None:
                self.held = reply["assignment"]["topicPartitions"]
