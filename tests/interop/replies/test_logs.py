"""ListOffsets, OffsetForLeaderEpoch, DeleteRecords and DescribeLogDirs."""

from replies.batches import T0, batch, record
from replies.compare import compared
from replies.session import Topic, delete_records_request, offsets_request

# Latest, earliest, largest timestamp, earliest local, latest tiered, earliest pending upload.
SPECIAL_TIMESTAMPS = (-1, -2, -3, -4, -5, -6, -7)


def timed(*deltas, codec="none"):
    records = [record(index, time_delta=delta) for index, delta in enumerate(deltas)]
    return batch(records, codec=codec, max_timestamp=T0 + max(deltas))


def joined(*requests):
    return requests[0] | {"topics": [request["topics"][0] for request in requests]}


@compared("ListOffsets")
def test_list_offsets_by_time(s):
    topic, empty, untimed = s.topic("t"), s.topic("empty"), s.topic("untimed")
    s.append(topic, timed(10, 30, 20), timed(40, 90, 90, codec="gzip"), timed(50, 90, 60))
    s.append(untimed, batch(2, timestamp=-1))

    def check_all(state, topic, deltas):
        for timestamp in (*SPECIAL_TIMESTAMPS, 0):
            s.check(f"{state}, {timestamp}", offsets_request(topic, timestamp))
        for delta in deltas:
            s.check(f"{state}, T0+{delta}", offsets_request(topic, T0 + delta))

    check_all("empty", empty, [0])
    check_all("no timestamps", untimed, [0])
    check_all("filled", topic, [10, 11, 20, 31, 50, 90, 91])
    s.check("read committed", offsets_request(topic, -1) | {"isolationLevel": 1})
    s.call("DeleteRecords", delete_records_request(topic, 2))
    check_all("starts at 2", topic, [10, 25])
    s.call("DeleteRecords", delete_records_request(topic, -1))
    check_all("all deleted", topic, [10])


@compared("ListOffsets")
def test_list_offsets_addressing(s):
    topic = s.topic("t", 2)
    s.append(topic, batch(3))
    latest = offsets_request(topic, -1)
    s.check("no topics", latest | {"topics": []})
    s.check("no partitions", latest | {"topics": [{"name": topic.name}]})
    s.check("unknown topic", offsets_request(Topic(s.name("missing")), -1))
    s.check("bad name", offsets_request(Topic("../a b"), -1))
    s.check("unknown partition", offsets_request(topic, -1, 2))
    s.check("negative partition", offsets_request(topic, -1, -1))
    twice = joined(latest, offsets_request(topic, -2), offsets_request(topic, -1, 1))
    s.check("a partition twice", twice)
    for epoch in (0, 1, -2):
        s.check(f"leader epoch {epoch}", offsets_request(topic, -1, currentLeaderEpoch=epoch))
    for replica in (-2, 7):
        s.check(f"as replica {replica}", latest | {"replicaId": replica})
    s.check("isolation level 2", latest | {"isolationLevel": 2})


@compared("OffsetForLeaderEpoch")
def test_offset_for_leader_epoch(s):
    topic = s.topic("t", 2)
    s.append(topic, batch(3))

    def end_of(epoch, partition=0, name=topic.name, **fields):
        partitions = [{"partition": partition, "leaderEpoch": epoch, **fields}]
        return {"replicaId": -1, "topics": [{"topic": name, "partitions": partitions}]}

    for epoch in (0, 1, -1, -2):
        s.check(f"epoch {epoch}", end_of(epoch))
        s.check(f"epoch {epoch}, empty log", end_of(epoch, 1))
        s.check(f"current epoch {epoch}", end_of(0, currentLeaderEpoch=epoch))
    s.check("unknown partition", end_of(0, 2))
    s.check("unknown topic", end_of(0, name=s.name("missing")))
    s.check("no topics", {"topics": []})
    s.call("DeleteRecords", delete_records_request(topic, -1))
    s.check("all deleted", end_of(0))


@compared("DeleteRecords")
def test_delete_records(s):
    topic = s.topic("t", 2)
    s.append(topic, batch(3), batch(3), batch(3))
    steps = {"nothing": 0, "mid-batch": 4, "backwards": 2, "past the end": 10, "-2": -2}
    for case, offset in steps.items():
        s.check(case, delete_records_request(topic, offset))
        s.observe(f"start after {case}", "ListOffsets", offsets_request(topic, -2))
    twice = joined(delete_records_request(topic, 6), delete_records_request(topic, 5))
    s.check("a partition twice", twice)
    s.check("up to the watermark", delete_records_request(topic, -1))
    s.check("up to the end", delete_records_request(topic, 9))
    s.check("empty log", delete_records_request(topic, -1, 1))
    s.check("unknown partition", delete_records_request(topic, 0, 2))
    s.check("unknown topic", delete_records_request(Topic(s.name("missing")), 0))
    s.check("no topics", {"topics": []})
    s.append(topic, batch())
    s.observe("end after a write", "ListOffsets", offsets_request(topic, -1))
    for index, policy in enumerate(("compact", "compact,delete", "")):
        other = s.topic(f"policy{index}", configs={"cleanup.policy": policy})
        s.append(other, batch(3))
        s.check(f"cleanup.policy={policy}", delete_records_request(other, 1))


@compared("DescribeLogDirs")
def test_describe_log_dirs(s):
    topic, _ = s.topic("t", 2), s.topic("u")
    s.append(topic, batch(3), batch(1))
    s.check("all", {"topics": None})
    s.check("none", {"topics": []})
    s.check("one partition", {"topics": [{"topic": topic.name, "partitions": [0]}]})
    s.check("no partitions", {"topics": [{"topic": topic.name, "partitions": []}]})
    s.check("unknown and twice", {"topics": [{"topic": topic.name, "partitions": [1, 7, 1]}]})
    s.check("unknown topic", {"topics": [{"topic": s.name("missing"), "partitions": [0]}]})
