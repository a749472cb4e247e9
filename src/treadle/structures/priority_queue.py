"""Priority queues of strings."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, TypeVar

from msgspec import structs

from treadle.client.client import Client, Order
from treadle.client.job import Job
from treadle.engines.bounds import in_pieces, is_full
from treadle.engines.ops import Op, Sleep, twins
from treadle.engines.priority_queues import PriorityQueues, Ranked
from treadle.engines.records import MAX_BATCH_JOBS, Fence
from treadle.model import limits
from treadle.model.errors import InvalidOption, UnstorableValue
from treadle.model.limits import MAX_PRIORITY, Duration
from treadle.structures import handover, text
from treadle.structures.taking import stop_at_refusal
from treadle.tasks.calls import Call
from treadle.tasks.task import Enqueuer

R = TypeVar("R")

DEFAULT_PRIORITY = 100
# On Redis a queue's name is its key, so a name must not start as the keys of other data do.
_RESERVED = ("rpq|names", "treadle|", "{treadle}:", "{}")
_FED_AT_ONCE = 500
_MAX_HELD_CHARACTERS = 64 * 2**20
_QUICK_POLL, _SLOW_POLL = 0.001, 0.02


def list_priority_queues(client: Client) -> Op[list[str]]:
    """Return the names of the queues that have items, sorted."""
    return sorted(text.readable((yield from client.engine.priority_queues.names())))


class PriorityQueue:
    """A set of strings, each with a priority. Items of equal priority are ordered by their bytes."""

    def __init__(self, client: Client, name: str) -> None:
        self._client = client
        self.name = limits.name("A priority queue's name", name)
        if self.name.startswith(_RESERVED):
            raise InvalidOption(f"A priority queue's name cannot start with any of: {' '.join(_RESERVED)}")

    def __repr__(self) -> str:
        return f"<PriorityQueue {self.name}>"

    @property
    def _queues(self) -> PriorityQueues:
        return self._client.engine.priority_queues

    def _push(self, item: str, priority: int = DEFAULT_PRIORITY) -> Op[bool]:
        """Add an item. False if it was already there, in which case it keeps its priority."""
        return (yield from self._client.engine.priority_queues.push(self.name, [_ranked(item, priority)])) > 0

    def _push_many(
        self, items: Iterable[str | tuple[str, int]] | Mapping[str, int], priority: int = DEFAULT_PRIORITY
    ) -> Op[int]:
        """Add items, pairs of item and priority, or a mapping. Returns how many were new.

        All are checked first. Then they are written in atomic pieces of up to 1,000 items or about 1 MiB.
        """
        if isinstance(items, str | bytes) or not isinstance(items, Iterable):
            raise limits.refuse("items", "a collection of items, or of (item, priority) pairs", items)
        limits.priority(priority)
        pairs: list[Sequence[Any]] = [
            each if isinstance(each, (tuple, list)) and len(each) == 2 else (each, priority)
            for each in (items.items() if isinstance(items, Mapping) else items)
        ]
        added = 0
        for piece in _checked_pieces(pairs):
            added += yield from self._queues.push(self.name, piece)
        return added

    def _pop(
        self, count: int = 1, order: Order = "desc", *, block: bool = False, timeout: Duration | None = None
    ) -> Op[list[str]]:
        """Remove up to `count` items for good, highest priority first unless `order` is "asc".

        An empty queue gives an empty list: at once, or after waiting for `timeout`. `block` alone waits for ever.
        """
        count, descending = limits.whole("count", count, 0), _descending(order)
        patience = limits.seconds("timeout", timeout) if timeout is not None else math.inf if block else 0
        deadline = time.monotonic() + patience
        while count:
            if count == 1:
                items = text.decode_all((yield from self._queues.pop(self.name, 1, descending)))
            else:
                items = yield from self._pop_pieces(count, descending)
            if items:
                return items
            if not (yield from self._await_items(deadline)):
                break
        return []

    def _pop_pieces(self, count: int, descending: bool) -> Op[list[str]]:
        items: list[str] = []
        with stop_at_refusal(items):
            while wanted := min(count - len(items), MAX_BATCH_JOBS):
                piece = yield from self._queues.pop(self.name, wanted, descending)
                items += text.decode_all(piece)
                if len(items) < count and not is_full(list(map(len, piece))):
                    break
        return items

    def _await_items(self, deadline: float) -> Op[bool]:
        """Wait until the queue has an item, and return whether it had one before the deadline.

        It polls, because other Redis clients do not announce their pushes. It only reads, so cancelling the wait
        cannot lose an item.
        """
        pause = _QUICK_POLL
        while (left := deadline - time.monotonic()) > 0:
            yield Sleep(min(pause, left))
            if (yield from self._queues.peek(self.name, 0, 1, True)):
                return True
            pause = min(pause * 1.2, _SLOW_POLL)
        return False

    def _peek(self, count: int = 1, order: Order = "desc", offset: int = 0) -> Op[list[str]]:
        """Return the items that `pop` would return, and leave them in the queue."""
        return list((yield from self._read(count, order, offset, ranked=False)))

    def _items(self, count: int = 1, order: Order = "desc", offset: int = 0) -> Op[list[tuple[str, float]]]:
        """Return the same items as `peek`, each with its priority."""
        return list((yield from self._read(count, order, offset, ranked=True)).items())

    def _read(self, count: int, order: Order, offset: int, *, ranked: bool) -> Op[dict[str, float]]:
        descending, offset = _descending(order), limits.whole("offset", offset, 0)
        count, last = limits.whole("count", count, 0), None
        found: dict[str, float] = {}  # A push between two pieces can bring an item round again.
        while wanted := min(count - len(found), MAX_BATCH_JOBS):
            piece = yield from self._queues.peek(self.name, offset, wanted, descending, last, ranked=ranked)
            stored = [item for item, _ in piece]
            found.update(zip(text.decode_all(stored), map(itemgetter(1), piece), strict=True))
            if not is_full(list(map(len, stored)), wanted):
                break
            offset, last = offset + len(piece), piece[-1]
        return found

    def _count(self, min_priority: float | None = None, max_priority: float | None = None) -> Op[int]:
        """Return the number of items, or of those within the bounds, which are inclusive."""
        low = _bound("min_priority", min_priority, -math.inf)
        high = _bound("max_priority", max_priority, math.inf)
        return self._queues.count(self.name, low, high)

    def _feed(
        self, task: Enqueuer[..., R], count: int | None = None, order: Order = "desc"
    ) -> Op[list[Job[R]]]:
        """Turn up to `count` items, or all, into jobs that call `task(item)`. Returns the jobs.

        Whatever crashes, each item becomes exactly one job: the next `feed` finishes what this one began.
        A job takes its item's priority, negated if `order` is "asc", unless the task has one of its own.
        """
        handover.check_task(task)
        descending = _descending(order)
        left = (yield from self._count()) if count is None else limits.whole("count", count, 0)
        jobs: list[Job[R]] = []
        staged = yield from self._queues.stage(self.name, [])
        while True:
            if staged:
                number, items = staged
                calls = self._calls(task, items, descending)
                _, made = yield from handover.insert_once(
                    self._client, Fence(f"queue {self.name}", number), calls
                )
                yield from self._queues.unstage(self.name, number)
                jobs += made
            wanted = min(left, _FED_AT_ONCE)
            if wanted <= 0 or not (head := (yield from self._queues.peek(self.name, 0, wanted, descending))):
                return jobs
            # If the task or a hook refuses an item, this raises while the item is still queued.
            handover.ask_hooks(self._client, self._calls(task, head, descending))
            staged = yield from self._queues.stage(self.name, [item for item, _ in head])
            left -= len(staged[1]) if staged else 0

    def _calls(self, task: Enqueuer[..., R], items: list[Ranked], descending: bool) -> list[Call[R]]:
        """Prepare a call for each item, with the item's priority unless the task has one of its own."""
        calls = list(map(task.prepare, text.decode_all([item for item, _ in items])))
        placement = handover.check_call(self._client, calls[0]).placement
        if placement.priority:
            return calls
        placements = {
            priority: structs.replace(placement, priority=_whole(priority if descending else -priority))
            for priority in {priority for _, priority in items}
        }
        return [
            structs.replace(call, placement=placements[priority])
            for call, (_, priority) in zip(calls, items, strict=True)
        ]

    push, apush = twins(_push)
    push_many, apush_many = twins(_push_many)
    pop, apop = twins(_pop)
    peek, apeek = twins(_peek)
    items, aitems = twins(_items)
    count, acount = twins(_count)
    feed, afeed = twins(_feed)


