"""Each client's group consumer joins, shares a topic, commits and resumes."""

import json
import re
import subprocess

import confluent_kafka
import pytest
from confluent_kafka import ConsumerGroupState, ConsumerGroupTopicPartitions
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from brokers import java_command
from clients.drivers import TIMEOUT_S
from clients.members import Member, kcat_command
from clients.topics import partition_folder, stored_count
from waiting import wait_until

OFFSETS_TOPIC = "__consumer_offsets"
PARTITIONS = range(4)
RECORDS_PER_ROUND = 5
PROPERTIES = {
    "group.initial.rebalance.delay.ms": "0",
    "group.consumer.assignment.interval.ms": "0",
    "group.consumer.heartbeat.interval.ms": "100",
    "group.consumer.min.heartbeat.interval.ms": "100",
    "offsets.topic.num.partitions": "3",
}
# The first member and the second. The third is like the second.
CASES = [
    *((f"{client} eager",) * 2 for client in ("kcat", "kafka-python", "sarama", "kafkajs")),
    ("franz-go cooperative",) * 2,
    ("franz-go consumer",) * 2,
    ("java eager", "confluent-kafka eager"),
    ("confluent-kafka cooperative", "java cooperative"),
    ("java consumer", "confluent-kafka consumer"),
    # The group moves to the consumer protocol, and in the last case back, while it is in use.
    ("confluent-kafka eager", "java consumer"),
    ("confluent-kafka consumer", "java eager"),
]


@pytest.fixture(scope="module")
def broker(subject_kind):
    with subject_kind(properties=PROPERTIES) as started:
        yield started


class Group:
    """A group and a topic of the same name."""

    def __init__(self, broker, driver, name):
        self.name, self.broker, self._driver, self._rounds = name, broker, driver, 0
        self.connect()
        self._admin.create_topics([NewTopic(name, len(PARTITIONS), 1)])[name].result(TIMEOUT_S)

    def connect(self):
        settings = {"bootstrap.servers": self.broker.address, "log_level": 0}
        self._admin, self._producer = AdminClient(settings), confluent_kafka.Producer(settings)

    def member(self, kind):
        client, protocol = kind.split()
        arguments = (self.broker.address, self.name, self.name, protocol)
        make = kcat_command if client == "kcat" else self._driver(client).member_command
        return Member(make(*arguments))

    def read_a_round(self, *members):
        """Writes to every partition, and checks that the members read that and nothing else.

        Returns the partitions that each has read, once the group has committed.
        """
        first, self._rounds = self._rounds * RECORDS_PER_ROUND, self._rounds + 1
        written = [(p, first + at) for p in PARTITIONS for at in range(RECORDS_PER_ROUND)]
        for partition, _ in written:
            self._producer.produce(self.name, b"value", partition=partition)
        assert self._producer.flush(TIMEOUT_S) == 0
        wait_until(lambda: sum(len(it.records) for it in members) >= len(written), "all is read")
        ends = dict.fromkeys(PARTITIONS, first + RECORDS_PER_ROUND)
        # kcat takes the commit interval for a topic's setting, and so would commit only every five
        # seconds. It also commits when it gives partitions up, which the next round relies on.
        if "kcat" not in self.name:
            wait_until(lambda: self.committed() == ends, "all is committed")
        assert sorted(record for it in members for record in it.records) == written
        shares = [{partition for partition, _ in it.records} for it in members]
        for member in members:
            member.records.clear()
        return shares

    def committed(self):
        asked = self._admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(self.name)])
        return {it.partition: it.offset for it in asked[self.name].result().topic_partitions}

    def describe(self):
        return self._admin.describe_consumer_groups([self.name])[self.name].result()

    def wait_for_shares(self, sizes):
        def holds():
            group = self.describe()
            is_settled = group.state in (ConsumerGroupState.STABLE, ConsumerGroupState.EMPTY)
            shares = (len(it.assignment.topic_partitions) for it in group.members)
            return is_settled and list(shares) == sizes

        wait_until(holds, f"the members have {sizes} partitions")


@pytest.mark.parametrize(("first", "second"), CASES)
def test_members_share_commit_and_resume(broker, driver, first, second):
    group = Group(broker, driver, f"{first} and {second}".replace(" ", "-"))

    def check_protocol(*kinds):
        is_new = any(kind.endswith("consumer") for kind in kinds)
        assert group.describe().type.name == ("CONSUMER" if is_new else "CLASSIC")

    with group.member(first) as one:
        assert group.read_a_round(one) == [set(PARTITIONS)]
        check_protocol(first)
        with group.member(second) as two:
            group.wait_for_shares([2, 2])
            assert [len(share) for share in group.read_a_round(one, two)] == [2, 2]
            check_protocol(first, second)
            one.stop()
            group.wait_for_shares([4])
            group.read_a_round(two)
            check_protocol(second)
            two.stop()
            group.wait_for_shares([])
    assert one.records == two.records == []
    broker.kill()
    broker.start()
    group.connect()
    with group.member(second) as three:
        group.read_a_round(three)


