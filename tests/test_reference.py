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
from treadle.compat.routes.tasks import FullSite
from treadle.tasks.declaration import TaskOptions
from treadle.tasks.options import Using
from treadle.web.application import route_groups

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
        "lane": treadle.Lane,
        "group": treadle.FailureGroup,
        "tag": treadle.Tag,
        "current": treadle.CurrentJob,
        "stream": treadle.Stream,
    }


def read(page):
    return next(DOCS.rglob(page)).read_text("utf-8")


def our_cells(page):
    text = read(page)
    if page == "coming-from.md":  # Celery's table has a page of its own.
        text += read("celery.md").partition("| Celery | Treadle |")[2]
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


def named_in(column, separator):
    """The entries in a column of the table of names, written out."""
    for row in re.findall(r"^\| (.*) \|$", read("names.md"), re.M):
        whole = ""
        for entry in re.findall(r"`(.*?)`", row.split("|")[column]):
            whole = (
                entry
                if separator in entry or not whole
                else f"{whole.rpartition(separator)[0]}{separator}{entry}"
            )
            yield whole


def test_the_table_of_names_has_calls_that_exist(owners):
    calls = [each.split(".") for each in named_in(0, ".")]
    assert len(calls) > 60 and all(callable(reduce(getattr, steps, owners[owner])) for owner, *steps in calls)


def test_the_table_of_names_has_every_command_of_a_group_and_none_that_is_missing():
    listed = set()
    for entry in named_in(1, " "):
        name, *words = entry.split()
        command = program.get_command(None, name)
        if hasattr(command, "commands"):
            listed.add((name, words[0]))
            command = command.commands[words.pop(0)]
        assert set(words) <= {flag for parameter in command.params for flag in parameter.opts}, entry
    groups = {
        name: getattr(program.get_command(None, name), "commands", {}) for name in program.list_commands(None)
    }
    existing = {(name, word) for name, group in groups.items() for word in group if not group[word].hidden}
    assert existing - listed == {("pq", "script")}


def test_the_table_of_names_has_every_route_and_no_other():
    routes = {
        f"{each.method} {each.path.removeprefix('/api/v1')}"
        for group in route_groups(FullSite.extra_routes)
        for each in group.endpoints
        if each.path.startswith("/api/v1/")
    }
    assert routes == {*named_in(2, "/"), "GET /jobs", "GET /workers", "GET /tasks"}
