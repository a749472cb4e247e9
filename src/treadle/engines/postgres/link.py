"""One connection to PostgreSQL. It uses libpq's calls that do not block, so both kinds of caller can wait on it."""

import asyncio
import itertools
import os
import select
import selectors
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from msgspec import Struct
from psycopg.pq import DiagnosticField, ExecStatus

from treadle.engines.forks import reset_in_child
from treadle.engines.ops import Blocking, Op, Request, arun, run
from treadle.engines.postgres.arguments import Argument, pack
from treadle.engines.postgres.schema import TOKEN_ROUND
from treadle.engines.postgres.settings import Settings

_BINARY = 1


class Refused(Exception):
    """The server answered a statement with an error. `code` is its SQLSTATE, or "" if the connection broke."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Ready(Struct, gc=False):
    """A step that waits until a socket can be read, or with `to_write` also written. It gives False on a timeout."""

    socket: int
    timeout: float
    to_write: bool = False

    def run(self) -> bool:
        if hasattr(select, "poll"):  # It is quicker than a selector, which Windows needs.
            poll = select.poll()
            poll.register(self.socket, select.POLLIN | (select.POLLOUT if self.to_write else 0))
            return bool(poll.poll(1000 * self.timeout))
        with selectors.DefaultSelector() as selector:
            selector.register(
                self.socket, selectors.EVENT_READ | (selectors.EVENT_WRITE if self.to_write else 0)
            )
            return bool(selector.select(self.timeout))

    async def arun(self) -> bool:
        loop = asyncio.get_running_loop()
        woken: asyncio.Future[bool] = loop.create_future()

        def wake(is_ready: bool) -> None:
            if not woken.done():
                woken.set_result(is_ready)

        try:
            loop.add_reader(self.socket, wake, True)
        except NotImplementedError:  # The default loop on Windows cannot watch another library's socket.
            return await loop.run_in_executor(None, self.run)
        timer = loop.call_later(self.timeout, wake, False)
        try:
            if self.to_write:
                loop.add_writer(self.socket, wake, True)
            return await woken
        finally:
            timer.cancel()
            loop.remove_reader(self.socket)
            if self.to_write:
                loop.remove_writer(self.socket)


class Question(Request):
    """A step that sends a statement, and gives its one value in the binary format."""

    link: "Link"
    statement: bytes
    arguments: Sequence[Argument]
    patience: float
    is_sent: bool = False

    def send(self) -> None:
        with suppress(psycopg.Error):  # `run` tries again, and raises.
            self.link.send(self.statement, self.arguments)
            self.is_sent = True

    def run(self) -> bytes | None:
        return run(self._ask())

    def arun(self) -> Coroutine[Any, Any, bytes | None]:
        return arun(self._ask())

    def _ask(self) -> Op[bytes | None]:
        if not self.is_sent:
            self.link.send(self.statement, self.arguments)
        return self.link.answer(self.patience)


class Link:
    """A connection that carries one statement at a time. After any error but `Refused`, it must be closed."""

    def __init__(self, connection: psycopg.Connection, process: int) -> None:
        self._connection = connection
        self._libpq = connection.pgconn
        self._process = process
        self.prepared: dict[bytes, bytes] = {}
        self.server_process = self._libpq.backend_pid  # A pooler makes one up.
        self.is_direct = False  # whether every statement goes to the same server process
        self.used_at = time.monotonic()
        # These identify the receipts of this connection's writes.
        self.opened = 0
        self.tokens = itertools.count(int.from_bytes(os.urandom(5)) * TOKEN_ROUND)
        reset_in_child(self, Link._detach)

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that opened the link."""
        return self._process != os.getpid()

    def _detach(self) -> None:
        """Cut a forked child off from its parent's socket, so that using the link fails and closing it is harmless.

        Greenlets outlive a fork, as does a call whose signal handler forks.
        """
        if self.is_inherited and not self._connection.closed:
            with open(os.devnull, "rb") as nothing:  # noqa: PTH123
                os.dup2(nothing.fileno(), self._libpq.socket, inheritable=False)

    @classmethod
    def open(cls, settings: Settings) -> Op["Link"]:
        process = os.getpid()
        return cls((yield Blocking(lambda: psycopg.connect(autocommit=True, **settings.parameters))), process)

    def prepare(self, statement: bytes, patience: float) -> Op[None]:
        """Have the server parse a statement once. It is only for a direct link, since a pooler changes the process."""
        self._libpq.send_prepare(name := b"%d" % len(self.prepared), statement)
        yield from self.answer(patience)
        self.prepared[statement] = name

    def send(self, statement: bytes, arguments: Sequence[Argument]) -> None:
        values, formats = pack(arguments)
        if name := self.prepared.get(statement):
            self._libpq.send_query_prepared(name, values, formats, _BINARY)
        else:
            self._libpq.send_query_params(statement, values, None, formats, _BINARY)

    def run_script(self, script: str, patience: float) -> Op[bytes | None]:
        """Run any number of statements, and return the last one's value as text."""
        self._libpq.send_query(script.encode())
        return self.answer(patience)

    def answer(self, patience: float) -> Op[bytes | None]:
        """Finish sending, and read the reply. It gives up if the connection stays silent for `patience` seconds."""
        libpq, value, refusal = self._libpq, None, None
        while libpq.flush():
            yield from self._receive(patience, to_write=True)
        while True:
            while libpq.is_busy():
                yield from self._receive(patience)
            if (result := libpq.get_result()) is None:
                break
            if result.status == ExecStatus.FATAL_ERROR:
                code = result.error_field(DiagnosticField.SQLSTATE) or b""
                message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
                refusal = refusal or Refused(code.decode(), message.decode(errors="replace"))
            else:
                value = result.get_value(0, 0) if result.ntuples else None
        self.used_at = time.monotonic()
        if refusal:
            raise refusal
        return value

    def _receive(self, patience: float, *, to_write: bool = False) -> Op[None]:
        if not (yield Ready(self._libpq.socket, patience, to_write)):
            raise psycopg.OperationalError("no answer in time")
        self._libpq.consume_input()

    def notifications(self, timeout: float) -> list[tuple[str, str]]:
        """Return each notification's channel and payload, after waiting this long if none has arrived."""
        if not (arrived := self._parsed_notifications()) and Ready(self._libpq.socket, timeout).run():
            self._libpq.consume_input()
            arrived = self._parsed_notifications()
        return arrived

    def _parsed_notifications(self) -> list[tuple[str, str]]:
        return [(each.relname.decode(), each.extra.decode()) for each in iter(self._libpq.notifies, None)]

    def is_sound(self) -> bool:
        """Whether the server is still there. It sends nothing to an idle connection, unless it is closing it."""
        return not self._connection.closed and not Ready(self._libpq.socket, 0).run()

    def close(self) -> None:
        self._connection.close()
