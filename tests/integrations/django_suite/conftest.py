"""A Django project in this process. These tests need Django 6, so test_django.py runs them in its environment."""

import tempfile

import django
from django.conf import settings

BACKEND = "treadle.integrations.django.Backend"
folder = tempfile.TemporaryDirectory()


def pytest_configure():
    settings.configure(
        INSTALLED_APPS=["treadle.integrations.django"],
        DATABASES={
            alias: {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder.name}/{alias}.db"}
            for alias in ("default", "other")
        },
        TASKS={
            "default": {"BACKEND": BACKEND, "QUEUES": [], "OPTIONS": {"url": "memory://", "retries": 0}},
            "eager": {"BACKEND": BACKEND, "OPTIONS": {"url": "memory://", "on_commit": False}},
        },
    )
    django.setup()
