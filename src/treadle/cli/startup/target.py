"""Finds the app or store that a command line names. Worker processes import this, so it loads no Click or Rich."""

import importlib
import os
import re
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from treadle.app import App
from treadle.model.errors import AppNotLoaded, InvalidOption, StoreError
from treadle.tasks.registry import module_at

_DOTTED = r"[^\W\d]\w*(\.[^\W\d]\w*)*"
_SPEC = re.compile(rf"(?P<module>.+\.py|[\w-]+(\.[\w-]+)*)(:(?P<attribute>{_DOTTED}))?")


class Target(NamedTuple):
    """The app and the store that a command line names: the arguments of `load_app` and `open_store`."""

    spec: str | None
    url: str | None
    namespace: str | None


def load_app(spec: str | None, url: str | None = None, namespace: str | None = None) -> App:
    """Import the app that `spec` names, as `module:attribute`, a module or a .py file.

    With no `spec`, it returns an app that has no tasks. `url` and `namespace` override those of the app.
    """
    if spec is None:
        return App(url) if namespace is None else App(url, namespace=namespace)
    if not (parts := _SPEC.fullmatch(spec)):
        hint = "Give a store's URL with --url." if "://" in spec else "Write it as module:attribute."
        raise AppNotLoaded(f"That is not the name of an app, such as tasks:app. {hint}")
    if url is not None:
        os.environ["TREADLE_URL"] = url  # so that App() needs no default, here or in a child process
    _search_first(Path.cwd())
    name = parts["module"]
    app = _app_in(_import(_module_at(Path(name)) if name.endswith(".py") else name), parts["attribute"])
    if url is not None or namespace is not None:
        app.bind(url, namespace=namespace)
    for included in app.registry.include:
        _import(included)
    return app


def open_store(spec: str | None, url: str | None, namespace: str | None, *, create: bool = False) -> App:
    """Load the app for a command that acts on a shared store.

    It refuses a store in memory, and a SQLite file that does not exist unless `create` is true.
    """
    app = load_app(spec, url, namespace)
    if not app.client.engine.shared:
        raise InvalidOption(
            "A memory:// store exists only inside the process that made it, so no command can reach it. "
            "Use sqlite:///treadle.db, Redis or PostgreSQL to share jobs between processes."
        )
    if not create and (file := missing_database(app)):
        raise StoreError(
            f"There is no database at {file}. Nothing has been enqueued there yet, or the store is "
            "elsewhere: check the directory, or name it with module:attribute or --url."
        )
    return app


def missing_database(app: App) -> str | None:
    """Return the path of the app's SQLite file if that file does not exist, and otherwise None."""
    file = app.client.engine.file
    return str(file) if file and not file.exists() else None


def looks_like_an_app(word: str) -> bool:
    """Return whether a word is written as `module:attribute` or as the name of a .py file."""
    parts = _SPEC.fullmatch(word)
    return parts is not None and bool(parts["attribute"] or word.endswith(".py"))


def app_exists(spec: str) -> bool:
    """Return whether the app's module is in this directory or is installed, without importing it."""
    package = spec.partition(":")[0].partition(".")[0]
    may_be_installed = package.isidentifier() and package not in sys.stdlib_module_names
    return is_local(spec) or (may_be_installed and bool(find_spec(package)))


def is_local(spec: str) -> bool:
    """Return whether the app's module is a file under the current directory."""
    if not (parts := _SPEC.fullmatch(spec)):
        return False
    name, folder = parts["module"], parts["module"].replace(".", "/")
    files = [name] if name.endswith(".py") else [f"{folder}.py", f"{folder}/__init__.py"]
    return any(map(os.path.isfile, files))


def _search_first(folder: Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))


def _module_at(file: Path) -> str:
    """Make a file importable, and return its module's name.

    That must be the name under which producers import the file, since its tasks are named after the module.
    """
    if not file.is_file():
        raise AppNotLoaded(f"There is no file {file.absolute()}. Check the path and the directory.")
    root, name = module_at(file)
    _search_first(root)
    return name


def _import(name: str) -> ModuleType:
    try:
        __import__(name)  # unlike import_module, it leaves the import system's frames out of tracebacks
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise AppNotLoaded(
                f"There is no module {name!r} in {Path.cwd()} or among the installed packages. "
                "Check its spelling, and run this from the directory that holds it."
            ) from None
        failure = AppNotLoaded(f"Importing {name} raised {type(error).__name__}: {error}")
        theirs = error.__traceback__ and error.__traceback__.tb_next
        failure.add_note("".join(traceback.format_exception(type(error), error, theirs)))
        raise failure from None
    return importlib.import_module(name)


def _app_in(module: ModuleType, attribute: str | None) -> App:
    apps = {value: name for name, value in vars(module).items() if isinstance(value, App)}
    found: object = module
    for step in (attribute or (next(iter(apps.values())) if len(apps) == 1 else "app")).split("."):
        found = getattr(found, step, None)
    if isinstance(found, App):
        return found
    where = f"{module.__name__} ({getattr(module, '__file__', None) or 'a folder'})"
    missing = f"has no treadle.App at {attribute!r}" if attribute else "has no treadle.App"
    if not apps:
        raise AppNotLoaded(f"The module {where} {missing}.")
    choices = " or ".join(f"{module.__name__}:{name}" for name in apps.values())
    raise AppNotLoaded(f"The module {where} {missing if attribute else 'has several apps'}. Use {choices}.")
