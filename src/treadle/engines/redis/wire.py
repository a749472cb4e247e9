"""Sends commands to the right server, tries again where that is safe, and names what went wrong."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from redis import exceptions

from treadle.engines.ops import Blocking, Early, Meanwhile, Op, Sleep, Step
from treadle.engines.records import ConditionFailed
from treadle.engines.redis.link import BROKEN, Link, NotSent
from treadle.engines.redis.node import Command, Node, pack
from treadle.engines.redis.scripts import Script
from treadle.engines.redis.topology import Topology
from treadle.model.errors import (
    DuplicateJob,
    OutcomeUnknown,
    StoreError,
    StoreFull,
    StoreUnavailable,
    WrongType,
)

_ASKING = pack((b"ASKING",))
_PASSING = (
    exceptions.TryAgainError,
    exceptions.ClusterDownError,
    exceptions.ReadOnlyError,
    exceptions.BusyLoadingError,
)
_PASSING_CODES = ("BUSY ", "NOREPLICAS ", "MISCONF ", "READONLY ")


class Send(Struct, gc=False):
    node: Node
    request: bytes
    replies: int
    size: int

    def run(self) -> list[Any]:
        return self.node.send(self.request, self.replies)

    def arun(self) -> Any:
        return self.node.asend(self.request, self.replies, self.size)


class SendEarly(Early):
    """A blocking send that another can follow on the same connection, before this one's reply is read."""

    def __init__(self, node: Node, request: bytes, meanwhile: Callable[[], None]) -> None:
        self._node, self._request, self._meanwhile = node, request, meanwhile
        self._link: Link | None = None
        self._error: Exception | None = None

    def begin(self, after: Step | None) -> bool:
        link = after._link if isinstance(after, SendEarly) and after._node is self._node else None
        if after and not link:
            return False
        try:
            self._link = self._node.write(self._request, link)
        except (NotSent, *BROKEN) as error:
            self._error = error
        return self._error is None

    def run(self) -> list[Any]:
        if self._error:
            raise self._error
        link = self._link or self._node.write(self._request)
        self._meanwhile()
        return self._node.read(link, 1)

    async def arun(self) -> Any:
        raise NotImplementedError

    def abandon(self) -> None:
        if self._link:
            self._link.close()


class Wire:
    def __init__(self, topology: Topology, address: str, timeout: float) -> None:
        self.topology = topology
        self.address = address
        self.timeout = timeout

    def call(
        self,
        key: bytes,
        command: Command,
        *,
        script: Script | None = None,
        before: Sequence[Command] = (),
        writes: bool = False,
        resend: bool = True,
        reply_bytes: int = 0,
        node: Node | None = None,
        meanwhile: Meanwhile = None,
    ) -> Op[Any]:
        """The reply to `command`, sent to the server that holds `key`, or to `node`.

        With a `script`, the command is its EVALSHA. Commands in `before` go ahead of it in the same trip,
        and must be safe to repeat. Without `resend`, a command that may have run is never sent again.
        `meanwhile` is for a blocking caller with nothing `before`.
        """
        request = pack(command)
        if before:
            request = b"".join([*map(pack, before), request])
        deadline, pause, in_doubt, asked = time.monotonic() + self.timeout, 0.0, False, None
        while True:
            try:
                target = asked or node or self.topology.node_for(key)
                if target is None:
                    yield Blocking(self.topology.discover)
                    continue
                size = len(request) + reply_bytes
                if asked:
                    asked, each = None, [_ASKING + pack(part) for part in (*before, command)]
                    replies = yield Send(target, b"".join(each), 2 * len(each), size)
                elif meanwhile:
                    replies = yield SendEarly(target, request, meanwhile)
                else:
                    replies = yield Send(target, request, len(before) + 1, size)
                for reply in replies:
                    if isinstance(reply, Exception):
                        raise reply
                return replies[-1]
            except exceptions.NoScriptError:
                assert script
                command, script = (b"EVAL", script.source, *command[2:]), None  # which also loads it
                request = b"".join(map(pack, (*before, command)))
                continue
            except exceptions.AskError as redirect:
                failure: BaseException = redirect
                elsewhere = self.topology.node_at(redirect.node_addr)
                asked = None if isinstance(redirect, exceptions.MovedError) else elsewhere
            except NotSent as unsent:
                failure = unsent.__cause__ or unsent
                self._raise_if_final(failure, in_doubt and writes)
            except (exceptions.RedisError, OSError) as error:
                failure = error
                self._raise_if_final(error, in_doubt and writes)
                in_doubt |= not isinstance(error, (exceptions.ResponseError, *_PASSING))
            if not asked:
                self.topology.doubt()
            if (in_doubt and not resend) or time.monotonic() + pause > deadline:
                raise self._unavailable(failure, in_doubt and writes) from failure
            yield Sleep(pause)
            pause = min(2 * pause + 0.005, 0.2)

    def _raise_if_final(self, error: BaseException, may_have_written: bool) -> None:
        try:
            self._explain(error)
        except StoreError as refusal:
            if may_have_written and type(refusal) in (
                StoreFull,
                StoreError,
            ):  # it says nothing of the first try
                raise self._unavailable(refusal, True) from error
            raise

    def _explain(self, error: BaseException) -> None:
        """Raises, unless another try may succeed."""
        text = str(error)
        if isinstance(
            error, exceptions.AuthenticationError | exceptions.AuthenticationWrongNumberOfArgsError
        ):
            raise StoreError(
                f"{self.address} refused the login ({text}). Check the user and password."
            ) from None
        if "CERTIFICATE_VERIFY_FAILED" in text:
            raise StoreError(
                f"{self.address} is not trusted ({text}). Add ?ssl_ca_certs=FILE to the URL."
            ) from None
        if not isinstance(error, exceptions.ResponseError) or isinstance(error, _PASSING):
            return
        if isinstance(error, exceptions.OutOfMemoryError):
            raise StoreFull(
                f"{self.address} is at its maxmemory. Raise that, purge finished jobs, or lower App(keep=)."
            ) from error
        if text.startswith("WRONGTYPE "):
            raise WrongType(f"A key on {self.address} holds another type of data: {text}") from None
        if text.startswith("CONDITION "):
            raise ConditionFailed from None
        if text.startswith("DUPLICATE "):
            raise DuplicateJob(text.removeprefix("DUPLICATE ")) from None
        if not text.startswith(_PASSING_CODES):
            raise StoreError(f"{self.address} refused a command: {text}") from error

    def _unavailable(self, failure: BaseException, may_have_written: bool) -> StoreUnavailable:
        reason = str(failure).rstrip(".") or "no answer in time"
        if may_have_written:
            return OutcomeUnknown(
                f"{self.address} did not confirm a write ({reason}). It may have been made."
            )
        return StoreUnavailable(
            f"{self.address} is not available ({reason}). Check the URL, and that it is running."
        )
