"""Checks the generated references against the code, and the calls and commands in tables that no example runs."""

import ast
import builtins
import collections.abc
import inspect
import re
import typing
from functools import reduce
from pathlib import Path

import pytest

import treadle
import treadle.moving
import treadle.threads
import treadle.web
from docsite import api, commands, reference
from docsite.api_layout import PAGES
from tests.test_docstrings import public_objects
from treadle.cli.program import program
from treadle.compat.routes.tasks import FullSite
from treadle.tasks.declaration import TaskOptions
from treadle.tasks.options import Using
from treadle.web.application import route_groups

DOCS = Path(__file__).parents[1] / "docs"
OPTIONS = {"task": TaskOptions, "using": Using}
# The types that signatures take from the standard library and from other packages.
FOREIGN_TYPES = {
    *dir(builtins),
    *collections.abc.__all__,
    *typing.__all__,
    *("AbstractContextManager", "Path", "PathLike"),
    *("AsyncSession", "Session"),  # SQLAlchemy
    *("Database", "ReplaceOne", "UpdateOne"),  # PyMongo
    *("HttpRequest", "Redis", "Request", "Starlette", "TracerProvider"),
}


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


def test_the_generated_pages_are_up_to_date():
    wanted = reference.pages()
    stale = [
        path.name for path, text in wanted.items() if not path.exists() or path.read_text("utf-8") != text
    ]
    assert not stale and set(reference.FOLDER.glob("api/*")) <= set(wanted), "Run `make reference`."


def test_the_api_reference_has_every_public_class_and_function():
    listed = {entry.value for page in PAGES for entry in page.entries}
    public = {each for each in public_objects() if inspect.isclass(each) or inspect.isfunction(each)}
    assert public - listed == set()


def test_the_api_reference_has_every_name_of_the_django_package():
    """Its source is read, because Django cannot be imported on every supported Python."""
    source = (Path(treadle.__file__).parent / "integrations/django/__init__.py").read_text("utf-8")
    (exported,) = (
        ast.literal_eval(node.value)
        for node in ast.parse(source).body
        if isinstance(node, ast.Assign) and node.targets[0].id == "__all__"
    )
    listed = {entry.path for page in PAGES for entry in page.entries}
    assert {f"treadle.integrations.django.{name}" for name in exported} - listed == set()


def test_every_type_in_a_signature_can_be_looked_up():
    signatures = "".join(re.findall(r"```py\n(.*?)```", "".join(api.pages().values()), re.S))
    # Names with no small letter are type variables and the members of enums.
    used = set(re.findall(r"\b_?[A-Z]\w*[a-z]\w*", re.sub(r'".*?"', "", signatures)))
    assert "Job" in used
    assert used - {entry.name for page in PAGES for entry in page.entries} - FOREIGN_TYPES == set()


def test_the_api_reference_shows_calls_as_users_make_them():
    pages = api.pages()
    assert "job.cancel() -> bool\nawait job.acancel() -> bool\n" in pages["api/job.md"]
    assert (
        "await tag.await_(timeout: float | timedelta | None = None) -> dict[State, int]"
        in pages["api/job.md"]
    )
    assert "await task.aenqueue(*args: P.args, **kwargs: P.kwargs) -> Job[R]" in pages["api/enqueueing.md"]
    assert "    debounce: float | timedelta | None = ...,\n" in pages["api/enqueueing.md"]
    assert not re.findall(r"\bOp\[|\(self\b| at 0x|It is internal|[ (]_\w+: ", "".join(pages.values()))
    assert "The asyncio form of `enqueue`" not in pages["api/enqueueing.md"]
    assert "`astep`: The function may be" in pages["api/current-job.md"]
    assert pages["api/utilities.md"].count("Save `url` as `path`") == 1


def test_the_command_reference_has_every_command_and_flag():
    sections = dict(re.findall(r"^#+ `treadle ([^`]+)`\n(.*?)(?=^#|\Z)", commands.page(), re.M | re.S))
    for name in program.list_commands(None):
        top = program.get_command(None, name)
        for word, command in getattr(top, "commands", {"": top}).items():
            flags = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
            if not command.hidden:
                shown = re.findall(r"--[\w-]+", sections[f"{name} {word}".strip()])
                assert flags - {"--url", "--namespace"} <= set(shown), (name, word)


def test_calls_in_the_tables_for_other_libraries_exist_with_these_parameters(owners):
    calls = re.findall(
        r"`(?:@|raise |\w+ = )?(\w+)\.([\w.]+)(?:\((.*?)\))?[\w.]*`", our_cells("coming-from.md")
    )
    assert len(calls) > 80
    for owner, path, arguments in calls:
        *steps, name = path.split(".")
        found = getattr(reduce(getattr, steps, owners[owner]), name)
        if not arguments or name in ("enqueue", "prepare", "Fail"):
            continue
        parameters = OPTIONS[name].__annotations__ if name in OPTIONS else inspect.signature(found).parameters
        for word in re.findall(r"(\w+)(?:=[^,]*)?", arguments):
            assert word in parameters, (path, word)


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


def named_in(column):
    """The entries in a column of the tables of names."""
    for row in re.findall(r"^\| (.*) \|$", read("names.md"), re.M):
        yield from re.findall(r"`(.*?)`", row.split("|")[column])


def test_the_table_of_names_has_calls_that_exist(owners):
    calls = [each.split(".") for each in named_in(0)]
    assert len(calls) > 60 and all(callable(reduce(getattr, steps, owners[owner])) for owner, *steps in calls)


def test_the_table_of_names_has_every_command_of_a_group_and_none_that_is_missing():
    listed = set()
    for entry in named_in(1):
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
        f"{each.method} {each.path.removeprefix('/api/v1').replace(':path', '')}"
        for group in route_groups(FullSite.extra_routes)
        for each in group.endpoints
        if each.path.startswith(("/api/v1/", "/storage/"))
    }
    assert routes == {*named_in(2), "GET /jobs", "GET /workers", "GET /tasks"}
