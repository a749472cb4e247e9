"""Every error that Treadle raises."""

import queue


def how_many_stored(jobs: int) -> str:
    return f"The first {jobs} jobs were stored." if jobs else "No job was stored."


class TreadleError(Exception):
    """The base class of all Treadle's errors.

    If a bulk enqueue raised the error, `stored` is the number of jobs that were stored before it. An error is
    `permanent` if every later attempt of the job would raise it again, so that the job fails without a retry.
    """

    stored: int | None = None
    permanent: bool = False
    ended_turn: str | None = None  # The step of the `wait_for` or `call` that raised it. It is internal.

    def __str__(self) -> str:
        progress = "" if self.stored is None else f" {how_many_stored(self.stored)}"
        return self._message() + progress

    def _message(self) -> str:
        return super().__str__()


class JobRefused(TreadleError):
    """Raise this in an `on_enqueue` hook to keep the job from being stored."""


class InvalidOption(TreadleError, ValueError):
    """An option, name or URL is not valid. Nothing was written."""


class InvalidArguments(TreadleError, TypeError, ValueError):
    """The arguments or the result do not fit the task's signature."""


class UnstorableValue(TreadleError, TypeError, ValueError):
    """A value is too large or too deep, or would not come back as it was sent. Nothing was written."""


class InvalidMessage(UnstorableValue):
    """A message does not have the form that a pipe needs. Nothing was written."""


class UnreadableValue(TreadleError, ValueError):
    """Stored bytes cannot be decoded into a value."""


class _AboutAJob(TreadleError):
    def __init__(self, job_id: str) -> None:
        super().__init__(job_id)
        self.job_id = job_id


class _WithHttpStatus(TreadleError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class DuplicateJob(_AboutAJob, ValueError):
    """An unfinished job already has the id in `job_id`."""

    def _message(self) -> str:
        return (
            f"An unfinished job already has the id {self.job_id!r}. "
            "Use another id, or on_conflict='keep' or 'replace'."
        )


class JobNotFound(_AboutAJob, LookupError):
    """No job has the id in `job_id`."""

    def _message(self) -> str:
        return f"No job has the id {self.job_id!r}. It may have been deleted, or be past retention."


class ScheduleNotFound(TreadleError, LookupError):
    """No schedule has this name."""

    def __init__(self, schedule: str) -> None:
        super().__init__(schedule)
        self.schedule = schedule

    def _message(self) -> str:
        return f"No schedule has the name {self.schedule!r}."


class StreamNotFound(TreadleError, LookupError):
    """The app declares no stream of this name."""


class FailureGroupNotFound(TreadleError, LookupError):
    """No group of failed jobs has this id."""


class WorkerNotFound(TreadleError, LookupError):
    """No worker has this id, or no live one is in this group."""


class WorkerUnresponsive(TreadleError, TimeoutError):
    """A worker did not answer a question in time."""


class JobNotRunning(TreadleError, RuntimeError):
    """The job's code is not running, so it has no stack."""


class JobFailed(TreadleError):
    """The job failed, and will not be retried. `traceback` is the traceback of its last attempt."""

    def __init__(self, message: str, traceback: str = "") -> None:
        super().__init__(message)
        self.traceback = traceback
        if traceback:
            self.add_note(f"On the worker:\n{traceback}")


class JobCancelled(TreadleError):
    """The job was cancelled. When this is raised inside a job, the job should let it propagate and end."""


class JobTimedOut(TreadleError, TimeoutError):
    """An attempt ran past its task's timeout. `stack` is where its code was at that moment, if that is known."""

    stack: str | None = None


class JobCrashed(TreadleError):
    """The process that ran the job died."""


class ResultTimeout(TreadleError, TimeoutError):
    """The job did not finish before the caller's timeout. The job itself is not affected."""


class WaitTimeout(TreadleError, TimeoutError):
    """No signal came before the timeout of `wait_for`."""


class LoopBlocked(TreadleError, RuntimeError):
    """`result()` was called on the event loop that has to run the job."""


class NoCurrentJob(TreadleError, RuntimeError):
    """`current_job()` was called outside a task, or a step was taken after its attempt had ended."""


class AppNotLoaded(TreadleError):
    """The app that a command line names cannot be imported."""


class WorkerFailed(TreadleError):
    """A worker process could not start."""


class RestartFailed(TreadleError):
    """A worker's new processes did not become ready. `traceback` is that of their error, if they raised one."""

    def __init__(self, message: str, traceback: str | None = None) -> None:
        super().__init__(message)
        self.traceback = traceback
        if traceback:
            self.add_note(f"On the worker:\n{traceback}")


class UnreadableFile(TreadleError, ValueError):
    """A file of jobs is wrong or ambiguous. Nothing was enqueued."""


class MoveFailed(TreadleError):
    """An export, import or migration was refused, or did not pass its checks. The source is unchanged."""


class StoreError(TreadleError):
    """The store refused a call, or cannot be used as it is set up."""


class StoreUnavailable(StoreError, ConnectionError):
    """The store cannot be reached, or stayed busy for too long."""


class OutcomeUnknown(StoreUnavailable):
    """A write was sent and no reply came, so it may or may not have happened."""


class StoreFull(StoreError):
    """The store has no memory or disk left. Nothing was written."""


class WrongType(StoreError, TypeError):
    """A key holds another kind of data than the call needs. Nothing was written."""


class QueueFull(TreadleError, queue.Full):
    """A thread's queue had no room in time. The job was not added."""


class WrongStatus(TreadleError, RuntimeError):
    """A worker or cluster cannot accept this call in its current status."""


class DownloadFailed(_WithHttpStatus):
    """A download failed, and the file was not saved. `status` is the HTTP status, if that was the cause."""


class ChecksumMismatch(DownloadFailed):
    """The downloaded bytes do not match the checksum, and have been deleted."""


class UnknownTask(InvalidOption):
    """No app, worker or stored job knows a task of this name. Nothing was written."""


class CannotListen(TreadleError, OSError):
    """The HTTP server's port is taken, or its address is not this machine's."""


class RequestRefused(_WithHttpStatus):
    """The HTTP API refused a request. `status` is the HTTP status of its answer."""
