"""Starting empty, restarting with 10,000 partitions, and doing nothing with them."""

import time
from collections.abc import Mapping
from contextlib import ExitStack

import gauges
import loads
import systems
import topics
from loads import MIB, SMALL
from rig import Figures, Rig, Workload

from brokers import Broker
from clusters import exchange

from .growth import COUNTS, crowded, write_to_each

API_VERSIONS = 18
IDLE_S = 1.0
SETTLING_S = 1.0


def start(rig: Rig) -> None:
    one_record = f"{SMALL} --connections 1 --partitions 1 --max-bytes 1 --keep-topic"
    for system in rig.turns(rig.systems, rig.slow_rounds):
        with rig.make(system) as node:
            flow = loads.bench(rig, node, one_record)["produce"]
            acknowledged = flow["started_unix_us"] / 1e6 + flow["seconds"]
            figures = {"first_ack_s": acknowledged - systems.started_unix_s(node)}
            time.sleep(SETTLING_S)
            figures["idle_mib"] = gauges.resident_bytes(node.pid) / MIB
        rig.note("start", system, figures)


def start_again(rig: Rig, node: Broker) -> Figures:
    """With the default interval of retention. It leaves an unflushed record in each partition."""
    for key in systems.EAGER_RETENTION:
        node.properties.pop(key, None)
    node.start()
    ready = time.time()
    served, started = write_to_each(rig, node), systems.started_unix_s(node)
    return {"restart_s": served - started, "ready_s": ready - started}


def restart(rig: Rig) -> None:
    for system in rig.turns(rig.brokers, rig.slow_rounds):
        node = crowded(rig, system)
        began = time.monotonic()
        node.stop()
        stopping = {"stop_s": time.monotonic() - began}
        rig.note("restart-clean", system, start_again(rig, node) | stopping)
        node.kill()
        rig.note("restart-killed", system, start_again(rig, node))


def note_idleness(rig: Rig, case: str, nodes: Mapping[str, Broker]) -> None:
    """All systems at once, since they hardly run."""
    time.sleep(SETTLING_S)
    for _ in range(rig.slow_rounds):
        with ExitStack() as stack:
            watches = [stack.enter_context(loads.watching([it], IDLE_S)) for it in nodes.values()]
            began = time.time()
            time.sleep(IDLE_S)
            ended = time.time()
        for system, watch in zip(nodes, watches, strict=True):
            usage = watch.between(began, ended)
            figures = {"idle_cpu_ms_per_s": usage.cpu_s * 1000 / usage.seconds}
            held = {"resident_mib": usage.resident_bytes / MIB, "open_files": usage.open_files}
            rig.note(case, system, figures | held)


def idle(rig: Rig) -> None:
    nodes = {system: crowded(rig, system) for system in rig.brokers}
    for node in nodes.values():
        if systems.EAGER_RETENTION.keys() & node.properties.keys():
            node.stop()
            start_again(rig, node)
    note_idleness(rig, "idle-partitions", nodes)
    rig.close()

    with ExitStack() as stack:
        nodes = {system: stack.enter_context(rig.make(system)) for system in rig.brokers}
        note_idleness(rig, "idle-empty", nodes)
        for system, node in nodes.items():
            with ExitStack() as connections:
                for _ in range(rig.sized(COUNTS[-1])):
                    exchange(connections.enter_context(topics.connect(node)), API_VERSIONS, 0, b"")
                note_idleness(rig, "idle-connections", {system: node})


WORKLOADS: dict[str, Workload] = {"restart": restart, "idle": idle, "start": start}
