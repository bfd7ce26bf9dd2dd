"""The programs behind Kafka's bin/*.sh scripts, as a runbook would call them."""

import json
import re
import subprocess

import pytest

from brokers import java_command
from clients.drivers import TIMEOUT_S
from clients.sample import WORDS, Record
from clients.topics import check_stored_codec, create_topic, partition_folder, stored_count


@pytest.fixture
def tool(broker):
    def run(name, arguments, stdin=""):
        command = java_command(f"org.apache.kafka.tools.{name}")
        command += [*arguments.split(), "--bootstrap-server", broker.address]
        return subprocess.check_output(command, input=stdin.encode(), timeout=TIMEOUT_S).decode()

    return run


def test_topics(tool):
    tool("TopicCommand", "--create --topic orders --partitions 2 --config retention.ms=5000")
    tool("TopicCommand", "--alter --topic orders --partitions 3")
    described = tool("TopicCommand", "--describe --topic orders")
    assert re.search(r"PartitionCount: 3\tReplicationFactor: 1\t.*retention.ms=5000", described)
    assert len(re.findall(r"Leader: (\d+)\tReplicas: \1\tIsr: \1", described)) == 3
    tool("TopicCommand", "--delete --topic orders")
    assert "orders" not in tool("TopicCommand", "--list")


def test_configs(broker, tool):
    topic = create_topic(broker, "configured")
    entity = f"--entity-type topics --entity-name {topic}"
    changes = "--add-config segment.ms=60000,cleanup.policy=[delete]"
    tool("ConfigCommand", f"{entity} --alter {changes} --delete-config max.message.bytes")
    described = tool("ConfigCommand", f"{entity} --describe")
    assert sorted(re.findall(r"^  (\S+=\S+) ", described, re.MULTILINE)) == [
        "cleanup.policy=delete",
        "segment.ms=60000",
    ]
    described = tool("ConfigCommand", "--entity-type brokers --describe --all")
    assert f"log.dirs={broker.data_dir} " in described


def test_offsets_and_log_dirs(broker, driver, tool, tmp_path):
    topic = create_topic(broker, "trimmed")
    driver("confluent-kafka").produce(broker.address, topic, "none", [Record(None, b"x")] * 10)
    plan = tmp_path / "offsets.json"
    plan.write_text(json.dumps({"partitions": [{"topic": topic, "partition": 0, "offset": 4}]}))
    assert "low_watermark: 4" in tool("DeleteRecordsCommand", f"--offset-json-file {plan}")
    assert tool("GetOffsetShell", f"--topic {topic} --time earliest") == f"{topic}:0:4\n"
    assert tool("GetOffsetShell", f"--topic {topic}") == f"{topic}:0:10\n"

    report = json.loads(tool("LogDirsCommand", f"--describe --topic-list {topic}").splitlines()[-1])
    (folder,) = report["brokers"][0]["logDirs"]
    size = sum(file.stat().st_size for file in partition_folder(broker, topic).glob("*.log"))
    assert folder["logDir"] == str(broker.data_dir)
    assert [(p["partition"], p["size"]) for p in folder["partitions"]] == [(f"{topic}-0", size)]


def test_cluster(broker, tool):
    assert re.fullmatch(r"Cluster ID: [\w-]{22}\n", tool("ClusterTool", "cluster-id"))
    versions = tool("BrokerApiVersionsCommand", "")
    assert versions.startswith(f"{broker.address} (id: ")
    assert "Produce(0): 0 to 13 [usable: 13]" in versions


def test_console_producer_and_consumer(broker, tool):
    topic, words = create_topic(broker, "console"), WORDS.read_bytes().decode()
    tool("ConsoleProducer", f"--topic {topic} --compression-codec lz4", stdin=words)
    broker.kill()
    broker.start()
    which = f"--from-beginning --max-messages {len(words.splitlines())}"
    is_same = tool("consumer.ConsoleConsumer", f"--topic {topic} {which}") == words
    assert is_same
    check_stored_codec(broker, topic, "lz4")


def test_producer_performance(broker, tool):
    topic = create_topic(broker, "load")
    load = "--num-records 20000 --record-size 100 --throughput -1"
    assert "20000 records sent" in tool("ProducerPerformance", f"--topic {topic} {load}")
    assert stored_count(broker, topic) == 20000


def test_metadata_quorum(broker):
    command = java_command("org.apache.kafka.tools.MetadataQuorumCommand")
    command += ["--bootstrap-server", broker.address, "describe"]
    status = subprocess.check_output([*command, "--status"], timeout=TIMEOUT_S).decode()
    assert re.search(r'LeaderId: +(\d+)\n.*CurrentVoters: +\[\{"id": \1,', status, re.DOTALL)
    table = subprocess.check_output([*command, "--replication"], timeout=TIMEOUT_S).decode()
    assert re.search(r"^\d+\s+[\w-]{22}\s+\d+\s+0\s+\d+\s+\d+\s+Leader", table, re.MULTILINE)
