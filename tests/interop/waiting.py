"""Waiting on a condition, with a deadline."""

import time
from collections.abc import Callable

TIMEOUT_S = 60.0
POLL_INTERVAL_S = 0.01


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(POLL_INTERVAL_S)
