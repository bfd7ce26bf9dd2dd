"""Every client reads a compacted log to its end from any offset, and Kafka's tool accepts it."""

import re
import subprocess
import time

import kafka
import pytest

from brokers import Ringroad
from clients.drivers import TIMEOUT_S
from clients.test_segments import dump
from clients.topics import create_topic, partition_folder
from replies.batches import CODECS, split
from waiting import wait_until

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
    # The headers of a producer's last batches stay, which makes whole fetches of empty batches.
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
def logs(broker):
    """`hollow` ends in a batch that has lost its records, and `sealed` has one record after it."""
    at_once = {"delete.retention.ms": "0"}
    return {
        "hollow": compacted(broker, "hollow", at_once, []),
        "sealed": compacted(broker, "sealed", at_once, ["z"]),
    }


def expected(left, end):
    return [[offset for offset in left if offset >= start] for start in range(end)]


@pytest.mark.parametrize(
    ("client", "topic"),
    [
        ("java", "hollow"),
        ("confluent-kafka", "hollow"),
        ("kafka-python", "hollow"),
        # These tell their position only by the records that they deliver.
        ("franz-go", "sealed"),
        ("sarama", "sealed"),
    ],
)
def test_library(broker, driver, logs, client, topic):
    left, end = logs[topic]
    assert driver(client).sweep(broker.address, topic, end) == expected(left, end)


def test_kcat(broker, logs):
    left, end = logs["hollow"]
    assert [kcat(broker, "hollow", start) for start in range(end)] == expected(left, end)


def test_some_fetches_hold_no_record(broker, logs):
    if not isinstance(broker, Ringroad):
        pytest.skip("Kafka keeps fewer headers")
    for topic in logs:
        segments = [file.read_bytes() for file in partition_folder(broker, topic).glob("*.log")]
        assert any({len(batch) for batch in split(data)} == {61} for data in segments)


def test_segments_are_valid(broker, logs):
    began_ms = time.time() * 1000
    left, _ = compacted(broker, "tombstones", {}, ["z"])
    broker.stop()
    folder = partition_folder(broker, "tombstones")
    output, complaints = dump(folder, "*.log", "--deep-iteration")
    assert not [line for line in complaints if not GAPS.fullmatch(line)]
    assert list(map(int, re.findall(r"^\| offset: (\d+)", output, re.MULTILINE))) == left
    assert set(re.findall(r"compresscodec: (\w+)", output)) == set(CODECS)

    now_ms, day_ms = time.time() * 1000, 86_400_000
    horizons = re.findall(r"deleteHorizonMs: OptionalLong\[(\d+)\]", output)
    assert horizons and all(began_ms <= int(it) - day_ms <= now_ms for it in horizons)
    times = re.findall(r"^\| offset: \d+ CreateTime: (\d+)", output, re.MULTILINE)
    assert len(times) == len(left) and all(began_ms <= int(it) <= now_ms for it in times)

    for flags in ([], ["--index-sanity-check"]):
        assert not dump(folder, "*index", *flags)[1]
    broker.start()
