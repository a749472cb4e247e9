"""A Redis that restarts, stalls, or is reached over a bad network."""

import asyncio
import contextlib
import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

import treadle
from tests.faults.sites import DURABLE, LEASE, PATIENCE, outcomes
from tests.support import drain, eventually
from treadle.worker.dispatch.session import Session


@pytest.fixture
def server(bare_site):
    return bare_site.server(*DURABLE)


@pytest.fixture
def site(bare_site, server):
    return bare_site.use(server.url)


@pytest.fixture
def proxy(site, server):
    return site.proxy(server)


@pytest.fixture(params=["blocking", "asyncio"])
def call(request):
    """Calls a method, or its asyncio twin."""
    with asyncio.Runner() as runner:
        if request.param == "asyncio":
            yield lambda owner, name, *args: runner.run(getattr(owner, f"a{name}")(*args))
        else:
            yield lambda owner, name, *args: getattr(owner, name)(*args)


def echo_of(app):
    return app.task(name="echo")(lambda value: value)


def test_everything_resumes_in_the_same_process_after_restarts(site, server):
    server.kill()
    machine = site.worker(url=f"{server.url}?timeout=0.5")
    eventually(lambda: "keeps trying" in machine.output(), PATIENCE)
    server.start()
    running, cancelled = site.enqueue("gated", "running"), site.enqueue("obliging", "cancelled")
    site.saw("start", times=2)
    late = site.enqueue("nap", "late", delay=1)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(running.result, PATIENCE)
        for _ in range(3):
            server.kill()
            server.start()
            site.enqueue("nap", "between").result(PATIENCE)
        server.admin.script_flush()
        assert cancelled.cancel()
        site.saw("told", "cancelled")
        site.open("running")
        assert (waiting.result(), late.result(PATIENCE)) == (1, 1)
    assert (site.starts(), len(site.ledger.lines("up"))) == (6, 1)


def test_an_outage_longer_than_the_lease_reruns_nothing(site, server):
    jobs = [site.enqueue("gated", "job") for _ in range(2)]
    site.bare_worker(1)
    site.worker("-c", 1)
    site.saw("start", times=2)
    server.kill()
    time.sleep(2 * LEASE)
    server.start()
    time.sleep(2 * LEASE)
    site.open("job")
    assert [job.result(PATIENCE) for job in jobs] == [1, 1]


def test_jobs_that_a_restart_rolls_back_to_running_are_not_stuck(bare_site):
    server = bare_site.server()
    site = bare_site.use(server.url)
    job = site.enqueue("gated", "job")
    machine = site.bare_worker()
    site.saw("start", "job")
    server.admin.save()
    site.open("job")
    job.result(PATIENCE)
    with machine.paused():  # so that the worker reconnects without ever seeing an error
        server.kill()
        server.start()
        time.sleep(0.6)
    assert job.result(PATIENCE) == 1
    assert site.starts("job") == 2


def test_a_server_that_comes_back_empty_is_served_again(bare_site):
    server = bare_site.server()
    site = bare_site.use(server.url)
    site.enqueue("obliging", "forgotten")
    site.bare_worker()
    site.saw("start")
    server.kill()
    server.start()
    site.saw("told", "forgotten")
    assert site.enqueue("nap", "after").result(PATIENCE) == 1
    assert site.counts() == {"completed": 1}


def test_a_store_that_is_down_is_reported_in_time(site, server, call):
    server.kill()
    echo, began = echo_of(site.connect(f"{server.url}?timeout=0.3")), time.monotonic()
    with pytest.raises(treadle.StoreUnavailable) as raised:
        call(echo, "enqueue", 1)
    assert not isinstance(raised.value, treadle.OutcomeUnknown)
    assert time.monotonic() - began < 3


def test_a_write_to_a_frozen_server_has_an_unknown_outcome(site, server, call):
    echo = echo_of(site.connect(f"{server.url}?timeout=1"))
    call(echo, "enqueue", 1)
    with server.paused(), pytest.raises(treadle.OutcomeUnknown):
        call(echo, "enqueue", 2)
    call(echo, "enqueue", 3)
    assert [job.args[0] for job in site.app.jobs()] in ([3, 1], [3, 2, 1])


