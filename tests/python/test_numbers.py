"""A number arrives as it was written, or is refused by name, whichever way it comes in."""

import json
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import ringd

HERE = Path(__file__).parent
ROUNDED = "a float of 2^53 or more may have been rounded, so give an integer"


@pytest.fixture(scope="module")
def mirror(daemon):
    daemon.ctl("load", HERE / "kernels/mirror.yaml")
    with ringd.connect(daemon.directory) as connection:
        yield connection.kernel("mirror")


def refused(text, error=RuntimeError):
    return pytest.raises(error, match=re.escape(text))


@pytest.mark.parametrize(
    ("number", "cause"),
    [
        ("99999999999999999999", "1e+20 does not fit u64"),
        ("18446744073709551616", "1.84467440737096e+19 does not fit u64"),
        ("9007199254740993.0", f"9.00719925474099e+15 does not fit u64; {ROUNDED}"),
        ("9" * 400, "9" * 40 + " is too large"),
    ],
    ids=["20 digits", "2^64", "rounded", "400 digits"],
)
def test_json_that_an_integer_field_cannot_hold_is_refused(daemon, mirror, number, cause):
    with refused(f"field 'large[1]': {cause}"):
        daemon.ctl("call", "mirror", "--type", "rows", f'{{"large": [1, {number}]}}')


def test_the_largest_integers_in_json_are_exact(daemon, mirror):
    large = [2**53 + 1, 2**64 - 1]
    assert (
        daemon.ctl("call", "mirror", "--type", "rows", json.dumps({"large": large}))["large"]
        == large
    )


def test_a_float_field_takes_a_json_integer_of_any_length(daemon, mirror):
    reply = daemon.ctl(
        "call", "mirror", "--type", "rows", json.dumps({"rows": [[10**20, -(10**30), 1]]})
    )
    assert reply["rows"] == [[1e20, -1e30, 1]]


def test_json_does_not_round_a_float_to_infinity(daemon, mirror):
    with refused("field 'x': 1e400 is too large"):
        daemon.ctl("call", "mirror", '{"x": 1e400}')


def test_an_event_from_json_cannot_hold_an_integer_of_more_than_64_bits(daemon):
    with refused("field 'id': the integer 100000000000000000001 does not fit 64 bits"):
        daemon.ctl("publish", "orders", json.dumps({"id": 10**20 + 1}))


@pytest.mark.parametrize("default", [-(2**63) - 1, 2**63, 10**20])
def test_a_default_that_its_field_cannot_hold_is_refused(daemon, tmp_path, default):
    (tmp_path / "k.cu").touch()
    (tmp_path / "k.yaml").write_text(
        "id: k\nsource: k.cu\nmessages:\n"
        f"  - {{name: m, request: {{n: {{type: i64, default: {default}}}}}}}\n"
    )
    with pytest.raises(RuntimeError, match=r"field 'n': default: \S+ does not fit i64"):
        daemon.ctl("compile", tmp_path / "k.yaml")


def test_a_parameter_of_more_than_64_bits_is_refused(daemon):
    with refused(f"not {2**64 + 2}"):
        daemon.ctl("compile", HERE / "kernels/mirror.yaml", "--set", f"scale={2**64 + 2}")


@pytest.mark.parametrize("command", [("call", "mirror", "--key"), ("top", "--views")])
def test_a_flag_of_more_than_64_bits_is_refused(daemon, command):
    with refused(f"{command[-1]} takes a whole number from 0 to 2^64 - 1"):
        daemon.ctl(*command, 2**64)


@pytest.mark.parametrize("large", [[2.0**53], np.array([2.0**60]), [Decimal(2**60 + 1)]], ids=str)
def test_a_float_that_may_have_been_rounded_is_no_integer(mirror, large):
    with refused(f"does not fit u64; {ROUNDED}", ringd.BadPayloadError):
        mirror.rows(large=large)


def test_a_float_field_takes_a_python_integer_of_any_length(mirror):
    assert mirror.rows(rows=[[10**20, -(10**30), 1]]).rows[0, 1] == np.float32(-1e30)


@pytest.mark.parametrize("x", [10**400, Decimal("1e400")], ids=["int", "Decimal"])
def test_python_does_not_round_a_number_to_infinity(mirror, x):
    with refused("does not fit f32", ringd.BadPayloadError):
        mirror.value(x=x)


@pytest.mark.parametrize(
    ("field", "state", "cause"),
    [
        ("{type: f32, row_length: 2}", "u8", "row_length is for a flat array of numbers"),
        ("{type: 'f32[5]', row_length: 2}", "u8", "f32[5] cannot be made of rows of 2"),
        ("u8", "{type: f32, row_range: [1, 2]}", "row_range: needs a `shape`"),
        ("u8", "{type: f32, shape: [2], row_range: [2, 1]}", "two magnitudes, the lesser first"),
    ],
)
def test_a_manifest_cannot_describe_rows_that_make_no_sense(daemon, tmp_path, field, state, cause):
    (tmp_path / "k.cu").touch()
    (tmp_path / "k.yaml").write_text(
        f"id: k\nsource: k.cu\nstate: {{s: {state}}}\n"
        f"messages: [{{name: m, request: {{x: {field}}}}}]\n"
    )
    with refused(cause):
        daemon.ctl("compile", tmp_path / "k.yaml")
