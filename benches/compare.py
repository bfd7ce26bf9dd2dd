#!/usr/bin/env python3
"""Runs ringroad, the floor and Apache Kafka under the same loads, and prints the ratios.

The broker gets one core and the load another. docs/benchmarks.md describes the method.
"""

import argparse
import ctypes
import json
import os
import platform
import resource
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import gauges
import summary
from results import Results
from systems import ROOT, SYSTEMS

# systems.py has put tests/interop on the path.
from brokers import BrokerError, kafka_classpath  # isort: skip
from rig import Rig  # isort: skip
from workloads import WORKLOADS  # isort: skip

CLONE_NEWNET = 0x40000000
CONGESTION_CONTROL = Path("/proc/sys/net/ipv4/tcp_congestion_control")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    names = f"any of {', '.join(WORKLOADS)} (default: all)"
    add("--systems", nargs="+", choices=SYSTEMS, help="default: all, or the two ringroad binaries")
    add("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS, metavar="NAME", help=names)
    add("--rounds", type=int, default=5, help="measurements of each pair; slow ones get 3 (5)")
    add("--seconds", type=float, default=0.6, help="the length of a measurement (default: 0.6)")
    add("--jit-seconds", type=float, default=40, help="most warming of a new Kafka (default: 40)")
    add("--warm-gib", type=int, default=4, help="memory to keep warm; 0 for none (default: 4)")
    add("--rate", type=int, help="records/s in `latency` (default: half of Kafka's top rate)")
    add("--shrink", type=int, default=1, metavar="N", help="divide sizes by N, for a trial")
    add("--ringroad", type=Path, help="a built binary (default: build)")
    add("--baseline", type=Path, help="a second ringroad binary to compare it with")
    add("--load", type=Path, help="the binary whose `bench` is the load (default: --ringroad)")
    add("--floor", type=Path, help="a built floor (default: build)")
    add("--scratch", type=Path, default=ROOT / "target", help="where data goes (default: target)")
    add("--reno", action="store_true", help="in a network namespace with Reno; needs root")
    add("--json", type=Path, metavar="FILE", help="merge each workload's samples into this file")
    options = parser.parse_args()
    if min(options.rounds, options.shrink) < 1 or options.seconds < 0.1 or options.warm_gib < 0:
        parser.error("--rounds and --shrink must be at least 1, --seconds 0.1 and --warm-gib 0")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("two cores are needed: one for the broker and one for the load")
    for binary in (options.ringroad, options.baseline, options.load, options.floor):
        if binary and not binary.is_file():
            parser.error(f"{binary} is not a file")
    usual = ["ringroad", "baseline"] if options.baseline else ["ringroad", "floor", "kafka"]
    options.systems = list(dict.fromkeys(options.systems or usual))
    if "baseline" in options.systems and not options.baseline:
        parser.error("the system `baseline` needs --baseline")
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


def enter_network_with_reno() -> None:
    """Reno paces nothing, like Linux's usual CUBIC, and every namespace may choose it."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    CONGESTION_CONTROL.write_text("reno")


def run_workloads(rig: Rig, results: Results) -> list[str]:
    """Gives the names of those that failed. One failure does not stop the others."""
    options, failed = rig.options, []
    for name in filter(options.workloads.__contains__, WORKLOADS):
        began, before = time.monotonic(), len(rig.samples)
        try:
            WORKLOADS[name](rig)
        except Exception:
            traceback.print_exc()
            failed.append(name)
            del rig.samples[before:]
            rig.close()
            continue
        took_s = round(time.monotonic() - began)
        print(f"{name} took {took_s} s", file=sys.stderr)
        settings = {key: getattr(options, key) for key in ("rounds", "seconds", "shrink")}
        results.replace(
            name + rig.suffix,
            summary.summarise(rig.samples[before:]),
            settings | {"took_s": took_s, "processor": gauges.processor()},
        )
    return failed


def main() -> None:
    options = parse_options()
    build_missing(options)
    congestion_control = CONGESTION_CONTROL.read_text().strip()
    if options.reno:
        kafka_classpath()
        enter_network_with_reno()
    options.load = (options.load or options.ringroad).resolve()
    # Brokers inherit this. Kafka keeps a file open for each partition.
    files_max = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[0]})
    rig = Rig(options, load_core=cores[0], broker_core=cores[-1])
    results = Results(options.json)
    results.method = {
        "kernel": platform.release(),
        "congestion_control": congestion_control,
        "rounds": options.rounds,
        "seconds_max": options.seconds,
        "written_mib_max": rig.written_bytes_max >> 20,
        "warm_memory_gib": options.warm_gib,
        "open_files_max": files_max,
    }
    with gauges.warm_memory(options.warm_gib << 30), closing(rig):
        failed = run_workloads(rig, results)

    print(summary.markdown(summary.summarise(rig.samples), options.systems))
    print("\n" + ", ".join(f"{name}: {value}" for name, value in results.method.items()))
    if failed:
        sys.exit(f"error: these failed, and can be run again: --workloads {' '.join(failed)}")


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
