"""Browsers for the key-value store, priority queues and pipes."""

from msgspec import Struct

from treadle.app import App
from treadle.client.client import Order
from treadle.engines.keyspace import MISSING
from treadle.engines.ops import run
from treadle.model.limits import MAX_NAME_BYTES
from treadle.model.text import counted
from treadle.structures.pipe import Pipe, slice_members
from treadle.web.dashboard.paging import PAGE_SIZE, by_cursor
from treadle.web.dashboard.searching import key_pattern
from treadle.web.dashboard.views import Done, View, Views, unchanged
from treadle.web.dashboard.wording import named
from treadle.web.schemas import Count, Name

routes = Views()


class PipeChoice(Struct):
    name: Name
    prefix: str = ""
    postfix: str = ""
    id: str = ""
    state: str | None = None
    offset: Count = 0


@routes.page("/store")
def store(app: App, pattern: str = "", cursor: str | None = None) -> View:
    """List the keys that match a pattern or start with a prefix. A key that is exactly the text given comes first.

    Values are not read, since each may hold 16 MiB.
    """
    page = app.store.scan(key_pattern(pattern), cursor, PAGE_SIZE)
    exact = [each for each in (pattern, pattern.strip()) if 0 < len(each.encode()) <= MAX_NAME_BYTES]
    keys = [*([] if cursor else exact), *(key for key in page.keys if key not in exact)]
    ttls = {key: ttl for key in keys if (ttl := app.store.ttl(key)) != MISSING}
    pager = by_cursor(counted(len(ttls), "key"), cursor, page.cursor)
    return {"pattern": pattern, "ttls": ttls, "pager": pager}


@routes.page("/key")
def key(app: App, name: Name) -> View:
    value, ttl = app.store.get(name), app.store.ttl(name)
    return {"key": name, "value": value, "type": type(value).__name__, "ttl": ttl, "missing": ttl == MISSING}


@routes.action("/key/delete")
def delete_key(app: App, key: Name) -> Done:
    if not app.store.delete(key):
        return unchanged("It was already gone.", "/store")
    return Done(f"Deleted {named('key', key)}.", "/store")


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
    """Show an id's members in one state, by default the first state that has any."""
    chosen = _find_pipe(app, query)
    counts = chosen.counts(query.id)
    state = query.state or next((state for state, count in counts.items() if count), chosen.collector)
    key = chosen.key(query.id, state)
    members = run(slice_members(app.client.engine.pipes, chosen.settings.ref, key, query.offset, PAGE_SIZE))
    return {
        "pipe": chosen.settings,
        "id": query.id,
        "counts": counts,
        "state": state,
        "members": members,
        "offset": query.offset,
    }


def _find_pipe(app: App, choice: PipeChoice) -> Pipe:
    """Return the stored pipe that the query names. A pipe that was never used is empty, with the default states."""
    unused = app.pipe(choice.name, prefix=choice.prefix, postfix=choice.postfix)
    identity = unused.settings.ref.identity
    return next((each for each in app.pipes() if each.settings.ref.identity == identity), unused)
