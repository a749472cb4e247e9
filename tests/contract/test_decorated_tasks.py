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


class InAClass:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, session="db", **kwargs)


def delegating(function):
    def run(target, args, kwargs):
        return target(*args, session="db", **kwargs)

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        kwargs.pop("tenant", None)
        return run(function, args, kwargs)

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
        *(each(session_last) for each in (from_a_container, InAClass, delegating)),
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


def timed(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        value = function(*args, **kwargs)
        print(function, "took", 1)
        return value

    return wrapper


def cleaned(function):
    @functools.wraps(function)
    def wrapper(row, *args, **kwargs):
        clean = abs(row)
        return function(clean, *args, **kwargs)

    return wrapper


def sliced(function):
    @functools.wraps(function)
    def wrapper(*args):
        first = args[0]
        return function(first, *args[1:])

    return wrapper


def unpacked(function):
    @functools.wraps(function)
    def wrapper(*args):
        first, *args = args
        return function(first, *args)

    return wrapper


def sometimes(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args) if len(args) == 2 else function(0, *args)

    return wrapper


@pytest.mark.parametrize("decorator", [timed, cleaned, sliced, unpacked, sometimes])
def test_a_wrapper_that_only_seems_to_supply_an_argument_takes_the_whole_call(app, decorator):
    job = app.task(decorator(session_last)).enqueue(1, "mine")
    drain(app)
    assert job.result() == "1 in mine"


def test_a_wrapper_may_take_a_keyword_of_its_own(app):
    job = app.task(logged(session_last)).enqueue(1, "mine", verbose=True)
    popped = app.task(name="popped")(delegating(session_last)).enqueue(2, tenant="a")
    drain(app)
    assert (job.result(), popped.result()) == ("1 in mine", "2 in db")


def test_a_wrapper_without_source_may_supply_any_keyword(app):
    with mock.patch("inspect.getsource", side_effect=OSError):
        job = app.task(by_keyword(session_last)).enqueue(1)
    drain(app)
    assert job.result() == "1 in db"
