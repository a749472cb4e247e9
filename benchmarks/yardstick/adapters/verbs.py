"""What an adapter's process does: work, or send jobs in one of several ways and report the times."""

import asyncio
import contextlib
import inspect
import json
import random
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import probe
from probe import trial

CROWD, ALONE_FOR = 50, 0.3
BATCH = max(1, min(1000, 2**23 // probe.SIZE))
MIXED = trial.tasks > 1 or trial.queues > 1 or trial.priorities > 0


class Call(NamedTuple):
    task: str
    options: dict  # a queue or a priority
    args: tuple


def grouped(calls):
    """For systems whose bulk call takes one task with one set of options."""
    if not MIXED:
        return [(calls[0].task, {}, [call.args for call in calls])]
    groups = defaultdict(list)
    for task, options, args in calls:
        groups[task, *options.items()].append(args)
    return [(task, dict(options), rows) for (task, *options), rows in groups.items()]


def asyncpg_pool():
    """A pool that spares the query with which asyncpg resets a connection after each use."""
    import asyncpg

    async def keep(connection):
        pass

    return asyncpg.create_pool(probe.POSTGRES_URL, min_size=5, max_size=20, reset=keep)


def main(*, prepare=None, work=None, one=None, bulk=None, wait=None, opened=None, keeps_types=False) -> None:
    """`one` takes a Call and `bulk` a list of them. `wait` takes what `one` returned, and gives the job's result.

    They are all sync or all async. An async client may need to be `opened`. On PostgreSQL, `prepare` makes
    the tables.
    """
    if trial.verb == "work":
        probe.ledger[0] = time.monotonic()
        _call(work)
        return
    if trial.verb == "prepare":
        _call(prepare)
        times = []
    elif trial.verb == "alone":
        times = _run(_time_alone())
    else:
        is_async = inspect.iscoroutinefunction(one)
        if probe.TYPED and not keeps_types:
            one, bulk = _flattening(one, bulk)
        if is_async:
            times = _run(_asend(one, bulk, wait, opened or contextlib.nullcontext()))
        else:
            times = _send(one, bulk, wait)
    Path(f"{trial.name}.part").write_text(json.dumps(times))
    Path(f"{trial.name}.part").replace(f"{trial.name}.json")


def _send(one, bulk, wait):
    first, *calls = _calls()
    one(first)
    times = _await_signal()
    if trial.verb == "bulk" and bulk:
        for start in range(0, len(calls), BATCH):
            bulk(calls[start : start + BATCH])
    elif trial.verb == "results":
        for call in calls:
            _check(call, wait(one(call)))
    elif trial.verb == "paced":
        for call in calls:
            time.sleep(trial.pause)
            times.append(time.monotonic())
            one(call)
        return times[1:]
    else:
        for call in calls:
            one(call)
    return [*times, time.monotonic()]


async def _asend(one, bulk, wait, opened):
    async def each(calls):
        for call in calls:
            await one(call)

    first, *calls = _calls()
    async with opened:
        await one(first)
        times = _await_signal()
        if trial.verb == "bulk" and bulk:
            for start in range(0, len(calls), BATCH):
                await bulk(calls[start : start + BATCH])
        elif trial.verb == "results":
            for call in calls:
                _check(call, await wait(await one(call)))
        elif trial.verb == "paced":
            for call in calls:
                await asyncio.sleep(trial.pause)
                times.append(time.monotonic())
                await one(call)
            return times[1:]
        elif trial.verb == "crowd":
            await asyncio.gather(*(each(calls[start::CROWD]) for start in range(CROWD)))
        else:
            await each(calls)
        return [*times, time.monotonic()]


async def _time_alone():
    """The span of a median job, with no queue around it."""
    job, spans, end = probe.body(), [], time.monotonic() + ALONE_FOR
    while (began := time.monotonic()) < end:
        if inspect.isawaitable(running := job(0, "x" * probe.SIZE)):
            await running
        spans.append((began, time.monotonic()))
    return sorted(spans, key=lambda span: span[1] - span[0])[len(spans) // 2]


def _calls():
    rng, text, none = random.Random(trial.first), "x" * probe.SIZE, {}
    for number in range(trial.first, trial.first + trial.jobs + 1):
        options, argument = none, text
        if trial.queues > 1:
            options = {"queue": rng.choice(probe.QUEUES)}
        if trial.priorities:
            options = {"priority": rng.randint(1, trial.priorities)}
        if probe.TYPED:
            argument = probe.Order(customer=number, items=[probe.Item(sku=text, count=n) for n in range(3)])
        yield Call(rng.choice(probe.TASKS), options, (number, argument))


def _flattening(one, bulk):
    def flat(call):
        return Call(call.task, call.options, (call.args[0], probe.flatten(call.args[1])))

    return lambda call: one(flat(call)), bulk and (lambda calls: bulk([flat(call) for call in calls]))


def _await_signal():
    Path(f"{trial.name}.ready").touch()
    sys.stdin.read()
    return [time.monotonic()]


def _check(call, result):
    if result != call.args[0]:
        raise ValueError(f"job {call.args[0]} gave {result!r}")


def _call(function):
    if inspect.iscoroutinefunction(function):
        _run(function())
    else:
        function()


def _run(coroutine):
    try:
        import uvloop
    except ImportError:
        return asyncio.run(coroutine)
    return uvloop.run(coroutine)
