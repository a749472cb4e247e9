"""Notices when a streaming credential provider, such as Entra ID's, has a new token."""

import time
from typing import Any

from treadle.model.interrupts import pass_on_interrupt

_ASK_EVERY = 1.0
_PAUSE_FACTOR = 100  # A slow provider is left alone for this many times as long as it took.


class Tokens:
    """Polls a credential provider for a new token.

    It cannot subscribe, because a provider keeps only one `on_next` callback, and the user's own client needs that.
    """

    def __init__(self, provider: Any) -> None:
        self._provider = provider
        self._latest: object = None
        self.ask_at = 0.0

    def have_changed(self) -> bool:
        began, previous = time.monotonic(), self._latest
        if began < self.ask_at:
            return False
        self.ask_at = began + _ASK_EVERY
        try:
            self._latest = self._provider.get_credentials()
        except Exception as error:  # Open connections still work, and opening a new one reports the error.
            pass_on_interrupt(error)
        self.ask_at = began + max(_ASK_EVERY, _PAUSE_FACTOR * (time.monotonic() - began))
        return previous is not None and self._latest != previous
