"""The app that the workers of these tests load. Each job writes to the ledger under the name it is given."""

import asyncio
import contextlib
import ctypes
import os
import signal
import threading
import time
from pathlib import Path

import treadle
from benchmarks.chaos.ledger import note

app = treadle.App(namespace=os.environ.get("NAMESPACE", "treadle"))
hoard = []
busy_lock = threading.Lock()


@app.lifespan
def life():
    note("up")
    yield
    note("down")


@app.on_failure
def failed(job, error):
    note("failed", type(error).__name__)


@contextlib.contextmanager
def noted(name):
    attempt = treadle.current_job().attempt
    note("start", name, attempt)
    yield attempt
    note("end", name, attempt)


def task(function=None, **options):
    def define(function):
        return app.task(name=function.__name__, **{"retries": 0} | options)(function)

    return define(function) if function else define


def is_open(name):
    return Path(f"{name}.open").exists()


@task
def nap(name, seconds=0):
    with noted(name) as attempt:
        time.sleep(seconds)
        return attempt


def wait_at_gate(name):
    """Runs until the test opens its gate, whatever it is told."""
    with noted(name) as attempt:
        while not is_open(name):
            time.sleep(0.01)
        return attempt


@task
def gated(name):
    return wait_at_gate(name)


@task
def obliging(name):
    with noted(name) as attempt:
        while not is_open(name):
            if treadle.current_job().cancelled:
                note("told", name, attempt)
                break
            time.sleep(0.01)
        return attempt


@task
async def awaiting(name):
    with noted(name) as attempt:
        try:
            while not is_open(name):
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            note("told", name, attempt)
            raise
        return attempt


@task(isolate=True)
def isolated(name):
    return wait_at_gate(name)


@task
async def block_loop(name, seconds):
    with noted(name):
        time.sleep(seconds)


@task
def hold_gil(name, seconds):
    with noted(name):
        ctypes.PyDLL(None).sleep(seconds)


@task(isolate=True)
def hold_gil_isolated(name, seconds):
    with noted(name):
        ctypes.PyDLL(None).sleep(seconds)


@task
def spin(name):
    with noted(name):
        while not is_open(name):
            sum(each for each in range(200_000))


@task(retries=5)
def poison(name):
    with noted(name):
        time.sleep(0.02)  # so that it has neighbours
        os.kill(os.getpid(), signal.SIGKILL)


@task
def leak(name, mebibytes):
    with noted(name):
        hoard.append(b"x" * mebibytes * 2**20)


@task
def take_busy_lock(name):
    with noted(name), busy_lock:
        pass


def _keep_taking_lock():
    while True:
        with busy_lock:
            time.sleep(0.005)
        time.sleep(0.001)


if "BUSY_LOCK" in os.environ:
    threading.Thread(target=_keep_taking_lock, daemon=True).start()

if "NEW_RELEASE" in os.environ:

    @task
    def novelty(name):
        return wait_at_gate(name)
