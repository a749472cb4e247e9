"""Bad input gets an error that names the cause, and nothing is written."""

from datetime import UTC, datetime, timedelta

import pytest

import treadle

NAN, INF = float("nan"), float("inf")
NAMES = ["", "a\tb", "a\nb", "\x1b[2J", "\ud800", "é" * 513, 7, b"x"]
DURATIONS = [-1, NAN, INF, 1e300, "5", True, timedelta(seconds=-1), timedelta.max]
PRIORITIES = [2**53 + 1, -(2**53) - 1, 1.5, "1", True]


def refuses_each(action, bad):
    for option, values in bad.items():
        for value in values:
            with pytest.raises(treadle.InvalidOption, match=option.removesuffix("s")):
                action(**{option: value})
                pytest.fail(f"{option}={value!r} was accepted")


def test_wrong_arguments(app, call):
    @app.task(name="resize")
    def resize(path: str, width: int = 800): ...

    resize.enqueue("fits", 1).delete()
    for args, kwargs, cause in [
        ((), {}, "path"),
        (("a", 1, 2), {}, "too many"),
        (("a",), {"widht": 1}, "widht"),
        (("a", "1"), {}, "width: expected int, got str"),
        ((None,), {}, "path: expected str"),
        (("a",), {"path": "b"}, "multiple values"),
    ]:
        with pytest.raises(treadle.InvalidArguments, match=f"resize.*{cause}"):
            call(resize.enqueue, *args, **kwargs)
    with pytest.raises(treadle.InvalidArguments, match=r"map\(\)\. No job was stored"):
        call(resize.enqueue_many, ["a", "b"])
    assert app.jobs().total == 0


def test_unstorable_values(app, call, echo):
    loop = []
    loop.append(loop)
    for value, cause in [
        (object(), "type"),
        ([{"a": print}], "type"),
        (loop, "nested"),
        (bytes(2**24), "16 MiB"),
    ]:
        with pytest.raises(treadle.UnstorableValue, match=cause):
            call(echo.enqueue, value)
    assert app.jobs().total == 0


def test_absurd_job_options(echo):
    bad = {
        "queue": NAMES,
        "id": NAMES,
        "priority": PRIORITIES,
        "delay": DURATIONS,
        "timeout": [0, *DURATIONS],
        "at": [datetime(2030, 1, 1), datetime.max.replace(tzinfo=UTC), 5, "2030-01-01"],
        "on_conflict": ["ignore", 1],
        "retries": [-1, 1.5],
        "headers": [{"a": 1}, ["a"]],
        "priorty": [1, None],
    }
    refuses_each(echo.using, bad)
    with pytest.raises(treadle.InvalidOption, match="not both"):
        echo.using(delay=1, at=datetime.now(UTC))


def test_absurd_task_options(app):
    bad = {
        "name": NAMES,
        "queue": NAMES,
        "priority": PRIORITIES,
        "timeout": [0, *DURATIONS],
        "retries": [-1, 1.5, None],
        "backoff": [5, None, treadle.exponential],
        "retry_on": [5, int, (KeyError, 5), [KeyError], KeyError()],
    }
    refuses_each(lambda **option: app.task(**option)(lambda: None), bad)
    with pytest.raises(treadle.InvalidOption, match="name="):
        app.task("resize")
    with pytest.raises(treadle.InvalidOption, match="generator"):
        app.task(lambda: (yield))
    for hook in (app.lifespan, app.middleware):
        with pytest.raises(treadle.InvalidOption, match="yield"):
            hook(lambda: None)


def test_absurd_app_and_worker_options(app, url):
    refuses_each(
        lambda **option: treadle.App(url, **option), {"namespace": [*NAMES, "a}b", 'a"b'], "keep": DURATIONS}
    )
    bad = {
        "concurrency": [0, -1, 10**9, 1.5],
        "lease": [0, *DURATIONS],
        "grace": DURATIONS,
        "queues": [[], [""]],
    }
    refuses_each(app.worker, bad)


def test_absurd_queries(app, call, echo):
    bad = {
        "state": ["done", ["failed", "done"], 3],
        "queue": NAMES,
        "task": NAMES,
        "limit": [-1, 1.5, 10**9],
        "offset": [-1, 2**64],
        "sort": ["key; --"],
        "order": ["up"],
    }
    refuses_each(lambda **option: call(app.jobs, **option), bad)
    job = echo.enqueue()
    refuses_each(lambda **option: call(job.result, **option), {"timeout": DURATIONS})
