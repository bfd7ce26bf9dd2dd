"""The real data that the clients carry: a dictionary and some large binary files."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from brokers import kafka_classpath

WORDS = Path("/usr/share/dict/words")
WORDS_PER_RECORD = 8


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[str, bytes], ...] = ()


def binary_files() -> list[Path]:
    """A program, which compresses, and two archives, which do not. Each is 0.8 to 3 MB."""
    jars = Path(kafka_classpath()).parent
    return [Path("/bin/bash"), next(jars.glob("snappy-java-*")), next(jars.glob("lz4-java-*"))]


@cache
def sample() -> list[Record]:
    """The dictionary, a few lines to a record, then the odd cases, then each file as one record."""
    lines = WORDS.read_bytes().splitlines(keepends=True)
    records = [
        Record(lines[at], b"".join(lines[at : at + WORDS_PER_RECORD]), (("line", b"%d" % at),))
        for at in range(0, len(lines), WORDS_PER_RECORD)
    ]
    records += [
        Record(b"null value", None),
        Record(None, b"null key"),
        Record(b"", b""),
        Record(bytes(range(256)), b"binary", (("bytes", bytes(range(256))), ("empty", b""))),
    ]
    return records + [Record(file.name.encode(), file.read_bytes()) for file in binary_files()]
