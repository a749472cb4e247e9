"""`wait_for`: how a job receives its signals. `client/signals.py` sends them."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct, msgpack

from treadle.client.awaits import signal_step
from treadle.codec.shapes import Mode, Shapes
from treadle.codec.values import Codec, pack
from treadle.engines.ops import Op
from treadle.model.errors import InvalidArguments, InvalidOption, WaitTimeout
from treadle.model.limits import MAX_SECONDS
from treadle.tasks.steps import CLOCK_ERROR
from treadle.tasks.waits import Turn, Unarrived, Waits


class _TimedOut(Struct, frozen=True):
    """What a turn's step holds in place of its deadline, once that has passed with no signal.

    `received` is how many signals of the name the attempt had had, with any that the turn skipped.
    """

    received: int


_decode_turn = msgpack.Decoder(float | _TimedOut).decode


def receive(
    waits: Waits, first: Turn, timeout: float | None, now: float, decode: Callable[[bytes], Any]
) -> Op[Any]:
    """Return the value of the next signal of the turn's name, or else `Unarrived`. Raises WaitTimeout."""
    name = first.name
    if name in waits.open_signals:
        raise InvalidOption(
            f"The job is already waiting for the signal {name!r}. Wait for one after the other."
        )
    waits.open_signals.add(name)
    try:
        turn = yield from waits.latest(first)
        # A signal that has failed the job is offered again, in case the task has been mended, and else is skipped.
        may_skip = yield from _count_misfits(waits, turn)
        while isinstance(found := (yield from _look(waits, turn, timeout, now)), bytes):
            waits.received[name] += 1
            try:
                return decode(found)
            except InvalidArguments as misfit:
                if not may_skip:
                    raise turn.ended_by(misfit) from None
                may_skip -= 1
        return found
    finally:
        waits.open_signals.discard(name)


def _count_misfits(waits: Waits, turn: Turn) -> Op[int]:
    """Count the earlier turns that ended in a signal which did not fit. Those are the ones that did not time out."""
    misfits = 0
    for back in range(1, turn.number):
        saved = yield from waits.steps.saved(turn.shifted(-back).step)
        misfits += not (saved and isinstance(_decode_turn(saved), _TimedOut))
    return misfits


def _look(waits: Waits, turn: Turn, timeout: float | None, now: float) -> Op[bytes | Unarrived]:
    steps, signal = waits.steps, signal_step(turn.name, waits.received[turn.name] + 1)
    saved = yield from steps.saved(turn.step)
    deadline = _decode_turn(saved) if saved else now + (MAX_SECONDS if timeout is None else timeout)
    if isinstance(deadline, _TimedOut):
        waits.received[turn.name] = deadline.received
    else:
        if not saved:
            yield from steps.save(turn.step, pack(deadline))
        if value := (yield from steps.arrived(signal)):
            return value
        if deadline - now > CLOCK_ERROR:
            return Unarrived(signal, deadline)
        yield from steps.save(turn.step, pack(_TimedOut(waits.received[turn.name])))
    raise turn.ended_by(WaitTimeout(f"The signal {turn.name!r} did not come in time."))


def decode_signal(codec: Codec, name: str, hint: Any, data: bytes) -> Any:
    """Decode a signal's value, and convert it to the type `hint` as an argument would be converted."""
    if hint is Any:
        return codec.decode(data)
    shapes = Shapes()
    shape = shapes.of(hint)
    try:
        return shape.admit(Codec([*codec.models, *shapes.models.values()]).decode(data), Mode.PLAIN, name)
    except InvalidArguments as wrong:
        raise InvalidArguments(f"Wrong value for the signal {wrong}.") from None