@pytest.mark.parametrize(("size", "job_id"), [(10, None), (10, "once"), (10_000, "once")])
def test_an_enqueue_whose_reply_is_lost_stores_one_job(site, proxy, call, size, job_id):
    echo, value = echo_of(site.connect(proxy.url)).using(id=job_id), "x" * size
    echo_of(site.app)
    echo.enqueue("first, which loads the script").delete()
    proxy.lose_reply(request=b"echo", meanwhile=lambda: drain(site.app))
    job = call(echo, "enqueue", value)
    assert (proxy.lost_replies, job.created, job.result(0)) == (1, True, value)
    assert site.counts() == {"completed": 1}


@pytest.mark.parametrize("lost", [{"reply": b"marker"}, {"request": b"MARKER"}], ids=["claim", "finish"])
def test_an_exchange_whose_reply_is_lost_runs_the_job_once(site, proxy, lost):
    app, ran = site.connect(proxy.url), []
    job = site.app.task_named("shout").enqueue("marker")
    app.task(name="shout")(lambda text: ran.append(text) or text.upper())
    proxy.lose_reply(**lost)
    with app.worker():
        assert job.result(PATIENCE) == "MARKER"
    assert (proxy.lost_replies, ran, outcomes(job)) == (1, ["marker"], ["completed"])


@pytest.mark.parametrize("write", ["incr", "add"])
def test_a_write_that_cannot_be_repeated_is_not_sent_again(site, proxy, call, write):
    proxy.lose_reply(request=b"counter")
    with pytest.raises(treadle.OutcomeUnknown):
        call(site.connect(proxy.url).store, write, "counter", 5)
    assert site.app.store.get("counter") == 5


def test_a_worker_replaces_connections_that_have_gone_silent(site, proxy):
    app = site.connect(f"{proxy.url}?timeout=1")
    echo_of(app)
    with app.worker(lease=LEASE) as worker:
        proxy.silence()
        eventually(worker.problems)
        assert site.enqueue("echo", 1).result(PATIENCE) == 1
        eventually(lambda: not worker.problems())
        listens = re.compile(b"SUBSCRIBE|PING").search
        eventually(lambda: any(listens(link.request) and not link.silent for link in set(proxy.links)))


def test_one_call_gets_past_a_whole_pool_of_silent_connections(site, proxy):
    store = site.connect(f"{proxy.url}?timeout=1").store
    store.set("key", 1)

    async def after_silence():
        await asyncio.gather(*(store.aget("key") for _ in range(8)))
        proxy.silence()
        return await store.aget("key")

    proxy.delay = 0.02
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(store.get, ["key"] * 8))
    assert asyncio.run(after_silence()) == 1
    assert store.get("key") == 1


def test_waiting_far_longer_than_the_timeout_is_no_error(site, server, caplog):
    app = site.connect(f"{server.url}?timeout=1")
    echo = echo_of(app)
    with app.worker():
        echo.enqueue(0).result(PATIENCE)
        eventually(lambda: server.admin.pubsub_channels())
        (listener,) = server.admin.client_list("pubsub")
        assert echo.using(delay=3).enqueue(1).result(PATIENCE) == 1
        assert [client["id"] for client in server.admin.client_list("pubsub")] == [listener["id"]]
    assert not caplog.records


def test_a_job_that_ends_during_a_cut_is_recorded_afterwards(site, proxy):
    job = site.enqueue("gated", "job")
    machine = site.worker("--lease", 10, url=f"{proxy.url}?timeout=0.3")
    site.saw("start")
    with proxy.outage():
        site.open("job")
        site.saw("end")
        eventually(lambda: "keeps trying" in machine.output())
        machine.process.terminate()  # even a shutdown waits for the store, within its grace
        time.sleep(0.5)
    assert (job.result(PATIENCE), machine.process.wait(PATIENCE), site.starts()) == (1, 0, 1)


def test_a_cancelled_call_leaves_no_reply_for_the_next(site, proxy):
    app, chance = site.connect(proxy.url), random.Random(20)
    site.app.store.set_many({f"key-{each}": each for each in range(8)})
    job = echo_of(app).enqueue(1)
    proxy.delay = 0.02

    async def read(number):
        for _ in range(10):
            doomed = chance.choice([job.aresult, lambda: app.store.aget(f"key-{7 - number}")])
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(doomed(), chance.uniform(0, 0.03))
            assert await app.store.aget(f"key-{number}") == number

    async def main():
        await asyncio.gather(*map(read, range(8)))
        await asyncio.to_thread(eventually, lambda: len(proxy.links) <= 8 + 2)

    asyncio.run(main())


