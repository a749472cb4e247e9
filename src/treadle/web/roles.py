"""Who is making a request, and whether they may change anything."""

import logging
from enum import Enum
from typing import Literal, TypeAlias

from msgspec import Struct
from starlette.types import Scope

log = logging.getLogger("treadle")

Role: TypeAlias = Literal["full", "read"]

Permission: TypeAlias = bool | Literal["read"]
Verdict: TypeAlias = Permission | tuple[Permission, str | None]
"""What `auth` returns: a permission, or a permission and the name to log changes under."""

CALLER = "treadle.caller"


class Caller(Struct, frozen=True):
    """Someone whom the server has let in. Only `auth` can give them a name."""

    role: Role
    name: str | None = None

    @property
    def can_change(self) -> bool:
        return self.role == "full"


def caller_of(scope: Scope) -> Caller | None:
    """Return who is making a request, or None if they have not been let in."""
    return scope.get(CALLER)


def caller_from(verdict: object) -> Caller | None:
    """Return the caller that a verdict of `auth` stands for, or None if it refuses them.

    A true value such as a user's record gives full access. A value that may be a mistaken way to name a role gives
    none, since "readonly" or ["read"] would otherwise let a reader delete everything.
    """
    permission, name = verdict if type(verdict) is tuple and len(verdict) == 2 else (verdict, None)
    if not permission:
        return None
    is_read = isinstance(permission, str) and permission == "read"
    if not is_read and isinstance(permission, str | bytes | Enum | tuple | list | set | frozenset):
        # The value stays out of the log, because it may be a key that the request carried.
        kind = type(permission).__name__
        log.error(
            'A request was refused, because auth returned a %s that is not True, "read" or False.', kind
        )
        return None
    return Caller("read" if is_read else "full", None if name is None else str(name))
