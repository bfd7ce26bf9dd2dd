"""`ringroad consumer-groups` prints what Kafka's ConsumerGroupCommand prints, to the last space."""

import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from brokers import java_command
from clients.drivers import TIMEOUT_S
from clients.scripts import create_topics, ours, run
from waiting import wait_until

LONG = "a-topic-with-a-name-longer-than-its-column"
ODD = 'an,odd"group-with-a-long-name'
NOON_MS = 1_709_208_000_000


def consumer(broker, group, **settings):
    settings = {key.replace("_", "."): value for key, value in settings.items()}
    common = {"bootstrap.servers": broker.address, "enable.auto.commit": False}
    return Consumer({**common, "group.id": group, **settings})


def commit(broker, group, *offsets):
    with closing(consumer(broker, group)) as outsider:
        outsider.commit(offsets=[TopicPartition(*it) for it in offsets], asynchronous=False)


def join(members, topics, count):
    def all_are_assigned():
        for member in members:
            member.poll(0.01)
        shares = [len(member.assignment()) for member in members]
        return all(shares) and sum(shares) == count

    for member in members:
        member.subscribe(topics)
    wait_until(all_are_assigned, "every member has its partitions")


@pytest.fixture(scope="module")
def broker(subject_kind):
    """With ten records in each partition, a minute apart, and groups that are idle and live."""
    properties = {
        "group.initial.rebalance.delay.ms": "0",
        "group.consumer.heartbeat.interval.ms": "200",
        "group.consumer.min.heartbeat.interval.ms": "200",
        "log.retention.ms": "-1",
        "offsets.topic.num.partitions": "1",
    }
    with subject_kind(properties=properties) as broker, ExitStack() as stack:
        create_topics(broker, 3, "orders", LONG)
        producer = Producer({"bootstrap.servers": broker.address, "enable.idempotence": True})
        for number in range(30):
            for topic in ("orders", LONG):
                minute, partition = divmod(number, 3)
                producer.produce(
                    topic, b"x", partition=partition, timestamp=NOON_MS + minute * 60_000
                )
        assert producer.flush(TIMEOUT_S) == 0
        # librdkafka does not wait for a coordinator that is still loading, and this does.
        run(ours(broker, "consumer-groups", "--describe", "--group", "idle"))
        for group in ("idle", ODD, "classic", "newer"):
            commit(broker, group, ("orders", 0, 4), ("orders", 2, 10), (LONG, 1, 7, "", 0))
        classic = [
            consumer(broker, "classic", heartbeat_interval_ms=100, **settings)
            for settings in (
                {"group_instance_id": "fixed"},
                {"client_id": "a-client-with-a-long-id"},
            )
        ]
        newer = [consumer(broker, "newer", group_protocol="consumer")]
        for member in classic + newer:
            stack.enter_context(closing(member))
        join(classic, ["orders"], 3)
        join(newer, ["orders", LONG], 6)
        yield broker


@pytest.fixture(scope="module")
def kafka_says(broker):
    command = java_command(str(Path(__file__).parent / "java" / "GroupCommands.java"))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as jvm:

        def says(flags):
            words = ["--bootstrap-server", broker.address, *flags.split()]
            print(*words, sep="\t", file=jvm.stdin, flush=True)
            lines = []
            while (line := jvm.stdout.readline()) != "\f\n":
                assert line, "Kafka's tool has exited"
                lines.append(line)
            return "".join(lines)

        yield says


@pytest.fixture
def we_say(broker):
    return lambda flags: run(ours(broker, "consumer-groups", *flags.split())).decode()


def unordered(text):
    """Kafka lists some things in the order of a hash table."""
    return sorted(text.split("\n"))


@pytest.mark.parametrize("group", ["idle", "classic", "newer"])
@pytest.mark.parametrize("view", ["", "--offsets", "--members", "--state"])
def test_describe(we_say, kafka_says, group, view):
    for verbose in ("", "--verbose"):
        flags = f"--describe --group {group} {view} {verbose}"
        assert "GROUP " in we_say(flags)
        assert we_say(flags) == kafka_says(flags)


@pytest.mark.parametrize(
    "flags",
    [
        "--describe --all-groups",
        "--describe --all-groups --state",
        "--describe --group missing",
        "--delete --group missing",
        "--delete --group classic",
        "--delete-offsets --group missing --topic orders:0",
        "--delete-offsets --group classic --topic orders",
        "--reset-offsets --group classic --all-topics --to-earliest --execute",
        "--reset-offsets --group idle --topic orders:7 --to-earliest --execute",
        "--reset-offsets --group idle --topic missing --to-earliest --execute",
        "--validate-regex orders-[0-9]+",
    ],
)
def test_reports_and_refusals(we_say, kafka_says, flags):
    assert we_say(flags) == kafka_says(flags) != ""


@pytest.mark.parametrize(
    "flags",
    [
        "--list",
        "--list --state",
        "--list --type",
        "--list --state stable,Reconciling --type classic",
        "--list --state dead",
        "--reset-offsets --group idle --all-topics --to-earliest",
        "--reset-offsets --group new --topic orders --to-latest --dry-run",
        f"--reset-offsets --group idle --topic orders --topic {LONG}:0,1 --to-current",
        "--reset-offsets --group idle --topic orders:1 --to-offset 6",
        "--reset-offsets --group idle --topic orders --to-offset 99",
        "--reset-offsets --group idle --all-topics --shift-by -5",
        "--reset-offsets --group idle --all-topics --shift-by 2",
        "--reset-offsets --group idle --topic orders --to-datetime 2024-02-29T12:02:30.000",
        "--reset-offsets --group idle --topic orders --to-datetime 2024-02-29T13:04:00.000+01:00",
        "--reset-offsets --group idle --topic orders --by-duration PT1H",
        "--reset-offsets --group idle --topic orders --by-duration P15000D",
        "--reset-offsets --all-groups --all-topics --to-latest",
        "--reset-offsets --group idle --all-topics --to-current --export",
        f"--reset-offsets --group idle --group {ODD} --all-topics --to-current --export",
    ],
)
def test_lists_and_plans(we_say, kafka_says, flags):
    assert unordered(we_say(flags)) == unordered(kafka_says(flags)) != [""]


def test_changes(broker, we_say, kafka_says, tmp_path):
    """Each tool in turn makes the same changes, the first from a file that the other wrote."""
    plan, transcripts = tmp_path / "plan.csv", []
    for says, other in ((we_say, kafka_says), (kafka_says, we_say)):
        commit(broker, "changed", ("orders", 0, 4), ("orders", 1, 5), (LONG, 1, 7))
        plan.write_text(other("--reset-offsets --group changed --all-topics --shift-by 2 --export"))
        steps = [
            f"--reset-offsets --from-file {plan} --execute",
            "--describe",
            "--reset-offsets --topic orders:2 --to-offset 3 --execute",
            f"--delete-offsets --topic orders:0 --topic {LONG} --topic missing",
            "--describe",
            "--delete --group missing",
            "--describe",
        ]
        transcripts.append([unordered(says(f"{step} --group changed")) for step in steps])
        commit(broker, "changed", ("orders", 0, 4))
        transcripts[-1].append(says("--delete --group changed"))
    assert transcripts[0] == transcripts[1]
    assert any(line.split()[1:4] == ["orders", "1", "7"] for line in transcripts[0][4])
