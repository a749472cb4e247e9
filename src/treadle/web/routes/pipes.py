"""Pipes: messages collected for each id, and moved together from state to state."""

from msgspec import Struct, structs

from treadle.engines.ops import arun
from treadle.structures.pipe import Pipe, find_pipe
from treadle.structures.pipe_settings import PipeSettings
from treadle.web.routing import Routes
from treadle.web.schemas import Changed, Member, Merge, Messages, Move, Name, Overview
from treadle.web.site import Site

routes = Routes("Pipes")


class Settings(Struct):
    """What is left out is taken from the stored pipe of that name, or else is the default."""

    states: list[Name] = []
    prefix: Name | None = None
    postfix: Name | None = None
    collector: Name | None = None


async def _pipe(site: Site, name: str, given: Settings) -> Pipe:
    settings = {option: value for option, value in structs.asdict(given).items() if value}
    return await arun(find_pipe(site.app.client, name, settings))


@routes.get("/api/v1/pipes")
async def list_pipes(site: Site) -> list[PipeSettings]:
    """List the pipes that have been added to."""
    return [pipe.settings for pipe in await site.app.apipes()]


@routes.get("/api/v1/pipes/{name}")
async def get_pipe(site: Site, name: Name, query: Settings) -> Overview:
    """Give the ids that have members, and the number of members in each state."""
    pipe = await _pipe(site, name, query)
    return Overview(await pipe.aids(), await pipe.acounts())


@routes.post("/api/v1/pipes/{name}/messages")
async def register_messages(site: Site, name: Name, query: Settings, body: Messages) -> Changed:
    """Collect each message's action under its receiver's id, all or none, and say how many were new."""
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
    """Move an id's members to another state, and give them to this caller alone."""
    pipe = await _pipe(site, name, query)
    return await (pipe.amove(id, body.source, body.target) if body.target else pipe.anext(id, body.source))


@routes.post("/api/v1/pipes/{name}/{id}/merge")
async def merge_members(site: Site, name: Name, id: Name, query: Settings, body: Merge) -> list[str]:
    """Copy other states' members into `target`, and give all that it then holds."""
    return await (await _pipe(site, name, query)).amerge(id, body.target, body.sources)
