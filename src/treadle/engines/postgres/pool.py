"""Shares a fixed number of connections among any number of threads and tasks, in the order that they ask."""

import time
import weakref
from collections.abc import Callable
from functools import partial

from treadle.engines.forks import reset_in_child
from treadle.engines.ops import Alarm, Op
from treadle.engines.postgres.link import Link

_FRESH_FOR = 0.1  # A link that was used this recently is not checked before it is used again.


class Pool:
    """A line of callers, of which the first `size` may each use a link.

    Joining and leaving the line are single operations on a list, so they need no lock. The line holds weak references,
    so a caller that is interrupted at any point gives up its turn once it is gone.
    """

    def __init__(self, size: int, connect: Callable[[], Op[Link]]) -> None:
        self._size = size
        self._connect = connect
        self._idle: list[Link] = []
        self.answered_at = 0.0
        reset_in_child(self, Pool._reset)

    def _reset(self) -> None:
        self.close()
        self._line: list[weakref.ref[Alarm]] = []
        self._forget = partial(_discard, self._line)

    def take(self, turn: Alarm, deadline: float, timeout: float) -> Op[Link | None]:
        """Wait for a link. The caller must keep `turn` until it has called `leave`, whatever happens here.

        Returns None at `deadline`, unless the server has answered some other caller in the last `timeout` seconds.
        """
        line = self._line
        line.append(place := weakref.ref(turn, self._forget))
        while place not in line[: self._size]:
            left = max(deadline, self.answered_at + timeout) - time.monotonic()
            if left <= 0 or line is not self._line:
                return None
            turn.timeout = min(left, 1)
            yield turn
        while link := self._pop_idle():
            if time.monotonic() < link.used_at + _FRESH_FOR or link.is_sound():
                return link
            link.close()
        return (yield from self._connect())

    def leave(self, turn: Alarm, link: Link | None) -> None:
        """End a turn. Give the link only if it is fit for another caller."""
        line = self._line
        if (place := weakref.ref(turn)) in line:
            if link:
                self.answered_at = link.used_at
                self._idle.append(link)
            line.remove(place)
            if len(line) >= self._size:
                for waiting in line[: self._size]:
                    if alarm := waiting():
                        alarm.ring()

    def _pop_idle(self) -> Link | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def close(self) -> None:
        while link := self._pop_idle():
            link.close()


def _discard(line: list[weakref.ref[Alarm]], place: weakref.ref[Alarm]) -> None:
    if place in line:
        line.remove(place)
