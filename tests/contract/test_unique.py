"""Unique jobs, debouncing and expiry."""

import threading

import pytest

import treadle
from tests.support import advance, drain, eventually


def test_requests_merge_into_a_job_that_has_not_started(app, echo, broken, ran, call):
    first, second = (call(echo.using(unique="k").enqueue, n) for n in (1, 2))
    assert (first.created, second.created, first.id) == (True, False, second.id)
    assert broken.using(unique="k").enqueue().created, "the key belongs to one task"
    drain(app)
    assert ran == [1]
    assert echo.using(unique="k").enqueue(3).created


def test_the_arguments_can_be_the_key(app):
    task = app.task(name="t")(lambda a, b=2: None).using(unique=True)
    spellings = [(({"x": 1, "y": {1, 2}},), {}), ((), {"a": {"y": {2, 1}, "x": 1}, "b": 2})]
    assert [task.enqueue(*args, **kwargs).created for args, kwargs in spellings] == [True, False]
    assert [job.created for job in task.map([1, "1", 1.0, 1])] == [True, True, True, False]


def test_a_request_during_a_run_is_its_single_successor(app, ran):
    finish = threading.Event()

    @app.task
    def refresh(n):
        ran.append(n)
        finish.wait(10)

    unique = refresh.using(unique="k")
    with app.worker():
        unique.enqueue(1)
        eventually(lambda: ran)
        second, third = unique.map([2, 3])
        assert (second.created, third.created, second.info().state) == (True, False, "waiting")
        finish.set()
        second.result(10)
    assert ran == [1, 2]


@pytest.mark.parametrize("ending", ["cancel", "delete", "purge", "expire", "fail"])
def test_every_ending_frees_the_key(app, broken, ending):
    job = broken.using(unique="k", expires=60).enqueue()
    match ending:
        case "purge":
            app.queue().purge()
        case "expire" | "fail":
            advance(app, 61 * (ending == "expire"))
            drain(app)
        case _:
            getattr(job, ending)()
    again = broken.using(unique="k").enqueue()
    assert (again.created, again.info().state) == (True, "pending")


def test_a_replayed_job_waits_for_the_one_that_has_its_key(app, broken):
    first = broken.using(unique="k").enqueue()
    drain(app)
    broken.using(unique="k").enqueue()
    first.retry()
    assert first.info().state == "waiting"
    drain(app)
    assert first.info().attempts == 2


@pytest.mark.parametrize("ending", ["retries", "cancel"])
def test_the_head_of_an_ordered_lane_keeps_its_key_while_it_backs_off(app, ran, ending):
    @app.task(backoff=treadle.constant(60), lane_limit=treadle.Limit(ordered=True))
    def refresh(n):
        assert n == 2 or treadle.current_job().attempt == 2
        ran.append(n)

    head = refresh.using(lane="a", unique="k").enqueue(1)
    drain(app)
    refresh.using(lane="a", unique="k").enqueue(2)
    head.cancel() if ending == "cancel" else advance(app, 61)
    drain(app)
    assert ran == [1, 2][ending == "cancel" :]


def test_a_debounce_keeps_the_last_arguments_and_is_bounded(app, echo, ran):
    debounced = echo.using(unique="k", debounce=50, max_wait=120)
    for value in ("a", "b" * 5000, "c"):
        drain(app)
        assert ran == []
        job = debounced.enqueue(value)
        assert job.info().args == (value,)
        advance(app, 41)
    drain(app)
    assert ran == ["c"]


def test_a_job_expires_only_if_it_has_not_started(app, echo, ran):
    flaky = app.task(name="flaky", backoff=treadle.constant(100))(
        lambda: 1 / (treadle.current_job().attempt - 1)
    )
    started = flaky.using(expires=10).enqueue()
    drain(app)
    late = echo.using(expires=10).map(range(700))
    delayed = echo.using(delay=100, expires=10).enqueue("delayed")
    advance(app, 101)
    drain(app)
    assert (ran, started.result(0), delayed.info().state) == (["delayed"], 1, "completed")
    assert app.queue().counts()["cancelled"] == 700
    with pytest.raises(treadle.JobCancelled, match="expired"):
        late[-1].result(0)


def test_a_job_that_expired_while_it_waited_stays_cancelled(app, echo, ran):
    late = echo.using(after=echo.using(delay=60).enqueue("first"), expires=10).enqueue("late")
    advance(app, 61)
    drain(app)
    assert (ran, late.info().state) == (["first"], "cancelled")


@pytest.mark.parametrize(
    "options",
    [
        {"debounce": 1},
        {"max_wait": 1},
        {"unique": "k", "id": "x"},
        {"expires": 0},
        {"lane": ""},
        {"after": ["x"]},
    ],
)
def test_senseless_options_are_refused(app, echo, options):
    with pytest.raises(treadle.InvalidOption):
        echo.using(**options).enqueue()
    assert app.jobs().total == 0
