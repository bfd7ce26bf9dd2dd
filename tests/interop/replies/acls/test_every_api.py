"""Every API at every version, by callers with nothing, with too little and with just enough."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pytest

from replies.acls.cases import BROKER, CASES, Case
from replies.acls.scene import (
    ALL,
    DENY,
    DESCRIBE,
    EVERY_ACL,
    RESOURCES,
    TOPIC,
    Grant,
    Scene,
)
from replies.compare import API_KEYS, advertised, differing
from replies.wire import Message

DENIALS = {29, 30, 31, 53}


def callers(case: Case) -> tuple[dict[str, list[Grant]], dict[str, list[Grant]]]:
    """Those who must be refused, and those who must not."""
    weak: dict[str, list[Grant]] = {"nothing": []}
    strong = {"exactly": case.needs} | {f"only {it}": [it] for it in case.others}
    is_enough = all(need.operation == DESCRIBE for need in case.needs)
    (strong if is_enough else weak)["Describe alone"] = [Grant(it, DESCRIBE) for it in RESOURCES]
    for need in case.needs:
        everything = [Grant(it.resource, ALL) for it in case.needs]
        denied = [it._replace(permission=DENY) for it in (need, *case.others)]
        weak[f"denied {need}"] = [*everything, *denied]
        if len(case.needs) > 1:
            weak[f"without {need}"] = [it for it in case.needs if it != need]
    return weak, strong


def denials(value: Any, path: str = "") -> Iterator[tuple[str, int]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from denials(inner, f"{path}/{key}")
    elif path.lower().endswith("errorcode") and value in DENIALS:
        yield path, value


def state(scene: Scene, served: set[str]) -> list[Message]:
    """All that a request could change, as the admin sees it."""
    s = scene.s
    topics = s.call("Metadata", {"topics": None})["topics"]
    names = [topic["name"] for topic in topics]
    groups = sorted(it["groupId"] for it in s.call("ListGroups", {}, 4)["groups"])
    transactions = s.call("ListTransactions", {}, 0)["transactionStates"]
    ids = sorted(it["transactionalId"] for it in transactions)
    keys = {"configurationKeys": ["retention.bytes", "max.connections"]}
    resources = [{"resourceType": TOPIC, "resourceName": name, **keys} for name in names]
    resources.append({"resourceType": BROKER, "resourceName": "1", **keys})
    found = [
        {"topics": topics},
        s.call("DescribeConfigs", {"resources": resources}),
        s.call("DescribeAcls", EVERY_ACL),
        s.call("OffsetFetch", {"groups": [{"groupId": it, "topics": None} for it in groups]}),
        s.call("DescribeGroups", {"groups": groups}),
        s.call("DescribeTransactions", {"transactionalIds": ids}),
    ]
    for timestamp in (-1, -2):
        asked = [
            {
                "name": topic["name"],
                "partitions": [
                    {"partitionIndex": index, "timestamp": timestamp}
                    for index in range(len(topic["partitions"]))
                ],
            }
            for topic in topics
        ]
        found.append(s.call("ListOffsets", {"replicaId": -1, "topics": asked}))
    for api in {"DescribeClientQuotas", "DescribeUserScramCredentials"} & served:
        found.append(s.call(api, {}, 0))
    return found


def ask(scene: Scene, case: Case, version: int, who: str, grants: list[Grant], body: Message):
    s = scene.s
    with closing(s.connect(scene.caller(grants))) as s.connection:
        s.api, s.version = case.api, version
        reply = s.check(f"{version}/{who}", body)
    assert reply is not None, f"version {version} cannot express it, or the connection closed"
    assert "secret" not in json.dumps(reply), f"{who} learns a name at version {version}"


def play(scene: Scene, case: Case, versions: list[int], served: set[str] | None) -> Message:
    """With `served`, it also looks at what the refused requests have changed."""
    s, (weak, strong) = scene.s, callers(case)
    s.transcript = {}

    def build(version: int, number: int) -> Message:
        s.version = version
        return case.build(scene, f"open-{CASES.index(case)}-{version}-{number}")

    bodies = {version: build(version, 0) for version in versions}
    for grants in weak.values():
        scene.caller(grants)
    before = served and state(scene, served)
    for version, body in bodies.items():
        for who, grants in weak.items():
            ask(scene, case, version, who, grants, body)
    assert before == (served and state(scene, served)), "a refused request changed something"

    for version in versions:
        for number, (who, grants) in enumerate(strong.items()):
            body = build(version, number) if number else bodies[version]
            ask(scene, case, version, who, grants, body)
        for who in weak if case.needs else []:
            assert s.transcript[f"{version}/{who}"] != s.transcript[f"{version}/exactly"], who
    s.settle()
    is_whole = {who: not case.is_loose or (who in weak and case.needs) for who in weak | strong}
    return {
        key: reply if is_whole[key.split("/")[1]] else dict(denials(reply))
        for key, reply in s.transcript.items()
    }


@pytest.fixture(scope="module")
def served(guarded):
    ours = advertised(guarded.codec, guarded.subject)
    return {name for name, key in API_KEYS.items() if key in ours}


def test_every_api_that_is_served_has_a_case_at_every_version(guarded):
    """ringroad's own are covered in the same way by tests/broker/access.rs."""
    covered = defaultdict(set)
    for case in CASES:
        covered[API_KEYS.get(case.api)].update(case.versions)
    covered[API_KEYS["Produce"]].update(range(3))
    for key, versions in advertised(guarded.codec, guarded.subject).items():
        assert set(versions) <= covered[key], f"no case says who may call API {key}"


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.api} {case.title}".strip())
def test_callers_get_kafkas_answers(guarded, scenes, served, case):
    theirs, ours = (
        advertised(guarded.codec, broker)[API_KEYS[case.api]]
        for broker in (guarded.kafka, guarded.subject)
    )
    versions = [it for it in ours if it in theirs and it in case.versions]
    assert versions
    expected = play(scenes[0], case, versions, None)
    lines = list(differing(expected, play(scenes[1], case, versions, served)))
    assert not lines, "\n".join(lines[:30])
