"""A pipe, over HTTP."""

from collections.abc import Iterable, Mapping
from typing import Any

from treadle.engines.ops import Op, twins
from treadle.structures.pipe_settings import Id, id_text
from treadle.web.client.connection import Connection, escape
from treadle.web.schemas import Member, Merge, Messages, Move, Overview


class RemotePipe:
    """Its methods are those of `Pipe`."""

    def __init__(self, connection: Connection, name: str, settings: dict[str, Any]) -> None:
        self.name = name
        self._connection = connection
        self._path = f"/api/v1/pipes/{escape(name)}"
        self._settings = settings

    def __repr__(self) -> str:
        return f"<RemotePipe {self.name}>"

    def _register_messages(self, messages: Iterable[Mapping[str, Any]]) -> Op[int]:
        body = Messages(list(map(dict, messages)))
        return self._connection.changed("POST", f"{self._path}/messages", body, **self._settings)

    def _add(self, id: Id, state: str, member: str) -> Op[bool]:
        return self._connection.any_changed("POST", self._set(id, state), Member(member), **self._settings)

    def _members(self, id: Id, state: str) -> Op[list[str]]:
        return self._connection.request(list[str], "GET", self._set(id, state), **self._settings)

    def _move(self, id: Id, source: str, target: str) -> Op[list[str]]:
        return self._post(id, "move", Move(source, target))

    def _next(self, id: Id, state: str) -> Op[list[str]]:
        return self._post(id, "move", Move(state))

    def _merge(self, id: Id, target: str, sources: Iterable[str]) -> Op[list[str]]:
        return self._post(id, "merge", Merge(list(sources), target))

    def _clear(self, id: Id, state: str) -> Op[bool]:
        return self._connection.any_changed("DELETE", self._set(id, state), **self._settings)

    def _ids(self) -> Op[list[str]]:
        return (yield from self._overview()).ids

    def _counts(self) -> Op[dict[str, int]]:
        return (yield from self._overview()).counts

    def _overview(self) -> Op[Overview]:
        return self._connection.request(Overview, "GET", self._path, **self._settings)

    def _post(self, id: Id, verb: str, body: object) -> Op[list[str]]:
        return self._connection.request(
            list[str], "POST", f"{self._path_of(id)}/{verb}", body, **self._settings
        )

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
    ids, aids = twins(_ids)
    counts, acounts = twins(_counts)
