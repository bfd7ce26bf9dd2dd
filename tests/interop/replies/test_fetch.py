from replies.batches import T0, batch, record
from replies.compare import compared
from replies.normalise import ZERO_ID
from replies.session import Topic, delete_records_request, fetch_topic

BATCH = batch([record(index, value=bytes(100)) for index in range(3)])
LONGER_THAN_THE_TEST_WAITS_MS = 60_000


def fetch(*topics, **fields):
    return {"topics": list(topics), **fields}


def filled(s, alias, partitions=1):
    """A topic with offsets 0-8, in three batches, in each partition."""
    topic = s.topic(alias, partitions)
    for partition in range(partitions):
        s.append(topic, BATCH, BATCH, BATCH, partition=partition)
    return topic


@compared("Fetch")
def test_fetch_offsets(s):
    topic, empty = filled(s, "t"), s.topic("empty")
    for offset in (0, 4, 8, 9, 10, -1, -2):
        s.check(f"offset {offset}", fetch(fetch_topic(topic, {0: offset})))
    s.check("empty log", fetch(fetch_topic(empty, {0: 0})))
    for offset in (6, 9, 10):
        s.check(
            f"read committed at {offset}", fetch(fetch_topic(topic, {0: offset}), isolationLevel=1)
        )
    s.check("isolation level 2", fetch(fetch_topic(topic, {0: 6}), isolationLevel=2))
    s.check("with a rack", fetch(fetch_topic(topic, {0: 6}), rackId="a"))
    s.call("DeleteRecords", delete_records_request(topic, 4))
    for offset in (3, 4):
        s.check(f"offset {offset}, log starts at 4", fetch(fetch_topic(topic, {0: offset})))


@compared("Fetch")
def test_fetch_addressing(s):
    topic, missing = filled(s, "t"), Topic(s.name("missing"))
    s.check("no topics", fetch())
    s.check("no partitions", fetch(fetch_topic(topic, {})))
    s.check("unknown topic", fetch(fetch_topic(missing, {0: 0})))
    s.check("bad name, zero id", fetch(fetch_topic(Topic("../a b", ZERO_ID), {0: 0})))
    s.check("unknown partitions", fetch(fetch_topic(topic, {1: 0, -1: 0, 0: 6})))
    s.check("known and unknown", fetch(fetch_topic(missing, {0: 0}), fetch_topic(topic, {0: 6})))
    s.check("a partition twice", fetch(fetch_topic(topic, {0: 3}), fetch_topic(topic, {0: 6})))
    for replica in (-2, 7):
        who = {"replicaId": replica} if s.version < 15 else {"replicaState": {"replicaId": replica}}
        s.check(f"as replica {replica}", fetch(fetch_topic(topic, {0: 6}), **who))


@compared("Fetch", since=9)
def test_fetch_leader_epochs(s):
    topic = filled(s, "t")
    for epoch in (0, 1, -2):
        s.check(
            f"current epoch {epoch}", fetch(fetch_topic(topic, {0: 6}, currentLeaderEpoch=epoch))
        )
    for epoch, offset in ((0, 6), (0, 9), (0, 20), (1, 6)):
        entry = fetch_topic(topic, {0: offset}, lastFetchedEpoch=epoch)
        s.check(f"last fetched epoch {epoch} at {offset}", fetch(entry))


@compared("Fetch")
def test_fetch_limits(s):
    topic, size = filled(s, "t", 3), len(BATCH)
    everything = {0: 0, 1: 0, 2: 0}
    limits = {
        "0": 0,
        "1": 1,
        "1 batch": size,
        "2 batches less 1": 2 * size - 1,
        "4 batches": 4 * size,
    }
    for case, limit in (limits | {"-1": -1}).items():
        entry = fetch_topic(topic, everything, partitionMaxBytes=limit)
        s.check(f"partition limit {case}", fetch(entry))
        s.check(f"reply limit {case}", fetch(fetch_topic(topic, everything), maxBytes=limit))
    s.check("first partition at its end", fetch(fetch_topic(topic, {0: 9, 1: 0, 2: 0}), maxBytes=1))
    s.check("first partition fails", fetch(fetch_topic(topic, {0: 99, 1: 0, 2: 0}), maxBytes=1))
    s.check("in the order asked", fetch(fetch_topic(topic, {2: 0, 0: 0, 1: 0}), maxBytes=size))


