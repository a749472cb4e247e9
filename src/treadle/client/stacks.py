"""Asks a worker where one of its jobs is.

The caller puts a question in the map QUESTIONS, and sends the worker the command COMMAND, which its heartbeat finds
among the other commands. Only then does the worker read the questions. It puts each answer in ANSWERS, under the
question's key. So a worker that nobody asks makes no calls for this.
"""

import secrets
import time

from msgspec import Struct, json

from treadle.client.fleet import read_instances
from treadle.client.reads import read_job
from treadle.engines.ops import Op, Sleep
from treadle.engines.primitives import WORKERS, Maps, Put
from treadle.engines.protocol import Engine
from treadle.engines.records import MICRO
from treadle.model.errors import JobNotFound, JobNotRunning, WorkerUnresponsive

QUESTIONS, ANSWERS = "stack-questions", "stack-answers"
COMMAND = "stack"
KEEP = 10 * MICRO

_PATIENCE = 3.0
_LOOK_EVERY = 0.025
_FIND_WORKER_EVERY = 0.5


class Question(Struct):
    """Asks the worker process `session` for the stack of the job with this key."""

    session: str
    key: int


class Answer(Struct):
    """A job's stack, or None if the process holds the job but its code is not running."""

    stack: str | None
    begun: bool = True


def ask_for_stack(engine: Engine, key: int, job_id: str) -> Op[str]:
    """Return a running job's stack. Raises JobNotFound, JobNotRunning or WorkerUnresponsive."""
    session = yield from _holder(engine, key, job_id)
    answer = yield from _ask(engine.maps, Question(session, key))
    if answer and answer.stack:
        return answer.stack
    # The job may have ended meanwhile, and its new state is then the better explanation.
    if (yield from _holder(engine, key, job_id)) != session:
        raise JobNotRunning(f"Job {job_id} has just gone to another worker. Ask again.")
    if answer is None:
        raise WorkerUnresponsive(
            f"Worker {session} has job {job_id}, but did not answer within {_PATIENCE:g} s. It may be dead, have "
            "its reporting turned off, or be running native code that holds the GIL."
        )
    stage = "its task has just ended" if answer.begun else "its task has not begun"
    raise JobNotRunning(f"Job {job_id} is claimed by worker {session}, but {stage}.")


def _holder(engine: Engine, key: int, job_id: str) -> Op[str]:
    """Return the session that has claimed the job."""
    if (record := (yield from read_job(engine, key))) is None:
        raise JobNotFound(job_id)
    if record.session is None:
        raise JobNotRunning(f"Job {job_id} is {record.state}. Only a running job has a stack.")
    return record.session


def _ask(maps: Maps, question: Question) -> Op[Answer | None]:
    """Put the question, and wait for its answer. Returns None if none comes in time."""
    name, deadline = secrets.token_hex(8), time.monotonic() + _PATIENCE
    yield from maps.write(QUESTIONS, name, Put(json.encode(question).decode(), KEEP))
    # A worker that has only just started may have jobs before it is listed.
    while not (yield from _send_command(maps, question.session)) and time.monotonic() < deadline:
        yield Sleep(_FIND_WORKER_EVERY)
    while time.monotonic() < deadline:
        yield Sleep(_LOOK_EVERY)
        _, answers = yield from maps.read(ANSWERS, name)
        if answers:
            return json.decode(answers[0].value, type=Answer)
    return None


def _send_command(maps: Maps, session: str) -> Op[bool]:
    """Tell the worker that has this process to read the questions. Returns False if no such worker is listed."""
    workers = {key: each for key, each in (yield from read_instances(maps)).items() if each.status.live}
    keys = [key for key, each in workers.items() if any(process.id == session for process in each.processes)]
    # A new process is missing from its supervisor's last report, but its name begins with that of their host.
    keys = keys or [key for key, each in workers.items() if each.host.startswith(session.partition(":")[0])]
    for key in keys:
        yield from maps.write(WORKERS, key, {COMMAND: secrets.randbits(48)})
    return bool(keys)
