"""systemd accepts the units in tuning/, and a node works under the filter on system calls."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from brokers import BrokerError, Ringroad, ringroad_binary
from clients.sample import Record
from clients.topics import create_topic

HERE = Path(__file__).resolve().parent
TUNING = HERE.parents[2] / "tuning"


@pytest.mark.parametrize("name", ["ringroad.service", "ringroad-tune.service"])
def test_systemd_accepts_the_unit(name, tmp_path):
    # It wants the program to exist. It runs nothing.
    text = (TUNING / name).read_text()
    (tmp_path / name).write_text(text.replace("=ringroad ", f"={ringroad_binary()} "))
    command = ["systemd-analyze", "verify", tmp_path / name]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    # A misspelt key is only a warning.
    assert done.returncode == 0 and name not in done.stdout + done.stderr, done.stderr


def calls_in(groups):
    command = ["systemd-analyze", "syscall-filter", *groups]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    members = {line.strip() for line in lines if line.startswith(" ") and "#" not in line}
    nested = {member for member in members if member.startswith("@")}
    return members - nested | (calls_in(nested) if nested else set())


def confined(*more_groups):
    lines = (TUNING / "ringroad.service").read_text().splitlines()
    [line] = [line for line in lines if line.startswith("SystemCallFilter=")]
    calls = calls_in([*line.removeprefix("SystemCallFilter=~").split(), *more_groups])
    prefix = [sys.executable, str(HERE / "confine.py"), ",".join(calls)]
    return Ringroad(prefix=["prlimit", "--core=0", *prefix])


def test_io_uring_and_pinning_work_under_the_units_filter(driver):
    sent = [Record(None, bytes([number]) * 100_000) for number in range(30)]
    with confined() as node:
        topic, client = create_topic(node, "confined"), driver("confluent-kafka")
        client.produce(node.address, topic, "none", sent)
        assert client.consume(node.address, topic, len(sent)) == sent
        threads = Path(f"/proc/{node.pid}/task").iterdir()
        [core, *_] = [it for it in threads if (it / "comm").read_text() == "core-0\n"]
        assert len(os.sched_getaffinity(int(core.name))) == 1
        assert node.stop() == 0


@pytest.mark.parametrize("group", ["@aio", "@resources"])
def test_the_groups_that_the_unit_warns_of_are_needed(group):
    with pytest.raises(BrokerError), confined(group):
        pass
