"""A client in a process that is interrupted, forked or patched, or whose tasks are cancelled."""

import asyncio
import random
import signal
import subprocess
from contextlib import suppress

import pytest

import treadle
from treadle.engines.redis.packing import pack


@pytest.fixture
def host(bare_site, url):
    def run(*arguments):
        process = bare_site.python("-m", "tests.faults.hosts", *arguments, url=url).process
        try:
            assert process.wait(50) == 0
        finally:
            process.send_signal(signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)

    return run


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "TimeoutError"])
def test_an_interrupt_ends_only_its_own_call(host, error):
    host("interrupted", error)


def test_a_signal_handler_can_use_the_client(host):
    host("reentered")


def test_any_thread_or_signal_handler_can_fork(host):
    host("forked")


def test_a_child_can_finish_the_call_that_was_under_way_at_its_fork(host):
    host("forked_and_carried_on")


@pytest.mark.parametrize("when", ["before use", "after use", "after a fork"])
def test_gevent_can_patch_at_any_time(host, when):
    host("patched", when)


def test_numbers_reach_hiredis_as_text(monkeypatch):
    monkeypatch.setattr("treadle.engines.redis.packing._pack_text", lambda words: repr(words).encode())
    assert list(pack((b"ZADD", "key", -7, 0.5, float("inf")))) == [
        repr((b"ZADD", "key", b"-7", "0.5", "inf")).encode()
    ]


def test_every_cancellation_takes_effect_and_harms_no_other_call(app):
    echo, chance = app.task(name="echo")(lambda value: value), random.Random(3)
    jobs = echo.map(range(100))

    async def read_for_ever():
        while True:
            await app.store.aget("key")
            await asyncio.sleep(0)

    async def main():
        for turns in range(1, 40, 3):
            calls = [*(job.aresult() for job in jobs), *(read_for_ever() for _ in range(60))]
            doomed = list(map(asyncio.create_task, calls))
            enqueues = [asyncio.create_task(echo.aenqueue(number)) for number in range(20)]
            for _ in range(turns):
                await asyncio.sleep(chance.choice([0, 0, 0.001]))
            for task in doomed + enqueues[::2]:
                task.cancel()
            await asyncio.wait(doomed + enqueues, timeout=20)
            assert all(task.cancelled() for task in doomed)
            assert [task.result().info().args[0] for task in enqueues[1::2]] == list(range(1, 20, 2))

    asyncio.run(main())
    assert app.client.engine.wakeups.awaited() == []


@pytest.mark.parametrize("turns", range(8))
def test_enqueues_work_after_every_task_has_been_cancelled(app, turns):
    echo = app.task(name="echo")(lambda value: value).using(delay=1)

    async def main():
        burst = [asyncio.create_task(echo.aenqueue(number)) for number in range(5)]
        for _ in range(2):
            for _ in range(turns):
                await asyncio.sleep(0)
            burst[0].cancel()
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        async with asyncio.timeout(20):
            return await asyncio.gather(echo.aenqueue("a"), echo.aenqueue("b"))

    assert [job.info().args[0] for job in asyncio.run(main())] == ["a", "b"]


def test_an_outage_is_reported_to_a_task_that_is_cleaning_up_after_its_cancellation(bare_site):
    server = bare_site.server()
    store = bare_site.connect(f"{server.url}?timeout=0.2").store

    async def main():
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(10)
        with server.paused(), pytest.raises(treadle.StoreUnavailable):
            await store.aget("key")

    asyncio.run(main())
