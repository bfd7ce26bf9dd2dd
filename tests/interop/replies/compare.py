"""Runs a scenario against both brokers, at each version that both advertise, and compares."""

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from brokers import Broker
from replies.differences import Difference
from replies.session import Session
from replies.wire import Codec, Connection

Scenario = Callable[[Session], None]

API_KEYS = {
    "Produce": 0,
    "Fetch": 1,
    "ListOffsets": 2,
    "Metadata": 3,
    "OffsetCommit": 8,
    "OffsetFetch": 9,
    "FindCoordinator": 10,
    "JoinGroup": 11,
    "Heartbeat": 12,
    "LeaveGroup": 13,
    "SyncGroup": 14,
    "DescribeGroups": 15,
    "ListGroups": 16,
    "SaslHandshake": 17,
    "ApiVersions": 18,
    "CreateTopics": 19,
    "DeleteTopics": 20,
    "DeleteRecords": 21,
    "InitProducerId": 22,
    "OffsetForLeaderEpoch": 23,
    "AddPartitionsToTxn": 24,
    "AddOffsetsToTxn": 25,
    "EndTxn": 26,
    "WriteTxnMarkers": 27,
    "TxnOffsetCommit": 28,
    "DescribeAcls": 29,
    "CreateAcls": 30,
    "DeleteAcls": 31,
    "DescribeConfigs": 32,
    "AlterConfigs": 33,
    "AlterReplicaLogDirs": 34,
    "DescribeLogDirs": 35,
    "SaslAuthenticate": 36,
    "CreatePartitions": 37,
    "DeleteGroups": 42,
    "ElectLeaders": 43,
    "IncrementalAlterConfigs": 44,
    "AlterPartitionReassignments": 45,
    "ListPartitionReassignments": 46,
    "OffsetDelete": 47,
    "DescribeClientQuotas": 48,
    "AlterClientQuotas": 49,
    "DescribeUserScramCredentials": 50,
    "AlterUserScramCredentials": 51,
    "DescribeQuorum": 55,
    "DescribeCluster": 60,
    "DescribeProducers": 61,
    "UnregisterBroker": 64,
    "DescribeTransactions": 65,
    "ListTransactions": 66,
    "ConsumerGroupHeartbeat": 68,
    "ConsumerGroupDescribe": 69,
    "DescribeTopicPartitions": 75,
    "AddRaftVoter": 80,
    "RemoveRaftVoter": 81,
}
# Produce v0-2 are advertised but refused, which has a scenario of its own.
OLDEST_SERVED = {"Produce": 3}
# From here on the APIs are ringroad's own, and Kafka has nothing to compare them with.
FIRST_OWN_KEY = 10_000
MAX_LINES_SHOWN = 100
ABSENT = "absent"


def advertised(codec: Codec, broker: Broker) -> dict[int, range]:
    with closing(Connection(codec, broker.port)) as connection:
        reply = connection.receive("ApiVersions", 0, connection.send("ApiVersions", 0, {}))
    assert reply is not None
    return {
        api["apiKey"]: range(api["minVersion"], api["maxVersion"] + 1)
        for api in reply["apiKeys"]
        if api["apiKey"] < FIRST_OWN_KEY
    }


def differing(kafka: object, ours: object, path: str = "") -> Iterator[str]:
    """A line for each place where two transcripts part, which begins with its case and field."""
    if isinstance(kafka, dict) and isinstance(ours, dict):
        for key in kafka | ours:
            yield from differing(kafka.get(key, ABSENT), ours.get(key, ABSENT), f"{path}/{key}")
    elif kafka != ours:
        theirs, mine = ("present" if isinstance(x, dict) else x for x in (kafka, ours))
        yield f"{path[1:]}: Kafka {theirs}, ours {mine}"


def problems(found: list[tuple[int, str]], intended: list[Difference]) -> list[str]:
    """What was found (with its version) but is not intended, and what is intended but not found."""
    versions = defaultdict(list)
    for version, each in found:
        if not any(difference.covers(each) for difference in intended):
            versions[each].append(version)
    stale = [d for d in intended if not any(d.covers(each) for _, each in found)]
    return [f"listed in differences.py, but no longer occurs: {each}" for each in stale] + [
        f"{text} at versions {numbers}" for text, numbers in versions.items()
    ]


class Pair:
    """Kafka and the broker under test."""

    def __init__(
        self,
        codec: Codec,
        kafka: Broker,
        subject: Broker,
        differences: list[Difference],
        transcript_path: Path | None,
    ) -> None:
        self.codec = codec
        self.kafka = kafka
        self.subject = subject
        self._differences = differences
        self._transcript_path = transcript_path
        self._prefixes = (f"s{number:04}-" for number in itertools.count())

    def compare(self, api: str, scenario: Scenario, since: int) -> None:
        oldest = max(since, OLDEST_SERVED.get(api, 0))
        theirs, ours = (
            advertised(self.codec, b)[API_KEYS[api]] for b in (self.kafka, self.subject)
        )
        name = scenario.__name__.removeprefix("test_")
        found: list[tuple[int, str]] = []
        ran: set[str] = set()
        skipped: set[str] = set()
        for version in (v for v in ours if v in theirs and v >= oldest):
            prefix = next(self._prefixes)
            expected = self._run(scenario, Session(self.codec, self.kafka, api, version, prefix))
            self._save(name, expected)
            got = self._run(scenario, Session(self.codec, self.subject, api, version, prefix))
            found += [(version, each) for each in differing(expected.transcript, got.transcript)]
            ran |= expected.transcript.keys()
            skipped |= expected.skipped
        assert ran, "the scenario compared nothing"
        assert skipped <= ran, f"no version can express {skipped - ran}"
        lines = problems(found, [each for each in self._differences if name in each.scenarios])
        if lines:
            raise AssertionError("\n".join([f"{len(lines)} in all", *lines[:MAX_LINES_SHOWN]]))

    @staticmethod
    def _run(scenario: Scenario, session: Session) -> Session:
        with closing(session):
            scenario(session)
        return session

    def _save(self, scenario: str, session: Session) -> None:
        if self._transcript_path is not None:
            with self._transcript_path.open("a") as file:
                for case, reply in session.transcript.items():
                    print(json.dumps([scenario, session.version, case, reply]), file=file)


def compared(api: str, since: int = 0) -> Callable[[Scenario], Callable[[Pair], None]]:
    """Makes a test of a scenario. `since` is the first version that the scenario applies to."""

    def decorate(scenario: Scenario) -> Callable[[Pair], None]:
        def test(pair: Pair) -> None:
            pair.compare(api, scenario, since)

        return test

    return decorate
