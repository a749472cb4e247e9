"""Keeps a bulk cancel or delete from upsetting the built-in jobs that hold workflows and child jobs together."""

from treadle.engines.records import RETURN, Record, split_line


def is_return_job(job: Record) -> bool:
    return split_line(job.line)[1] == RETURN


def in_safe_order(keys: list[int], built_in: list[Record]) -> list[int]:
    """Arrange the keys of the jobs to cancel or delete. `built_in` has the unfinished built-in jobs among them.

    A tolerant gather goes first, or a worker could complete it with the errors of the members that went before it.
    A return job is left out unless its caller goes too, since the caller would otherwise never be woken.
    """
    if not built_in:
        return keys
    chosen = set(keys)
    spared = {job.key for job in built_in if is_return_job(job) and job.details.caller not in chosen}
    first = {job.key for job in built_in if job.details.tolerant and not is_return_job(job)}
    return sorted(chosen - spared, key=lambda key: (key not in first, key))
