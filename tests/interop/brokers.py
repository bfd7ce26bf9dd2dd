#!/usr/bin/env python3
"""Runs one node of Apache Kafka or of ringroad on free loopback ports, in a scratch folder.

Needs only the standard library, plus Java and Maven for Kafka. From Python:

    with Kafka(properties={"num.partitions": "3"}, prefix=["taskset", "-c", "0"]) as kafka:
        print(kafka.address, kafka.pid)

From the shell:

    brokers.py kafka [key=value]...      prints the address, runs until Ctrl-C or SIGTERM
    brokers.py ringroad [key=value]...   the same, with the binary named by $RINGROAD
    brokers.py classpath                 prints the class path of Kafka and its tools
"""

import argparse
import fcntl
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ringroad-interop"
HOST = "127.0.0.1"
START_TIMEOUT_S = 120.0
STOP_TIMEOUT_S = 60.0
POLL_INTERVAL_S = 0.005
LOG_TAIL_CHARS = 4000

# For JVMs whose speed does not matter: these flags cut the CPU that start-up takes.
QUICK_JVM_FLAGS = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


class BrokerError(Exception):
    """A broker did not start or did not stop as it should."""


def kafka_classpath(jar_list: str = "pom.xml") -> str:
    """Kafka's broker, client and tools, as pinned in pom.xml. Downloads them on first use."""
    pom = HERE / jar_list
    jars = CACHE / f"kafka-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "kafka.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            # Renamed only when whole, so an interrupted download is never taken for done.
            partial = jars.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
            command = ["mvn", "-q", "-B", "-f", str(pom), goal, f"-DoutputDirectory={partial}"]
            subprocess.run(command, check=True, stdout=2)
            partial.rename(jars)
    return str(jars / "*")


def java_command(
    main_class: str,
    jvm_flags: Sequence[str] = QUICK_JVM_FLAGS,
    classes: Sequence[Path] = (),
    jar_list: str = "pom.xml",
) -> list[str]:
    """The command that runs a class of Kafka's, or one in `classes`. Append its arguments."""
    logging = f"-Dlog4j2.configurationFile={HERE / 'log4j2.properties'}"
    classpath = os.pathsep.join([kafka_classpath(jar_list), *map(str, classes)])
    return ["java", *jvm_flags, logging, "-cp", classpath, main_class]


def ringroad_binary() -> Path:
    debug_build = HERE.parent.parent / "target" / "debug" / "ringroad"
    return Path(os.environ.get("RINGROAD") or debug_build)


_HELD_PORTS_MAX = 200
_held_ports: deque[socket.socket] = deque()


def free_ports(count: int) -> list[int]:
    """Loopback ports for servers that set SO_REUSEADDR.

    The latest ones stay bound, or the kernel could give them to another process before a server
    has started, or while it restarts.
    """
    ports = []
    for _ in range(count):
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        ports.append(holder.getsockname()[1])
        _held_ports.append(holder)
        if len(_held_ports) > _HELD_PORTS_MAX:
            _held_ports.popleft().close()
    return ports


