"""Keeps one test's registered types from reaching the next, since they belong to the whole process."""

import pytest

from treadle.codec import registered


@pytest.fixture
def forget_types():
    """A function that makes this process one that has registered nothing."""

    def forget():
        registered.REGISTERED.clear()
        registered._BY_NAME.clear()

    return forget


@pytest.fixture(autouse=True)
def _no_types_left(forget_types):
    yield
    forget_types()
