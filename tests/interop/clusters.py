"""Runs several nodes of Apache Kafka or of ringroad as one cluster, and asks them who leads.

Like brokers.py, it needs only the standard library:

    with Cluster(Ringroad) as cluster:
        cluster.create_topic("orders", [[1, 2, 3]])
        cluster.nodes[cluster.active_controller()].kill()
"""

import io
import socket
import struct
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from brokers import HOST, Broker, BrokerError
from waiting import wait_until

METADATA, CREATE_TOPICS, DESCRIBE_QUORUM = 3, 19, 55
REPLY_TIMEOUT_S = 30.0


class Reply:
    """Reads the fields of a reply in turn."""

    def __init__(self, body: bytes) -> None:
        self._body = io.BytesIO(body)

    def take(self, layout: str) -> Any:
        """The last of the fields in a `struct` layout."""
        return struct.unpack(f">{layout}", self._body.read(struct.calcsize(f">{layout}")))[-1]

    def string(self) -> bytes:
        return self._body.read(max(self.take("h"), 0))

    def numbers(self) -> list[int]:
        return [self.take("i") for _ in range(self.take("i"))]


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def array(items: Sequence[bytes]) -> bytes:
    return struct.pack(">i", len(items)) + b"".join(items)


def exchange(connection: socket.socket, key: int, version: int, body: bytes) -> Reply:
    frame = struct.pack(">hhih", key, version, 0, -1) + body
    connection.sendall(struct.pack(">i", len(frame)) + frame)
    with connection.makefile("rb") as stream:
        length = int.from_bytes(stream.read(4))
        reply = stream.read(length)
    if len(reply) < max(length, 4):
        raise ConnectionResetError
    return Reply(reply[4:])


@dataclass(frozen=True)
class Partition:
    leader: int
    leader_epoch: int
    replicas: list[int]
    isr: list[int]


class Cluster:
    """Nodes 1 to `size`, each broker and controller. `make` makes one, as `Ringroad` does."""

    def __init__(
        self, make: Callable[..., Broker], size: int = 3, properties: Mapping[str, str] = {}
    ) -> None:
        self.nodes = {number: make() for number in range(1, size + 1)}
        self.address = ",".join(node.address for node in self.nodes.values())
        controllers = {n: f"{HOST}:{node.controller_port}" for n, node in self.nodes.items()}
        for number, node in self.nodes.items():
            node.properties |= {
                "node.id": str(number),
                "process.roles": "broker,controller",
                "listeners": f"PLAINTEXT://{node.address},CONTROLLER://{controllers[number]}",
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": ",".join(f"{n}@{at}" for n, at in controllers.items()),
                "default.replication.factor": str(size),
                "min.insync.replicas": str(size // 2 + 1),
                **properties,
            }

    def start(self) -> None:
        """Starts all the nodes together, since none is ready without a quorum."""
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            # The first to fail says why the others will.
            for started in as_completed(pool.submit(it.start) for it in self.nodes.values()):
                started.result()

    def kill(self) -> None:
        for node in self.nodes.values():
            node.kill()

    def _ask(self, key: int, version: int, body: bytes, via: int | None) -> Reply:
        """Asks node `via`, or else the first that is listening."""
        for node in self.nodes.values() if via is None else [self.nodes[via]]:
            address = (HOST, node.port)
            with suppress(ConnectionError), socket.create_connection(address) as connection:
                connection.settimeout(REPLY_TIMEOUT_S)
                return exchange(connection, key, version, body)
        raise BrokerError("no node answers")

    def create_topic(
        self, name: str, replicas: Sequence[Sequence[int]], configs: Mapping[str, str] = {}
    ) -> None:
        """With the replicas of each partition. Returns once every node knows of it."""
        assignments = [
            struct.pack(">i", index) + array([struct.pack(">i", node) for node in nodes])
            for index, nodes in enumerate(replicas)
        ]
        settings = [string(key) + string(value) for key, value in configs.items()]
        topic = string(name) + struct.pack(">ih", -1, -1) + array(assignments) + array(settings)
        reply = self._ask(
            CREATE_TOPICS, 4, array([topic]) + struct.pack(">i?", 30_000, False), None
        )
        reply.take("ii")
        reply.string()
        if reply.take("h") != 0:
            raise BrokerError(f"cannot create {name}: {reply.string()!r}")
        self.wait_until_in_sync(name)

    def partitions(self, topic: str, via: int | None = None) -> list[Partition]:
        reply = self._ask(METADATA, 7, array([string(topic)]) + b"\0", via)
        for _ in range(reply.take("ii")):
            reply.take("i"), reply.string(), reply.take("i"), reply.string()
        reply.string(), reply.take("iih"), reply.string()
        found = {}
        for _ in range(reply.take("?i")):
            index = reply.take("hi")
            found[index] = Partition(
                reply.take("i"), reply.take("i"), reply.numbers(), reply.numbers()
            )
            reply.numbers()
        return [found[index] for index in sorted(found)]

    def wait_until_in_sync(self, topic: str) -> None:
        def is_in_sync(via: int) -> bool:
            partitions = self.partitions(topic, via)
            return bool(partitions) and all(len(it.isr) == len(it.replicas) for it in partitions)

        wait_until(lambda: all(map(is_in_sync, self.nodes)), f"all of {topic} is in sync")

    def quorum(self) -> tuple[int, int]:
        """The active controller's node id and its epoch."""
        name = b"__cluster_metadata"
        # Compact arrays and strings, each structure ending in an empty set of tagged fields.
        topic = bytes([len(name) + 1]) + name + b"\2" + struct.pack(">i", 0) + b"\0\0"
        reply = self._ask(DESCRIBE_QUORUM, 0, b"\0\2" + topic + b"\0", None)
        if reply.take("bh") != 0 or reply.take(f"bb{len(name)}sbih") != 0:
            return -1, -1
        return reply.take("i"), reply.take("i")

    def active_controller(self) -> int:
        wait_until(lambda: self.quorum()[0] in self.nodes, "a controller is active")
        return self.quorum()[0]

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes.values():
            node.close()
