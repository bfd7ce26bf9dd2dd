"""A pair of brokers of their own, with ACLs on."""

from collections.abc import Iterator
from contextlib import closing

import pytest

from brokers import Broker, Kafka
from replies.acls.scene import LONG_MS, Scene
from replies.compare import Pair
from replies.conftest import PROPERTIES
from replies.session import Session
from replies.wire import Codec

GUARDED = PROPERTIES | {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
    "group.consumer.session.timeout.ms": str(LONG_MS),
    "group.consumer.max.session.timeout.ms": str(LONG_MS),
}


@pytest.fixture(scope="package")
def guarded(subject_kind: type[Broker]) -> Iterator[Pair]:
    with (
        closing(Codec()) as codec,
        subject_kind(properties=GUARDED) as subject,
        Kafka(properties=GUARDED) as kafka,
    ):
        yield Pair(codec, kafka, subject, [], None)


@pytest.fixture(scope="package")
def scenes(guarded: Pair) -> Iterator[tuple[Scene, Scene]]:
    """Kafka's, and the subject's."""
    with (
        closing(Session(guarded.codec, guarded.kafka, "", 0, "")) as kafka,
        closing(Session(guarded.codec, guarded.subject, "", 0, "")) as subject,
    ):
        yield Scene(kafka), Scene(subject)
