"""Every client and every command gets in by TLS and by each mechanism, and nobody else does."""

import os
import socket
import ssl
import subprocess
import time
from dataclasses import dataclass

import pytest

from brokers import HOST, Broker, Kafka, ringroad_binary
from clients.drivers import TIMEOUT_S, librdkafka_security
from clients.operating.tools import Ours
from clients.sample import Record
from clients.topics import create_topic
from clusters import exchange
from secured import AUTHORIZER, MECHANISMS, PASSWORDS, Authority, Way, add_listeners
from waiting import wait_until

CLIENTS = ["java", "confluent-kafka", "kafka-python", "franz-go", "sarama", "kafkajs"]
WAYS = [
    Way(True),
    Way(True, shows_certificate=True),
    Way(False, "SCRAM-SHA-256"),
    *(Way(True, it) for it in MECHANISMS),
]
RECORDS = [Record(b"%d" % size, os.urandom(size)) for size in (1, 5000, 16_384, 700_000, 3)]
LOGIN_LIFE_S = 2


@dataclass
class Secured:
    node: Broker
    addresses: dict[str, str]

    def address(self, way):
        return self.addresses["MUTUAL" if way.shows_certificate else way.protocol]

    def port(self, listener):
        return int(self.addresses[listener].split(":")[1])

    def admin(self, line):
        return Ours().output(self.node.address, line)


@pytest.fixture(scope="module")
def secured(subject_kind, authority):
    node = subject_kind(
        properties=authority.node_settings()
        | {
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.brief.connections.max.reauth.ms": str(LOGIN_LIFE_S * 1000),
            "ssl.principal.mapping.rules": "RULE:^CN=([a-z]+),O=tests$/$1/,DEFAULT",
            "authorizer.class.name": AUTHORIZER,
            "super.users": "User:ANONYMOUS",
            "group.initial.rebalance.delay.ms": "0",
        }
    )
    protocols = {it: it for it in ("SSL", "SASL_PLAINTEXT", "SASL_SSL")}
    addresses = add_listeners(node, protocols | {"MUTUAL": "SSL", "BRIEF": "SASL_SSL"})
    with node:
        it = Secured(node, addresses)
        for mechanism in MECHANISMS[1:]:
            credential = f"{mechanism}=[password={PASSWORDS['alice']}]"
            it.admin(f"configs --alter --user alice --add-config {credential}")
        it.admin(
            "acls --add --allow-principal User:alice --topic own --group reader --group unused "
            "--resource-pattern-type prefixed"
        )
        yield it
        assert "hush" not in node.stderr_path.read_text()


def use(monkeypatch, authority, way):
    for name, value in way.environment(authority).items():
        monkeypatch.setenv(name, value)


def new_topic(secured):
    return create_topic(secured.node, f"own-{time.monotonic_ns()}")


def run(*words, stdin=""):
    command = [str(ringroad_binary()), *map(str, words)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=TIMEOUT_S)


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_writes_and_reads(secured, authority, driver, monkeypatch, client, way):
    use(monkeypatch, authority, way)
    topic = new_topic(secured)
    driver(client).produce(secured.address(way), topic, "none", RECORDS)
    assert driver(client).consume(secured.address(way), topic, len(RECORDS)) == RECORDS


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_kcat_reads_what_our_producer_wrote(secured, authority, monkeypatch, way):
    use(monkeypatch, authority, way)
    address, topic = secured.address(way), new_topic(secured)
    flags = ["--bootstrap-server", address, "--command-config", way.file(authority)]
    assert run("console-producer", *flags, "--topic", topic, stdin="a\nb\n").returncode == 0
    settings = [f"-X{key}={value}" for key, value in librdkafka_security().items()]
    command = ["kcat", *settings, "-b", address, "-C", "-t", topic, "-c2"]
    assert subprocess.check_output(command, timeout=TIMEOUT_S) == b"a\nb\n"


@pytest.mark.parametrize("client", ["java", "confluent-kafka"])
def test_a_client_logs_in_again_on_its_connection(secured, authority, driver, monkeypatch, client):
    use(monkeypatch, authority, Way(True, "SCRAM-SHA-512"))
    topic, records = new_topic(secured), [Record(None, b"%d" % n) for n in range(50)]
    slowly = (time.sleep(LOGIN_LIFE_S / 20) or it for it in records)
    driver(client).produce(secured.addresses["BRIEF"], topic, "none", slowly)
    assert driver(client).consume(secured.addresses["BRIEF"], topic, 50) == records


def test_bench_logs_in_again_with_requests_in_flight(secured, authority):
    file, address = Way(True, "SCRAM-SHA-256").file(authority), secured.addresses["BRIEF"]
    expired = secured.node.stderr_path.read_text().count("expired")
    load = f"--topic {new_topic(secured)} --rate 2000 --duration {2 * LOGIN_LIFE_S}s --verify"
    done = run("bench", "--bootstrap-server", address, "--command-config", file, *load.split())
    assert done.returncode == 0, done
    assert secured.node.stderr_path.read_text().count("expired") == expired


