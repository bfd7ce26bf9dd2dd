"""From a record's due time to its arrival at a consumer: at a steady rate, and when disturbed."""

import statistics
import subprocess
import threading
from collections.abc import Mapping

import loads
import topics
from loads import BATCH_1M, MIB
from rig import Figures, Rig, Workload

from brokers import BrokerError

from .produce import PARTITIONS

# One record a request, so that every broker is sent the same requests.
END_TO_END = "--mode end-to-end --record-size 1000 --batch-size 0 --connections 16"
RATE_WITHOUT_KAFKA = 8000
DISTURBED_RATE = 4000
# Long enough for a p99.9, and for retention to come round.
SECONDS_MIN = 1.6
# The sampler shares the load's core, so it wakes seldom.
SAMPLE_INTERVAL_S = 0.5
COLD_LOG_BYTES = 320 * MIB
COLD_RECORDS_PER_S = 100_000
EXPIRING_LOG_BYTES = 256 * MIB
EXPIRING = {"segment.bytes": str(16 * MIB)}
ROLLING = {"segment.bytes": str(MIB)}


def seconds(rig: Rig) -> float:
    return max(rig.seconds, SECONDS_MIN)


def at_rate(rig: Rig, system: str, topic: str, rate: int) -> Figures:
    flags = f"{END_TO_END} --topic {topic} --rate {rate} {loads.window(seconds(rig))}"
    report, watch = loads.watched_bench(rig, [rig.node(system)], flags, SAMPLE_INTERVAL_S)
    latency = report["consume"]["latency_ms"]
    figures = {"p50_ms": latency["p50"], "p99_ms": latency["p99"], "p99_9_ms": latency["p99_9"]}
    conditions = {"offered_per_s": rate, "load_busy": report["load_cpu_share"]}
    return figures | conditions | watch.during(report["produce"]).conditions()


def half_of_kafkas_top_rate(rig: Rig) -> int:
    with topics.temporary([rig.node("kafka")], PARTITIONS) as topic:

        def top(system: str) -> Figures:
            return loads.flat_out(
                rig, [rig.node(system)], f"{END_TO_END} --topic {topic}", "request"
            )

        rig.warm(top, [rig.node("kafka")])
        rates = [top("kafka")["requests_per_s"] for _ in range(rig.slow_rounds)]
    return round(statistics.median(rates) / 2)


def steady(rig: Rig) -> None:
    rate = rig.options.rate
    rate = rate or (half_of_kafkas_top_rate(rig) if "kafka" in rig.brokers else RATE_WITHOUT_KAFKA)
    with topics.temporary([rig.node(system) for system in rig.brokers], PARTITIONS) as topic:
        rig.compare({"latency": lambda system: at_rate(rig, system, topic, rate)}, rig.brokers)


def tail(rig: Rig, system: str, configs: Mapping[str, str] = {}) -> Figures:
    with topics.temporary([rig.node(system)], PARTITIONS, configs) as topic:
        return at_rate(rig, system, topic, DISTURBED_RATE)


def beside_cold_reader(rig: Rig, system: str, cold: str) -> Figures:
    broker = rig.node(system)
    topics.evict(broker, cold)
    flags = f"--mode consume --topic {cold} --connections 1 --rate {COLD_RECORDS_PER_S}"
    flags += f" {loads.window(seconds(rig) + 0.2)}"
    # It must not hold up the measuring load, whose core it shares.
    command = ["chrt", "--idle", "0", *loads.command(rig, broker, flags)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as reader:
        figures = tail(rig, system)
    if reader.returncode != 0:
        raise BrokerError(f"the cold reader failed on {system}")
    return figures


def beside_retention(rig: Rig, system: str) -> Figures:
    broker = rig.node(system)
    with topics.temporary([broker], 1, EXPIRING) as old:
        loads.fill(rig, broker, old, max(rig.sized(EXPIRING_LOG_BYTES), 48 * MIB), BATCH_1M)
        topics.flush(broker, old)
        oldest = topics.segments(broker, old)[0]
        expire = (broker, old, EXPIRING | {"retention.bytes": "1"})
        timer = threading.Timer(loads.WARM_UP_S + 0.1, topics.configure, expire)
        timer.start()
        figures = tail(rig, system)
        timer.join()
        if oldest.exists():
            raise BrokerError(f"{system} deleted no segment during the measurement")
    return figures


def disturbed(rig: Rig) -> None:
    nodes = [rig.node(system) for system in rig.brokers]
    with topics.temporary(nodes, 1) as cold:
        for node in nodes:
            loads.fill(rig, node, cold, rig.sized(COLD_LOG_BYTES))
            topics.flush(node, cold)
        cases = {
            "tail-quiet": lambda system: tail(rig, system),
            "tail-cold-reader": lambda system: beside_cold_reader(rig, system, cold),
            "tail-retention": lambda system: beside_retention(rig, system),
            "tail-rolls": lambda system: tail(rig, system, ROLLING),
        }
        rig.compare(cases, rig.brokers, rig.slow_rounds)


WORKLOADS: dict[str, Workload] = {"latency": steady, "disturbed": disturbed}
