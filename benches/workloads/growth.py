"""The cost of a request as connections and partitions are added."""

import os
from contextlib import ExitStack
from functools import partial

import loads
import topics
from loads import SMALL
from rig import Figures, Rig, Workload

from brokers import Broker

COUNTS = (100, 1000, 10_000)
CROWD = "crowd"


def small_requests(rig: Rig, topic: str, connections: int, system: str) -> Figures:
    flags = f"{SMALL} --connections {connections} --topic {topic}"
    # So that each connection has several turns.
    stretch = 2 if connections == COUNTS[-1] else 1
    return loads.flat_out(rig, [rig.node(system)], flags, "request", stretch)


def connections(rig: Rig) -> None:
    with topics.temporary([rig.node(system) for system in rig.brokers], rig.sized(100)) as topic:
        cases = {
            f"connections-{count}": partial(small_requests, rig, topic, rig.sized(count))
            for count in COUNTS
        }
        rig.compare(cases, rig.brokers, rig.slow_rounds)


def write_to_each(rig: Rig, node: Broker) -> float:
    """Writes a record to each of the crowd's partitions. Gives the time of the last answer."""
    batch_bytes = 170
    flags = f"--record-size 100 --batch-size 0 --connections 1 --in-flight 100 --topic {CROWD}"
    flags += f" --warm-up 0s --duration 1h --max-bytes {rig.sized(COUNTS[-1]) * batch_bytes}"
    flow = loads.bench(rig, node, flags)["produce"]
    return float(flow["started_unix_us"] / 1e6 + flow["seconds"])


def crowded(rig: Rig, system: str) -> Broker:
    """The shared node, with 10,000 partitions that stay: Kafka is slow to make and remove them."""
    node = rig.node(system)
    if not (node.data_dir / f"{CROWD}-0").exists():
        topics.create(node, CROWD, rig.sized(COUNTS[-1]))
        write_to_each(rig, node)
    return node


def partitions(rig: Rig) -> None:
    nodes = [crowded(rig, system) for system in rig.brokers]
    with ExitStack() as stack:
        names = [stack.enter_context(topics.temporary(nodes, rig.sized(n))) for n in COUNTS[:-1]]
        for node in nodes:
            loads.wait_until_served(rig, node, names[-1])
        os.sync()
        cases = {
            f"partitions-{count}": partial(small_requests, rig, topic, rig.sized(100))
            for count, topic in zip(COUNTS, [*names, CROWD], strict=True)
        }
        rig.compare(cases, rig.brokers, rig.slow_rounds)


WORKLOADS: dict[str, Workload] = {
    "connections": connections,
    "partitions": partitions,
}
