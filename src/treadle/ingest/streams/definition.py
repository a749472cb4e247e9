"""A stream as its code declares it, which is all that the stream's runner needs to know."""

from collections.abc import AsyncIterable, Callable, Iterable
from typing import Any, TypeAlias

from msgspec import Struct

from treadle.client.client import Client
from treadle.client.streams import Position, StreamState
from treadle.codec.signature import Signature
from treadle.policy.backoff import Backoff

SourceFunction: TypeAlias = Callable[..., Iterable[Any] | AsyncIterable[Any]]


class StreamDefinition(Struct, frozen=True):
    """A stream's function and options, with the client through which its jobs and its state are stored."""

    name: str
    function: SourceFunction
    signature: Signature
    backoff: Backoff
    max_pending: int
    client: Client
    state: StreamState

    @property
    def takes_cursor(self) -> bool:
        """Whether the function takes a cursor to resume from."""
        return bool(self.signature.python.parameters)

    def open(self, cursor: Any) -> Any:
        """Call the function, with the cursor if it takes one."""
        return self.function(cursor) if self.takes_cursor else self.function()

    def cursor_at(self, position: Position) -> Any:
        """Decode the cursor of a stored position, or return None if the position has none."""
        return None if position.cursor is None else self.signature.codec.decode(position.cursor)
