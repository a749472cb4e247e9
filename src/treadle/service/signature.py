"""The signature of every handler: one value of any kind, so a call of it needs no checks."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Raw

from treadle.codec.shapes import Mode
from treadle.codec.signature import Arguments, Options, Signature
from treadle.codec.values import PLAIN, pack


def _takes_data(data: Any) -> Any: ...


class OneValue(Signature):
    def __init__(self, name: str) -> None:
        super().__init__(name, _takes_data)

    def encode(self, args: Sequence[Any], kwargs: Mapping[str, Any], options: Options = None) -> bytes:
        if len(args) != 1 or kwargs or options:
            return super().encode(args, kwargs, options)
        return pack(((Raw(PLAIN.encode(args[0])),), None, None))

    def conform(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], mode: Mode, skipped: int = 0
    ) -> Arguments:
        if len(args) != 1 or kwargs or mode is Mode.TEXT:
            return super().conform(args, kwargs, mode, skipped)
        return args, {}

    def arguments(self, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Arguments:
        return (args, {}) if len(args) == 1 and not kwargs else super().arguments(args, kwargs)
