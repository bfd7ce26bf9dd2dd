"""Requests that Kafka 4.4 never answers, so that there is nothing to compare with."""

from contextlib import closing

import pytest

from brokers import Kafka
from replies.session import Session, offsets_request, produce_request

INVALID_REQUEST, INVALID_RECORD = 42, 87


@pytest.fixture
def s(pair):
    if isinstance(pair.subject, Kafka):
        pytest.skip("Kafka leaves the client waiting")
    with closing(Session(pair.codec, pair.subject, "AlterConfigs", 2, "unanswered-")) as session:
        yield session


def test_null_records_are_refused(s):
    topic = s.topic("t")
    (refusal,) = s.call("Produce", produce_request(topic, None))["responses"][0][
        "partitionResponses"
    ]
    assert (refusal["errorCode"], refusal["baseOffset"]) == (INVALID_RECORD, -1)
    (end,) = s.call("ListOffsets", offsets_request(topic, -1))["topics"][0]["partitions"]
    assert end["offset"] == 0


def test_altering_a_resource_twice_is_refused(s):
    resource = {"resourceType": 2, "resourceName": s.topic("t").name}
    reply = s.check("twice", {"resources": [resource, resource]})
    assert [each["errorCode"] for each in reply["responses"]] == [INVALID_REQUEST] * 2
