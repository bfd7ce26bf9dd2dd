"""ConsumerGroupHeartbeat and ConsumerGroupDescribe, and groups with members of both protocols."""

from replies.compare import compared
from replies.groups.members import Classic, Consumer, assignment, subscription
from replies.session import TIMEOUT_MS
from waiting import wait_until


def describe(s, case, member):
    s.observe(case, "ConsumerGroupDescribe", {"groupIds": [member.group]})


@compared("ConsumerGroupHeartbeat")
def test_consumer_refusals(s):
    member = Consumer(s, "g", "a", s.topic("t"))
    good = member.join_request()
    faults = {
        "no group id": {"groupId": ""},
        "blank group id": {"groupId": " "},
        "empty instance id": {"instanceId": ""},
        "empty rack": {"rackId": ""},
        "no rebalance timeout": {"rebalanceTimeoutMs": -1},
        "no partitions": {"topicPartitions": None},
        "no subscription": {"subscribedTopicNames": None},
        "unknown assignor": {"serverAssignor": "sticky"},
        "bad pattern": {"subscribedTopicRegex": "a)(b"},
        "look-ahead": {"subscribedTopicRegex": "(?=a)b"},
        "epoch -3": {"memberEpoch": -3},
        "leaves for now, but is not static": {"memberEpoch": -2},
        "beats in no group": {"memberEpoch": 5},
        "leaves no group": {"memberEpoch": -1},
        "beats without an id": {"memberEpoch": 5, "memberId": ""},
    }
    for case, fault in faults.items():
        s.check(case, good | fault)
    if s.version >= 1:
        s.check("joins without an id", good | {"memberId": ""})
    member.join()
    member.beat("unknown member", memberId="nobody")
    member.beat("unknown member leaves", memberId="nobody", memberEpoch=-1)
    member.beat("unknown instance", instanceId="i")
    member.beat("future epoch", memberEpoch=member.epoch + 1)
    member.beat("past epoch", memberEpoch=1)
    connect = Classic(s, "connect")
    connect.join(protocolType="connect")
    s.check("a group of another type", good | {"groupId": connect.group})


@compared("ConsumerGroupHeartbeat")
def test_consumer_rebalance(s):
    topic = s.topic("t", 4)
    a, b = Consumer(s, "g", "a", topic), Consumer(s, "g", "b", topic)
    a.join("a joins")
    a.acknowledge("a acknowledges")
    a.join("a joins again")
    b.join("b joins")
    describe(s, "b waits", a)
    a.beat("a is told to give up")
    a.beat("a has not yet")
    b.beat("b still waits")
    before = a.epoch
    a.acknowledge("a has given up")
    a.beat("a missed that answer", memberEpoch=before, topicPartitions=a.held)
    a.beat("a missed it, and does not say what it holds", memberEpoch=before)
    b.beat("b gets its share")
    describe(s, "stable", a)
    b.beat("b leaves", memberEpoch=-1)
    describe(s, "b has left", a)
    a.beat("a gets it all")

    grow = {"topics": [{"name": topic.name, "count": 5, "assignments": None}]}
    s.call("CreatePartitions", grow | {"timeoutMs": TIMEOUT_MS})
    wait_until(lambda: a.beat() or len(a.held[0]["partitions"]) == 5, "a has the new partition")
    a.beat("a unsubscribes", subscribedTopicNames=[s.name("missing")])
    a.acknowledge("a has nothing")
    a.beat("a leaves", memberEpoch=-1)
    describe(s, "empty", a)


@compared("ConsumerGroupHeartbeat")
def test_consumer_static(s):
    topic = s.topic("t", 2)
    old, new = Consumer(s, "g", "old", topic), Consumer(s, "g", "new", topic)
    old.join("joins", instanceId="i")
    new.join("the instance is in use", instanceId="i")
    old.beat("leaves for now", instanceId="i", memberEpoch=-2)
    describe(s, "away", old)
    new.join("comes back", instanceId="i")
    old.beat("its earlier self", instanceId="i", memberEpoch=2)
    describe(s, "back", new)
    new.beat("leaves for good", instanceId="i", memberEpoch=-1)
    describe(s, "gone", new)


@compared("ConsumerGroupHeartbeat", since=1)
def test_consumer_pattern(s):
    topic, _, _ = s.topic("ab", 2), s.topic("ac"), s.topic("abc")
    member = Consumer(s, "g", "a", topic)
    member.join(subscribedTopicNames=None, subscribedTopicRegex=s.name(r"a\w"))
    wait_until(lambda: member.beat() or member.held, "the pattern is matched")
    s.note("matched", {"topicPartitions": member.held})


@compared("ConsumerGroupHeartbeat", since=1)
def test_upgrade_and_downgrade(s):
    topic = s.topic("t", 2)
    old = Classic(s, "g", subscription(topic)).settle(assignment(topic, [0, 1]))
    # It sorts after any classic member's id.
    new = Consumer(s, "g", "zzz", topic).join("joins a classic group")
    describe(s, "upgraded", new)
    s.observe("not a classic group", "DescribeGroups", {"groups": [old.group]})
    s.observe("told to join", "Heartbeat", old.request())
    old.metadata = subscription(topic, [0, 1])
    old.join("joins with all it has")
    old.sync(case="keeps one")
    s.observe("told to join again", "Heartbeat", old.request())
    new.beat("waits")
    old.metadata = subscription(topic, [0])
    old.join("has given one up")
    old.sync(case="still has one")
    s.observe("left in peace", "Heartbeat", old.request())
    s.observe("old generation", "Heartbeat", old.request() | {"generationId": 1})
    s.observe("as a classic member", "Heartbeat", old.request() | {"memberId": new.id})
    other = Classic(s, "g", subscription(topic)).join_request()
    s.observe("another type", "JoinGroup", other | {"protocolType": "connect"})
    s.observe("another protocol", "JoinGroup", other | {"protocols": [{"name": "sticky"}]})
    new.beat("gets the other")
    describe(s, "mixed", new)
    new.beat("leaves", memberEpoch=-1)
    s.observe("downgraded", "DescribeGroups", {"groups": [old.group]})
    s.observe("told to join the classic group", "Heartbeat", old.request())
    old.join("leads")


@compared("ConsumerGroupDescribe")
def test_consumer_describe(s):
    member = Consumer(s, "g", "a", s.topic("t", 2)).join(rackId="r", instanceId="i")
    classic = Classic(s, "classic").settle()
    groups = [member.group, classic.group, s.name("missing"), ""]
    s.check("each kind", {"groupIds": groups})
    s.check("with operations", {"groupIds": groups, "includeAuthorizedOperations": True})
    s.check("none", {"groupIds": []})
    s.check("twice", {"groupIds": [member.group, member.group]})
