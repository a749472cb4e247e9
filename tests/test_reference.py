"""Checks the calls and commands in the manual's tables and set-ups, which no example runs, against the code."""

import ast
import inspect
import re
from functools import reduce
from pathlib import Path

import pytest

import treadle
import treadle.moving
import treadle.threads
import treadle.web
from treadle.cli.program import program
from treadle.tasks.decorator import TaskOptions
from treadle.tasks.options import Using

DOCS = Path(__file__).parents[1] / "docs"
OPTIONS = {"task": TaskOptions, "using": Using}


@pytest.fixture(scope="module")
def owners():
    app = treadle.App("memory://")
    return {
        "treadle": treadle,
        "threads": treadle.threads,
        "app": app,
        "store": app.store,
        "pq": app.priority_queue("q"),
        "pipe": app.pipe("p"),
        "cluster": treadle.threads.Cluster(1, print),
        "worker": type(app.worker()),
        "task": treadle.Enqueuer,
        "flow": treadle.Flow,
        "job": treadle.Job,
        "queue": treadle.Queue,
        "current": treadle.CurrentJob,
        "stream": treadle.Stream,
    }


def our_cells(page):
    text = (DOCS / page).read_text("utf-8")
    return re.sub(r"^\|.*?\|", "", text, flags=re.M) if page == "coming-from.md" else text


@pytest.mark.parametrize("page", ["api.md", "coming-from.md"])
def test_calls_exist_with_these_parameters_and_defaults(page, owners):
    calls = re.findall(r"`(?:@|raise |\w+ = )?(\w+)\.([\w.]+)(?:\((.*?)\))?[\w.]*`( †)?", our_cells(page))
    assert len(calls) > 80
    for owner, path, arguments, twin in calls:
        *steps, name = path.split(".")
        holder = reduce(getattr, steps, owners[owner])
        found = getattr(holder, name)
        assert not twin or hasattr(holder, f"a{name}"), path
        if not arguments or name in ("enqueue", "prepare", "Fail"):
            continue
        parameters = inspect.signature(found).parameters
        for argument in re.findall(r"(\w+)(?:=([^,]*))?", arguments):
            word, default = argument
            assert word in (OPTIONS[name].__annotations__ if name in OPTIONS else parameters), (path, word)
            if default and page == "api.md":
                assert parameters[word].default == ast.literal_eval(default), (path, word)


def test_errors_exist():
    names = re.findall(r"`(\w+)`", our_cells("api.md").partition("| About | Errors |")[2])
    assert names and all(issubclass(getattr(treadle, name), treadle.TreadleError) for name in names)


@pytest.mark.parametrize("page", ["coming-from.md", "deployment.md"])
def test_commands_exist_with_these_flags(page):
    lines = re.findall(r"\btreadle\"?,? \"?([a-z]+)([^`\n]*)", our_cells(page))
    assert len(lines) > 5
    for name, rest in lines:
        command = program.get_command(None, name)
        if hasattr(command, "commands") and rest:
            command = command.commands[rest.split()[0]]
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= flags, rest
