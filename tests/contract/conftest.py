"""What the contract tests share: a plain task, and a way to make each call blocking or awaited."""

import asyncio

import pytest


@pytest.fixture(params=["sync", "async"])
def call(request):
    """`call(job.result, 5)` is `job.result(5)` in one run of a test and `await job.aresult(5)` in the other."""
    if request.param == "sync":
        yield lambda method, /, *args, **kwargs: method(*args, **kwargs)
        return
    with asyncio.Runner() as runner:
        yield lambda method, /, *args, **kwargs: runner.run(twin_of(method)(*args, **kwargs))


def twin_of(method):
    return getattr(method.__self__, "await_" if method.__name__ == "wait" else f"a{method.__name__}")


@pytest.fixture
def ran():
    """The arguments of `echo`, in the order in which it ran."""
    return []


@pytest.fixture
def echo(app, ran):
    @app.task(name="echo")
    def echo(value=None):
        ran.append(value)
        return value

    return echo


@pytest.fixture
def broken(app):
    @app.task(name="broken", retries=0)
    def broken(value=None):
        raise ValueError(f"bad {value}")

    return broken


@pytest.fixture(params=["thread", "coroutine"])
def define(request, app):
    """Like `app.task(**options)`. In one run of a test, the function is called from an async task."""

    def with_options(**options):
        def decorate(function):
            async def on_loop(*args, **kwargs):
                await asyncio.sleep(0)
                return function(*args, **kwargs)

            task = function if request.param == "thread" else on_loop
            return app.task(name=function.__name__, **options)(task)

        return decorate

    return with_options
