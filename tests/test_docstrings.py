"""Every public class and call has a docstring of its own, for `help` and editors to show."""

import ast
import inspect
import pkgutil
from importlib import import_module
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

import treadle
import treadle.web.client
from treadle.model.stats import Period, TaskStats

PACKAGES = ["", ".moving", ".service", ".threads", ".web", ".web.client"]
# The documented modules that have no `__all__`. Every name in them without an underscore is public.
MODULES = [
    "ingest.sinks.archive",
    "ingest.sinks.jsonl",
    "ingest.sinks.mongo",
    "ingest.sources",
    "integrations.fastapi",
    "integrations.opentelemetry",
    "integrations.pytest",
    "integrations.sqlalchemy",
]


def public_objects():
    """The exported names, and the classes whose instances users reach through them."""
    for package in PACKAGES:
        module = import_module(f"treadle{package}")
        yield from (getattr(module, name) for name in module.__all__)
    for found in pkgutil.iter_modules(treadle.web.client.__path__, "treadle.web.client."):
        names = vars(import_module(found.name))
        yield from (names[name] for name in names if name.startswith("Remote"))
    for name in MODULES:
        module = import_module(f"treadle.{name}")
        own = (each for each in vars(module).values() if getattr(each, "__module__", "") == module.__name__)
        yield from (each for each in own if not getattr(each, "__name__", "_").startswith("_"))
    yield from models_in(treadle.WorkerInfo, TaskStats, Period)
    service = treadle.Service()
    parts = service.storage, service.task_queue, service.worker_pool
    yield from map(type, (*parts, service.app.schedules, service.app.fleet, service.app.stats))
    yield type(service.app.worker())


def models_in(*hints):
    """The classes of `treadle.model` among these annotations, and among those of their fields."""
    for hint in hints:
        yield from models_in(*get_args(hint))
        if inspect.isclass(hint) and hint.__module__.startswith("treadle.model"):
            yield hint
            yield from models_in(*get_type_hints(hint).values())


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
    missing = {name for thing in public_objects() for name in undocumented(thing)}
    assert sorted(missing) == []


@pytest.mark.parametrize(
    "file", ["web/django.py", "integrations/django/backend.py", "integrations/django/database.py"]
)
def test_the_django_modules_have_docstrings(file):
    """Their source is read, because Django cannot be imported on every supported Python."""
    tree = ast.parse((Path(treadle.__file__).parent / file).read_text("utf-8"))
    public = public_definitions(tree)
    public += [
        method for each in public if isinstance(each, ast.ClassDef) for method in public_definitions(each)
    ]
    assert public and [each.name for each in public if not ast.get_docstring(each)] == []


def public_definitions(node):
    return [each for each in node.body if not getattr(each, "name", "_").startswith("_")]


@pytest.mark.parametrize("wrap", [lambda function: function, property, classmethod, staticmethod])
def test_a_missing_docstring_is_noticed(wrap):
    def method(self): ...

    bare = type("Bare", (), {"__module__": "treadle.example", "method": wrap(method)})
    assert undocumented(bare) == ["Bare", method.__qualname__]