def test_workers_and_producers_outlast_a_busy_script(site, server):
    server.admin.config_set("busy-reply-threshold", 10)
    app = site.connect(f"{server.url}/1?timeout=0.3")
    echo, patient = echo_of(app), site.connect(f"{server.url}/1?timeout=30").task_named("echo")

    def hog():
        with contextlib.suppress(redis.ResponseError):
            server.admin.eval("while true do end", 0)

    with app.worker() as worker, ThreadPoolExecutor() as pool:
        threading.Thread(target=hog, daemon=True).start()
        try:
            eventually(lambda: "BUSY" in " ".join(worker.problems()))
            waiting = pool.submit(patient.enqueue, 1)
            with pytest.raises(treadle.StoreUnavailable, match="BUSY"):
                echo.enqueue(2)
        finally:
            server.admin.script_kill()
        assert waiting.result().result(PATIENCE) == 1
    assert app.jobs().total == 1


@pytest.mark.parametrize("fault", ["cut", "script flush", "cancel and retry"])
def test_a_fault_in_the_middle_of_a_drain_runs_nothing_twice(site, server, proxy, monkeypatch, fault):
    app, direct, ran, struck = site.connect(proxy.url), site.connect(server.url), [], []
    app.task(name="note")(lambda number: ran.append(number))
    jobs = direct.task_named("note").map(range(30_000))
    exchange, again = Session.exchange, set()

    def struck_exchange(session, *arguments):
        if len(ran) > 1000 * (len(struck) + 1) and len(struck) < 4:
            struck.append(len(ran))
            if fault == "cut":
                threading.Timer(0.002, proxy.cut).start()
            elif fault == "script flush":
                server.admin.script_flush()
            else:
                number = len(ran) + 50
                if jobs[number].cancel() and jobs[number].retry():
                    again.add(number)
        return exchange(session, *arguments)

    monkeypatch.setattr(Session, "exchange", struck_exchange)
    proxy.delay = 0.002
    with app.worker():
        eventually(lambda: direct.queue().counts()["completed"] == len(jobs), PATIENCE)
    runs = Counter(ran)
    assert len(struck) == 4
    assert len(runs) == len(jobs)
    assert {number for number, times in runs.items() if times > 1} <= again


@pytest.mark.parametrize("lost", [b"\tsignal\tgo", b"a chunk", b"\tcall\tonly\t1\t1\xa5", b"\tchild\tonly"])
def test_a_lost_reply_repeats_no_signal_chunk_or_child(site, proxy, lost):
    app = site.connect(proxy.url)
    echo = echo_of(app)

    @app.task(name="parent")
    def parent():
        current = treadle.current_job()
        current.step("talk", current.emit, "a chunk")
        value = current.call("only", echo.prepare(current.wait_for("go")))
        with pytest.raises(treadle.WaitTimeout):
            current.wait_for("go", 0)
        return value

    with app.worker():
        for is_lost in (False, True):  # The first round loads the scripts.
            if is_lost:
                proxy.lose_reply(request=lost)
            job = parent.enqueue()
            assert job.signal("go", 7)
            assert (job.result(PATIENCE), list(job.output())) == (7, ["a chunk"])
    assert (proxy.lost_replies, app.jobs(task="echo").total) == (1, 2)


def test_output_and_its_readers_outlast_an_outage(site, server):
    app, is_down = site.connect(f"{server.url}?timeout=0.2"), threading.Event()

    @app.task(name="talk")
    def talk():
        treadle.current_job().emit("before")
        assert is_down.wait(PATIENCE)
        treadle.current_job().emit("during")

    job = talk.enqueue()
    output = job.output(timeout=PATIENCE)
    with app.worker() as worker, ThreadPoolExecutor() as pool:
        assert next(output) == "before"
        server.kill()
        rest = pool.submit(list, output)
        is_down.set()
        eventually(worker.problems, PATIENCE)
        server.start()
        assert (rest.result(), outcomes(job)) == (["during"], ["completed"])
