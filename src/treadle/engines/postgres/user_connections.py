"""Runs Treadle's statements on a connection that the user has opened with some other library.

None of those libraries is imported here before the user has imported it.
"""

import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from typing import Any

from msgspec import Struct

from treadle.model.errors import InvalidOption

_KINDS = "a psycopg or asyncpg connection, a SQLAlchemy session or connection, or a Django connection"


class UserConnection:
    """A user's connection. A subclass writes the blocking methods or the asyncio ones, as its library has them."""

    is_async = False
    is_postgres = True
    may_notify = True  # PostgreSQL cannot prepare a transaction that has, for a two-phase commit.
    database: object = None  # Equal for all connections to one database, if the library can tell.

    def __init__(self, given: Any) -> None:
        self.given = given

    def fetch(self, sql: str, arguments: Sequence[Any]) -> Any:
        """Run a query that has {} in place of each argument, and return its one value."""
        raise InvalidOption("The connection is an async one, so use aenqueue, aenqueue_many, amap or astep.")

    async def afetch(self, sql: str, arguments: Sequence[Any]) -> Any:
        return self.fetch(sql, arguments)

    def savepoint(self) -> AbstractContextManager[object]:
        """Return a context whose work is undone if it raises. It is a transaction of its own if none is open."""
        raise InvalidOption("The connection is an async one, so use astep.")

    def asavepoint(self) -> AbstractAsyncContextManager[object]:
        return _Awaited(self.savepoint())


class _Awaited(Struct):
    """Lets `async with` use a blocking context."""

    context: AbstractContextManager[object]

    async def __aenter__(self) -> None:
        self.context.__enter__()

    async def __aexit__(self, *error: Any) -> None:
        self.context.__exit__(*error)


class Fetch(Struct):
    """A step that runs a query on a user's connection."""

    connection: UserConnection
    sql: str
    arguments: Sequence[Any] = ()

    def run(self) -> Any:
        return self.connection.fetch(self.sql, self.arguments)

    def arun(self) -> Any:
        return self.connection.afetch(self.sql, self.arguments)


