"""Tells the watchers of a SQLite file to look at it now, which SQLite itself cannot do.

Each watcher binds a datagram socket with an abstract name, which needs no file and vanishes with its process. A writer
sends a datagram to each. Only Linux has such names, and they do not reach into another container's network.
So a ring is only a hint, and watchers also poll.
"""

import hashlib
import math
import os
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from treadle.engines.forks import reset_in_child
from treadle.engines.ops import Alarm
from treadle.model.interrupts import pass_on_interrupt

_SEARCH_EVERY = 0.1  # A writer finds a new watcher within this many seconds.
_MOST_SOCKETS = 32
_FROM_HERE, _FROM_ELSEWHERE = b"0", b"1"


class Doorbells:
    """The doorbells of all who watch one namespace of a database. A watcher that gets no socket hears only its own."""

    def __init__(self, path: Path | None, namespace: str) -> None:
        self._names: list[str] = []
        if path and sys.platform == "linux":
            store = hashlib.sha256(os.fsencode(f"{os.path.realpath(path)}\n{namespace}")).hexdigest()
            self._names = [f"\0treadle/{store}/{number}" for number in range(_MOST_SOCKETS)]
        self._alarm = Alarm()
        self._receiver: socket.socket | None = None
        self._own_name: str | None = None
        reset_in_child(self, Doorbells._reset)

    def _reset(self) -> None:
        self.unbind()
        self._in_use: list[str] = []
        self._search_at = self._bound_at = -math.inf

    @property
    def is_known_to_writers(self) -> bool:
        """Whether the watcher here has had a socket for long enough that every writer rings it."""
        return bool(self._receiver) and time.monotonic() > self._bound_at + _SEARCH_EVERY

    def ring(self, *, own: bool = True) -> None:
        """Wake the other watchers, and with `own` the one here too. It never waits or fails."""
        if own and not self._own_name:
            self._alarm.ring()
        if (now := time.monotonic()) > self._search_at:
            self._search_at, self._in_use = now + _SEARCH_EVERY, self._names
        skipped = None if own else self._own_name
        if self._in_use and self._in_use != [skipped]:
            try:
                with _new_socket() as sender:
                    self._in_use = [
                        name for name in self._in_use if name == skipped or self._reaches(sender, name)
                    ]
            except OSError as error:
                pass_on_interrupt(error)

    def _reaches(self, sender: socket.socket, name: str) -> bool:
        """Ring one doorbell, and return whether a watcher has it."""
        try:
            sender.sendto(_FROM_HERE if name == self._own_name else _FROM_ELSEWHERE, name)
        except BlockingIOError:  # It has rings that it has yet to read.
            pass
        except ConnectionRefusedError:
            return False
        return True

    def wait(self, timeout: float, *, for_others: bool) -> bool:
        """Wait for a ring, and return whether another process rang. Without `for_others`, none can."""
        if not for_others:
            self.unbind()
        elif not self._receiver and time.monotonic() > self._bound_at + _SEARCH_EVERY:
            self._bind()
            # A ring from just before the socket was bound would be lost, so look again first.
            if self._receiver:
                return False
        if self._receiver:
            return _wait_for_datagram(self._receiver, timeout)
        self._alarm.timeout = timeout
        self._alarm.run()
        return False

    def unbind(self) -> None:
        receiver, self._receiver, self._own_name = self._receiver, None, None
        if receiver:
            receiver.close()

    def _bind(self) -> None:
        """Take the first name that is free, if any is."""
        self._bound_at = time.monotonic()
        for name in self._names:
            with suppress(OSError), ExitStack() as if_taken:
                receiver = if_taken.enter_context(_new_socket())
                receiver.bind(name)
                if_taken.pop_all()
                self._receiver, self._own_name, self._search_at = receiver, name, 0.0
                return


def _new_socket() -> socket.socket:
    made = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    made.setblocking(False)
    return made


def _wait_for_datagram(receiver: socket.socket, timeout: float) -> bool:
    """Wait for a ring, and then discard any others, since one look answers them all."""
    rung = False
    try:
        receiver.settimeout(timeout)
        while True:
            rung |= receiver.recv(1) == _FROM_ELSEWHERE
            receiver.setblocking(False)
    except OSError:  # The time is up, no ring is left, or a fork has closed the socket.
        return rung
