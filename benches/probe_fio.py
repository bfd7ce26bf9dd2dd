#!/usr/bin/env python3
"""Runs the same disk jobs with `ringroad plan probe` and with fio, in turn, and compares them.

docs/sizing.md describes the method.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

import summary
from compare import run_script
from systems import ROOT

JOBS = (
    "write:1MiB:16:direct",
    "write:64KiB:1:direct",
    "read:1MiB:16:direct",
    "randread:4KiB:1:direct",
    "randread:4KiB:32:direct",
    "randwrite:4KiB:32:direct",
    "write:1MiB:1",
    "read:1MiB:1",
    "randread:4KiB:1",
    "sync:4KiB:1",
    "sync:64KiB:4",
)
TOLERANCE = 0.15
MIB = 1 << 20


def output_of(command: list[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def with_probe(job: str, folder: Path, options: argparse.Namespace) -> float:
    command = [str(options.ringroad), "plan", "probe", "--dir", str(folder), "--job", job]
    command += ["--size", f"{options.mib}MiB", "--duration", f"{options.millis}ms", "--json"]
    profile = json.loads(output_of([*command, "--output", str(folder / "profile.json")]))
    return float(profile["disk"][0]["bytes_per_second"])


def with_fio(job: str, folder: Path, options: argparse.Namespace) -> float:
    operation, block, depth, *direct = job.split(":")
    own = Path(tempfile.mkdtemp(dir=folder))
    # To fio, k and m are powers of 1,024, and KiB and MiB are not.
    flags = f"--name=job --output-format=json --bs={block.removesuffix('iB')}"
    flags += f" --runtime={options.millis}ms"
    if operation == "sync":
        flags += f" --ioengine={options.sync_engine}"
        flags += f" --rw=write --fdatasync=1 --numjobs={depth} --group_reporting --thread"
        flags += f" --size={options.mib // int(depth)}m --fallocate=none --create_on_open=1"
    else:
        lay_out(own / "scratch", options.mib)
        flags += f" --filename=scratch --size={options.mib}m --rw={operation} --iodepth={depth}"
        flags += " --ioengine=io_uring --norandommap --randrepeat=0"
        flags += " --direct=1 --time_based" if direct else " --end_fsync=1"
    printed = output_of(["fio", f"--directory={own}", *flags.split()])
    shutil.rmtree(own)
    (result,) = json.loads(printed[printed.index("{") :])["jobs"]
    return float(result["read" if "read" in operation else "write"]["bw_bytes"])


def lay_out(path: Path, mib: int) -> None:
    """A new file for each run, as the probe has. fio would time the emptying of its cache."""
    block = os.urandom(MIB)
    with path.open("wb", buffering=0) as file:
        for _ in range(mib):
            file.write(block)
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def spread(speeds: list[float]) -> str:
    middle, low, high = (summary.number(of(speeds) / 1e6) for of in (statistics.median, min, max))
    return f"{middle} ({low} to {high})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--ringroad", type=Path, default=ROOT / "target/release/ringroad", help="a built binary")
    add("--scratch", type=Path, default=ROOT / "target", help="where data goes (default: target)")
    add("--jobs", nargs="+", default=JOBS, help="as for the probe's --job")
    add("--rounds", type=int, default=5, help="runs of each tool on each job (default: 5)")
    add("--millis", type=int, default=500, help="the longest run (default: 500)")
    add("--mib", type=int, default=256, help="the file's size (default: 256)")
    add("--sync-engine", default="psync", help="fio's engine for the sync jobs (default: psync)")
    options = parser.parse_args()

    print("| Job | Probe, MB/s | fio, MB/s | Probe / fio | Agrees |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        for job in options.jobs:
            ours: list[float] = []
            theirs: list[float] = []
            turns = [(with_probe, ours), (with_fio, theirs)]
            for _ in range(options.rounds):
                for measure, speeds in turns:
                    os.sync()
                    speeds.append(measure(job, Path(folder), options))
                turns.reverse()
            ratio = statistics.median(ours) / statistics.median(theirs)
            verdict = "no"
            if abs(ratio - 1) <= TOLERANCE:
                verdict = f"within {TOLERANCE:.0%}"
            elif min(theirs) <= statistics.median(ours) <= max(theirs):
                verdict = "within fio's spread"
            cells = (f"`{job}`", spread(ours), spread(theirs), f"{ratio:.2f}", verdict)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    run_script(main)
