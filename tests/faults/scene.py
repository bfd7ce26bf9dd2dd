"""A cluster of four machines under load, and what can be asked of it."""

import json
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import crc32c
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from history import COMPACTED, PLAIN, TRANSACTED
from machines import CLIENT_PORT, CONTROLLER_PORT, Machine, host
from workers import PARTITIONS, PLACES, Workers, client_settings

NODES, VOTERS = (1, 2, 3, 4), (1, 2, 3)
RECOVERY_TIMEOUT_S = 90.0
SETTINGS = {
    "controller.quorum.voters": ",".join(f"{n}@{host(n)}:{CONTROLLER_PORT}" for n in VOTERS),
    "default.replication.factor": "3",
    "min.insync.replicas": "2",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    # The rest makes everything happen often: failovers, compaction, checkpoints and moves.
    "broker.session.timeout.ms": "1000",
    "broker.heartbeat.interval.ms": "100",
    "controller.quorum.fetch.timeout.ms": "800",
    "replica.lag.time.max.ms": "1500",
    "replica.socket.timeout.ms": "2000",
    "replica.fetch.backoff.ms": "200",
    "leader.imbalance.check.interval.seconds": "5",
    "log.cleaner.backoff.ms": "200",
    "ringroad.cores": "2",
    "ringroad.core.balance.interval.ms": "500",
    "ringroad.scrub.interval.ms": "3000",
    "ringroad.http.listen": "off",
}
SMALL_SEGMENTS = {"internal.segment.bytes": "100000"}
COMPACTING = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0.01"}
# Where a batch's length, checksum and checked bytes begin.
LENGTH_AT, CRC_AT, CHECKED_AT = 8, 17, 21


class Stalled(Exception):
    """Service did not come back."""


