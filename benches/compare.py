#!/usr/bin/env python3
"""Runs ringroad, the floor and Apache Kafka under the same loads, and prints the ratios.

The broker gets one core and the load another. docs/benchmarks.md describes the method.
"""

import argparse
import itertools
import json
import os
import platform
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gauges
import summary

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "interop"))
from brokers import Broker, BrokerError, Kafka, Ringroad
from clusters import Cluster

ROOT = Path(__file__).resolve().parent.parent
SYSTEMS = ("ringroad", "floor", "kafka")
START = "start"
MIB = 1 << 20
WRITTEN_BYTES_MAX = 2048 * MIB
FETCHED_LOG_BYTES = 256 * MIB
IDLE_S = 2.0
# Kafka is warm once its compiler threads take less than this share of its CPU, twice running.
JIT_SHARE_WARM = 0.03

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
# By default a deleted topic's files stay for a minute, and their dirty pages with them.
KAFKA_PROPERTIES = {"log.segment.delete.delay.ms": "250", "log.initial.task.delay.ms": "1000"}
# Notes the moment of the start in the broker's scratch folder, then becomes the broker.
NOTE_START = ("sh", "-c", 'date +%s.%N > started && exec "$@"', "sh")


@dataclass(frozen=True)
class Workload:
    flags: str
    unit: str
    flow: str = "produce"
    nodes: int = 1


SMALL = "--record-size 100 --batch-size 0 --in-flight 1"
FETCH = "--mode consume --record-size 1000 --batch-size 16KiB --connections 4"
BATCH_16K = "--record-size 1000 --batch-size 16KiB --connections 4"
WORKLOADS = {
    "small-32": Workload(f"{SMALL} --connections 32", "request"),
    "small-1": Workload(f"{SMALL} --connections 1", "request"),
    "batch-16k": Workload(BATCH_16K, "GB"),
    "batch-1m": Workload("--record-size 1000 --batch-size 1MiB --connections 4", "GB"),
    "fetch-1m": Workload(f"{FETCH} --fetch-size 1MiB", "GB", "consume"),
    "fetch-64k": Workload(f"{FETCH} --fetch-size 64KiB", "GB", "consume"),
    "replicated-16k": Workload(f"{BATCH_16K} --replication-factor 3", "GB", nodes=3),
}


class Floor(Broker):
    def __init__(self, binary: Path, prefix: Sequence[str], scratch_parent: Path) -> None:
        self.binary = binary
        super().__init__(prefix=prefix, scratch_parent=scratch_parent)

    def _prepare(self) -> list[str]:
        return [str(self.binary), str(self.port), str(self.data_dir)]

    def _is_ready(self) -> bool:
        return b"is ready\n" in self.stdout_path.read_bytes()


