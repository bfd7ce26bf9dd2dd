"""Creates, changes and deletes the topics that workloads keep from one measurement to the next."""

import itertools
import os
import socket
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import gauges

from brokers import HOST, Broker, BrokerError
from clusters import Reply, array, exchange, string

CREATE_TOPICS, DELETE_TOPICS, ALTER_CONFIGS, CREATE_PARTITIONS = 19, 20, 33, 37
TOPIC_RESOURCE = b"\2"
TIMEOUT_S = 180
TIMEOUT = struct.pack(">i", TIMEOUT_S * 1000)
# Kafka refuses a change of more than 10,000 metadata records.
PARTITIONS_AT_ONCE_MAX = 5000

_numbers = itertools.count()


def connect(broker: Broker) -> socket.socket:
    return socket.create_connection((HOST, broker.port), TIMEOUT_S)


def _ask(broker: Broker, key: int, version: int, body: bytes) -> Reply:
    """Gives the reply from its only result on."""
    with connect(broker) as connection:
        reply = exchange(connection, key, version, body)
    reply.take("ii")
    return reply


def _check(broker: Broker, code: int, doing: str) -> None:
    if code != 0:
        raise BrokerError(f"{broker.name} answered {doing} with error {code}")


def _settings(configs: Mapping[str, str]) -> bytes:
    return array([string(key) + string(value) for key, value in configs.items()])


def create(broker: Broker, name: str, partitions: int, configs: Mapping[str, str] = {}) -> None:
    count = min(partitions, PARTITIONS_AT_ONCE_MAX)
    topic = string(name) + struct.pack(">ih", count, -1) + array([]) + _settings(configs)
    reply = _ask(broker, CREATE_TOPICS, 4, array([topic]) + TIMEOUT + b"\0")
    reply.string()
    _check(broker, reply.take("h"), f"creating {name}")
    while count < partitions:
        count = min(partitions, count + PARTITIONS_AT_ONCE_MAX)
        topic = string(name) + struct.pack(">ii", count, -1)
        reply = _ask(broker, CREATE_PARTITIONS, 0, array([topic]) + TIMEOUT + b"\0")
        reply.string()
        _check(broker, reply.take("h"), f"growing {name}")


def configure(broker: Broker, name: str, configs: Mapping[str, str]) -> None:
    """Replaces all the topic's settings."""
    resource = TOPIC_RESOURCE + string(name) + _settings(configs)
    reply = _ask(broker, ALTER_CONFIGS, 0, array([resource]) + b"\0")
    _check(broker, reply.take("h"), f"configuring {name}")


def delete(broker: Broker, name: str) -> None:
    """Returns once the files are gone, so that removing them runs into no measurement."""
    reply = _ask(broker, DELETE_TOPICS, 1, array([string(name)]) + TIMEOUT)
    reply.string()
    _check(broker, reply.take("h"), f"deleting {name}")
    gauges.wait_until_removed(broker.data_dir, name)


@contextmanager
def temporary(
    brokers: Sequence[Broker], partitions: int, configs: Mapping[str, str] = {}
) -> Iterator[str]:
    """A new topic of one name on each of `brokers`."""
    name = f"load{next(_numbers):04}"
    with ExitStack() as stack:
        for broker in brokers:
            create(broker, name, partitions, configs)
            stack.callback(delete, broker, name)
        try:
            yield name
        except BaseException:
            # The nodes are about to be thrown away, and may not answer.
            stack.pop_all()
            raise


def segments(broker: Broker, name: str) -> list[Path]:
    return sorted(broker.data_dir.glob(f"{name}-*/*.log"))


def flush(broker: Broker, name: str) -> None:
    """So that the kernel's writing back runs into no measurement."""
    for path in segments(broker, name):
        with path.open("rb") as file:
            os.fdatasync(file)


def evict(broker: Broker, name: str) -> None:
    """Drops a flushed topic's records from the page cache."""
    for path in segments(broker, name):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
