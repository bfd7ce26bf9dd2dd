"""Kafka's DumpLogSegments reads the files that we write, and finds nothing wrong."""

import re
import shutil
import subprocess

import pytest

from brokers import java_command
from clients.drivers import TIMEOUT_S
from clients.sample import sample
from clients.topics import create_topic, partition_folder
from replies.batches import CODECS

# The files at the sample's end are larger than a segment.
RECORDS = slice(0, -3)
# The tool expects every segment to begin at offset 0, and says this of Kafka's own files too.
FALSE_ALARM = re.compile(r"Non-consecutive offsets in \S+/0*(\d+)\.log\n  -1 is followed by \1\n")


@pytest.fixture(scope="module")
def folder(broker, driver):
    """Several segments with every codec, written across kills and then closed cleanly."""
    topic = create_topic(broker, "segments", {"segment.bytes": str(1 << 20)})
    for codec in CODECS:
        broker.kill()
        broker.start()
        driver("kafka-python").produce(broker.address, topic, codec, sample()[RECORDS])
    broker.stop()
    return partition_folder(broker, topic)


def dump(folder, pattern, *flags):
    """Returns the output, and the complaints in it: the tool exits 0 on most that it finds."""
    files = ",".join(map(str, sorted(folder.glob(pattern))))
    command = [*java_command("org.apache.kafka.tools.DumpLogSegments"), "--files", files, *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    complaints = FALSE_ALARM.sub("", done.stderr).splitlines()
    complaints += re.findall(r"isvalid: false|Found \d+ invalid bytes", done.stdout)
    return done.stdout, complaints + [f"exit {done.returncode}"] * (done.returncode != 0)


def test_segments_are_valid(folder):
    output, complaints = dump(folder, "*.log", "--deep-iteration")
    assert not complaints
    assert output.count("Dumping ") >= 3
    assert set(re.findall(r"compresscodec: (\w+)", output)) == set(CODECS)
    offsets = [int(offset) for offset in re.findall(r"^\| offset: (\d+)", output, re.MULTILINE)]
    assert offsets == list(range(len(CODECS) * len(sample()[RECORDS])))


def test_indexes_are_valid(folder):
    segments = len(list(folder.glob("*.log")))
    output, complaints = dump(folder, "*index")
    assert not complaints
    assert output.count("Dumping ") == 2 * segments
    for entry in (r"^offset: \d+ position: \d+$", r"^timestamp: \d+ offset: \d+$"):
        assert len(re.findall(entry, output, re.MULTILINE)) > 3 * segments

    output, complaints = dump(folder, "*index", "--index-sanity-check")
    assert not complaints
    assert output.count("passed sanity check") == 2 * segments


@pytest.mark.parametrize(
    ("suffix", "position", "complaint"),
    [
        ("log", 30, "isvalid: false"),
        ("index", 3, "Mismatches in"),
        ("timeindex", 7, "timestamp mismatch"),
    ],
)
def test_one_wrong_bit_is_noticed(folder, tmp_path, suffix, position, complaint):
    copy = shutil.copytree(folder, tmp_path / folder.name)
    damaged = min(copy.glob(f"*.{suffix}"))
    data = bytearray(damaged.read_bytes())
    data[position] ^= 1
    damaged.write_bytes(data)
    assert complaint in "\n".join(dump(copy, damaged.name)[1])
