"""Text, values and arrays come back as they were sent."""

import array
import dataclasses
import datetime
import pickle

import msgspec
import numpy
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st

from ipcrt._client import arrays

QUICK = settings(
    max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


@dataclasses.dataclass
class Order:
    item: str
    count: int


class Shot(msgspec.Struct):
    taken: datetime.date
    pixels: numpy.ndarray


@pytest.fixture
def echo(shared):
    app = shared.connect()

    def echo(body, **options):
        app.send(app.name, body, **options)
        return app.recv(timeout=10)

    return echo


@QUICK
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.text() | st.binary(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_any_value_comes_back_with_its_type(echo, value):
    decoded = echo(value).decode()
    assert (decoded, type(decoded)) == (value, type(value))


@QUICK
@given(
    np_st.arrays(
        np_st.scalar_dtypes() | np_st.array_dtypes(allow_subarrays=True),
        np_st.array_shapes(min_dims=0, min_side=0, max_side=3),
    )
)
def test_any_array_keeps_its_dtype_and_shape(echo, sent):
    for got in echo(sent).decode(), echo({"inside": sent}).decode()["inside"]:
        assert (got.dtype, got.shape, got.tobytes()) == (sent.dtype, sent.shape, sent.tobytes())
        assert not got.flags.writeable


@pytest.mark.parametrize("cut", [lambda a: a.T, lambda a: a[::2, ::-3], lambda a: a[:, 1]])
def test_array_that_is_not_contiguous_arrives_equal(echo, cut):
    sent = cut(numpy.arange(60_000.0).reshape(200, 300))
    assert numpy.array_equal(echo(sent).decode(numpy.ndarray), sent)


def test_large_array_is_not_copied_and_outlives_its_message(echo):
    message = echo(numpy.arange(100_000), headers={"unit": "mm"})
    got = message.decode()
    assert numpy.shares_memory(got, numpy.frombuffer(message.view, "uint8"))
    assert got.flags.aligned
    assert message.headers == {"unit": "mm"}
    del message
    for _ in range(50):
        echo(numpy.zeros(100_000))
    assert numpy.array_equal(got, numpy.arange(100_000))


def test_decode_builds_and_checks_the_type(echo):
    message = echo(Order("lamp", 2))
    assert message.decode(Order) == Order("lamp", 2)
    assert message.decode() == {"item": "lamp", "count": 2}
    shot = echo(Shot(datetime.date(2020, 1, 2), numpy.eye(2))).decode(Shot)
    assert (shot.taken.day, shot.pixels.tolist()) == (2, [[1, 0], [0, 1]])
    with pytest.raises(ValueError, match="count"):
        echo({"item": "lamp", "count": "two"}).decode(Order)


@pytest.mark.parametrize(
    ("body", "type"), [("7", int), (b"7", str), (numpy.eye(2), dict), ([1], numpy.ndarray)]
)
def test_decode_refuses_another_kind_of_body(echo, body, type):
    with pytest.raises(msgspec.DecodeError):
        echo(body).decode(type)


def test_buffers_are_bytes_and_numpy_scalars_are_numbers(echo):
    assert echo(array.array("B", [1, 2])).decode() == b"\1\2"
    assert echo(pickle.dumps(Order)).decode() == pickle.dumps(Order)
    assert echo(numpy.float32(0.5)).decode() == 0.5
    assert echo([numpy.int64(3), numpy.float64(1.5)]).decode() == [3, 1.5]


@pytest.mark.parametrize(
    "body",
    [{"f": print}, numpy.array([None]), numpy.ma.array([1], mask=[1]), numpy.longdouble(1)],
    ids=["function", "objects", "masked", "long double"],
)
def test_what_cannot_travel_is_refused(echo, body):
    with pytest.raises(TypeError):
        echo(body)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("|O", [1]), ([["a", "|O"]], [1]), ("<f8", [9]), (7, [1]), ("(,", [1]), ("<f8", "x")],
)
def test_malformed_array_is_an_error(dtype, shape):
    with pytest.raises(msgspec.DecodeError, match="malformed"):
        arrays.put_together(dtype, shape, memoryview(bytes(8)))


def test_kinds_survive_a_restart(system):
    app = system.connect()
    app.declare("kept")
    app.send_many("kept", ["é", {"a": 1}, numpy.ones((2, 1), ">i2")])
    system.restart(kill=True)
    text, value, ones = (app.recv("kept", timeout=10).decode() for _ in range(3))
    assert (text, value, ones.dtype.str, ones.tolist()) == ("é", {"a": 1}, ">i2", [[1], [1]])


def test_numpy_is_not_imported_for_other_values(shared, children):
    program = children.python(
        "import ipcrt, sys\n"
        "with ipcrt.connect(home=sys.argv[1]) as app:\n"
        "    app.send(app.name, {1, 2})\n"
        "    print(app.recv().decode(set[int]), 'numpy' in sys.modules)",
        shared.home,
    )
    assert program.communicate(timeout=30)[0] == "{1, 2} False\n"
