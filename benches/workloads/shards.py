"""What more cores cost, and what passes between them for each request."""

import os
import re
import socket
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import gauges
import loads
import systems
import topics
from loads import BATCH_16K, SMALL
from rig import Figures, Rig

from brokers import HOST, Broker, BrokerError, free_ports

from .produce import PARTITIONS

COUNTS = (2, 16, 64)
# Odd, so that each connection's share of the partitions lies on every core.
CONNECTIONS = 15
LOADS = {"small-32": (f"{SMALL} --connections 32", "request"), "batch-16k": (BATCH_16K, "GB")}
DEALS_MAX = 8


class Meter:
    """Reads the metrics of a node that has `settings`."""

    def __init__(self) -> None:
        self._address = f"{HOST}:{free_ports(1)[0]}"
        self.settings = {"ringroad.http.listen": self._address}

    def _totals(self) -> list[float]:
        with urllib.request.urlopen(f"http://{self._address}/metrics") as reply:
            page = reply.read().decode()
        rows = (rf"^ringroad_core_{it}_total{{.*}} (\S+)$" for it in ("messages", "requests"))
        return [sum(map(float, re.findall(row, page, re.MULTILINE))) for row in rows]

    def around(self, load: Callable[[], Figures]) -> Figures:
        before, figures = self._totals(), load()
        messages, requests = (now - then for now, then in zip(self._totals(), before, strict=True))
        return figures | {"messages_per_request": messages / requests}


def between_cores(rig: Rig, shards: int, system: str) -> Figures:
    meter = Meter()
    with (
        rig.make(system, meter.settings | {"ringroad.cores": str(shards)}) as node,
        topics.temporary([node], CONNECTIONS * COUNTS[-1]) as topic,
    ):
        flags = f"{SMALL} --connections {CONNECTIONS} --topic {topic}"
        figures = meter.around(partial(loads.flat_out, rig, [node], flags, "request", 2))
    return {"messages_per_request": figures["messages_per_request"]}


def shards(rig: Rig) -> None:
    cases = {f"shards-{count}": partial(between_cores, rig, count) for count in COUNTS}
    rig.compare(cases, [it for it in rig.brokers if it == "ringroad"], rig.slow_rounds)


def measure(rig: Rig, node: Broker, name: str) -> Figures:
    flags, unit = LOADS[name]
    with topics.temporary([node], PARTITIONS) as topic:
        return loads.flat_out(rig, [node], f"{flags} --topic {topic}", unit)


def dealt(node: Broker, meter: Meter, load: Callable[[], Figures], *, is_local: bool) -> Figures:
    """Connections and partitions both go to the two cores in turn, so either every connection is
    on its partition's core or none is. A spare connection turns one into the other."""
    for deal in range(DEALS_MAX):
        figures = meter.around(load)
        if (figures["messages_per_request"] < 1) == is_local:
            return figures
        if deal % 2 == 0:
            socket.create_connection((HOST, node.port)).close()
    raise BrokerError(f"the connections were not dealt as wanted in {DEALS_MAX} tries")


def cores(rig: Rig) -> None:
    """With two, the broker also has the load's core, and the load may use either."""
    both = [rig.load_core, rig.broker_core]
    meters = {system: Meter() for system in rig.brokers if system != "kafka"}
    with ExitStack() as stack:
        wide = {
            system: stack.enter_context(systems.make(system, rig.options, both, meter.settings))
            for system, meter in meters.items()
        }

        def on_one(name: str, system: str) -> Figures:
            return measure(rig, rig.node(system), name)

        def on_two(name: str, system: str, *, is_local: bool) -> Figures:
            with gauges.pinned(os.getpid(), both):
                if system in wide:
                    load = partial(measure, rig, wide[system], name)
                    return dealt(wide[system], meters[system], load, is_local=is_local)
                # Kafka's threads can be given another core as it runs, so it stays warm.
                with gauges.pinned(rig.node(system).pid, both):
                    return {} if is_local else on_one(name, system)

        cases = {}
        for name in LOADS:
            cases[f"cores-1-{name}"] = partial(on_one, name)
            cases[f"cores-2-{name}"] = partial(on_two, name, is_local=False)
            cases[f"cores-2-local-{name}"] = partial(on_two, name, is_local=True)
        rig.compare(cases, rig.brokers)
