#!/usr/bin/env python3
"""Plants each bug in turn in a copy of the source, and checks that the fault campaign catches it.

It builds the copy once for each bug. `--list` only checks that every one can still be planted.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from remove_rules import ROOT, changed, check_fits, copy_of_source


class Bug(NamedTuple):
    name: str
    file: str
    code: str
    planted: str
    # How the checker's complaint begins.
    complaint: str


BUGS = [
    Bug(
        "acknowledges before the followers have it",
        "src/api/produce.rs",
        "if acks == -1 { Acks::All }",
        "if acks == -2 { Acks::All }",
        "lost:",
    ),
    Bug(
        "stores a retry again",
        "src/partition/producers.rs",
        "return Ok(Some(Placement::Repeated { base_offset, end, max_timestamp }));",
        "return Ok(None);",
        "doubled:",
    ),
    Bug(
        "does not list aborted transactions",
        "src/api/fetch.rs",
        "filter(|_| partition.records.is_some())",
        "filter(|_| false)",
        "aborted read:",
    ),
    Bug(
        "skips the flush",
        "src/shard/flush.rs",
        "if let Some(file) = &flush.active {",
        "if let Some(file) = flush.active.as_ref().filter(|_| false) {",
        "lost",
    ),
]
# Rounds that flush, and so have blackouts.
SEEDS = (3, 6, 9, 12)


def is_caught(bug: Bug, binary: Path) -> bool:
    for seed in SEEDS:
        command = [str(ROOT / "tests/faults/run"), f"--seed={seed}", "--faults=30"]
        environment = os.environ | {"RINGROAD": str(binary), "TMPDIR": str(binary.parent)}
        said = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True).stdout
        if complaints := [it for it in said.splitlines() if it.strip().startswith(bug.complaint)]:
            print(f"{bug.name}: caught with seed {seed}:{complaints[0]}", flush=True)
            return True
    print(f"{bug.name}: NOT CAUGHT", flush=True)
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", action="store_true", help="build nothing")
    parser.add_argument("pattern", nargs="?", default="", help="only bugs whose names hold this")
    options = parser.parse_args()
    bugs = [bug for bug in BUGS if options.pattern in bug.name]
    for bug in bugs:
        check_fits(bug.file, bug.code)
    if options.list:
        print("\n".join(f"{bug.name}: {bug.file}" for bug in bugs))
        return
    missed = 0
    with copy_of_source() as copy:
        for bug in bugs:
            with changed(copy / bug.file, bug.code, bug.planted):
                install = ["cargo", "install", "--quiet", "--debug", "--locked", "--force"]
                install += ["--path=.", "--root=.", f"--target-dir={copy.parent}"]
                subprocess.run(install, cwd=copy, check=True, stderr=subprocess.DEVNULL)
            missed += not is_caught(bug, copy / "bin" / "ringroad")
    sys.exit(missed > 0)


if __name__ == "__main__":
    main()
