"""Gives both brokers their __consumer_offsets for as long as these scenarios run."""

from collections.abc import Iterator
from contextlib import closing

import pytest

from replies.compare import Pair
from replies.session import TIMEOUT_MS, Session
from waiting import wait_until

OFFSETS_TOPIC = "__consumer_offsets"


def coordinates(session: Session) -> bool:
    session.call("FindCoordinator", {"coordinatorKeys": ["any"]})
    (group,) = session.call("OffsetFetch", {"groups": [{"groupId": "any"}]})["groups"]
    return bool(group["errorCode"] == 0)


def has_offsets_topic(session: Session) -> bool:
    topics = session.call("Metadata", {"topics": None})["topics"]
    return any(topic["name"] == OFFSETS_TOPIC for topic in topics)


@pytest.fixture(scope="package", autouse=True)
def offsets_topic(pair: Pair) -> Iterator[None]:
    with (
        closing(Session(pair.codec, pair.kafka, "", 0, "")) as kafka,
        closing(Session(pair.codec, pair.subject, "", 0, "")) as subject,
    ):
        both = (kafka, subject)
        wait_until(lambda: all(map(coordinates, both)), "the coordinators have loaded")
        yield
        for session in both:
            session.call("DeleteTopics", {"topicNames": [OFFSETS_TOPIC], "timeoutMs": TIMEOUT_MS})
        wait_until(lambda: not any(map(has_offsets_topic, both)), "the offsets are gone")