class Comparison:
    def __init__(self, options: argparse.Namespace, broker_core: int) -> None:
        self.options = options
        self.prefix = [*NOTE_START, "taskset", "-c", str(broker_core)]
        # Short of the point where the kernel starts writing back, let alone throttling.
        self.written_bytes_max = min(WRITTEN_BYTES_MAX, gauges.writeback_threshold_bytes() * 3 // 4)
        self.samples: list[summary.Sample] = []

    def run(self) -> None:
        if START in self.options.workloads:
            for system in self.turns(self.options.systems):
                self.note(START, system, self.measure_start(system))
        loads = [name for name in self.options.workloads if name != START]
        for size, names in itertools.groupby(loads, lambda name: WORKLOADS[name].nodes):
            systems = [name for name in self.options.systems if size == 1 or name != "floor"]
            with ExitStack() as stack:
                running = {name: self.start(stack, name, size) for name in systems}
                for name in names:
                    for nodes in running.values():
                        self.warm(nodes, name)
                    for system in self.turns(systems):
                        self.note(name, system, self.measure(running[system], WORKLOADS[name]))

    def start(self, stack: ExitStack, system: str, size: int) -> list[Broker]:
        if size == 1:
            return [stack.enter_context(self.broker(system))]
        cluster = stack.enter_context(Cluster(lambda: self.broker(system), size))
        return list(cluster.nodes.values())

    def turns(self, systems: list[str]) -> Iterator[str]:
        """Every system once a round, with a different one first each time."""
        for number in range(self.options.rounds):
            first = number % len(systems)
            yield from systems[first:] + systems[:first]

    def note(self, workload: str, system: str, figures: dict[str, float]) -> None:
        self.samples.append(summary.Sample(workload, system, figures))
        shown = ", ".join(f"{name} {summary.number(value)}" for name, value in figures.items())
        print(f"{workload}, {system}: {shown}", file=sys.stderr)

    def broker(self, system: str) -> Broker:
        prefix, scratch = self.prefix, self.options.scratch
        if system == "floor":
            return Floor(self.options.floor, prefix, scratch)
        if system == "kafka":
            properties = SHARED_PROPERTIES | KAFKA_PROPERTIES
            flags = KAFKA_JVM_FLAGS
            return Kafka(
                jvm_flags=flags, properties=properties, prefix=prefix, scratch_parent=scratch
            )
        binary, properties = self.options.ringroad, SHARED_PROPERTIES
        return Ringroad(binary=binary, properties=properties, prefix=prefix, scratch_parent=scratch)

    def load(self, broker: Broker, flags: str) -> Any:
        command = [str(self.options.ringroad), "bench", "--bootstrap-server", broker.address]
        command += ["--json", *flags.split()]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise BrokerError(f"the load failed on {broker.name}: {done.stderr}{broker.log_tail()}")
        return json.loads(done.stdout)

    def measure_start(self, system: str) -> dict[str, float]:
        one_record = f"{SMALL} --connections 1 --partitions 1 --max-bytes 1 --keep-topic"
        with self.broker(system) as broker:
            flow = self.load(broker, one_record)["produce"]
            acknowledged = flow["started_unix_us"] / 1e6 + flow["seconds"]
            started = float((broker.scratch / "started").read_text())
            time.sleep(IDLE_S)
            resident = gauges.resident_bytes(broker.pid)
        return {"first_ack_s": acknowledged - started, "idle_mib": resident / MIB}

    def warm(self, nodes: list[Broker], workload: str) -> None:
        """One unrecorded pass, and for Kafka more until its JIT compiler has gone quiet."""
        deadline = time.monotonic() + self.options.jit_seconds * len(nodes)
        quiet_passes = 0
        while quiet_passes < 2:
            jit_share = self.measure(nodes, WORKLOADS[workload]).get("jit_share")
            if jit_share is None:
                return
            print(f"{workload}, warming {nodes[0].name}: JIT {jit_share:.0%}", file=sys.stderr)
            quiet_passes = quiet_passes + 1 if jit_share < JIT_SHARE_WARM else 0
            if time.monotonic() > deadline:
                return

    def measure(self, nodes: list[Broker], workload: Workload) -> dict[str, float]:
        broker, limit = nodes[0], self.written_bytes_max // len(nodes)
        if workload.flow == "consume":
            limit = min(limit, FETCHED_LOG_BYTES)
        flags = f"{workload.flags} --partitions 4 --acks all --max-bytes {limit}"
        flags += f" --warm-up 250ms --duration {self.options.seconds * 1000:.0f}ms"
        os.sync()
        with ExitStack() as stack:
            cpus = [stack.enter_context(gauges.CpuLog(node.pid)) for node in nodes]
            report = self.load(broker, flags)
        for node in nodes:
            gauges.wait_until_emptied(node.data_dir)
        if report["retries"]:
            raise BrokerError(f"the load had to retry on {broker.name}:\n{broker.log_tail()}")

        flow = report[workload.flow]
        opened = flow["started_unix_us"] / 1e6
        used = [cpu.between(opened, opened + flow["seconds"]) for cpu in cpus]
        cpu_s, jit_s = map(sum, zip(*used, strict=True))
        if workload.unit == "request":
            figures = {"cpu_us_per_request": cpu_s * 1e6 / flow["requests"]}
            figures["requests_per_s"] = flow["requests_per_second"]
        else:
            figures = {"cpu_s_per_gb": cpu_s * 1e9 / flow["bytes"]}
            figures["mb_per_s"] = flow["bytes_per_second"] / 1e6
        figures["p99_ms"] = flow["latency_ms"]["p99"]
        figures["broker_busy"] = cpu_s / flow["seconds"]
        figures["load_busy"] = report["load_cpu_share"]
        if isinstance(broker, Kafka):
            figures["jit_share"] = jit_s / cpu_s
        return figures


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    workloads = [START, *WORKLOADS]
    add("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS), help="default: all")
    add("--workloads", nargs="+", choices=workloads, default=workloads, help="default: all")
    add("--rounds", type=int, default=5, help="measurements of each pair (default: 5)")
    add("--seconds", type=float, default=2, help="the longest measurement (default: 2)")
    add("--jit-seconds", type=float, default=60, help="most warming of a Kafka node (60)")
    add("--warm-gib", type=int, default=4, help="memory to keep warm; 0 for none (default: 4)")
    add("--ringroad", type=Path, help="a built binary, which is the load too (default: build)")
    add("--floor", type=Path, help="a built floor (default: build)")
    add("--scratch", type=Path, default=ROOT / "target", help="where data goes (default: target)")
    add("--json", type=Path, metavar="FILE", help="also write every sample and summary here")
    options = parser.parse_args()
    if options.rounds < 1 or options.seconds < 0.1 or options.warm_gib < 0:
        parser.error("--rounds must be at least 1, --seconds 0.1 and --warm-gib 0")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("two cores are needed: one for the broker and one for the load")
    for binary in (options.ringroad, options.floor):
        if binary and not binary.is_file():
            parser.error(f"{binary} is not a file")
    options.systems = list(dict.fromkeys(options.systems))
    return options


def build_missing(options: argparse.Namespace) -> None:
    if not options.ringroad or (not options.floor and "floor" in options.systems):
        command = ["cargo", "build", "--release", "--features", "floor"]
        command.append("--message-format=json-render-diagnostics")
        done = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True)
        paths = (json.loads(line).get("executable") for line in done.stdout.splitlines())
        built = {Path(path).name: Path(path) for path in paths if path}
        options.ringroad = options.ringroad or built["ringroad"]
        options.floor = options.floor or built["floor"]
    # Brokers run in folders of their own.
    options.floor = options.floor and options.floor.resolve()
    options.scratch = options.scratch.resolve()
    options.ringroad = options.ringroad.resolve()
    options.scratch.mkdir(parents=True, exist_ok=True)


def main() -> None:
    options = parse_options()
    build_missing(options)
    cores = sorted(os.sched_getaffinity(0))
    comparison = Comparison(options, broker_core=cores[-1])
    os.sched_setaffinity(0, {cores[0]})
    with gauges.warm_memory(options.warm_gib << 30):
        comparison.run()

    method = {
        "kernel": platform.release(),
        "processor": gauges.processor(),
        "rounds": options.rounds,
        "seconds_max": options.seconds,
        "written_mib_max": comparison.written_bytes_max // MIB,
        "warm_memory_gib": options.warm_gib,
    }
    rows = summary.summarise(comparison.samples)
    print(summary.markdown(rows, options.systems))
    for row in rows:
        if row.figure == "jit_share" and row.medians["kafka"] > JIT_SHARE_WARM:
            print(f"\nKafka was still compiling in {row.workload}: raise --jit-seconds.")
    print("\n" + ", ".join(f"{name}: {value}" for name, value in method.items()))
    if options.json:
        document = {"version": 1, "method": method, "results": rows}
        options.json.write_text(json.dumps(document, indent=2, default=vars) + "\n")


def run_script(script: Callable[[], None]) -> None:
    # Raises KeyboardInterrupt, so that no broker or data outlives us.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        script()
    except (BrokerError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    run_script(main)
