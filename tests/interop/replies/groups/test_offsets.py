"""OffsetCommit, OffsetFetch, OffsetDelete, ListGroups, DescribeGroups and DeleteGroups."""

from replies.batches import batch
from replies.compare import compared
from replies.groups.members import Classic, Consumer, all_offsets, commit_request, subscription
from replies.session import TIMEOUT_MS, Topic, delete_records_request, produce_request
from waiting import wait_until


@compared("OffsetCommit")
def test_commit(s):
    topic, group = s.topic("t", 3), s.name("g")

    def commit(offsets, **fields):
        return commit_request(group, topic, offsets, **fields)

    s.check("a member of no group", commit({0: 1}) | {"generationIdOrMemberEpoch": 1})
    s.check("plain", commit({0: 5, 1: -7}, committedMetadata="text", committedLeaderEpoch=3))
    s.check("null metadata", commit({2: 9}, committedMetadata=None))
    s.check("large metadata", commit({0: 6}, committedMetadata="x" * 4097))
    s.check("unknown partitions", commit({3: 1, -1: 1}))
    s.check("unknown topic", commit_request(group, Topic(s.name("missing")), {0: 1}))
    s.check("no topics", {"groupId": group})
    s.check("no group id", commit({0: 1}) | {"groupId": ""})
    s.check("as a member", commit({0: 1}) | {"generationIdOrMemberEpoch": 0, "memberId": "m"})
    s.check("with a retention", commit({1: 8}) | {"retentionTimeMs": 3_600_000})
    s.observe("stored", "OffsetFetch", all_offsets(group))

    member = Classic(s, "g")
    member.join()
    s.check("while syncing", commit({0: 10}) | member.committer())
    member.sync()
    s.check("stable", commit({0: 11}) | member.committer())
    s.check("from outside", commit({0: 12}))
    s.check(
        "old generation", commit({0: 13}) | member.committer() | {"generationIdOrMemberEpoch": 0}
    )
    s.check("unknown instance", commit({0: 14}) | member.committer() | {"groupInstanceId": "i"})
    Classic(s, "g").begin_join()
    member.await_rebalance()
    s.check("while joining", commit({1: 15}) | member.committer())
    s.observe("stored by the member", "OffsetFetch", all_offsets(group))
    member.leave()


@compared("OffsetCommit", since=8)
def test_commit_in_a_consumer_group(s):
    topic = s.topic("t", 2)
    a, b = Consumer(s, "g", "a", topic).join(), Consumer(s, "g", "b", topic)

    def commit(member, partition, **fields):
        return commit_request(a.group, topic, {partition: 5}) | member.committer() | fields

    s.check("current", commit(a, 0))
    s.check("future epoch", commit(a, 0, generationIdOrMemberEpoch=9))
    s.check("unknown member", commit(b, 0))
    s.check("from outside", commit_request(a.group, topic, {0: 1}))
    first = a.epoch
    b.join()
    a.beat()
    s.check("while giving it up", commit(a, 1))
    a.acknowledge()
    b.beat()
    s.check("earlier epoch, kept", commit(a, 0, generationIdOrMemberEpoch=first))
    s.check("earlier epoch, given up", commit(a, 1, generationIdOrMemberEpoch=first))
    s.check("before it had it", commit(b, 1, generationIdOrMemberEpoch=first))
    for member in (a, b):
        member.beat(memberEpoch=-1)
    s.check("from outside, once empty", commit_request(a.group, topic, {0: 1}))


@compared("OffsetFetch")
def test_fetch_committed(s):
    topic, group = s.topic("t", 3), s.name("g")
    fields = {"committedMetadata": "text", "committedLeaderEpoch": 3}
    s.call("OffsetCommit", commit_request(group, topic, {0: 5, 1: 6}, **fields))

    def fetch(group, topics, **fields):
        named = topics and [{"name": n, "partitionIndexes": p} for n, p in topics.items()]
        one = {"groupId": group, "topics": None if topics is None else list(named), **fields}
        return {"groups": [one]} if s.version >= 8 else one

    s.check("some", fetch(group, {topic.name: [0, 2, 7, 0], s.name("missing"): [0]}))
    s.check("none", fetch(group, {}))
    s.check("unknown group", fetch(s.name("missing"), {topic.name: [0]}))
    s.check("stable", fetch(group, {topic.name: [1]}) | {"requireStable": True})
    if s.version >= 2:
        s.check("all", fetch(group, None))
        s.check("all of an unknown group", fetch(s.name("missing"), None))
    if s.version >= 8:
        groups = [{"groupId": name, "topics": None} for name in (group, s.name("other"))]
        s.check("two groups", {"groups": groups})
        s.check("a group twice", {"groups": groups[:1] * 2})
    if s.version >= 9:
        member = Consumer(s, "g", "a", topic).join()
        s.check("as an admin", fetch(group, None))
        s.check("as a member", fetch(group, None, memberId="a", memberEpoch=member.epoch))
        s.check("stale epoch", fetch(group, None, memberId="a", memberEpoch=1))
        s.check("unknown member", fetch(group, None, memberId="b", memberEpoch=1))
    s.call("DeleteTopics", {"topicNames": [topic.name], "timeoutMs": TIMEOUT_MS})
    wait_until(
        lambda: not s.call("OffsetFetch", all_offsets(group))["groups"][0]["topics"],
        "the deleted topic's offsets are gone",
    )


