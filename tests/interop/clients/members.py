"""Each client's group consumer as a process that prints the partition and offset of each record.

    member ADDRESS TOPIC GROUP PROTOCOL

PROTOCOL is "eager" or "cooperative" for the classic protocol with such an assignor, or "consumer".
A member starts from the earliest record, sends heartbeats and commits every 100 ms, and on SIGTERM
leaves its group. Run as a program, this module is the member of the Python client named first.
"""

import signal
import subprocess
import sys
import threading
from typing import Any, Self

import confluent_kafka

INTERVAL_MS = 100
STOP_TIMEOUT_S = 60


class Member:
    def __init__(self, command: list[str]) -> None:
        self.records: list[tuple[int, int]] = []
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for partition, offset in map(bytes.split, lines):
                self.records.append((int(partition), int(offset)))

    def stop(self) -> None:
        assert self._process.poll() is None, "the member has ended by itself"
        self._process.terminate()
        self._process.wait(STOP_TIMEOUT_S)
        self._reader.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._reader.join()


def librdkafka_settings(protocol: str) -> dict[str, Any]:
    settings = {"auto.offset.reset": "earliest", "auto.commit.interval.ms": INTERVAL_MS}
    if protocol == "consumer":
        return settings | {"group.protocol": "consumer"}
    assignor = "range" if protocol == "eager" else "cooperative-sticky"
    return settings | {
        "partition.assignment.strategy": assignor,
        "heartbeat.interval.ms": INTERVAL_MS,
    }


def kcat_command(address: str, topic: str, group: str, protocol: str) -> list[str]:
    settings = [f"-X{key}={value}" for key, value in librdkafka_settings(protocol).items()]
    return ["kcat", "-b", address, "-q", "-u", "-f", "%p %o\n", *settings, "-G", group, topic]


def run_confluent(stop: threading.Event, address: str, topic: str, group: str, how: str) -> None:
    settings = {"bootstrap.servers": address, "group.id": group} | librdkafka_settings(how)
    consumer = confluent_kafka.Consumer(settings)
    consumer.subscribe([topic])
    while not stop.is_set():
        if (message := consumer.poll(INTERVAL_MS / 1000)) is not None:
            assert message.error() is None, message.error()
            print(message.partition(), message.offset(), flush=True)
    consumer.close()


def run_kafka_python(stop: threading.Event, address: str, topic: str, group: str, _: str) -> None:
    # Slow to import, and the other client's members have no use for it.
    import kafka

    consumer = kafka.KafkaConsumer(
        topic,
        bootstrap_servers=address,
        group_id=group,
        auto_offset_reset="earliest",
        auto_commit_interval_ms=INTERVAL_MS,
        heartbeat_interval_ms=INTERVAL_MS,
    )
    # If the topic's metadata comes later, it joins a second time. It never finishes such a join
    # when that outlasts one poll.
    consumer.partitions_for_topic(topic)
    while not stop.is_set():
        for messages in consumer.poll(INTERVAL_MS).values():
            for message in messages:
                print(message.partition, message.offset, flush=True)
    consumer.close()


def main() -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    run = {"confluent-kafka": run_confluent, "kafka-python": run_kafka_python}[sys.argv[1]]
    run(stop, *sys.argv[2:])


if __name__ == "__main__":
    main()
