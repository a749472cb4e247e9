"""Explains why a job has no result, by following the jobs whose ends caused its own."""

from treadle.client.ids import id_of
from treadle.client.info import describe_job
from treadle.client.reads import read_job
from treadle.engines.ops import Op
from treadle.engines.protocol import JobStore
from treadle.engines.records import Record
from treadle.model.errors import JobCancelled, JobFailed
from treadle.model.jobs import State


def read_causes(store: JobStore, record: Record) -> Op[list[Record]]:
    """Return a failed or cancelled job, then the job whose end caused that, and so on back to the first."""
    causes = [record]
    while (key := causes[-1].details.cause) and (cause := (yield from read_job(store, key))):
        causes.append(cause)
    return causes


def error_of(causes: list[Record], job_id: str | None = None) -> JobFailed | JobCancelled:
    """Return the error that stands for the first of these jobs in place of its result."""
    record, origin = causes[0], causes[-1]
    job_id, info = job_id or id_of(record.key, record.details.alias), describe_job(origin)
    subject = f"Job {job_id}" if origin is record else f"Job {job_id} cannot run: job {info.id}"
    if record.state is State.FAILED:
        return JobFailed(f"{subject} ({info.task}) failed: {info.error}", info.traceback or "")
    reason = "" if origin.details.cause is None else f" {info.error}"
    return JobCancelled(f"{subject} ({info.task}) was cancelled.{reason}")
