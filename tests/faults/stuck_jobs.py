"""An app whose jobs get stuck in known places, or print in awkward ways."""

import asyncio
import ctypes
import logging
import os
import subprocess
import sys
import threading
import time

import treadle
from benchmarks.chaos.ledger import note

app = treadle.App(namespace=os.environ.get("NAMESPACE", "treadle"))
shown = logging.getLogger("shown")
if os.environ.get("LOG_TO_STDOUT"):
    shown.addHandler(logging.StreamHandler(sys.stdout))
    shown.propagate = False


def define(name, function, **options):
    app.task(name=name, retries=0, **options)(function)


def innermost(name):
    note("start", name)
    threading.Event().wait()


def blocks(name, password="hunter2"):
    innermost(name)


def ignores_stops(name):
    try:
        innermost(name)
    except treadle.JobTimedOut:
        time.sleep(600)


def holds_gil(name):
    note("start", name)
    ctypes.PyDLL(None).sleep(600)
    note("woken", name)


async def holds_gil_on_loop(name):
    holds_gil(name)


async def subtask():
    await asyncio.Event().wait()


async def rows(name):
    subtasks = asyncio.gather(subtask(), subtask())
    await asyncio.sleep(0)
    note("start", name)
    yield await subtasks


async def awaits(name):
    try:
        async for _ in rows(name):
            pass
    except asyncio.CancelledError:
        raise RuntimeError("This is not where it was stuck.") from None


async def blocks_loop(name):
    innermost(name)


def batched(names: list[str]):
    innermost("batch")


def chatters(name):
    print(name, "begins", end="")
    time.sleep(0.01)
    print(" and ends")
    print(name, "warns", file=sys.stderr)
    for percent in (0, 50, 100):
        print(f"\r{name} {percent}%", end="", flush=True)
    print()
    shown.warning("%s logs", name)
    print(name, "trails off", end="")


async def chatters_on_loop(name):
    print(name, "begins", end="")
    await asyncio.sleep(0.01)
    print(" and ends")


def prints_awkwardly(name):
    print("x" * 100_000)
    print("two\r\nlines \x1b[31m")
    print("lone \udc80", file=sys.stderr)
    sys.stdout.buffer.write(b'{"from": "buffer"}\n')
    sys.stdout.flush()
    subprocess.run(["echo", '{"from": "subprocess"}'], stdout=sys.stdout, check=True)
    return sys.stdout.fileno()


def prints_and_blocks(name):
    print("Connecting...", end="")
    innermost(name)


for each in (blocks, awaits, chatters, prints_awkwardly):
    define(each.__name__, each)
    define(f"{each.__name__}_isolated", each, isolate=True)
for each in (ignores_stops, holds_gil, holds_gil_on_loop):
    define(f"{each.__name__}_isolated", each, isolate=True)
for each in (blocks_loop, chatters_on_loop, prints_and_blocks):
    define(each.__name__, each)
app.batch_task(name="batched", size=2)(batched)
