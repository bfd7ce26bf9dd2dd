#!/usr/bin/env python3
"""Sets the ceilings that `ringroad plan` predicts beside what `ringroad bench` reaches.

Each round probes the machine anew, and then runs workloads that the probe does not. The network
workloads need root, for their network namespaces. docs/sizing.md describes the method.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import gauges
from compare import run_script
from probe_fio import output_of, spread
from systems import ROOT, SHARED_PROPERTIES

# systems.py has put tests/interop on the path.
from brokers import Ringroad, free_ports  # isort: skip

LINK = "tbf rate 400mbit burst 128kb latency 10ms"
PROBE_PORT = 9000


@dataclass(frozen=True)
class Workload:
    part: str
    record_bytes: int
    batch_bytes: int
    partitions: int
    replicas: int = 1
    groups: int = 0

    def for_plan(self) -> str:
        flags = f"--message-size {self.record_bytes}B --batch-size {self.batch_bytes}B"
        flags += f" --partitions {self.partitions} --replication-factor {self.replicas}"
        flags += f" --consumer-groups {self.groups} --brokers {self.replicas} --cores 1"
        return flags + f" --headroom 0 --tolerate-failures 0 --sync={self.part == 'sync'}"

    def for_bench(self) -> str:
        flags = f"--record-size {self.record_bytes} --batch-size {self.batch_bytes}"
        flags += f" --partitions {self.partitions} --replication-factor {self.replicas}"
        flags += f" --connections {self.partitions}"
        if self.groups:
            flags += f" --mode end-to-end --groups {self.groups}"
        if self.part == "sync":
            flags += " --topic-config flush.messages=1 --in-flight 1"
        return flags


WORKLOADS = {
    "cpu-48k": Workload("cpu", 500, 48_000, 12),
    "cpu-2k": Workload("cpu", 200, 2_000, 12),
    "cpu-replicated": Workload("cpu", 2_000, 64_000, 12, replicas=3),
    "sync-1": Workload("sync", 500, 10_000, 1),
    "sync-6": Workload("sync", 500, 24_000, 6),
    "network-groups": Workload("network", 2_000, 100_000, 6, groups=3),
    "network-replicated": Workload("network", 2_000, 100_000, 12, replicas=3),
}


@dataclass(frozen=True)
class Host:
    address: str
    prefix: Sequence[str] = ()


ANY_CORE = Host("127.0.0.1")


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


@contextmanager
def slow_network(count: int) -> Iterator[list[Host]]:
    """The load's host, and `count` hosts that each have a slow link to it and to each other."""
    names = [f"ringroad-{os.getpid()}-{number}" for number in range(count + 1)]
    hub = names[0]
    with ExitStack() as stack:
        for name in names:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
            ip(f"-n {name} link set lo up")
            ip(f"netns exec {name} sysctl -q net.ipv4.tcp_congestion_control=reno")
        ip(f"-n {hub} link add name link0 up type bridge")
        for number, name in enumerate(names):
            if name != hub:
                ip(f"-n {hub} link add name port{number} type veth peer name link0 netns {name}")
                ip(f"-n {hub} link set port{number} master link0 up")
                ip(f"-n {name} link set link0 up")
                ip(f"netns exec {hub} tc qdisc add dev port{number} root {LINK}")
                ip(f"netns exec {name} tc qdisc add dev link0 root {LINK}")
            ip(f"-n {name} address add 192.0.2.{number + 1}/24 dev link0")
        yield [Host(f"192.0.2.{n}", ["ip", "netns", "exec", it]) for n, it in enumerate(names, 1)]