@pytest.mark.parametrize("way", WAYS[1:], ids=str)
def test_the_principal_is_the_one_that_acls_name(secured, authority, way):
    flags = f"--command-config {way.file(authority)} --create --topic"
    Ours().output(secured.address(way), f"topics {flags} own-{time.monotonic_ns()}")
    refused = Ours().run(secured.address(way), f"topics {flags} foreign")
    assert "TopicAuthorizationException" in refused.stderr


@pytest.mark.parametrize(
    ("listener", "way", "old", "new", "complaint"),
    [
        ("SASL_SSL", WAYS[3], "hush-alice", "hush-wrong", "Invalid username or password"),
        ("SASL_SSL", WAYS[4], "hush-alice", "hush-wrong", "invalid credentials"),
        ("SASL_SSL", WAYS[5], '"alice"', '"nobody"', "invalid credentials"),
        ("SASL_SSL", WAYS[3], "=PLAIN", "=GSSAPI", "ringroad has only PLAIN"),
        ("SSL", WAYS[3], "", "", "takes no SASL login"),
        ("SSL", WAYS[0], "hush-store", "hush-wrong", "ssl.truststore.password"),
        ("SSL", WAYS[0], "ssl.truststore", "#", "TLS failed"),
        ("SSL", Way(False), "", "", "is security.protocol right"),
        ("MUTUAL", WAYS[0], "", "", "TLS failed"),
    ],
)
def test_a_refusal_names_its_cause_and_no_secret(
    secured, authority, tmp_path, listener, way, old, new, complaint
):
    file = tmp_path / "client.properties"
    file.write_text(way.file(authority).read_text().replace(old, new))
    result = Ours().run(secured.addresses[listener], f"topics --list --command-config {file}")
    assert result.status == 1
    assert complaint in result.stderr
    assert "hush" not in result.stderr


def test_nothing_is_served_before_the_login_and_only_small_frames_are_read(secured):
    address = (HOST, secured.port("SASL_PLAINTEXT"))
    with socket.create_connection(address, TIMEOUT_S) as connection:
        assert exchange(connection, 18, 0, b"").take("h") == 0
        with pytest.raises(ConnectionError):
            exchange(connection, 3, 1, b"\xff" * 4)
    with socket.create_connection(address, TIMEOUT_S) as connection:
        connection.sendall((524_289).to_bytes(4))
        assert connection.recv(1) == b""


def test_no_setting_shows_a_secret(secured):
    listed = secured.admin("cluster list-endpoints").splitlines()[1].split()[0]
    shown = secured.admin(f"configs --describe --all --broker {listed}")
    assert "ssl.keystore.password=null sensitive=true" in shown
    assert "hush" not in shown


def test_a_replaced_key_store_is_taken_up_and_a_broken_one_is_not(subject_kind, tmp_path):
    if subject_kind is Kafka:
        pytest.skip("Kafka watches no files")
    authority = Authority(tmp_path)
    node = subject_kind(properties=authority.node_settings())
    port = int(add_listeners(node, {"SSL": "SSL"})["SSL"].split(":")[1])
    context = ssl.create_default_context(cafile=authority.ca)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def connect():
        return context.wrap_socket(socket.create_connection((HOST, port)), server_hostname=HOST)

    def certificate():
        with connect() as connection:
            return connection.getpeercert()

    with node, connect() as early:
        authority.issue("node")
        wait_until(lambda: certificate() != early.getpeercert(), "the new certificate is shown")
        second = certificate()
        (tmp_path / "node.p12").write_bytes(b"broken")
        wait_until(lambda: "ssl.keystore" in node.log_tail(), "the fault is logged")
        assert certificate() == second

        number = Ours().output(node.address, "cluster list-endpoints").splitlines()[1].split()[0]
        alter = f"configs --alter --broker {number} --add-config "
        alter += f"listener.name.ssl.ssl.keystore.location={tmp_path}"
        assert Ours().run(node.address, f"{alter}/missing.p12").status == 1
        Ours().output(node.address, f"{alter}/alice.p12")
        assert "alice" in str(certificate()["subject"])
        assert exchange(early, 18, 0, b"").take("h") == 0


def test_the_mirror_copies_acls_and_quotas_and_names_the_users(secured, authority, subject_kind):
    secured.admin("configs --alter --user carol --add-config producer_byte_rate=1000")
    topic = new_topic(secured)
    with subject_kind(
        properties={"authorizer.class.name": AUTHORIZER, "super.users": "User:ANONYMOUS"}
    ) as target:
        source = ["--source", secured.addresses["SSL"], "--source-config", WAYS[0].file(authority)]
        rest = ["--topics", topic, "--acls", "--quotas", "--until-caught-up"]
        done = run("mirror", *source, "--target", target.address, *rest)
        assert done.returncode == 0, done
        assert 'make the user "alice" again at the target, for SCRAM-SHA-512' in done.stderr
        for line in ("acls --list", "configs --describe --user carol"):
            assert Ours().output(target.address, line) == secured.admin(line) != ""
