"""Treadle as a backend for `django.tasks`. Add this package to INSTALLED_APPS for the worker's command."""

from treadle.integrations.django.backend import Backend, ImmediateBackend, get_app
from treadle.integrations.django.database import enqueue_on_commit

__all__ = ["Backend", "ImmediateBackend", "enqueue_on_commit", "get_app"]
