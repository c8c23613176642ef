"""Wrong input raises an exception that names the argument, what came and what was expected. None crashes."""

import contextlib
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

import hotkeel as hk
from libraries import ON_GPU, Jax, Torch

LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dim": 0}, ValueError, "dim is 0; expected an integer from 1"),
        ({"dim": 1.5}, TypeError, "dim is 1.5; expected an integer"),
        ({"dim": 2**40}, hk.Error, "dim|row"),
        ({"dim": 2, "dtype": "bytes"}, ValueError, "dim"),
        ({"dtype": "int16"}, ValueError, "dtype is 'int16'; expected one of uint8"),
        ({"dtype": None}, TypeError, "dtype is None; expected one of uint8"),
        ({"key": "text"}, ValueError, "key is 'text'; expected one of int64"),
        ({"index": "ordered", "key": "bytes"}, ValueError, "bytes keys"),
        ({"index": "tree"}, ValueError, "index is 'tree'"),
        ({"device": "tpu"}, ValueError, 'device is "tpu"; expected auto'),
        ({"device": 0}, TypeError, "device has 0; expected a str"),
        ({"device": "cuda:63"}, hk.Error, "cuda:63 is not available"),
        ({"dim": 3, "columns": ["a"]}, ValueError, "columns has 1 names; expected 3"),
        ({"columns": "ab"}, TypeError, "columns is 'ab'; expected a list of names"),
        ({"columns": ["a\0"]}, ValueError, "columns has .*NUL"),
        ({"key": "pair", "key_columns": ["a"]}, ValueError, "key_columns has 1 names; expected 2"),
        ({"key_columns": {"a": "date"}}, ValueError, r"key_columns\['a'\] is 'date'; expected one of plain"),
    ],
)
def test_wrong_options(options, error, message):
    with pytest.raises(error, match=message):
        hk.Table(**options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.put([1, 2], [[1, 2, 3]] * 2), ValueError, r"rows has shape \(2, 3\); expected \(2, 2\)"),
        (lambda t: t.put([1, 2], [[1, 2], [3]]), ValueError, "rows is ragged"),
        (lambda t: t.put([1, 2], [np.ones(2), np.ones(3)]), ValueError, "rows is ragged"),
        (lambda t: t.put([1], np.ones((1, 2), complex)), TypeError, "rows has dtype complex128; expected float32"),
        (lambda t: t.put([1], [["a", "b"]]), TypeError, "rows has a value of type str; expected float32"),
        (lambda t: t.get(None), TypeError, "keys is None; expected an array or a list"),
        (lambda t: t.get({1, 2}), TypeError, "keys is a value of type set"),
        (lambda t: t.get(b"12345678"), TypeError, "keys is a bare string"),
        (lambda t: t.get(LOOP), ValueError, "keys has more than 32 axes"),
        (lambda t: t.get([np.int8(1), LOOP]), ValueError, "keys has more than 32 axes"),
        (lambda t: t.get(np.zeros((1,) * 40, int)), ValueError, "keys .* 32 axes"),
        (lambda t: t.get(np.ma.array([1, 2], mask=[0, 1])), ValueError, "keys has masked values"),
        (lambda t: t.get(np.broadcast_to(1, (2**50,))), MemoryError, "allocate"),
        (lambda t: t.get([1], default="x"), TypeError, "default is 'x'; expected a number"),
        (lambda t: t.get([1], default=None), TypeError, "default is None; expected a number"),
        (lambda t: t.get(range(2**64)), ValueError, "keys cannot be read"),
        (lambda t: t.get([1], default=[1, 2]), TypeError, "default is an array; expected one number"),
        (lambda t: t.get([1], default=2**24 + 1), ValueError, "default has 16777217"),
        (lambda t: t.get([1], out=np.zeros((1, 2))), TypeError, "out has dtype float64; expected float32"),
        (lambda t: t.get([1], out=np.zeros(2, "f")), ValueError, r"out has shape \(2,\); expected \(1, 2\)"),
        (lambda t: t.get([1], out=np.broadcast_to(np.float32(0), (1, 2))), ValueError, "out is read-only"),
        (lambda t: t.get([1], out=[[0, 0]]), TypeError, "out is a value of type list"),
        (lambda t: t.reserve(-1), ValueError, "n is -1"),
        (lambda t: t.reserve(2**62), hk.Error, "keys"),
        (lambda t: list(t), TypeError, "not iterable"),
        (lambda t: reversed(t), TypeError, "not reversible"),
        (lambda t: hk.pairs([1, 2], [1, 2, 3]), ValueError, r"times has shape \(3,\); expected \(2,\)"),
        (lambda t: hk.pairs(["a", 1], [1, 2]), TypeError, "entities has a value of type int; expected bytes or str"),
        (lambda t: hk.Table(key="pair").get([[1, 2, 3]]), ValueError, r"keys has shape \(1, 3\); expected \(1, 2\)"),
        (lambda t: hk.Table(key="bytes").get("abc"), TypeError, "keys is a bare string"),
        (lambda t: hk.Table(key="bytes").get(np.arange(2)), TypeError, "keys has dtype int64; expected bytes or str"),
        (lambda t: hk.Table(key_columns={"a": "text"}).get("abc"), TypeError, "keys is a bare string"),
        (lambda t: hk.Table(dtype="bytes").add([1], ["a"]), ValueError, "bytes"),
        (lambda t: hk.Table(dtype="bytes").get([1], out=np.zeros(1)), TypeError, "out is given"),
        (lambda t: hk.Table(key="float64").put([math.nan], [1]), ValueError, "NaN"),
    ],
)
def test_wrong_arguments_change_nothing(call, error, message):
    table = hk.Table(dim=2)
    table.put([1], [[5, 6]])
    with pytest.raises(error, match=message):
        call(table)
    assert [column.tolist() for column in table.items()] == [[1], [[5, 6]]]


