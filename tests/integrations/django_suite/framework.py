"""The tasks framework, imported as a project on this version of Django would import it."""

from importlib import import_module

import django

NAME = "django.tasks" if django.VERSION >= (6,) else "django_tasks"
tasks, exceptions, signals = (import_module(NAME + module) for module in ("", ".exceptions", ".signals"))
task = tasks.task
