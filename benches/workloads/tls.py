"""Producers and consumers over TLS."""

import copy
import tempfile
from contextlib import ExitStack
from pathlib import Path

import loads
import topics
from loads import BATCH_16K
from rig import Figures, Rig

from secured import Authority, Way, add_listeners

from .fetch import LOG_BYTES
from .produce import PARTITIONS

# Both get the suite that the load would choose for itself.
SUITE = {"ssl.cipher.suites": "TLS_AES_256_GCM_SHA384"}


def in_and_out(rig: Rig) -> None:
    with ExitStack() as stack:
        authority = Authority(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        nodes, secured = {}, {}
        for system in rig.brokers:
            node = rig.make(system, authority.node_settings() | SUITE)
            address = add_listeners(node, {"SSL": "SSL"})["SSL"]
            nodes[system] = stack.enter_context(node)
            secured[system] = copy.copy(node)
            secured[system].address = address
        client = f"--command-config {Way(has_tls=True).file(authority)}"

        def write(system: str) -> Figures:
            with topics.temporary([nodes[system]], PARTITIONS) as topic:
                flags = f"{client} {BATCH_16K} --topic {topic}"
                return loads.flat_out(rig, [secured[system]], flags, "GB")

        kafka = [node for system, node in nodes.items() if system == "kafka"]
        rig.compare({"tls-in": write}, rig.brokers, kafka_nodes=kafka)
        with topics.temporary(list(nodes.values()), PARTITIONS) as log:
            for node in nodes.values():
                loads.fill(rig, node, log, rig.sized(LOG_BYTES))
            flags = f"{client} --mode consume --connections 4 --fetch-size 1MiB --topic {log}"
            cases = {"tls-out": lambda it: loads.flat_out(rig, [secured[it]], flags, "GB")}
            rig.compare(cases, rig.brokers, kafka_nodes=kafka)
