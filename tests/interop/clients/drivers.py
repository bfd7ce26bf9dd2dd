"""Each client library behind one interface: write records to partition 0, and read them back.

Clients keep their default settings, except where a comment says why. Those in other languages
are programs with this command line:

    produce ADDRESS TOPIC CODEC    sends the records on stdin; exits 0 once all are acknowledged
    consume ADDRESS TOPIC COUNT    prints the first COUNT records
    member ...                     as members.py describes
    sweep ADDRESS TOPIC END        from each offset in turn, prints a line of the offsets up to END

A record is a line of fields with one space between them: key, value, then each header's name and
value. All but the names are in base64, or "-" for null.

To produce and consume, each takes TLS and SASL from the variables of `secured.Way.environment`.
"""

import os
import subprocess
import sys
from base64 import b64decode, b64encode
from collections.abc import Iterable
from typing import Any, Protocol, cast

import confluent_kafka
import kafka

from clients import members
from clients.sample import Record

# Above the largest file in the sample.
MAX_BATCH_BYTES = 8 << 20
TIMEOUT_S = 90
# In every driver's sweep: each seek waits for the fetch that is parked at the log's end.
SWEEP_WAIT_MS = 5


class Driver(Protocol):
    def produce(self, address: str, topic: str, codec: str, records: Iterable[Record]) -> None: ...

    def consume(self, address: str, topic: str, count: int) -> list[Record]: ...

    def member_command(self, *arguments: str) -> list[str]: ...

    def sweep(self, address: str, topic: str, end: int) -> list[list[int]]: ...


class Program:
    def __init__(self, command: list[str]) -> None:
        self._command = command

    def produce(self, address: str, topic: str, codec: str, records: Iterable[Record]) -> None:
        command = [*self._command, "produce", address, topic, codec]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
            assert process.stdin is not None
            try:
                for record in records:
                    process.stdin.write(_format(record))
                    process.stdin.flush()
                process.stdin.close()
                assert process.wait(TIMEOUT_S) == 0
            finally:
                process.kill()

    def consume(self, address: str, topic: str, count: int) -> list[Record]:
        command = [*self._command, "consume", address, topic, str(count)]
        output = subprocess.check_output(command, timeout=TIMEOUT_S)
        return [_parse(line) for line in output.splitlines()]

    def member_command(self, *arguments: str) -> list[str]:
        return [*self._command, "member", *arguments]

    def sweep(self, address: str, topic: str, end: int) -> list[list[int]]:
        command = [*self._command, "sweep", address, topic, str(end)]
        output = subprocess.check_output(command, timeout=TIMEOUT_S)
        return [list(map(int, line.split())) for line in output.splitlines()]


def _format(record: Record) -> bytes:
    fields = [b"-" if data is None else b64encode(data) for data in (record.key, record.value)]
    for name, value in record.headers:
        fields += [name.encode(), b64encode(value)]
    return b" ".join(fields) + b"\n"


def _parse(line: bytes) -> Record:
    fields = line.split(b" ")
    key, value = (None if field == b"-" else b64decode(field) for field in fields[:2])
    headers = zip(fields[2::2], fields[3::2], strict=True)
    return Record(key, value, tuple((n.decode(), b64decode(v, validate=True)) for n, v in headers))


def _from_environment(names: dict[str, str]) -> dict[str, str]:
    values = {key: os.environ.get(f"CLIENT_{name}") for key, name in names.items()}
    return {key: value for key, value in values.items() if value}


def librdkafka_security() -> dict[str, str]:
    return _from_environment(
        {
            "security.protocol": "PROTOCOL",
            "ssl.ca.location": "CA",
            "ssl.certificate.location": "PEM",
            "ssl.key.location": "PEM",
            "sasl.mechanism": "MECHANISM",
            "sasl.username": "USER",
            "sasl.password": "PASSWORD",
        }
    )


def _kafka_python_security() -> dict[str, str]:
    return _from_environment(
        {
            "security_protocol": "PROTOCOL",
            "ssl_cafile": "CA",
            "ssl_certfile": "PEM",
            "ssl_keyfile": "PEM",
            "sasl_mechanism": "MECHANISM",
            "sasl_plain_username": "USER",
            "sasl_plain_password": "PASSWORD",
        }
    )


