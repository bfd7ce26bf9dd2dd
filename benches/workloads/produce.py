"""Producers, flat out."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import gauges
import loads
import topics
from loads import BATCH_1M, BATCH_16K, SMALL
from rig import Figures, Rig, Workload

from brokers import Broker

PARTITIONS = 4
KEYED = "--record-size 100 --batch-size 1KiB --keys 1000000"


def on_new_topic(rig: Rig, nodes: Sequence[Broker], flags: str) -> Figures:
    """For loads that write so much that the topic must go before the kernel writes it back."""
    with topics.temporary(nodes[:1], PARTITIONS) as topic:
        figures = loads.flat_out(rig, nodes, f"{flags} --topic {topic}", "GB")
    for node in nodes[1:]:
        gauges.wait_until_removed(node.data_dir, topic)
    return figures


def by_the_request(
    rig: Rig,
    name: str,
    flags: str,
    among: Sequence[str],
    partitions: int = PARTITIONS,
    configs: Mapping[str, str] = {},
) -> None:
    with topics.temporary([rig.node(system) for system in among], partitions, configs) as topic:

        def case(system: str) -> Figures:
            return loads.flat_out(rig, [rig.node(system)], f"{flags} --topic {topic}", "request")

        rig.compare({name: case}, among)


def by_the_byte(rig: Rig, name: str, flags: str, among: Sequence[str]) -> None:
    rig.compare({name: lambda system: on_new_topic(rig, [rig.node(system)], flags)}, among)


def keyed(rig: Rig) -> None:
    flags = f"{KEYED} --connections {rig.sized(200)}"
    by_the_request(rig, "keyed-1000", flags, rig.brokers, rig.sized(1000))


def flushed(rig: Rig) -> None:
    flags = f"{SMALL} --connections 32"
    by_the_request(rig, "flush-32", flags, rig.brokers, configs={"flush.messages": "1"})


def under_epoll(rig: Rig) -> None:
    for system in (it for it in rig.brokers if it == "ringroad"):
        with ExitStack() as stack:
            made = {it: rig.make(system, {"ringroad.io": it}) for it in ("io_uring", "epoll")}
            nodes = {name: stack.enter_context(node) for name, node in made.items()}
            for name in rig.turns(list(nodes)):
                with topics.temporary([nodes[name]], PARTITIONS) as topic:
                    flags = f"{SMALL} --connections 32 --topic {topic}"
                    small = loads.flat_out(rig, [nodes[name]], flags, "request")
                rig.note(f"{name}-small-32", system, small)
                rig.note(f"{name}-batch-16k", system, on_new_topic(rig, [nodes[name]], BATCH_16K))


def replicated(rig: Rig) -> None:
    rig.close()
    with rig.clusters(3) as nodes:
        rig.compare(
            {"replicated-16k": lambda system: on_new_topic(rig, nodes[system], BATCH_16K)},
            rig.brokers,
            kafka_nodes=nodes.get("kafka", ()),
        )


WORKLOADS: dict[str, Workload] = {
    "small-32": lambda rig: by_the_request(
        rig, "small-32", f"{SMALL} --connections 32", rig.systems
    ),
    "small-1": lambda rig: by_the_request(rig, "small-1", f"{SMALL} --connections 1", rig.systems),
    "batch-16k": lambda rig: by_the_byte(rig, "batch-16k", BATCH_16K, rig.systems),
    "batch-1m": lambda rig: by_the_byte(rig, "batch-1m", BATCH_1M, rig.systems),
    "lz4": lambda rig: by_the_byte(rig, "lz4", f"{BATCH_16K} --compression lz4", rig.brokers),
    "zstd": lambda rig: by_the_byte(rig, "zstd", f"{BATCH_16K} --compression zstd", rig.brokers),
    "keyed-1000": keyed,
    "flush-32": flushed,
}
