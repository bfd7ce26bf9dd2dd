"""The ACL APIs, what rules come to together, and a rule's removal on an open connection."""

import random
from collections.abc import Callable

from replies.acls.scene import (
    ALL,
    ALLOW,
    ANY,
    CLUSTER,
    DENY,
    DESCRIBE,
    EVERY_ACL,
    GROUP,
    LITERAL,
    MATCH,
    PREFIXED,
    READ,
    TOPIC,
    WRITE,
    Scene,
    acl,
    admin_acl,
    joining,
)
from replies.batches import batch
from replies.compare import compared, differing
from replies.session import fetch_topic, produce_request
from replies.wire import Message
from waiting import wait_until


def alike(scenario: Callable[[Scene], None]) -> Callable[[tuple[Scene, Scene]], None]:
    def test(scenes: tuple[Scene, Scene]) -> None:
        for scene in scenes:
            scene.s.transcript, scene.s.connection = {}, scene.s.connect()
            scenario(scene)
        kafka, ours = (scene.s.transcript for scene in scenes)
        assert kafka
        lines = list(differing(kafka, ours))
        assert not lines, "\n".join(lines[:30])

    return test


def check(it: Scene, case: str, api: str, version: int, body: Message) -> Message:
    it.s.api, it.s.version = api, version
    reply = it.s.check(case, body)
    assert reply is not None
    return reply


@compared("DescribeAcls")
def test_describe_acls_without_an_authorizer(s):
    s.check("all", EVERY_ACL)


@compared("CreateAcls")
def test_create_acls_without_an_authorizer(s):
    s.check("one", {"creations": [admin_acl(TOPIC)]})


@compared("DeleteAcls")
def test_delete_acls_without_an_authorizer(s):
    s.check("all", {"filters": [EVERY_ACL]})


@alike
def test_what_may_be_created(it):
    good = acl(TOPIC, "made", READ, "*", principal="User:maker")
    faults = [
        {},
        {},
        {"resourceName": ""},
        {"resourceType": CLUSTER},
        {"resourceType": 99},
        {"resourcePatternType": 99},
        {"operation": 99},
        {"permissionType": 99},
        {"principal": "maker"},
        {"principal": "Group:maker"},
        *({"host": host} for host in ("", "a.name", "10.0.0.0/8", "10.0.0.0/33", "10.0.0/8")),
        *({"host": host} for host in ("::1", "fd00::/8", "fd00::/129", "a/b", "10.1.2.3/8")),
        *({"resourceType": kind, "operation": 15} for kind in (5, 6, 7)),
    ]
    for version in (1, 2, 3):
        creations = [good | fault for fault in faults]
        check(it, f"version {version}", "CreateAcls", version, {"creations": creations})


@alike
def test_what_filters_select(it):
    def rows(reply: Message) -> list[str]:
        """In a set order, since the entries have no names."""
        found = [
            {key: each[key] for key in each if key != "acls"} | entry
            for each in reply.get("resources", [])
            for entry in each["acls"]
        ]
        found += [one for each in reply.get("filterResults", []) for one in each["matchingAcls"]]
        return sorted(str(sorted(row.items())) for row in found)

    patterns = [("pay", PREFIXED), ("pay", LITERAL), ("payroll", LITERAL), ("*", LITERAL)]
    it.create(
        [
            acl(kind, name, operation, "10.9.9.9", resourcePatternType=pattern, principal=who)
            for kind in (TOPIC, GROUP)
            for name, pattern in patterns
            for who, operation in (("User:a", READ), ("User:*", ALL))
        ]
    )
    filters = [
        EVERY_ACL | {"hostFilter": "10.9.9.9", "patternTypeFilter": pattern} | named | more
        for pattern in (LITERAL, PREFIXED, ANY, MATCH)
        for named in ({"resourceNameFilter": it} for it in ("pay", "payroll", "*", "p", None))
        for more in (
            {"principalFilter": "User:a", "resourceTypeFilter": GROUP},
            {"principalFilter": "User:*", "permissionType": DENY},
            {"operation": READ},
            {"principalFilter": "User:*"},
        )
    ]
    for api in ("DescribeAcls", "DeleteAcls"):
        for number, each in enumerate(filters):
            reply = it.s.call(api, {"filters": [each]} if api == "DeleteAcls" else each)
            it.s.transcript[f"{api} {number}"] = {"rows": rows(reply)}
    unknown = EVERY_ACL | {"operation": 99}
    check(it, "describe an unknown code", "DescribeAcls", 3, unknown)
    check(it, "delete an unknown code", "DeleteAcls", 3, {"filters": [unknown]})


