"""The tables in a user's database that take jobs and steps in the user's own transactions. See `sql/outbox.sql`."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from treadle.engines.ops import Op
from treadle.engines.postgres.arguments import decoder_for, numbers
from treadle.engines.postgres.engine import PostgresEngine
from treadle.engines.postgres.user_connections import Fetch, UserConnection, sqlstate_of
from treadle.model.errors import InvalidOption

StepStatus: TypeAlias = Literal["new", "saved", "used"]

_NO_SUCH_SCHEMA = ("3F000", "42883")
_STEP = decoder_for(StepStatus)


class Outbox:
    """One namespace's outbox. Its engine is the app's store, or else one that holds nothing but the outbox."""

    def __init__(self, engine: PostgresEngine) -> None:
        self.engine = engine
        self._wire = engine.wire
        self._identity: str | None = None
        self._is_in: dict[object, bool] = {}

    def identity(self) -> Op[str]:
        """Return what tells this outbox from all others. The first call creates the schema if it is missing."""
        if self._identity is None:
            yield from self.look()
        assert self._identity
        return self._identity

    def look(self) -> Op[tuple[range, bool]]:
        """Return the range of the rows' ids, and whether new rows are announced to `engine.wakeups`."""
        (self._identity, oldest, newest, announces), _ = yield from self._wire.read("read_outbox")
        return range(oldest, newest + 1) if oldest else range(0), announces

    def announce(self, wanted: bool) -> Op[None]:
        yield from self._wire.write("announce_outbox", wanted)

    def stage(self, store: str, *, is_worker: bool, patience: float) -> Op[tuple[int | None, list[bytes]]]:
        """Return the number and the jobs of the batch that is to be moved into this store, if there is one."""
        number, jobs = yield from self._wire.write("stage_outbox", store, is_worker, patience)
        return number, jobs

    def unstage(self, number: int) -> Op[None]:
        yield from self._wire.write("unstage_outbox", number)

    def jobs_with_old_steps(self, after: int, seconds: float) -> Op[list[int]]:
        return list((yield from self._wire.read("jobs_with_old_steps", after, seconds))[0])

    def delete_steps(self, keys: Sequence[int]) -> Op[None]:
        yield from self._wire.write("delete_transaction_steps", numbers(keys))

    # The methods below run on the user's connection.

    def is_reached_by(self, connection: UserConnection) -> Op[bool]:
        """Whether the connection leads to this outbox's database. Asking leaves its transaction usable."""
        if not connection.is_postgres:
            return False
        if (known := self._is_in.get(connection.database)) is None:
            identity, function = (yield from self.identity()), f'"{self._wire.schema}".identity()'
            known = bool((yield Fetch(connection, f"SELECT to_regprocedure('{function}') IS NOT NULL")))
            known = known and (yield Fetch(connection, f"SELECT {function}")) == identity
            if connection.database is not None:
                self._is_in[connection.database] = known
        return known

    def add(self, connection: UserConnection, jobs: list[bytes]) -> Op[None]:
        identity = yield from self.identity()
        yield from self._call(connection, "add_to_outbox({}, {}, {})", identity, jobs, connection.may_notify)

    def begin_step(
        self, connection: UserConnection, key: int, name: str, attempt: int
    ) -> Op[tuple[StepStatus, bytes | None]]:
        """Take a step for an attempt. Returns its status, and any value that was saved for it."""
        identity = yield from self.identity()
        reply = yield from self._call(connection, "begin_step({}, {}, {}, {})", identity, key, name, attempt)
        status, (value,) = _STEP(bytes(reply))
        return status, value

    def finish_step(self, connection: UserConnection, key: int, name: str, value: bytes) -> Op[bool]:
        """Save a step's value. Returns False if the transaction that began the step has been rolled back."""
        return bool((yield from self._call(connection, "finish_step({}, {}, {})", key, name, value)))

    def _call(self, connection: UserConnection, call: str, *arguments: object) -> Op[Any]:
        answer, aborted = None, ""
        try:
            # Asking first keeps the transaction usable, but is worth its time only if the answer can be remembered.
            if connection.database is None or (yield from self.is_reached_by(connection)):
                answer = yield Fetch(connection, f'SELECT "{self._wire.schema}".{call}', arguments)
        except Exception as error:
            if sqlstate_of(error) not in _NO_SUCH_SCHEMA:
                raise
            aborted = " PostgreSQL has aborted the connection's transaction."
        if answer is None:
            self._identity, self._is_in = None, {}  # The database may have been made anew.
            raise InvalidOption(
                f"The connection leads to another database than {self.engine.address}, where this app's workers look "
                f"for jobs. Name the connection's database as the app's URL, or as its outbox=.{aborted}"
            )
        return answer
