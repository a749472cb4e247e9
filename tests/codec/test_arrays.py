"""numpy's arrays arrive whole and writable, or are refused with the cause."""

import base64
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as drawn
from msgspec import msgpack
from numpy.typing import NDArray

from tests.codec.exact import delivered, received, returned, run_python, taking
from tests.codec.test_values import seeded
from tests.support import drain
from treadle import InvalidArguments, UnreadableValue, UnstorableValue
from treadle.codec import fingerprint, tags
from treadle.codec.jsonable import jsonable
from treadle.codec.signature import Signature
from treadle.codec.values import PLAIN

GRID = np.arange(12.0).reshape(3, 4)
RECORDS = np.array([(1, b"hidden", [2, 3])], [("id", ">i2"), ("token", "S6"), ("pair", "f4", (2,))])


def contents(array):
    """The exact bits of each field, without the gaps between fields."""
    if array.dtype.names:
        return [contents(array[name]) for name in array.dtype.names]
    return array.tolist() if array.dtype.kind == "T" else array.tobytes()


def assert_whole(arrived, sent):
    assert (type(arrived), arrived.dtype, arrived.shape) == (np.ndarray, sent.dtype, sent.shape)
    assert contents(arrived) == contents(sent)
    assert arrived.flags.writeable and arrived.flags.aligned and not np.shares_memory(arrived, sent)


def key_of(value):
    return fingerprint.fingerprint(taking(Any), [value], {})


@seeded
@given(
    drawn.arrays(
        drawn.scalar_dtypes()
        | drawn.byte_string_dtypes()
        | drawn.unicode_string_dtypes()
        | drawn.array_dtypes(),
        drawn.array_shapes(min_dims=0, min_side=0, max_side=3),
    ),
    st.sampled_from([np.asarray, np.transpose, np.asfortranarray, lambda array: np.atleast_1d(array)[::-2]]),
)
def test_any_array_arrives_whole_in_any_layout(array, view):
    sent = view(array)
    assert_whole(delivered(sent, Any), sent)
    assert key_of(sent) == key_of(sent.copy("C"))
    assert json.dumps(jsonable(sent), allow_nan=False)


@pytest.mark.parametrize(
    "array",
    [
        np.array(1.5),
        np.empty((0, 3), "i1"),
        GRID[::2, 1::2],
        GRID[:, 1],
        GRID.astype(">f4"),
        np.broadcast_to(1, (2, 2)),
        np.frombuffer(b"read only", "u1"),
        np.array(["2030-01-01", "NaT"], "M8[ns]"),
        np.array([5], "m8[10s]"),
        np.array(["é", ""]),
        np.array([["short", "long " * 20]], "T").T,
        np.array([1], np.longdouble),
        np.zeros(2, []),
        np.zeros(2, np.dtype([(("Title", "a"), "i1"), ("b", [("c", "f8")])], align=True)),
        RECORDS,
        RECORDS[["pair", "id"]],
    ],
    ids=lambda array: f"{array.dtype.str}{array.shape}",
)
def test_awkward_arrays(array):
    for hint in (Any, np.ndarray, NDArray[Any] | None):
        assert_whole(delivered(array, hint), array)
        assert_whole(returned(array, hint), array)


@dataclass
class Sample:
    values: NDArray[np.float64]


def test_an_array_keeps_its_order_inside_other_values():
    arrived = delivered({"a": (Sample(np.asfortranarray(GRID)),)}, dict[str, tuple[Sample]])["a"][0].values
    assert_whole(arrived, GRID)
    assert arrived.flags.f_contiguous


def test_columns_that_a_view_leaves_out_are_not_stored():
    assert b"hidden" not in PLAIN.encode(RECORDS[["id", "pair"]])


@pytest.mark.parametrize("hint", [Any, np.ndarray, np.ma.MaskedArray])
@pytest.mark.parametrize(
    "sent",
    [
        np.ma.array(GRID, mask=GRID > 5, fill_value=-1, hard_mask=True).T,
        np.ma.array([1, 2], "i1"),
        np.ma.array(RECORDS, mask=[(False, True, [True, False])]),
    ],
)
def test_a_masked_array_keeps_its_mask(sent, hint):
    arrived = delivered(sent, hint)
    assert_whole(arrived.data, sent.data)
    assert_whole(np.ma.getmaskarray(arrived), np.ma.getmaskarray(sent))
    assert (arrived.fill_value, arrived.hardmask) == (sent.fill_value, sent.hardmask)


@pytest.mark.parametrize(
    "scalar", [np.datetime64(1, "ns"), np.timedelta64(1, "M"), np.longdouble(1), RECORDS[0]]
)
def test_a_scalar_that_python_lacks_stays_a_scalar(scalar):
    arrived = delivered(scalar, Any)
    assert (type(arrived), arrived.dtype, arrived) == (type(scalar), scalar.dtype, scalar)


def test_a_mapped_file_arrives_as_an_array(tmp_path):
    np.save(tmp_path / "grid.npy", GRID)
    assert_whole(delivered(np.load(tmp_path / "grid.npy", mmap_mode="r"), np.ndarray), GRID)


