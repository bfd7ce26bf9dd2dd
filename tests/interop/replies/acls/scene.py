"""Two brokers with ACLs on, and what each holds before a caller is let at it.

Every caller is User:ANONYMOUS, and its loopback address says who it is. The admin is 127.0.0.1.
Grants cover the names that begin with "open". Requests also name "closed" things. The topic
"secret" is only ever given by its id, so no reply may hold that word.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from brokers import HOST
from replies.batches import batch
from replies.coordinators import coordinating_transactions
from replies.session import Session
from replies.transactions.producers import Producer
from replies.wire import Message
from waiting import wait_until

ANY = 1
TOPIC, GROUP, CLUSTER, TRANSACTION = RESOURCES = (2, 3, 4, 5)
MATCH, LITERAL, PREFIXED = 2, 3, 4
DENY, ALLOW = 2, 3
ALL, READ, WRITE, CREATE, DELETE, ALTER, DESCRIBE = range(2, 9)
CLUSTER_ACTION, DESCRIBE_CONFIGS, ALTER_CONFIGS, IDEMPOTENT_WRITE = range(9, 13)
CLUSTER_NAME = "kafka-cluster"
LONG_MS = 900_000
EVERY_ACL = dict.fromkeys(
    ("resourceTypeFilter", "patternTypeFilter", "operation", "permissionType"), ANY
) | dict.fromkeys(("resourceNameFilter", "principalFilter", "hostFilter"))


class Grant(NamedTuple):
    resource: int
    operation: int
    permission: int = ALLOW


def acl(resource: int, name: str, operation: int, host: str, **fields: object) -> Message:
    return {
        "resourceType": resource,
        "resourceName": name,
        "resourcePatternType": LITERAL,
        "principal": "User:ANONYMOUS",
        "host": host,
        "operation": operation,
        "permissionType": ALLOW,
        **fields,
    }


def admin_acl(resource: int) -> Message:
    return acl(resource, CLUSTER_NAME if resource == CLUSTER else "*", ALL, HOST)


class Scene:
    """One broker. `s` is the admin's session."""

    def __init__(self, s: Session) -> None:
        self.s = s
        self._addresses = (f"127.1.{n // 200}.{n % 200 + 1}" for n in itertools.count())
        self._callers: dict[frozenset[Grant], str] = {}
        # Until these exist, allow.everyone.if.no.acl.found lets the admin in.
        self.create([admin_acl(resource) for resource in RESOURCES])
        wait_until(lambda: coordinating_transactions(s), "the coordinators have loaded")
        self.open, self.closed, self.secret = topics = [
            s.topic(name, 2) for name in ("open", "closed", "secret")
        ]
        for topic in topics:
            s.append(topic, batch(), batch())
        for name in ("open", "closed"):
            self.commit(name)
            producer = Producer(s, name, timeout_ms=LONG_MS)
            producer.add(self.open, 1)
            producer.add(self.secret, 1)
        self.join("open-narrow", ["open"])
        self.join("open-wide", ["open", "secret"])
        self.join("closed-narrow", ["open"])

    def commit(self, group: str) -> str:
        partitions = [{"partitionIndex": 0, "committedOffset": 1}]
        topics = [{"name": it, "partitions": partitions} for it in ("open", "closed", "secret")]
        reply = self.s.call("OffsetCommit", {"groupId": group, "topics": topics})
        assert not any(it["partitions"][0]["errorCode"] for it in reply["topics"]), reply
        return group

    def join(self, group: str, topics: list[str]) -> None:
        reply = self.s.call("ConsumerGroupHeartbeat", joining(group, subscribedTopicNames=topics))
        assert reply["errorCode"] == 0, reply

    def address(self) -> str:
        """One that no ACL names yet."""
        return next(self._addresses)

    def caller(self, grants: Iterable[Grant]) -> str:
        """The address of a caller who has exactly these."""
        key = frozenset(grants)
        if key not in self._callers:
            host = self._callers[key] = self.address()
            self.create([_granting(grant, host) for grant in key])
        return self._callers[key]

    def create(self, acls: list[Message]) -> None:
        if acls:
            results = self.s.call("CreateAcls", {"creations": acls})["results"]
            assert not any(result["errorCode"] for result in results), results
            wait_until(lambda: all(map(self._has, acls)), "the ACLs are in force")

    def delete(self, acls: list[Message]) -> None:
        self.s.call("DeleteAcls", {"filters": [selecting(each) for each in acls]})
        wait_until(lambda: not any(map(self._has, acls)), "the ACLs are gone")

    def _has(self, wanted: Message) -> bool:
        return bool(self.s.call("DescribeAcls", selecting(wanted))["resources"])


def selecting(wanted: Message) -> Message:
    """The filter for exactly this ACL."""
    return {
        "resourceTypeFilter": wanted["resourceType"],
        "resourceNameFilter": wanted["resourceName"],
        "patternTypeFilter": wanted["resourcePatternType"],
        "principalFilter": wanted["principal"],
        "hostFilter": wanted["host"],
        "operation": wanted["operation"],
        "permissionType": wanted["permissionType"],
    }


def joining(group: str, **fields: object) -> Message:
    return {
        "groupId": group,
        "memberId": "member",
        "rebalanceTimeoutMs": LONG_MS,
        "topicPartitions": [],
        **fields,
    }


def _granting(grant: Grant, host: str) -> Message:
    name, pattern = (CLUSTER_NAME, LITERAL) if grant.resource == CLUSTER else ("open", PREFIXED)
    fields = {"resourcePatternType": pattern, "permissionType": grant.permission}
    return acl(grant.resource, name, grant.operation, host, **fields)
