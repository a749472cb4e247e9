"""A Django project in this process. Its settings are global, so test_django.py runs these tests apart from others."""

import tempfile

import django
import pytest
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
            "immediate": {"BACKEND": "treadle.integrations.django.ImmediateBackend"},
        },
    )
    django.setup()


@pytest.fixture
def treadle_app():
    from treadle.integrations.django import get_app

    return get_app()
