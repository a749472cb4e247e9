"""Django's tasks framework under one set of names: `django.tasks`, or its backport `django_tasks` on Django 5.2.

A project on Django 6 may still import from the backport. Its `@task` asks the backend for the class to create, so the
tasks are Django's own. Only its signals and exceptions are separate objects, and those are served here too.
"""

import sys
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import django
from django.core.exceptions import ImproperlyConfigured

if TYPE_CHECKING or django.VERSION >= (6,):
    from django.tasks import exceptions, signals, task_backends
    from django.tasks.backends.base import BaseTaskBackend
    from django.tasks.backends.immediate import ImmediateBackend
    from django.tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus
    from django.tasks.exceptions import InvalidTaskBackend
    from django.utils.json import normalize_json
elif find_spec("django_tasks"):
    from django_tasks import exceptions, signals, task_backends
    from django_tasks.backends.base import BaseTaskBackend
    from django_tasks.backends.immediate import ImmediateBackend
    from django_tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus
    from django_tasks.exceptions import InvalidTaskBackendError as InvalidTaskBackend
    from django_tasks.utils import normalize_json
else:
    raise ImproperlyConfigured(
        f"Django {django.get_version()} has no django.tasks. Install its backport: pip install 'treadle[django]'."
    )

__all__ = [
    "BaseTaskBackend",
    "ImmediateBackend",
    "InvalidTaskBackend",
    "Task",
    "TaskContext",
    "TaskError",
    "TaskResult",
    "TaskResultStatus",
    "no_such_result",
    "normalize_json",
    "signals_named",
    "task_backends",
]


def signals_named(name: str) -> list[Any]:
    """Return the framework's signal of this name, and the backport's if the project has imported that as well."""
    return [getattr(module, name) for module in _with_backports(signals, "django_tasks.signals")]


def no_such_result(message: str) -> Exception:
    """Return a TaskResultDoesNotExist that the project can catch under either of its names."""
    modules = _with_backports(exceptions, "django_tasks.exceptions")
    return _joined(*(module.TaskResultDoesNotExist for module in modules))(message)


def _with_backports(own: Any, backports: str) -> list[Any]:
    other = sys.modules.get(backports, own)
    return [own] if other is own else [own, other]


@cache
def _joined(first: type[Exception], *others: type[Exception]) -> type[Exception]:
    return type(first.__name__, (first, *others), {}) if others else first
