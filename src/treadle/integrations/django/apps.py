"""The Django app, which brings the management command."""

from django.apps import AppConfig


class TreadleConfig(AppConfig):
    name = "treadle.integrations.django"
    label = "treadle"
