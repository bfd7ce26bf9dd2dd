"""FindCoordinator, JoinGroup, SyncGroup, Heartbeat and LeaveGroup."""

from replies.compare import compared
from replies.groups.members import Classic


def describe(s, case, member):
    s.observe(case, "DescribeGroups", {"groups": [member.group]})


def pair_of(s, group):
    """A leader and a follower that have joined, and have not synced."""
    leader, follower = Classic(s, group).settle(), Classic(s, group, b"other")
    follower.begin_join()
    leader.await_rebalance()
    leader.join()
    follower.receive()
    return leader, follower


@compared("FindCoordinator")
def test_find_coordinator(s):
    def find(*keys, kind=0):
        named = {"coordinatorKeys": list(keys)} if s.version >= 4 else {"key": keys[0]}
        return named | {"keyType": kind}

    s.check("a group", find("group"))
    s.check("the empty name", find(""))
    s.check("several", find("a", "b", "a"))
    s.check("an unknown type", find("group", kind=9))
    s.observe("the topic", "Metadata", {"topics": [{"name": "__consumer_offsets"}]})
    keys = ["cleanup.policy", "compression.type", "segment.bytes"]
    topic = {"resourceType": 2, "resourceName": "__consumer_offsets", "configurationKeys": keys}
    s.observe("its settings", "DescribeConfigs", {"resources": [topic]})


@compared("JoinGroup")
def test_join_refusals(s):
    member = Classic(s, "g")
    good = member.join_request()
    s.check("no group id", good | {"groupId": ""})
    s.check("short session", good | {"sessionTimeoutMs": 1})
    s.check("long session", good | {"sessionTimeoutMs": 1 << 30})
    s.check("unknown member of no group", good | {"memberId": "nobody"})
    s.check("no protocols", good | {"protocols": []})
    s.check("no protocol type", good | {"protocolType": ""})
    member.settle()
    s.check("unknown member", good | {"memberId": "nobody"})
    s.check("unknown instance", good | {"memberId": "nobody", "groupInstanceId": "i"})
    s.check("another type", good | {"protocolType": "connect"})
    s.check("another protocol", good | {"protocols": [{"name": "sticky"}]})
    describe(s, "afterwards", member)


@compared("JoinGroup")
def test_join_and_rebalance(s):
    first, second = Classic(s, "g"), Classic(s, "g", b"other")
    first.send("JoinGroup", first.join_request())
    if first.receive("without an id")["errorCode"]:
        describe(s, "with an id given out", first)
        first.join("with its id")
    first.join("again before the sync")
    first.sync({first: b"all"})
    second.begin_join()
    first.await_rebalance()
    if s.version >= 4:
        describe(s, "while joining", first)
    first.begin_join()
    second.receive("the follower")
    first.receive("the leader")
    first.sync({first: b"one", second: b"two"})
    second.join("a follower again, unchanged")
    describe(s, "still stable", first)
    first.begin_join()
    second.await_rebalance()
    second.join("after the leader has asked")
    first.receive("the leader again")


@compared("JoinGroup")
def test_join_chooses_a_common_protocol(s):
    def offering(*names):
        protocols = [{"name": name, "metadata": name.encode()} for name in names]
        return {"protocolType": "connect", "protocols": protocols}

    first, second = Classic(s, "g"), Classic(s, "g")
    first.join("alone", **offering("sessioned", "compatible", "default"))
    second.begin_join(**offering("compatible", "default"))
    first.await_rebalance()
    first.begin_join(**offering("sessioned", "compatible", "default"))
    second.receive("the follower")
    first.receive("the leader")


@compared("JoinGroup", since=5)
def test_join_static(s):
    old, other = Classic(s, "g", instance="one"), Classic(s, "g", instance="two")
    old.join("first")
    old.sync({old: b"all"})
    new = Classic(s, "g", b"changed", instance="one")
    new.join("the leader restarts")
    new.sync(case="it gets its assignment")
    old.join("its earlier self")
    other.begin_join()
    new.await_rebalance()
    new.begin_join()
    other.receive("a second instance")
    new.receive()
    new.sync({new: b"one", other: b"two"})
    Classic(s, "g", instance="two").join("the follower restarts")
    describe(s, "still stable", new)


@compared("SyncGroup")
def test_sync(s):
    leader, follower = pair_of(s, "g")
    good = leader.sync_request()
    s.check("no group id", good | {"groupId": ""})
    s.check("unknown group", good | {"groupId": s.name("missing")})
    s.check("unknown member", good | {"memberId": "nobody"})
    s.check("unknown instance", good | {"groupInstanceId": "i"})
    s.check("old generation", good | {"generationId": 1})
    if s.version >= 5:
        s.check("another type", good | {"protocolType": "connect"})
        s.check("another protocol", good | {"protocolName": "sticky"})
    follower.send("SyncGroup", follower.sync_request())
    leader.sync({leader: b"all"}, "the leader")
    follower.receive("a follower that was left out")
    leader.sync({leader: b"changed"}, "the leader again")
    follower.leave()
    leader.sync(case="while joining")


@compared("Heartbeat")
def test_heartbeat(s):
    leader, follower = pair_of(s, "g")
    good = leader.request()
    s.check("while syncing", good)
    leader.sync()
    s.check("stable", good)
    s.check("no group id", good | {"groupId": ""})
    s.check("unknown group", good | {"groupId": s.name("missing")})
    s.check("unknown member", good | {"memberId": "nobody"})
    s.check("old generation", good | {"generationId": 1})
    follower.leave()
    s.check("while joining", good)
    leader.leave()
    s.check("empty", good)
    static = Classic(s, "static", instance="i").settle()
    s.check("static", static.request())
    s.check("fenced", static.request() | {"memberId": "earlier"})


@compared("LeaveGroup")
def test_leave(s):
    def leave(group, *members):
        if s.version < 3:
            return {"groupId": group, "memberId": members[0]["memberId"]}
        return {"groupId": group, "members": list(members)}

    leader, follower = pair_of(s, "g")
    leader.sync()
    s.check("no group id", leave("", leader.identity()))
    s.check("unknown group", leave(s.name("missing"), leader.identity()))
    s.check("unknown member", leave(leader.group, {"memberId": "nobody"}))
    s.check("the leader, twice", leave(leader.group, leader.identity(), leader.identity()))
    follower.join("the follower leads")
    s.check("the last", leave(leader.group, follower.identity()))
    describe(s, "empty", leader)
    if s.version >= 3:
        static = Classic(s, "static", instance="i").settle()
        s.check("nobody", leave(static.group))
        s.check("fenced", leave(static.group, {"memberId": "earlier", "groupInstanceId": "i"}))
        s.check("unknown instance", leave(static.group, {"groupInstanceId": "j"}))
        s.check("by instance", leave(static.group, {"groupInstanceId": "i"}))
        describe(s, "without its static member", static)
