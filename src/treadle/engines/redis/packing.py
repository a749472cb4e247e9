"""Encodes commands in Redis's protocol."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import hiredis

Command: TypeAlias = tuple[str | bytes | int | float | memoryview, ...]

Packed: TypeAlias = Iterable[bytes]
"""Encoded commands, in buffers that are sent one after another. They can be gone through only once."""

_pack_text: Callable[[Command], bytes] = hiredis.pack_command  # type: ignore[assignment]
_TEXT = frozenset({bytes, str, memoryview})
_LARGE = 2**16
_LONGEST_SEARCHED = 8  # words. A large value comes in a short command, such as SET.


def pack(*commands: Command) -> Packed:
    """Encode commands a buffer at a time, so that the server works on each buffer while the next is encoded.

    A large value is a buffer of its own, since copying it would cost as much as sending it.
    """
    small: list[bytes] = []
    size = 0
    for command in commands:
        if size > _LARGE:
            yield b"".join(small)
            small, size = [], 0
        if len(command) > _LONGEST_SEARCHED or not _has_large_word(command):
            small.append(packed := _pack_small(command))
            size += len(packed)
            continue
        small.append(b"*%d\r\n" % len(command))
        for word in command:
            if type(word) is bytes and len(word) > _LARGE:
                yield b"".join([*small, b"$%d\r\n" % len(word)])
                yield word
                small, size = [b"\r\n"], 0
            else:
                small.append(_pack_small((word,)).removeprefix(b"*1\r\n"))
    yield b"".join(small)


def _has_large_word(command: Command) -> bool:
    for word in command:  # noqa: SIM110  A generator would take twice as long.
        if type(word) is bytes and len(word) > _LARGE:
            return True
    return False


def _pack_small(command: Command) -> bytes:
    """Encode one command as one string of bytes.

    Numbers are turned into text first. hiredis can do that, but crashes the process if a signal handler raises
    meanwhile.
    """
    for word in command:
        if type(word) is not bytes:
            return _pack_text(tuple([word if type(word) in _TEXT else _as_text(word) for word in command]))
    return _pack_text(command)


def _as_text(word: Any) -> Any:
    if isinstance(word, int):
        return b"%d" % word
    return float.__repr__(word) if isinstance(word, float) else word
