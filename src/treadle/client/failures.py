"""Failed jobs, grouped by their cause."""

import hashlib
import heapq
from collections.abc import Sequence
from datetime import datetime

from treadle.client.actions import change_counted, matching_keys
from treadle.client.client import MAX_PAGE, Client
from treadle.client.info import moment, moment_of
from treadle.client.reads import read_job, read_jobs
from treadle.engines.bounds import piece_by_piece
from treadle.engines.failures import FailureTally, Filing
from treadle.engines.ops import Op, twins
from treadle.engines.records import MICRO, Action, Query, Record, split_line
from treadle.model import limits
from treadle.model.errors import FailureGroupNotFound
from treadle.model.jobs import JobInfo, Page, State
from treadle.model.operations import FailureInfo
from treadle.policy.causes import failure_of
from treadle.policy.history import last_entry

_BECAUSE_OF_PARENT = "JobFailed"


class FailureGroup(FailureInfo, frozen=True):
    """A `FailureInfo` whose jobs can be listed, retried or deleted. `app.failures()` returns these."""

    client: Client
    group: str

    def __repr__(self) -> str:
        return f"<FailureGroup {self.id}: {self.count:,} of {self.task}, {self.error_type} at {self.place}>"

    def info(self) -> FailureInfo:
        """Return the group's description alone, as plain data."""
        return FailureInfo(*(getattr(self, name) for name in FailureInfo.__struct_fields__))

    def _jobs(self, limit: int = 100, offset: int = 0) -> Op[Page[JobInfo]]:
        """Return a page of the group's jobs, starting with the one that failed last."""
        limit, offset = limits.whole("limit", limit, 0, MAX_PAGE), limits.whole("offset", offset, 0)
        return Page((yield from self.read(limit, offset, with_args=True)), self.count)

    def read(self, limit: int, offset: int, *, with_args: bool) -> Op[list[JobInfo]]:
        """Read some of the group's jobs. It is internal."""
        keys = yield from self.client.engine.failures.keys(self.group, offset, limit)
        return [info for _, info in (yield from self.client.read(keys, with_args=with_args))]

    def _retry(self) -> Op[int]:
        """Retry every job that is currently in the group, and return the number of those jobs."""
        return self.change("retry")

    def _delete(self) -> Op[int]:
        """Delete the jobs that are in the group now, and return how many there were."""
        return self.change("delete")

    def change(self, action: Action, until: datetime | None = None) -> Op[int]:
        """Change the group's jobs, or only those that had failed by `until`. It is internal."""
        failures = self.client.engine.failures
        size = sum(each.jobs for each in (yield from failures.tallies())[0] if each.group == self.group)
        keys = yield from failures.keys(self.group, 0, 2 * size)  # More may fail during the read.
        if until:  # The newest come first, so those that failed later are found by halving.
            low, high = 0, len(keys)
            while low < high:
                middle = (low + high) // 2
                job = yield from read_job(self.client.engine, keys[middle])
                if failed_at := job and moment_of(job.details.finished):
                    low, high = (middle + 1, high) if failed_at > until else (low, middle)
                else:  # It has been retried or deleted meanwhile.
                    del keys[middle]
                    high -= 1
            keys = keys[low:]
        return (yield from change_counted(self.client, action, sorted(set(keys)), [State.FAILED]))

    jobs, ajobs = twins(_jobs)
    retry, aretry = twins(_retry)
    delete, adelete = twins(_delete)


def list_failures(client: Client, task: str | None, limit: int) -> Op[list[FailureGroup]]:
    """Return the largest groups of failed jobs, of one task or of all."""
    tallies = [
        each for each in (yield from _tallies(client)) if task in (None, each.group.partition("\t")[0])
    ]
    return (yield from _described(client, sorted(tallies, key=lambda each: (-each.jobs, each.group))[:limit]))


def find_failure(client: Client, id: str) -> Op[FailureGroup]:
    tallies = [each for each in (yield from _tallies(client)) if _id_of(each.group) == id]
    for group in (yield from _described(client, tallies)):
        return group
    raise FailureGroupNotFound(
        f"No group of failed jobs has the id {id!r}. Its jobs may have been retried or deleted."
    )


def newest_failed(client: Client, count: int) -> Op[list[JobInfo]]:
    """Return the jobs that failed last, without their arguments. Jobs that are in no group yet are left out."""
    failures, keys = client.engine.failures, list[int]()
    for each in heapq.nlargest(count, (yield from failures.tallies())[0], key=lambda each: each.last):
        keys += yield from failures.keys(each.group, 0, count)
    found = yield from client.read(keys, with_args=False)
    return [info for _, info in heapq.nlargest(count, found, key=lambda each: each[0].details.finished or 0)]


def _id_of(group: str) -> str:
    return hashlib.sha256(group.encode()).hexdigest()[:12]


def _described(client: Client, tallies: list[FailureTally]) -> Op[list[FailureGroup]]:
    found = yield from client.read([each.sample for each in tallies], with_args=False)
    samples, groups = {record.key: info for record, info in found}, []
    for each in tallies:
        if sample := samples.get(each.sample):  # It is missing only while the group is being deleted.
            task, error_type, place, *_ = *each.group.split("\t"), ""
            times = moment(each.first / MICRO), moment(each.last / MICRO)
            cause = task, error_type or _BECAUSE_OF_PARENT, place or None
            groups.append(
                FailureGroup(_id_of(each.group), *cause, each.jobs, *times, sample, client, each.group)
            )
    return groups


def _tallies(client: Client) -> Op[list[FailureTally]]:
    """Return the groups, after filing any failed jobs that came from an import or from format 1."""
    failures = client.engine.failures
    tallies, failed = yield from failures.tallies()
    if sum(each.jobs for each in tallies) >= failed:
        return tallies
    yield from file_failed_jobs(client)
    return (yield from failures.tallies())[0]


def file_failed_jobs(client: Client) -> Op[None]:
    """Put each failed job that is in no group into its group."""

    def file_piece(keys: Sequence[int]) -> Op[tuple[int, None]]:
        yield from client.engine.failures.file(
            list(map(_filing_of, (yield from read_jobs(client.engine, keys))))
        )
        return len(keys), None

    yield from piece_by_piece((yield from matching_keys(client, Query((State.FAILED,)))), file_piece)


def _filing_of(job: Record) -> Filing:
    failure = "" if job.details.cause else failure_of(last_entry(job.details.history))
    return Filing(job.key, f"{split_line(job.line)[1]}\t{failure}", job.details.finished or job.created)
