"""A pipe, over HTTP."""

from collections.abc import Iterable, Mapping
from typing import Any

from treadle.engines.ops import Op, twins
from treadle.structures.pipe_settings import Id, id_text
from treadle.web.client.connection import Connection, NamedResource, escape
from treadle.web.client.jobs import RemoteJob, jobs_made
from treadle.web.schemas import Member, Merge, Messages, Move, Next, Process


class RemotePipe(NamedResource):
    """A pipe over HTTP, with the methods of `Pipe`. `client.pipe(name)` returns one."""

    _collection = "/api/v1/pipes"

    def __init__(self, connection: Connection, name: str, settings: dict[str, Any]) -> None:
        super().__init__(connection, name)
        self._settings = settings

    def _register_messages(self, messages: Iterable[Mapping[str, Any]]) -> Op[int]:
        """Add each message's action to the collector, under its receiver's id. Returns how many were new."""
        body = Messages(list(map(dict, messages)))
        return self._connection.changed("POST", f"{self._path}/register-messages", body, **self._settings)

    def _add(self, id: Id, state: str, member: str) -> Op[bool]:
        """Add a string to an id's members in a state. Returns False if it was already a member."""
        return self._connection.any_changed("POST", self._set(id, state), Member(member), **self._settings)

    def _members(self, id: Id, state: str | None = None) -> Op[list[str]]:
        """Return an id's members in a state, sorted. The default state is the collector."""
        if state is None:
            state, *_ = yield from self._counts(id)  # the collector comes first
        return (yield from self._connection.request(list[str], "GET", self._set(id, state), **self._settings))

    def _move(self, id: Id, source: str, target: str) -> Op[list[str]]:
        """Move all of an id's members from `source` to `target`, and return the members that moved."""
        return self._post(id, "move", Move(source, target))

    def _next(self, id: Id, state: str) -> Op[list[str]]:
        """Move an id's members on from `state` to the state after it, if there is one, and return those that moved."""
        return self._post(id, "next", Next(state))

    def _merge(self, id: Id, target: str, sources: Iterable[str]) -> Op[list[str]]:
        """Copy an id's members from the `sources` states into `target`, and return all that `target` then holds."""
        return self._post(id, "merge", Merge(list(sources), target))

    def _clear(self, id: Id, state: str) -> Op[bool]:
        """Remove an id's members from a state. Returns False if there were none."""
        return self._connection.any_changed("DELETE", self._set(id, state), **self._settings)

    def _drop(self) -> Op[None]:
        """Remove all of the pipe's data. Jobs that were made from it are not affected."""
        yield from self._connection.changed("DELETE", self._path, **self._settings)

    def _ids(self, state: str | None = None) -> Op[list[str]]:
        """Return the ids that have members in `state`, or in any state."""
        return self._connection.request(list[str], "GET", f"{self._path}/ids", state=state, **self._settings)

    def _counts(self, id: Id | None = None) -> Op[dict[str, int]]:
        """Return the number of members in each state, for one id or for the whole pipe."""
        query: dict[str, Any] = {"id": None if id is None else id_text(id), **self._settings}
        return self._connection.request(dict[str, int], "GET", f"{self._path}/counts", **query)

    def _process(self, task: str, id: Id | None = None) -> Op[list[RemoteJob]]:
        """Enqueue the task of this name with `(id, members)` for each id that has collected members, or for one id.

        Returns the jobs.
        """
        body = Process(task, None if id is None else id_text(id))
        return jobs_made(self._connection, f"{self._path}/process", body, **self._settings)

    def _post(self, id: Id, verb: str, body: object) -> Op[list[str]]:
        path = f"{self._path_of(id)}/{verb}"
        return self._connection.request(list[str], "POST", path, body, **self._settings)

    def _set(self, id: Id, state: str) -> str:
        return f"{self._path_of(id)}/states/{escape(state)}"

    def _path_of(self, id: Id) -> str:
        return f"{self._path}/{escape(id_text(id))}"

    register_messages, aregister_messages = twins(_register_messages)
    add, aadd = twins(_add)
    members, amembers = twins(_members)
    move, amove = twins(_move)
    next, anext = twins(_next)
    merge, amerge = twins(_merge)
    clear, aclear = twins(_clear)
    drop, adrop = twins(_drop)
    process, aprocess = twins(_process)
    ids, aids = twins(_ids)
    counts, acounts = twins(_counts)
