"""In an outage, each caller waits for its own timeout, and not for those of the callers ahead of it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import apsw
import pytest

import treadle
from tests.faults.sites import PATIENCE

TIMEOUT = 0.5
CALLERS = 300  # In turn, they would take several times PATIENCE.


@pytest.fixture(params=["locked file", "stopped server", "frozen server"])
def outage(request, bare_site, tmp_path):
    if request.param == "locked file":
        bare_site.use(f"sqlite:///{tmp_path}/treadle.db?timeout={TIMEOUT}")
    else:
        server = bare_site.server()
        bare_site.use(f"{server.url}?timeout={TIMEOUT}")

    @contextmanager
    def during():
        if request.param == "locked file":
            with closing(apsw.Connection(str(tmp_path / "treadle.db"))) as outsider:
                outsider.execute("BEGIN IMMEDIATE")
                yield
        elif request.param == "frozen server":
            with server.paused():
                yield
        else:
            server.kill()
            yield
            server.start()

    return during


@pytest.mark.parametrize("kind", ["threads", "tasks"])
def test_callers_do_not_wait_in_turn(bare_site, outage, kind):
    app = bare_site.app
    task = app.task_named("echo")
    lone = [task.using(id="id", on_conflict="error"), task.using(after=[task.enqueue()])]
    enqueuers = [*lone * (CALLERS // 2), *[task] * 20]

    async def main():
        calls = [*(each.aenqueue() for each in enqueuers), *(app.store.aincr("n") for _ in range(CALLERS))]
        async with asyncio.timeout(PATIENCE):
            return await asyncio.gather(*calls, return_exceptions=True)

    with ThreadPoolExecutor(len(enqueuers)) as pool, outage():
        if kind == "tasks":
            errors = asyncio.run(main())
        else:
            errors = list(pool.map(lambda each: error_of(each.enqueue), enqueuers, timeout=PATIENCE))
    assert all(isinstance(error, treadle.StoreUnavailable) for error in errors)
    assert task.enqueue().created


def error_of(call):
    with pytest.raises(treadle.StoreUnavailable) as raised:
        call()
    return raised.value


def test_writers_that_wait_for_a_locked_file_leave_the_loops_threads_free(site, tmp_path):
    site.app.store.set("n", 0)

    async def main():
        with closing(apsw.Connection(str(tmp_path / "treadle.db"))) as outsider:
            outsider.execute("BEGIN IMMEDIATE")
            writers = asyncio.gather(*(site.app.store.aincr("n") for _ in range(50)))
            await asyncio.sleep(0)
            assert await site.app.store.aget("n") == 0
        return await writers

    assert sorted(asyncio.run(main())) == list(range(1, 51))


def test_a_long_line_for_a_healthy_server_is_no_outage(bare_site):
    proxy = bare_site.proxy(bare_site.server())
    store = bare_site.connect(f"{proxy.url}?timeout=2").store
    proxy.delay = 0.05

    async def main():
        return await asyncio.gather(*(store.aincr("n") for _ in range(16 * 50)))

    assert sorted(asyncio.run(main())) == list(range(1, 801))
