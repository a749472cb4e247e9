"""Pipes: messages collected for each id, and moved together from state to state."""

from msgspec import Struct

from treadle.engines.ops import arun
from treadle.structures.pipe import Pipe, find_pipe
from treadle.structures.pipe_settings import PipeSettings
from treadle.web.routing import Routes
from treadle.web.schemas import Changed, Enqueued, Member, Merge, Messages, Move, Name, Next, Process
from treadle.web.site import Site

routes = Routes("Pipes")


class Settings(Struct, forbid_unknown_fields=True):
    """A pipe's settings. One that is left out comes from the stored pipe of that name, or else has its default."""

    states: list[Name] = []
    prefix: Name | None = None
    postfix: Name | None = None
    collector: Name | None = None


class InState(Settings):
    state: Name | None = None


class OfId(Settings):
    id: Name | None = None


async def _pipe(site: Site, name: str, given: Settings) -> Pipe:
    settings = {option: value for option in Settings.__struct_fields__ if (value := getattr(given, option))}
    return await arun(find_pipe(site.app.client, name, settings))


@routes.get("/api/v1/pipes")
async def list_pipes(site: Site) -> list[PipeSettings]:
    """List the pipes that have been added to."""
    return [pipe.settings for pipe in await site.app.apipes()]


@routes.delete("/api/v1/pipes/{name}")
async def drop_pipe(site: Site, name: Name, query: Settings) -> Changed:
    """Remove a whole pipe, and say how many members it had."""
    pipe = await _pipe(site, name, query)
    members = sum((await pipe.acounts()).values())
    await pipe.adrop()
    return Changed(members)


@routes.get("/api/v1/pipes/{name}/ids")
async def list_ids(site: Site, name: Name, query: InState) -> list[str]:
    """List the ids that have members, in any state or in one."""
    return await (await _pipe(site, name, query)).aids(query.state)


@routes.get("/api/v1/pipes/{name}/counts")
async def count_members(site: Site, name: Name, query: OfId) -> dict[str, int]:
    """Count the members in each state, of all ids or of one."""
    return await (await _pipe(site, name, query)).acounts(query.id)


@routes.post("/api/v1/pipes/{name}/process")
async def process_members(site: Site, name: Name, query: Settings, body: Process) -> list[Enqueued]:
    """Give each id's collected members to a job of a task."""
    jobs = await (await _pipe(site, name, query)).aprocess(await site.catalog.atask(body.task), body.id)
    return [Enqueued(job.id, job.created) for job in jobs]


@routes.post("/api/v1/pipes/{name}/register-messages")
async def register_messages(site: Site, name: Name, query: Settings, body: Messages) -> Changed:
    """Collect each message's action under its receiver's id, once all are checked, and say how many were new."""
    return Changed(await (await _pipe(site, name, query)).aregister_messages(body.messages))


@routes.get("/api/v1/pipes/{name}/{id}/states/{state}")
async def get_members(site: Site, name: Name, id: Name, state: Name, query: Settings) -> list[str]:
    """Give what an id holds in a state."""
    return await (await _pipe(site, name, query)).amembers(id, state)


@routes.post("/api/v1/pipes/{name}/{id}/states/{state}")
async def add_member(site: Site, name: Name, id: Name, state: Name, query: Settings, body: Member) -> Changed:
    """Add any string to a state."""
    return Changed(int(await (await _pipe(site, name, query)).aadd(id, state, body.member)))


@routes.delete("/api/v1/pipes/{name}/{id}/states/{state}")
async def clear_members(site: Site, name: Name, id: Name, state: Name, query: Settings) -> Changed:
    """Remove an id's members from a state."""
    return Changed(int(await (await _pipe(site, name, query)).aclear(id, state)))


@routes.post("/api/v1/pipes/{name}/{id}/move")
async def move_members(site: Site, name: Name, id: Name, query: Settings, body: Move) -> list[str]:
    """Move an id's members to another state, and give those that moved. No other caller gets them."""
    return await (await _pipe(site, name, query)).amove(id, body.source, body.target)


@routes.post("/api/v1/pipes/{name}/{id}/next")
async def move_members_on(site: Site, name: Name, id: Name, query: Settings, body: Next) -> list[str]:
    """Move an id's members from a state to the next, and give those that moved. No other caller gets them."""
    return await (await _pipe(site, name, query)).anext(id, body.state)


@routes.post("/api/v1/pipes/{name}/{id}/merge")
async def merge_members(site: Site, name: Name, id: Name, query: Settings, body: Merge) -> list[str]:
    """Copy other states' members into `target`, and give all that it then holds."""
    return await (await _pipe(site, name, query)).amerge(id, body.target, body.sources)
