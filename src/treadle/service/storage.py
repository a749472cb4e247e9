"""The Service's keys and values."""

from typing import Any, TypedDict

from treadle.codec.values import PLAIN
from treadle.model.limits import Duration
from treadle.structures.store import Store


class StorageStats(TypedDict):
    total_keys: int
    keys_with_ttl: int
    memory_usage_estimate: int


class Storage:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.get, self.delete, self.exists = store.get, store.delete, store.exists
        self.keys, self.ttl, self.size = store.keys, store.ttl, store.size

    def set(self, key: str, value: Any, ttl: Duration | None = None) -> bool:
        """With no `ttl` it never expires. With one of 0 or less it expires at once."""
        if ttl is not None and isinstance(ttl, int | float) and ttl <= 0:
            self._store.delete(key)
        else:
            self._store.set(key, value, ttl)
        return True

    def flush(self) -> bool:
        """Delete every key. Tasks stay."""
        self._store.flush()
        return True

    def get_all_data(self) -> dict[str, Any]:
        return self._store.get_many(self._store.keys())

    def get_stats(self) -> StorageStats:
        """It reads every key. The estimate is the bytes of the keys and their encoded values."""
        data = self.get_all_data()
        return {
            "total_keys": len(data),
            "keys_with_ttl": sum(self._store.ttl(key) >= 0 for key in data),
            "memory_usage_estimate": sum(len(key) + len(PLAIN.encode(value)) for key, value in data.items()),
        }
