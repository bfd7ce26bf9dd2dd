"""The drivers by name, each built when a test first asks for it."""

import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path

import pytest

from brokers import java_command, kafka_classpath
from clients.drivers import ConfluentKafka, Driver, KafkaPython, Program

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def driver(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Driver]:
    built = tmp_path_factory.mktemp("drivers")

    def java() -> Driver:
        command = ["javac", "-proc:none", "-cp", kafka_classpath(), "-d", str(built), "Driver.java"]
        subprocess.run(command, cwd=HERE / "java", check=True)
        return Program(java_command("Driver", classes=[built]))

    def go(client: str) -> Driver:
        subprocess.run(["go", "build", "-o", built / "go-driver"], cwd=HERE / "go", check=True)
        return Program([str(built / "go-driver"), client])

    builders: dict[str, Callable[[], Driver]] = {
        "java": java,
        "confluent-kafka": ConfluentKafka,
        "kafka-python": KafkaPython,
        "franz-go": lambda: go("franz-go"),
        "sarama": lambda: go("sarama"),
        "kafkajs": lambda: Program(["node", str(HERE / "node" / "driver.js")]),
    }
    return cache(lambda name: builders[name]())
