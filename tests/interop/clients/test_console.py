"""ringroad's console-producer and console-consumer, beside Kafka's and other people's clients."""

import io
import random
import re
import struct
from contextlib import closing

import fastavro
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from clients.drivers import TIMEOUT_S
from clients.scripts import create_topics, each, kafkas, ours, run, running
from waiting import wait_until

KEYED = each("--reader-property", "parse.key=true")
WHOLE_PARTITION = ["--partition", "0", "--from-beginning", "--max-messages"]


@pytest.fixture(scope="module")
def broker(subject_kind):
    with subject_kind(properties={"group.initial.rebalance.delay.ms": "0"}) as started:
        yield started


def read(broker, topic, partitions, count):
    consumer = Consumer({"bootstrap.servers": broker.address, "group.id": "unused"})
    consumer.assign([TopicPartition(topic, index, 0) for index in range(partitions)])
    messages = consumer.consume(count, TIMEOUT_S)
    consumer.close()
    assert len(messages) == count and not any(message.error() for message in messages)
    return messages


def write(broker, topic, records):
    producer = Producer({"bootstrap.servers": broker.address, "enable.idempotence": True})
    for record in records:
        producer.produce(topic, **record)
    assert producer.flush(TIMEOUT_S) == 0


def test_100000_keys_go_to_the_partitions_that_java_picks(broker):
    draw, letters = random.Random(4), "abcXYZ019-_:/ éßя漢🙂"
    keys = {""}
    while len(keys) < 100_000:
        keys.add("".join(draw.choices(letters, k=draw.randint(1, 24))))
    lines = "".join(f"{key}\tv\n" for key in keys).encode()
    create_topics(broker, 13, "by-ours", "by-java")
    patient = ["--request-timeout-ms", "30000"]
    run(ours(broker, "console-producer", "--topic", "by-ours", *KEYED, *patient), lines)
    run(kafkas(broker, "console-producer", "--topic", "by-java", *KEYED, *patient), lines)
    by_ours, by_java = (
        {message.key(): message.partition() for message in read(broker, topic, 13, len(keys))}
        for topic in ("by-ours", "by-java")
    )
    assert len(by_java) == len(keys) and set(by_java.values()) == set(range(13))
    assert [key for key in by_java if by_ours.get(key) != by_java[key]] == []


def test_lines_become_the_records_that_kafka_makes_and_print_as_it_prints_them(broker):
    lines = "h:1,i:NIL\tk\tv\r\nNIL\tNIL\tNIL\na:b:c,\t\t\nbare\n\nh\té\tx\ty\rlast".encode()
    reader = ["parse.key=true", "parse.headers=true", "null.marker=NIL", "ignore.error=true"]
    create_topics(broker, 1, "ours", "kafkas")
    records = []
    for tool in (ours, kafkas):
        flags = ["--topic", tool.__name__, "--compression-codec", "--request-timeout-ms", "30000"]
        run(tool(broker, "console-producer", *flags, *each("--reader-property", *reader)), lines)
        messages = read(broker, tool.__name__, 1, 7)
        records.append(
            [(message.headers(), message.key(), message.value()) for message in messages]
        )
    assert records[0] == records[1]

    columns = [f"print.{it}=true" for it in ("timestamp", "partition", "offset", "headers", "key")]
    marks = ["key.separator= | ", "line.separator=;\n", "headers.separator=&", "null.literal=~"]
    flags = [
        "--topic",
        "ours",
        *WHOLE_PARTITION,
        "7",
        *each("--formatter-property", *columns, *marks),
    ]
    printed = run(ours(broker, "console-consumer", *flags))
    assert printed.count(b";\n") == 7
    assert printed == run(kafkas(broker, "console-consumer", *flags))


def test_numbers_print_as_javas_deserializers_print_them(broker):
    numbers = [0.0, -1.5, 100.0, 0.001, 0.00012, 9999999.0, 1e7, 1.25e300, float("-inf")]
    create_topics(broker, 1, "numbers")
    pairs = enumerate(numbers, -2)
    write(
        broker,
        "numbers",
        [{"key": struct.pack(">q", n), "value": struct.pack(">d", x)} for n, x in pairs],
    )
    package = "org.apache.kafka.common.serialization"
    flags = ["--topic", "numbers", *WHOLE_PARTITION, str(len(numbers))]
    flags += ["--key-deserializer", f"{package}.LongDeserializer"]
    flags += ["--value-deserializer", f"{package}.DoubleDeserializer"]
    flags += ["--formatter-property", "print.key=true"]
    printed = run(ours(broker, "console-consumer", *flags))
    assert printed.startswith(b"-2\t0.0\n")
    assert printed == run(kafkas(broker, "console-consumer", *flags))


