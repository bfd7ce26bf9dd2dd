#!/usr/bin/env python3
"""Measures how long writes pause when a node of three fails, for ringroad and for Apache Kafka.

docs/benchmarks.md describes the method.
"""

import argparse
import itertools
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

import summary
from compare import build_missing, run_script
from systems import KAFKA_JVM_FLAGS, ROOT

sys.path.insert(0, str(ROOT / "tests" / "interop"))
from brokers import HOST, Broker, Kafka, Ringroad
from clusters import Cluster, array, exchange, string
from waiting import wait_until

PRODUCE = 0
PROBE_INTERVAL_S = 0.005
SETTLE_S = 1.0
REPLICAS = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]
SATURATION = "saturation"


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    return crc ^ 0xFFFFFFFF


def one_record_batch() -> bytes:
    now_ms = int(time.time() * 1000)
    record = b"\x16\0\0\0\x01\x0aprobe\0"
    checked = struct.pack(">hiqqqhii", 0, 0, now_ms, now_ms, -1, -1, -1, 1) + record
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked


class Probe:
    """Offers every node a record for every partition, again and again, with acks=all.

    No client's backoff or metadata cache comes into it: a partition is writable exactly when some
    node acknowledges.
    """

    def __init__(self, cluster: Cluster, topic: str) -> None:
        batch = one_record_batch()
        parts = [struct.pack(">ii", index, len(batch)) + batch for index in range(len(REPLICAS))]
        self._request = struct.pack(">hhi", -1, -1, 30_000) + array([string(topic) + array(parts)])
        self._acknowledged: list[list[float]] = [[] for _ in REPLICAS]
        self._done = threading.Event()
        nodes = cluster.nodes.values()
        self._threads = [threading.Thread(target=self._offer, args=[node]) for node in nodes]

    def _offer(self, node: Broker) -> None:
        while not self._done.wait(PROBE_INTERVAL_S):
            with suppress(OSError), socket.create_connection((HOST, node.port), 60) as connection:
                while not self._done.wait(PROBE_INTERVAL_S):
                    reply = exchange(connection, PRODUCE, 3, self._request)
                    reply.take("i"), reply.string()
                    for _ in range(reply.take("i")):
                        index, error, _ = reply.take("i"), reply.take("h"), reply.take("qq")
                        if error == 0:
                            self._acknowledged[index].append(time.monotonic())

    def wait_until_writable(self) -> None:
        """Until every partition has been written well after this call."""
        later = time.monotonic() + SETTLE_S
        wait_until(lambda: all(it and it[-1] > later for it in self._acknowledged), "writes resume")

    def longest_pause_s(self, since: float) -> float:
        gaps = (pair for times in self._acknowledged for pair in itertools.pairwise(times))
        return max(after - before for before, after in gaps if after > since)

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        for thread in self._threads:
            thread.join()


def victim_of(cluster: Cluster, role: str) -> Broker:
    controller = cluster.active_controller()
    return cluster.nodes[controller if role == "controller" else controller % 3 + 1]


def kill(role: str, cluster: Cluster, probe: Probe, _topic: str) -> Callable[[], None]:
    victim = victim_of(cluster, role)
    victim.kill()
    probe.wait_until_writable()
    return victim.start


def freeze(role: str, cluster: Cluster, probe: Probe, _topic: str) -> Callable[[], None]:
    pid = victim_of(cluster, role).pid
    os.kill(pid, signal.SIGSTOP)
    probe.wait_until_writable()
    return partial(os.kill, pid, signal.SIGCONT)


def restart_all(cluster: Cluster, probe: Probe, topic: str) -> Callable[[], None]:
    for node in cluster.nodes.values():
        node.stop()
        node.start()
        cluster.wait_until_in_sync(topic)
        probe.wait_until_writable()
    return lambda: None


# Each does its harm, waits for writes to resume, and returns what mends it.
FAULTS: dict[str, Callable[[Cluster, Probe, str], Callable[[], None]]] = {
    "kill-leader": partial(kill, "broker"),
    "kill-controller": partial(kill, "controller"),
    "freeze-leader": partial(freeze, "broker"),
    "freeze-controller": partial(freeze, "controller"),
    "rolling-restart": restart_all,
}


def measure_pause(cluster: Cluster, fault: str, topic: str) -> float:
    cluster.create_topic(topic, REPLICAS)
    with Probe(cluster, topic) as probe:
        probe.wait_until_writable()
        began = time.monotonic()
        mend = FAULTS[fault](cluster, probe, topic)
        pause_s = probe.longest_pause_s(began)
        mend()
    cluster.wait_until_in_sync(topic)
    return pause_s


def count_elections(cluster: Cluster, options: argparse.Namespace) -> int:
    """Of partition leaders and of controllers, while the load runs flat out."""
    limits = {"retention.bytes": str(1 << 30), "segment.bytes": str(256 << 20)}
    cluster.create_topic(SATURATION, REPLICAS, limits)

    def epochs() -> int:
        return cluster.quorum()[1] + sum(it.leader_epoch for it in cluster.partitions(SATURATION))

    before = epochs()
    command = [str(options.ringroad), "bench", "--bootstrap-server", cluster.address]
    command += ["--topic", SATURATION, "--connections", "6", "--batch-size", "64KiB"]
    subprocess.run([*command, "--duration", f"{options.saturation_seconds}s"], check=True, stdout=2)
    return epochs() - before


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    systems = ["ringroad", "kafka"]
    add("--systems", nargs="+", choices=systems, default=systems, help="default: both")
    add("--faults", nargs="*", choices=list(FAULTS), default=list(FAULTS), help="default: all")
    add("--rounds", type=int, default=3, help="measurements of each pair (default: 3)")
    add("--saturation-seconds", type=int, default=0, help="then count elections under full load")
    add("--ringroad", type=Path, help="a built binary (default: build)")
    add("--scratch", type=Path, default=ROOT / "target", help="where data goes (default: target)")
    parser.set_defaults(floor=None)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    build_missing(options)
    makers: dict[str, Callable[..., Broker]] = {
        "ringroad": partial(Ringroad, binary=options.ringroad),
        "kafka": partial(Kafka, jvm_flags=KAFKA_JVM_FLAGS),
    }
    samples = []
    for system in options.systems:
        make = partial(makers[system], scratch_parent=options.scratch)
        with Cluster(make, properties={"log.retention.check.interval.ms": "1000"}) as cluster:
            for number, fault in itertools.product(range(options.rounds), options.faults):
                pause_s = measure_pause(cluster, fault, f"{fault}-{number}")
                print(f"{fault}, {system}: {pause_s:.3f} s", file=sys.stderr)
                samples.append(summary.Sample(fault, system, {"pause_s": pause_s}))
            if options.saturation_seconds:
                print(f"{system}: {count_elections(cluster, options)} elections at saturation")
    print(summary.markdown(summary.summarise(samples), options.systems))


if __name__ == "__main__":
    run_script(main)
