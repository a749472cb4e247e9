"""The app that the chaos run's workers load. Each run of a job is noted, and returns its attempt number."""

import asyncio
import contextlib
import time

import treadle
from benchmarks.chaos.ledger import note

app = treadle.App("memory://")  # bound to the real store by the command line, and by the producer


@app.lifespan
def life():
    note("up")
    yield


@contextlib.contextmanager
def noted(name: str):
    attempt = treadle.current_job().attempt
    note("start", name, attempt)
    yield attempt
    note("end", name, attempt)


@app.task(retries=0)
def in_thread(name: str, seconds: float = 0, padding: bytes = b"") -> int:
    with noted(name) as attempt:
        if seconds:
            time.sleep(seconds)
        return attempt


@app.task(retries=0, queue="async")
async def on_loop(name: str, seconds: float = 0) -> int:
    with noted(name) as attempt:
        await asyncio.sleep(seconds)
        return attempt


@app.task(retries=1, backoff=treadle.constant(0.2))
def fails_once(name: str) -> int:
    with noted(name) as attempt:
        if not treadle.current_job().history.failures:
            note("raised", name, attempt)
            raise OSError("planned")
        return attempt
