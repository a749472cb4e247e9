"""A stream, over HTTP."""

from typing import Any

from msgspec import UNSET

from treadle.engines.ops import Op, twins
from treadle.ingest.streams.stream import StreamInfo
from treadle.web.client.connection import NamedResource
from treadle.web.client.jobs import RemoteJob, job_made
from treadle.web.schemas import Restart


class RemoteStream(NamedResource):
    """A stream over HTTP, with the methods of `Stream`. `client.stream_named(name)` returns one."""

    _collection = "/api/v1/streams"

    def _info(self) -> Op[StreamInfo]:
        """Fetch the stream's state and its position in the source."""
        return self._connection.request(StreamInfo, "GET", self._path)

    def _stop(self) -> Op[None]:
        """Stop the stream and keep its cursor, so that `restart` can resume it."""
        yield from self._connection.request(StreamInfo, "POST", f"{self._path}/stop")

    def _restart(self, cursor: Any = UNSET) -> Op[RemoteJob]:
        """Start the stream again from its last checkpoint or from `cursor`, and return its job.

        None is the beginning.
        """
        return job_made(self._connection, f"{self._path}/restart", Restart(cursor))

    info, ainfo = twins(_info)
    stop, astop = twins(_stop)
    restart, arestart = twins(_restart)
