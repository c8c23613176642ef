"""Float rows are rounded, and every other conversion is exact or an error."""

import datetime as dt
import http
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hotkeel as hk

FLOAT_FORMATS = {"float16": (11, 16), "bfloat16": (8, 128), "float32": (24, 128), "float64": (53, 1024)}
INTEGER_DTYPES = ["uint8", "int32", "uint32", "int64", "uint64"]
near_powers = st.builds(
    lambda sign, power, step: sign * 2**power + step, st.sampled_from([1, -1]), st.integers(0, 70), st.integers(-2, 2)
)


def fits(number, dtype):
    if dtype in INTEGER_DTYPES:
        return np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    digits, exponent = FLOAT_FORMATS[dtype]
    return len(f"{abs(number):b}".rstrip("0")) <= digits and abs(number) < 2**exponent


@pytest.mark.parametrize("dtype", [*INTEGER_DTYPES, *FLOAT_FORMATS])
def test_integers_are_exact_or_refused(dtype):
    table = hk.Table(dtype=dtype)

    @given(near_powers)
    def check(number):
        holders = [
            name for name in ("int8", "uint16", *INTEGER_DTYPES) if np.iinfo(name).min <= number <= np.iinfo(name).max
        ]
        for rows in [[number], *(np.array([number], name) for name in holders)]:
            if fits(number, dtype):
                table.put([0], rows)
                assert int(table[0]) == number
            else:
                with pytest.raises(ValueError, match=f"rows has {number}; .* {dtype}"):
                    table.put([0], rows)

    check()


@pytest.mark.parametrize(
    ("dtype", "source", "good", "bad"),
    [
        ("int32", "int64", -(2**31), 2**31),
        ("uint64", "int64", 2**63 - 1, -1),
        ("int64", "uint64", 2**63 - 1, 2**63),
        ("float32", "int32", 2**24, 2**24 + 1),
        ("float64", "int64", 2**62, 2**63 - 1),
        ("int64", "float64", -(2.0**63), 2.0**63),
        ("int32", "float32", 3.0, 2.5),
        ("uint8", "float16", 255.0, math.nan),
        ("bfloat16", "int16", 256, 257),
    ],
)
def test_checked_conversions_in_every_library(lib, dtype, source, good, bad):
    table = hk.Table(dtype=dtype)
    table.put(lib.array([1]), lib.array([good], source))
    with pytest.raises(ValueError, match=r"rows has .* exact as"):
        table.put(lib.array([1, 2]), lib.array([0, bad], source))
    assert [column.tolist() for column in table.items()] == [[1], [good]]


def test_converted_keys_keep_their_kind(lib):
    table = hk.Table(key="uint64")
    table.put([5], [1])
    assert lib.numpy(table.contains(lib.array([5, 6], "int64"))).tolist() == [True, False]


@pytest.mark.parametrize(("dtype", "rounded"), [("float16", 0.0999755859375), ("bfloat16", 0.10009765625)])
def test_float_rows_are_rounded(lib, dtype, rounded):
    table = hk.Table(dtype=dtype)
    table.put([1, 2], lib.array([0.1, 1e300], "float64"))
    table.put([3], [0.1])
    assert table.get([1, 2, 3, 4], default=0.1)[0].tolist() == [rounded, math.inf, rounded, rounded]


def test_float64_rounds_once_to_bfloat16():
    table = hk.Table(dtype="bfloat16")
    table.put([1], np.array([1 + 2.0**-8 + 2.0**-40]))
    assert table[1] == 1 + 2.0**-7


def test_lists_convert_number_by_number():
    table = hk.Table(key="uint64", dtype="int64")
    table.put([2**64 - 1, np.int8(1), 2.0], [2**53 + 1, 1.0, np.float32(7)])
    assert table.get([2**64 - 1, 1, 2])[0].tolist() == [2**53 + 1, 1, 7]
    with pytest.raises(ValueError, match="rows has 9007199254740993"):
        hk.Table(dtype="float64").put([1, 2], [0.5, 2**53 + 1])


def test_subclasses_of_numbers_are_numbers():
    class Metres(float):
        pass

    table = hk.Table()
    table.put(True, Metres(2.5))
    table.put(http.HTTPStatus.OK, False)
    assert table.get([1, 200], default=9)[0].tolist() == [2.5, 0]


def test_lists_of_numpy_scalars_keep_each_value():
    table = hk.Table(dtype="int64")
    table.put(list(np.arange(2)), [np.int64(2**53 + 1), np.uint64(2**53 + 3)])
    table.put([2, 3], list(np.array([2**53 + 5, 7])))
    assert table.get(range(4))[0].tolist() == [2**53 + 1, 2**53 + 3, 2**53 + 5, 7]
    with pytest.raises(ValueError, match="keys has 2300; expected a time"):
        table.get([np.datetime64(1, "ns"), np.datetime64("2300")])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_an_empty_column_of_text_is_an_empty_batch(library):
    frame = pytest.importorskip(library).DataFrame({"name": ["a"], "time": [1]})[:0]
    assert hk.Table(key_columns={"name": "text"}).contains(frame["name"]).shape == (0,)
    assert hk.Table(key="pair", key_columns={"name": "text", "time": "time"}).contains(frame).shape == (0,)
    assert hk.pairs(np.array([], str), []).shape == (0, 2)


