"""No call on jobs does more than a bounded piece of work, however large the jobs or however many their queues."""

import uuid

import pytest

import treadle
from tests.support import advance, drain, eventually
from treadle.client.reads import read_jobs
from treadle.engines.ops import run
from treadle.engines.records import MAX_BATCH_BYTES, MAX_CLAIM_LINES, MICRO, Demand, Detail, Exchange, Report
from treadle.model.jobs import State

MIB = 2**20


def claim(app, jobs, slots, task="echo", **demand):
    """One exchange of a new worker."""
    turn = Exchange(uuid.uuid4().hex, 1, 60 * MICRO, Demand(jobs, slots, [task], **demand))
    turn.holding, turn.profile = [], "{}"
    return run(app.client.engine.exchange(turn, Report()))


@pytest.fixture
def echo(app):
    return app.task(name="echo")(lambda value=None: None)


def test_a_delete_stops_at_a_batch_of_bytes(app, echo):
    keys = [job.key for job in echo.map([bytes(MAX_BATCH_BYTES // 2)] * 6)]
    assert run(app.client.engine.change("delete", keys, list(State), "")) == (2, 2)
    assert app.queue().purge() == 4


@pytest.mark.parametrize(("detail", "handled"), [(Detail.FULL, 2), (Detail.RESULT, 6), (Detail.SUMMARY, 6)])
def test_a_read_stops_at_a_batch_of_the_bytes_that_it_gives(app, echo, detail, handled):
    keys = [job.key for job in echo.map([bytes(MAX_BATCH_BYTES // 2)] * 6)]
    assert run(app.client.engine.read(keys, detail))[0] == handled


def test_a_change_counts_long_histories(app):
    @app.task(retries=0)
    def broken():
        raise ValueError("x" * 20_000)

    keys = [job.key for job in broken.enqueue_many([()] * 100)]
    drain(app)
    handled, changed = run(app.client.engine.change("retry", keys, [State.FAILED], ""))
    assert 20 < handled == changed < 50
    assert len(run(read_jobs(app.client.engine, keys))) == 100
    assert app.retry_jobs() == 100 - changed


def test_large_steps_are_read_one_at_a_time_and_dropped(app):
    made, seen = [], []

    @app.task(retries=0)
    def pages():
        job = treadle.current_job()
        sizes = [MIB] * 4 + [1500] * 1000
        values = [job.step("page", lambda size=size: made.append(size) or bytes(size)) for size in sizes]
        seen.append(list(map(len, values)) == sizes)
        job.sleep("rest", 60)

    job = pages.enqueue()
    drain(app)
    at_once = run(app.client.engine.steps(job.key))
    assert len(at_once) == 1005 and sum(len(value or b"") for value in at_once.values()) <= MAX_BATCH_BYTES
    advance(app, 61)
    drain(app)
    assert (job.info().state, len(made), seen) == ("completed", 1004, [True, True])
    assert run(app.client.engine.steps(job.key)) == {}


@pytest.mark.parametrize("kept", [0, 4])
def test_a_file_shrinks_after_a_purge(tmp_path, kept):
    app = treadle.App(f"sqlite:///{tmp_path}/jobs.db?sync=normal")
    app.task_named("echo").map([bytes(MIB)] * 60)
    jobs = app.task_named("echo").using(queue="other").map([bytes(MIB)] * kept)
    app.queue().purge()
    assert (tmp_path / "jobs.db").stat().st_size < (kept + 17) * MIB
    assert all(job.info().args == (bytes(MIB),) for job in jobs)
    app.close()


def test_cancelling_a_long_chain_takes_few_writes(tmp_path, monkeypatch):
    app = treadle.App(f"sqlite:///{tmp_path}/jobs.db?sync=normal")
    jobs, writes, write = [app.task_named("echo").enqueue()], [], app.client.engine._write
    for _ in range(600):
        jobs.append(app.task_named("echo").using(after=jobs[-1]).enqueue())
    monkeypatch.setattr(app.client.engine, "_write", lambda *call: writes.append(call) or write(*call))
    jobs[0].cancel()
    assert app.queue().counts()["cancelled"] == 601 and len(writes) < 10
    app.close()


def test_a_claim_looks_at_a_bounded_number_of_queues(app, echo):
    unknown = app.task_named("unknown")
    unknown.enqueue_many(unknown.using(queue=f"a{n:04}").prepare() for n in range(3 * MAX_CLAIM_LINES))
    job = echo.using(queue="b").enqueue()
    reply = claim(app, 5, 5)
    assert reply.claims is None and reply.stopped_after < "a0210"
    with app.worker() as worker:
        job.result(10)
        echo.using(queue="a0300").enqueue().result(10)
        seen = set()  # An idle worker ends its round, and does not go round for ever.
        eventually(lambda: seen.add(worker._dispatcher._store_has_more) or False in seen)


def test_one_limited_task_drains_from_many_queues(app):
    task = app.task(name="sync", limit=treadle.Limit(running=5))(lambda: None)
    task.enqueue_many(task.using(queue=f"tenant{n}").prepare() for n in range(MAX_CLAIM_LINES + 50))
    drain(app)
    assert app.jobs(state="completed", limit=0).total == MAX_CLAIM_LINES + 50


def test_a_job_that_can_expire_is_claimed_only_for_a_free_slot(app, echo):
    jobs = [*echo.map(range(4)), *echo.using(expires=600).map(range(4)), echo.enqueue()]
    assert claim(app, 9, 2).claims.keys == [job.key for job in jobs[:4]]
    assert claim(app, 9, 3).claims.keys == [job.key for job in jobs[4:7]]
    assert claim(app, 9, 0).claims is None
    assert [job.info().attempts for job in jobs[7:]] == [0, 0]


def test_a_claim_that_is_cut_by_size_spends_no_starts(app):
    task = app.task(name="upload", limit=treadle.Limit(rate="6/h"))(lambda data: None)
    jobs = task.map([bytes(9 * MIB)] * 6)
    with app.worker():
        eventually(lambda: app.queue().counts()["completed"] == len(jobs), 60)
