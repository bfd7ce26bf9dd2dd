"""The brokers that are compared, and how each is set up."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "interop"))
from brokers import Broker, Kafka, Ringroad

ROOT = Path(__file__).resolve().parent.parent
# `baseline` is a second ringroad binary.
SYSTEMS = ("ringroad", "baseline", "floor", "kafka")

# What kafka-server-start.sh and kafka-run-class.sh pass, less JMX and the GC log.
KAFKA_JVM_FLAGS = (
    "-Xmx1G",
    "-Xms1G",
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
)
# The kernel sizes socket buffers, as it does for the floor.
SHARED_PROPERTIES = {
    "socket.send.buffer.bytes": "-1",
    "socket.receive.buffer.bytes": "-1",
    "replica.socket.receive.buffer.bytes": "-1",
}
# So that retention acts within a measurement.
EAGER_RETENTION = {"log.retention.check.interval.ms": "1000"}
KAFKA_PROPERTIES = {
    # By default a deleted topic's files stay for a minute, and their dirty pages with them.
    "log.segment.delete.delay.ms": "100",
    "log.initial.task.delay.ms": "1000",
    # On one core, more threads only add switches. Four can still flush four partitions at once.
    "num.network.threads": "1",
    "num.io.threads": "4",
}
# Notes the moment of the start in the broker's scratch folder, then becomes the broker.
NOTE_START = ("sh", "-c", 'date +%s.%N > started && exec "$@"', "sh")


class Floor(Broker):
    def __init__(self, binary: Path, prefix: Sequence[str], scratch_parent: Path) -> None:
        self.binary = binary
        super().__init__(prefix=prefix, scratch_parent=scratch_parent)

    def _prepare(self) -> list[str]:
        return [str(self.binary), str(self.port), str(self.data_dir)]

    def _is_ready(self) -> bool:
        return b"is ready\n" in self.stdout_path.read_bytes()


def make(
    system: str, options: argparse.Namespace, cores: Sequence[int], extra: Mapping[str, str] = {}
) -> Broker:
    """A node that is yet to be started, with `extra` settings."""
    prefix = [*NOTE_START, "taskset", "-c", ",".join(map(str, cores))]
    scratch = options.scratch
    if system == "floor":
        return Floor(options.floor, prefix, scratch)
    if system == "kafka":
        properties = {**SHARED_PROPERTIES, **KAFKA_PROPERTIES, **extra}
        flags = KAFKA_JVM_FLAGS
        return Kafka(jvm_flags=flags, properties=properties, prefix=prefix, scratch_parent=scratch)
    binary = options.baseline if system == "baseline" else options.ringroad
    properties = {**SHARED_PROPERTIES, **extra}
    return Ringroad(binary=binary, properties=properties, prefix=prefix, scratch_parent=scratch)


def started_unix_s(broker: Broker) -> float:
    return float((broker.scratch / "started").read_text())
