"""Refuses a store that a later release has migrated. Each engine numbers its own formats, starting at 1."""

from treadle.model.errors import StoreError


class NewerFormat(StoreError):
    """The store is in a format that this release does not know. Waiting cannot help, so a worker stops."""


def check_format(found: int, known: int, where: str) -> None:
    if found > known:
        raise NewerFormat(
            f"{where} holds data in format {found}, and this Treadle reads up to {known}. Upgrade it."
        )
