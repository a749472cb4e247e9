"""Keeps workers away from a namespace until an import into it has finished."""

from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.model.errors import MoveFailed

UNFINISHED_IMPORT = "unfinished move"  # The private key that identifies the data being imported.


def refuse_unfinished_import(engine: Engine) -> Op[None]:
    """Raise MoveFailed if an import is under way or was interrupted.

    A worker would otherwise run jobs before the rest of the data had arrived, such as pauses and key-value entries,
    and the import could no longer be finished.
    """
    if any((yield from engine.keyspaces["private"].read([UNFINISHED_IMPORT]))):
        raise MoveFailed(
            f"This namespace on {engine.address} holds part of a move that was interrupted or is under way. "
            "Let that migrate or import finish first, or repeat it."
        )