def tool(broker, name, arguments):
    command = java_command(f"org.apache.kafka.tools.{name}")
    command += [*arguments.split(), "--bootstrap-server", broker.address]
    return subprocess.check_output(command, timeout=TIMEOUT_S, text=True)


def rows(table):
    return [line.split() for line in table.splitlines() if line.strip()][1:]


def test_consumer_group_command(broker, driver):
    def command(arguments):
        return tool(broker, "consumer.group.ConsumerGroupCommand", arguments)

    old, new = Group(broker, driver, "old"), Group(broker, driver, "new")
    both = "--group old --group new"
    with old.member("franz-go cooperative") as one, new.member("franz-go consumer") as two:
        old.read_a_round(one)
        new.read_a_round(two)
        listed = rows(command("--list --state --type"))
        assert ["old", "Classic", "Stable"] in listed
        assert ["new", "Consumer", "Stable"] in listed
        described = [row for row in rows(command(f"--describe {both}")) if row[0] != "GROUP"]
        assert sorted(row[:6] + row[7:] for row in described) == [
            [name, name, str(partition), "5", "5", "0", "/127.0.0.1", "kgo"]
            for name in ("new", "old")
            for partition in PARTITIONS
        ]
        one.stop()
        two.stop()
    command("--reset-offsets --group new --topic new:1,2 --shift-by -2 --execute")
    command("--delete-offsets --group new --topic new:3")
    assert new.committed() == {0: 5, 1: 3, 2: 3}
    assert "was successful" in command(f"--delete {both}")
    assert old.committed() == new.committed() == {}


def test_kafkas_formatters_decode_the_offsets_topic(subject_kind, driver):
    with subject_kind(properties=PROPERTIES | {"offsets.topic.num.partitions": "1"}) as broker:
        group = Group(broker, driver, "g")
        with group.member("franz-go cooperative") as one:
            group.read_a_round(one)
            # This turns the classic member's record into those of the consumer protocol.
            with group.member("franz-go consumer"):
                group.wait_for_shares([2, 2])
                ids = {member.member_id for member in group.describe().members}

        def decoded(formatter):
            arguments = f"--topic {OFFSETS_TOPIC} --partition 0 --offset earliest"
            arguments += f" --max-messages {stored_count(broker, OFFSETS_TOPIC)}"
            arguments += f" --formatter org.apache.kafka.tools.consumer.{formatter}"
            rest, records = tool(broker, "consumer.ConsoleConsumer", arguments).strip(), []
            while rest:
                record, end = json.JSONDecoder().raw_decode(rest)
                rest = rest[end:].strip()
                records.append((record["key"], (record["value"] or {}).get("data")))
            return records

        latest = {tuple(k["data"].values()): v for k, v in decoded("OffsetsMessageFormatter")}
        assert {key: value["offset"] for key, value in latest.items()} == {
            ("g", "g", partition): RECORDS_PER_ROUND for partition in PARTITIONS
        }
        *_, (_, stable), (_, tombstone) = decoded("GroupMetadataMessageFormatter")
        assert (stable["protocol"], stable["leader"] in ids) == ("cooperative-sticky", True)
        assert tombstone is None

        # The consumer protocol's records have no formatter, but kafka-dump-log.sh knows them.
        files = ",".join(map(str, partition_folder(broker, OFFSETS_TOPIC).glob("*.log")))
        command = java_command("org.apache.kafka.tools.DumpLogSegments")
        dump = subprocess.check_output([*command, "--offsets-decoder", "--files", files], text=True)
        pairs = (map(json.loads, it) for it in re.findall(r" key: (\{.*\}) payload: (\{.*)", dump))
        latest = {(int(k["type"]), k["data"].get("memberId")): v["data"] for k, v in pairs}
        epoch = latest[3, None]["epoch"]
        assert latest[6, None]["assignmentEpoch"] == epoch
        profiles = [latest[5, member] for member in ids]
        assert [it["subscribedTopicNames"] for it in profiles] == [["g"], ["g"]]
        assert sorted(it.get("classicMemberMetadata") is None for it in profiles) == [False, True]
        for member in ids:
            (target,), current = latest[7, member]["topicPartitions"], latest[8, member]
            (held,) = current["assignedPartitions"]
            assert (current["memberEpoch"], len(held["assignmentEpochs"])) == (epoch, 2)
            assert sorted(held["partitions"]) == sorted(target["partitions"])
