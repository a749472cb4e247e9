"""`app.schedules`, over HTTP."""

import builtins

from treadle.engines.ops import Op, twins
from treadle.model.schedules import ScheduleInfo
from treadle.web.client.connection import Connection, escape
from treadle.web.client.jobs import RemoteJob, job_made
from treadle.web.schemas import NewSchedule


class RemoteSchedules:
    """An app's periodic jobs over HTTP, with the methods of `app.schedules`. It is `client.schedules`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _add(self, name: str, schedule: NewSchedule) -> Op[ScheduleInfo]:
        """Store a schedule under this name, in place of any earlier one, and return it."""
        return self._connection.request(ScheduleInfo, "PUT", _path_of(name), schedule)

    def _get(self, name: str) -> Op[ScheduleInfo]:
        """Fetch a schedule by its name. Raises ScheduleNotFound if the name is unknown."""
        return self._connection.request(ScheduleInfo, "GET", _path_of(name))

    def _list(self) -> Op[builtins.list[ScheduleInfo]]:
        """Fetch all the schedules, sorted by name."""
        return self._connection.request(builtins.list[ScheduleInfo], "GET", "/api/v1/schedules")

    def _pause(self, name: str) -> Op[ScheduleInfo]:
        """Keep a schedule from enqueueing jobs until it is resumed, and return it."""
        return self._connection.request(ScheduleInfo, "POST", f"{_path_of(name)}/pause")

    def _resume(self, name: str) -> Op[ScheduleInfo]:
        """Let a paused schedule go on from its next tick, and return it. Missed ticks are not caught up."""
        return self._connection.request(ScheduleInfo, "POST", f"{_path_of(name)}/resume")

    def _run_now(self, name: str) -> Op[RemoteJob]:
        """Enqueue an extra run of a schedule, and return its job.

        If runs must not overlap and one is unfinished, that run is returned instead, with `created` false.
        """
        return job_made(self._connection, f"{_path_of(name)}/run-now")

    def _remove(self, name: str) -> Op[bool]:
        """Delete a schedule, and return whether it existed. The jobs that it has enqueued stay."""
        return self._connection.any_changed("DELETE", _path_of(name))

    add, aadd = twins(_add)
    get, aget = twins(_get)
    list, alist = twins(_list)
    pause, apause = twins(_pause)
    resume, aresume = twins(_resume)
    run_now, arun_now = twins(_run_now)
    remove, aremove = twins(_remove)


def _path_of(name: str) -> str:
    return f"/api/v1/schedules/{escape(name)}"
