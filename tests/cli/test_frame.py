"""Naming an app or a store, and what every command does with errors and output."""

import json
import subprocess
import sys

import pytest

from treadle.cli.program import program
from treadle.cli.startup.target import load_app


def test_python_dash_m_gives_the_version():
    ran = subprocess.run([sys.executable, "-m", "treadle", "--version"], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.split()[0]) == (0, "treadle")


def test_a_workers_child_loads_neither_click_nor_rich():
    code = (
        "import sys, treadle.__main__, treadle.cli.startup.child; print({'click', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("spec", ["tasks:app", "tasks", "tasks.py", "./tasks.py:app"])
def test_ways_to_name_an_app(project, spec):
    assert "tasks.add" in load_app(spec).registry.tasks


def test_a_file_in_a_package_keeps_its_dotted_name_and_includes_are_imported(project):
    (package := project / "src" / "shop").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "main.py").write_text("import treadle\nqueue = treadle.App(include=['shop.jobs'])")
    (package / "jobs.py").write_text("from shop.main import queue\n@queue.task\ndef ship(): ...")
    assert list(load_app("src/shop/main.py").registry.tasks) == ["shop.jobs.ship"]


def test_url_and_namespace_override_the_app_but_the_environment_does_not(project, monkeypatch):
    (project / "fixed.py").write_text("import treadle\napp = treadle.App('sqlite:///own.db')")
    monkeypatch.setenv("TREADLE_URL", "sqlite:///env.db")
    app = load_app("fixed:app", namespace="other")
    assert (app.address, app.namespace) == (f"sqlite:///{project}/own.db", "other")
    assert load_app("fixed:app", "sqlite:///flag.db").address == f"sqlite:///{project}/flag.db"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["taks:app"], "no module 'taks' in"),
        (["tasks:ap"], "Use tasks:app."),
        (["tasks:add"], "no treadle.App at 'add'"),
        (["msgspec"], "has no treadle.App."),
        (["gone.py"], "There is no file"),
        (["redis://:secret@localhost"], "with --url"),
        (["--url", "memory://"], "only inside the process"),
        (["--url", "mysql://me:secret@localhost"], "not a store's URL"),
        (["tasks:app"], "There is no database at"),
        ([], "There is no database at"),
    ],
)
def test_a_mistake_is_one_line_and_creates_nothing(cli, project, words, message):
    code, out, err = cli("queues", *words)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err and "secret" not in err
    assert not list(project.glob("*.db"))


@pytest.mark.parametrize("line", ["import absent_library", "1 / 0", "def broken(:"])
def test_a_module_that_raises_shows_its_own_traceback(cli, project, line):
    (project / "broken.py").write_text(f"\n{line}\n")
    code, _, err = cli("queues", "broken:app")
    assert code == 1 and 'broken.py", line 2' in err
    assert "importlib" not in err and "target.py" not in err


def test_the_app_can_come_from_the_environment(cli, tasks, monkeypatch):
    tasks.app.bind("sqlite:///elsewhere.db")
    tasks.add.enqueue(1)
    monkeypatch.setenv("TREADLE_APP", "tasks:app")
    assert cli("queues", "pause", "default").code == 0
    assert [queue["paused"] for queue in json.loads(cli("queues", "--json").out)] == [True]


@pytest.mark.parametrize("key", ["tasks", "tasks:1", "order:new", "-5", "json:api"])
def test_a_name_that_resembles_an_app_stays_a_name(cli, key):
    assert [cli("store", "incr", key, *by).out for by in ([], [2])] == ["1\n", "3\n"]
    assert cli("store", "get", "tasks:app", key).out == "3\n"


def test_of_several_ids_the_first_may_resemble_an_app(cli, tasks):
    jobs = [tasks.add.using(id=id).enqueue(1) for id in ("order:new", "order:old")]
    assert cli("jobs", "cancel", *(job.id for job in jobs)).out == "Cancelled 2 jobs.\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["enqueue", "taks:app", "add", 1], "no module 'taks'"),
        (["queues", "pause", "tasks:app"], "Missing argument 'QUEUE'"),
        (["store", "set", "key", "two", "words"], "extra argument (words)"),
        (["jobs", "lst"], "No such command 'lst'"),
        (["enque"], "No such command 'enque'"),
    ],
)
def test_a_slip_is_never_taken_for_a_name(cli, project, words, message):
    code, _, err = cli(*words)
    assert code and message in err and not list(project.glob("*.db"))


def test_every_command_has_help(cli):
    for name in program.list_commands(None):
        for words in [
            [name],
            *([name, each] for each in getattr(program.get_command(None, name), "commands", ())),
        ]:
            assert cli(*words, "--help").out.startswith(f"Usage: treadle {' '.join(words)} ")


@pytest.mark.parametrize("words", ["enqueue tasks:app add 1", "store incr n", "worker tasks:app --burst"])
def test_a_command_loads_only_what_it_needs(project, words):
    run = f"program({words.split()}, standalone_mode=False)"
    code = f"import sys; from treadle.cli.program import program; {run}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "treadle.cli.framework.command" in loaded
    assert not loaded & {
        "rich",
        "pydantic",
        "starlette",
        "redis",
        "treadle.cli.commands.pipes",
        "treadle.ingest.files",
    }
