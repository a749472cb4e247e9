"""Keeps a bulk cancel or delete from upsetting the built-in jobs that hold workflows and child jobs together."""

from treadle.engines.records import Record


def in_safe_order(keys: list[int], built_in: list[Record]) -> list[int]:
    """Arrange the keys of the jobs to cancel or delete. `built_in` has the unfinished built-in jobs that match.

    Tolerant gathers go first, the outer before the inner, or a worker could complete one with the errors of the members
    that went before it. One whose caller is among the jobs can keep its place, since it is cancelled with that caller.
    A return job is left out unless its caller goes too, since the caller would otherwise never be woken.
    """
    chosen = set(keys)
    apart = [job for job in built_in if job.key in chosen and job.details.caller not in chosen]
    gathers = sorted((job.key for job in apart if job.is_tolerant_gather), reverse=True)
    placed = {*gathers, *(job.key for job in apart if job.is_return_job)}
    return gathers + [key for key in keys if key not in placed]
