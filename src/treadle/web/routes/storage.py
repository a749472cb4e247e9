"""The routes of the key-value store.

A key that is named `keys`, or ends in `/exists` or `/ttl`, needs one of its characters escaped in the path.
"""

from typing import Annotated, Any, TypedDict

from msgspec import Meta, Struct
from starlette.exceptions import HTTPException

from treadle.model.limits import MAX_SECONDS
from treadle.web.routing import Routes
from treadle.web.schemas import KEY_NOT_FOUND, Name
from treadle.web.site import Site

routes = Routes("Storage")


class NewValue(Struct):
    """A value to store. With no `ttl` it never expires, and with 0 or less it expires at once."""

    value: Any = None
    ttl: Annotated[float, Meta(le=MAX_SECONDS)] | None = None


class Value(TypedDict):
    key: str
    value: Any


class Success(TypedDict):
    success: bool


class Written(Success):
    key: str


class Existence(TypedDict):
    key: str
    exists: bool


class Lifetime(TypedDict):
    key: str
    ttl: int


class Keys(TypedDict):
    keys: list[str]
    pattern: str


_MISSING = object()


@routes.get("/storage/keys")
async def list_keys(site: Site, pattern: str = "*") -> Keys:
    """List the keys that match a glob."""
    return {"keys": await site.app.store.akeys(pattern), "pattern": pattern}


@routes.post("/storage/flush")
async def flush_keys(site: Site) -> Success:
    """Delete every key. Jobs stay."""
    await site.app.store.aflush()
    return {"success": True}


@routes.get("/storage/{key:path}/exists")
async def key_exists(site: Site, key: Name) -> Existence:
    """Say whether a key exists."""
    return {"key": key, "exists": await site.app.store.aexists(key)}


@routes.get("/storage/{key:path}/ttl")
async def get_ttl(site: Site, key: Name) -> Lifetime:
    """Give the seconds that a key has left: -1 if it never expires, and -2 if it is missing."""
    return {"key": key, "ttl": await site.app.store.attl(key)}


@routes.get("/storage/{key:path}")
async def get_value(site: Site, key: Name) -> Value:
    """Give a key's value."""
    value = await site.app.store.aget(key, _MISSING)
    if value is _MISSING:
        raise HTTPException(404, KEY_NOT_FOUND)
    return {"key": key, "value": value}


@routes.put("/storage/{key:path}")
async def set_value(site: Site, key: Name, body: NewValue) -> Written:
    """Store a value, which cannot be null."""
    if body.value is None:
        raise HTTPException(400, "Value is required")
    if body.ttl is not None and body.ttl <= 0:
        await site.app.store.adelete(key)
    else:
        await site.app.store.aset(key, body.value, body.ttl)
    return {"success": True, "key": key}


@routes.delete("/storage/{key:path}")
async def delete_value(site: Site, key: Name) -> Written:
    """Delete a key. `success` is false if it was missing."""
    return {"success": await site.app.store.adelete(key), "key": key}
