"""`on_enqueue` hooks see every new job, and middleware sees each attempt."""

import pytest

import treadle
from tests.support import advance, drain, eventually
from treadle import InvalidOption, JobRefused


@pytest.fixture
def stamped(app):
    @app.on_enqueue
    def first(job):
        job.headers["request"] = "r"

    @app.on_enqueue
    def second(job):
        job.headers["request"] += f" for {job.task}"


@pytest.fixture
def no_odd_numbers(app):
    @app.on_enqueue
    def refuse(job):
        if job.args and job.args[0] % 2:
            raise JobRefused(f"{job.args[0]} is odd")


def headers_of_jobs(app, task="echo"):
    return [info.headers for info in app.jobs(task=task)]


def test_hooks_stamp_jobs_however_they_are_enqueued(app, echo, stamped, call):
    call(echo.enqueue, 1)
    call(echo.using(delay=5, unique=True).enqueue, 2)
    call(echo.map, [3, 4])
    call(echo.enqueue_many, [(5,), echo.prepare(6)])
    call(app.task_named("echo").enqueue, 7)
    call(treadle.gather([echo.prepare(8), echo.prepare(9)]).then(echo).enqueue)
    call(app.tag("done").then, echo.prepare(10))
    assert headers_of_jobs(app) == [{"request": "r for echo"}] * 11


def test_hooks_stamp_the_jobs_that_workers_make(app, echo, stamped):
    @app.task
    def parent():
        return treadle.current_job().call("child", echo.prepare("child"))

    @app.stream(into=echo)
    def items():
        yield "item"

    app.every(60, echo.prepare("tick"), name="ticks")
    parent.enqueue()
    with app.worker():
        eventually(lambda: app.jobs(task="echo").total == 2)
        app.schedules.run_now("ticks")
        eventually(lambda: app.jobs(task="echo", state="completed").total == 3)
        advance(app, 61)
        eventually(lambda: app.jobs(task="echo").total >= 4)
    assert {headers["request"] for headers in headers_of_jobs(app)} == {"r for echo"}


def test_a_hook_sees_the_call_and_keeps_the_callers_headers(app, echo):
    seen = []

    @app.on_enqueue
    def look(job):
        seen.append((job.task, job.queue, job.priority, job.id, job.args, job.kwargs, dict(job.headers)))
        job.headers["added"] = "yes"

    job = echo.using(queue="q", priority=3, id="a", headers={"own": "1"}, retries=0).enqueue(value=[1])
    assert seen == [("echo", "q", 3, "a", (), {"value": [1]}, {"own": "1"})]
    drain(app)
    assert (job.result(), job.info().headers) == ([1], {"own": "1", "added": "yes"})


def test_a_refusal_stores_nothing_of_a_call_a_chunk_or_a_workflow(app, echo, no_odd_numbers):
    for enqueue in (
        lambda: echo.enqueue(1),
        lambda: echo.map([0, 1]),
        lambda: echo.prepare(0).then(echo.prepare(1)).enqueue(),
    ):
        with pytest.raises(JobRefused, match="1 is odd"):
            enqueue()
    assert app.jobs().total == 0


def test_a_refused_tick_is_skipped_and_a_refused_item_is_kept_as_a_failed_job(app, echo, ran, no_odd_numbers):
    @app.stream(into=echo)
    def numbers():
        yield from range(5)
        yield treadle.Malformed("The hook would raise for this text.", "It is no number.")

    app.every(60, echo.prepare(7), name="odd")
    with app.worker():
        eventually(lambda: len(ran) == 3)
        advance(app, 61)
        eventually(lambda: app.schedules.get("odd").skipped == 1)
        assert echo.enqueue(6).result(10) == 6
        eventually(lambda: app.jobs(state="failed").total == 3)
    assert sorted(ran) == [0, 2, 4, 6]
    first = app.jobs(state="failed", order="asc").items[0]
    assert first.args[0] == {"task": "echo", "args": [1], "kwargs": {}} and "1 is odd" in first.error


def test_a_refusal_leaves_a_priority_queue_and_a_pipe_as_they_were(app):
    task = app.task(name="take")(lambda item, members=None: None)

    @app.on_enqueue
    def refuse(job):
        if job.args[0] == "bad":
            raise JobRefused("no")

    queue, pipe = app.priority_queue("q"), app.pipe("p")
    queue.push_many(["bad", "a"])
    pipe.add("bad", "collector", "m"), pipe.add("good", "collector", "m")
    for make_jobs in (queue.feed, pipe.process):
        with pytest.raises(JobRefused):
            make_jobs(task)
    assert (queue.pop(1), pipe.members("bad")) == (["bad"], ["m"])
    assert len(queue.feed(task)) == len(pipe.process(task, "good")) == 1


@pytest.mark.parametrize(
    ("value", "message"), [(None, "text to text"), ("x" * 70_000, "64 KiB")], ids=["none", "huge"]
)
def test_a_header_that_is_not_text_or_is_huge_is_refused(app, echo, value, message):
    app.on_enqueue(lambda job: job.headers.update(request=value))
    with pytest.raises(InvalidOption, match=message):
        echo.enqueue()


def test_an_async_hook_is_refused(app):
    async def hook(job): ...

    with pytest.raises(InvalidOption, match="plain function"):
        app.on_enqueue(hook)


def test_middleware_sees_the_arguments_and_the_retries_that_are_left(app, define):
    seen = []

    @app.middleware
    def look(job):
        seen.append((job.args, job.kwargs, job.retries_left))
        yield

    @define(retries=5, backoff=treadle.constant(0))
    def flaky(*args, **kwargs):
        raise OSError

    flaky.using(retries=2).enqueue(1, key="k")
    drain(app)
    assert seen == [((1,), {"key": "k"}, left) for left in (2, 1, 0)]
