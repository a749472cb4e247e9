"""`call`: how a job starts a child exactly once, and gets its outcome.

The child is stored in one write with a step that records it, and with a *return job*. That job of a built-in task waits
for the child to end in any way, and then saves the outcome as a step of the caller, which wakes the caller.
"""

import hashlib
from contextlib import suppress
from typing import Any

from msgspec import Raw, Struct, msgpack, structs

from treadle.client.actions import change_jobs, retry_job
from treadle.client.awaits import outcome_step
from treadle.client.client import Client
from treadle.client.ids import id_of
from treadle.client.inserts import insert, together
from treadle.client.reads import read_job
from treadle.codec.fingerprint import fingerprint_of_calls
from treadle.codec.values import PLAIN, Codec, pack
from treadle.engines.ops import Op
from treadle.engines.records import RETURN, ConditionFailed, Placement, Record, SaveStep, line_of, split_line
from treadle.model.errors import InvalidOption, JobCancelled, JobFailed
from treadle.model.jobs import State
from treadle.tasks.cycles import waits_for
from treadle.tasks.facts import JobFacts
from treadle.tasks.plans import Plan
from treadle.tasks.waits import Turn, Unarrived, Waits
from treadle.tasks.workflows import Flow

# A caller looks at its return job this often, in seconds, in case somebody has cancelled or deleted that job alone.
CHECK_EVERY = 6 * 3600


class ChildOutcome(Struct, array_like=True):
    """How a child ended. `value` is its encoded result, or else its error. With no `key`, nothing can be retried."""

    key: int | None
    task: str
    succeeded: bool
    value: Raw

    @classmethod
    def of_error(cls, error: JobFailed | JobCancelled) -> "ChildOutcome":
        return cls(None, "", False, Raw(PLAIN.encode(error)))

    @classmethod
    def of_missing_child(cls, name: str) -> "ChildOutcome":
        return cls.of_error(
            JobCancelled(f"The child {name!r} was deleted before its outcome reached its caller.")
        )


class _Start(Struct, array_like=True):
    """What a turn's step records of its child. Only a workflow that took several writes has a `barrier`."""

    fingerprint: str
    barrier: int | None


