"""Sends batches to the store so that a retry after an error never applies a batch twice."""

from collections.abc import Callable
from typing import Generic, TypeVar

from treadle.engines import ops
from treadle.engines.primitives import WriteId

T = TypeVar("T")


class WriteQueue(Generic[T]):
    """Batches that wait to be written, in order. A batch whose write fails stays first, and keeps its `WriteId`."""

    def __init__(self, sender: str, write: Callable[[WriteId, list[T]], ops.Op[None]]) -> None:
        self.batches: list[list[T]] = []
        self._sender, self._write, self._sent = sender, write, 0

    def send(self) -> None:
        """Write every waiting batch, or raise the store's error."""
        while self.batches:
            ops.run(self._write(WriteId(self._sender, self._sent + 1), self.batches[0]))
            self._sent += 1
            del self.batches[0]