class Trial:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.profile = folder / "profile.json"
        self.cpu_profile = folder / "cpu.json"

    def ringroad(self, host: Host, words: str, *more: str | Path) -> list[str]:
        return [*host.prefix, str(self.options.ringroad), *words.split(), *map(str, more)]

    def probe(self, part: str, load: Host, far: Host) -> None:
        words = f"plan probe --duration {self.options.millis}ms"
        if part != "network":
            command = self.ringroad(ANY_CORE, words, "--dir", self.folder)
            # Syncs take only a request's round trip from it, so one is enough for them.
            if part == "cpu" or not self.cpu_profile.exists():
                output_of([*command, "--only", "cpu", "--output", str(self.cpu_profile)])
            if part == "sync":
                output_of([*command, "--only", "sync", "--output", str(self.profile)])
            return
        peer = f"{far.address}:{PROBE_PORT}"
        listen = self.ringroad(far, f"plan probe --listen {peer}")
        with subprocess.Popen(listen, stdout=subprocess.PIPE) as listener:
            try:
                assert listener.stdout
                listener.stdout.readline()
                output_of(self.ringroad(load, f"{words} --peer {peer} --output", self.profile))
            finally:
                listener.kill()

    def predict(self, workload: Workload) -> tuple[float, str]:
        own = {"cpu": [self.cpu_profile], "sync": [self.cpu_profile, self.profile]}
        profiles = (f"--profile={path}" for path in own.get(workload.part, [self.profile]))
        command = self.ringroad(ANY_CORE, f"plan --json {workload.for_plan()}", *profiles)
        plan = json.loads(output_of(command))
        # The plan gives each node a core, and here they share one.
        sharing = workload.replicas if plan["bottleneck"] == "cpu" else 1
        return plan["max_produce_bytes_per_second"] / sharing, plan["bottleneck"]

    def reach(self, workload: Workload, load: Host, hosts: Sequence[Host]) -> tuple[float, float]:
        """Bytes a second, and the share of a core that the brokers took."""
        os.sync()
        with ExitStack() as stack:
            nodes = self.start(stack, hosts[: workload.replicas])
            address, clocks = nodes[0].address, [gauges.CpuLog(node.pid) for node in nodes]
            for clock in clocks:
                stack.enter_context(clock)
            # A slow link needs longer for what is in flight at the ends not to matter.
            millis = self.options.millis * (4 if workload.part == "network" else 2)
            words = f"bench --json --bootstrap-server {address} {workload.for_bench()} --keep-topic"
            words += f" --warm-up {millis // 8}ms --duration {millis}ms"
            words += f" --max-bytes {(1 << 30) // workload.replicas}"
            report = json.loads(output_of(self.ringroad(load, words)))
        # Producers that outrun their consumers have not been carried.
        flow = report["consume"] or report["produce"]
        began, seconds = flow["started_unix_us"] / 1e6, flow["seconds"]
        busy = sum(clock.between(began, began + seconds)[0] for clock in clocks) / seconds
        return flow["bytes_per_second"] / max(workload.groups, 1), busy

    def start(self, stack: ExitStack, hosts: Sequence[Host]) -> list[Ringroad]:
        nodes = []
        controller = f"{hosts[0].address}:{free_ports(1)[0]}"
        for number, host in enumerate(hosts, 1):
            binary, prefix = self.options.ringroad, host.prefix
            node = Ringroad(binary=binary, prefix=prefix, scratch_parent=self.folder)
            stack.callback(node.close)
            node.address = f"{host.address}:{node.port}"
            listeners = [f"PLAINTEXT://{node.address}", f"CONTROLLER://{controller}"]
            node.properties = {
                "node.id": str(number),
                "process.roles": "broker,controller" if number == 1 else "broker",
                "listeners": ",".join(listeners) if number == 1 else listeners[0],
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": f"1@{controller}",
                "offsets.topic.replication.factor": "1",
                "group.initial.rebalance.delay.ms": "100",
                "ringroad.cores": "1",
            }
            if len(hosts) > 1 and host.address != ANY_CORE.address:
                # One connection to each follower has to fill a link whose queue delays it.
                node.properties |= SHARED_PROPERTIES
            nodes.append(node)
        with ThreadPoolExecutor(len(nodes)) as pool:
            list(pool.map(Ringroad.start, nodes))
        return nodes

    def run(self, part: str, load: Host, hosts: Sequence[Host]) -> None:
        names = [name for name in self.options.workloads if WORKLOADS[name].part == part]
        predicted: dict[str, list[tuple[float, str]]] = {name: [] for name in names}
        reached: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
        for _ in range(self.options.rounds):
            os.sync()
            self.probe(part, load, hosts[0])
            for path in self.folder.glob("*.json"):
                print(json.dumps(json.loads(path.read_text())), file=sys.stderr)
            for name in names:
                predicted[name].append(self.predict(WORKLOADS[name]))
                reached[name].append(self.reach(WORKLOADS[name], load, hosts))
                print(name, predicted[name][-1], reached[name][-1], file=sys.stderr)
        for name in names:
            ceilings = [ceiling for ceiling, _ in predicted[name]]
            bottleneck = statistics.mode(bottleneck for _, bottleneck in predicted[name])
            speeds = [speed for speed, _ in reached[name]]
            busy = statistics.median(busy for _, busy in reached[name])
            ratio = statistics.median(ceilings) / statistics.median(speeds)
            cells = (f"`{name}`", bottleneck, spread(ceilings), spread(speeds))
            print(f"| {' | '.join(cells)} | {ratio:.2f} | {busy:.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--ringroad", type=Path, default=ROOT / "target/release/ringroad", help="a built binary")
    add("--scratch", type=Path, default=ROOT / "target", help="where data goes (default: target)")
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="default: all")
    add("--rounds", type=int, default=5, help="probes, and runs of each workload (default: 5)")
    add("--millis", type=int, default=500, help="each of a probe's measurements (default: 500)")
    add("--warm-gib", type=int, default=4, help="memory to keep warm; 0 for none (default: 4)")
    options = parser.parse_args()
    options.ringroad = options.ringroad.resolve()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        parser.error("two cores are needed: one for the brokers and one for the load")
    load, broker = (Host("127.0.0.1", ["taskset", "-c", str(cores[at])]) for at in (0, -1))

    print("| Workload | Bottleneck | Predicted, MB/s | Reached, MB/s | Ratio | Brokers' CPU |")
    print("|---|---|---|---|---|---|")
    scratch = tempfile.TemporaryDirectory(dir=options.scratch.resolve())
    with scratch as folder, gauges.warm_memory(options.warm_gib << 30):
        trial = Trial(options, Path(folder))
        for part in dict.fromkeys(WORKLOADS[name].part for name in options.workloads):
            if part == "network":
                with slow_network(3) as (hub, *hosts):
                    trial.run(part, hub, hosts)
            else:
                trial.run(part, load, [broker] * 3)


if __name__ == "__main__":
    run_script(main)
