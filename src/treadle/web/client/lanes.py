"""A lane, and the overrides of limits, over HTTP."""

from treadle.client.task_limits import Override, as_override
from treadle.engines.ops import Op, twins
from treadle.model import limits
from treadle.model.limits import Duration
from treadle.model.operations import LaneInfo
from treadle.policy.throttling import Limit
from treadle.web.client.connection import Connection, NamedResource, escape
from treadle.web.schemas import NewOverride


class RemoteLane(NamedResource):
    """A lane over HTTP, with the methods of `Lane`. `client.lane(name)` returns one."""

    _collection = "/api/v1/lanes"

    def _info(self) -> Op[LaneInfo]:
        """Fetch the lane's backlog, and whether it is paused."""
        return self._connection.request(LaneInfo, "GET", self._path)

    def _pause(self, duration: Duration | None = None) -> Op[None]:
        """Keep workers from starting the lane's jobs, for `duration` or else until `resume`."""
        seconds = None if duration is None else limits.seconds("duration", duration, positive=True)
        yield from self._connection.request(LaneInfo, "POST", f"{self._path}/pause", duration=seconds)

    def _resume(self) -> Op[None]:
        """End a pause, so that workers start the lane's jobs again."""
        yield from self._connection.request(LaneInfo, "POST", f"{self._path}/resume")

    info, ainfo = twins(_info)
    pause, apause = twins(_pause)
    resume, aresume = twins(_resume)


class RemoteLimits:
    """The overrides of limits over HTTP, with the methods of `app.limits`. It is `client.limits`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _set(self, name: str, limit: Limit, *, lane: str | int | None = None) -> Op[None]:
        """Have the server override the limit of a task, a shared limit, or one lane of either."""
        limit = as_override(limit)
        body = NewOverride(limit.running, limit.rate_as_text, _label(lane))
        yield from self._connection.request(Override, "PUT", f"/api/v1/limits/{escape(name)}", body)

    def _clear(self, name: str, *, lane: str | int | None = None) -> Op[bool]:
        """Have the server remove an override. Returns whether there was one."""
        return self._connection.any_changed("DELETE", f"/api/v1/limits/{escape(name)}", lane=_label(lane))

    def _list(self) -> Op[list[Override]]:
        """Fetch the overrides, in order of name and lane."""
        return self._connection.request(list[Override], "GET", "/api/v1/limits")

    set, aset = twins(_set)
    clear, aclear = twins(_clear)
    list, alist = twins(_list)


def _label(lane: str | int | None) -> str | None:
    return None if lane is None else limits.label("lane", lane)
