"""Runs commands, in a scratch directory that holds a small app."""

import os
import sys
from typing import NamedTuple

import pytest

from treadle.cli import main
from treadle.cli.startup.target import load_app

TASKS = """
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

import treadle

app = treadle.App()

@dataclass
class Point:
    x: int
    y: int

@app.task
def add(a: int, b: int = 1) -> int:
    return a + b

@app.task(queue="mail")
def greet(name: str, loud: bool = False) -> str:
    return name.upper() if loud else name

@app.task(retries=0)
def fail(reason: str):
    raise RuntimeError(reason)

@app.task
def echo(value: Any = None):
    return value

@app.task
def plot(point: Point, tags: list[str] = [], day: date | None = None):
    pass

@app.task
def bill(code: str, amount: Decimal, due: date | None = None, count: int = 1):
    pass
"""


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "tasks.py").write_text(TASKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("TREADLE_APP", raising=False)
    yield tmp_path
    os.environ.pop("TREADLE_URL", None)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def cli(project, monkeypatch, capsys):
    """Runs `treadle WORDS...` in this process, which is far quicker than starting one."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["treadle", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Ran(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def tasks(project):
    """The module that `tasks:app` names."""
    app = load_app("tasks:app")
    yield sys.modules["tasks"]
    app.close()