class Broker(ABC):
    """One node. Its port and data last across restarts; leaving the `with` block deletes them.

    `properties` are broker settings. `prefix` goes before the command and must exec it, as
    taskset does, for `pid` to be the broker's. The scratch folder is made in `scratch_parent`.
    """

    def __init__(
        self,
        *,
        properties: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
        scratch_parent: Path | None = None,
    ) -> None:
        self.name = type(self).__name__.lower()
        self.properties = dict(properties or {})
        self.prefix = list(prefix)
        self.port, self.controller_port = free_ports(2)
        self.address = f"{HOST}:{self.port}"
        self.scratch = Path(tempfile.mkdtemp(prefix=f"{self.name}-", dir=scratch_parent))
        self.data_dir = self.scratch / "data"
        self.stdout_path = self.scratch / "stdout"
        self.stderr_path = self.scratch / "stderr"
        self._process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def _prepare(self) -> list[str]:
        """Does what must precede a start, and returns the command that starts the node."""

    @abstractmethod
    def _is_ready(self) -> bool:
        """Whether the running process has said that it serves requests."""

    @property
    def pid(self) -> int:
        return self._running().pid

    def start(self) -> None:
        """Starts the node and waits until it serves requests."""
        command = [*self.prefix, *self._prepare()]
        with self.stdout_path.open("wb") as stdout, self.stderr_path.open("wb") as stderr:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, cwd=self.scratch
            )
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self._is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise BrokerError(f"{self.name} did not start:\n{self.log_tail()}")
            time.sleep(POLL_INTERVAL_S)

    def stop(self) -> int:
        """Sends SIGTERM and returns the exit status."""
        process = self._running()
        process.terminate()
        try:
            return process.wait(STOP_TIMEOUT_S)
        finally:
            self.kill()

    def kill(self) -> None:
        """Sends SIGKILL, if the node runs, and waits until it is gone."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def close(self) -> None:
        """Kills the node and deletes its scratch folder."""
        self.kill()
        shutil.rmtree(self.scratch)

    def log_tail(self) -> str:
        """The end of what the node has logged since its last start."""
        return self.stderr_path.read_text(errors="replace")[-LOG_TAIL_CHARS:]

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise BrokerError(f"{self.name} is not running")
        return self._process

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Kafka(Broker):
    """Apache Kafka as one combined broker and controller, with node id 1."""

    CLUSTER_ID = "cmluZ3JvYWQtaW50ZXJvcA"

    def __init__(
        self,
        *,
        jvm_flags: Sequence[str] = QUICK_JVM_FLAGS,
        properties: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
        scratch_parent: Path | None = None,
    ) -> None:
        self.classpath = kafka_classpath()
        self.jvm_flags = list(jvm_flags)
        super().__init__(properties=properties, prefix=prefix, scratch_parent=scratch_parent)

    def _prepare(self) -> list[str]:
        controller = f"{HOST}:{self.controller_port}"
        properties = {
            "node.id": "1",
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": str(self.data_dir),
            "offsets.topic.replication.factor": "1",
            "transaction.state.log.replication.factor": "1",
            "transaction.state.log.min.isr": "1",
            **self.properties,
        }
        file = self.scratch / "server.properties"
        first_start = not file.exists()
        file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        if first_start:
            format_command = java_command("kafka.tools.StorageTool")
            format_command += ["format", "--cluster-id", self.CLUSTER_ID, "--config", str(file)]
            subprocess.run(format_command, check=True, stdout=subprocess.DEVNULL)
        # INFO is the level that Kafka ships with, and the one that it announces readiness at.
        flags = [*self.jvm_flags, "-Dkafka.log.level=INFO"]
        return [*java_command("kafka.Kafka", flags), str(file)]

    def _is_ready(self) -> bool:
        return b"Kafka Server started" in self.stderr_path.read_bytes()


class Ringroad(Broker):
    """`ringroad serve`. The binary defaults to $RINGROAD, then to the checkout's debug build."""

    def __init__(
        self,
        *,
        binary: Path | None = None,
        properties: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
        scratch_parent: Path | None = None,
    ) -> None:
        self.binary = Path(binary or ringroad_binary()).resolve()
        super().__init__(properties=properties, prefix=prefix, scratch_parent=scratch_parent)

    def _prepare(self) -> list[str]:
        properties = {
            "listeners": f"PLAINTEXT://{self.address}",
            "log.dirs": str(self.data_dir),
            **self.properties,
        }
        command = [str(self.binary), "serve"]
        for key, value in properties.items():
            command += ["--override", f"{key}={value}"]
        return command

    def _is_ready(self) -> bool:
        return b"is ready\n" in self.stdout_path.read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["kafka", "ringroad", "classpath"])
    parser.add_argument("properties", nargs="*", metavar="key=value")
    arguments = parser.parse_args()
    if arguments.what == "classpath":
        print(kafka_classpath())
        return
    properties = dict(pair.partition("=")[::2] for pair in arguments.properties)
    kind = Kafka if arguments.what == "kafka" else Ringroad
    # Both signals raise KeyboardInterrupt, so that the node and its folder never outlive us.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with kind(properties=properties) as broker:
            print(f"{broker.address} pid={broker.pid} folder={broker.scratch}", flush=True)
            signal.pause()
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
