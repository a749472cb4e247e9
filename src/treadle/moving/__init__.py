"""Copies all that a namespace holds to another store, directly or through a file."""

from treadle.moving.operations import export_to, import_from, migrate

__all__ = ["export_to", "import_from", "migrate"]
