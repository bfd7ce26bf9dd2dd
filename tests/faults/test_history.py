"""Each rule of the checker objects to a history that breaks it."""

import pytest
from history import COMPACTED, PLAIN, TRANSACTED, UNKNOWN, History, Record, violations


def plain(offset, value):
    return Record(PLAIN, 0, offset, 0, value)


def keyed(offset, key):
    return Record(COMPACTED, 0, offset, key, offset)


A, B, T = plain(0, 0), plain(1, 1), Record(TRANSACTED, 0, 0, 0, 7)


def test_a_sound_history_passes():
    history = History(
        acknowledged=[A, plain(UNKNOWN, 1), keyed(0, 1), keyed(1, 1)],
        seen=[A, T],
        final=[A, B, keyed(1, 1), T],
        transactions=[("unknown", [7]), ("unknown", [8]), ("aborted", [9])],
        offset_reads=[(3, 3), (3, 4)],
        replicas={"p": {1: {0: b"x"}, 2: {0: b"x"}}},
    )
    assert list(violations(history)) == []


@pytest.mark.parametrize(
    ("history", "complaint"),
    [
        (History(acknowledged=[A, B], final=[A]), "lost:"),
        (History(seen=[A]), "lost:"),
        (History(acknowledged=[plain(UNKNOWN, 1)], final=[A]), "lost:"),
        (History(acknowledged=[keyed(0, 1), keyed(1, 1)], final=[keyed(0, 1)]), "lost:"),
        (History(acknowledged=[keyed(0, 1)], final=[keyed(1, 2)]), "lost:"),
        (History(seen=[B], final=[A, B]), "skipped"),
        (History(acknowledged=[A], final=[plain(0, 5)]), "two values"),
        (History(final=[A, plain(1, 0)]), "doubled"),
        (History(final=[plain(0, 1), plain(1, 0)]), "reordered"),
        (History(final=[T], transactions=[("aborted", [7])]), "aborted read"),
        (History(transactions=[("committed", [7])]), "lost transaction"),
        (History(final=[T], transactions=[("unknown", [7, 8])]), "part of"),
        (History(offset_reads=[(4, 3)]), "lost commit"),
        (History(replicas={"p": {1: {0: b"x"}, 2: {0: b"y"}}}), "replicas differ"),
        (History(replicas={"p": {1: {0: b"x"}, 2: {}}}), "replicas differ"),
        (History(replicas={"p": {1: "a bad checksum"}}), "damaged replica"),
    ],
)
def test_a_broken_history_is_caught(history, complaint):
    assert any(it.startswith(complaint) for it in violations(history))
