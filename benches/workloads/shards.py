"""What passes between cores for each request, with more shards than this machine has cores."""

import re
import urllib.request
from functools import partial

import loads
import topics
from loads import SMALL
from rig import Figures, Rig

from brokers import HOST, free_ports

COUNTS = (2, 16, 64)
CONNECTIONS, PARTITIONS = 128, 251


def total(page: str, metric: str) -> float:
    return sum(map(float, re.findall(rf"^{metric}{{.*}} (\S+)$", page, re.MULTILINE)))


def between_cores(rig: Rig, shards: int, system: str) -> Figures:
    address = f"{HOST}:{free_ports(1)[0]}"

    def counts() -> list[float]:
        with urllib.request.urlopen(f"http://{address}/metrics") as reply:
            page = reply.read().decode()
        return [total(page, f"ringroad_core_{it}_total") for it in ("messages", "requests")]

    settings = {"ringroad.cores": str(shards), "ringroad.http.listen": address}
    with rig.make(system, settings) as node, topics.temporary([node], PARTITIONS) as topic:
        before, flags = counts(), f"{SMALL} --connections {CONNECTIONS} --topic {topic}"
        loads.bench(rig, node, f"{flags} {loads.window(2 * rig.seconds)}")
        messages, requests = (now - then for now, then in zip(counts(), before, strict=True))
    return {"messages_per_request": messages / requests}


def shards(rig: Rig) -> None:
    cases = {f"shards-{count}": partial(between_cores, rig, count) for count in COUNTS}
    rig.compare(cases, [it for it in rig.brokers if it == "ringroad"], rig.slow_rounds)