_decode_outcome = msgpack.Decoder(ChildOutcome).decode
_decode_start = msgpack.Decoder(_Start).decode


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
    """One turn of one `call` of `flow`, made by the job `caller`, which `session` holds."""

    def __init__(
        self, client: Client, session: str, caller: JobFacts, waits: Waits, turn: Turn, flow: Flow[Any]
    ) -> None:
        self._client = client
        self._session = session
        self._key = caller.key
        self._queue = caller.queue
        self._steps = waits.steps
        self._turn = turn
        self._outcome_step = _outcome_step_of(turn)
        self._plan = flow.plan(client)
        if self._plan.connection:
            raise InvalidOption("call() stores its child by itself, so the child cannot have connection=.")
        _refuse_own_ordered_lane(client, caller, self._plan)
        self._fingerprint = _fingerprint_of(self._plan)

    def advance(self, now: float) -> Op[ChildOutcome | Unarrived]:
        """Start the child unless that has been done, and return its outcome if it has come. It is safe to repeat."""
        if (stored := (yield from self._steps.arrived(self._turn.step))) is None:
            # If this fails, the child has been stored already, or the job is no longer ours. Sleeping suits both.
            with suppress(ConditionFailed):
                yield from self._start()
        elif outcome := (yield from self._follow(_decode_start(stored))):
            return outcome
        if (yield from self._break_cycle()):
            error = JobFailed(
                f"The child {self._turn.name!r} is a unique job that waits for its own caller.", ""
            )
            return (yield from self._end_with(ChildOutcome.of_error(error)))
        return Unarrived(self._outcome_step, now + CHECK_EVERY)

    def _follow(self, start: _Start) -> Op[ChildOutcome | None]:
        """Return the outcome of a child that an earlier attempt has started, or None if it is still to come."""
        if start.fingerprint != self._fingerprint:
            error = InvalidOption(
                f"call({self._turn.name!r}) has another task or other arguments than in the job's earlier attempt, "
                "so the saved child is not the one that it asks for. In a loop, name each child after its item. "
                "Make values that can change, such as times and the results of queries, in a step."
            )
            error.permanent = True
            raise error
        stored = yield from self._steps.saved(self._outcome_step)
        if not stored and (yield from self._keep_going(start.barrier)):
            return None
        if stored := stored or (yield from self._steps.arrived(self._outcome_step)):
            return _decode_outcome(stored)
        return (yield from self._end_with(ChildOutcome.of_missing_child(self._turn.name)))

    def _end_with(self, outcome: ChildOutcome) -> Op[ChildOutcome]:
        yield from self._steps.save(self._outcome_step, pack(outcome))
        return outcome

    def _break_cycle(self) -> Op[bool]:
        """Delete the return job and return True, if it waits for this job and so could never run.

        Only `unique_for` can bring that about, by merging the child into a job that has already started.
        """
        if not any(placement.unique_for for placement, _ in self._plan.calls):
            return False
        key = yield from self._find_return_job()
        if key is None or not (yield from waits_for(self._client.engine, key, self._key)):
            return False
        return bool((yield from change_jobs(self._client, "delete", [key], [State.WAITING])))

    def _find_return_job(self) -> Op[int | None]:
        return self._client.engine.find(_return_id(self._key, self._outcome_step), None)

    def _start(self) -> Op[None]:
        """Store the child, or else retry the one that the turn before has started."""
        if child := (yield from self._earlier_child()):
            yield from retry_job(self._client, child.key)
            job = return_job(self._key, self._outcome_step, self._queue, child.priority, child.key)
            yield from insert(self._client.engine, together([job]), self._record(None))
            return
        plan = Plan(self._client, self._plan.calls)
        # Other requests may be merged into a unique job, so it belongs to no one caller.
        plan.change_all(lambda each: each if each.unique else structs.replace(each, caller=self._key))
        priority = max(placement.priority for placement, _ in plan.calls)
        plan.calls.append(return_job(self._key, self._outcome_step, self._queue, priority, -len(plan.calls)))
        yield from plan.store(self._record)

    def _earlier_child(self) -> Op[Record | None]:
        """Return the child of the turn before, if it still exists and is for the same task and arguments."""
        before = self._turn.shifted(-1)
        start = yield from self._steps.saved(before.step)
        outcome = yield from self._steps.saved(_outcome_step_of(before))
        if not (start and outcome and _decode_start(start).fingerprint == self._fingerprint):
            return None
        key = _decode_outcome(outcome).key
        return (yield from read_job(self._client.engine, key)) if key else None

    def _record(self, barrier: int | None) -> SaveStep:
        start = pack(_Start(self._fingerprint, barrier))
        return SaveStep(self._session, self._key, self._turn.step, start, once=True)

    def _keep_going(self, barrier: int | None) -> Op[bool]:
        """Mend whatever could keep a stored child's outcome from coming. Returns False if no more is to come."""
        if barrier:  # The attempt that stored the child may have died before it released this.
            yield from change_jobs(self._client, "retry", [barrier], [State.SCHEDULED, State.CANCELLED])
        if (key := (yield from self._find_return_job())) is None:
            return False
        state = (yield from self._client.states([key])).get(key, State.COMPLETED)
        if state in (State.FAILED, State.CANCELLED):
            yield from change_jobs(self._client, "retry", [key], [state])
        return state is not State.COMPLETED

    def value_of(self, outcome: ChildOutcome, codec: Codec) -> Any:
        """Return the child's result, or raise its error. `codec` has the classes that the caller's task names."""
        own = self._client.signature_for(outcome.task).codec
        value = Codec([*codec.models, *own.models]).decode(memoryview(outcome.value))
        if not outcome.succeeded:
            raise self._turn.ended_by(value)
        return value


def _refuse_own_ordered_lane(client: Client, caller: JobFacts, plan: Plan) -> None:
    """Refuse a child that would wait behind its caller, which stays at the head of its ordered lane while it waits."""

    def ordered_lane(line: str, lane: str | None) -> str | None:
        limits = client.declared_limits.get(split_line(line)[1])
        return limits.quota_of_lane(lane) if limits and limits.has_ordered_lanes else None

    own = ordered_lane(caller.line, caller.lane)
    if own and any(ordered_lane(placement.line, placement.lane) == own for placement, _ in plan.calls):
        error = InvalidOption(
            "The child is in its caller's ordered lane, so each would wait for the other. Give the child another lane."
        )
        error.permanent = True
        raise error


def _outcome_step_of(turn: Turn) -> str:
    return outcome_step(turn.name, turn.use, turn.number)


def _fingerprint_of(plan: Plan) -> str:
    return fingerprint_of_calls((split_line(placement.line)[1], body) for placement, body in plan.calls)
