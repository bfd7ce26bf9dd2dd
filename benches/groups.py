#!/usr/bin/env python3
"""Times how soon 1,000 groups, and one group of 500 members, settle on ringroad and on Kafka.

The members are franz-go clients on one core, and the broker has another. docs/groups.md describes
the method.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import gauges
import summary
from compare import build_missing, run_script
from systems import KAFKA_JVM_FLAGS, ROOT

sys.path.insert(0, str(ROOT / "tests" / "interop"))
from brokers import Broker, Kafka, Ringroad

SYSTEMS = ("ringroad", "kafka")
# With Kafka's defaults, waiting for the next heartbeat would be nearly all that is measured.
PROPERTIES = {
    "group.initial.rebalance.delay.ms": "0",
    "group.consumer.heartbeat.interval.ms": "500",
    "group.consumer.min.heartbeat.interval.ms": "500",
    "socket.listen.backlog.size": "4096",
}


@dataclass(frozen=True)
class Workload:
    protocol: str
    groups: int
    members: int
    partitions: int

    @property
    def topic(self) -> str:
        return f"partitions-{self.partitions}"


WORKLOADS = {
    "1000-groups-classic": Workload("classic", 1000, 1, 4),
    "1000-groups-consumer": Workload("consumer", 1000, 1, 4),
    "500-members-classic": Workload("classic", 1, 500, 500),
    "500-members-consumer": Workload("consumer", 1, 500, 500),
}


def create_topic(ringroad: Path, broker: Broker, load: Workload) -> None:
    command = [str(ringroad), "bench", "--bootstrap-server", broker.address, "--keep-topic"]
    command += ["--topic", load.topic, "--partitions", str(load.partitions), "--max-bytes", "1"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def measure(driver: Path, broker: Broker, load: Workload) -> dict[str, float]:
    command = [str(driver), "franz-go", "crowd", broker.address, load.topic, load.protocol]
    command += map(str, (load.groups, load.members, load.partitions))
    with gauges.CpuLog(broker.pid) as cpu:
        began, settled = map(float, subprocess.check_output(command).split())
    cpu_s, jit_s = cpu.between(began, settled)
    return {"settle_s": settled - began, "settle_cpu_s": cpu_s - jit_s}


def run(options: argparse.Namespace, driver: Path, broker_core: int) -> list[summary.Sample]:
    prefix, samples = ["taskset", "-c", str(broker_core)], []

    def make(system: str) -> Broker:
        if system == "kafka":
            return Kafka(jvm_flags=KAFKA_JVM_FLAGS, properties=PROPERTIES, prefix=prefix)
        return Ringroad(binary=options.ringroad, properties=PROPERTIES, prefix=prefix)

    loads = {name: WORKLOADS[name] for name in options.workloads}
    with ExitStack() as stack:
        brokers = {system: stack.enter_context(make(system)) for system in options.systems}
        for broker in brokers.values():
            for load in {load.topic: load for load in loads.values()}.values():
                create_topic(options.ringroad, broker, load)
        # The first round is not recorded: it makes the offsets topic, and warms Kafka.
        for number in range(options.rounds + 1):
            for name, load in loads.items():
                for system, broker in brokers.items():
                    figures = measure(driver, broker, load)
                    shown = ", ".join(f"{key} {value:.2f}" for key, value in figures.items())
                    print(f"round {number}, {name}, {system}: {shown}", file=sys.stderr)
                    if number > 0:
                        samples.append(summary.Sample(name, system, figures))
    return samples


def main() -> None:
    compare_under_go_load(argparse.ArgumentParser(description=__doc__), list(WORKLOADS), run)


def compare_under_go_load(
    parser: argparse.ArgumentParser,
    workloads: list[str],
    run: Callable[[argparse.Namespace, Path, int], list[summary.Sample]],
) -> None:
    """`run` gets the options, the built load and the brokers' core, and runs on another core."""
    add = parser.add_argument
    add("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS), help="default: both")
    add("--workloads", nargs="+", choices=workloads, default=workloads, help="default: all")
    add("--rounds", type=int, default=2, help="measurements of each pair (default: 2)")
    add("--ringroad", type=Path, help="a built binary (default: build)")
    options = parser.parse_args(namespace=argparse.Namespace(floor=None, scratch=ROOT / "target"))
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2 or options.rounds < 1:
        parser.error("two cores and at least one round are needed")
    build_missing(options)
    with tempfile.TemporaryDirectory() as folder:
        driver = Path(folder) / "driver"
        source = ROOT / "tests" / "interop" / "clients" / "go"
        subprocess.run(["go", "build", "-o", driver], cwd=source, check=True)
        os.sched_setaffinity(0, {cores[0]})
        samples = run(options, driver, cores[-1])
    print(summary.markdown(summary.summarise(samples), options.systems))


if __name__ == "__main__":
    run_script(main)
