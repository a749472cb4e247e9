"""A refusal names the real cause, and a way out that works."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pydantic
import pytest

from tests.codec.exact import delivered, returned, run_python
from treadle import InvalidArguments, UnstorableValue
from treadle.codec.values import PLAIN


class Own: ...


@dataclass
class Box:
    item: Any


class Crate(Box): ...


class Order(pydantic.BaseModel, arbitrary_types_allowed=True):
    owner: Own


@pytest.mark.parametrize("send", [delivered, returned])
@pytest.mark.parametrize(
    ("value", "hint", "cause"),
    [
        (Own(), Any, r"register_type\(Own, .* an id"),
        (Own(), Own, r"register_type\(Own, .* an id"),
        (Box({"first": [Own()]}), Box, r"register_type\(Own, .* in `item.first`"),
        (Order(owner=Own()), Order, r"register_type\(Own, .* in `owner`"),
        (iter([1]), Iterable[int], "list of its items"),
        (deque([1]), deque, "list of its items"),
        (print, Callable, "It is code"),
        (Box, type[Box], "It is code"),
    ],
)
def test_no_annotation_is_asked_for_where_none_would_help(send, value, hint, cause):
    with pytest.raises(UnstorableValue, match=cause) as caught:
        send(value, hint)
    assert "Name it" not in str(caught.value)


def test_an_annotation_is_asked_for_only_where_there_can_be_one():
    with pytest.raises(UnstorableValue, match=r"do not name this very class\. Name it there"):
        delivered(Box(1), Any)
    with pytest.raises(UnstorableValue, match=r"Pass plain data, or call app.register_type\(Box"):
        PLAIN.encode(Box(1))


def test_a_subclass_of_the_annotated_model_is_named_as_the_cause():
    with pytest.raises(InvalidArguments, match=r"expected Box, got Crate .* subclass .*register_type\(Crate"):
        delivered(Crate(1), Box)
    with pytest.raises(UnstorableValue, match=r"Crate cannot be stored.* this very class"):
        returned(Crate(1), Box)


def test_djangos_rows_and_queries_are_to_be_passed_by_id():
    code = """
        import django, treadle
        from django.conf import settings
        from django.utils.functional import SimpleLazyObject

        settings.configure(INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"])
        django.setup()
        from django.contrib.auth.models import User

        @treadle.App("memory://").task
        def greet(user: User | None, others=()): ...

        for args in ([User()], [SimpleLazyObject(User)], [None, User.objects.all()]):
            try:
                greet.enqueue(*args)
            except treadle.UnstorableValue as error:
                print(error)
    """
    row, proxy, query = run_python(code).splitlines()
    assert "Pass its id" in row and "Pass its id" in proxy and "Pass the ids" in query
