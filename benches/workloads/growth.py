"""The cost of a request as cores, connections and partitions are added."""

import os
from contextlib import ExitStack
from functools import partial

import gauges
import loads
import systems
import topics
from loads import BATCH_16K, SMALL
from rig import Figures, Rig, Workload

from brokers import Broker

from .produce import PARTITIONS, on_new_topic

COUNTS = (100, 1000, 10_000)
CROWD = "crowd"


def cores(rig: Rig) -> None:
    """With two, the broker also has the load's core, and the load may use either."""
    both = [rig.load_core, rig.broker_core]
    with ExitStack() as stack:
        # Kafka's threads can be given another core as it runs, so it stays warm.
        wide = {
            system: rig.node(system)
            if system == "kafka"
            else stack.enter_context(systems.make(system, rig.options, both))
            for system in rig.brokers
        }

        def small(node: Broker) -> Figures:
            with topics.temporary([node], PARTITIONS) as topic:
                flags = f"{SMALL} --connections 32 --topic {topic}"
                return loads.flat_out(rig, [node], flags, "request")

        def batched(node: Broker) -> Figures:
            return on_new_topic(rig, [node], BATCH_16K)

        def on(count: int, name: str, system: str) -> Figures:
            load = small if name == "small-32" else batched
            if count == 1:
                return load(rig.node(system))
            with ExitStack() as pins:
                pins.enter_context(gauges.pinned(os.getpid(), both))
                if system == "kafka":
                    pins.enter_context(gauges.pinned(wide[system].pid, both))
                return load(wide[system])

        names = ("small-32", "batch-16k")
        cases = {f"cores-{n}-{name}": partial(on, n, name) for name in names for n in (1, 2)}
        rig.compare(cases, rig.brokers, rig.slow_rounds)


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
    "cores": cores,
    "connections": connections,
    "partitions": partitions,
}
