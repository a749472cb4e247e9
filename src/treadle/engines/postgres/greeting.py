"""Opens a connection, checks that its database is fit for Treadle, and creates the schema if it is missing."""

import zlib

from msgspec import Struct, json

from treadle.engines.formats import check_format
from treadle.engines.ops import Op
from treadle.engines.postgres.link import Link, Refused
from treadle.engines.postgres.schema import FORMAT, creation_of
from treadle.engines.postgres.settings import Settings
from treadle.model.errors import StoreError

_OLDEST_VERSION = 14
_CREATION_PATIENCE = 60
_CREATION_LOCK = int.from_bytes(b"trdl")

_FACTS = """SELECT json_build_array(
  pg_backend_pid(), current_setting('server_version_num')::int / 10000, current_setting('server_encoding'),
  current_setting('default_transaction_isolation'), (date_part('epoch', now()) * 1000000)::bigint, {exists}
)"""


class _Facts(Struct, array_like=True):
    server_process: int
    version: int
    encoding: str
    isolation: str
    now: int
    has_schema: bool


def has_table(schema: str, table: str) -> str:
    """Return an SQL expression that says whether a table exists."""
    return (
        f"EXISTS (SELECT FROM pg_catalog.pg_tables WHERE schemaname = '{schema}' AND tablename = '{table}')"
    )


def connect(settings: Settings, schema: str) -> Op[Link]:
    """Return a link that is ready for calls."""
    link, patience = (yield from Link.open(settings)), settings.timeout / 2
    try:
        answer = yield from link.run_script(_FACTS.format(exists=has_table(schema, "meta")), patience)
        facts = json.decode(answer or b"", type=_Facts)
        link.is_direct, link.opened = facts.server_process == link.server_process, facts.now
        _check(facts, link, settings.address)
        if facts.isolation != "read committed":
            yield from link.run_script("SET default_transaction_isolation = 'read committed'", patience)
        if not facts.has_schema:
            yield from _create(link, settings.address, schema)
        found = yield from link.run_script(f'SELECT format FROM "{schema}".meta', patience)
        check_format(int(found or 0), FORMAT, settings.address)
    except BaseException:
        link.close()
        raise
    return link


def _check(facts: _Facts, link: Link, address: str) -> None:
    if facts.version < _OLDEST_VERSION:
        raise StoreError(
            f"{address} is PostgreSQL {facts.version}, and Treadle needs {_OLDEST_VERSION} or later."
        )
    if facts.encoding != "UTF8":
        raise StoreError(f"{address} stores text as {facts.encoding}. Use a database whose encoding is UTF8.")
    if facts.isolation != "read committed" and not link.is_direct:
        raise StoreError(
            f"{address} starts transactions as {facts.isolation}, which Treadle cannot change through a pooler. "
            "Give it a role of its own, and run: ALTER ROLE name SET default_transaction_isolation = 'read committed'"
        )


def _create(link: Link, address: str, schema: str) -> Op[None]:
    """Create the schema, unless another process does so first."""
    wait_for_others = f"""
        BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL statement_timeout = 0;
        SELECT pg_advisory_xact_lock({_CREATION_LOCK}, {zlib.crc32(schema.encode()) >> 1});
        SELECT {has_table(schema, "meta")}
    """
    try:
        exists = yield from link.run_script(wait_for_others, _CREATION_PATIENCE)
        yield from link.run_script(
            "COMMIT" if exists == b"t" else f"{creation_of(schema)} COMMIT", _CREATION_PATIENCE
        )
    except Refused as refusal:
        if not refusal.code.startswith("42"):  # That class has missing rights, and names that are taken.
            raise
        raise StoreError(
            f'Treadle cannot create the schema "{schema}" on {address}: {refusal}. '
            "`treadle schema` prints the SQL, for a role that can run it."
        ) from None