def with_unit():
    array = GRID.view(type("Quantity", (np.ndarray,), {}))
    array.unit = "m"
    return array


@pytest.mark.parametrize("hint", [Any, np.ndarray])
@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}]), "dtype object"),
        (np.zeros(1, [("a", "i1"), ("b", "O")]), "dtype object"),
        (np.zeros(1, np.dtype("i1", metadata={"unit": "m"})), "metadata"),
        (with_unit(), "plain ndarray cannot hold all of it"),
        (np.broadcast_to(0, (10**6, 10**6)), "16 MiB"),
    ],
)
def test_an_array_that_would_lose_something_is_refused(array, cause, hint):
    with pytest.raises(UnstorableValue, match=cause):
        delivered(array, hint)


def test_the_annotated_dtype_is_checked():
    assert_whole(delivered(GRID, NDArray[np.floating]), GRID)
    with pytest.raises(InvalidArguments, match="holds float64, not float32"):
        taking(NDArray[np.float32]).encode([GRID], {})


def test_lists_from_another_producer_become_an_array_unless_they_would_change():
    def converted(items, item):
        return received(taking(NDArray[item]), taking(Any).encode([items], {}))

    assert_whole(converted([[1, 2.5]], np.float32), np.array([[1, 2.5]], np.float32))
    assert_whole(converted([], np.uint8), np.array([], np.uint8))
    for items in ([1.5], [300], ["1"], [[1], [1, 2]]):
        with pytest.raises(InvalidArguments):
            converted(items, np.uint8)


@pytest.mark.parametrize(
    ("dtype", "shape"), [("|O", [1]), ("<f8", [2]), ("<f8", [10**12]), ("nonsense", [1])]
)
def test_a_damaged_array_is_not_read(dtype, shape):
    stored = msgpack.Ext(tags.ARRAY_CODE, msgpack.encode([dtype, shape, False, bytes(8)]))
    with pytest.raises(UnreadableValue):
        PLAIN.decode(msgpack.encode(stored))


def test_only_equal_arrays_share_a_unique_key():
    masked = np.ma.array(GRID, mask=GRID > 5)
    different = [GRID, GRID + 1, GRID.reshape(4, 3), GRID.view("i8"), GRID.tobytes(), masked]
    assert len(set(map(key_of, different))) == len(different)
    assert key_of(masked) == key_of(masked.copy("F"))
    with_default = Signature("task", lambda grid=GRID, pair=(GRID,): None)
    keys = {fingerprint.fingerprint(with_default, [grid, (grid,)], {}) for grid in (GRID + 1, GRID + 2)}
    assert len(keys) == 2


def test_arrays_are_shown_as_json():
    times = np.array([["2030-01-31"]], "M8[D]")
    assert jsonable([np.eye(2, dtype=int), times, RECORDS, np.ma.array([1, 2], mask=[0, 1])]) == [
        [[1, 0], [0, 1]],
        [["2030-01-31"]],
        [{"id": 1, "token": "aGlkZGVu", "pair": [2, 3]}],
        [1, None],
    ]
    large = np.arange(200_000, dtype="<f4").reshape(2, -1).T
    shown = jsonable(large)
    assert_whole(
        np.frombuffer(base64.b64decode(shown["base64"]), shown["dtype"]).reshape(shown["shape"]).copy(), large
    )
    assert jsonable(np.empty((10**9, 0)))["shape"] == [10**9, 0]


def test_an_array_goes_through_a_job(app):
    @app.task
    def double(grid: NDArray[np.float64]):
        grid *= 2
        return grid

    job = double.using(unique=True).enqueue(GRID)
    assert double.using(unique=True).enqueue(np.asfortranarray(GRID)).id == job.id
    drain(app)
    assert_whole(job.result(0), GRID * 2)


def test_numpy_and_pydantic_are_imported_only_to_read_their_values():
    code = """
        import collections, sys, treadle
        from treadle.codec.jsonable import jsonable
        from treadle.codec.values import PLAIN

        app = treadle.App("memory://")
        job = app.task(name="echo")(lambda value: value).using(unique=True).enqueue(collections.Counter("a"))
        app.worker().run(burst=True)
        jsonable([job.info(), object()])
        print({"numpy", "pydantic"} & set(sys.modules), PLAIN.decode(bytes.fromhex(sys.argv[1])).shape)
    """
    assert run_python(code, PLAIN.encode(GRID).hex()) == "set() (3, 4)"


def test_a_process_without_numpy_shows_a_stand_in_and_runs_nothing():
    code = """
        import sys, treadle
        from treadle.codec.signature import Signature

        sys.modules["numpy"], body = None, bytes.fromhex(sys.argv[1])
        print(*Signature("unknown").read(body)[0])
        try:
            Signature("known", lambda value: None).read(body)
        except treadle.UnreadableValue as error:
            print(error)
    """
    shown, error = run_python(code, taking(Any).encode([GRID], {}).hex()).splitlines()
    assert shown == "<numpy array of shape (3, 4)>" and "Install numpy" in error
