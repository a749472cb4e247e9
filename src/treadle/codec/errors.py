"""The errors that the parts of the codec raise and catch among themselves."""

from typing import Any

from treadle.model.errors import UnreadableValue, UnstorableValue


class UnstorableType(UnstorableValue):
    """A value that is refused for its type, and not for its size. `fields` lead to it, from the outside in."""

    fields: tuple[str, ...] = ()

    def _message(self) -> str:
        return super()._message() + (f" The value is in `{'.'.join(self.fields)}`." if self.fields else "")


class MissingType(UnreadableValue):
    """A stored value whose type this process lacks. A reader that only displays values can show `stand_in`."""

    def __init__(self, message: str, stand_in: Any = None) -> None:
        super().__init__(message)
        self.stand_in = stand_in


def full_name(kind: type) -> str:
    """Return a class's name for a message, with its module unless it is built in."""
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


def how_to_register(kind: type) -> str:
    """Return the call that would make a class storable, for a message."""
    return f"app.register_type({kind.__name__}, encode=..., decode=...)"
