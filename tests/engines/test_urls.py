"""Stores' URLs: the default, bad ones, and passwords that must never show."""

import logging
import socket
import traceback

import pytest

import treadle


@pytest.fixture
def dead_port():
    """Bound and not listening, so it refuses connections and nobody else can take it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def test_with_no_url_the_file_is_named_and_made_at_first_use(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    with caplog.at_level(logging.INFO, "treadle"):
        app = treadle.App()
        assert list(tmp_path.iterdir()) == []
        monkeypatch.chdir(tmp_path.parent)
        app.task_named("t").map([1, 2])
    assert (tmp_path / "treadle.db").exists()
    assert caplog.text.count(str(tmp_path / "treadle.db")) == 1
    app.close()


def test_the_environment_names_the_store_unless_the_app_does(monkeypatch, tmp_path):
    monkeypatch.setenv("TREADLE_URL", f"sqlite:///{tmp_path}/a.db")
    assert treadle.App().address == f"sqlite:///{tmp_path}/a.db"
    assert treadle.App("memory://").address == "memory://"


def test_under_kubernetes_a_store_must_be_named(monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "set")
    with pytest.raises(treadle.InvalidOption, match="TREADLE_URL"):
        treadle.App()


@pytest.mark.parametrize(
    "url",
    [
        "",
        5,
        "jobs.db",
        "mysql://host/db",
        "memory://name",
        "memory://?sync=full",
        "sqlite://",
        "sqlite://jobs.db",
        "sqlite:///:memory:",
        "sqlite:///a\0.db",
        "sqlite:///~no-such-user/a.db",
        "sqlite:///a.db?sync=off",
        "sqlite:///a.db?timeout=nan",
        "sqlite:///a.db?snyc=normal",
        "redis://host:port",
        "redis://host:99999",
        "redis://[::1",
        "redis://:#secret@host",
        "redis://me:123#secret@host",
        "redis://host/first",
        "redis://host?timeout=-1",
        "redis://host?colour=red",
        "redis+sentinel://host:26379",
        "redis+cluster://host:7000/3",
        "unix://",
    ],
)
def test_a_bad_url_is_refused_at_once(url):
    with pytest.raises(treadle.InvalidOption):
        treadle.App(url)


@pytest.mark.parametrize(
    "template",
    [
        "redis://:hunter2@127.0.0.1:{port}?timeout=0.1",
        "redis://me:hunter2@127.0.0.1:{port}/1?timeout=0.1",
        "redis://me:x@hunter2@127.0.0.1:{port}?timeout=0.1",
        "rediss://hunter2@127.0.0.1:{port}?timeout=0.1",
        "redis+cluster://:hunter2@127.0.0.1:{port}?timeout=0.1",
        "redis+sentinel://:hunter2@127.0.0.1:{port}/main?timeout=0.1",
        "unix://{folder}/none.sock?password=hunter2&timeout=0.1",
        "redis://:hunter2@127.0.0.1:port",
        "redis://:hunter2[@127.0.0.1:{port}?timeout=0.1",
        "redis://127.0.0.1:hunter2/x@127.0.0.1:{port}",
        "redis://127.0.0.1:{port}?pasword=hunter2",
        "redis:/:hunter2@127.0.0.1",
        "amqp://me:hunter2@127.0.0.1",
    ],
)
def test_a_password_is_never_shown(template, dead_port, tmp_path, caplog):
    url, shown = template.format(port=dead_port, folder=tmp_path), ""
    with caplog.at_level(logging.DEBUG), pytest.raises(treadle.TreadleError) as caught:
        app = treadle.App(url)
        shown = f"{app!r} {app.address}"
        app.task_named("t").enqueue()
    assert "hunter2" not in shown + caplog.text + "".join(traceback.format_exception(caught.value))


def test_an_unreachable_server_is_named(dead_port):
    app = treadle.App(f"redis://127.0.0.1:{dead_port}?timeout=0.1")
    with pytest.raises(treadle.StoreUnavailable, match=f"127.0.0.1:{dead_port}"):
        app.task_named("t").enqueue()
