"""`acls`, and `configs` for users and clients, print and do what Kafka's scripts do."""

import re
import time

import pytest

from brokers import Kafka, Ringroad
from clients.operating.tools import Ours
from secured import AUTHORIZER

SETTINGS = {"authorizer.class.name": AUTHORIZER, "super.users": "User:ANONYMOUS"}
ALICE = "--allow-principal User:alice"
ACLS = [
    f"--add {ALICE} --allow-principal User:bob --operation read --operation DescribeConfigs "
    "--topic a --topic b --allow-host 10.0.0.1",
    f"--add {ALICE} --operation Read --topic a --allow-host 10.0.0.1",
    f"--add {ALICE} --producer --idempotent --topic p --transactional-id t",
    f"--add {ALICE} --consumer --topic c --group g --resource-pattern-type prefixed",
    "--add --deny-principal User:* --deny-host 10.0.0.2 --cluster --topic *",
    "--list --topic cc --resource-pattern-type match",
    "--list --topic c --resource-pattern-type any",
    "--list --principal User:bob",
    f"--add {ALICE} --operation Write --group g",
    f"--add {ALICE} --consumer --topic c",
    f"--add {ALICE}",
    "--add --topic a",
    "--add --allow-principal alice --topic a",
    f"--add {ALICE} --topic a --resource-pattern-type match",
    f"--remove --force {ALICE} --operation Read --topic a --allow-host 10.0.0.1",
    f"--remove --force {ALICE} --producer --topic p",
    "--remove --force --topic b",
]
BOTH = "--entity-type users --entity-default --entity-type clients --entity-name app"
CONFIGS = [
    "--alter --user alice --add-config producer_byte_rate=1024,consumer_byte_rate=20000000",
    "--alter --user alice --add-config SCRAM-SHA-256=[iterations=8192,password=x]",
    "--alter --user bob --add-config SCRAM-SHA-512=[password=x]",
    "--alter --user-defaults --add-config producer_byte_rate=12500000",
    "--alter --client app --add-config consumer_byte_rate=1",
    "--alter --user alice --client-defaults --add-config consumer_byte_rate=2",
    f"--alter {BOTH} --add-config consumer_byte_rate=3",
    "--describe --user alice",
    "--describe --user-defaults",
    "--describe --user nobody",
    "--describe --entity-type clients",
    f"--describe {BOTH}",
    "--describe --entity-type users --entity-type clients",
    "--alter --user alice --add-config producer_byte_rate=-1",
    "--alter --user alice --add-config producer_byte_rate=fast",
    "--alter --user alice --add-config speed=1",
    "--alter --user bob --delete-config producer_byte_rate",
    "--alter --user bob --add-config SCRAM-SHA-512=[iterations=1,password=x]",
    "--alter --user bob --delete-config SCRAM-SHA-512",
    "--alter --user alice --delete-config producer_byte_rate",
]
SETTLE_S = 10


def outcome(tools, broker, line):
    """Kafka prints in the order of hash tables."""
    result = tools.run(broker.address, line)
    lines = [sorted(re.split(r"[, ]+", it.strip())) for it in result.stdout.splitlines()]
    return sorted(lines) if result.status == 0 else "failed"


@pytest.mark.parametrize(
    ("script", "lines", "look"),
    [("acls", ACLS, "--list"), ("configs", CONFIGS, "--describe --entity-type users")],
)
def test_ours_on_ringroad_is_like_kafkas_on_kafka(kafkas, script, lines, look):
    with Kafka(properties=SETTINGS) as kafka, Ringroad(properties=SETTINGS) as ringroad:
        for line in (f"{script} {it}" for it in lines):
            assert outcome(Ours(), ringroad, line) == outcome(kafkas, kafka, line), line
            # Kafka answers before it applies a change.
            ours, deadline = outcome(Ours(), ringroad, f"{script} {look}"), time.time() + SETTLE_S
            while (theirs := outcome(kafkas, kafka, f"{script} {look}")) != ours:
                assert time.time() < deadline, (line, ours, theirs)
        assert outcome(kafkas, ringroad, f"{script} {look}") == ours != []
        assert outcome(Ours(), kafka, f"{script} {look}") == ours
