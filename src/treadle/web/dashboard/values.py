"""Formats stored values as Python writes them, so that their types show, and shortens large ones."""

from collections.abc import Iterable
from typing import Any

from treadle.codec.jsonable import jsonable
from treadle.codec.models import model_of
from treadle.web.dashboard.wording import cut

_WIDTH = 80
_MOST = 8000
_BRACKETS: dict[type, tuple[str, str]] = {
    list: ("[", "]"),
    tuple: ("(", ")"),
    set: ("{", "}"),
    frozenset: ("frozenset({", "})"),
}


def pretty(value: object, most: int = _MOST) -> str:
    """Format a value in about `most` characters or fewer, not counting indentation."""
    return _Writer(most).write(value)


def pretty_call(task: str, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
    given = [*(("", each) for each in args), *((f"{cut(name)}=", each) for name, each in kwargs.items())]
    return _Writer(_MOST).several(f"{cut(task)}(", given, ")", given)


class _Writer:
    """Formats nested values until it has used up `room` characters, and then says how much it left out."""

    def __init__(self, room: int) -> None:
        self._room = room

    def write(self, value: Any) -> str:
        kind = type(value)
        if kind is dict:
            return self.several(
                "{", ((f"{self.write(key)}: ", each) for key, each in value.items()), "}", value
            )
        if kind in _BRACKETS and value:
            opening, closing = _BRACKETS[kind]
            return self.several(opening, (("", each) for each in value), closing, value)
        if (model := model_of(kind)) and model.fields:
            fields = [(f"{name}=", getattr(value, name)) for name in model.fields if hasattr(value, name)]
            return self.several(f"{kind.__name__}(", fields, ")", fields)
        room = max(self._room, 40)
        if isinstance(value, str | bytes | bytearray) and len(value) > room:
            text = f"{value[:room]!r}… {len(value) - room:,} more"
        else:
            text = str(jsonable(value)) if kind is int else repr(value)  # repr refuses a very long int
            text = text if kind in (str, bytes) or len(text) <= room else text[:room] + "…"
        self._room -= len(text)
        return text

    def several(self, opening: str, items: Iterable[tuple[str, object]], closing: str, whole: Any) -> str:
        parts: list[str] = []
        for label, item in items:
            if self._room <= 0:
                parts.append(f"… {len(whole) - len(parts):,} more")
                break
            self._room -= 8
            parts.append(label + self.write(item))
        line = ", ".join(parts) + ("," if type(whole) is tuple and len(whole) == 1 else "")
        if len(line) <= _WIDTH and "\n" not in line:
            return opening + line + closing
        return opening + "".join(f"\n{part}," for part in parts).replace("\n", "\n  ") + "\n" + closing
