"""Python's values, to requests and back from replies."""

import array
import contextlib
import ctypes
import gc
import pickle
import re
import sys
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ringd

HERE = Path(__file__).parent
INTEGERS = {"a": -128, "b": 32767, "c": -5, "d": -(2**63), "e": 255, "f": 0, "g": 7, "h": 2**64 - 1}
FLOATS = {"flag": True, "a": 1.5, "b": -0.25, "c": 1e300}
VECTORS = {
    "a": [1, 2],
    "b": [1, 2, 3],
    "c": [1, 2, 3, 4],
    "d": [5, 6],
    "e": [5, 6, 7],
    "f": [8] * 4,
}
SPANS = {"name": "", "blob": b"", "path": [], "ends": [(1, [0, 0]), (2, [0, 0])], "wide": []}


@pytest.fixture(scope="module")
def connection(daemon):
    daemon.ctl("load", HERE / "../system/kernels/types.yaml")
    daemon.ctl("load", HERE / "kernels/mirror.yaml")
    with ringd.connect(daemon.directory) as connection:
        yield connection


@pytest.fixture
def types(connection):
    return connection.kernel("types")


@pytest.fixture
def mirror(connection):
    return connection.kernel("mirror")


def refused(text, error=ringd.BadPayloadError):
    return pytest.raises(error, match=re.escape(text))


class Tensor:
    """As PyTorch's and pandas's types do, it converts to an array but has no buffer."""

    def __array__(self, dtype=None, copy=None):
        return np.array([[1, 2, 3], [4, 5, 6]])


def test_every_scalar_and_vector_goes_there_and_back(types):
    reply = types.numbers(i=INTEGERS, f=FLOATS, v=VECTORS)

    assert list(vars(reply.i).values()) == [127, -32768, 4, 2**63 - 1, 0, 65535, 2**32 - 8, 0]
    assert vars(reply.f) == {"flag": False, "a": 3.0, "b": -0.5, "c": 2e300}
    assert reply.f.flag is False
    for name, sent in VECTORS.items():
        expected = np.array(sent[::-1], "f4" if name < "d" else "f8")
        assert_array_equal(getattr(reply.v, name), expected, strict=True)


def test_strings_bytes_and_spans_of_structs_go_there_and_back(types):
    path = [{"tag": 1, "at": [1, 2]}, (2, np.array([3, 4]))]
    reply = types.spans({**SPANS, "name": "abc", "blob": b"\0\1\xff", "path": path})

    assert (reply.name, reply.blob) == ("cba", b"\xff\1\0")
    assert_array_equal(reply.path["tag"], [2, 1])
    assert_array_equal(reply.path["at"], [[3, 4], [1, 2]])
    assert_array_equal(reply.ends["tag"], [2, 1])
    assert reply.wide.shape == (0, 2)


def test_a_reply_can_be_sent_as_a_request_even_with_text_that_is_not_utf8(types):
    once = types.spans({**SPANS, "name": "é", "path": [(1, [1, 2]), (2, [3, 4])]})
    twice = types.spans(once)

    assert twice.name == "é"
    assert_array_equal(twice.path["at"], [[1, 2], [3, 4]])


def test_a_structured_array_goes_by_its_names(types):
    path = np.array([([1, 2], 3)], [("at", "f8", 2), ("tag", "i8")])
    (point,) = types.spans({**SPANS, "path": path}).path

    assert (point["tag"], list(point["at"])) == (3, [1, 2])


def test_structs_that_hold_spans_come_as_a_list(mirror):
    reply = mirror.notes(notes=[MappingProxyType({"text": "a"}), ["bc", 1]])

    assert reply.notes == [ringd.Reply(text="a", weight=9), ringd.Reply(text="bc", weight=1)]


def test_a_default_fills_a_field_that_is_missing_or_none(types, mirror):
    assert types.placed(small=1).sum == types.placed(small=1, far=None).sum == 8
    assert types.placed(small=1, far=2).sum == 3
    assert mirror.rows().rows.tolist() == [[1, 2, 3]]
    assert mirror.rows().large.tolist() == [2**64 - 1]


@pytest.mark.parametrize("far", [3, 3.0, np.uint64(3), np.float16(3), np.array(3), np.array(3.0)])
def test_a_number_fits_any_field_that_can_hold_it(types, far):
    assert types.placed(small=True, far=far).sum == 4


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 2, 3], (4, 5.0, 6)],
        [np.array([1, 2, 3]), range(4, 7)],
        *(
            np.arange(1, 7, dtype=t).reshape(2, 3)
            for t in ("f2", "f4", "f8", "i1", "u8", ">f4", "g")
        ),
        np.array([[1, 2, 3], [4, 5, 6]], "f4", order="F"),
        np.array([[6, 0, 5, 0, 4], [3, 0, 2, 0, 1]], "f4")[::-1, ::-2],
        np.array([[6, 0, 5, 0, 4], [3, 0, 2, 0, 1]], "f8")[::-1, ::-2],
        np.array([[1, 2, 3], [4, 5, 6]], object),
        Tensor(),
        (ctypes.c_int * 3 * 2)((1, 2, 3), (4, 5, 6)),
    ],
)
def test_lists_and_arrays_of_any_dtype_and_strides_are_converted(mirror, rows):
    expected = np.array([[1, 2, 3], [4, 5, 6]], "f4")
    assert_array_equal(mirror.rows(rows=rows).rows, expected, strict=True)


