"""Keeps a worker's set of held tags up to date, but only while it claims jobs that have tags."""

import time

from treadle.client.held_tags import read_held_tags
from treadle.engines import ops
from treadle.engines.records import Claims
from treadle.worker.context import WorkerContext

_READ_EVERY = 0.1


class TagWatch:
    def __init__(self, context: WorkerContext) -> None:
        self.is_due = False
        self._maps = context.engine.maps
        self._held = context.held_tags
        self._read_after = 0.0

    def note_claims(self, claims: Claims) -> None:
        if claims.details and time.monotonic() >= self._read_after:
            self.is_due |= any(details.tags for details in claims.details.values())

    def read(self) -> None:
        self.is_due, self._read_after = False, time.monotonic() + _READ_EVERY
        held = ops.run(read_held_tags(self._maps))
        self._held |= held
        self._held &= held
