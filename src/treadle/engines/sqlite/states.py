"""The numbers that stand for a job's state in the file, and the sets of them that the SQL tests for.

The numbers are part of the stored format, so they must never change.
"""

from enum import IntEnum

from treadle.model.jobs import State


class StoredState(IntEnum):
    """The values of the `state` column. The SQL files write each one as `$NAME`."""

    SCHEDULED = 0
    WAITING = 1
    PENDING = 2
    PROCESSING = 3
    COMPLETED = 4
    FAILED = 5
    CANCELLED = 6

    PENDING_IN_LANE = -1
    """Pending, but claimed through its lane. Its own number keeps it out of the search for other pending jobs."""

    RETAINED = 7
    """Completed and past retention, but kept because a dependant may still need its result."""


DELETED = 8
"""No row has this state. A procedure is given it as the state of a job that no longer exists."""

# The SQL files test for these sets with `state IN $NAME`.
SETS: dict[str, tuple[StoredState, ...]] = {
    "READY": (StoredState.PENDING_IN_LANE, StoredState.PENDING),
    "UNCLAIMED": (
        StoredState.PENDING_IN_LANE,
        StoredState.SCHEDULED,
        StoredState.WAITING,
        StoredState.PENDING,
    ),
    "SUCCEEDED": (StoredState.COMPLETED, StoredState.RETAINED),
    "UNSUCCESSFUL": (StoredState.FAILED, StoredState.CANCELLED),
}
SETS["UNFINISHED"] = (*SETS["UNCLAIMED"], StoredState.PROCESSING)
SETS["FINISHED"] = (*SETS["SUCCEEDED"], *SETS["UNSUCCESSFUL"])

TO_STORED = {state: StoredState[state.name].value for state in State}
FROM_STORED = {stored: state for state, stored in TO_STORED.items()} | {
    StoredState.PENDING_IN_LANE.value: State.PENDING,
    StoredState.RETAINED.value: State.COMPLETED,
}
