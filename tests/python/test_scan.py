"""hk.scan and hk.reduce agree with NumPy, take each library's arrays, and refuse wrong arguments by name."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

import hotkeel as hk
from libraries import ON_GPU, CuPy, NumPy

UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
IDENTITIES = {"sum": 0, "prod": 1, "min": 2**31 - 1, "max": -(2**31), "and": -1, "or": 0, "xor": 0}
SHAPES = arrays.array_shapes(min_side=0, max_side=9)
OPS = st.sampled_from(list(UFUNCS))


def on_device():
    return CuPy() if ON_GPU else NumPy()


def plain_scan(x, op, exclusive, reverse):
    """Down the first axis."""
    step = -1 if reverse else 1
    start = np.full((1, *x.shape[1:]), IDENTITIES[op], x.dtype)
    running = UFUNCS[op].accumulate(np.concatenate([start, x[::step]]), dtype=x.dtype)
    return (running[:-1] if exclusive else running[1:])[::step]


def plain_reduce(x, op, axis=0):
    return UFUNCS[op].reduce(x, axis, x.dtype, initial=IDENTITIES[op])


@given(arrays.arrays("int32", SHAPES), OPS, st.booleans(), st.booleans(), st.data())
def test_along_any_axis(x, op, exclusive, reverse, data):
    lib, axis = on_device(), data.draw(st.none() | st.integers(-x.ndim, x.ndim - 1))
    along = -1 if axis is None else axis
    expected = np.moveaxis(plain_scan(np.moveaxis(x, along, 0), op, exclusive, reverse), 0, along)
    assert_array_equal(lib.numpy(hk.scan(lib.array(x), op, exclusive, reverse, axis=axis)), expected, strict=True)
    assert_array_equal(lib.numpy(hk.reduce(lib.array(x), op, axis=axis)), plain_reduce(x, op, along), strict=True)


@given(arrays.arrays("int32", SHAPES), OPS, st.booleans(), st.booleans(), st.data())
def test_by_segments_of_the_first_axis(x, op, exclusive, reverse, data):
    lib = on_device()
    offsets = [0, *sorted(data.draw(st.lists(st.integers(0, len(x)), max_size=6))), len(x)]
    parts = [x[begin:end] for begin, end in itertools.pairwise(offsets)]
    scanned = np.concatenate([plain_scan(part, op, exclusive, reverse) for part in parts])
    totals = np.stack([plain_reduce(part, op) for part in parts])
    forms = [
        ({"offsets": lib.array(offsets, data.draw(st.sampled_from(["int32", "int64"])))}, totals),
        ({"heads": lib.array(np.isin(np.arange(len(x)), offsets))}, totals[np.diff(offsets) > 0]),
    ]
    for form, reduced in forms:
        assert_array_equal(lib.numpy(hk.scan(lib.array(x), op, exclusive, reverse, **form)), scanned, strict=True)
        assert_array_equal(lib.numpy(hk.reduce(lib.array(x), op, **form)), reduced, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "bfloat16", "float32"])
def test_results_keep_the_library_and_dtype(lib, dtype):
    if dtype == "bfloat16" and not lib.has_bfloat16:
        pytest.skip("the library has no bfloat16")
    x = lib.array([1, 2, 3, 4, 5], dtype)
    running, totals = hk.scan(x, offsets=[0, 2, 2, 5]), hk.reduce(x, offsets=lib.array([0, 2, 2, 5], "int32"))
    assert lib.dtype(running) == lib.dtype(totals) == dtype
    assert lib.numpy(running).tolist() == [1, 3, 3, 7, 12]
    assert lib.numpy(totals).tolist() == [3, 0, 12]
    assert lib.numpy(hk.reduce(x, "max")).tolist() == 5


CUTS = [
    lambda x: x.reshape(-1)[::2].reshape(60, -1),
    lambda x: x[:, :3],
    lambda x: x[:, 5:45],
    lambda x: x[1::3, ::7],
    lambda x: x[:, 1:2],
    lambda x: x.T,
    lambda x: x.T[1:],
    lambda x: x.reshape(6, 20, -1)[:, :, 1:],
    lambda x: x.reshape(6, 20, -1)[::2, ::3, ::5],
]


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int32", "int64"])
def test_strided_input(lib, dtype):
    host = np.random.default_rng(1).integers(0, 2, (120, 1300)).astype(dtype)
    x = lib.array(host, dtype)
    for cut in CUTS:
        for axis in (0, -1):
            part = cut(host)
            assert_array_equal(lib.numpy(hk.reduce(cut(x), axis=axis)), part.sum(axis, dtype), strict=True)
            expected = np.flip(np.flip(part, axis).cumsum(axis, dtype), axis)
            assert_array_equal(lib.numpy(hk.scan(cut(x), reverse=True, axis=axis)), expected, strict=True)
        assert_array_equal(lib.numpy(hk.scan(cut(x), dtype="float64")), part.cumsum(-1, "float64"), strict=True)


@given(arrays.arrays("int32", SHAPES), st.data())
def test_any_view_of_numpy(x, data):
    x = x[data.draw(st.tuples(*map(st.slices, x.shape)))].transpose(data.draw(st.permutations(range(x.ndim))))
    x = np.broadcast_to(x, (2, *x.shape)) if data.draw(st.booleans()) else x
    axis = data.draw(st.integers(0, x.ndim - 1))
    assert_array_equal(hk.scan(x, axis=axis), x.cumsum(axis, x.dtype), strict=True)
    assert_array_equal(hk.reduce(x, axis=axis), x.sum(axis, x.dtype), strict=True)
    assert_array_equal(hk.reduce(x, offsets=[0, len(x)])[0], x.sum(0, x.dtype), strict=True)
    assert_array_equal(hk.topk(x, x.shape[-1], largest=False)[0], np.sort(x), strict=True)


def test_a_field_of_packed_records():
    records = np.zeros(5, [("number", "int32"), ("flag", "uint8")])
    records["number"] = range(5)
    assert hk.scan(records["number"]).tolist() == [0, 1, 3, 6, 10]


def test_wider_results(lib):
    assert_array_equal(lib.numpy(hk.scan(lib.array([True, False, True]))), np.array([1, 1, 2]), strict=True)
    assert lib.numpy(hk.scan(lib.array([200, 100], "uint8"))).tolist() == [200, 44]
    assert lib.numpy(hk.scan(lib.array([200, 100], "uint8"), dtype="int32")).tolist() == [200, 300]
    assert lib.numpy(hk.scan(lib.array([100, 100], "int8"), dtype="int64")).tolist() == [100, 200]
    means = hk.reduce(lib.array([1, 2], "int32"), "mean", offsets=[0, 0, 2])
    assert_array_equal(lib.numpy(means), np.array([np.nan, 1.5]), strict=True)


def test_a_product_with_a_zero_is_zero(lib):
    assert lib.numpy(hk.reduce(lib.array(np.arange(1000.0)), "prod")) == 0


def test_lists_give_numpy():
    assert_array_equal(hk.scan([1, 2, 3], heads=[1, 0, 1]), np.array([1, 3, 3]), strict=True)
    assert_array_equal(hk.scan([[0.5, 1]], dtype="float32"), np.array([[0.5, 1.5]], "float32"), strict=True)


def test_out_may_be_the_input_overlap_it_or_be_strided(mutable_lib):
    lib = mutable_lib
    x = lib.array([1, 1, 1, 1, 1, 1])
    assert hk.scan(x, out=x) is x
    assert lib.numpy(x).tolist() == [1, 2, 3, 4, 5, 6]
    hk.scan(x[:3], out=x[1:4])
    assert lib.numpy(x).tolist() == [1, 1, 3, 6, 5, 6]
    every_other = x[::2]
    hk.scan(every_other, out=every_other)
    assert lib.numpy(x).tolist() == [1, 1, 4, 6, 9, 6]


def test_a_cumulative_distribution_can_be_searched(lib):
    weights = np.random.default_rng(1).random(300_000, "float32") ** 20
    steps = np.diff(lib.numpy(hk.scan(lib.array(weights))))
    assert (steps >= 0).all()
    assert steps.sum(dtype="float64") == pytest.approx(weights[1:].sum(dtype="float64"), rel=1e-6)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"op": "mean"}, ValueError, "op is 'mean'"),
        ({"op": "xor"}, TypeError, "cannot give float64"),
        ({"dtype": "float32"}, TypeError, "wider"),
        ({"axis": 1}, ValueError, "axis is 1"),
        ({"axis": 0.0}, TypeError, "axis"),
        ({"offsets": [0, 2]}, ValueError, r"offsets\[1\] is 2"),
        ({"offsets": [0, 2, 1, 3]}, ValueError, r"offsets\[2\] is 1"),
        ({"offsets": []}, ValueError, "offsets has shape"),
        ({"offsets": np.array([0.0, 3.0])}, TypeError, "int32 or int64"),
        ({"heads": [True]}, ValueError, "heads has shape"),
        ({"heads": [True] * 3, "offsets": [0, 3]}, ValueError, "both"),
        ({"out": np.zeros(2)}, ValueError, "out has shape"),
        ({"out": np.zeros(3, "float32")}, TypeError, "out has dtype"),
    ],
)
def test_wrong_arguments(arguments, error, cause):
    with pytest.raises(error, match=cause):
        hk.scan(on_device().array([1.0, 2.0, 3.0]), **arguments)


@pytest.mark.parametrize(("function", "shape"), [(hk.scan, (3, 0)), (hk.reduce, (2, 0))])
def test_offsets_are_checked_without_columns(function, shape):
    x = np.zeros((3, 0))
    assert function(x, offsets=[0, 1, 3]).shape == shape
    for wrong in ([0, 9], [0, 2, 1, 3], [1, 3], [0]):
        with pytest.raises(ValueError, match="offsets"):
            function(x, offsets=wrong)


def test_a_single_number_has_no_axis():
    with pytest.raises(ValueError, match="single number"):
        hk.reduce(3)


def test_wrong_offsets_on_a_gpu_are_reported_by_sync(stream_lib):
    result = hk.scan(stream_lib.array([1, 2, 3]), offsets=stream_lib.array([0, 9, 3]))
    with pytest.raises(ValueError, match="offsets"):
        hk.sync(result)
    hk.sync(result)


def test_calls_follow_a_busy_stream_without_waiting(stream_lib):
    lib, n = stream_lib, 100_000
    x, offsets = lib.array(np.zeros(n, int)), lib.array([0, 7, n])
    with lib.side_stream() as is_idle:
        for value in (1, 2):  # The first round loads kernels and fills the allocator, which may wait.
            lib.keep_busy()
            x[...] = value
            totals = hk.reduce(hk.scan(x), "max", offsets)
            waited = is_idle()
            assert lib.numpy(totals).tolist() == [7 * value, n * value]
            del totals
    assert not waited


def test_a_graph_replays_on_new_input(stream_lib):
    lib, n = stream_lib, 100_000
    x, offsets = lib.array(np.zeros(n, int)), lib.array([0, 7, n])
    (running, totals), replay = lib.capture(lambda: (hk.scan(x), hk.reduce(x, offsets=offsets)))
    for value in (1, 2):
        x[...] = value
        replay()
        assert_array_equal(lib.numpy(running), value * np.arange(1, n + 1))
        assert lib.numpy(totals).tolist() == [7 * value, (n - 7) * value]
