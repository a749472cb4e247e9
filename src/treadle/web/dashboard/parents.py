"""Reads the jobs that one job waits for, with the results that it gets from them as input."""

from msgspec import Struct

from treadle.client.causes import read_causes
from treadle.client.client import Client
from treadle.client.info import describe_job
from treadle.client.job import urgency
from treadle.engines.ops import run
from treadle.engines.records import Record
from treadle.model.errors import TreadleError
from treadle.model.jobs import JobInfo, Page, State
from treadle.web.dashboard.paging import PAGE_SIZE
from treadle.web.dashboard.values import pretty

_LARGEST_TO_READ = 64 * 2**10  # A page is read again every few seconds, and a result may hold 16 MiB.
_RESULT_CHARACTERS = 160


class Parents(Struct):
    """One page of the jobs that a job waits for, those that have failed first.

    `results` has what each completed one passes on, as text, by its id. It is None if the job takes no input.
    """

    page: Page[JobInfo]
    results: dict[str, str] | None


def read_parents(client: Client, record: Record, offset: int) -> Parents | None:
    """Return the page of a job's parents that starts at `offset`, or None if it has no parents."""
    if not (after := record.details.after):
        return None
    found = sorted(run(client.read(after, with_args=False)), key=lambda each: urgency(each[0].state))
    shown = found[offset : offset + PAGE_SIZE]
    page = Page([job for _, job in shown], len(found))
    if not (inputs := set(after[: _count_inputs(client, record)])):
        return Parents(page, None)
    passing = [(each, job) for each, job in shown if each.key in inputs and job.state is State.COMPLETED]
    results = {job.id: "Open this job to see its result." for _, job in passing}
    small = [each.key for each, _ in passing if each.size <= _LARGEST_TO_READ]
    for _, job in run(client.read(small, with_args=False, with_results=True)):
        results[job.id] = job.error or pretty(job.result, _RESULT_CHARACTERS)
    return Parents(page, results)


def read_origin(client: Client, record: Record) -> JobInfo | None:
    """Return the job whose end led to this job's, however many jobs lie between. None if there is no such job."""
    origin = run(read_causes(client.engine, record))[-1]
    return None if origin is record else describe_job(origin)


def _count_inputs(client: Client, record: Record) -> int:
    """Return how many of the job's parents pass it their results. They come before those that it only waits for."""
    try:
        _, _, options = client.signature_of(record).read(record.body or b"")
    except TreadleError:
        return 0  # The page says elsewhere why the arguments cannot be read.
    return options["input"][1] if options and "input" in options else 0
