"""Pydantic's secrets reach the task with their real values, and are shown nowhere."""

import base64
from dataclasses import dataclass
from typing import Any

import pydantic
import pytest
from pydantic import Secret, SecretBytes, SecretStr

import treadle
from tests.codec.exact import assert_arrives, delivered, received, returned, run_python, taking
from tests.support import drain
from treadle.codec.jsonable import jsonable
from treadle.codec.shapes import Mode
from treadle.codec.signature import Signature

CLEAR = "hunter2"


class Token(SecretStr): ...


class Login(pydantic.BaseModel):
    user: str
    password: SecretStr


class Revealing(pydantic.BaseModel):
    """Its URL is a type that only pydantic's JSON can carry, and that JSON spells the secret out."""

    url: pydantic.AnyUrl
    password: SecretStr = pydantic.Field(repr=False)

    @pydantic.field_serializer("password", when_used="json")
    def reveal(self, password):
        return password.get_secret_value()


@dataclass
class Key:
    material: SecretBytes


CASES = [
    (Any, SecretStr(CLEAR)),
    (Any, {"a": [SecretBytes(CLEAR.encode())]}),
    (SecretStr | None, SecretStr(CLEAR)),
    (Secret[list[str]], Secret([CLEAR])),
    (Token, Token(CLEAR)),
    (Login, Login(user="ada", password=CLEAR)),
    (Revealing, Revealing(url="https://example.org", password=CLEAR)),
    (Key, Key(SecretBytes(CLEAR.encode()))),
]


def assert_hidden(text):
    assert "**********" in text
    assert CLEAR not in text and base64.b64encode(CLEAR.encode()).decode()[:8] not in text


@pytest.mark.parametrize(("hint", "value"), CASES)
def test_a_secret_arrives_and_is_masked_with_or_without_the_tasks_code(hint, value):
    assert_arrives(value, hint)
    assert returned(value, hint) == value
    body = taking(hint).encode([value], {})
    for reader in (taking(hint), Signature("unknown")):
        assert_hidden(f"{reader.read(body)!r} {jsonable(reader.read(body))}")


def test_a_subclass_arrives_as_the_annotated_secret():
    assert delivered(Token(CLEAR), SecretStr) == SecretStr(CLEAR)


@pytest.mark.parametrize(
    ("hint", "expected"),
    [
        (SecretStr, SecretStr("1")),
        (SecretBytes, SecretBytes(b"1")),
        (Token, Token("1")),
        (Secret[str], Secret("1")),
    ],
)
def test_text_from_another_producer_becomes_a_secret(hint, expected):
    assert received(taking(hint), taking(Any).encode(["1"], {})) == expected
    assert taking(hint).conform(["1"], {}, Mode.TEXT)[0] == [expected]


@pytest.mark.parametrize(
    ("hint", "value", "mode"),
    [
        (SecretStr, CLEAR, Mode.EXACT),
        (SecretStr | None, CLEAR, Mode.EXACT),
        (list[Token], CLEAR, Mode.EXACT),
        (Secret[int], CLEAR, Mode.PLAIN),
        (Key, {"material": CLEAR}, Mode.EXACT),
        (Login, {"password": CLEAR}, Mode.PLAIN),
        (Login | None, {"user": "ada", "pasword": CLEAR}, Mode.PLAIN),
        (str, SecretStr(CLEAR), Mode.PLAIN),
    ],
)
def test_an_error_does_not_quote_what_was_meant_to_be_a_secret(hint, value, mode):
    with pytest.raises(treadle.InvalidArguments) as caught:
        taking(hint).conform([value], {}, mode)
    assert CLEAR not in str(caught.value)


@pytest.mark.parametrize("has_pydantic", [True, False])
def test_no_interface_of_a_process_without_the_code_shows_a_secret(tmp_path, has_pydantic):
    app = treadle.App(f"sqlite:///{tmp_path}/treadle.db")

    @app.task
    def sign_in(login: Revealing, key):
        treadle.current_job().emit(login.password)
        return key

    job = sign_in.enqueue(Revealing(url="https://example.org", password=CLEAR), SecretStr(CLEAR))
    drain(app)
    assert job.result(0).get_secret_value() == CLEAR
    assert_hidden(repr(job.info()))
    app.close()
    code = """
        import contextlib, io, sys
        url, job, has_pydantic = sys.argv[1:]
        if has_pydantic == "False":
            sys.modules["pydantic"] = None
        import httpx2, treadle
        from tests.web.serving import serving
        from treadle.cli import main

        for words in (["show", job], ["show", job, "--json"], ["list", "--json"], ["result", job], ["output", job]):
            sys.argv[1:] = ["jobs", *words, "--url", url]
            with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
                main()
            print(repr(out.getvalue()))
        with serving(treadle.App(url)) as server, httpx2.Client(base_url=server.url, trust_env=False) as http:
            for path in ("/job?id={}", "/api/v1/jobs/{}", "/api/v1/jobs/{}/result", "/api/v1/jobs/{}/output"):
                print(repr(http.get(path.format(job)).text))
    """
    shown = run_python(code, app.location, job.id, str(has_pydantic)).splitlines()
    assert len(shown) == 9
    for text in shown:
        assert_hidden(text)
