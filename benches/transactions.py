#!/usr/bin/env python3
"""Measures the broker CPU that a committed transaction takes, on ringroad and on Kafka.

The producers are franz-go clients on one core, and all brokers share another.
docs/transactions.md describes the method.
"""

import argparse
import math
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import gauges
import summary
from compare import run_script
from groups import compare_under_go_load
from rig import JIT_SHARE_WARM
from systems import KAFKA_JVM_FLAGS, ROOT

sys.path.insert(0, str(ROOT / "tests" / "interop"))
from brokers import Broker, Kafka, Ringroad
from clusters import Cluster

TOPIC = "commits"
PRODUCERS = 64
# The partitions to which each transaction writes a record.
WORKLOADS = {"1-partition": 1, "6-partitions": 6}


def measure(driver: Path, cluster: Cluster, partitions: int, seconds: float) -> dict[str, float]:
    command = [str(driver), "franz-go", "commits", cluster.nodes[1].address, TOPIC]
    command += map(str, (PRODUCERS, partitions, round(seconds * 1000)))
    with ExitStack() as stack:
        cpus = [stack.enter_context(gauges.CpuLog(it.pid)) for it in cluster.nodes.values()]
        began, ended, commits = map(float, subprocess.check_output(command).split())
    cpu_s, jit_s = map(sum, zip(*(cpu.between(began, ended) for cpu in cpus), strict=True))
    return {
        "cpu_us_per_commit": (cpu_s - jit_s) * 1e6 / commits if commits else math.inf,
        "commits_per_s": commits / (ended - began),
        "broker_busy": cpu_s / (ended - began),
        "jit_share": jit_s / cpu_s,
    }


def run(options: argparse.Namespace, driver: Path, broker_core: int) -> list[summary.Sample]:
    prefix, size, samples = ["taskset", "-c", str(broker_core)], options.nodes, []
    makers: dict[str, Callable[..., Broker]] = {
        "kafka": partial(Kafka, jvm_flags=KAFKA_JVM_FLAGS, prefix=prefix),
        "ringroad": partial(Ringroad, binary=options.ringroad, prefix=prefix),
    }
    properties = {
        "transaction.state.log.replication.factor": str(size),
        "transaction.state.log.min.isr": str(size // 2 + 1),
    }
    replicas = [[(first + it) % size + 1 for it in range(size)] for first in range(6)]
    # One system at a time, since even an idle one would take some of the other's core.
    for system in options.systems:
        with Cluster(makers[system], size, properties) as cluster:
            cluster.create_topic(TOPIC, replicas)
            deadline, jit_share = time.monotonic() + options.jit_seconds, 1.0
            while jit_share >= JIT_SHARE_WARM and time.monotonic() < deadline:
                jit_share = measure(driver, cluster, len(replicas), options.seconds)["jit_share"]
                print(f"warming {system}: JIT {jit_share:.0%}", file=sys.stderr)
            for name in options.workloads * options.rounds:
                figures = measure(driver, cluster, WORKLOADS[name], options.seconds)
                print(name, system, figures, file=sys.stderr)
                samples.append(summary.Sample(name, system, figures))
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--nodes", type=int, choices=(1, 3), default=1, help="and so replicas (default: 1)")
    add("--seconds", type=float, default=3, help="of each measurement (default: 3)")
    add("--jit-seconds", type=float, default=90, help="the longest warm-up (default: 90)")
    compare_under_go_load(parser, list(WORKLOADS), run)


if __name__ == "__main__":
    run_script(main)
