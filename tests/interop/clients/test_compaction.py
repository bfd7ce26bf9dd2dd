"""Every client reads a compacted log to its end from any offset, and Kafka's tool accepts it."""

import re
import subprocess
import time
from functools import cache

import kafka
import pytest

from brokers import Ringroad
from clients.drivers import TIMEOUT_S
from clients.test_segments import dump
from clients.topics import create_topic, partition_folder
from replies.batches import CODECS
from waiting import wait_until

IMPORTED_MS = time.time() * 1000
SETTINGS = {
    "cleanup.policy": "compact",
    # About one batch.
    "internal.segment.bytes": "320",
    "index.interval.bytes": "0",
    "max.compaction.lag.ms": "1",
    "min.cleanable.dirty.ratio": "0",
}
# Between two offsets, this is the tool's only complaint about a compacted log, Kafka's own too.
GAPS = re.compile(r"Non-consecutive offsets in .*|  -?\d+ is followed by \d+")


def write(broker, topic, batches, **settings):
    """A letter is a key, and a capital deletes it."""
    producer = kafka.KafkaProducer(bootstrap_servers=broker.address, linger_ms=5000, **settings)
    for keys in batches:
        sent = [
            producer.send(topic, None if key.isupper() else b"v" * 40, key.lower().encode())
            for key in keys
        ]
        producer.flush()
        assert all(each.succeeded() for each in sent)
    producer.close()
    return "".join(batches)


def compacted(broker, name, settings, ending):
    """Returns the offsets that are left, and the end."""
    topic = create_topic(broker, name, SETTINGS | settings)
    keys = ""
    for codec, key in zip(CODECS, "abcde", strict=True):
        batches = ["xy", f"x{key}{chr(ord(key) + 5)}y", "yx"]
        codec = None if codec == "none" else codec
        keys += write(broker, topic, batches, compression_type=codec, enable_idempotence=False)
    # The headers of a producer's last batches stay, which makes whole segments of empty batches.
    for _ in range(2):
        keys += write(broker, topic, ["x"] * 5, enable_idempotence=True)
    keys += write(broker, topic, ["kxlA", "XY", *ending], enable_idempotence=False)

    latest = {key.lower(): offset for offset, key in enumerate(keys)}.values()
    keeps_tombstones = "delete.retention.ms" not in settings
    left = sorted(offset for offset in latest if keeps_tombstones or keys[offset].islower())
    wait_until(lambda: kcat(broker, topic, 0) == left, f"{topic} is compacted")
    return left, len(keys)


def kcat(broker, topic, offset):
    command = ["kcat", "-b", broker.address, "-t", topic, "-p", "0", "-C", "-o", str(offset)]
    command += ["-e", "-q", "-f", "%o\n", "-X", "fetch.wait.max.ms=1"]
    return list(map(int, subprocess.check_output(command, timeout=TIMEOUT_S).split()))


@pytest.fixture(scope="module")
def broker(subject_kind):
    with subject_kind(properties={"log.cleaner.backoff.ms": "20"}) as started:
        yield started


@pytest.fixture(scope="module")
def log(broker):
    """`sealed` ends in a record, and `hollow` in a batch that has lost its tombstones."""

    @cache
    def made(topic):
        if topic == "sealed":
            return compacted(broker, topic, {}, ["z"])
        if not isinstance(broker, Ringroad):
            pytest.skip("Kafka leaves an idle log as it is")
        return compacted(broker, topic, {"delete.retention.ms": "0"}, [])

    return made


def expected(left, end):
    return [[offset for offset in left if offset >= start] for start in range(end)]


@pytest.mark.parametrize(
    ("client", "topic"),
    [
        ("java", "hollow"),
        ("confluent-kafka", "hollow"),
        ("kafka-python", "hollow"),
        ("confluent-kafka", "sealed"),
        # These tell their position only by the records that they deliver.
        ("franz-go", "sealed"),
        ("sarama", "sealed"),
    ],
)
def test_library(broker, driver, log, client, topic):
    left, end = log(topic)
    assert driver(client).sweep(broker.address, topic, end) == expected(left, end)


def test_kcat(broker, log):
    left, end = log("hollow")
    assert [kcat(broker, "hollow", start) for start in range(end)] == expected(left, end)


def test_segments_are_valid(broker, log):
    left, _ = log("sealed")
    broker.stop()
    folder = partition_folder(broker, "sealed")
    output, complaints = dump(folder, "*.log", "--deep-iteration")
    assert not [line for line in complaints if not GAPS.fullmatch(line)]
    assert list(map(int, re.findall(r"^\| offset: (\d+)", output, re.MULTILINE))) == left
    assert set(re.findall(r"compresscodec: (\w+)", output)) == set(CODECS)

    now_ms, day_ms = time.time() * 1000, 86_400_000
    horizons = re.findall(r"deleteHorizonMs: OptionalLong\[(\d+)\]", output)
    assert horizons and all(IMPORTED_MS <= int(it) - day_ms <= now_ms for it in horizons)
    times = re.findall(r"^\| offset: \d+ CreateTime: (\d+)", output, re.MULTILINE)
    assert len(times) == len(left) and all(IMPORTED_MS <= int(it) <= now_ms for it in times)

    assert not dump(folder, "*index", "--index-sanity-check")[1]
    # Kafka's own time index names empty batches, and fails this check.
    assert not dump(folder, "*index" if isinstance(broker, Ringroad) else "*.index")[1]
    broker.start()