def _with_percent_signs(sql: str, arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    return sql.replace("{}", "%s"), arguments


class _AnyPsycopg(UserConnection):
    def __init__(self, given: Any) -> None:
        super().__init__(given)
        self.database = None if given.closed else (given.pgconn.host, given.pgconn.port, given.pgconn.db)


class _Psycopg(_AnyPsycopg):
    def fetch(self, sql: str, arguments: Sequence[Any]) -> Any:
        import psycopg

        # The connection's own cursors may use other placeholders, or give other kinds of row.
        with psycopg.Cursor(self.given, row_factory=psycopg.rows.scalar_row) as cursor:
            return cursor.execute(*_with_percent_signs(sql, arguments)).fetchone()

    def savepoint(self) -> AbstractContextManager[object]:
        if not self.given.autocommit and not self.given.info.transaction_status:
            self.fetch("SELECT 1", ())  # This begins the transaction that the user is going to commit.
        return self.given.transaction()  # type: ignore[no-any-return]


class _AsyncPsycopg(_AnyPsycopg):
    is_async = True

    async def afetch(self, sql: str, arguments: Sequence[Any]) -> Any:
        import psycopg

        async with psycopg.AsyncCursor(self.given, row_factory=psycopg.rows.scalar_row) as cursor:
            return await (await cursor.execute(*_with_percent_signs(sql, arguments))).fetchone()

    @asynccontextmanager
    async def asavepoint(self) -> AsyncIterator[None]:
        if not self.given.autocommit and not self.given.info.transaction_status:
            await self.afetch("SELECT 1", ())
        async with self.given.transaction():
            yield


class _Asyncpg(UserConnection):
    is_async = True

    async def afetch(self, sql: str, arguments: Sequence[Any]) -> Any:
        return await self.given.fetchval(
            sql.format(*(f"${n + 1}" for n in range(len(arguments)))), *arguments
        )

    @asynccontextmanager
    async def asavepoint(self) -> AsyncIterator[None]:
        # asyncpg does not know of a transaction that was begun with plain SQL, and would commit it.
        if not self.given.is_in_transaction():
            async with self.given.transaction():
                yield
            return
        await self.given.execute("SAVEPOINT treadle_step")
        try:
            yield
        except BaseException:
            await self.given.execute("ROLLBACK TO treadle_step; RELEASE treadle_step")
            raise
        await self.given.execute("RELEASE treadle_step")


class _SQLAlchemy(UserConnection):
    """A session or a connection."""

    def __init__(self, given: Any) -> None:
        super().__init__(given)
        self.may_notify = not getattr(getattr(given, "sync_session", given), "twophase", False)
        try:
            bind = given.get_bind() if hasattr(given, "get_bind") else given
        except sys.modules["sqlalchemy.exc"].UnboundExecutionError:
            raise InvalidOption(
                "The session has no default bind. Give session.connection(bind_arguments={'mapper': YourModel})."
            ) from None
        self.is_postgres, self.database = bind.dialect.name == "postgresql", bind.engine.url

    def fetch(self, sql: str, arguments: Sequence[Any]) -> Any:
        return self.given.scalar(*_as_sqlalchemy(sql, arguments))

    def savepoint(self) -> AbstractContextManager[object]:
        return self.given.begin_nested()  # type: ignore[no-any-return]


class _AsyncSQLAlchemy(_SQLAlchemy):
    is_async = True
    fetch, savepoint = UserConnection.fetch, UserConnection.savepoint

    async def afetch(self, sql: str, arguments: Sequence[Any]) -> Any:
        return await self.given.scalar(*_as_sqlalchemy(sql, arguments))

    def asavepoint(self) -> AbstractAsyncContextManager[object]:
        return self.given.begin_nested()  # type: ignore[no-any-return]


def _as_sqlalchemy(sql: str, arguments: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
    from sqlalchemy import text

    values = {f"value{n}": value for n, value in enumerate(arguments)}
    return text(sql.replace(":", r"\:").format(*(f":{name}" for name in values))), values


class _Django(UserConnection):
    def __init__(self, given: Any) -> None:
        super().__init__(given)
        self.is_postgres = given.vendor == "postgresql"
        self.database = (given.alias, given.settings_dict["NAME"])

    def fetch(self, sql: str, arguments: Sequence[Any]) -> Any:
        with self.given.cursor() as cursor:
            cursor.execute(*_with_percent_signs(sql, arguments))
            return cursor.fetchone()[0]

    async def afetch(self, sql: str, arguments: Sequence[Any]) -> Any:
        from asgiref.sync import sync_to_async

        return await sync_to_async(self.fetch)(sql, arguments)

    def savepoint(self) -> AbstractContextManager[object]:
        from django.db import transaction

        return transaction.atomic(self.given.alias)  # type: ignore[no-any-return]

    def asavepoint(self) -> AbstractAsyncContextManager[object]:
        raise InvalidOption(
            "Django has no async transactions. Call step() in a function under sync_to_async."
        )


_ADAPTERS: list[tuple[str, tuple[str, ...], type[UserConnection]]] = [
    ("psycopg", ("Connection",), _Psycopg),
    ("psycopg", ("AsyncConnection",), _AsyncPsycopg),
    ("asyncpg", ("Connection",), _Asyncpg),
    ("sqlalchemy.engine", ("Connection",), _SQLAlchemy),
    ("sqlalchemy.orm", ("Session", "scoped_session"), _SQLAlchemy),
    ("sqlalchemy.ext.asyncio", ("AsyncConnection", "AsyncSession", "async_scoped_session"), _AsyncSQLAlchemy),
    ("django.db.backends.base.base", ("BaseDatabaseWrapper",), _Django),
    ("django.utils.connection", ("ConnectionProxy",), _Django),
]


def adapt(given: object) -> UserConnection:
    """Wrap what a user gave as `connection=`, or raise InvalidOption."""
    for module_name, class_names, adapter in _ADAPTERS:
        if (module := sys.modules.get(module_name)) and isinstance(
            given, tuple(getattr(module, name) for name in class_names)
        ):
            return adapter(given)
    # Its repr is not shown, since that of a pool or an engine can hold a password.
    raise InvalidOption(f"connection must be {_KINDS}, not {type(given).__name__}.")


def sqlstate_of(error: BaseException | None) -> str | None:
    """Return the code of the PostgreSQL error that a library has raised or wrapped."""
    while error:
        if code := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
            return str(code)
        error = error.__cause__
    return None
