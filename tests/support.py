"""Waiting without sleeping for a fixed time."""

import time

from treadle.engines import ops
from treadle.engines.records import MICRO


def eventually(condition, timeout=15):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.005)
    return value


def advance(app, seconds):
    """Move the store's clock on."""
    ops.run(app.client.engine.advance_clock(round(seconds * MICRO)))


def drain(app, **options):
    app.worker(**options).run(burst=True)
