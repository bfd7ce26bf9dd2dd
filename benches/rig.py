"""What every workload is given: running nodes, a warmed Kafka, and alternating rounds."""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import gauges
import summary
import systems

from brokers import Broker
from clusters import Cluster

Figures = dict[str, float]
# One measurement of one system, which it is told by name.
Case = Callable[[str], Figures]

# Kafka is warm once its compiler threads take less than this share of its CPU, twice running.
JIT_SHARE_WARM = 0.03
# A Kafka that is warm from another workload gets one part in this many of --jit-seconds.
REWARMING_PARTS = 8
WARMING_PASS_S = 1.5
SLOW_ROUNDS_MAX = 3
WRITTEN_BYTES_MAX = 1 << 30


class Rig:
    def __init__(self, options: argparse.Namespace, load_core: int, broker_core: int) -> None:
        self.options = options
        self.load_core, self.broker_core = load_core, broker_core
        self.systems: list[str] = options.systems
        # The floor has no replication, flushing, recovery or codecs.
        self.brokers = [system for system in self.systems if system != "floor"]
        self.seconds: float = options.seconds
        self.slow_rounds: int = min(options.rounds, SLOW_ROUNDS_MAX)
        # Short of the point where the kernel starts writing back, let alone throttling.
        threshold = gauges.writeback_threshold_bytes() * 3 // 4
        self.written_bytes_max = self.sized(min(WRITTEN_BYTES_MAX, threshold))
        self.suffix = "-reno" if options.reno else ""
        self.samples: list[summary.Sample] = []
        self._shared: dict[str, Broker] = {}
        self._warmed: set[int] = set()

    def sized(self, count: int) -> int:
        """`count` partitions, connections or bytes, unless --shrink asks for fewer."""
        return max(count // int(self.options.shrink), 1)

    def make(self, system: str, extra: Mapping[str, str] = {}) -> Broker:
        """A node of a workload's own, on the broker's core, that is yet to be started."""
        return systems.make(system, self.options, [self.broker_core], extra)

    def node(self, system: str) -> Broker:
        """The node that workloads share, so that Kafka keeps its compiled code."""
        if system not in self._shared:
            self._shared[system] = self.make(system, systems.EAGER_RETENTION).__enter__()
        return self._shared[system]

    def close(self) -> None:
        """Ends the shared nodes. The next workload that wants them gets new ones."""
        while self._shared:
            self._shared.popitem()[1].close()

    @contextmanager
    def clusters(self, size: int) -> Iterator[dict[str, list[Broker]]]:
        """A cluster of each broker, with all its nodes on the broker's core."""
        with ExitStack() as stack:
            running = {}
            for system in self.brokers:
                cluster = Cluster(lambda name=system: self.make(name), size)
                running[system] = list(stack.enter_context(cluster).nodes.values())
            yield running

    def compare(
        self,
        cases: Mapping[str, Case],
        among: Sequence[str],
        rounds: int | None = None,
        kafka_nodes: Sequence[Broker] = (),
    ) -> None:
        """Warms each system, then records every case on every system once a round.

        `kafka_nodes` are the processes that the cases load, if not the shared one.
        """
        for system in among:
            if system == "kafka":
                self.warm(next(iter(cases.values())), kafka_nodes or [self.node(system)])
            else:
                next(iter(cases.values()))(system)
        for system in self.turns(among, rounds):
            for name, case in cases.items():
                self.note(name, system, case(system))

    def turns(self, among: Sequence[str], rounds: int | None = None) -> Iterator[str]:
        """Every system once a round, with a different one first each time."""
        for number in range(rounds or self.options.rounds):
            first = number % max(len(among), 1)
            yield from [*among[first:], *among[:first]]

    def note(self, case: str, system: str, figures: Figures) -> None:
        self.samples.append(summary.Sample(case + self.suffix, system, figures))
        shown = ", ".join(f"{name} {summary.number(value)}" for name, value in figures.items())
        print(f"{case}, {system}: {shown}", file=sys.stderr)

    def warm(self, case: Case, nodes: Sequence[Broker]) -> None:
        """Runs `case` on Kafka until its JIT compilers have gone quiet, or the time is up."""
        allowed_s = self.options.jit_seconds * (1 + len(nodes)) / 2
        if nodes[0].pid in self._warmed:
            allowed_s /= REWARMING_PARTS
        self._warmed.add(nodes[0].pid)
        deadline, quiet_passes = time.monotonic() + allowed_s, 0
        compilers = [thread for node in nodes for thread in gauges.compiler_threads(node.pid)]
        # They get through their queue sooner away from the threads that serve the load.
        for thread in compilers:
            os.sched_setaffinity(thread, {self.load_core})
        self.seconds = max(self.seconds, min(WARMING_PASS_S, allowed_s))
        try:
            while quiet_passes < 2:
                jit_share = case("kafka")["jit_share"]
                print(f"warming kafka: JIT {jit_share:.0%}", file=sys.stderr)
                quiet_passes = quiet_passes + 1 if jit_share < JIT_SHARE_WARM else 0
                if time.monotonic() > deadline:
                    break
        finally:
            self.seconds = self.options.seconds
        for thread in compilers:
            os.sched_setaffinity(thread, {self.broker_core})


Workload = Callable[[Rig], None]
