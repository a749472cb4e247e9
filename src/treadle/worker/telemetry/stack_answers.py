"""Answers the questions of `job.stack()`. `client/stacks.py` tells how they arrive."""

import math

from msgspec import json

from treadle.client.stacks import ANSWERS, KEEP, QUESTIONS, Answer, Question
from treadle.engines import ops
from treadle.engines.primitives import Put
from treadle.worker.context import WorkerContext
from treadle.worker.execution.run import SETTLING, Run
from treadle.worker.execution.stacks import Stacks
from treadle.worker.telemetry.periodic import PeriodicThread

_CHILD_IS_SILENT = "The job runs in a child process, which did not give its stack.\n"


class StackAnswerer:
    """Reads the questions when it is told to, and answers those about this process's jobs.

    `claimed` is the dispatcher's live dict of runs, by their keys.
    """

    def __init__(self, context: WorkerContext, claimed: dict[int, Run], thread: PeriodicThread) -> None:
        self._context = context
        self._claimed = claimed
        self._thread = thread
        self._asked = False
        thread.add(self._answer_all)

    def answer_soon(self) -> None:
        self._asked = True
        self._thread.run_soon(self._answer_all)

    def _answer_all(self) -> float:
        if self._asked:
            self._asked, maps = False, self._context.engine.maps
            for entry in ops.run(maps.read(QUESTIONS))[1]:
                question = json.decode(entry.value, type=Question)
                if question.session == self._context.session:
                    answer = json.encode(self._answer(question.key)).decode()
                    ops.run(maps.write(ANSWERS, entry.key, Put(answer, KEEP)))
                    ops.run(maps.write(QUESTIONS, entry.key, None))
        return math.inf

    def _answer(self, key: int) -> Answer:
        if (claimed := self._claimed.get(key)) is None:
            return Answer(None)
        batches = (run for run in self._context.slots.running.copy() if claimed in (run.members or ()))
        run = next((batch for batch in batches if batch.phase < SETTLING), claimed)
        if not run.started or run.phase >= SETTLING:
            return Answer(None, begun=bool(run.started))
        if read_stack := run.read_stack:
            return Answer(read_stack() or _CHILD_IS_SILENT)
        stack = Stacks(self._context.loop).of(run)
        if stack and run.members:
            stack = f"The job is one of {len(run.members):,} items in a batch.\n{stack}"
        return Answer(stack)
