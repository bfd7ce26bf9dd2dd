"""Three nodes under acks=all load lose, double and reorder nothing, whatever is done to them."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from brokers import Kafka
from clients.sample import Record
from clients.topics import partition_folder, stored_count
from clusters import Cluster
from secured import AUTHORIZER, PASSWORDS, Way, add_listeners, sasl_settings
from waiting import wait_until

CLIENTS = ["java", "confluent-kafka"]
RECORDS_PER_BURST = 20
BURST_INTERVAL_S = 0.005
PROGRESS_BYTES = 30_000


def stored(node, topic):
    segments = sorted(partition_folder(node, topic).glob("*.log"))
    return b"".join(segment.read_bytes() for segment in segments)


def leader_of(cluster, topic):
    wait_until(lambda: cluster.partitions(topic)[0].leader > 0, f"{topic} has a leader")
    return cluster.partitions(topic)[0].leader


def wait_for_progress(node):
    """Until every client's writes are reaching this node again."""
    before = {topic: len(stored(node, topic)) for topic in CLIENTS}
    wait_until(
        lambda: all(len(stored(node, it)) > size + PROGRESS_BYTES for it, size in before.items()),
        "the producers make progress",
    )


def kill_and_replace(cluster, victim):
    cluster.nodes[victim].kill()
    wait_for_progress(cluster.nodes[victim % 3 + 1])
    cluster.nodes[victim].start()


def kill_the_leader(cluster):
    kill_and_replace(cluster, leader_of(cluster, CLIENTS[0]))


def kill_the_active_controller(cluster):
    kill_and_replace(cluster, cluster.active_controller())


def kill_all_at_once(cluster):
    for node in cluster.nodes.values():
        os.kill(node.pid, signal.SIGKILL)
    cluster.kill()
    cluster.start()


def freeze_the_leader(cluster):
    """It wakes believing that it leads, with the producers' requests still in its sockets."""
    victim = leader_of(cluster, CLIENTS[0])
    os.kill(cluster.nodes[victim].pid, signal.SIGSTOP)
    try:
        wait_until(
            lambda: cluster.partitions(CLIENTS[0], victim % 3 + 1)[0].leader not in (-1, victim),
            "another node leads",
        )
    finally:
        os.kill(cluster.nodes[victim].pid, signal.SIGCONT)


def restart_one_by_one(cluster):
    for node in cluster.nodes.values():
        node.stop()
        node.start()
        for topic in CLIENTS:
            cluster.wait_until_in_sync(topic)


FAULTS = [
    kill_the_leader,
    kill_the_active_controller,
    kill_all_at_once,
    freeze_the_leader,
    restart_one_by_one,
]


def secure(cluster, authority):
    """Only the test's own questions use the PLAINTEXT listener. Returns the clients' address."""
    addresses = []
    for node in cluster.nodes.values():
        added = add_listeners(node, {"SECURE": "SASL_SSL"})
        addresses.append(added["SECURE"])
        protocols = "PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:SASL_SSL"
        users = [f"SCRAM-SHA-256=[name={name},password={it}]" for name, it in PASSWORDS.items()]
        node.properties |= (
            authority.node_settings()
            | sasl_settings("CONTROLLER")
            | {
                "listener.security.protocol.map": protocols,
                "listener.name.controller.ssl.client.auth": "required",
                "inter.broker.listener.name": "SECURE",
                "sasl.mechanism.inter.broker.protocol": "SCRAM-SHA-256",
                "sasl.mechanism.controller.protocol": "SCRAM-SHA-512",
                "ringroad.scram.first.users": ";".join(users),
                "connections.max.reauth.ms": "2000",
                "authorizer.class.name": AUTHORIZER,
                "super.users": "User:node;User:alice;User:ANONYMOUS",
            }
        )
    return ",".join(addresses)


@pytest.mark.parametrize("is_secured", [False, True], ids=["plain", "secured"])
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_producers_outlive_a_fault(subject_kind, driver, authority, monkeypatch, fault, is_secured):
    cluster = Cluster(subject_kind)
    if is_secured:
        if subject_kind is Kafka:
            pytest.skip("Kafka's controllers take no SCRAM")
        cluster.address = secure(cluster, authority)
        for name, value in Way(True, "SCRAM-SHA-256").environment(authority).items():
            monkeypatch.setenv(name, value)
    drivers = {client: driver(client) for client in CLIENTS}
    sent = {client: [] for client in CLIENTS}
    done = threading.Event()

    def records(client):
        while not done.is_set():
            for _ in range(RECORDS_PER_BURST):
                sent[client].append(Record(None, b"%d " % len(sent[client]) * 10))
                yield sent[client][-1]
            time.sleep(BURST_INTERVAL_S)

    with cluster, ThreadPoolExecutor() as pool:
        # Each client has a topic of its own name. The active controller leads neither at first,
        # except where it is the one to be killed.
        controller = cluster.active_controller()
        first = controller if fault is kill_the_active_controller else controller % 3 + 1
        for topic in CLIENTS:
            cluster.create_topic(topic, [[first, *(cluster.nodes.keys() - {first})]])
        producing = [
            pool.submit(drivers[client].produce, cluster.address, client, "none", records(client))
            for client in CLIENTS
        ]
        try:
            for _ in range(2):
                wait_for_progress(cluster.nodes[1])
                fault(cluster)
                for topic in CLIENTS:
                    cluster.wait_until_in_sync(topic)
            wait_for_progress(cluster.nodes[1])
        finally:
            done.set()
        for client, produced in zip(CLIENTS, producing, strict=True):
            produced.result()
            assert (
                drivers[client].consume(cluster.address, client, len(sent[client])) == sent[client]
            )

        def are_identical(topic):
            return len({stored(node, topic) for node in cluster.nodes.values()}) == 1

        wait_until(lambda: all(map(are_identical, CLIENTS)), "the replicas are identical")
        for client in CLIENTS:
            assert stored_count(cluster.nodes[1], client) == len(sent[client])
