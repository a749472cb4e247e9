"""An app whose jobs can be enqueued in the transactions of a database, and a table of the user's in that database."""

import psycopg
import pytest

import treadle


@pytest.fixture(params=["postgres", "redis", "sqlite"])
def app(request, postgres_url, namespace, tmp_path):
    """Its store is the database itself, or another that is fed from an outbox there."""
    if request.param == "postgres":
        app = treadle.App(postgres_url, namespace=namespace)
    else:
        url = (
            request.getfixturevalue("redis_url")
            if request.param == "redis"
            else f"sqlite:///{tmp_path}/treadle.db"
        )
        app = treadle.App(url, namespace=namespace, outbox=postgres_url)
    yield app
    app.close()


@pytest.fixture
def connect(postgres_url):
    """Opens psycopg connections, and closes them after the test."""
    opened = []

    def connect(url=postgres_url, **options):
        opened.append(psycopg.connect(url, **options))
        return opened[-1]

    yield connect
    for connection in opened:
        connection.close()


@pytest.fixture
def table(connect, namespace):
    """The name of a new table with the one column `value`."""
    name = namespace.replace("-", "_")
    connect(autocommit=True).execute(f"CREATE TABLE {name} (value text)")
    return name


@pytest.fixture
def rows(connect, table):
    """Gives the table's committed values."""
    reader = connect(autocommit=True)
    return lambda: sorted(value for (value,) in reader.execute(f"SELECT value FROM {table}"))


@pytest.fixture
def echo(app):
    return app.task(name="echo")(lambda value=None: value)
