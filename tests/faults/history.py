"""What the clients saw, and the rules that it must keep. Knows nothing of clients or faults."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

PLAIN, COMPACTED, TRANSACTED = "plain", "compacted", "transacted"
UNKNOWN = -1
Outcome = Literal["committed", "aborted", "unknown"]


class Record(NamedTuple):
    topic: str
    partition: int
    # UNKNOWN where librdkafka took an acknowledgement for that of earlier records too.
    offset: int
    key: int
    # Each topic's one writer counts these up.
    value: int


@dataclass
class History:
    acknowledged: list[Record] = field(default_factory=list)
    # By the consumers that ran throughout, in the order of arrival.
    seen: list[Record] = field(default_factory=list)
    # By a new consumer, after the last fault had healed.
    final: list[Record] = field(default_factory=list)
    transactions: list[tuple[Outcome, list[int]]] = field(default_factory=list)
    # A group's offset only rises. Each pair is the last commit acknowledged, and a later read.
    offset_reads: list[tuple[int, int]] = field(default_factory=list)
    # For each partition, each node's batches by their base offset, or its complaint.
    replicas: dict[str, dict[int, Mapping[int, bytes] | str]] = field(default_factory=dict)


def violations(history: History) -> Iterator[str]:
    for rule in (_one_value_each, _nothing_lost, _in_order, _atomic, _commits_last, _replicas):
        yield from rule(history)


def _one_value_each(history: History) -> Iterator[str]:
    first: dict[tuple[str, int, int], Record] = {}
    for record in [*history.acknowledged, *history.seen, *history.final]:
        if record.offset != UNKNOWN and (other := first.setdefault(record[:3], record)) != record:
            yield f"two values at one offset: {other} and {record}"


def _nothing_lost(history: History) -> Iterator[str]:
    final = {*history.final, *(it._replace(offset=UNKNOWN) for it in history.final)}
    newest = {(it.partition, it.key): it.value for it in history.final if it.topic == COMPACTED}
    promised = [it for it in history.acknowledged if it.topic != TRANSACTED]
    for record in dict.fromkeys([*promised, *history.seen]):
        is_replaced = newest.get((record.partition, record.key), -1) > record.value
        if record not in final and not (record.topic == COMPACTED and is_replaced):
            yield f"lost: {record}"
    # A consumer that ran throughout may not have missed what lies before its position.
    seen, position = set(history.seen), {it[:2]: it.offset for it in history.seen}
    for record in history.final:
        is_passed = record.offset < position.get(record[:2], -1)
        if is_passed and record.topic != COMPACTED and record not in seen:
            yield f"skipped by a consumer: {record}"


def _in_order(history: History) -> Iterator[str]:
    for records in (history.final, history.seen):
        partitions = defaultdict(list)
        for record in records:
            partitions[record[:2]].append(record)
        for earlier, later in (pair for it in partitions.values() for pair in pairwise(it)):
            if later.value < earlier.value:
                yield f"reordered: {earlier} and then {later}"
        counts = Counter((it.topic, it.value) for it in records)
        yield from (f"doubled: {value}" for value, count in counts.items() if count > 1)


def _atomic(history: History) -> Iterator[str]:
    final = {it.value for it in history.final if it.topic == TRANSACTED}
    ever = final | {it.value for it in history.seen if it.topic == TRANSACTED}
    for outcome, values in history.transactions:
        if outcome == "aborted" and not ever.isdisjoint(values):
            yield f"aborted read: {values}"
        elif outcome == "committed" and not final.issuperset(values):
            yield f"lost transaction: {values}"
        elif not ever.isdisjoint(values) and not final.issuperset(values):
            yield f"part of a transaction: {values}"


def _commits_last(history: History) -> Iterator[str]:
    for committed, read in history.offset_reads:
        if read < committed:
            yield f"lost commit: {committed} was acknowledged, and then {read} was read"


def _replicas(history: History) -> Iterator[str]:
    for partition, copies in history.replicas.items():
        whole = {node: it for node, it in copies.items() if not isinstance(it, str)}
        for node in copies.keys() - whole.keys():
            yield f"damaged replica: {partition} on node {node}: {copies[node]}"
        for (one, ours), (other, theirs) in pairwise(whole.items()):
            if ours != theirs:
                offset = min(at for at, _ in set(ours.items()) ^ set(theirs.items()))
                yield f"replicas differ: {partition} at {offset}, on nodes {one} and {other}"
