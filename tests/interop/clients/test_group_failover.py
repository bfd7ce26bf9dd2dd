"""kill -9 of the coordinator loses no acknowledged commit, and gives no partition two owners."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaException, TopicPartition

from clients.drivers import TIMEOUT_S
from clients.members import librdkafka_settings
from clusters import Cluster
from waiting import wait_until

OFFSETS_TOPIC = "__consumer_offsets"
PARTITIONS = 12
PROPERTIES = {
    "group.initial.rebalance.delay.ms": "0",
    "group.consumer.assignment.interval.ms": "0",
    "group.consumer.heartbeat.interval.ms": "100",
    "group.consumer.min.heartbeat.interval.ms": "100",
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "3",
}


class Group:
    """Members that count up in their partitions' offsets as fast as they can."""

    def __init__(self, address, protocol):
        self.owners = {}
        self.acknowledged = dict.fromkeys(range(PARTITIONS), 0)
        self.faults = []
        self.done = threading.Event()
        self.has_given_up = threading.Event()
        self._lock = threading.Lock()
        self._settings = librdkafka_settings(protocol) | {
            "bootstrap.servers": address,
            "group.id": protocol,
            "enable.auto.commit": False,
            "reconnect.backoff.max.ms": 100,
            "coordinator.query.interval.ms": 100,
            "log_level": 0,
        }

    def take(self, consumer, partitions):
        with self._lock:
            for it in partitions:
                if self.owners.setdefault(it.partition, consumer) is not consumer:
                    self.faults.append(f"partition {it.partition} has two owners")

    def give_up(self, consumer, partitions):
        with self._lock:
            for it in partitions:
                if self.owners.get(it.partition) is consumer:
                    del self.owners[it.partition]
                    self.has_given_up.set()

    def run_member(self):
        consumer = Consumer(self._settings)
        consumer.subscribe(["t"], self.take, self.give_up, self.give_up)
        try:
            while not self.done.is_set():
                consumer.poll(0.005)
                if owned := consumer.assignment():
                    self.count_up(consumer, owned)
        finally:
            consumer.close()

    def count_up(self, consumer, owned):
        """Reads before each commit, so that a later commit cannot hide a lost one."""
        try:
            known = dict(self.acknowledged)
            stored = [it for it in consumer.committed(owned, TIMEOUT_S) if it.error is None]
            counts = {it.partition: max(it.offset, 0) for it in stored}
            self.faults += [
                f"partition {index} is back at {count} from {known[index]}"
                for index, count in counts.items()
                if count < known[index]
            ]
            offsets = [TopicPartition("t", index, count + 1) for index, count in counts.items()]
            for it in consumer.commit(offsets=offsets, asynchronous=False):
                if it.error is None:
                    self.acknowledged[it.partition] = it.offset
        except KafkaException:
            # The coordinator is gone, or the group is rebalancing. Nothing was acknowledged.
            pass

    def wait_for_progress(self, members):
        def is_shared():
            with self._lock:
                shares = Counter(map(id, self.owners.values()))
            return self.faults or list(shares.values()) == [PARTITIONS // members] * members

        def has_counted():
            return self.faults or all(self.acknowledged[p] > n + 5 for p, n in before.items())

        wait_until(is_shared, f"{members} members share the partitions")
        before = dict(self.acknowledged)
        wait_until(has_counted, "every partition's commits are acknowledged")
        assert self.faults == []


def test_groups_outlive_their_coordinator(subject_kind):
    with Cluster(subject_kind, properties=PROPERTIES) as cluster, ThreadPoolExecutor(32) as pool:
        cluster.create_topic("t", [[1, 2, 3]] * PARTITIONS)
        groups = [Group(cluster.address, it) for it in ("eager", "cooperative", "consumer")]
        members = [pool.submit(group.run_member) for group in groups]
        try:
            for group in groups:
                group.wait_for_progress(1)
            for size, watched in enumerate(groups, start=2):
                cluster.wait_until_in_sync(OFFSETS_TOPIC)
                victim = cluster.nodes[cluster.partitions(OFFSETS_TOPIC)[0].leader]
                # The kill comes just as this group gives partitions up for a new member.
                watched.has_given_up.clear()
                members += [pool.submit(group.run_member) for group in groups]
                assert watched.has_given_up.wait(TIMEOUT_S)
                victim.kill()
                for group in groups:
                    group.wait_for_progress(size)
                victim.start()
        finally:
            for group in groups:
                group.done.set()
        for member in members:
            member.result()
    assert [group.faults for group in groups] == [[], [], []]
