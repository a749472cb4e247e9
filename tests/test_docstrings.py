"""Every public class and call has a docstring of its own, for `help` and editors to show."""

import inspect
import pkgutil
from importlib import import_module

import pytest

import treadle
import treadle.web.client

PACKAGES = ["", ".moving", ".service", ".threads", ".web", ".web.client"]


def public_objects():
    """The exported names, and the classes whose instances users reach through them."""
    for package in PACKAGES:
        module = import_module(f"treadle{package}")
        yield from (getattr(module, name) for name in module.__all__)
    for found in pkgutil.iter_modules(treadle.web.client.__path__, "treadle.web.client."):
        names = vars(import_module(found.name))
        yield from (names[name] for name in names if name.startswith("Remote"))
    service = treadle.Service()
    parts = service.storage, service.task_queue, service.worker_pool
    yield from map(type, (*parts, service.app.schedules, service.app.fleet, service.app.stats))


def undocumented(thing):
    """The names that lack a docstring. One that is only inherited does not count, except with its method."""
    found = [thing]
    for owner in thing.__mro__ if inspect.isclass(thing) else ():
        if owner.__module__.startswith("treadle"):
            members = (member for name, member in vars(owner).items() if not name.startswith("_"))
            found += (getattr(member, "fget", getattr(member, "__func__", member)) for member in members)
    documentable = (each for each in found if inspect.isclass(each) or inspect.isfunction(each))
    return [each.__qualname__ for each in documentable if not (each.__doc__ or "").strip()]


def test_every_public_name_has_a_docstring():
    assert sorted({name for thing in public_objects() for name in undocumented(thing)}) == []


@pytest.mark.parametrize("wrap", [lambda function: function, property, classmethod, staticmethod])
def test_a_missing_docstring_is_noticed(wrap):
    def method(self): ...

    bare = type("Bare", (), {"__module__": "treadle.example", "method": wrap(method)})
    assert undocumented(bare) == ["Bare", method.__qualname__]
