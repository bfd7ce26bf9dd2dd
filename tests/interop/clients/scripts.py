"""Runs ringroad's commands, and the programs behind the Kafka scripts that they stand in for."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from brokers import Broker, java_command, ringroad_binary
from clients.drivers import TIMEOUT_S

CLASSES = {"console-producer": "ConsoleProducer", "console-consumer": "consumer.ConsoleConsumer"}


def ours(broker: Broker, script: str, *arguments: str) -> list[str]:
    return [str(ringroad_binary()), script, "--bootstrap-server", broker.address, *arguments]


def kafkas(broker: Broker, script: str, *arguments: str) -> list[str]:
    command = java_command(f"org.apache.kafka.tools.{CLASSES[script]}")
    return [*command, "--bootstrap-server", broker.address, *arguments]


def run(command: Sequence[str], stdin: bytes = b"") -> bytes:
    return subprocess.check_output(command, input=stdin, timeout=TIMEOUT_S)


@contextmanager
def running(command: Sequence[str], output: Path) -> Iterator["subprocess.Popen[bytes]"]:
    with output.open("wb") as file, subprocess.Popen(command, stdout=file) as process:
        try:
            yield process
        finally:
            process.kill()


def each(flag: str, *values: str) -> list[str]:
    return [word for value in values for word in (flag, value)]


def create_topics(broker: Broker, partitions: int, *names: str) -> None:
    admin = AdminClient({"bootstrap.servers": broker.address})
    for future in admin.create_topics([NewTopic(name, partitions, 1) for name in names]).values():
        future.result(TIMEOUT_S)
