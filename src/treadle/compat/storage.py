"""The Service's key-value store, with the methods of decentral-service's."""

from typing import Any, TypedDict

from treadle.codec.values import PLAIN
from treadle.model.limits import Duration
from treadle.structures.store import Store


class StorageStats(TypedDict):
    total_keys: int
    keys_with_ttl: int
    memory_usage_estimate: int


class Storage:
    """Stores a Service's keys and values in its app's `Store`. It is `service.storage`.

    Its `get`, `delete`, `exists`, `keys`, `ttl` and `size` are those of the `Store`.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.get, self.delete, self.exists = store.get, store.delete, store.exists
        self.keys, self.ttl, self.size = store.keys, store.ttl, store.size

    def set(self, key: str, value: Any, ttl: Duration | None = None) -> bool:
        """Store a value, and return True. With no `ttl` it never expires, and with 0 or less it expires at once."""
        if isinstance(ttl, int | float) and ttl <= 0:
            self._store.delete(key)
        else:
            self._store.set(key, value, ttl)
        return True

    def flush(self) -> bool:
        """Delete every key, and return True. Tasks are not affected."""
        self._store.flush()
        return True

    def get_all_data(self) -> dict[str, Any]:
        """Return every key with its value."""
        return self._store.get_many(self._store.keys())

    def get_stats(self) -> StorageStats:
        """Return how many keys there are, how many of them expire, and their size in bytes. It reads every key."""
        data = self.get_all_data()
        return {
            "total_keys": len(data),
            "keys_with_ttl": sum(self._store.ttl(key) >= 0 for key in data),
            "memory_usage_estimate": sum(len(key) + len(PLAIN.encode(value)) for key, value in data.items()),
        }
