"""Sends signals to a job. Each is saved as one of the job's steps, numbered in the order of arrival."""

from contextlib import suppress

from treadle.client.awaits import signal_step
from treadle.client.room import making_room
from treadle.codec.errors import UnstorableType
from treadle.codec.shapes import Shapes
from treadle.codec.values import Codec
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import ConditionFailed, SaveStep
from treadle.model.errors import InvalidOption

MAX_SIGNALS = 10_000


def encode_signal(codec: Codec, value: object) -> bytes:
    """Encode a signal's value. Its class need not be in `codec`, since the wait for it can name that class."""
    try:
        return codec.encode(value)
    except UnstorableType:
        shapes = Shapes()
        shapes.of(type(value))
        return Codec([*codec.models, *shapes.models.values()]).encode(value)


def send_signal(engine: Engine, key: int, name: str, value: bytes) -> Op[bool]:
    """Save a signal under the first free number. Returns False if the job has finished or is gone."""
    number = 1
    while number <= MAX_SIGNALS:
        with suppress(ConditionFailed):
            step = SaveStep(None, key, signal_step(name, number), value, once=True)
            yield from making_room(engine, engine.send_step, step)
            return True
        if (yield from engine.ended([key])):
            return False
        number = yield from _first_free(engine, key, name, number)
    raise InvalidOption(f"A job can be sent at most {MAX_SIGNALS:,} signals of one name.")


def _first_free(engine: Engine, key: int, name: str, start: int) -> Op[int]:
    """Find the lowest number from `start` on that has no signal. The numbers in use have no gaps."""

    def is_taken(number: int) -> Op[bool]:
        return bool((yield from engine.steps(key, signal_step(name, number))))

    taken, free = start - 1, start
    while (yield from is_taken(free)):
        taken, free = free, free + 2 * (free - taken)
    while free - taken > 1:
        middle = (taken + free) // 2
        taken, free = (middle, free) if (yield from is_taken(middle)) else (taken, middle)
    return free
