"""Hostile but ordinary job code. Each function ends its attempt as a failure, and must harm nothing else."""

import asyncio
import functools
import multiprocessing
import os
import signal
import sys
import time


class Unprintable(Exception):
    def __str__(self):
        sys.exit("not even its message can be read")


class Falsy(Exception):
    def __len__(self):
        return 0


def passthrough(function):
    """A plain decorator, which hides that the function is async."""

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def _raising(make_error):
    def fail():
        raise make_error()

    return fail


def _fork_and_exit():
    """The fork leaves through the worker's own frames."""
    if not (pid := os.fork()):
        sys.exit(7)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    raise ChildProcessError(f"exit code {code}")


def _terminate_a_fork():
    process = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
    process.start()
    process.terminate()
    process.join()
    raise ChildProcessError(signal.Signals(-process.exitcode).name)


PLAIN = {
    "error": _raising(lambda: ValueError("wrong")),
    "exit": lambda: sys.exit(2),
    "interrupt": _raising(KeyboardInterrupt),
    "generator-exit": _raising(GeneratorExit),
    "cancelled-error": _raising(asyncio.CancelledError),
    "base": _raising(lambda: BaseException("bare")),
    "unprintable": _raising(Unprintable),
    "falsy": _raising(Falsy),
    "group": _raising(lambda: BaseExceptionGroup("both", [ValueError(1), SystemExit(1)])),
    "fork-and-exit": _fork_and_exit,
    "terminate-a-fork": _terminate_a_fork,
}


async def _call(function):
    await asyncio.sleep(0)
    function()


async def _exit_under_gather():
    await asyncio.gather(_call(sys.exit))


async def _exit_in_a_task_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(_call(sys.exit))


async def _interrupt_in_a_subtask():
    await asyncio.create_task(_call(PLAIN["interrupt"]))


async def _cancel_itself():
    asyncio.current_task().cancel()
    await asyncio.sleep(60)


async def _stop_the_loop():
    asyncio.get_running_loop().stop()
    await _call(PLAIN["error"])


ASYNC = {name: functools.partial(_call, function) for name, function in PLAIN.items()} | {
    "exit-under-gather": _exit_under_gather,
    "exit-in-a-task-group": _exit_in_a_task_group,
    "interrupt-in-a-subtask": _interrupt_in_a_subtask,
    "cancel-itself": _cancel_itself,
    "stop-the-loop": _stop_the_loop,
}
