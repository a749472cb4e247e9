"""The mark that a namespace bears while data is being moved into it."""

from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.model.errors import MoveFailed

UNFINISHED_IMPORT = "unfinished move"  # a private key, which says what is on its way


def refuse_unfinished_import(engine: Engine) -> Op[None]:
    """Jobs would run without their keys, pauses and schedules, and the move could no longer be finished."""
    if any((yield from engine.keyspaces["private"].read([UNFINISHED_IMPORT]))):
        raise MoveFailed(
            f"This namespace on {engine.address} holds part of a move that was interrupted or is under way. "
            "Let that migrate or import finish first, or repeat it."
        )
