"""Runs `ringroad bench`, and works out what its load cost the broker."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import gauges
from rig import Figures, Rig

from brokers import Broker, BrokerError, Kafka

MIB = 1 << 20
SMALL = "--record-size 100 --batch-size 0 --in-flight 1"
BATCH_16K = "--record-size 1000 --batch-size 16KiB --connections 4"
BATCH_1M = "--record-size 1000 --batch-size 1MiB --connections 4"
WARM_UP_S = 0.2
# Kafka takes minutes to open 10,000 partitions on a busy machine.
PATIENCE = "--timeout 3m"


def command(rig: Rig, broker: Broker, flags: str) -> list[str]:
    words = f"bench --bootstrap-server {broker.address} --json {PATIENCE} {flags}".split()
    return [str(rig.options.load), *words]


def bench(rig: Rig, broker: Broker, flags: str) -> Any:
    """The tool's JSON report."""
    done = subprocess.run(command(rig, broker, flags), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BrokerError(f"the load failed on {broker.name}: {done.stderr}{broker.log_tail()}")
    return json.loads(done.stdout)


def window(seconds: float) -> str:
    return f"--warm-up {WARM_UP_S * 1000:.0f}ms --duration {seconds * 1000:.0f}ms"


def fill(rig: Rig, broker: Broker, topic: str, size_bytes: int, flags: str = BATCH_16K) -> None:
    bench(
        rig, broker, f"{flags} --topic {topic} --warm-up 0s --max-bytes {size_bytes} --duration 1h"
    )


def wait_until_served(rig: Rig, broker: Broker, topic: str) -> None:
    # A busy Kafka answers a creation before its metadata shows it. The load would create it again.
    gauges.wait_until_present(broker.data_dir, topic)
    fill(rig, broker, topic, 1, f"{SMALL} --connections 1")


@dataclass
class Usage:
    """What some nodes used in a window, together. `cpu_s` leaves out `jit_s`."""

    seconds: float
    cpu_s: float
    jit_s: float | None
    resident_bytes: int
    open_files: int

    def conditions(self) -> Figures:
        figures = {"broker_busy": self.cpu_s / self.seconds}
        if self.jit_s is not None:
            figures["jit_share"] = self.jit_s / (self.cpu_s + self.jit_s)
        return figures

    def per_request(self, requests: int) -> Figures:
        cost = {"cpu_us_per_request": self.cpu_s * 1e6 / requests}
        return cost | {"requests_per_s": requests / self.seconds} | self._footprint()

    def per_byte(self, size_bytes: int) -> Figures:
        cost = {"cpu_s_per_gb": self.cpu_s * 1e9 / size_bytes}
        return cost | {"mb_per_s": size_bytes / 1e6 / self.seconds} | self._footprint()

    def _footprint(self) -> Figures:
        held = {"resident_mib": self.resident_bytes / MIB, "open_files": self.open_files}
        return held | self.conditions()


class Watch:
    def __init__(self, nodes: Sequence[Broker], logs: Sequence[gauges.CpuLog]) -> None:
        self._has_jit, self._logs = isinstance(nodes[0], Kafka), logs

    def between(self, start_unix_s: float, end_unix_s: float) -> Usage:
        used = [log.between(start_unix_s, end_unix_s) for log in self._logs]
        cpu_s, jit_s = map(sum, zip(*used, strict=True))
        return Usage(
            end_unix_s - start_unix_s,
            cpu_s - jit_s,
            jit_s if self._has_jit else None,
            sum(log.resident_bytes_max for log in self._logs),
            sum(log.open_files_max for log in self._logs),
        )

    def during(self, flow: Any) -> Usage:
        """In the measured window of a report's `produce` or `consume`."""
        opened = flow["started_unix_us"] / 1e6
        return self.between(opened, opened + flow["seconds"])


@contextmanager
def watching(
    nodes: Sequence[Broker], interval_s: float = gauges.SAMPLE_INTERVAL_S
) -> Iterator[Watch]:
    """Ask the watch once the block has ended."""
    with ExitStack() as stack:
        yield Watch(nodes, [stack.enter_context(gauges.CpuLog(it.pid, interval_s)) for it in nodes])


def watched_bench(
    rig: Rig, nodes: Sequence[Broker], flags: str, interval_s: float = gauges.SAMPLE_INTERVAL_S
) -> tuple[Any, Watch]:
    with watching(nodes, interval_s) as watch:
        report = bench(rig, nodes[0], flags)
    if report["retries"]:
        raise BrokerError(f"the load had to retry on {nodes[0].name}:\n{nodes[0].log_tail()}")
    return report, watch


def flat_out(rig: Rig, nodes: Sequence[Broker], flags: str, unit: str, stretch: int = 1) -> Figures:
    """The cost of each `unit`: "request" or "GB". It runs for `stretch` times --seconds."""
    limit = rig.written_bytes_max // len(nodes)
    flags = f"{flags} --max-bytes {limit} {window(rig.seconds * stretch)}"
    report, watch = watched_bench(rig, nodes, flags)
    flow = report["produce"] or report["consume"]
    usage = watch.during(flow)
    cost = (
        usage.per_request(flow["requests"]) if unit == "request" else usage.per_byte(flow["bytes"])
    )
    return cost | {"p99_ms": flow["latency_ms"]["p99"], "load_busy": report["load_cpu_share"]}