@compared("Fetch")
def test_fetch_zstd(s):
    by_producer = s.topic("by-producer")
    by_topic = s.topic("by-topic", configs={"compression.type": "zstd"})
    for case, topic in {"from the producer": by_producer, "by topic config": by_topic}.items():
        s.append(topic, batch(codec="zstd"))
        s.check(case, fetch(fetch_topic(topic, {0: 0})))


@compared("Fetch")
def test_fetch_waiting(s):
    topic = filled(s, "t", 2)
    at_end = fetch_topic(topic, {0: 9})
    patient = {"minBytes": 1, "maxWaitMs": LONGER_THAN_THE_TEST_WAITS_MS}
    s.check("nothing arrives", fetch(at_end, minBytes=1, maxWaitMs=20))
    s.check("too little arrives", fetch(fetch_topic(topic, {0: 6}), minBytes=9999, maxWaitMs=20))
    s.check("negative wait", fetch(at_end, minBytes=1, maxWaitMs=-1))
    s.check("min bytes 0", fetch(at_end, **patient | {"minBytes": 0}))
    s.check("no topics", fetch(**patient))
    s.check("an error ends the wait", fetch(fetch_topic(topic, {0: 9, 1: 99}), **patient))

    def check_woken(case, request, wake):
        sent = s.connection.send("Fetch", s.version, request)
        wake()
        s.note(case, s.connection.receive("Fetch", s.version, sent))

    request = fetch(fetch_topic(topic, {0: 9, 1: 9}), **patient)
    check_woken("woken by a write", request, lambda: s.append(topic, BATCH, partition=1))
    request = fetch(at_end, **patient | {"minBytes": len(BATCH) + 1})
    check_woken("woken by the second write", request, lambda: s.append(topic, BATCH, BATCH))


@compared("Fetch", since=7)
def test_fetch_sessions(s):
    topic = filled(s, "t", 3)
    session = s.check("open", fetch(fetch_topic(topic, {0: 6, 1: 9}), sessionEpoch=0))["sessionId"]

    def step(case, epoch, *topics, **fields):
        return s.check(case, fetch(*topics, sessionId=session, sessionEpoch=epoch, **fields))

    step("unread data comes again", 1)
    step("nothing new", 2, fetch_topic(topic, {0: 9}))
    s.append(topic, batch(timestamp=T0 + 1), partition=1)
    step("one partition has news", 3)
    step("add a partition", 4, fetch_topic(topic, {1: 10, 2: 9}))
    s.call("DeleteRecords", delete_records_request(topic, 3))
    step("the log start moved", 5)
    s.append(topic, batch(), partition=2)
    forgotten = [{"topic": topic.name, "topicId": topic.id, "partitions": [2, 8]}]
    step("forget a partition", 6, forgottenTopicsData=forgotten)
    step("epoch repeated", 6)
    step("epoch skipped", 9)
    step("add an unknown partition", 7, fetch_topic(topic, {5: 0}))
    step("its error comes again", 8)
    step("close", -1, fetch_topic(topic, {0: 9}))
    step("after the close", 9)
    s.check("unknown session", fetch(sessionId=12345, sessionEpoch=1))
    s.check("no session, epoch 1", fetch(fetch_topic(topic, {0: 9}), sessionEpoch=1))
    s.check("open with no topics", fetch(sessionEpoch=0))

    session = step("open under a stale id", 0, fetch_topic(topic, {0: 6, 1: 6}))["sessionId"]
    for epoch in (1, 2, 3):
        step(f"partitions take turns, {epoch}", epoch, maxBytes=1)
    forgotten = [{"topic": topic.name, "topicId": topic.id, "partitions": [0, 1]}]
    step("forget everything", 4, forgottenTopicsData=forgotten)
    step("after forgetting everything", 5)