@alike
def test_random_rules_give_the_same_operations(it):
    """Without the admin's wildcard, so that some names have no rule and are open."""
    chance, names = random.Random(8), ["x", "xa", "xab", "xabc", "xb", "y"]
    asked = {
        "topics": [{"name": name} for name in names],
        "allowAutoTopicCreation": False,
        "includeTopicAuthorizedOperations": True,
    }
    hosts = ["*", "*", "127.2.0.1", "127.2.0.2", "127.2.0.0/31", "127.2.0.0/16", "127.3.0.0/16"]
    it.s.connection = it.s.connect("127.2.0.1")
    it.delete([admin_acl(TOPIC)])
    try:
        for number in range(60):
            rules = [
                acl(
                    TOPIC,
                    chance.choice([*names[:-1], "*"]),
                    chance.choice([ALL, ALL, DESCRIBE, WRITE, *range(READ, 12)]),
                    chance.choice(hosts),
                    resourcePatternType=chance.choice([LITERAL, PREFIXED]),
                    principal=chance.choice(["User:ANONYMOUS", "User:*", "User:*", "User:b"]),
                    permissionType=chance.choice([ALLOW, ALLOW, DENY]),
                )
                for _ in range(chance.randrange(1, 12))
            ]
            it.create(rules)
            check(it, f"operations {number}", "Metadata", 12, asked)
            check(it, f"producer {number}", "InitProducerId", 4, {"transactionalId": None})
            it.delete(rules)
    finally:
        it.create([admin_acl(TOPIC)])


@alike
def test_an_open_connection_goes_by_each_change(it):
    topic, host = it.s.topic("changing"), it.address()
    rules = [acl(TOPIC, topic.name, operation, host) for operation in (READ, WRITE)]
    it.create(rules)
    it.s.connection = it.s.connect(host)
    check(it, "write", "Produce", 13, produce_request(topic, batch()))
    at_the_end = fetch_topic(
        topic,
        {0: it.s.call("ListOffsets", _end(topic.name))["topics"][0]["partitions"][0]["offset"]},
    )
    opened = check(it, "open", "Fetch", 16, {"sessionEpoch": 0, "topics": [at_the_end]})
    session = {"sessionId": opened["sessionId"]}
    check(it, "quiet", "Fetch", 16, session | {"sessionEpoch": 1})
    it.delete(rules)
    refused = check(it, "quiet and removed", "Fetch", 16, session | {"sessionEpoch": 2})
    assert refused["responses"][0]["partitions"][0]["errorCode"] == 29
    check(it, "write when removed", "Produce", 13, produce_request(topic, batch()))
    it.s.append(topic, batch())
    check(it, "with records and removed", "Fetch", 16, session | {"sessionEpoch": 3})
    it.create(rules)
    check(it, "given back", "Fetch", 16, session | {"sessionEpoch": 4})


def _end(name: str) -> Message:
    return {"replicaId": -1, "topics": [{"name": name, "partitions": [{"timestamp": -1}]}]}


@alike
def test_a_pattern_matches_only_what_may_be_described(it):
    host = it.address()
    it.create([acl(GROUP, "by-pattern", READ, host), acl(TOPIC, "open", DESCRIBE, host)])
    connection, beat = it.s.connect(host), joining("by-pattern", subscribedTopicRegex="open|secret")
    assigned: list[str] = []

    def is_assigned() -> bool:
        api = "ConsumerGroupHeartbeat"
        reply = connection.receive(api, 1, connection.send(api, 1, beat))
        assert reply is not None
        beat["memberEpoch"] = reply["memberEpoch"]
        assigned.extend(each["topicId"] for each in reply["assignment"]["topicPartitions"])
        return bool(assigned)

    wait_until(is_assigned, "the pattern has been matched")
    it.s.note("assigned", {"topics": [{"topicId": each} for each in assigned]})
    assert assigned == [it.open.id]
