"""What the benchmarks read from the kernel about a broker, and the conditions that they set up."""

import bisect
import mmap
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

SAMPLE_INTERVAL_S = 0.01
FILES_TIMEOUT_S = 120.0
HUGE_PAGE_BYTES = 2 << 20


class CpuLog:
    """Samples a process's CPU time, so that any window can be cut out afterwards.

    The source is the process's CPU clock. It counts every thread, those that have exited too,
    and io_uring's workers are threads of the process that they work for.
    """

    def __init__(self, pid: int, interval_s: float = SAMPLE_INTERVAL_S) -> None:
        self._pid, self._interval_s = pid, interval_s
        self.resident_bytes_max = self.open_files_max = 0
        # The id that clock_getcpuclockid(3) returns on Linux.
        self._clock = (~pid << 3) | 2
        self._compilers = [Path(f"/proc/{pid}/task/{it}/schedstat") for it in compiler_threads(pid)]
        self._samples: list[tuple[float, float, float]] = []
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample_until_done)

    def __enter__(self) -> Self:
        self._sample()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def between(self, start_unix_s: float, end_unix_s: float) -> tuple[float, float]:
        """CPU seconds in the window: the whole process's, and its JIT compilers' part of them."""
        (all_before, jit_before), (all_after, jit_after) = map(self._at, (start_unix_s, end_unix_s))
        return all_after - all_before, jit_after - jit_before

    def _at(self, moment: float) -> tuple[float, float]:
        after = bisect.bisect(self._samples, (moment,))
        (time0, all0, jit0), (time1, all1, jit1) = self._samples[after - 1 : after + 1]
        part = (moment - time0) / (time1 - time0)
        return all0 + part * (all1 - all0), jit0 + part * (jit1 - jit0)

    def _sample_until_done(self) -> None:
        while not self._done.wait(self._interval_s):
            self._sample()
        self._sample()

    def _sample(self) -> None:
        jit_ns = sum(int(path.read_bytes().split()[0]) for path in self._compilers)
        self._samples.append((time.time(), time.clock_gettime(self._clock), jit_ns / 1e9))
        self.resident_bytes_max = max(self.resident_bytes_max, resident_bytes(self._pid))
        # Since Linux 6.2, the folder's size is the number of its entries.
        self.open_files_max = max(self.open_files_max, os.stat(f"/proc/{self._pid}/fd").st_size)


def _threads(pid: int) -> list[Path]:
    return list(Path(f"/proc/{pid}/task").iterdir())


def compiler_threads(pid: int) -> list[int]:
    return [int(thread.name) for thread in _threads(pid) if _is_compiler(thread)]


@contextmanager
def pinned(pid: int, cores: Iterable[int]) -> Iterator[None]:
    """Lets all threads of a process run on `cores` for a while."""

    def pin(to: set[int]) -> None:
        for thread in _threads(pid):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), to)

    before = os.sched_getaffinity(pid)
    pin(set(cores))
    try:
        yield
    finally:
        pin(before)


def _is_compiler(thread: Path) -> bool:
    """A JVM on one core has one thread for each of its two compilers, and keeps both."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return "CompilerThre" in (thread / "comm").read_text()
    return False


def _field(path: str, name: str) -> str:
    lines = Path(path).read_text().splitlines()
    return next((line[len(name) :].strip(": \t") for line in lines if line.startswith(name)), "")


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_bytes().split()[1]) * mmap.PAGESIZE


def writeback_threshold_bytes() -> int:
    """The dirty memory at which the kernel starts writing back. It throttles only later."""
    return int(_field("/proc/vmstat", "nr_dirty_background_threshold")) * mmap.PAGESIZE


def processor() -> str:
    return _field("/proc/cpuinfo", "model name")


def _wait_for_files(folder: Path, topic: str, *, are_wanted: bool) -> None:
    deadline = time.monotonic() + FILES_TIMEOUT_S
    while any(name.startswith(topic) for name in os.listdir(folder)) != are_wanted:
        if time.monotonic() > deadline:
            where = "not yet" if are_wanted else "still"
            raise TimeoutError(f"the files of {topic} are {where} in {folder}")
        time.sleep(0.02)


def wait_until_present(folder: Path, topic: str) -> None:
    _wait_for_files(folder, topic, are_wanted=True)


def wait_until_removed(folder: Path, topic: str) -> None:
    """Brokers delete in the background, which must not run into the next measurement."""
    _wait_for_files(folder, topic, are_wanted=False)


@contextmanager
def warm_memory(size_bytes: int) -> Iterator[None]:
    """Keeps free memory cheap to touch.

    A virtual machine may hand free 2 MiB blocks back to its host, and then pay to touch them
    again. Holding one page of each block prevents that, and the kernel allocates the free pages
    of such broken blocks first.
    """
    if size_bytes == 0:
        yield
        return
    with mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for page in range(0, size_bytes, mmap.PAGESIZE):
            memory[page] = 1
        for block in range(0, size_bytes, HUGE_PAGE_BYTES):
            rest = HUGE_PAGE_BYTES - mmap.PAGESIZE
            memory.madvise(mmap.MADV_DONTNEED, block + mmap.PAGESIZE, rest)
        yield
