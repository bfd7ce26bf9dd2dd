"""What both parts of the suite share: the broker under test, and its option."""

from collections.abc import Iterator

import pytest

from brokers import Broker, Kafka, Ringroad
from secured import Authority


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--subject",
        choices=["ringroad", "kafka"],
        default="ringroad",
        help="the broker to test; a new test should pass with 'kafka' first",
    )
    parser.addoption(
        "--transcript",
        metavar="FILE",
        help="append Kafka's normalised replies to FILE, one JSON line each",
    )


@pytest.fixture(scope="session")
def subject_kind(pytestconfig: pytest.Config) -> type[Broker]:
    return Kafka if pytestconfig.getoption("subject") == "kafka" else Ringroad


@pytest.fixture(scope="module")
def broker(subject_kind: type[Broker]) -> Iterator[Broker]:
    """The broker under test, with default settings. Tests may kill and restart it."""
    with subject_kind() as started:
        yield started


@pytest.fixture(scope="session")
def authority(tmp_path_factory: pytest.TempPathFactory) -> Authority:
    return Authority(tmp_path_factory.mktemp("authority"))
