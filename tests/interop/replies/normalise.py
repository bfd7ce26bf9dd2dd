"""Takes out of a reply what two correct brokers must differ in, and nothing else.

That is: generated ids, ports, folders, clock readings, disk space, free text, and the order of
lists whose entries name themselves. Everything else that differs belongs in differences.py.
"""

import base64
import time
from collections import Counter
from typing import Any

from brokers import Broker
from replies import batches
from replies.wire import Message

ZERO_ID = "A" * 22
UNKNOWN_ID = "dW5rbm93bi10b3BpYy1pZA"

FREE_TEXT = {"errorMessage", "batchIndexErrorMessage"}
CLOCK_FIELDS = {
    *("timestamp", "maxTimestamp", "logAppendTimeMs"),
    *("lastTimestamp", "transactionStartTimeMs"),
}
# Any value above zero stands for any other; "none" (-1) and zero stay as they are.
ARBITRARY_WHEN_POSITIVE = {"sessionId", "totalBytes", "usableBytes", "finalizedFeaturesEpoch"}
# The fields by which an entry of a list names itself, in order of preference.
NAMING_FIELDS = (
    *("groupId", "memberId", "resourceName", "name", "topic", "topicId"),
    *("partitionIndex", "partition", "index", "apiKey", "transactionalId"),
)
ORDERED_LISTS = {"synonyms"}
ORDERED_APIS = {"DescribeTopicPartitions"}


class Normaliser:
    """Remembers one session's ids, so that the same id always gets the same name."""

    def __init__(self, broker: Broker, topic_prefix: str) -> None:
        self._broker = broker
        self._topic_prefix = topic_prefix
        self._started_ms = time.time_ns() // 1_000_000
        self._topic_ids = {ZERO_ID: "zero-id", UNKNOWN_ID: "unknown-id"}
        self._producer_ids: dict[int, str] = {}
        self._member_ids: dict[str, str] = {}

    def learn_member(self, member_id: str) -> None:
        self._member_ids.setdefault(member_id, f"<member {len(self._member_ids)}>")

    def learn_topic(self, name: str, topic_id: str) -> None:
        self._topic_ids.setdefault(topic_id, name.removeprefix(self._topic_prefix))

    def normalise(self, api: str, value: Any, field: str = "") -> Any:
        """A list of structs becomes a dict, keyed by each entry's name or else its position."""
        if field == "records" and value is not None:
            value = [batches.describe(each) for each in batches.split(base64.b64decode(value))]
        if isinstance(value, dict):
            kept = (name for name in value if name not in FREE_TEXT)
            return {name: self.normalise(api, value[name], name) for name in kept}
        if isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
            ordered = field in ORDERED_LISTS or api in ORDERED_APIS
            seen: Counter[str] = Counter()
            entries = {}
            # Producers are named as they are met, so that must not depend on a broker's order.
            if field == "transactionStates":
                value = sorted(value, key=lambda entry: entry["transactionalId"])
            for position, entry in enumerate(value):
                name = str(position) if ordered else self._name(entry, position)
                seen[name] += 1
                repeat = f"#{seen[name]}" if seen[name] > 1 else ""
                entries[name + repeat] = self.normalise(api, entry)
            return entries
        return self._scalar(field, value)

    def _name(self, entry: Message, position: int) -> str:
        for field in NAMING_FIELDS:
            if entry.get(field) not in (None, "", ZERO_ID):
                return str(self._scalar(field, entry[field]))
        return "unnamed" if entry.keys() & NAMING_FIELDS else str(position)

    def _scalar(self, field: str, value: Any) -> Any:
        if field == "topicId":
            return self._topic_ids.get(value, "<id>")
        if field in ("memberId", "leader") and value in self._member_ids:
            return self._member_ids[value]
        if field == "producerId" and value >= 0:
            return self._producer_ids.setdefault(value, f"<producer {len(self._producer_ids)}>")
        if field in ARBITRARY_WHEN_POSITIVE and value > 0:
            return "<positive>"
        if field in CLOCK_FIELDS and self._started_ms <= value <= time.time() * 1000:
            return "<now>"
        if field in ("clusterId", "documentation") and value:
            return "<text>"
        if field == "port" and value == self._broker.port:
            return "<port>"
        if isinstance(value, str):
            value = value.replace(str(self._broker.data_dir), "<data>")
            return value.removeprefix(self._topic_prefix)
        return value
