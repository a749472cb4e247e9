"""Importing this sets Django up and finds the project's tasks. Each backend's app is here, under its alias."""

import logging
import sys
from importlib import import_module

import django
from django.apps import apps
from django.conf import settings
from django.utils.module_loading import autodiscover_modules

from treadle.integrations.django.backend import Backend
from treadle.integrations.django.framework import Task, task_backends

log = logging.getLogger("treadle")


def _load() -> None:
    if not apps.ready:
        django.setup()
    autodiscover_modules("tasks")
    if urls := getattr(settings, "ROOT_URLCONF", None):
        import_module(urls)  # for tasks that are defined beside their views
    modules = filter(None, (sys.modules.get(f"{app.name}.tasks") for app in apps.get_app_configs()))
    tasks = [each for module in modules for each in vars(module).values() if issubclass(type(each), Task)]
    for alias in task_backends:
        try:
            backend = task_backends[alias]
        except Exception as error:  # One broken alias must not stop the workers of the others.
            log.warning('The backend TASKS["%s"] cannot be loaded, and is left out: %s', alias, error)
            continue
        if isinstance(backend, Backend):
            globals()[backend.alias.replace("-", "_")] = backend.app
            for task in tasks:  # `using(backend=)` can send any of them to any backend
                backend.registrar.add(task)


_load()
