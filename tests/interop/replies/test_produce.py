import struct
import time

from kafka.codec import snappy_encode

from replies.batches import (
    CODECS,
    COMPRESS,
    CONTROL,
    DELETE_HORIZON,
    LOG_APPEND_TIME,
    T0,
    TRANSACTIONAL,
    batch,
    legacy_message,
    record,
    varint,
)
from replies.compare import compared
from replies.normalise import ZERO_ID
from replies.session import (
    Topic,
    delete_records_request,
    offsets_request,
    produce_request,
)

HOUR_MS = 3_600_000
NOW = int(time.time() * 1000)
MAX_SEQUENCE = 2**31 - 1

MIXED = [
    record(0, headers=[(b"h", b"1"), (b"h", None), (b"", b"")]),
    record(1, key=None, time_delta=7),
    record(2, value=None, time_delta=-3),
    record(3, key=b"", value=b""),
]


def check_each(s, topic, cases):
    for case, records in cases.items():
        s.check(case, produce_request(topic, records))
    s.observe_log(f"log of {topic.name.removeprefix(s.name(''))}", topic)


@compared("Produce")
def test_produce_good_batches(s):
    cases = {codec: batch(MIXED, codec=codec, max_timestamp=T0 + 7) for codec in CODECS}
    cases["raw snappy"] = batch(
        codec="snappy", payload=snappy_encode(record(), xerial_compatible=False)
    )
    cases["a leader epoch"] = batch(leader_epoch=9)
    for codec in ("none", "gzip"):
        cases[f"{codec}, max timestamp too low"] = batch(MIXED, codec=codec)
        cases[f"{codec}, max timestamp too high"] = batch(MIXED, codec=codec, max_timestamp=T0 + 99)
    check_each(s, s.topic("t"), cases)
    check_each(s, s.topic("untimed"), {"no timestamp": batch(timestamp=-1)})


@compared("Produce")
def test_produce_addressing(s):
    topic, other = s.topic("t", 2), s.topic("u")
    s.check("unknown topic", produce_request(Topic(s.name("missing")), batch()))
    s.check("bad name", produce_request(Topic("../a b"), batch()))
    s.check("empty name, zero id", produce_request(Topic("", ZERO_ID), batch()))
    s.check("unknown partition", produce_request(topic, batch(), 2))
    s.check("negative partition", produce_request(topic, batch(), -1))

    request = produce_request(topic, batch())
    s.check("no topics", request | {"topicData": []})
    (entry,) = request["topicData"]
    s.check("no partitions", request | {"topicData": [entry | {"partitionData": []}]})

    def several(*parts):
        return request | {"topicData": [produce_request(*part)["topicData"][0] for part in parts]}

    parts = [{"index": 0, "records": batch(crc=1)}, {"index": 1, "records": batch()}]
    s.check("good and bad", request | {"topicData": [entry | {"partitionData": parts}]})
    s.check("two topics", several((other, batch(2)), (topic, batch())))
    s.check("good and unknown", several((other, batch()), (Topic(s.name("missing")), batch())))
    s.observe_log("log of t", topic, 2)
    s.observe_log("log of u", other)
    twice = s.topic("twice")
    s.check("a partition twice", several((twice, batch(1)), (twice, batch(2))))
    s.observe("end of twice", "ListOffsets", offsets_request(twice, -1))


@compared("Produce")
def test_produce_acks(s):
    topic = s.topic("t")
    for acks in (1, -1, 2, -2):
        s.check(f"acks {acks}", produce_request(topic, batch()) | {"acks": acks})
    s.check("acks 2, unknown partition", produce_request(topic, batch(), 5) | {"acks": 2})
    s.check("timeout 0", produce_request(topic, batch()) | {"timeoutMs": 0})

    # The next reply on the connection must be the next request's.
    s.connection.send("Produce", s.version, produce_request(topic, batch()) | {"acks": 0})
    s.check("after acks 0", produce_request(topic, batch()))
    s.check("acks 0, bad batch", produce_request(topic, batch(crc=1)) | {"acks": 0})
    s.check("acks 0, unknown partition", produce_request(topic, batch(), 5) | {"acks": 0})

    strict = s.topic("strict", configs={"min.insync.replicas": "2"})
    for acks in (-1, 1):
        s.check(f"min.insync 2, acks {acks}", produce_request(strict, batch()) | {"acks": acks})
    s.observe_log("log of t", topic)
    s.observe_log("log of strict", strict)


