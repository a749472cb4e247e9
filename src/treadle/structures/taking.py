"""The rule for a call that removes many items or members, a piece at a time, and returns them."""

from collections.abc import Iterator, Sized
from contextlib import contextmanager

from treadle.model.errors import OutcomeUnknown, StoreError


@contextmanager
def stop_at_refusal(taken: Sized) -> Iterator[None]:
    """End the block quietly if the store refuses a piece after some have been `taken`.

    The earlier pieces have left their place, so no later call would return them, and raising would lose them.
    """
    try:
        yield
    except StoreError as error:
        if not taken or isinstance(error, OutcomeUnknown):
            raise