class Scene:
    def __init__(self, folder: Path, binary: Path, settings: Mapping[str, str]) -> None:
        self._folder, self._binary = folder, binary
        self.bootstrap = ",".join(f"{host(number)}:{CLIENT_PORT}" for number in NODES)
        self.machines: list[Machine] = []
        for number in NODES:
            listeners, roles = f"PLAINTEXT://{host(number)}:{CLIENT_PORT}", "broker"
            if number in VOTERS:
                listeners += f",CONTROLLER://{host(number)}:{CONTROLLER_PORT}"
                roles += ",controller"
            own = {"node.id": str(number), "listeners": listeners, "process.roles": roles}
            home = folder / f"node-{number}"
            self.machines.append(Machine(number, home, binary, {**SETTINGS, **settings, **own}))
        self._admin = AdminClient(client_settings(self.bootstrap))
        self._chores: list[subprocess.Popen[bytes]] = []

    def begin(self, seed: int) -> Workers:
        for machine in self.machines:
            machine.start()
        self.wait_until(self._missing_brokers)
        for topic, count in PARTITIONS.items():
            config = SMALL_SEGMENTS | (COMPACTING if topic == COMPACTED else {})
            self._admin.create_topics([NewTopic(topic, count, config=config)])[topic].result()
        return Workers(self.bootstrap, seed)

    def wait_until(self, obstacle: Callable[[], object]) -> None:
        """Until `obstacle` gives nothing."""
        deadline = time.monotonic() + RECOVERY_TIMEOUT_S
        while True:
            for machine in self.machines:
                if (status := machine.exit_status()) is not None:
                    raise Stalled(f"node {machine.number} ended with status {status}")
            try:
                found = obstacle()
            except (KafkaException, FileNotFoundError, subprocess.SubprocessError) as error:
                found = error
            if not found:
                return
            if time.monotonic() > deadline:
                raise Stalled(f"after {RECOVERY_TIMEOUT_S:.0f} s: {found}")
            time.sleep(0.1)

    def _missing_brokers(self) -> set[int]:
        return set(NODES) - self._admin.list_topics(timeout=1).brokers.keys()

    def partitions(self) -> dict[str, Any]:
        topics = self._admin.list_topics(timeout=1).topics.items()
        return {f"{name}-{it.id}": it for name, topic in topics for it in topic.partitions.values()}

    def out_of_sync(self) -> object:
        """What is amiss, as any node sees it."""
        command = [str(self._binary), "topics", "--describe", "--under-replicated-partitions"]
        for number in NODES:
            address = f"--bootstrap-server={host(number)}:{CLIENT_PORT}"
            if lagging := output_of([*command, address]):
                return lagging
        moving = [name for name, it in self.partitions().items() if len(it.isrs) != 3]
        return moving or self._missing_brokers() or self._lagging_voters()

    def _lagging_voters(self) -> object:
        """A wiped controller's old self counts as one until it has been replaced."""
        command = [str(self._binary), "metadata-quorum", f"--bootstrap-server={self.bootstrap}"]
        table = output_of([*command, "describe", "--replication"])
        rows = [line.split() for line in table.decode().splitlines()[1:]]
        voting = [row for row in rows if row[-1] != "Observer"]
        is_whole = len(rows) == len(NODES) and sorted(int(it[0]) for it in voting) == list(VOTERS)
        return None if is_whole and all(row[3] == "0" for row in voting) else table

    def await_service(self, workers: Workers) -> None:
        before = workers.progress.copy()
        kinds = [*PLACES, *(("read", *place) for place in PLACES), "transactions", "commits"]
        self.wait_until(
            lambda: (
                not workers.failures and [it for it in kinds if workers.progress[it] == before[it]]
            )
        )

    def reassign(self, place: tuple[str, int], replicas: Mapping[int, str]) -> None:
        """Begins to move a partition to these nodes and folders. A fault may well defeat it."""
        move = {"replicas": list(replicas), "log_dirs": list(replicas.values())}
        plan = {"version": 1, "partitions": [{"topic": place[0], "partition": place[1], **move}]}
        file = self._folder / f"move-{len(self._chores)}.json"
        file.write_text(json.dumps(plan))
        command = [str(self._binary), "reassign-partitions", "--execute", "--additional"]
        command += [f"--bootstrap-server={self.bootstrap}", f"--reassignment-json-file={file}"]
        with (self._folder / "moves.log").open("ab") as log:
            self._chores.append(subprocess.Popen(command, stdout=log, stderr=log))

    def end_chores(self) -> None:
        for chore in self._chores:
            chore.kill()
            chore.wait()

    def replicas(self) -> dict[str, dict[int, Mapping[int, bytes] | str]]:
        """As they are on the disks. Each replica compacts in its own time, so of a compacted one
        only damage counts."""
        found: dict[str, dict[int, Mapping[int, bytes] | str]] = {}
        for name, partition in self.partitions().items():
            copies = {
                n: batches_in(self.machines[n - 1].segments(name)) for n in partition.replicas
            }
            is_compared = name.startswith((PLAIN, TRANSACTED))
            found[name] = {n: it for n, it in copies.items() if is_compared or isinstance(it, str)}
        return found

    def close(self) -> None:
        self.end_chores()
        for machine in self.machines:
            machine.close()


def output_of(command: list[str]) -> bytes:
    return subprocess.check_output(command, timeout=5, stderr=subprocess.DEVNULL)


def batches_in(segments: list[Path]) -> Mapping[int, bytes] | str:
    batches = {}
    for segment in segments:
        data, at = segment.read_bytes(), 0
        while at < len(data):
            length = int.from_bytes(data[at + LENGTH_AT : at + LENGTH_AT + 4])
            batch = data[at : at + LENGTH_AT + 4 + length]
            if crc32c.crc32c(batch[CHECKED_AT:]).to_bytes(4) != batch[CRC_AT:CHECKED_AT]:
                return f"{segment.name} has a bad checksum at byte {at}"
            batches[int.from_bytes(batch[:LENGTH_AT])] = batch
            at += len(batch)
    return batches
