"""A priority queue, over HTTP."""

from collections.abc import Iterable, Mapping
from typing import Any

from treadle.client.client import Order
from treadle.engines.ops import Op, twins
from treadle.model import limits
from treadle.structures.priority_queue import DEFAULT_PRIORITY
from treadle.web.client.connection import NamedResource
from treadle.web.client.jobs import RemoteJob, jobs_made
from treadle.web.schemas import Feed, Item, Pop, Push, Size


class RemotePriorityQueue(NamedResource):
    """A priority queue over HTTP, with the methods of `PriorityQueue`. `client.priority_queue(name)` returns one."""

    _collection = "/api/v1/priority-queues"

    def _push(self, item: str, priority: int = DEFAULT_PRIORITY) -> Op[bool]:
        """Add an item with a priority.

        Returns False if the item was already there, and then its priority is unchanged.
        """
        return bool((yield from self._push_many([item], priority)))

    def _push_many(
        self, items: Iterable[str] | Mapping[str, int], priority: int = DEFAULT_PRIORITY
    ) -> Op[int]:
        """Add items that all have `priority`, or a mapping of items to their priorities. Returns how many were new."""
        if isinstance(items, str):
            raise limits.refuse("items", "a collection of items, or a mapping to their priorities", items)
        body = Push(dict(items) if isinstance(items, Mapping) else list(items), priority)
        return self._connection.changed("POST", f"{self._path}/push", body)

    def _pop(self, count: int = 1, order: Order = "desc") -> Op[list[str]]:
        """Remove and return up to `count` items. The highest priority comes first, unless `order` is "asc"."""
        return self._connection.request(list[str], "POST", f"{self._path}/pop", Pop(count, order))

    def _peek(self, count: int = 1, order: Order = "desc", offset: int = 0) -> Op[list[str]]:
        """Return up to `count` items in the order of `pop`, after skipping `offset`, without removing them."""
        return [item for item, _ in (yield from self._items(count, order, offset))]

    def _items(self, count: int = 1, order: Order = "desc", offset: int = 0) -> Op[list[tuple[str, float]]]:
        """Return what `peek` returns, as pairs of an item and its priority."""
        query: dict[str, Any] = {"count": count, "order": order, "offset": offset}
        found = yield from self._connection.request(list[Item], "GET", f"{self._path}/items", **query)
        return [(each.item, each.priority) for each in found]

    def _count(self, min_priority: float | None = None, max_priority: float | None = None) -> Op[int]:
        """Return how many items there are, or how many have a priority within these inclusive bounds."""
        bounds: dict[str, Any] = {"min_priority": min_priority, "max_priority": max_priority}
        return (yield from self._connection.request(Size, "GET", f"{self._path}/count", **bounds)).count

    def _feed(self, task: str, count: int | None = None, order: Order = "desc") -> Op[list[RemoteJob]]:
        """Turn up to `count` items, or all, into jobs that call the task of this name with the item.

        Returns the jobs.
        """
        return jobs_made(self._connection, f"{self._path}/feed", Feed(task, count, order))

    push, apush = twins(_push)
    push_many, apush_many = twins(_push_many)
    pop, apop = twins(_pop)
    peek, apeek = twins(_peek)
    items, aitems = twins(_items)
    count, acount = twins(_count)
    feed, afeed = twins(_feed)
