"""Tells the watchers of a SQLite file to look at it now, which SQLite itself cannot do.

Each watcher binds a datagram socket with an abstract name, which needs no file and vanishes with its process. A writer
sends an empty datagram to each. Only Linux has such names, and they do not reach into another container's network.
So a ring is only a hint, and watchers also poll.
"""

import hashlib
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from treadle.engines.forks import reset_in_child
from treadle.engines.ops import Alarm
from treadle.model.interrupts import pass_on_interrupt

SEARCH_EVERY = 0.1  # A writer finds a new watcher within this many seconds.
_MOST_SOCKETS = 32


class Doorbells:
    """The doorbells of all who watch one namespace of a database. A watcher that gets no socket hears only its own."""

    def __init__(self, path: Path | None, namespace: str) -> None:
        self._names: list[str] = []
        if path and sys.platform == "linux":
            store = hashlib.sha256(os.fsencode(f"{os.path.realpath(path)}\n{namespace}")).hexdigest()
            self._names = [f"\0treadle/{store}/{number}" for number in range(_MOST_SOCKETS)]
        self._alarm = Alarm()
        reset_in_child(self, Doorbells._reset)

    def _reset(self) -> None:
        self._own_name: str | None = None
        self._bound: list[str] = []
        self._search_at = 0.0

    @property
    def hears_others(self) -> bool:
        """Whether other processes can ring the watcher here."""
        return self._own_name is not None

    def ring(self, *, own: bool = True) -> None:
        """Wake the other watchers, and with `own` the one here too. It never waits or fails."""
        if own and not self._own_name:
            self._alarm.ring()
        if (now := time.monotonic()) > self._search_at:
            self._search_at, self._bound = now + SEARCH_EVERY, self._names
        skipped = None if own else self._own_name
        if self._bound and self._bound != [skipped]:
            try:
                with _new_socket() as sender:
                    self._bound = [name for name in self._bound if name == skipped or _reaches(sender, name)]
            except OSError as error:
                pass_on_interrupt(error)

    @contextmanager
    def listening(self) -> Iterator[Callable[[float], bool]]:
        """Give the watcher a function that waits for a ring for so many seconds, and returns whether one came."""
        with ExitStack() as stack:
            stack.callback(self._reset)
            receiver = self._bind(stack)
            yield partial(_wait_for_datagram, receiver) if receiver else self._wait_for_alarm

    def _bind(self, stack: ExitStack) -> socket.socket | None:
        """Return a socket with the first name that is free, or None if there is none."""
        receiver = None
        for name in self._names:
            try:
                receiver = receiver or stack.enter_context(_new_socket())
                receiver.bind(name)
            except OSError:
                continue
            self._own_name, self._search_at = name, 0.0
            return receiver
        return None

    def _wait_for_alarm(self, timeout: float) -> bool:
        self._alarm.timeout = timeout
        return self._alarm.run()


def _new_socket() -> socket.socket:
    made = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    made.setblocking(False)
    return made


def _reaches(sender: socket.socket, name: str) -> bool:
    """Ring one doorbell, and return whether a watcher has it."""
    try:
        sender.sendto(b"", name)
    except BlockingIOError:  # It has rings that it has yet to read.
        pass
    except ConnectionRefusedError:
        return False
    return True


def _wait_for_datagram(receiver: socket.socket, timeout: float) -> bool:
    """Wait for a ring, and then discard any others, since one look answers them all."""
    rung = False
    try:
        receiver.settimeout(timeout)
        while True:
            receiver.recv(1)
            rung = True
            receiver.setblocking(False)
    except (TimeoutError, BlockingIOError):
        return rung