def test_a_list_of_arrays_is_a_batch_of_rows(lib):
    table = hk.Table(dim=2, dtype="int64")
    table.put([1, 2], [lib.array([2**53 + 1, 0], "int64"), lib.array([3, 4], "float32")])
    table.put([3, 4], [lib.array([5, 6], "int32"), [7, 8]])
    assert table.get([1, 2, 3, 4])[0].tolist() == [[2**53 + 1, 0], [3, 4], [5, 6], [7, 8]]


def test_float_arrays_are_never_integer_keys(lib):
    with pytest.raises(TypeError, match="keys has dtype float32; expected int64"):
        hk.Table().get(lib.array([1.0], "float32"))


@pytest.mark.parametrize("keys", [[1.5], [2.0**53], [math.nan], [2**63], [10**400], [Fraction(1, 2)], [None], ["1"]])
def test_lists_that_are_not_integer_keys(keys):
    with pytest.raises((TypeError, ValueError), match="keys has"):
        hk.Table().contains(keys)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_convert_column_by_column_and_by_name(library):
    frames = pytest.importorskip(library)
    table = hk.Table(dtype="int64", columns=["big", "small"])
    table.put([1], frames.DataFrame({"small": [2.0], "big": [2**53 + 1]}))
    assert table[1].tolist() == [2**53 + 1, 2]
    single = hk.Table(columns=["only"], key_columns=["id"])
    single.put(frames.DataFrame({"id": [4]}), frames.DataFrame({"only": [0.5]}))
    assert single[4] == 0.5


def test_a_named_number_never_goes_to_another_column():
    table = hk.Table(columns=["a", "b"])
    table[1] = pd.Series({"b": 2, "a": 1})
    table.put([2], pd.DataFrame({"x": [3], "b": [4]}))
    with pytest.raises(ValueError, match=r"rows has the columns \['b', 'c'\]; expected \['a', 'b'\]"):
        table.put([1], pd.DataFrame({"b": [5], "c": [6]}))
    assert table.get([1, 2])[0].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_missing_cells_are_nan_rows_and_never_keys(library):
    frames = pytest.importorskip(library)
    dtype = "Int64" if library == "pandas" else frames.Int64
    table = hk.Table(dtype="float64")
    table.put([1, 2], frames.Series([5, None], dtype=dtype))
    assert table[1] == 5
    assert math.isnan(table[2])
    with pytest.raises(TypeError, match="keys"):
        table.get(frames.Series([5, None], dtype=dtype))
    with pytest.raises(ValueError, match="rows has missing values"):
        table.put([1, 2], frames.Series([2**53 + 1, None], dtype=dtype))


def test_categories_with_missing_cells_lose_no_digits():
    with pytest.raises(ValueError, match="rows has missing values"):
        hk.Table(dtype="float64").put([1, 2], pd.Series(pd.Categorical.from_codes([0, -1], [2**53 + 1])))


MIDNIGHT_NS = 1_372_896_000 * 10**9  # 2013-07-04T00:00:00Z
NEW_YORK = dt.timezone(dt.timedelta(hours=-4))


@pytest.mark.parametrize(
    "make",
    [
        *(lambda unit=unit: np.array(["2013-07-04"], f"datetime64[{unit}]") for unit in ("D", "h", "s", "us", "ns")),
        lambda: [np.datetime64("2013-07-04")],
        lambda: [dt.date(2013, 7, 4)],
        lambda: [dt.datetime(2013, 7, 4)],
        lambda: [dt.datetime(2013, 7, 3, 20, tzinfo=NEW_YORK)],
        lambda: [pd.Timestamp("2013-07-03T20:00-04:00")],
        lambda: pd.Series(pd.to_datetime(["2013-07-03T20:00-04:00"])),
        lambda: pd.to_datetime(["2013-07-04"]),
        lambda: pytest.importorskip("polars").Series([dt.datetime(2013, 7, 3, 20, tzinfo=NEW_YORK)]),
        lambda: pytest.importorskip("polars").Series([dt.date(2013, 7, 4)]),
    ],
)
def test_times_are_nanoseconds_since_1970_utc(make):
    table = hk.Table(key_columns={"hour": "time"})
    table.put(make(), [1])
    assert table.items()[0].tolist() == [MIDNIGHT_NS]
    assert hk.pairs([9], make()).tolist() == [[9, MIDNIGHT_NS]]


def test_a_timestamp_keeps_its_nanoseconds():
    assert hk.pairs(0, pd.Timestamp(MIDNIGHT_NS + 1)).tolist() == [0, MIDNIGHT_NS + 1]


@pytest.mark.parametrize(
    "times",
    [
        np.array(["2263-01-01"], "datetime64[D]"),
        np.array(["1600"], "datetime64[Y]"),
        np.array([1], "datetime64[ps]"),
        np.array(["NaT"], "datetime64[ns]"),
        [pd.NaT],
        [dt.datetime(1, 1, 1)],
    ],
)
def test_times_that_nanoseconds_cannot_hold(times):
    with pytest.raises(ValueError, match=r"keys has .*; expected a time"):
        hk.Table().contains(times)