@compared("Produce")
def test_produce_bad_framing(s):
    good = batch(2)
    cases = {
        "empty records": b"",
        "five bytes": good[:5],
        "cut header": good[:30],
        "cut body": good[:-1],
        "negative length": good[:8] + struct.pack(">i", -1) + good[12:],
        "length below any header": good[:8] + struct.pack(">i", 5) + good[12:],
        "length below a v2 header": good[:8] + struct.pack(">i", 30) + good[12:42],
        "two batches": good + good,
        "a batch and a cut one": good + good[:-1],
        "a batch and three bytes": good + b"abc",
        "wrong CRC": batch(crc=1),
        "magic 0": legacy_message(0),
        "magic 1": legacy_message(1),
        "magic 3": batch(magic=3),
        "magic -1": batch(magic=-1),
        "codec 5": batch(flags=5),
    }
    check_each(s, s.topic("t"), cases)


@compared("Produce")
def test_produce_bad_batches(s):
    faults = {
        "base offset 5": {"base_offset": 5},
        "no records": {"records": 0},
        "count -1": {"count": -1},
        "count too high": {"records": 2, "count": 3},
        "count too low": {"records": 2, "count": 1},
        "huge count": {"count": 2**31 - 1},
        "last offset delta too high": {"last_offset_delta": 4},
        "last offset delta negative": {"last_offset_delta": -1},
        "record cut short": {"records": [record()[:-2]]},
        "record with spare bytes": {"records": [record(padding=b"xx")]},
        "record of negative size": {"records": [varint(-5) + record()]},
        "endless varint": {"records": [b"\xff" * 12]},
        "null header key": {"records": [record(headers=[(None, b"v")])]},
        "control": {"flags": CONTROL, "records": [record(key=b"\0\0\0\1", value=bytes(6))]},
        "transactional": {"flags": TRANSACTIONAL, "producer": (77, 0, 0)},
        "transactional without a producer": {"flags": TRANSACTIONAL},
        "producer without a sequence": {"producer": (77, 0, -1)},
    }
    topic = s.topic("t")
    # Kafka checks plain and compressed batches in separate code, with different outcomes.
    for case, fields in faults.items():
        for codec in ("none", "gzip"):
            s.check(f"{case}, {codec}", produce_request(topic, batch(codec=codec, **fields)))
    for codec in CODECS[1:]:
        whole = COMPRESS[codec](record(value=bytes(range(200))))
        for case, payload in {
            "garbage": b"not compressed",
            "cut": whole[:-20],
            "empty": b"",
        }.items():
            s.check(f"{codec}, {case}", produce_request(topic, batch(codec=codec, payload=payload)))
    s.observe("log end", "ListOffsets", offsets_request(topic, -1))


@compared("Produce")
def test_produce_doubtful_batches(s):
    """Batches that no client writes, but that Kafka stores. A topic each keeps outcomes apart."""
    oddities = {
        "offset deltas with a gap": {"records": [record(0), record(2)]},
        "offset deltas backwards": {"records": [record(1), record(0)]},
        "header key not UTF-8": {"records": [record(headers=[(b"\xff", b"v")])]},
        "marked as append time": {"flags": LOG_APPEND_TIME},
        "delete horizon": {"flags": DELETE_HORIZON},
        "producer without an epoch": {"producer": (78, -1, 0)},
    }
    for index, (case, fields) in enumerate(oddities.items()):
        topic = s.topic(f"t{index}")
        for codec in ("none", "gzip"):
            s.check(f"{case}, {codec}", produce_request(topic, batch(codec=codec, **fields)))


@compared("Produce")
def test_produce_size_limits(s):
    def sized(value_bytes, codec="none"):
        return batch([record(value=bytes(value_bytes))], codec=codec)

    limit = {"max.message.bytes": str(len(sized(1000)))}
    cases = {
        "at the limit": sized(1000),
        "one byte over": sized(1001),
        "over, with a wrong CRC": batch([record(value=bytes(2000))], crc=1),
        "under only when compressed": sized(50_000, "gzip"),
    }
    check_each(s, s.topic("small", configs=limit), cases)
    inflating = s.topic("inflating", configs=limit | {"compression.type": "uncompressed"})
    check_each(s, inflating, {"over once decompressed": sized(50_000, "gzip")})
    check_each(s, s.topic("default"), {"over the default": sized(1_048_588)})
    segments = s.topic("segments", 1, {"segment.bytes": "1048576", "max.message.bytes": "2000000"})
    check_each(s, segments, {"larger than a segment": sized(1_100_000)})


