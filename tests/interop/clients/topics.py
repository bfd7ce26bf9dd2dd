"""Makes topics for the tests, and looks at what a broker has stored for them."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from kafka.record.default_records import DefaultRecordBatch

from brokers import Broker
from clients.drivers import MAX_BATCH_BYTES, TIMEOUT_S
from replies.batches import CODECS, split
from waiting import wait_until


def create_topic(broker: Broker, name: str, configs: Mapping[str, str] = {}) -> str:
    """A topic of one partition that takes the sample's largest records."""
    topic = NewTopic(name, 1, 1, config={"max.message.bytes": str(MAX_BATCH_BYTES), **configs})
    admin = AdminClient({"bootstrap.servers": broker.address})
    admin.create_topics([topic])[name].result(TIMEOUT_S)
    wait_until(partition_folder(broker, name).exists, f"{name} has its folder")
    return name


def partition_folder(broker: Broker, topic: str) -> Path:
    return broker.data_dir / f"{topic}-0"


def stored_batches(broker: Broker, topic: str) -> list[DefaultRecordBatch]:
    segments = sorted(partition_folder(broker, topic).glob("*.log"))
    return [DefaultRecordBatch(data) for file in segments for data in split(file.read_bytes())]


def stored_count(broker: Broker, topic: str) -> int:
    return sum(batch.records_count for batch in stored_batches(broker, topic))


def check_stored_codec(broker: Broker, topic: str, codec: str) -> None:
    """Clients stop compressing, silently, for a broker that advertises the wrong versions."""
    records: Counter[str] = Counter()
    for batch in stored_batches(broker, topic):
        records[CODECS[batch.compression_type]] += batch.records_count
    # Some clients send a batch as it is when compression would not shrink it.
    assert records.keys() <= {codec, "none"}, records
    assert records[codec] > records.total() / 2, records