@pytest.mark.parametrize(
    "small",
    [b"\1\0", bytearray(b"\1\0"), array.array("q", [1, 0]), np.array([[True], [False]]), [1.0, 0]],
)
def test_a_flat_span_takes_any_buffer_of_any_shape(mirror, small):
    assert mirror.rows(small=small).small.tolist() == [1, 0]


def test_large_integers_are_never_rounded(mirror):
    large = [1, 2**53 + 1, 2**64 - 1]
    assert mirror.rows(large=large).large.tolist() == large


def test_infinities_and_nans_pass_unchanged(mirror):
    reply = mirror.rows(rows=np.array([[np.inf, np.nan, 1]]))

    assert_array_equal(reply.rows, [[np.inf, np.nan, 1]])


def test_an_array_of_arrays_keeps_its_shape(mirror):
    reply = mirror.rows(grid=np.eye(2))

    assert_array_equal(reply.grid, np.eye(2, dtype="f2"), strict=True)


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"smal": []}, "field 'smal': unknown in rows_request; did you mean 'small'?"),
        ({1: 2}, "a mapping's keys must be field names"),
        ({"small": [1, 300]}, "field 'small[1]': 300 does not fit u8"),
        ({"small": [1.5]}, "field 'small[0]': 1.5 does not fit u8"),
        ({"small": ["1"]}, "field 'small[0]': '1' does not fit u8"),
        ({"small": 3}, "field 'small': 3 does not fit u8[]"),
        ({"small": {1, 2}}, "field 'small': {1, 2} does not fit u8[]"),
        ({"small": {0: 1}}, "field 'small': {0: 1} does not fit u8[]"),
        ({"small": np.array(1)}, "field 'small': an array of shape () does not fit u8[]"),
        ({"large": [2**64]}, "field 'large[0]': 18446744073709551616 does not fit u64"),
        ({"large": np.array([0, -1])}, "field 'large[1]': -1 does not fit u64"),
        ({"large": bytes(8)}, "does not fit u64[]"),
        ({"large": "12345678"}, "field 'large': '12345678' does not fit u64[]"),
        ({"rows": [[1, 2]]}, "field 'rows[0]': f32[3] takes 3 elements, not 2"),
        ({"rows": np.ones((3, 2))}, "field 'rows': an array of shape (3, 2) does not fit f32[][3]"),
        ({"rows": np.ones(3)}, "field 'rows': an array of shape (3,) does not fit f32[][3]"),
        ({"rows": np.array([[0, 0, 1e39]])}, "field 'rows[0][2]': 1e+39 does not fit f32"),
        ({"rows": np.array([[1j, 0, 0]])}, "field 'rows[0][0]': "),
        ({"grid": np.ones((3, 2))}, "field 'grid': f16[2][2] takes 2 elements, not 3"),
        ({"grid": [[1, 1], [1, 1e5]]}, "field 'grid[1][1]': 100000.0 does not fit f16"),
    ],
)
def test_a_value_that_does_not_fit_is_named(mirror, fields, text):
    with refused(text):
        mirror.rows(fields)


def test_an_error_within_a_struct_gives_the_whole_path(types):
    with refused("types.numbers: field 'i.d': -9223372036854775809 does not fit i64"):
        types.numbers(i={**INTEGERS, "d": -(2**63) - 1}, f=FLOATS, v=VECTORS)
    with refused("field 'path[0].at': missing, and it has no default"):
        types.spans({**SPANS, "path": [{"tag": 1}]})
    with refused("field 'path[0]': 3 values for the 2 fields of point"):
        types.spans({**SPANS, "path": [(1, 2, 3)]})
    with refused("field 'name': [97] does not fit string"):
        types.spans({**SPANS, "name": [97]})


def test_a_bare_value_is_told_to_name_its_field(mirror):
    with refused("mirror.value: give the fields by name, as in x=..."):
        mirror.value(np.ones(3))


def test_a_request_is_served_up_to_the_limit_and_then_refused_by_field(mirror):
    room = 65536 - 32
    assert len(mirror.rows(rows=[], large=[], small=bytes(room)).small) == room
    with refused("field 'small': 65505 elements take the request over", ringd.TooBigError):
        mirror.rows(rows=[], large=[], small=bytes(room + 1))


