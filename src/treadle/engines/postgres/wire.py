"""Calls the schema's functions, retries where that is safe, and turns failures into Treadle's errors."""

import re
import time
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import psycopg
from msgspec import Struct

from treadle.engines.ops import Alarm, Op, Sleep, waiting_since
from treadle.engines.postgres import greeting, schema
from treadle.engines.postgres.arguments import Argument, Decoder, decoder_for, first_key
from treadle.engines.postgres.link import Link, Question, Refused
from treadle.engines.postgres.pool import Pool
from treadle.engines.postgres.settings import Settings
from treadle.engines.records import ConditionFailed, MissingParent
from treadle.model.errors import DuplicateJob, OutcomeUnknown, StoreError, StoreFull, StoreUnavailable
from treadle.model.interrupts import pass_on_interrupt

# A call that meets one of these has changed nothing: a lock timeout, a conflict, a deadlock, or a demoted server.
_NOT_APPLIED = ("55P03", "40001", "40P01", "25006")
# With these, the connection is lost or the call was stopped, perhaps after its commit.
_INTERRUPTED = ("08", "57", "53200", "53300")
_SCHEMA_CHANGED = ("3F000", "42883", "42P01")
_DISK_FULL, _NO_PRIVILEGE = "53100", "42501"
# libpq gives no code for a connection that fails, so these are known by their words.
_LOGIN_REFUSED = re.compile(
    "authentication failed|no password supplied|pg_hba.conf|does not exist|no such (user|database)"
    "|permission denied|not permitted to log in|certificate|invalid .* value"
)
_ANY = decoder_for(Any)
# After an enqueue that took less than this many seconds, the next may keep other writes waiting for its flush to disk.
_QUICK = 0.0005


class _Call(Struct, gc=False):
    """One call, over all of its tries."""

    statement: bytes
    arguments: Sequence[Argument]
    writes: bool
    has_receipt: bool
    in_doubt: bool = False  # whether the last try may have made the write
    receipt: tuple[int, int] | None = None  # that of the last try
    link: Link | None = None  # that of the last try


