"""Converts between a job's key and its public id, which is its custom id or else its key in hexadecimal."""

import re

_GENERATED = re.compile(r"j[0-9a-f]{13}")


def id_of(key: int, alias: str | None = None) -> str:
    return alias or "j%013x" % key  # noqa: UP031 - a third quicker than an f-string


def key_in(job_id: str) -> int | None:
    """Return the key that a generated id stands for, or None if the id does not have that form."""
    return int(job_id[1:], 16) if _GENERATED.fullmatch(job_id) else None
