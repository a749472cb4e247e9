"""The archive takes every value that a job can carry, and no secret."""

import numpy as np
import pydantic

import treadle
from tests.ingest.test_sinks import database, mongo, sweep  # noqa: F401
from tests.support import advance, drain
from treadle.ingest.sinks.archive import MongoArchive


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr

    @pydantic.field_serializer("password", when_used="json")
    def reveal(self, password):
        return password.get_secret_value()


def test_secrets_are_masked_and_times_are_text(database):  # noqa: F811
    app = treadle.App("memory://")
    archive = MongoArchive(app, database, every=3600)

    @app.task
    def last_seen(login: Login):
        return np.array(["2030-01-31"], "M8[D]")

    @app.task
    def sign_in(login: Login):
        return ["done"]

    for task in (last_seen, sign_in):
        task.enqueue(Login(password="hunter2"))
    drain(app)
    advance(app, 60)
    assert sweep(app, archive) == [["2030-01-31"], ["done"]]
    assert [each["args"] for each in archive.jobs.find()] == [[{"password": "**********"}]] * 2
