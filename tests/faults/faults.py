"""The faults. Each is a context: it strikes on entry, and is healed on exit."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from random import Random

from machines import CLIENTS, Machine
from scene import Scene

# The victim, and all the others in a random order.
Fault = Callable[[Scene, Random, Machine, list[Machine]], AbstractContextManager[None]]


@contextmanager
def kill(scene: Scene, random: Random, victim: Machine, others: list[Machine]) -> Iterator[None]:
    victim.stop()
    yield


@contextmanager
def kill_all(scene: Scene, _: Random, victim: Machine, others: list[Machine]) -> Iterator[None]:
    for machine in scene.machines:
        machine.send(signal.SIGSTOP)
    for machine in scene.machines:
        machine.stop()
    yield


@contextmanager
def stop(scene: Scene, random: Random, victim: Machine, others: list[Machine]) -> Iterator[None]:
    victim.stop(signal.SIGTERM)
    yield


@contextmanager
def freeze(scene: Scene, random: Random, victim: Machine, others: list[Machine]) -> Iterator[None]:
    victim.send(signal.SIGSTOP)
    yield
    victim.send(signal.SIGCONT)


@contextmanager
def deafness(scene: Scene, *deaf: tuple[list[Machine], list[Machine]]) -> Iterator[None]:
    for hearers, senders in deaf:
        for hearer in hearers:
            hearer.drop_from(it.number for it in senders)
    yield
    for machine in scene.machines:
        machine.hear_all()


@contextmanager
def split(scene: Scene, random: Random, victim: Machine, others: list[Machine]) -> Iterator[None]:
    """Clients reach both sides."""
    companions = random.randrange(2)
    near, far = [victim, *others[:companions]], others[companions:]
    with deafness(scene, (near, far), (far, near)):
        yield


@contextmanager
def partial_split(scene: Scene, _: Random, victim: Machine, rest: list[Machine]) -> Iterator[None]:
    with deafness(scene, ([victim], rest[:1]), (rest[:1], [victim])):
        yield


@contextmanager
def one_way(scene: Scene, random: Random, victim: Machine, others: list[Machine]) -> Iterator[None]:
    with deafness(scene, random.choice([([victim], others), (others, [victim])])):
        yield


@contextmanager
def packet_loss(_: Scene, random: Random, victim: Machine, rest: list[Machine]) -> Iterator[None]:
    victim.drop_from([CLIENTS, *(it.number for it in rest)], random.randint(5, 50))
    yield
    victim.hear_all()


@contextmanager
def full_disk(scene: Scene, _: Random, victim: Machine, others: list[Machine]) -> Iterator[None]:
    # The disk may be broken already.
    with suppress(OSError):
        victim.fill_disk()
    yield
    victim.free_disk()


@contextmanager
def io_errors(scene: Scene, _: Random, victim: Machine, others: list[Machine]) -> Iterator[None]:
    victim.break_disk()
    yield
    victim.remount()


@contextmanager
def power_loss(scene: Scene, _: Random, victim: Machine, others: list[Machine]) -> Iterator[None]:
    victim.lose_power()
    yield


@contextmanager
def blackout(scene: Scene, _: Random, victim: Machine, others: list[Machine]) -> Iterator[None]:
    for machine in scene.machines:
        machine.send(signal.SIGSTOP)
    for machine in scene.machines:
        machine.lose_power()
    yield


@contextmanager
def wipe(scene: Scene, random: Random, victim: Machine, others: list[Machine]) -> Iterator[None]:
    victim.wipe()
    yield


@contextmanager
def flip_bit(scene: Scene, random: Random, victim: Machine, _: list[Machine]) -> Iterator[None]:
    """Half of them hit a segment's last 200 bytes, where a flip looks most like a torn write."""
    victim.send(signal.SIGSTOP)
    if segments := [it for it in victim.segments() if it.stat().st_size]:
        with random.choice(segments).open("r+b", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            at = random.randrange(random.choice([0, max(size - 200, 0)]), size)
            byte = os.pread(file.fileno(), 1, at)[0] ^ (1 << random.randrange(8))
            os.pwrite(file.fileno(), bytes([byte]), at)
    victim.send(signal.SIGCONT)
    yield


HARMLESS: list[Fault] = [
    *(kill, kill_all, stop, freeze, full_disk),
    *(split, partial_split, one_way, packet_loss),
]
# The promise allows one of these at a time.
DESTRUCTIVE: list[Fault] = [io_errors, power_loss, wipe, flip_bit]
