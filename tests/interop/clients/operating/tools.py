"""Two sets of tools that take the same command lines: Kafka's, and ringroad's."""

import json
import shlex
import subprocess
from abc import ABC, abstractmethod
from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from brokers import java_command, ringroad_binary
from clients.drivers import TIMEOUT_S

CLASSES = {
    "acls": "AclCommand",
    "cluster": "ClusterTool",
    "configs": "ConfigCommand",
    "delete-records": "DeleteRecordsCommand",
    "get-offsets": "GetOffsetShell",
    "leader-election": "LeaderElectionCommand",
    "log-dirs": "LogDirsCommand",
    "metadata-quorum": "MetadataQuorumCommand",
    "reassign-partitions": "reassign.ReassignPartitionsCommand",
    "topics": "TopicCommand",
}


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str


class Tools(ABC):
    @abstractmethod
    def _run(self, script: str, arguments: Sequence[str]) -> Result: ...

    def run(self, address: str, line: str) -> Result:
        """`line` is a script's name and its arguments, as a shell would split them."""
        script, *arguments = shlex.split(line)
        # Only this script wants its action before the address.
        place = 1 if script == "cluster" else 0
        arguments[place:place] = ["--bootstrap-server", address]
        return self._run(script, arguments)

    def output(self, address: str, line: str) -> str:
        result = self.run(address, line)
        assert result.status == 0, (line, result)
        return result.stdout


class Ours(Tools):
    def _run(self, script: str, arguments: Sequence[str]) -> Result:
        command = [str(ringroad_binary()), script, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=2 * TIMEOUT_S)
        return Result(done.returncode, done.stdout, done.stderr)


@dataclass
class Kafkas(Tools):
    requests: IO[str]
    answers: IO[str]

    def _run(self, script: str, arguments: Sequence[str]) -> Result:
        print(CLASSES[script], *arguments, sep="\t", file=self.requests, flush=True)
        answer = self.answers.readline()
        assert answer, "the JVM has exited"
        status, stdout, stderr = answer.split("\t")
        return Result(int(status), b64decode(stdout).decode(), b64decode(stderr).decode())


@contextmanager
def kafkas_tools() -> Iterator[Kafkas]:
    command = java_command(str(Path(__file__).parent.parent / "java" / "Tools.java"))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as jvm:
        assert jvm.stdin and jvm.stdout
        try:
            yield Kafkas(jvm.stdin, jvm.stdout)
        finally:
            jvm.kill()


def json_file(path: Path, **fields: Sequence[Mapping[str, Any]]) -> Path:
    path.write_text(json.dumps({"version": 1, **fields}))
    return path


def plans(output: str) -> list[dict[tuple[str, int], list[int]]]:
    """The replicas of each partition, in each plan that reassign-partitions has printed."""
    documents = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    return [
        {(it["topic"], it["partition"]): it["replicas"] for it in document["partitions"]}
        for document in documents
    ]
