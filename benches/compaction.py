#!/usr/bin/env python3
"""Prints the p99 produce latency with and without compaction running, and their ratio.

The broker gets one core and the load another. docs/compaction.md describes the method.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import gauges
import summary
from compare import build_missing, run_script
from systems import ROOT

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "interop"))
from brokers import BrokerError, Ringroad
from waiting import wait_until

TABLE = "--topic table --partitions 1 --keep-topic --record-size 100"
FILL_BYTES_PER_KEY = 256
# Each roll makes the log due, and a pass over the table takes longer than the next roll does.
TOPIC_SETTINGS = (
    "cleanup.policy=compact",
    "min.cleanable.dirty.ratio=0",
    "segment.bytes=67108864",
    "segment.ms=500",
)
PASS_DONE = "is compacted up to"
SIDES = {"without": "false", "with": "true"}
FIGURES = {
    "p50": "p50 latency, ms",
    "p99": "p99 latency, ms",
    "p99_9": "p99.9 latency, ms",
    "max": "greatest latency, ms",
    "busy": "broker's share of its core",
}


def load(broker: Ringroad, flags: str, options: argparse.Namespace) -> Any:
    command = [str(broker.binary), "bench", "--bootstrap-server", broker.address, "--json"]
    command += f"{TABLE} --keys {options.keys} --compression {options.compression} {flags}".split()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0 or json.loads(done.stdout)["retries"]:
        raise BrokerError(f"the load failed: {done.stderr}{broker.log_tail()}")
    return json.loads(done.stdout)["produce"]


def restart(broker: Ringroad, side: str) -> None:
    broker.stop()
    os.sync()
    broker.properties["log.cleaner.enable"] = SIDES[side]
    broker.start()


def measure(broker: Ringroad, side: str, options: argparse.Namespace) -> dict[str, float]:
    restart(broker, side)
    flags = f"--rate {options.rate} --warm-up 1s --duration {options.seconds * 1000:.0f}ms"
    with gauges.CpuLog(broker.pid) as cpu:
        flow = load(broker, flags, options)
    opened = flow["started_unix_us"] / 1e6
    cpu_s, _ = cpu.between(opened, opened + flow["seconds"])
    passes = broker.stderr_path.read_text().count(PASS_DONE)
    return {**flow["latency_ms"], "busy": cpu_s / flow["seconds"], "passes": passes}


def run(options: argparse.Namespace, broker_core: int) -> dict[str, list[dict[str, float]]]:
    samples: dict[str, list[dict[str, float]]] = {side: [] for side in SIDES}
    with Ringroad(
        binary=options.ringroad,
        properties={"log.cleaner.backoff.ms": "1", "log.cleaner.enable": "false"},
        prefix=["taskset", "-c", str(broker_core)],
        scratch_parent=options.scratch,
    ) as broker:
        settings = " ".join(f"--topic-config {setting}" for setting in TOPIC_SETTINGS)
        fill = f"--max-bytes {options.keys * FILL_BYTES_PER_KEY} --duration 10s"
        load(broker, f"{settings} {fill}", options)
        restart(broker, "with")
        # Rolls the last segment of the fill.
        load(broker, "--rate 1000 --warm-up 0s --duration 1s", options)
        wait_until(lambda: PASS_DONE in broker.stderr_path.read_text(), "the table is compacted")
        print(broker.log_tail(), end="", file=sys.stderr)
        for number in range(options.rounds):
            for side in sorted(SIDES, reverse=number % 2 == 1):
                figures = measure(broker, side, options)
                samples[side].append(figures)
                shown = (f"{name} {summary.number(figures[name])}" for name in [*FIGURES, "passes"])
                print(f"{side}: {', '.join(shown)}", file=sys.stderr)
    if not sum(figures["passes"] for figures in samples["with"]):
        raise BrokerError("no compaction came to its end: raise --seconds, or lower --keys")
    return samples


def table(samples: dict[str, list[dict[str, float]]]) -> str:
    lines = ["| Figure | Without compaction | With | Ratio of medians |", "|---|---|---|---|"]
    for name, label in FIGURES.items():
        values = [[figures[name] for figures in samples[side]] for side in SIDES]
        medians = [statistics.median(side) for side in values]
        cells = [
            "{} ({} to {})".format(*map(summary.number, (median, min(side), max(side))))
            for median, side in zip(medians, values, strict=True)
        ]
        lines.append(f"| {label} | {' | '.join(cells)} | {medians[1] / medians[0]:.2f} |")
    return "\n".join(lines)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rounds", type=int, default=7, help="measurements of each side (default: 7)")
    add("--seconds", type=float, default=4, help="the length of each (default: 4)")
    add("--rate", type=int, default=10_000, help="records a second (default: 10000)")
    add("--keys", type=int, default=1_000_000, help="the size of the table (default: 1000000)")
    add("--compression", default="none", help="the codec of the records (default: none)")
    add("--warm-gib", type=int, default=2, help="memory to keep warm; 0 for none (default: 2)")
    add("--ringroad", type=Path, help="a built binary, which is the load too (default: build)")
    add("--scratch", type=Path, default=ROOT / "target", help="where data goes (default: target)")
    options = parser.parse_args(namespace=argparse.Namespace(floor=None, systems=[]))
    counts = (options.rounds, options.rate, options.keys)
    if min(counts) < 1 or options.seconds < 0.1 or options.warm_gib < 0:
        parser.error("each count must be at least 1, --seconds 0.1 and --warm-gib 0")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("two cores are needed: one for the broker and one for the load")
    return options


def main() -> None:
    options = parse_options()
    build_missing(options)
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[0]})
    with gauges.warm_memory(options.warm_gib << 30):
        samples = run(options, broker_core=cores[-1])
    print(table(samples))
    print("\nMedians, with the lowest and highest sample in brackets.")


if __name__ == "__main__":
    run_script(main)