def test_fields_hide_options_unless_they_come_as_a_mapping(mirror):
    reply = mirror.close({"key": 1, "timeout": 2}, key=2**64 - 1, timeout=60)

    assert vars(reply) == {"key": 1, "timeout": 2, "actor": 2**64 - 1}
    with refused("mirror.close is keyed, so it needs the option key=", ringd.InvalidError):
        mirror.close(key=1, timeout=2)


@pytest.mark.parametrize("options", [{"key": -1}, {"key": "a"}, {"timeout": -1}, {"scale": 1}])
def test_a_bad_option_is_refused(mirror, options):
    with pytest.raises(ringd.InvalidError):
        mirror.value({"x": 1}, **options)


def test_a_reply_owns_its_memory(mirror):
    reply = mirror.rows(large=range(100))
    mirror.rows(large=np.zeros(100))

    assert reply.large.flags.owndata
    assert reply.large.flags.writeable
    assert reply.large.tolist() == list(range(100))


def test_a_reply_can_be_pickled(mirror):
    reply = mirror.rows(large=range(100))

    assert pickle.loads(pickle.dumps(reply)).large.tolist() == list(range(100))


def test_a_request_is_copied_as_it_is_submitted(mirror):
    large = np.ones(100, "u8")
    future = mirror.rows.submit(large=large)
    large[:] = 0

    assert future.result().large.tolist() == [1] * 100


def test_calls_leak_no_objects(types, mirror):
    def exercise():
        types.spans(types.spans({**SPANS, "name": "a", "path": [[1, [2, 3]]]}), timeout=60)
        mirror.notes.submit(notes=[("a",), {"text": "b"}], key=1000).result()
        mirror.rows(rows=Tensor(), large=np.array([2**63], ">u8"))
        mirror.fail.submit(status=1)
        with contextlib.suppress(ringd.BadPayloadError):
            mirror.rows(small=[300])

    def blocks_after(rounds):
        for _ in range(rounds):
            exercise()
        sys._clear_type_cache()  # which keeps the names that C code looked up
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(50)
    assert blocks_after(200) - before < 100


def test_each_status_of_the_header_has_its_exception():
    header = (HERE / "../../include/ringd/status.h").read_text()
    statuses = {
        name.title().replace("_", "") + "Error": int(number)
        for number, name in re.findall(r'X\(\w+, (-\d+), "(\w+)"', header)
    }
    kinds = {name for name in dir(ringd) if name.endswith("Error")} - {"Error", "HandlerError"}

    assert {name: getattr(ringd, name).status for name in kinds} == statuses


def test_a_status_of_ringds_that_a_handler_returns_raises_its_exception(mirror):
    with pytest.raises(ringd.BoundsError):
        mirror.fail(status=ringd.BoundsError.status)


def test_a_handlers_status_is_raised_and_survives_pickling(mirror):
    with refused("mirror.fail: the handler returned 42", ringd.HandlerError) as caught:
        mirror.fail(status=42)

    assert pickle.loads(pickle.dumps(caught.value)).status == 42


def test_an_unknown_message_is_named_beside_the_real_ones(types):
    assert dir(types) == ["numbers", "placed", "spans"]
    with refused("kernel 'types' has no message 'span', only numbers, spans", AttributeError):
        types.span()
    with pytest.raises(ringd.UnknownTypeError):
        types["span"]


def failing(method, error):
    def fail(*_, **__):
        raise error

    members = {"__len__": lambda _: 1, "__getitem__": lambda *_: 1, method: fail}
    return type("Failing", (), members)()


@pytest.mark.parametrize("kind", [TypeError, ValueError, OverflowError, RuntimeError])
@pytest.mark.parametrize(
    ("method", "call"),
    [
        *(
            (method, lambda mirror, value: mirror.rows(large=value))
            for method in ("__array__", "__len__", "__getitem__")
            + ("__buffer__",) * (sys.version_info >= (3, 12))
        ),
        ("__getattr__", lambda mirror, value: mirror.rows(large=value)),
        ("__index__", lambda mirror, value: mirror.rows(large=[value])),
        ("__index__", lambda mirror, value: mirror.value(x=1, key=value)),
        ("__float__", lambda mirror, value: mirror.value(x=value)),
        ("__float__", lambda mirror, value: mirror.value(x=1, timeout=value)),
    ],
)
def test_an_exception_from_an_arguments_own_method_reaches_the_caller(mirror, method, call, kind):
    error = kind("it is on another device")
    with pytest.raises(kind) as caught:
        call(mirror, failing(method, error))

    assert caught.value is error


def test_numpys_reason_for_not_converting_a_value_is_the_cause_of_its_refusal(mirror):
    with refused("field 'x': array([1., 1.]) does not fit f32") as caught:
        mirror.value(x=np.ones(2))

    assert isinstance(caught.value.__cause__, TypeError)
