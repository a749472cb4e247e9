"""Values that the Python client sends as JSON, and that the server rebuilds by the annotations."""

from datetime import date
from fractions import Fraction

import numpy as np
import pydantic
import pytest
from numpy.typing import NDArray

import treadle
from tests.codec.conftest import _no_types_left, forget_types  # noqa: F401
from tests.support import drain
from tests.web.test_client import client  # noqa: F401


class Order(pydantic.BaseModel):
    number: int = pydantic.Field(alias="orderNumber")
    due: date


class Renamed(pydantic.BaseModel):
    number: int = pydantic.Field(serialization_alias="n")


class Partial(pydantic.BaseModel):
    number: int = pydantic.Field(0, exclude=True)


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


def test_models_are_sent_as_arguments_and_signals(app, client):  # noqa: F811
    @app.task(name="ship")
    def ship(orders: list[Order], other: Renamed):
        return [*orders, other, treadle.current_job().wait_for("more", type=Order)]

    order = Order(orderNumber=1, due=date(2030, 1, 31))
    job = client.enqueue("ship", [order], other=Renamed(number=2))
    job.signal("more", order)
    drain(app)
    assert app.job(job.id).result(0) == [order, Renamed(number=2), order]


def test_arrays_lookalikes_and_registered_types_are_sent(app, client):  # noqa: F811
    @app.task(name="mix")
    def mix(vector: NDArray[np.float32], count: int, share: Fraction):
        return vector, str(vector.dtype), count, share * 2

    app.register_type(
        Fraction, encode=lambda share: share.as_integer_ratio(), decode=lambda pair: Fraction(*pair)
    )
    job = client.enqueue("mix", np.ones(2, np.float32), np.int64(3), Fraction(1, 3))
    drain(app)
    assert job.result(0) == [[1, 1], "float32", 3, [2, 3]]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (Login(password="hunter2"), "get_secret_value"),
        (pydantic.SecretStr("hunter2"), "get_secret_value"),
        (Partial(number=1), "cannot be read back"),
        (np.array([np.nan]), "JSON"),
        (object(), "no JSON form"),
    ],
)
def test_what_json_would_change_is_refused(app, client, value, cause):  # noqa: F811
    with pytest.raises(treadle.UnstorableValue, match=cause):
        client.enqueue("echo", value)
    assert app.jobs().total == 0


def test_text_for_a_secret_is_stored_as_one(app, client):  # noqa: F811
    @app.task(name="sign_in")
    def sign_in(login: Login): ...

    job = client.enqueue("sign_in", {"password": "hunter2"})
    assert job.info().args == ({"password": "**********"},)
    assert app.job(job.id).info().args == (Login(password="hunter2"),)
