"""Estimates how many workers are taking turns at the same jobs, from the wake-ups that this worker hears.

A wake-up names a line that was empty and now has a job. So if a worker hears of one line four times between two of its
exchanges, other workers have emptied that line three times meanwhile.
"""

from collections import Counter


class Rivals:
    """`count` is the estimate, which includes this worker. It stays 1 on a store whose wake-ups name no line."""

    def __init__(self) -> None:
        self.count = 1
        self._wake_ups: Counter[str] = Counter()

    def note_wake_up(self, line: str) -> None:
        """Count a wake-up. The engine's listener calls this on its own thread."""
        if line:
            self._wake_ups[line] += 1

    def note_exchange(self) -> None:
        heard, self._wake_ups = self._wake_ups, Counter()
        # The listener may still be adding to the old counter, so a copy is read.
        self.count = max(heard.copy().values(), default=1)
