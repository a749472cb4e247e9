"""Starts the threads that a worker cannot do without."""

import contextvars
import threading
from collections.abc import Callable
from typing import TypeAlias

OnDeath: TypeAlias = Callable[[BaseException], None]


def start_thread(
    name: str, work: Callable[[], object], on_death: OnDeath, *, daemon: bool = True
) -> threading.Thread:
    """Run `work` in a copy of the current context. Whatever it raises goes to `on_death`, so that it is noticed."""

    def watched() -> None:
        try:
            work()
        except BaseException as error:
            on_death(error)

    thread = threading.Thread(
        target=contextvars.copy_context().run, args=(watched,), name=name, daemon=daemon
    )
    thread.start()
    return thread
