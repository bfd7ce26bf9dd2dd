"""Runs clusters through random faults, and checks what their clients saw. `run` starts it."""

import argparse
import dataclasses
import itertools
import json
import logging
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random

import faults
import machines
from history import History, violations
from scene import NODES, Scene, Stalled
from workers import PLACES, Workers

# Of each kind of problem.
SHOWN_MAX = 3
# Words in the nodes' logs, which show what else went on among the faults.
COUNTED = {" is compacted ": "compactions", " to core ": "core moves", "is repaired": "repairs"}


class Round:
    """One cluster's life. The seed decides the faults and their victims, but not their timing."""

    def __init__(self, seed: int, options: argparse.Namespace, folder: Path) -> None:
        self._seed, self._options, self._folder = seed, options, folder
        self._flushes = seed % 3 == 0
        self._random = Random(seed)
        self.tally: Counter[str] = Counter()

    def _note(self, event: str) -> None:
        now = time.time()
        with (self._folder / "faults.log").open("a") as log:
            print(
                f"{time.strftime('%T', time.gmtime(now))}.{int(now % 1 * 1e3):03} {event}", file=log
            )

    def play(self) -> list[str]:
        """Gives what went wrong."""
        settings = {"ringroad.io": "epoll" if self._seed % 4 == 3 else "io_uring"}
        if self._flushes:
            settings["log.flush.interval.messages"] = "1"
        with closing(Scene(self._folder, self._options.ringroad, settings)) as scene:
            workers, stalls = scene.begin(self._seed), []
            try:
                scene.await_service(workers)
                while self.tally.total() < self._options.faults and not workers.failures:
                    self._step(scene, workers)
                self._settle(scene)
            except (Stalled, RuntimeError) as error:
                stalls.append(f"no service: {error}")
                self._note(stalls[0])
            workers.stop()
            workers.read_all()
            if not stalls:
                self._compare_replicas(scene, workers.history)
        history = workers.history
        self.tally["acknowledged records"] = len(history.acknowledged)
        self.tally["transactions"] = len(history.transactions)
        self.tally["commits"] = workers.progress["commits"]
        for machine in scene.machines:
            log = machine.log.read_text(errors="replace")
            for words, name in COUNTED.items():
                self.tally[name] += log.count(words)
        problems = [*stalls, *workers.failures, *violations(history)]
        if problems:
            record = dataclasses.asdict(dataclasses.replace(history, replicas={}))
            (self._folder / "history.json").write_text(json.dumps(record))
        return problems

    def _step(self, scene: Scene, workers: Workers) -> None:
        random = self._random
        chosen = random.choices(faults.HARMLESS, k=random.randint(1, 2))
        destroys = random.random() < 0.45
        if destroys:
            destructive = random.choice(faults.DESTRUCTIVE + [faults.blackout] * self._flushes)
            chosen.insert(random.randint(0, len(chosen)), destructive)
            self._settle(scene)
        if random.random() < 0.4:
            place, nodes = random.choice(PLACES), random.sample(scene.machines, 3)
            replicas = {it.number: random.choice(["any", *map(str, it.log_dirs)]) for it in nodes}
            self._note(f"moving {place} to {replicas}")
            scene.reassign(place, replicas)
            time.sleep(random.uniform(0, 0.1))
        if faults.flip_bit in chosen:
            # Until damage is found, a consumer may be sent it.
            with workers.not_reading():
                self._strike(scene, chosen)
                scene.wait_until(lambda: scene.out_of_sync() or self._damage(scene))
        else:
            self._strike(scene, chosen)
        scene.await_service(workers)
        self._note("serving")

    def _strike(self, scene: Scene, chosen: list[faults.Fault]) -> None:
        random = self._random
        with ExitStack() as healing:
            for fault in chosen:
                victim, *others = random.sample(scene.machines, len(NODES))
                name = getattr(fault, "__name__", "")
                self._note(f"{name} of {victim.number}, others {[it.number for it in others]}")
                healing.enter_context(fault(scene, Random(random.random()), victim, others))
                self.tally[name] += 1
                time.sleep(random.choice([0.02, 0.3, 1.5]))
        self._note("healed")
        for machine in scene.machines:
            # A node may give up on a disk that is full or broken, but may not crash.
            if (machine.exit_status() or 0) < 0:
                raise Stalled(f"node {machine.number} crashed")
            machine.start()

    def _settle(self, scene: Scene) -> None:
        scene.end_chores()
        scene.wait_until(scene.out_of_sync)

    def _damage(self, scene: Scene) -> list[str]:
        """The tails differ while writes go on, so only what all replicas hold is compared."""
        replicas = scene.replicas()
        for copies in replicas.values():
            whole = {node: it for node, it in copies.items() if not isinstance(it, str)}
            count = min(map(len, whole.values()), default=0)
            copies |= {n: dict(itertools.islice(it.items(), count)) for n, it in whole.items()}
        return list(violations(History(replicas=replicas)))

    def _compare_replicas(self, scene: Scene, history: History) -> None:
        def differences() -> list[str]:
            history.replicas = scene.replicas()
            return list(violations(History(replicas=history.replicas)))

        try:
            scene.wait_until(differences)
        except Stalled as error:
            self._note(str(error))


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/faults/run", description=__doc__)
    parser.add_argument("--ringroad", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--seed", type=int, default=0, help="of the first round (default: 0)")
    parser.add_argument("--rounds", type=int, default=1, help="each with the next seed (1)")
    parser.add_argument("--faults", type=int, default=40, help="the least in a round (40)")
    options = parser.parse_args()
    if os.getpid() != 1:
        parser.error("start it with tests/faults/run, which gives it namespaces of its own")
    machines.make_network()
    tally: Counter[str] = Counter()
    for seed in range(options.seed, options.seed + options.rounds):
        folder = Path(tempfile.mkdtemp(prefix=f"ringroad-faults-{seed}-"))
        log_format = "%(asctime)s %(message)s"
        logging.basicConfig(filename=folder / "clients.log", format=log_format, level=1, force=True)
        played, began = Round(seed, options, folder), time.monotonic()
        problems = played.play()
        tally += played.tally + Counter({"failed rounds": int(bool(problems))})
        verdict = f"{len(problems)} problems; see {folder}" if problems else "nothing wrong"
        print(f"seed {seed}, {time.monotonic() - began:.0f} s: {verdict}", flush=True)
        kinds: Counter[str] = Counter()
        for problem in problems:
            kinds[kind := problem.partition(":")[0]] += 1
            if kinds[kind] <= SHOWN_MAX:
                print(f"  {problem}", flush=True)
        if not problems:
            shutil.rmtree(folder)
    print(json.dumps(dict(sorted(tally.items()))))
    sys.exit(tally["failed rounds"] > 0)


if __name__ == "__main__":
    main()
