"""`call`: how a job starts a child exactly once, and gets its outcome.

The child is stored in one write with a step that records it, and with a *return job*. That job of a built-in task waits
for the child to end in any way, and then saves the outcome as a step of the caller, which wakes the caller.
"""

import hashlib
from contextlib import suppress
from typing import Any

from msgspec import Raw, Struct, msgpack, structs

from treadle.client.awaits import outcome_step
from treadle.client.client import Client
from treadle.client.ids import id_of
from treadle.client.inserts import insert, together
from treadle.client.reads import read_job
from treadle.codec.values import PLAIN, Codec, pack
from treadle.engines.ops import Op
from treadle.engines.records import RETURN, ConditionFailed, Placement, SaveStep, line_of
from treadle.model.errors import InvalidOption, JobCancelled
from treadle.model.jobs import State
from treadle.tasks.plans import Plan
from treadle.tasks.waits import Turn, Unarrived, Waits
from treadle.tasks.workflows import Flow

# A caller looks at its return job this often, in seconds, in case somebody has cancelled or deleted that job alone.
_CHECK_EVERY = 6 * 3600


class ChildOutcome(Struct, array_like=True):
    """How a child ended. `value` is its encoded result, or else its error. `key` is None if the child is gone."""

    key: int | None
    task: str
    succeeded: bool
    value: Raw

    @classmethod
    def of_missing_child(cls, name: str) -> "ChildOutcome":
        error = JobCancelled(f"The child {name!r} was deleted before its outcome reached its caller.")
        return cls(None, "", False, Raw(PLAIN.encode(error)))


_decode_outcome = msgpack.Decoder(ChildOutcome).decode


def return_job(caller: int, step: str, queue: str, priority: int, child: int) -> tuple[Placement, bytes]:
    """Return the job that saves the outcome of `child` as this step of the caller. It replaces any earlier one."""
    placement = Placement(
        line_of(queue, RETURN),
        priority,
        alias=_return_id(caller, step),
        on_conflict="replace",
        after=(child,),
        tolerant=True,
        caller=caller,
        inherits_tags=False,
    )
    return placement, pack(([step, priority], None, None))


def _return_id(caller: int, step: str) -> str:
    return f"{id_of(caller)}-return-{hashlib.blake2b(step.encode(), digest_size=8).hexdigest()}"


class ChildCall:
    """One turn of one `call`, made by the job with this key, which `session` holds."""

    def __init__(self, client: Client, session: str, key: int, queue: str, waits: Waits, turn: Turn) -> None:
        self._client = client
        self._session = session
        self._key = key
        self._queue = queue
        self._steps = waits.steps
        self._turn = turn
        self._outcome_step = _outcome_step_of(turn)

    def advance(self, flow: Flow[Any], now: float) -> Op[ChildOutcome | Unarrived]:
        """Start the child unless that has been done, and return its outcome if it has come. It is safe to repeat."""
        if stored := (yield from self._steps.saved(self._outcome_step)):
            return _decode_outcome(stored)
        record = yield from self._steps.arrived(self._turn.step)
        if record is None:
            # If this fails, the child has been stored already, or the job is no longer ours. Sleeping suits both.
            with suppress(ConditionFailed):
                yield from self._start(flow)
        elif not (yield from self._keep_going(PLAIN.decode(record))):
            if stored := (yield from self._steps.arrived(self._outcome_step)):
                return _decode_outcome(stored)
            outcome = ChildOutcome.of_missing_child(self._turn.name)
            yield from self._steps.save(self._outcome_step, pack(outcome))
            return outcome
        return Unarrived(self._outcome_step, now + _CHECK_EVERY)

    def _start(self, flow: Flow[Any]) -> Op[None]:
        """Store the child. In a later turn, retry the child of the turn before, if that one still exists."""
        before = yield from self._steps.saved(_outcome_step_of(self._turn.shifted(-1)))
        key = _decode_outcome(before).key if before else None
        if key and (child := (yield from read_job(self._client.engine, key))):
            yield from self._client.retry(key)
            job = return_job(self._key, self._outcome_step, self._queue, child.priority, key)
            yield from insert(self._client.engine, together([job]), self._record(None))
        else:
            yield from self._plan(flow).store(self._record)

    def _plan(self, flow: Flow[Any]) -> Plan:
        plan = flow.plan(self._client)
        if plan.connection:
            raise InvalidOption("call() stores its child by itself, so the child cannot have connection=.")
        # Other requests may be merged into a unique job, so it belongs to no one caller.
        plan.change_all(lambda each: each if each.unique else structs.replace(each, caller=self._key))
        priority = max(placement.priority for placement, _ in plan.calls)
        plan.calls.append(return_job(self._key, self._outcome_step, self._queue, priority, -len(plan.calls)))
        return plan

    def _record(self, barrier: int | None) -> SaveStep:
        return SaveStep(self._session, self._key, self._turn.step, PLAIN.encode(barrier), once=True)

    def _keep_going(self, barrier: int | None) -> Op[bool]:
        """Mend whatever could keep a stored child's outcome from coming. Returns False if no more is to come."""
        engine = self._client.engine
        if barrier:  # The attempt that stored the child may have died before it released this.
            yield from self._client.change("retry", [barrier], [State.SCHEDULED, State.CANCELLED])
        if (key := (yield from engine.find(_return_id(self._key, self._outcome_step), None))) is None:
            return False
        state = (yield from self._client.states([key])).get(key, State.COMPLETED)
        if state in (State.FAILED, State.CANCELLED):
            yield from self._client.change("retry", [key], [state])
        return state is not State.COMPLETED

    def value_of(self, outcome: ChildOutcome, codec: Codec) -> Any:
        """Return the child's result, or raise its error. `codec` has the classes that the caller's task names."""
        own = self._client.signature_for(outcome.task).codec
        value = Codec([*codec.models, *own.models]).decode(memoryview(outcome.value))
        if not outcome.succeeded:
            raise self._turn.ended_by(value)
        return value


def _outcome_step_of(turn: Turn) -> str:
    return outcome_step(turn.name, turn.use, turn.number)
