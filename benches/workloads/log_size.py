"""Lookups, restarts and memory with 1 GB and with 10 GB in one partition."""

import random
import statistics
import struct
import time
from contextlib import ExitStack

import gauges
import loads
import systems
import topics
from loads import MIB
from rig import Figures, Rig, Workload

from brokers import Broker, BrokerError
from clusters import array, exchange, string

FETCH = 1
TOPIC = "large"
SIZES_GB = (1, 10)
FILLER = "--record-size 1000 --batch-size 16KiB --connections 1 --in-flight 64"
# A little more than a record takes in the log, so that every offset drawn exists.
RECORD_BYTES_MAX = 1020
PLACES = 500
PASSES = 8
# Written just before a kill, and so not flushed.
UNFLUSHED_BYTES = 16 * MIB


def look_up(node: Broker, size_bytes: int) -> Figures:
    """The round trip of a one-batch fetch at random offsets. The first pass caches them."""
    offsets = random.Random(0).choices(range(size_bytes // RECORD_BYTES_MAX), k=PLACES)
    with topics.connect(node) as connection:

        def fetch_us(offset: int) -> float:
            topic = string(TOPIC) + array([struct.pack(">iqi", 0, offset, 1)])
            body = struct.pack(">iiiib", -1, 0, 0, 1, 0) + array([topic])
            began = time.perf_counter()
            reply = exchange(connection, FETCH, 4, body)
            took_us = (time.perf_counter() - began) * 1e6
            reply.take("ii"), reply.string()
            if reply.take("iih") != 0 or reply.take("qqii") <= 0:
                raise BrokerError(f"{node.name} sent no batch for offset {offset}")
            return took_us

        passes = [statistics.median(map(fetch_us, offsets)) for _ in range(PASSES)]
    return {"lookup_us": passes[-1]}


def start_again(rig: Rig, node: Broker) -> Figures:
    node.start()
    loads.wait_until_served(rig, node, TOPIC)
    took_s = time.time() - systems.started_unix_s(node)
    return {"restart_s": took_s, "resident_mib": gauges.resident_bytes(node.pid) / MIB}


def log_size(rig: Rig) -> None:
    rig.close()
    with ExitStack() as stack:
        nodes = {system: stack.enter_context(rig.make(system)) for system in rig.brokers}
        for node in nodes.values():
            topics.create(node, TOPIC, 1)
        written = 0
        for size_gb in SIZES_GB:
            size_bytes, case = rig.sized(size_gb * 10**9), f"log-{size_gb}gb"
            for node in nodes.values():
                loads.fill(rig, node, TOPIC, size_bytes - written, FILLER)
                topics.flush(node, TOPIC)
            written = size_bytes
            for system in rig.turns(rig.brokers):
                rig.note(case, system, look_up(nodes[system], size_bytes))
            for number, system in enumerate(rig.turns(rig.brokers, rig.slow_rounds)):
                node = nodes[system]
                # Kafka's restarts take too long to repeat.
                if system == "kafka" and number >= len(rig.brokers):
                    continue
                node.stop()
                rig.note(case, system, start_again(rig, node))
                loads.fill(rig, node, TOPIC, rig.sized(UNFLUSHED_BYTES), FILLER)
                node.kill()
                rig.note(f"{case}-killed", system, start_again(rig, node))


WORKLOADS: dict[str, Workload] = {"log-size": log_size}