def _ranked(item: Any, priority: Any) -> Ranked:
    if not (data := text.encode("An item", item)):
        raise UnstorableValue("An item cannot be empty.")
    return data, limits.priority(priority)


def _checked_pieces(pairs: list[Sequence[Any]]) -> Iterable[list[Ranked]]:
    """Check every item and priority, and then yield them encoded, in pieces."""
    lengths = [len(item) if isinstance(item, str) else 0 for item, _ in pairs]
    parts = [pairs]
    if sum(lengths) > _MAX_HELD_CHARACTERS:
        # Each part is encoded twice, so that memory never holds a copy of them all.
        parts = list(in_pieces(pairs, lengths))
        for part in parts:
            _all_ranked(part)
    for ranked in map(_all_ranked, parts):
        yield from in_pieces(ranked, [len(item) for item, _ in ranked])


def _all_ranked(pairs: Sequence[Sequence[Any]]) -> list[Ranked]:
    """Check and encode the pairs.

    They are sorted by priority, because a large queue takes neighbouring items much faster. If an item comes twice they
    are not sorted, because its first priority must win.
    """
    items, priorities = text.encode_all("An item", [pair[0] for pair in pairs]), [pair[1] for pair in pairs]
    if not all(items) or set(map(type, priorities)) != {int} or max(map(abs, priorities)) > MAX_PRIORITY:
        return [_ranked(*pair) for pair in pairs]
    ranked: list[Ranked] = list(zip(items, priorities, strict=True))
    if len(set(items)) == len(items):
        ranked.sort(key=itemgetter(1))
    return ranked


def _descending(order: Order) -> bool:
    return order == "desc" or limits.one_of("order", order, ("asc", "desc")) == "desc"


def _bound(option: str, value: object, default: float) -> float:
    if value is None:
        return default
    if isinstance(value, float) and not math.isnan(value):
        return float(value)
    return limits.whole(option, value, -MAX_PRIORITY)


def _whole(priority: float) -> int:
    return round(max(-MAX_PRIORITY, min(priority, MAX_PRIORITY)))
