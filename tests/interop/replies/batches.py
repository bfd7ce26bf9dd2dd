"""Builds record batches in which any field may be wrong, and describes fetched ones.

Building is by hand because no client writes bad batches; reading is kafka-python's.
"""

import struct
import zlib
from collections.abc import Callable, Sequence

from crc32c import crc32c
from kafka import codec as compressors
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from replies.wire import Message

# Fixed, so that both brokers get the same bytes. The brokers run with retention by time off.
T0 = 1_700_000_000_000

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
COMPRESS: dict[str, Callable[[bytes], bytes]] = {
    "none": bytes,
    "gzip": compressors.gzip_encode,
    "snappy": compressors.snappy_encode,
    "lz4": compressors.lz4_encode,
    "zstd": compressors.zstd_encode,
}
LOG_APPEND_TIME, TRANSACTIONAL, CONTROL, DELETE_HORIZON = 0x08, 0x10, 0x20, 0x40
LOG_OVERHEAD_BYTES = 12


def varint(value: int) -> bytes:
    rest = (value << 1) ^ (value >> 63)
    encoded = bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def _sized(data: bytes | None) -> bytes:
    return varint(-1) if data is None else varint(len(data)) + data


def record(
    offset_delta: int = 0,
    *,
    key: bytes | None = b"k",
    value: bytes | None = b"v",
    time_delta: int = 0,
    headers: Sequence[tuple[bytes | None, bytes | None]] = (),
    padding: bytes = b"",
) -> bytes:
    body = b"\0" + varint(time_delta) + varint(offset_delta) + _sized(key) + _sized(value)
    body += varint(len(headers)) + b"".join(_sized(k) + _sized(v) for k, v in headers)
    return _sized(body + padding)


def batch(
    records: int | Sequence[bytes] = 1,
    *,
    codec: str = "none",
    flags: int = 0,
    base_offset: int = 0,
    leader_epoch: int = -1,
    magic: int = 2,
    crc: int | None = None,
    count: int | None = None,
    last_offset_delta: int | None = None,
    timestamp: int = T0,
    max_timestamp: int | None = None,
    producer: tuple[int, int, int] = (-1, -1, -1),
    payload: bytes | None = None,
) -> bytes:
    """A valid batch unless told otherwise. `producer` is its id, epoch and first sequence."""
    if isinstance(records, int):
        records = [record(index) for index in range(records)]
    count = len(records) if count is None else count
    checked = struct.pack(
        ">hiqqqhii",
        CODECS.index(codec) | flags,
        count - 1 if last_offset_delta is None else last_offset_delta,
        timestamp,
        timestamp if max_timestamp is None else max_timestamp,
        *producer,
        count,
    )
    checked += COMPRESS[codec](b"".join(records)) if payload is None else payload
    rest = struct.pack(">ibI", leader_epoch, magic, crc32c(checked) if crc is None else crc)
    return struct.pack(">qi", base_offset, len(rest) + len(checked)) + rest + checked


def legacy_message(magic: int) -> bytes:
    builder = LegacyRecordBatchBuilder(magic, compression_type=0, batch_size=1024)
    builder.append(0, timestamp=T0, key=b"k", value=b"a message from before format 2" * 2)
    return bytes(builder.build())


def split(data: bytes) -> list[bytes]:
    """The whole batches in `data`. Clients ignore a cut one at the tail, and so does this."""
    found = []
    while len(data) >= LOG_OVERHEAD_BYTES:
        size = LOG_OVERHEAD_BYTES + struct.unpack_from(">i", data, 8)[0]
        if size > len(data):
            break
        found.append(data[:size])
        data = data[size:]
    return found


def describe(data: bytes) -> Message:
    """All that a client can see of a batch, except how its compressor laid out the bytes."""
    parsed = DefaultRecordBatch(data)
    return {
        "baseOffset": parsed.base_offset,
        "leaderEpoch": parsed.leader_epoch,
        "crcIsValid": parsed.validate_crc(),
        "attributes": parsed.attributes,
        "lastOffsetDelta": parsed.last_offset_delta,
        "maxTimestamp": parsed.max_timestamp,
        "producerId": parsed.producer_id,
        "producerEpoch": parsed.producer_epoch,
        "baseSequence": parsed.base_sequence,
        "contents": [
            {
                "offset": each.offset,
                "timestamp": each.timestamp,
                "data": _digest(repr((each.key, each.value, each.headers))),
            }
            for each in parsed
        ],
    }


def _digest(text: str) -> str:
    return text if len(text) < 80 else f"{len(text)} characters, CRC {zlib.crc32(text.encode())}"