@compared("Produce")
def test_produce_topic_rules(s):
    keyless = [record(0), record(1, key=None), record(2, key=None)]
    cases = {f"null keys, {codec}": batch(keyless, codec=codec) for codec in ("none", "lz4")}
    cases["empty key, null value"] = batch([record(key=b"", value=None)])
    check_each(s, s.topic("compact", configs={"cleanup.policy": "compact"}), cases)

    cases = {f"append time, {codec}": batch(MIXED, codec=codec) for codec in ("none", "gzip")}
    cases["append time, far future"] = batch(timestamp=NOW + 99 * HOUR_MS)
    cases["append time, marked so"] = batch(flags=LOG_APPEND_TIME)
    check_each(s, s.topic("append", configs={"message.timestamp.type": "LogAppendTime"}), cases)

    old_second = [record(0), record(1, time_delta=-9 * HOUR_MS)]
    cases = {
        "within the bounds": batch(timestamp=NOW - HOUR_MS),
        "too old": batch(timestamp=NOW - 3 * HOUR_MS),
        "too new by default": batch(timestamp=NOW + 2 * HOUR_MS),
        "second too old": batch(old_second, timestamp=NOW - HOUR_MS),
        "second too old, gzip": batch(old_second, timestamp=NOW - HOUR_MS, codec="gzip"),
        "no timestamp": batch(timestamp=-1),
        "timestamp -2": batch(timestamp=-2),
    }
    bounds = {"message.timestamp.before.max.ms": str(2 * HOUR_MS)}
    check_each(s, s.topic("bounded", configs=bounds), cases)


@compared("Produce")
def test_produce_recompression(s):
    for target in ("uncompressed", *CODECS[1:]):
        cases = {
            f"{codec} to {target}": batch(MIXED, codec=codec, producer=(5, 0, 4 * index))
            for index, codec in enumerate(("none", "gzip", "snappy", "lz4"))
        }
        check_each(s, s.topic(target, configs={"compression.type": target}), cases)


@compared("Produce")
def test_produce_idempotence(s):
    topic = s.topic("t", 2)
    first, second = s.producer_id(), s.producer_id()

    def send(case, producer, records=1, partition=0):
        s.check(case, produce_request(topic, batch(records, producer=producer), partition))

    send("empty log, first sequence 5", (first, 0, 5), partition=1)
    send("empty log, first sequence 5, epoch 3", (second, 3, 5), partition=1)
    send("first", (first, 0, 0), 2)
    send("repeat", (first, 0, 0), 2)
    send("same start, other length", (first, 0, 0), 1)
    send("overlap", (first, 0, 1), 2)
    send("gap", (first, 0, 3))
    for sequence in range(2, 7):
        send(f"sequence {sequence}", (first, 0, sequence))
    send("repeat of the fifth last", (first, 0, 2))
    send("repeat of the sixth last", (first, 0, 0), 2)
    send("new epoch, sequence goes on", (first, 1, 7))
    send("new epoch, sequence 0", (first, 2, 0))
    send("old epoch", (first, 0, 7))
    send("old epoch, repeat", (first, 0, 6))
    send("used log, first sequence is the last there is", (second, 0, MAX_SEQUENCE))
    send("sequence wraps", (second, 0, 0))
    send("id never granted, wraps within the batch", (2**40, 0, MAX_SEQUENCE - 1), 3)
    send("after the wrap", (2**40, 0, 1))
    s.observe_log("log", topic, 2)

    s.call("DeleteRecords", delete_records_request(topic, -1))
    send("records deleted, repeat", (first, 2, 0))
    send("records deleted, gap", (first, 2, 9))
    send("records deleted, new producer at 5", (2**41, 0, 5))


@compared("Produce")
def test_produce_repeat_with_append_time(s):
    topic = s.topic("t", configs={"message.timestamp.type": "LogAppendTime"})
    records = batch(producer=(s.producer_id(), 0, 0))
    check_each(s, topic, {"first": records, "repeat": records})


@compared("Produce", since=13)
def test_produce_before_v3(s):
    topic = s.topic("t")
    name, records = topic.name.encode(), legacy_message(1)
    # By hand, since Kafka's classes can no longer write these versions.
    body = struct.pack(">hiih", 1, 1000, 1, len(name)) + name
    body += struct.pack(">iii", 1, 0, len(records)) + records
    for version in range(3):
        s.connection.send_frame(struct.pack(">hhih", 0, version, 1, -1) + body)
        s.note(f"v{version}", {"closed": s.connection.receive_frame() is None})
    s.observe_log("log", topic)
