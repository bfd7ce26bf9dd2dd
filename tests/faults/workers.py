"""The load, all from librdkafka. Each worker writes what it does and sees into the history."""

import itertools
import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from history import COMPACTED, PLAIN, TRANSACTED, UNKNOWN, History, Outcome, Record

PARTITIONS = {PLAIN: 3, COMPACTED: 2, TRANSACTED: 2}
PLACES = [(topic, index) for topic, count in PARTITIONS.items() for index in range(count)]
KEYS = 50
PADDING = b" " * 100
CALL_TIMEOUT_S = 10.0
DRAIN_TIMEOUT_S = 60.0
UNANSWERED_MAX = 2000


def client_settings(bootstrap: str) -> dict[str, Any]:
    """Quick to retry, so that a short fault meets many requests."""
    return {
        "bootstrap.servers": bootstrap,
        "logger": logging.getLogger("librdkafka"),
        "reconnect.backoff.ms": 20,
        "reconnect.backoff.max.ms": 200,
        "retry.backoff.ms": 20,
        "retry.backoff.max.ms": 200,
        "socket.timeout.ms": 3000,
        "socket.connection.setup.timeout.ms": 1000,
        "topic.metadata.refresh.interval.ms": 1000,
        "metadata.max.age.ms": 900_000,
    }


def record_of(message: Message) -> Record:
    topic, partition, offset = message.topic(), message.partition(), message.offset()
    assert topic and partition is not None
    offset = UNKNOWN if offset is None else offset
    return Record(topic, partition, offset, int(message.key() or b""), int(message.value() or b""))


class Workers:
    def __init__(self, bootstrap: str, seed: int) -> None:
        self.history = History()
        # Successes of each kind, by which the campaign sees that service is back.
        self.progress: Counter[object] = Counter()
        self.failures: list[str] = []
        self._settings = client_settings(bootstrap) | {"debug": "eos,broker,topic,consumer"}
        self._random = random.Random(seed)
        self._stopping, self._reading = threading.Event(), threading.Lock()
        self._pauses = 0
        jobs = (self._write, self._transact, self._commit, self._follow)
        self._threads = [
            threading.Thread(target=self._guard, args=[it], daemon=True) for it in jobs
        ]
        for thread in self._threads:
            thread.start()

    def _guard(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Exception as error:
            self.failures.append(f"a client failed in {job.__name__}: {error!r}")

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(DRAIN_TIMEOUT_S)

    @contextmanager
    def not_reading(self) -> Iterator[None]:
        """Whatever the consumer fetches meanwhile is dropped with it, and a new one goes on."""
        with self._reading:
            self._pauses += 1
            yield

    def _producer(self, extra: dict[str, Any]) -> Producer:
        own = {"enable.idempotence": True, "request.timeout.ms": 2000, "linger.ms": 2}
        return Producer(self._settings | own | extra)

    def _consumer(self, extra: dict[str, Any]) -> Consumer:
        own = {"group.id": "g", "enable.auto.commit": False, "auto.offset.reset": "error"}
        reading = {"check.crcs": True, "fetch.wait.max.ms": 200, "fetch.error.backoff.ms": 50}
        return Consumer(self._settings | own | reading | extra)

    def _send(self, producer: Producer, topic: str, value: int) -> None:
        def delivered(error: KafkaError | None, message: Message) -> None:
            if error is None:
                self.history.acknowledged.append(record := record_of(message))
                self.progress[record[:2]] += 1

        key, partition = b"%d" % self._random.randrange(KEYS), value % PARTITIONS[topic]
        text = b"%d" % value + PADDING
        producer.produce(topic, text, key, partition=partition, on_delivery=delivered)

    def _write(self) -> None:
        producer, values = self._producer({"message.timeout.ms": 0}), itertools.count()
        while not self._stopping.wait(0.01):
            if len(producer) < UNANSWERED_MAX:
                for value in itertools.islice(values, 2):
                    self._send(producer, PLAIN, value)
                    self._send(producer, COMPACTED, value)
            producer.poll(0)
        producer.flush(DRAIN_TIMEOUT_S)

    def _transact(self) -> None:
        """A producer that meets any error is replaced, which fences it."""
        values = itertools.count()
        settings = {"transactional.id": "t", "transaction.timeout.ms": 20_000}
        while not self._stopping.is_set():
            producer = self._producer(settings)
            with suppress(KafkaException):
                producer.init_transactions(CALL_TIMEOUT_S)
                while not self._stopping.wait(0.03):
                    self._one_transaction(producer, list(itertools.islice(values, 4)))
                return
            producer.purge()
        self._producer(settings).init_transactions(DRAIN_TIMEOUT_S)

    def _one_transaction(self, producer: Producer, values: list[int]) -> None:
        outcome: Outcome = "aborted"
        try:
            producer.begin_transaction()
            for value in values:
                self._send(producer, TRANSACTED, value)
            if self._random.random() < 0.3:
                producer.flush(CALL_TIMEOUT_S)
                producer.abort_transaction(CALL_TIMEOUT_S)
            else:
                outcome = "unknown"
                producer.commit_transaction(CALL_TIMEOUT_S)
                outcome = "committed"
                self.progress["transactions"] += 1
        finally:
            self.history.transactions.append((outcome, values))

    def _commit(self) -> None:
        """After an error, the commit may yet land late. So the next ones go to another place."""
        consumer, place = self._consumer({}), 0
        last: dict[int, int] = {}
        for number in itertools.count():
            if self._stopping.wait(0.03):
                break
            with suppress(KafkaException):
                for it in consumer.committed([TopicPartition(*PLACES[place])], CALL_TIMEOUT_S):
                    if place in last and not it.error:
                        self.history.offset_reads.append((last[place], it.offset))
            try:
                offsets = [TopicPartition(*PLACES[place], number)]
                if not any(it.error for it in consumer.commit(offsets=offsets, asynchronous=False)):
                    last[place] = number
                    self.progress["commits"] += 1
            except KafkaException:
                place = (place + 1) % len(PLACES)
        consumer.close()

    def _follow(self) -> None:
        consumer, pauses = self._consumer({}), -1
        positions = dict.fromkeys(PLACES, OFFSET_BEGINNING)
        while not self._stopping.wait(0.02):
            with self._reading:
                if pauses != (pauses := self._pauses):
                    consumer.close()
                    consumer = self._consumer({})
                    consumer.assign([TopicPartition(*it, positions[it]) for it in PLACES])
                messages = consumer.consume(1000, 0)
            for message in messages:
                if (error := message.error()) is None:
                    self.history.seen.append(record := record_of(message))
                    self.progress["read", *record[:2]] += 1
                    positions[record[:2]] = record.offset + 1
                elif error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._BAD_MSG):
                    self.failures.append(f"a consumer cannot go on: {error}")
        consumer.close()

    def read_all(self) -> None:
        consumer = self._consumer({"enable.partition.eof": True})
        consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in PLACES])
        unfinished, deadline = len(PLACES), time.monotonic() + DRAIN_TIMEOUT_S
        while unfinished and time.monotonic() < deadline:
            for message in consumer.consume(10_000, 0.05):
                if (error := message.error()) is None:
                    self.history.final.append(record_of(message))
                elif error.code() == KafkaError._PARTITION_EOF:
                    unfinished -= 1
        if unfinished:
            self.failures.append(f"{unfinished} partitions could not be read to their end")
        consumer.close()