def test_avro_records_pass_through_intact(broker):
    fields = {
        "id": "long",
        "note": ["null", "string"],
        "blob": "bytes",
        "price": "double",
        "tags": {"type": "map", "values": {"type": "array", "items": "int"}},
    }
    schema = fastavro.parse_schema(
        {
            "type": "record",
            "name": "Order",
            "fields": [{"name": n, "type": t} for n, t in fields.items()],
        }
    )
    draw = random.Random(4)
    orders = [
        {
            "id": draw.getrandbits(63) - 2**62,
            "note": draw.choice([None, "", "line\r\nbreak\0é"]),
            "blob": draw.randbytes(draw.randrange(500)),
            "price": draw.random(),
            "tags": {"n": [number, -number]},
        }
        for number in range(2000)
    ]
    values = []
    for order in orders:
        fastavro.schemaless_writer(buffer := io.BytesIO(), schema, order)
        values.append(buffer.getvalue())
    create_topics(broker, 1, "avro")
    write(broker, "avro", [{"value": value} for value in values])

    fetched = [io.BytesIO(message.value()) for message in read(broker, "avro", 1, len(orders))]
    assert [fastavro.schemaless_reader(value, schema) for value in fetched] == orders
    flags = ["--topic", "avro", *WHOLE_PARTITION, "2000", "--formatter-property", "line.separator="]
    printed = io.BytesIO(run(ours(broker, "console-consumer", *flags)))
    assert [fastavro.schemaless_reader(printed, schema) for _ in orders] == orders
    assert printed.read() == b""


@pytest.mark.parametrize(
    ("leader", "follower", "assignor"), [(ours, kafkas, "default"), (kafkas, ours, "RoundRobin")]
)
def test_our_consumer_shares_a_group_with_javas(broker, tmp_path, leader, follower, assignor):
    name = f"shared-{assignor}"
    create_topics(broker, 4, name)
    strategy = f"partition.assignment.strategy=org.apache.kafka.clients.consumer.{assignor}Assignor"
    flags = ["--topic", name, "--group", name, "--from-beginning"]
    flags += each("--command-property", "heartbeat.interval.ms=100")
    if assignor != "default":
        flags += each("--command-property", strategy)
    outputs = [tmp_path / "leader", tmp_path / "follower"]
    sent = []

    def await_shares(*shares):
        def are_held():
            table = run(ours(broker, "consumer-groups", "--describe", "--members", "--group", name))
            return tuple(map(int, re.findall(rb" (\d+) +$", table, re.MULTILINE))) == shares

        wait_until(are_held, f"the members hold {shares} partitions")

    def send_and_await_100():
        batch = [str(number) for number in range(len(sent), len(sent) + 100)]
        write(broker, name, [{"value": value, "partition": int(value) % 4} for value in batch])
        sent.extend(batch)
        wait_until(lambda: len(printed(0) + printed(1)) >= len(sent), "all are printed")
        assert sorted(printed(0) + printed(1), key=int) == sent

    def printed(member):
        return outputs[member].read_text().split("\n")[:-1] if outputs[member].exists() else []

    with running(leader(broker, "console-consumer", *flags), outputs[0]) as first:
        await_shares(4)
        send_and_await_100()
        with running(follower(broker, "console-consumer", *flags), outputs[1]):
            await_shares(2, 2)
            send_and_await_100()
            assert len(printed(1)) == 50
            first.terminate()
            assert first.wait(TIMEOUT_S) == 143
            await_shares(4)
            send_and_await_100()
            assert len(printed(1)) == 150


def test_our_consumer_shares_a_group_with_librdkafkas(broker, tmp_path):
    create_topics(broker, 4, "mixed")
    flags = ["--topic", "mixed", "--group", "mixed", "--from-beginning"]
    flags += each("--command-property", "heartbeat.interval.ms=100")
    settings = {"group.id": "mixed", "heartbeat.interval.ms": 100}
    with (
        running(ours(broker, "console-consumer", *flags), output := tmp_path / "ours"),
        closing(Consumer({"bootstrap.servers": broker.address, **settings})) as other,
    ):
        other.subscribe(["mixed"])
        wait_until(lambda: not other.poll(0.01) and len(other.assignment()) == 2, "it has half")
        write(broker, "mixed", [{"value": str(index), "partition": index} for index in range(4)])
        wait_until(lambda: output.read_text().count("\n") >= 2, "ours prints the other half")
        theirs = [str(partition.partition) for partition in other.assignment()]
        assert sorted(output.read_text().split() + theirs) == ["0", "1", "2", "3"]
