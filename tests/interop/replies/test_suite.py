"""The comparison can fail, and the manual's table of versions is true."""

import re

from brokers import HERE
from replies.compare import API_KEYS, advertised, differing, problems
from replies.differences import Difference


def test_the_manual_lists_what_is_served(pair):
    manual = (HERE.parent.parent / "docs" / "compatibility.md").read_text()
    rows = re.findall(r"^\| (\w+) \| (\d+) \| (\d+) \| (\d+) \|", manual, re.MULTILINE)
    assert {name: int(key) for name, key, _, _ in rows} == API_KEYS
    listed = {int(key): range(int(oldest), int(newest) + 1) for _, key, oldest, newest in rows}
    assert advertised(pair.codec, pair.subject) == listed


def test_only_listed_differences_pass():
    kafka = {"case": {"code": 1, "same": 0, "theirs": 5}}
    ours = {"case": {"code": 2, "same": 0}}
    found = [(7, each) for each in differing(kafka, ours)]
    code = Difference(["scenario"], "case/code: Kafka 1, ours 2", "reason")
    missing = Difference(["scenario"], "case/theirs: Kafka 5, ours absent", "reason")
    stale = Difference(["scenario"], "case/same: .*", "reason")

    assert problems(found, [code, missing]) == []
    assert problems(found, [missing]) == ["case/code: Kafka 1, ours 2 at versions [7]"]
    assert len(problems(found, [code])) == 1
    (complaint,) = problems(found, [code, missing, stale])
    assert "no longer occurs" in complaint