class ConfluentKafka:
    def member_command(self, *arguments: str) -> list[str]:
        return [sys.executable, "-P", members.__file__, "confluent-kafka", *arguments]

    def produce(self, address: str, topic: str, codec: str, records: Iterable[Record]) -> None:
        errors: list[confluent_kafka.KafkaError | None] = []
        producer = confluent_kafka.Producer(
            {
                "bootstrap.servers": address,
                "compression.type": codec,
                "message.max.bytes": MAX_BATCH_BYTES,
                # Off by default, and then a retry may double or reorder records.
                "enable.idempotence": True,
                "on_delivery": lambda error, _: errors.append(error),
                **librdkafka_security(),
            }
        )
        for key, value, headers in records:
            producer.produce(topic, value, key, partition=0, headers=list(headers))
        assert producer.flush(TIMEOUT_S) == 0
        assert not any(errors), next(filter(None, errors))

    def consume(self, address: str, topic: str, count: int) -> list[Record]:
        # The library demands a group id, but with commits off it never needs the group.
        settings = {"bootstrap.servers": address, "group.id": "unused", "enable.auto.commit": False}
        consumer = confluent_kafka.Consumer({**settings, **librdkafka_security()})
        consumer.assign(
            [confluent_kafka.TopicPartition(topic, 0, confluent_kafka.OFFSET_BEGINNING)]
        )
        messages = consumer.consume(count, TIMEOUT_S)
        consumer.close()
        assert [message.error() for message in messages] == [None] * len(messages)
        return [Record(m.key(), m.value(), tuple(cast(Any, m.headers()) or ())) for m in messages]

    def sweep(self, address: str, topic: str, end: int) -> list[list[int]]:
        settings = {"bootstrap.servers": address, "group.id": "unused", "enable.auto.commit": False}
        consumer = confluent_kafka.Consumer(
            {**settings, "enable.partition.eof": True, "fetch.wait.max.ms": SWEEP_WAIT_MS}
        )
        lines: list[list[int]] = []
        for start in range(end):
            consumer.assign([confluent_kafka.TopicPartition(topic, 0, start)])
            lines.append([])
            while True:
                message = cast(Any, consumer.poll(TIMEOUT_S))
                error = message.error() and message.error().name()
                if not error:
                    lines[-1].append(message.offset())
                # From the eleventh on, its word for a reply that brings it no record. It goes on.
                elif error != "MSG_SIZE_TOO_LARGE":
                    break
            assert (error, message.offset()) == ("_PARTITION_EOF", end)
        consumer.close()
        return lines


class KafkaPython:
    def member_command(self, *arguments: str) -> list[str]:
        return [sys.executable, "-P", members.__file__, "kafka-python", *arguments]

    def produce(self, address: str, topic: str, codec: str, records: Iterable[Record]) -> None:
        producer = kafka.KafkaProducer(
            bootstrap_servers=address,
            compression_type=None if codec == "none" else codec,
            max_request_size=MAX_BATCH_BYTES,
            **_kafka_python_security(),
        )
        sent = [
            producer.send(topic, value, key, list(headers), partition=0)
            for key, value, headers in records
        ]
        for acknowledgement in sent:
            acknowledgement.get(TIMEOUT_S)
        producer.close()

    def consume(self, address: str, topic: str, count: int) -> list[Record]:
        consumer = kafka.KafkaConsumer(
            bootstrap_servers=address,
            consumer_timeout_ms=TIMEOUT_S * 1000,
            **_kafka_python_security(),
        )
        consumer.assign([kafka.TopicPartition(topic, 0)])
        consumer.seek_to_beginning()
        messages = zip(range(count), consumer, strict=False)
        records = [Record(m.key, m.value, tuple(m.headers)) for _, m in messages]
        consumer.close()
        return records

    def sweep(self, address: str, topic: str, end: int) -> list[list[int]]:
        consumer = kafka.KafkaConsumer(bootstrap_servers=address, fetch_max_wait_ms=SWEEP_WAIT_MS)
        partition = kafka.TopicPartition(topic, 0)
        consumer.assign([partition])
        lines: list[list[int]] = []
        for start in range(end):
            consumer.seek(partition, start)
            lines.append([])
            while consumer.position(partition) < end:
                lines[-1] += [m.offset for m in consumer.poll(SWEEP_WAIT_MS).get(partition, [])]
        consumer.close()
        return lines