class Wire:
    """The way to one schema, through which every call of an engine goes.

    A call returns what its decoder makes of the reply, which by default is a value and some blobs.
    """

    def __init__(self, settings: Settings, name: str) -> None:
        self.settings = settings
        self.address = settings.address
        self.schema = name
        self.connect = partial(greeting.connect, settings, name)
        self._is_quick = False  # whether the last `insert_one` ended within `_QUICK`
        self._pool = Pool(settings.connections - 1, self.connect)  # The last connection is the listener's.

    def read(self, function: str, *arguments: Argument, decoder: Decoder = _ANY) -> Op[Any]:
        return self._call(self._reading(function, arguments), decoder)

    def read_on(self, link: Link, function: str, *arguments: Argument, decoder: Decoder) -> Op[Any]:
        """Read on the caller's own link, in one try."""
        call = self._reading(function, arguments)
        return decoder((yield from self._try(call, link, self.settings.timeout / 2)))

    def write(self, function: str, *arguments: Argument, decoder: Decoder = _ANY) -> Op[Any]:
        """Make a write exactly once. If its reply is lost, its receipt tells whether it must be sent again."""
        return self._call(self._writing(function, arguments, has_receipt=True), decoder)

    def write_without_receipt(self, function: str, *arguments: Argument, decoder: Decoder) -> Op[Any]:
        """Make a write whose reply is too large to keep. If that is lost, it raises OutcomeUnknown at once."""
        return self._call(self._writing(function, arguments, has_receipt=False), decoder)

    def insert_one(self, *arguments: Argument) -> Op[int]:
        """Call the procedure of that name, which finishes its own write, and return the job's key."""
        call, began = _Call(_insert_one(self.schema, self._is_quick), arguments, True, True), time.monotonic()
        self._is_quick = False  # It stays so if the call fails.
        key: int = yield from self._call(call, first_key)
        self._is_quick = time.monotonic() - began < _QUICK
        return key

    def close(self) -> None:
        self._pool.close()

    def _reading(self, function: str, arguments: Sequence[Argument]) -> _Call:
        return _Call(_statement(self.schema, function, len(arguments), False), arguments, False, False)

    def _writing(self, function: str, arguments: Sequence[Argument], *, has_receipt: bool) -> _Call:
        return _Call(_statement(self.schema, function, len(arguments), True), arguments, True, has_receipt)

    def _call(self, call: _Call, decoder: Decoder) -> Op[Any]:
        timeout, pause, has_reconnected = self.settings.timeout, 0.0, False
        deadline = (waiting_since.get() or time.monotonic()) + timeout
        while True:
            turn, link = Alarm(), None
            try:
                if (link := (yield from self._pool.take(turn, deadline, timeout))) is None:
                    raise psycopg.OperationalError("every connection is waiting for it")
                patience = timeout / 2
                if pause or waiting_since.get():
                    patience = min(max(deadline - time.monotonic(), timeout / 10), patience)
                return decoder((yield from self._try(call, link, patience)))
            except (Refused, psycopg.Error) as error:
                code = error.code if isinstance(error, Refused) else ""
                if link and not code.startswith("TR"):
                    link.close()
                    link = None
                    self.close()  # What broke this link has probably broken the others.
                pass_on_interrupt(error)
                if code in _SCHEMA_CHANGED and not has_reconnected:
                    # A new connection finds a newer format, or makes the schema again.
                    has_reconnected = True
                    continue
                self._raise_if_final(error, code, call)
                if (call.in_doubt and not call.has_receipt) or time.monotonic() + pause > deadline:
                    raise self._unavailable(error, call) from None
            except BaseException as error:
                if link:
                    link.close()  # Otherwise its reply would go to the next caller.
                    link = None
                elif isinstance(error, StoreError) and call.in_doubt:  # A new connection was refused.
                    raise self._unavailable(error, call) from error
                raise
            finally:
                self._pool.leave(turn, link)
            yield Sleep(pause)
            pause = min(2 * pause + 0.005, 0.2)

    def _try(self, call: _Call, link: Link, patience: float) -> Op[bytes]:
        # After a fork the receipt is the parent's, and the child makes the write as if it had forked just before.
        if call.in_doubt and call.receipt and call.link and not call.link.is_inherited:
            recall = _statement(self.schema, "recall", 2, True)
            if reply := (yield Question(link, recall, (*call.receipt, None, None), patience)):
                return bytes(reply)
            call.in_doubt = False
        statement, arguments = call.statement, call.arguments
        if call.has_receipt:
            call.receipt, call.link = (link.opened, next(link.tokens)), link
        if call.writes:
            arguments = (*arguments, *(call.receipt or (None, None)))
        if link.is_direct and statement not in link.prepared:
            yield from link.prepare(statement, patience)
        call.in_doubt = call.writes
        try:
            reply = yield Question(link, statement, arguments, patience)
        except Refused as refusal:
            call.in_doubt &= not refusal.code or refusal.code.startswith(_INTERRUPTED)
            raise
        return reply  # type: ignore[no-any-return]

    def _raise_if_final(self, error: Exception, code: str, call: _Call) -> None:
        """Raise the Treadle error that this failure stands for, or return if another try may succeed."""
        is_login = not code and _LOGIN_REFUSED.search(str(error))
        if not is_login and (not code or code in _NOT_APPLIED or code.startswith(_INTERRUPTED)):
            return
        if call.in_doubt:
            raise self._unavailable(error, call) from None
        if is_login:
            raise StoreError(f"{self.address} refused the connection: {_reason(error)}.") from None
        if code == schema.DUPLICATE:
            raise DuplicateJob(str(error)) from None
        if code == schema.MISSING_PARENT:
            raise MissingParent(int(str(error))) from None
        if code == schema.CONDITION_FAILED:
            raise ConditionFailed from None
        if code == _DISK_FULL:
            raise StoreFull(
                f"The disk of {self.address} is full. Free some room, or lower App(keep=)."
            ) from None
        advice = (
            " `treadle schema --grant ROLE` prints the rights that it needs." if code == _NO_PRIVILEGE else ""
        )
        raise StoreError(f"{self.address} refused a call: {_reason(error)}.{advice}") from None

    def _unavailable(self, failure: Exception, call: _Call) -> StoreUnavailable:
        if call.in_doubt:
            return OutcomeUnknown(
                f"{self.address} did not confirm a write ({_reason(failure)}). It may have been made."
            )
        return StoreUnavailable(
            f"{self.address} is not available ({_reason(failure)}). Check the URL, and that it is running."
        )


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


@cache
def _statement(schema: str, function: str, count: int, writes: bool) -> bytes:
    """Return the SQL for a call with `count` arguments. A write has two more, for its receipt."""
    call = f'"{schema}".{function}({", ".join(f"${n + 1}" for n in range(count))})'
    if not writes:
        return f"SELECT {call}".encode()
    return f'CALL "{schema}".finish_write({call}, ${count + 1}, ${count + 2})'.encode()


@cache
def _insert_one(schema: str, is_quick: bool) -> bytes:
    return f'CALL "{schema}".insert_one($1, $2, $3, $4, $5, $6, {is_quick}, NULL)'.encode()
