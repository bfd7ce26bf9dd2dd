"""The main produce and fetch workloads again, with kcat (librdkafka) as the client.

kcat has no measured window, so the broker's CPU counts from its start to its exit.
"""

import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import loads
import topics
from loads import MIB, Usage
from rig import Figures, Rig, Workload

from brokers import Broker, BrokerError

from . import fetch
from .produce import PARTITIONS

TIMEOUT_S = 120
SMALL_PRODUCERS = 32
SMALL_RECORDS_EACH = 1000
BATCHED_BYTES_EACH = 96 * MIB
RECORD_BYTES = 1000
UNBATCHED = "-X batch.num.messages=1 -X linger.ms=0 -X max.in.flight=1"
# One dot for each record, to count them by.
CONSUMER = "-C -q -f . -X fetch.wait.max.ms=100"
# The time that consumers get to read the last record.
SETTLING_S = 0.25


@contextmanager
def kcats(broker: Broker, flags: Sequence[str]) -> Iterator[list[subprocess.Popen[bytes]]]:
    with ExitStack() as stack:
        running = []
        for each in flags:
            command = ["kcat", "-b", broker.address, *each.split()]
            running.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            stack.callback(running[-1].kill)
        yield running


def run_to_end(broker: Broker, flags: Sequence[str]) -> tuple[Usage, int]:
    """What the broker used, and how many records the consumers among them read."""
    with loads.watching([broker]) as watch:
        began = time.time()
        with kcats(broker, flags) as running:
            records = sum(len(kcat.communicate(timeout=TIMEOUT_S)[0]) for kcat in running)
            if any(kcat.returncode for kcat in running):
                raise BrokerError(f"kcat failed on {broker.name}:\n{broker.log_tail()}")
        ended = time.time()
    return watch.between(began, ended), records


def produce(rig: Rig, name: str, producers: int, flags: str, size: int, records: int) -> None:
    """Each producer sends `records` of `size` bytes to one partition."""
    with tempfile.TemporaryDirectory() as folder:
        lines = Path(folder, "lines")
        lines.write_bytes((b"x" * size + b"\n") * records)

        def case(system: str) -> Figures:
            broker = rig.node(system)
            with topics.temporary([broker], PARTITIONS) as topic:
                loads.wait_until_served(rig, broker, topic)
                shared = f"-P -t {topic} -X acks=all {flags} -l {lines}"
                each = [f"-p {number % PARTITIONS} {shared}" for number in range(producers)]
                usage, _ = run_to_end(broker, each)
            if flags == UNBATCHED:
                return usage.per_request(producers * records)
            return usage.per_byte(producers * records * size)

        rig.compare({name: case}, rig.brokers, rig.slow_rounds)


def small(rig: Rig) -> None:
    produce(rig, "kcat-small-32", SMALL_PRODUCERS, UNBATCHED, 100, rig.sized(SMALL_RECORDS_EACH))


def batched(rig: Rig, name: str, batch_bytes: int) -> None:
    flags = f"-X batch.size={batch_bytes} -X linger.ms=50 -X max.in.flight=5"
    records = rig.sized(BATCHED_BYTES_EACH) // RECORD_BYTES
    produce(rig, name, PARTITIONS, flags, RECORD_BYTES, records)


def catching_up(rig: Rig) -> None:
    with fetch.cached_log(rig, rig.brokers) as topic:

        def case(system: str) -> Figures:
            # With its queue full, librdkafka would pause for a second.
            shared = f"{CONSUMER} -t {topic} -o beginning -e -X queued.min.messages=1000000"
            shared += " -X queued.max.messages.kbytes=1000000"
            each = [f"{shared} -p {partition}" for partition in range(PARTITIONS)]
            usage, records = run_to_end(rig.node(system), each)
            return usage.per_byte(records * RECORD_BYTES)

        rig.compare({"kcat-fetch-1m": case}, rig.brokers, rig.slow_rounds)


def tail(rig: Rig) -> None:
    """The consumers are kcat, each on all partitions. The writer is `ringroad bench`."""
    with topics.temporary([rig.node(system) for system in rig.brokers], PARTITIONS) as topic:

        def case(system: str) -> Figures:
            alone = fetch.write_steadily(rig, system, f"--topic {topic}")
            each = [f"{CONSUMER} -t {topic} -u -o -1"] * fetch.FAN_OUT
            with kcats(rig.node(system), each) as running:
                # Each is at the tail once it has read the last record of every partition.
                for kcat in running:
                    assert kcat.stdout
                    kcat.stdout.read(PARTITIONS)
                followed = fetch.write_steadily(rig, system, f"--topic {topic}")
                time.sleep(SETTLING_S)
                for kcat in running:
                    kcat.terminate()
                read = min(len(kcat.communicate(timeout=TIMEOUT_S)[0]) for kcat in running)
            if read < followed[1]:
                raise BrokerError(f"kcat read {read} of {followed[1]} records from {system}")
            return fetch.cost_of_readers(alone, followed)

        rig.compare({"kcat-fetch-tail": case}, rig.brokers, rig.slow_rounds)


WORKLOADS: dict[str, Workload] = {
    "kcat-small-32": small,
    "kcat-batch-16k": lambda rig: batched(rig, "kcat-batch-16k", 16 << 10),
    "kcat-batch-1m": lambda rig: batched(rig, "kcat-batch-1m", 1_000_000),
    "kcat-fetch-1m": catching_up,
    "kcat-fetch-tail": tail,
}
