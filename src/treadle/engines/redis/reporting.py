"""What workers tell about themselves, in Redis. Each method is one script from `lua/`."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, TypeAlias

from msgspec import json, msgpack

from treadle.engines.ops import Op
from treadle.engines.records import MAX_BATCH_JOBS
from treadle.engines.reporting import ALL_JOURNALS_BYTES, JOURNAL_BYTES, Addition, Leaf, Notice, Posting

RunScript: TypeAlias = Callable[..., Op[Any]]


class RedisLedgers:
    def __init__(self, script: RunScript) -> None:
        self._script = script

    def add(self, sender: str, number: int, additions: Sequence[Addition]) -> Op[None]:
        yield from self._script("ledger_add", sender, number, msgpack.encode(additions))

    def read(self, ledger: str) -> Op[tuple[int, dict[str, list[float]]]]:
        rows: dict[str, list[float]] = {}
        cursor = b"0"
        while True:
            now, cursor, words = yield from self._script("ledger_read", ledger, cursor, MAX_BATCH_JOBS)
            rows.update(zip(map(bytes.decode, words[::2]), map(msgpack.decode, words[1::2]), strict=True))
            if cursor == b"0":
                return now, rows


class RedisRoster:
    def __init__(self, script: RunScript) -> None:
        self._script = script

    def check_in(self, name: str, text: str | None, keep: int | None) -> Op[dict[str, int]]:
        orders = yield from self._script("roster_change", "check_in", name, text or "", keep or "")
        return dict(zip(map(bytes.decode, orders[::2]), map(int, orders[1::2]), strict=True))

    def postings(self) -> Op[tuple[int, list[Posting]]]:
        now, rows = yield from self._script("roster_read")
        return now, [Posting(name.decode(), int(posted), text.decode()) for name, posted, text in rows]

    def order(self, name: str, orders: dict[str, int]) -> Op[None]:
        yield from self._script("roster_change", "order", name, *chain(*orders.items()), writes=True)

    def remove(self, name: str) -> Op[None]:
        yield from self._script("roster_change", "remove", name, writes=True)

    def lead(self, group: str, session: str) -> Op[tuple[str, int]]:
        leader, lease_left = yield from self._script("lead", group, session)
        return leader.decode(), lease_left


class RedisJournals:
    def __init__(self, script: RunScript) -> None:
        self._script = script

    def append(self, sender: str, number: int, leaves: Sequence[Leaf]) -> Op[None]:
        packed = msgpack.encode(leaves)
        yield from self._script("journal_append", sender, number, packed, JOURNAL_BYTES, ALL_JOURNALS_BYTES)

    def read(self, journal: str) -> Op[tuple[int, str]]:
        now, leaves = yield from self._script("journal_read", journal)
        return now, b"".join(leaves).decode()

    def existing(self, journals: Sequence[str]) -> Op[set[str]]:
        return set(map(bytes.decode, (yield from self._script("journal_existing", *journals))))

    def remove(self, journals: Sequence[str]) -> Op[None]:
        yield from self._script("journal_remove", ALL_JOURNALS_BYTES, *journals)


class RedisFeed:
    def __init__(self, script: RunScript) -> None:
        self._script = script

    def listen(self, listener: str, lease: int) -> Op[tuple[int, bool]]:
        end, was_live = yield from self._script("feed_listen", listener, lease)
        return end, bool(was_live)

    def tell(self, notices: Sequence[Notice]) -> Op[None]:
        yield from self._script("feed_tell", json.encode(notices)[1:-1], resend=False)

    def read(self, after: int) -> Op[tuple[int, int, list[Notice]]]:
        start, end, text = yield from self._script("feed_read", after)
        return start, end, json.decode(b"[%s]" % text, type=list[Notice])
