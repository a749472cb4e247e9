"""A workflow laid out as jobs, each after those that it waits for, and how that is stored."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Literal, TypeAlias

from msgspec import Struct, structs

from treadle.client.client import GATHER, Client
from treadle.client.inserts import in_chunks, insert
from treadle.codec.values import pack
from treadle.engines.ops import Op
from treadle.engines.records import MAX_PARENTS, MICRO, Inserted, NewJobs, Placement, line_of, split_line
from treadle.model.errors import InvalidOption, StoreError
from treadle.model.jobs import State
from treadle.tasks.sending import stamp_all

InputKind: TypeAlias = Literal["one", "list", "joined"]
"""How a job's first parents make its first argument: one's result, a list of results, or those lists joined."""

_TIME_TO_SEAL = 3600 * MICRO


class Output(Struct, frozen=True):
    """The jobs that a part of a workflow ends with. `jobs` count from -1 in the plan."""

    jobs: tuple[int, ...]
    kind: InputKind
    queue: str


class Plan:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.calls: list[tuple[Placement, bytes]] = []

    def add(self, placement: Placement, body: bytes, after: Sequence[int]) -> Output:
        """`after` comes first among the job's parents, since its input is counted from there."""
        queue, own = split_line(placement.line)[0], placement.after
        while len(own) > MAX_PARENTS - len(after) and len(own) > 1:
            own = tuple(
                self._join(own[at : at + MAX_PARENTS], None, queue) for at in range(0, len(own), MAX_PARENTS)
            )
        if after or placement.after:
            if placement.unique:
                raise InvalidOption("A unique job cannot wait for others: merging it would drop the wait.")
            placement = structs.replace(placement, after=(*after, *own))
        self.calls.append((placement, body))
        return Output((-len(self.calls),), "one", queue)

    def single(self, output: Output) -> int:
        """The one job whose result is this output."""
        return output.jobs[0] if output.kind == "one" else self._join(output.jobs, output.kind, output.queue)

    def nothing_after(self, output: Output) -> int:
        """A job that waits for this output, and whose result is an empty list."""
        return self._join(output.jobs, None, output.queue)

    def _join(self, jobs: Sequence[int], kind: InputKind | None, queue: str) -> int:
        body = pack(([], None, kind and {"input": (kind, len(jobs))}))
        self.calls.append((Placement(line_of(queue, GATHER), after=tuple(jobs)), body))
        return -len(self.calls)

    def store(self) -> Op[Inserted]:
        """Store every job. Returns what the last write gave, which ends with the workflow's last job."""
        if self.client.on_send is None:
            return (yield from self._store())
        with self.client.on_send() as send:
            self.calls = list(stamp_all(send, self.calls))
            return (yield from self._store())

    def _store(self) -> Op[Inserted]:
        chunks = list(in_chunks(self.calls))
        if len(chunks) == 1:
            return (yield from insert(self.client.engine, chunks[0]))
        return (yield from self._store_sealed())

    def _store_sealed(self) -> Op[Inserted]:
        """Too large for one write, so all of it waits for a seal, which expires if its writer dies."""
        engine, queue = self.client.engine, split_line(self.calls[0][0].line)[0]
        seal_placement = Placement(line_of(queue, GATHER), delay=_TIME_TO_SEAL, expires=0)
        seal = (yield from insert(engine, NewJobs([seal_placement], [pack(([], None, None))]))).keys[0]
        keys: list[int] = []
        try:
            for chunk in in_chunks(self.calls):
                rebased = cache(partial(_rebased, stored=keys, seal=seal))
                inserted = yield from insert(
                    engine, NewJobs(list(map(rebased, chunk.placements)), chunk.bodies)
                )
                keys += inserted.keys
        except Exception:
            with suppress(StoreError):
                yield from self.client.change("cancel", [seal])
            raise
        if not (yield from self.client.change("retry", [seal], [State.SCHEDULED])):
            raise StoreError("The workflow was cancelled or deleted while it was being stored.")
        return inserted


def _rebased(placement: Placement, stored: list[int], seal: int) -> Placement:
    """Its references, as the chunk that follows the `stored` jobs must give them."""
    after = [
        job if job > 0 else stored[-job - 1] if -job <= len(stored) else job + len(stored)
        for job in placement.after
    ]
    if not placement.unique and all(job > 0 for job in placement.after):
        after.append(seal)
    return structs.replace(placement, after=tuple(after))
