"""Each client writes real data, the broker is killed, and the same bytes come back."""

import subprocess

import pytest

from clients.drivers import MAX_BATCH_BYTES, TIMEOUT_S
from clients.sample import WORDS, binary_files, sample
from clients.topics import check_stored_codec, create_topic
from replies.batches import CODECS

CASES = [
    *(
        (client, codec)
        for client in ("java", "confluent-kafka", "kafka-python", "franz-go", "sarama")
        for codec in CODECS
    ),
    # kafkajs has no other codec built in.
    ("kafkajs", "none"),
    ("kafkajs", "gzip"),
]


def check_same(got, expected):
    """Not `==` in an assert, which would have pytest print and diff megabytes."""
    wrong = [at for at, pair in enumerate(zip(got, expected, strict=True)) if pair[0] != pair[1]]
    assert not wrong, f"{len(wrong)} differ, the first at {wrong[0]}: {got[wrong[0]]!r:.200}"


@pytest.mark.parametrize(("client", "codec"), CASES)
def test_library(broker, driver, client, codec):
    topic = create_topic(broker, f"{client}-{codec}")
    driver(client).produce(broker.address, topic, codec, sample())
    broker.kill()
    broker.start()
    check_same(driver(client).consume(broker.address, topic, len(sample())), sample())
    check_stored_codec(broker, topic, codec)


@pytest.mark.parametrize("codec", CODECS)
def test_kcat(broker, codec):
    topic = create_topic(broker, f"kcat-{codec}")

    def kcat(*arguments, stdin=b""):
        command = ["kcat", "-b", broker.address, "-t", topic, "-p", "0", *arguments]
        return subprocess.check_output(command, input=stdin, timeout=TIMEOUT_S)

    produce = ["-P", "-z", codec, "-X", f"message.max.bytes={MAX_BATCH_BYTES}"]
    kcat(*produce, "-l", WORDS)
    kcat(*produce, *binary_files())
    kcat(*produce, "-K", ":", "-Z", "-H", "from=kcat", stdin=b"key:value\nnull value:\n")
    broker.kill()
    broker.start()

    words = WORDS.read_bytes()
    count = words.count(b"\n")
    check_same(kcat("-C", "-o", "beginning", "-c", str(count)).split(b"\n"), words.split(b"\n"))
    files = [kcat("-C", "-o", str(count + at), "-c", "1", "-f", "%s") for at in range(3)]
    check_same(files, [file.read_bytes() for file in binary_files()])
    last_two = kcat("-C", "-o", "-2", "-e", "-q", "-f", "%k|%S|%s|%h\n")
    assert last_two == b"key|5|value|from=kcat\nnull value|-1||from=kcat\n"
    check_stored_codec(broker, topic, codec)
