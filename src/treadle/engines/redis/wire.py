"""Sends commands to the right server, retries them where that is safe, and turns failures into Treadle's errors."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from redis import exceptions

from treadle.engines.formats import NewerFormat, check_format
from treadle.engines.ops import Blocking, Op, Request, Sleep, waiting_since
from treadle.engines.records import ConditionFailed, MissingParent
from treadle.engines.redis import scripts
from treadle.engines.redis.link import Link, NotSent
from treadle.engines.redis.node import Node
from treadle.engines.redis.packing import Command, pack
from treadle.engines.redis.topology import Topology
from treadle.model.errors import (
    DuplicateJob,
    OutcomeUnknown,
    StoreError,
    StoreFull,
    StoreUnavailable,
    WrongType,
)
from treadle.model.interrupts import pass_on_interrupt

_ASKING = (b"ASKING",)
_TRANSIENT = (
    exceptions.TryAgainError,
    exceptions.ClusterDownError,
    exceptions.ReadOnlyError,
    exceptions.BusyLoadingError,
)
_TRANSIENT_CODES = ("BUSY ", "NOREPLICAS ", "MISCONF ", "READONLY ")
_CLUSTER_ERRORS = {
    "MOVED": exceptions.MovedError,
    "ASK": exceptions.AskError,
    "TRYAGAIN": exceptions.TryAgainError,
    "CLUSTERDOWN": exceptions.ClusterDownError,
    "MASTERDOWN": exceptions.MasterDownError,
}
UNDECLARED_KEYS = (
    "refuses scripts that use keys which they did not declare, and Treadle's scripts do. Use Redis 7 or later, "
    "Valkey, or a service that runs one of them unchanged."
)


class Send(Request):
    """A step that sends commands to one server, and gives their replies."""

    node: Node
    commands: Sequence[Command]
    reply_bytes: int = 0
    patience: float | None = None
    sent: Link | Exception | None = None

    def send(self) -> None:
        try:
            self.sent = self.node.write(pack(*self.commands), self.patience)
        except Exception as error:
            self.sent = error

    def run(self) -> list[Any]:
        if isinstance(self.sent, Exception):
            raise self.sent
        link = self.sent or self.node.write(pack(*self.commands), self.patience)
        return self.node.read(link, len(self.commands))

    def arun(self) -> Any:
        request = list(pack(*self.commands))
        size = sum(map(len, request)) + self.reply_bytes
        return self.node.asend(request, len(self.commands), size, self.patience)


class Wire:
    """The way to one Redis deployment, through which every command of an engine goes."""

    migrate: Callable[[], Op[None]]
    """What to do when a script finds its namespace in an older format. The engine sets it."""

    def __init__(self, topology: Topology, address: str, timeout: float) -> None:
        self.topology = topology
        self.address = address
        self.timeout = timeout

    def call(
        self,
        key: bytes,
        command: Command,
        *,
        script: scripts.Script | None = None,
        before: Sequence[Command] = (),
        writes: bool = False,
        resend: bool = True,
        reply_bytes: int = 0,
        node: Node | None = None,
        since: float | None = None,
    ) -> Op[Any]:
        """Send `command` to the server that holds `key`, or to `node`, and return the reply.

        It follows a cluster's redirects, and retries until the timeout, which counts from `since` or else from now.
        If `resend` is false, a command that may have run is never sent again. If `writes` is true and the command may
        have run, a failure raises OutcomeUnknown.

        Give `script` when the command is an EVALSHA, in case the server lacks the script. Commands in `before` go
        ahead in the same round trip, and must be safe to repeat. `reply_bytes` allows an asyncio call time for a
        large reply.
        """
        topology, now, since = self.topology, time.monotonic(), since or waiting_since.get()
        deadline, pause, redirect_to = (since or now) + self.timeout, 0.0, None
        in_doubt = logged_out = False  # `in_doubt` means that an earlier try may have run.
        patience = self._patience(deadline) if since else None
        if topology.tokens and now > topology.tokens.ask_at:
            yield Blocking(topology.renew_logins)
        while True:
            try:
                target = redirect_to or node or topology.node_for(key)
                if target is None:
                    yield Blocking(topology.discover, max(deadline, time.monotonic() + self.timeout / 10))
                    patience = self._patience(deadline)
                    continue
                commands: Sequence[Command] = (*before, command)
                if redirect_to:
                    redirect_to, commands = None, [each for part in commands for each in (_ASKING, part)]
                replies = yield Send(target, commands, reply_bytes, patience)
                for reply in replies:
                    if isinstance(reply, Exception):
                        raise _with_its_class(reply)
                return replies[-1]
            except exceptions.NoScriptError:
                assert script
                command, script = (b"EVAL", script.source, *command[2:]), None  # EVAL also caches the script.
                continue
            except exceptions.AskError as redirect:
                failure: BaseException = redirect
                elsewhere = topology.node_at(redirect.node_addr)
                redirect_to = None if isinstance(redirect, exceptions.MovedError) else elsewhere
            except NotSent as unsent:
                pass_on_interrupt(unsent)
                failure = unsent.__cause__ or unsent
                self._raise_if_final(failure, in_doubt and writes)
            except (exceptions.RedisError, OSError) as error:
                pass_on_interrupt(error)
                if str(error).startswith("MIGRATE "):
                    yield from self.migrate()
                    continue
                if isinstance(error, exceptions.AuthenticationError) and not logged_out:
                    logged_out = True  # The token may have expired, and a new connection logs in afresh.
                    continue
                failure = error
                self._raise_if_final(error, in_doubt and writes)
                in_doubt |= not isinstance(error, (exceptions.ResponseError, *_TRANSIENT))
            except Exception as error:  # Interrupted code in redis-py can fail in its own clean-up.
                pass_on_interrupt(error)
                raise
            if not redirect_to:
                topology.invalidate()
            if (in_doubt and not resend) or time.monotonic() + pause > deadline:
                raise self._unavailable(failure, in_doubt and writes) from failure
            yield Sleep(pause)
            pause, patience = min(2 * pause + 0.005, 0.2), self._patience(deadline)

    def _patience(self, deadline: float) -> float | None:
        """Return how long the next try may wait for the server, or None for the usual half of the timeout."""
        left = deadline - time.monotonic()
        return max(left, self.timeout / 10) if left < self.timeout / 2 else None

    def _raise_if_final(self, error: BaseException, may_have_written: bool) -> None:
        """Raise if no retry can help. The error is OutcomeUnknown if an earlier try may have made the write."""
        try:
            self._raise_if_permanent(error)
        except StoreError as refusal:
            # This refusal does not show whether an earlier try made the write.
            if may_have_written and type(refusal) in (StoreFull, StoreError, NewerFormat):
                raise self._unavailable(refusal, True) from error
            raise

    def _raise_if_permanent(self, error: BaseException) -> None:
        """Raise the Treadle error that this failure stands for, or return if another try may succeed."""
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
        if not isinstance(error, exceptions.ResponseError) or isinstance(error, _TRANSIENT):
            return
        if isinstance(error, exceptions.OutOfMemoryError):
            raise StoreFull(
                f"{self.address} is at its maxmemory. Raise that, purge finished jobs, or lower App(keep=)."
            ) from error
        if text.startswith("WRONGTYPE "):
            raise WrongType(f"A key on {self.address} holds another type of data: {text}") from None
        if text.startswith("NEWER "):
            check_format(int(text.removeprefix("NEWER ")), scripts.FORMAT, self.address)
        if text.startswith("CONDITION "):
            raise ConditionFailed from None
        if text.startswith("NOTFOUND "):
            raise MissingParent(int(text.removeprefix("NOTFOUND "))) from None
        if text.startswith("DUPLICATE "):
            raise DuplicateJob(text.removeprefix("DUPLICATE ")) from None
        if "undeclared key" in text:
            raise StoreError(f"{self.address} {UNDECLARED_KEYS} It said: {text}") from error
        if lacks_permission(error):
            raise StoreError(
                f"{self.address} refused a command, because its user lacks a permission: {text}. "
                "`treadle doctor` prints the ACL rules that this namespace needs."
            ) from error
        if not text.startswith(_TRANSIENT_CODES):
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


def _with_its_class(refusal: Exception) -> Exception:
    """Give a cluster's error its class. Before version 6, redis-py does that only in its own cluster client."""
    code, _, rest = str(refusal).partition(" ")
    return _CLUSTER_ERRORS[code](rest) if code in _CLUSTER_ERRORS else refusal


def lacks_permission(error: BaseException | None) -> bool:
    """Whether an ACL refused the command.

    Inside a script that is a plain error, whose words differ between Redis 7.0 and 7.2.
    """
    return isinstance(error, exceptions.NoPermissionError) or any(
        words in str(error) for words in ("The user executing the script", "ACL failure")
    )
