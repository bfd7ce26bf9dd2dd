"""Consumers that catch up on a cached log, and consumers that wait at its tail."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import loads
import topics
from loads import MIB, Usage
from rig import Figures, Rig, Workload

from .produce import PARTITIONS

LOG_BYTES = 256 * MIB
FAN_OUT = 4
# One record a request at a fixed rate, so that a quicker broker is not sent more requests.
STEADY_WRITER = "--record-size 16000 --batch-size 0 --connections 4 --rate 1000"


@contextmanager
def cached_log(rig: Rig, among: Sequence[str]) -> Iterator[str]:
    nodes = [rig.node(system) for system in among]
    with topics.temporary(nodes, PARTITIONS) as topic:
        for node in nodes:
            loads.fill(rig, node, topic, rig.sized(LOG_BYTES))
        yield topic


def catching_up(rig: Rig, name: str, fetch_size: str) -> None:
    with cached_log(rig, rig.systems) as topic:
        flags = f"--mode consume --connections 4 --fetch-size {fetch_size} --topic {topic}"
        rig.compare(
            {name: lambda system: loads.flat_out(rig, [rig.node(system)], flags, "GB")}, rig.systems
        )


def write_steadily(rig: Rig, system: str, flags: str) -> tuple[Usage, int, int]:
    """What the broker used, and the records and bytes that were written."""
    flags = f"{STEADY_WRITER} {flags} {loads.window(rig.seconds)}"
    report, watch = loads.watched_bench(rig, [rig.node(system)], flags)
    flow = report["produce"]
    return watch.during(flow), flow["records"], flow["bytes"]


def cost_of_readers(alone: tuple[Usage, int, int], followed: tuple[Usage, int, int]) -> Figures:
    """For each GB that the readers got: what they added, and all that the broker used."""
    (before, _, bytes_before), (after, _, bytes_after) = alone, followed
    writing, both = before.cpu_s * 1e9 / bytes_before, after.cpu_s * 1e9 / bytes_after
    cost = {"cpu_s_per_gb": (both - writing) / FAN_OUT, "with_writes_s_per_gb": both / FAN_OUT}
    return cost | after.conditions()


def tail(rig: Rig) -> None:
    with topics.temporary([rig.node(system) for system in rig.systems], PARTITIONS) as topic:

        def case(system: str) -> Figures:
            readers = f"--mode end-to-end --fan-out {FAN_OUT}"
            alone = write_steadily(rig, system, f"--topic {topic}")
            return cost_of_readers(alone, write_steadily(rig, system, f"--topic {topic} {readers}"))

        rig.compare({"fetch-tail": case}, rig.systems)


WORKLOADS: dict[str, Workload] = {
    "fetch-1m": lambda rig: catching_up(rig, "fetch-1m", "1MiB"),
    "fetch-64k": lambda rig: catching_up(rig, "fetch-64k", "64KiB"),
    "fetch-tail": tail,
}
