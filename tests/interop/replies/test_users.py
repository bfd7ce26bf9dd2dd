"""SCRAM credentials and quotas, and the SASL APIs on a listener that has no SASL."""

from replies.compare import compared
from replies.session import Session

RATE = "producer_byte_rate"


@compared("SaslHandshake")
def test_handshake_without_sasl(s: Session):
    s.check("PLAIN", {"mechanism": "PLAIN"})


@compared("SaslAuthenticate")
def test_token_without_sasl(s: Session):
    s.check("a token", {"authBytes": b"token"})


def credential(name, mechanism=1, iterations=4096):
    salting = {"salt": b"salt", "saltedPassword": bytes(32 * mechanism % 96)}
    return {"name": name, "mechanism": mechanism, "iterations": iterations, **salting}


@compared("AlterUserScramCredentials")
def test_scram_credentials(s: Session):
    s.check("new", {"upsertions": [credential("ann", 2, 8192)]})
    s.check("twice", {"upsertions": [credential("bo"), credential("bo", 2)]})
    s.check("too few", {"upsertions": [credential("cy", 1, 4095)]})
    s.check("too many", {"upsertions": [credential("cy", 1, 16_385)]})
    s.check("no name", {"upsertions": [credential("")]})
    s.check("unknown mechanism", {"upsertions": [credential("cy", 4)]})
    s.check("absent", {"deletions": [{"name": "ann", "mechanism": 1}]})
    s.settle()
    for names in ([], ["ann"], ["bo"], ["ann", "ann"]):
        users = [{"name": it} for it in names]
        s.note(f"shows {names}", s.call("DescribeUserScramCredentials", {"users": users}, 0))
    s.check("deleted", {"deletions": [{"name": "ann", "mechanism": 2}]})


def entry(parts, *operations):
    entity = [{"entityType": kind, "entityName": name} for kind, name in parts]
    ops = [{"key": key, "value": it or 0.0, "remove": it is None} for key, it in operations]
    return {"entries": [{"entity": entity, "ops": ops}]}


@compared("AlterClientQuotas")
def test_alter_quotas(s: Session):
    ann = [("user", "ann")]
    s.check("set", entry(ann, (RATE, 1e6)))
    s.check("only checked", entry([("user", "bo")], (RATE, 1e6)) | {"validateOnly": True})
    for value in (0.0, -1.0, 1.5, 1e30):
        s.check(f"a rate of {value}", entry(ann, (RATE, value)))
    s.check("unknown key", entry(ann, ("speed", 1.0)))
    s.check("a key twice", entry(ann, (RATE, 1.0), (RATE, 2.0)))
    s.check("unknown type", entry([("planet", "mars")], (RATE, 1.0)))
    s.check("no entity", entry([], (RATE, 1.0)))
    s.settle()
    s.note("all", s.call("DescribeClientQuotas", {}, 1))
    s.check("lifted", entry(ann, (RATE, None)))
    s.check("lifted again", entry(ann, (RATE, None)))


@compared("DescribeClientQuotas")
def test_describe_quotas(s: Session):
    entities = [[("user", "ann")], [("user", None), ("client-id", "app")]]
    for parts in entities:
        s.call("AlterClientQuotas", entry(parts, (RATE, 1e9)), 1)
    s.settle()
    filters = {
        "a user": [("user", 0, "ann")],
        "the default user": [("user", 1, None)],
        "any client": [("client-id", 2, None)],
        "both": [("user", 2, None), ("client-id", 0, "app")],
        "addresses": [("ip", 2, None)],
        "a type twice": [("user", 2, None)] * 2,
        "an unknown type": [("planet", 2, None)],
        "no type": [("", 2, None)],
        "exactly null": [("user", 0, None)],
        "a named default": [("user", 1, "ann")],
        "an unknown match": [("user", 3, None)],
        "address and user": [("ip", 2, None), ("user", 2, None)],
    }
    for name, parts in filters.items():
        components = [
            dict(zip(("entityType", "matchType", "match"), it, strict=True)) for it in parts
        ]
        for is_strict in (False, True):
            s.check(f"{name}, {is_strict}", {"components": components, "strict": is_strict})
    for parts in entities:
        s.call("AlterClientQuotas", entry(parts, (RATE, None)), 1)