def test_file_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.hk"):
        hk.load(tmp_path / "absent.hk")
    with pytest.raises(FileNotFoundError):
        hk.Table().save(tmp_path / "absent" / "t.hk")
    with pytest.raises(ValueError, match="null"):
        hk.Table().save(tmp_path / "a\0b")
    (tmp_path / "notes.txt").write_text("no snapshot\n" * 100)
    with pytest.raises(hk.Error, match=r"notes\.txt"):
        hk.load(tmp_path / "notes.txt")


def test_torch_tensors_with_no_dense_memory():
    torch = Torch().torch
    for keys in (torch.ones(2, dtype=torch.int64).to_sparse(), torch.ones(2, dtype=torch.int64, device="meta")):
        with pytest.raises(ValueError, match="keys cannot be read"):
            hk.Table().get(keys)


def test_torch_outputs_that_cannot_hold_rows():
    lib = Torch()
    out = lib.array([0, 0], "float32")
    for wrong in (out[:1].expand(2), out.to_sparse(), out.to("meta")):
        with pytest.raises(ValueError, match="out is read-only, or cannot take a copy"):
            hk.Table().get([1, 2], out=wrong)


def test_a_column_that_numpy_cannot_hold():
    class Refuses:
        def __array__(self, dtype=None, copy=None):
            raise LookupError("no such type")

    with pytest.raises(ValueError, match="keys cannot be read as an array: no such type"):
        hk.Table().get(Refuses())


def test_a_result_too_large_for_torch_is_a_memory_error():
    lib = Torch()
    with pytest.raises(MemoryError):
        hk.Table().get(lib.array([1]).expand(2**50))


def test_jax_arrays_are_never_written():
    out = Jax().array([0], "float32")
    with pytest.raises(TypeError, match="out is a JAX array"):
        hk.Table().get([1], default=1, out=out)
    assert out.tolist() == [0]


@pytest.mark.gpu
def test_gpu_arrays_with_a_cpu_table(stream_lib):
    table, on_gpu = hk.Table(device="cpu"), stream_lib.array([1], "float32")
    with pytest.raises(ValueError, match="keys is on cuda:0; expected cpu, where the table is"):
        table.get(stream_lib.array([1]))
    with pytest.raises(ValueError, match="rows is on cuda:0; expected cpu"):
        table.put([1], on_gpu)
    with pytest.raises(ValueError, match="out is on cuda:0; expected cpu"):
        table.get([1], out=on_gpu)


def test_a_nan_key_is_reported_by_sync_at_the_latest(mutable_lib):
    table = hk.Table(key="float64")
    keys, rows = mutable_lib.array([1.0, math.nan]), mutable_lib.array([1, 2], "float32")
    with pytest.raises(ValueError, match="NaN"):
        table.put(keys, rows)
        assert ON_GPU
        table.sync()
    assert len(table) == 0


def test_a_jax_call_reports_its_own_nan_key():
    lib, table = Jax(), hk.Table(key="float64")
    with pytest.raises(ValueError, match="NaN"):
        table.put(lib.array([1.0, math.nan]), lib.array([1, 2], "float32"))
    table.put(lib.array([2.0]), lib.array([3], "float32"))
    assert [column.tolist() for column in table.items()] == [[2], [3]]


anything = st.recursive(
    st.one_of(
        st.none(),
        st.integers(-3, 3),
        st.integers(),
        st.floats(),
        st.text(max_size=2),
        st.binary(max_size=2),
        st.datetimes(),
        numpy_strategies.arrays(
            numpy_strategies.scalar_dtypes() | numpy_strategies.unicode_string_dtypes(),
            numpy_strategies.array_shapes(min_dims=0, min_side=0, max_side=2),
        ),
    ),
    lambda items: st.lists(items, max_size=3) | st.tuples(items, items),
    max_leaves=4,
)


def test_no_input_does_worse_than_raise():
    tables = [
        hk.Table(2),
        hk.Table(None, "bytes", "bytes"),
        hk.Table(None, "bfloat16", "float64"),
        hk.Table(None, "uint8", "pair", key_columns={"a": "text", "b": "time"}),
    ]

    @settings(max_examples=300)
    @given(anything, anything)
    def check(a, b):
        for t in tables:
            for call, arguments in (
                (t.put, (a, b)),
                (t.get, (a, b)),
                (t.get, (a, 0, b)),
                (t.__contains__, (a,)),
                (t.items, (a,)),
                (t.entity_names, (a,)),
                (hk.pairs, (a, b)),
            ):
                with contextlib.suppress(TypeError, ValueError):
                    call(*arguments)

    check()
    for table in tables:
        assert table.contains(table.items()[0]).all()
