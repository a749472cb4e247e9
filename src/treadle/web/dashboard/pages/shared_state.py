"""Browsers for the key-value store, priority queues and pipes."""

from msgspec import Struct

from treadle.app import App
from treadle.client.client import Order
from treadle.engines.keyspace import MISSING
from treadle.engines.ops import run
from treadle.structures.pipe import Pipe, sample_members
from treadle.web.dashboard.views import PAGE_SIZE, Done, View, Views, unchanged
from treadle.web.schemas import Count, Name

routes = Views()


class PipeChoice(Struct):
    name: Name
    prefix: str = ""
    postfix: str = ""
    id: str = ""
    offset: Count = 0


@routes.page("/store")
def store(app: App, pattern: str = "", cursor: str | None = None) -> View:
    """List the keys that match a pattern. A pattern with no wildcard is taken as a prefix.

    Values are not read, since each may hold 16 MiB.
    """
    page = app.store.scan(pattern if {*pattern} & {*"*?[\\"} else f"{pattern}*", cursor, PAGE_SIZE)
    ttls = {key: ttl for key in page.keys if (ttl := app.store.ttl(key)) != MISSING}
    return {"pattern": pattern, "cursor": cursor, "ttls": ttls, "following": page.cursor}


@routes.page("/key")
def key(app: App, name: Name) -> View:
    value, ttl = app.store.get(name), app.store.ttl(name)
    return {"key": name, "value": value, "type": type(value).__name__, "ttl": ttl, "missing": ttl == MISSING}


@routes.action("/key/delete")
def delete_key(app: App, key: Name) -> Done:
    if not app.store.delete(key):
        return unchanged("The key was already gone.", "/store")
    return Done("Deleted the key.", "/store")


@routes.page("/priority-queues")
def priority_queues(app: App, offset: Count = 0) -> View:
    names = app.priority_queues()
    shown = map(app.priority_queue, names[offset : offset + PAGE_SIZE])
    rows = [(each.name, each.count(), each.items(1)) for each in shown]
    return {"rows": rows, "offset": offset, "total": len(names)}


@routes.page("/priority-queue")
def priority_queue(app: App, name: Name, order: Order = "desc", offset: Count = 0) -> View:
    queue = app.priority_queue(name)
    items = queue.items(PAGE_SIZE, order, offset)
    return {"name": name, "order": order, "items": items, "offset": offset, "total": queue.count()}


@routes.page("/pipes")
def pipes(app: App, offset: Count = 0) -> View:
    return {"pipes": [each.settings for each in app.pipes()], "offset": offset}


@routes.page("/pipe")
def pipe(app: App, query: PipeChoice) -> View:
    chosen = _find_pipe(app, query)
    ids = chosen.ids()
    rows = [(id, chosen.counts(id)) for id in ids[query.offset : query.offset + PAGE_SIZE]]
    return {"pipe": chosen.settings, "rows": rows, "offset": query.offset, "total": len(ids)}


@routes.page("/pipe/members")
def pipe_members(app: App, query: PipeChoice) -> View:
    chosen = _find_pipe(app, query)
    counts = chosen.counts(query.id)
    pipes, ref = app.client.engine.pipes, chosen.settings.ref
    members = {
        state: run(sample_members(pipes, ref, chosen.key(query.id, state), PAGE_SIZE)) for state in counts
    }
    return {"pipe": chosen.settings, "id": query.id, "counts": counts, "members": members}


def _find_pipe(app: App, choice: PipeChoice) -> Pipe:
    """Return the stored pipe that the query names. A pipe that was never used is empty, with the default states."""
    unused = app.pipe(choice.name, prefix=choice.prefix, postfix=choice.postfix)
    identity = unused.settings.ref.identity
    return next((each for each in app.pipes() if each.settings.ref.identity == identity), unused)
