"""A producer that runs on through kill -9 loses, doubles and reorders nothing."""

from contextlib import closing

import pytest

from brokers import Kafka
from clients.relay import Relay
from clients.sample import Record
from clients.topics import create_topic, stored_batches, stored_count
from waiting import wait_until

KILLS = 3
RECORDS_PER_STEP = 2000


@pytest.mark.parametrize("client", ["java", "confluent-kafka"])
def test_producer_outlives_the_broker(subject_kind, driver, client):
    if subject_kind is Kafka and client == "java":
        pytest.skip("Kafka 4.4 itself stores some of these records twice")
    sent = []

    def some_records():
        for _ in range(RECORDS_PER_STEP):
            sent.append(Record(None, b"record %d" % len(sent)))
            yield sent[-1]

    def records_with_kills():
        for _ in range(KILLS):
            yield from some_records()
            wait_until(lambda: stored_count(broker, topic) >= len(sent), "the producer caught up")
            # A batch that is stored but never acknowledged must be sent again after the restart.
            relay.lose_replies()
            yield from some_records()
            wait_until(relay.lost_a_reply.is_set, "an acknowledgement is lost")
            broker.kill()
            broker.start()
        yield from some_records()

    with (
        closing(Relay()) as relay,
        subject_kind(properties={"advertised.listeners": f"PLAINTEXT://{relay.address}"}) as broker,
    ):
        relay.forward_to(broker.port)
        topic = create_topic(broker, "numbered")
        driver(client).produce(relay.address, topic, "none", records_with_kills())

        assert stored_count(broker, topic) == len(sent)
        assert driver(client).consume(relay.address, topic, len(sent)) == sent
        producers = {
            (each.producer_id, each.producer_epoch) for each in stored_batches(broker, topic)
        }
        assert len(producers) == 1, "the producer had to start afresh"
        assert min(producers)[0] >= 0, "the producer was not idempotent"