@compared("OffsetDelete")
def test_delete_offsets(s):
    topic, other, group = s.topic("t", 2), s.topic("other"), s.name("g")

    def delete(group, topic, *indexes):
        partitions = [{"partitionIndex": index} for index in indexes]
        return {"groupId": group, "topics": [{"name": topic.name, "partitions": partitions}]}

    s.check("unknown group", delete(group, topic, 0))
    s.check("no group id", delete("", topic, 0))
    s.call("OffsetCommit", commit_request(group, topic, {0: 5, 1: 6}))
    s.call("OffsetCommit", commit_request(group, other, {0: 7}))
    s.check("empty group", delete(group, topic, 0, 0, 5))
    s.check("unknown topic", delete(group, Topic(s.name("missing")), 0))
    Classic(s, "g", subscription(topic)).settle()
    s.check("subscribed", delete(group, topic, 1))
    s.check("not subscribed", delete(group, other, 0))
    s.observe("left", "OffsetFetch", all_offsets(group))
    connect = Classic(s, "connect")
    connect.join(protocolType="connect")
    s.check("another type", delete(connect.group, topic, 0))
    member = Consumer(s, "new", "a", topic).join()
    s.check("subscribed, consumer protocol", delete(member.group, topic, 0))
    s.check("not subscribed, consumer protocol", delete(member.group, other, 0))


def one_of_each(s):
    topic = s.topic("t")
    Classic(s, "stable", instance="i").settle()
    Classic(s, "syncing").join()
    Classic(s, "empty").settle().leave()
    Consumer(s, "consumer", "a", topic).join()
    Consumer(s, "empty consumer", "a", topic).join().beat(memberEpoch=-1)
    for group in ("offsets", "empty"):
        s.call("OffsetCommit", commit_request(s.name(group), topic, {0: 1}))
    names = ["stable", "syncing", "empty", "consumer", "empty consumer", "offsets", "missing"]
    return [s.name(name) for name in names]


@compared("ListGroups")
def test_list_groups(s):
    own = one_of_each(s)
    filters = {"all": {}}
    if s.version >= 4:
        filters["by state"] = {"statesFilter": ["stable", " EMPTY"]}
        filters["unknown state"] = {"statesFilter": ["asleep"]}
    if s.version >= 5:
        filters["by type"] = {"typesFilter": ["Consumer"]}
        filters["by both"] = {"typesFilter": ["classic"], "statesFilter": ["Empty"]}
        filters["unknown type"] = {"typesFilter": ["club"]}
    for case, body in filters.items():
        sent = s.connection.send(s.api, s.version, body)
        reply = s.connection.receive(s.api, s.version, sent)
        s.note(case, reply | {"groups": [it for it in reply["groups"] if it["groupId"] in own]})


@compared("DescribeGroups")
def test_describe_groups(s):
    groups = one_of_each(s)
    s.check("each kind", {"groups": groups})
    s.check("with operations", {"groups": groups, "includeAuthorizedOperations": True})
    s.check("none", {"groups": []})
    s.check("twice", {"groups": groups[:1] * 2})


@compared("DeleteGroups")
def test_delete_groups(s):
    groups = one_of_each(s)
    s.check("each kind", {"groupsNames": groups})
    s.check("again", {"groupsNames": groups})
    s.check("twice", {"groupsNames": groups[:1] * 2})
    s.observe("its offsets", "OffsetFetch", all_offsets(s.name("empty")))


@compared("Produce", since=12)
def test_the_offsets_topic_is_not_for_clients(s):
    (found,) = s.call("Metadata", {"topics": [{"name": "__consumer_offsets"}]})["topics"]
    topic = Topic(found["name"], found["topicId"])
    s.check("produce", produce_request(topic, batch()))
    s.observe("delete records", "DeleteRecords", delete_records_request(topic, 0))
