"""hk.topk and Table.topk: shapes, kinds and errors, against NumPy's stable sort."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hotkeel as hk

DTYPES = ["uint8", "int32", "uint32", "int64", "uint64", "float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_along_the_last_axis(lib, dtype):
    if dtype == "bfloat16" and not lib.has_bfloat16:
        pytest.skip("the library has no bfloat16")
    x = np.random.default_rng(1).integers(0, 200, (2, 3, 700))
    for largest in True, False:
        values, indices = hk.topk(lib.array(x, dtype), 9, largest)
        expected = np.argsort(-x if largest else x, kind="stable")[..., :9]
        assert (lib.dtype(values), lib.dtype(indices)) == (dtype, "int64")
        assert np.array_equal(lib.numpy(indices), expected)
        assert np.array_equal(lib.numpy(values), np.take_along_axis(x, expected, -1))


@given(st.lists(st.floats(width=32) | st.sampled_from([0.0, -0.0, 1.0]), max_size=40), st.data())
def test_the_first_k_of_a_stable_sort(numbers, data):
    x, k = np.array(numbers, "float32"), data.draw(st.integers(0, len(numbers)))
    assert hk.topk(x, k, largest=False)[1].tolist() == np.argsort(x, kind="stable")[:k].tolist()
    descending = len(x) - 1 - np.argsort(x[::-1], kind="stable")[::-1]
    assert hk.topk(x, k)[1].tolist() == descending[:k].tolist()
    assert set(hk.topk(x, k, sorted=False)[1]) == set(descending[:k])


def test_lists_and_strided_input(lib):
    assert [part.tolist() for part in hk.topk([3, 2, 3, 2, 1, 1], 2)] == [[3, 3], [0, 2]]
    x = lib.array([[1, 9], [5, 2], [3, 4]], "float32")
    assert lib.numpy(hk.topk(x.T, 2)[1]).tolist() == [[1, 2], [0, 2]]


@pytest.mark.parametrize("kind", ["int32", "int64", "uint8", "list"])
def test_ragged_rows(lib, kind):
    def bounds(numbers):
        return numbers if kind == "list" else lib.array(numbers, kind)

    x = lib.array([[1, 7, 9], [5, 2, 8], [3, 4, 6]], "float32")
    values, indices = hk.topk(x, 4, lengths=bounds([2, 0, 99]))
    assert lib.numpy(indices).tolist() == [[1, 0, -1, -1], [-1] * 4, [2, 1, 0, -1]]
    assert lib.numpy(values)[0].tolist() == [7, 1, -np.inf, -np.inf]
    values, indices = hk.topk(lib.array([4, 2, 7, 1], "int32"), 2, largest=False, offsets=bounds([0, 3, 3, 4]))
    assert lib.numpy(indices).tolist() == [[1, 0], [-1, -1], [0, -1]]
    assert lib.numpy(values)[2].tolist() == [1, 2**31 - 1]


def test_empty_batches(lib):
    assert hk.topk(lib.array(np.ones((0, 5))), 2)[0].shape == (0, 2)
    assert hk.topk(lib.array(np.ones((3, 5))), 0)[1].shape == (3, 0)
    assert hk.topk(lib.array(np.ones((0, 5))), 9, lengths=lib.array([], "int64"))[1].shape == (0, 9)
    assert hk.topk(lib.array(np.ones(0)), 2, offsets=[0])[1].shape == (0, 2)
    assert lib.numpy(hk.topk(lib.array(np.ones(0)), 1, offsets=[0, 0])[1]).tolist() == [[-1]]


@pytest.mark.parametrize(
    ("error", "words", "x", "options"),
    [
        (ValueError, "at most 2", [1, 2], {"k": 3}),
        (ValueError, "k is -1", [1, 2], {"k": -1}),
        (TypeError, "k is 1.5", [1, 2], {"k": 1.5}),
        (ValueError, "at least one axis", 5, {"k": 1}),
        (TypeError, "bool", np.ones(2, bool), {"k": 1}),
        (ValueError, "lengths has shape", [[1, 2]], {"k": 1, "lengths": [1, 1]}),
        (TypeError, "lengths", [[1, 2]], {"k": 1, "lengths": np.ones(1)}),
        (ValueError, "one axis", [[1, 2]], {"k": 1, "offsets": [0, 2]}),
        (ValueError, "offsets has shape", [1, 2], {"k": 1, "offsets": []}),
        (ValueError, "offsets must rise", [1, 2], {"k": 1, "offsets": [0, 3]}),
        (ValueError, "offsets must rise", [1, 2], {"k": 1, "offsets": [0]}),
        (ValueError, "both", [1, 2], {"k": 1, "offsets": [0, 2], "lengths": 1}),
    ],
)
def test_wrong_arguments(error, words, x, options):
    with pytest.raises(error, match=words):
        hk.topk(x, **options)


@pytest.mark.parametrize("length", [5000, 600_000])
def test_a_graph_follows_its_lengths(stream_lib, length):
    x, lengths = stream_lib.array(np.arange(2 * length).reshape(2, -1), "float32"), stream_lib.array([1, 1], "int32")
    (_, indices), replay = stream_lib.capture(lambda: hk.topk(x, 200, lengths=lengths))
    for ends in [length, 300], [200, length - 1]:
        lengths[...] = stream_lib.array(ends, "int32")
        replay()
        assert np.array_equal(stream_lib.numpy(indices), np.array(ends)[:, None] - 1 - np.arange(200))


def test_a_table_by_a_named_column(lib):
    table = hk.Table(columns=["year", "seats"], dtype="float64")
    table.put([4, -2, 3, 1], [[1999, 55], [np.nan, 55], [2010, 2], [2004, np.nan]])
    keys, rows = table.topk(10**15, "seats")
    assert keys.tolist() == [-2, 4, 3]
    assert np.array_equal(rows, [[np.nan, 55], [1999, 55], [2010, 2]], equal_nan=True)
    keys, rows = table.topk(2, largest=False, like=lib.array([0]))
    assert (lib.numpy(keys).tolist(), lib.numpy(rows)[:, 0].tolist()) == ([4, 1], [1999, 2004])
    assert table.topk(0)[1].shape == (0, 2)


def test_a_table_with_bytes_or_pair_keys():
    table = hk.Table(key="bytes")
    table.put([b"b" * 500, b"ab", b"a", b""], [1, 1, 1, 0])
    assert table.topk(3)[0] == [b"a", b"ab", b"b" * 500]
    table = hk.Table(key="pair")
    assert table.topk(3)[0].shape == (0, 2)
    table.put([[1, 5], [1, -5], [-1, 9]], [7, 7, 7])
    assert table.topk(2)[0].tolist() == [[-1, 9], [1, -5]]


def test_wrong_table_arguments():
    for words, table, options in [
        ("expected one of a, b", hk.Table(columns=["a", "b"]), {"column": "c"}),
        ("no names", hk.Table(), {"column": "c"}),
        ("last is 0", hk.Table(), {"column": 1}),
        ("no ranges", hk.Table(), {"lo": 1}),
        ("needs numbers", hk.Table(dtype="bytes"), {}),
    ]:
        with pytest.raises(ValueError, match=words):
            table.topk(1, **options)
