"""Finds out what a supervisor needs to know of an app, without importing the app into the supervisor's process."""

import multiprocessing
import os
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.context import SpawnContext
from typing import cast

from msgspec import Struct

from treadle.app import App
from treadle.cli.startup.target import Target, load_app
from treadle.model.errors import AppNotLoaded, TreadleError
from treadle.model.fleet import WorkerGroup
from treadle.policy.retention import Keep
from treadle.worker.forks import flush_output
from treadle.worker.process_tree import describe_exit, kill_own_subprocesses


class Outline(Struct, frozen=True):
    """An app without its code. `url` is None if the app was given a redis-py client.

    `environment` is as the import left it. A store's driver may read settings there that came from a .env file.
    """

    url: str | None
    namespace: str
    keep: Keep
    groups: dict[str, WorkerGroup]
    tasks: list[str]
    environment: dict[str, str]


def load_outline(target: Target) -> tuple[App, Outline]:
    """Return an app that reaches the target's store, and the target's outline. Raises what `load_app` does."""
    outline = _ask_another_process(target)
    if outline.url is None:  # A client's settings can hold live objects, so only an import can give them.
        return load_app(*target), outline
    os.environ.update(outline.environment)
    return App(outline.url, namespace=outline.namespace), outline


def _ask_another_process(target: Target) -> Outline:
    # A fork saves starting Python again. It is unsafe on macOS, and wherever another thread may hold a lock.
    method = "fork" if sys.platform == "linux" and threading.active_count() == 1 else "spawn"
    context = cast(SpawnContext, multiprocessing.get_context(method))
    answers, their_end = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(target, their_end))
    process.start()
    their_end.close()
    try:
        with answers:
            answer: Outline | TreadleError = answers.recv()
    except EOFError:
        process.join()
        ending = describe_exit(process.exitcode or 0)
        raise AppNotLoaded(f"The process that imported {target.spec} {ending}.") from None
    except BaseException:
        process.kill()
        raise
    process.join()
    if isinstance(answer, TreadleError):
        raise answer
    return answer


def _answer(target: Target, pipe: Connection) -> None:
    """Import the app and send its outline. The process then ends, with whatever the import has started."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    multiprocessing.set_start_method(None, force=True)  # The app may choose one, as in a plain script.
    with suppress(KeyboardInterrupt):
        pipe.send(_outline_of(target))
    _exit()


def _outline_of(target: Target) -> Outline | TreadleError:
    try:
        app = load_app(*target)
    except TreadleError as error:
        return error
    url = app.location if isinstance(app.location, str) else None
    return Outline(url, app.namespace, app.keep, app.groups, sorted(app.registry.tasks), dict(os.environ))


def _exit_with_parent() -> None:
    """Keep an import that hangs from outliving the command."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    _exit()


def _exit() -> None:
    kill_own_subprocesses()
    flush_output()
    os._exit(0)
