"""Where ringroad's replies differ from Kafka's on purpose, and why.

An entry that matches nothing fails its scenario, so the list cannot outlive its causes.
docs/compatibility.md tells users the same.
"""

import re
from dataclasses import dataclass

ABSENT = "<absent>"


@dataclass(frozen=True)
class Found:
    case: str
    path: str
    kafka: object
    ours: object

    def __str__(self) -> str:
        return f"{self.case}: {self.path}: Kafka {self.kafka!r}, ours {self.ours!r}"


@dataclass(frozen=True)
class Difference:
    """`pattern` is a regular expression for the whole of a line that a failing scenario prints."""

    scenario: str
    pattern: str
    reason: str

    def covers(self, found: Found) -> bool:
        return re.fullmatch(self.pattern, str(found)) is not None


DIFFERENCES: list[Difference] = []
