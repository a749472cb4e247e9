"""A task whose decorator supplies arguments is enqueued as it is called."""

import asyncio
import functools
from unittest import mock

import pytest

from tests.support import drain
from treadle import InvalidArguments


@pytest.fixture
def url():
    return "memory://"


def by_keyword(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, session="db", **kwargs)

    return wrapper


def in_front(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("db", *args, **kwargs)

    return wrapper


def at_the_end(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, "db", **kwargs)

    return wrapper


def unless_given(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        if "session" not in kwargs:
            kwargs["session"] = "db"
        return function(*args, **kwargs)

    return wrapper


def by_default(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        kwargs.setdefault("session", "db")
        return function(*args, **kwargs)

    return wrapper


def from_a_container(function, provided={"session": "db"}):  # noqa: B006
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **provided, **kwargs)

    return wrapper


def on_a_thread(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        return await asyncio.to_thread(function, *args, session="db", **kwargs)

    return wrapper


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, verbose=False, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def session_last(row: int, session: object) -> str:
    return f"{row} in {session}"


def session_first(session: object, row: int) -> str:
    return f"{row} in {session}"


@pytest.mark.parametrize(
    "function",
    [
        *(each(session_last) for each in (by_keyword, at_the_end, unless_given, by_default, on_a_thread)),
        from_a_container(session_last),
        in_front(session_first),
        logged(in_front(session_first)),
        in_front(logged(session_first)),
        functools.partial(session_first, "db"),
    ],
)
def test_the_supplied_argument_is_left_out_and_the_others_are_checked(app, function):
    task = app.task(name="save")(function)
    job = task.enqueue(1)
    with pytest.raises(InvalidArguments, match="row"):
        task.enqueue("one")
    drain(app)
    assert job.result() == "1 in db"


@pytest.mark.parametrize(
    "function", [by_keyword(session_last), in_front(session_first), logged(session_last)]
)
def test_an_argument_that_nothing_supplies_is_still_required(app, function):
    with pytest.raises(InvalidArguments, match="missing a required argument: 'row'"):
        app.task(function).enqueue()


def test_a_wrapper_may_take_a_keyword_of_its_own(app):
    job = app.task(logged(session_last)).enqueue(1, "mine", verbose=True)
    drain(app)
    assert job.result() == "1 in mine"


def test_a_wrapper_without_source_may_supply_any_keyword(app):
    with mock.patch("inspect.getsource", side_effect=OSError):
        job = app.task(by_keyword(session_last)).enqueue(1)
    drain(app)
    assert job.result() == "1 in db"
