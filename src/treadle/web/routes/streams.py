"""The streams that the served app declares: listing, stopping and restarting them."""

from msgspec import UNSET

from treadle.ingest.streams.stream import StreamInfo
from treadle.web.routing import Routes
from treadle.web.schemas import Enqueued, Name, Restart
from treadle.web.site import Site

routes = Routes("Streams")


@routes.get("/api/v1/streams")
async def list_streams(site: Site) -> list[StreamInfo]:
    """List the streams, by name."""
    return await site.app.astreams()


@routes.get("/api/v1/streams/{name}")
async def get_stream(site: Site, name: Name) -> StreamInfo:
    """Show a stream."""
    return await site.app.stream_named(name).ainfo()


@routes.post("/api/v1/streams/{name}/stop")
async def stop_stream(site: Site, name: Name) -> StreamInfo:
    """Stop a stream until it is restarted. It keeps its cursor."""
    await site.app.stream_named(name).astop()
    return await get_stream(site, name)


@routes.post("/api/v1/streams/{name}/restart")
async def restart_stream(site: Site, name: Name, body: Restart) -> Enqueued:
    """Run a stream again, and give its new job. A cursor is converted by the stream's annotation."""
    stream = site.app.stream_named(name)
    job = await stream.arestart(UNSET if body.cursor is UNSET else stream.cursor_from(body.cursor))
    return Enqueued(job.id, job.created)
