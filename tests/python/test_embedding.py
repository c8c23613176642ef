"""Pooled lookups, bounded tables and write options, against NumPy and dictionaries."""

import collections
import copy
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hotkeel as hk

ROWS = np.arange(40, dtype="float32").reshape(10, 4) - 20


def filled(dtype="float32", **options):
    table = hk.Table(4, dtype, **options)
    table.put(np.arange(10) * 1000, ROWS)
    return table


def pooled_by_numpy(keys, offsets, op, weights):
    result = np.zeros((len(offsets) - 1, 4), "float32")
    for bag in range(len(result)):
        rows = [ROWS[keys[i] // 1000] * weights[i] for i in range(offsets[bag], offsets[bag + 1]) if keys[i] >= 0]
        if rows:
            result[bag] = getattr(np, op)(rows, axis=0)
    return result


@pytest.mark.parametrize("op", ["sum", "mean", "max"])
def test_pool_by_offsets(lib, op):
    keys, offsets, weights = [0, 9000, -1, 3000, 3000, -5, 2000], [0, 0, 3, 5, 6, 7], [1, 2, 3, 0.5, -1, 1, 4]
    table = filled()
    pooled = table.pool(lib.array(keys), lib.array(offsets, "int32"), op)
    np.testing.assert_array_equal(lib.numpy(pooled), pooled_by_numpy(keys, offsets, op, [1] * 7))
    pooled, found = table.pool(lib.array(keys), offsets, op, lib.array(weights), return_found=True)
    np.testing.assert_array_equal(lib.numpy(pooled), pooled_by_numpy(keys, offsets, op, weights))
    assert lib.numpy(found).tolist() == [key >= 0 for key in keys]


def test_pool_takes_the_last_axis_as_a_bag(mutable_lib):
    lib, table = mutable_lib, filled()
    ids = np.arange(24).reshape(2, 3, 4) % 10
    out = lib.array(np.zeros((2, 3, 4)), "float32")
    assert table.pool(lib.array(ids * 1000), out=out) is out
    np.testing.assert_array_equal(lib.numpy(out), ROWS[ids].sum(2))
    np.testing.assert_array_equal(table.pool([0, 1000, 0], padding=0), ROWS[1])
    assert table.pool(np.empty((3, 0), "int64")).tolist() == [[0] * 4] * 3
    assert table.pool(np.empty((0, 5), "int64")).shape == table.pool([], [0]).shape == (0, 4)


def test_pool_sums_16_bit_rows_in_float32():
    for dtype in ("float16", "bfloat16"):
        table = hk.Table(dtype=dtype)
        table.put([1], [1])
        assert table.pool(np.ones((1, 4096), "int64")).tolist() == [4096]


def test_pool_with_other_keys():
    words, pairs = hk.Table(2, key="bytes"), hk.Table(2, key="pair")
    words.put(["a", "bc"], [[1, 2], [3, 4]])
    pairs.put([[1, 2], [3, 4]], [[1, 2], [3, 4]])
    assert words.pool(["a", "?", "bc", "a"], [0, 3, 4]).tolist() == [[4, 6], [1, 2]]
    assert pairs.pool([[[1, 2], [3, 4]], [[1, 2], [2, 1]]]).tolist() == [[4, 6], [1, 2]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: filled().pool([1, 2], [0, 1]), ValueError, "offsets must rise"),
        (lambda: filled().pool([[1, 2]], [0, 1]), ValueError, "expected one, since offsets"),
        (lambda: filled().pool(1), ValueError, "at least one"),
        (lambda: filled().pool([1], op="min"), ValueError, "sum, mean, max"),
        (lambda: filled().pool([1, 2], weights=[1.0]), ValueError, "weights has shape"),
        (lambda: hk.Table(4, "int32").pool([1]), TypeError, "expected a float"),
        (lambda: hk.Table(evict="lru"), ValueError, "needs a capacity"),
        (lambda: hk.Table(capacity=5, evict="fifo"), ValueError, "lru, lfu"),
        (lambda: hk.Table(capacity=0), ValueError, "capacity is 0"),
        (lambda: hk.Table(gpu_bytes=-1), ValueError, "gpu_bytes is -1"),
        (lambda: filled(capacity=9), hk.Error, "capacity of 9"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_what_is_evicted_comes_back(lib):
    table = filled(capacity=10, evict="lru")
    table.get(lib.array(np.arange(2, 10) * 1000))
    keys, rows = table.put(lib.array([1, 2, 2000]), lib.array(ROWS[:3]), return_evicted=True)
    order = lib.numpy(keys).argsort()
    assert lib.numpy(keys)[order].tolist() == [0, 1000]
    np.testing.assert_array_equal(lib.numpy(rows)[order], ROWS[:2])
    stats = table.stats()
    assert (stats["keys"], stats["hits"], stats["misses"], stats["evictions"]) == (10, 8, 0, 2)


def test_evicted_strings_may_be_longer_than_those_put():
    table = hk.Table(key="bytes", dtype="bytes", capacity=1, evict="lfu")
    assert table.put([b"k" * 500], [b"v" * 5000], return_evicted=True) == ([], [])
    stored, keys, rows = table.put([b"a"], [b""], overwrite=False, return_evicted=True)
    assert (stored.tolist(), keys, rows) == ([True], [b"k" * 500], [b"v" * 5000])


def test_a_get_of_long_strings_counts_once():
    table = hk.Table(dtype="bytes", capacity=5, evict="lru")
    table.put([1, 2], [b"v" * 10**6, b"w" * 5000])
    table.get([1, 3])
    table.get([2])
    assert (table.stats()["hits"], table.stats()["misses"]) == (2, 1)


@pytest.mark.parametrize("key", ["int64", "pair"])
def test_a_cache_forgets_only_the_names_of_keys_long_gone(key):
    columns = {"user": "text"} | ({"at": "time"} if key == "pair" else {})
    table, step = hk.Table(key=key, key_columns=columns, capacity=3000, evict="lru"), 2000

    def names(keys):
        return table.entity_names(keys[:, 0] if key == "pair" else keys)

    def keys_of(texts):
        return hk.pairs(texts, 5) if key == "pair" else texts

    table.put(keys_of(["regular"]), [0])
    texts = [f"user {i}" for i in range(50 * step)]
    for first in range(0, len(texts), step):
        assert table.get(keys_of(["regular"]))[1].all()
        evicted, _ = table.put(keys_of(texts[first : first + step]), np.zeros(step), return_evicted=True)
        assert None not in names(evicted) + names(table.items()[0])
    kept = table.entity_names(hk.pairs(texts, 0)[:, 0])
    assert len(texts) - kept.count(None) < 45_000


def test_put_without_overwrite(lib):
    table = hk.Table()
    table.put([1], [10])
    stored = table.put(lib.array([[1, 2], [2, 3]]), lib.array([[11, 20], [21, 30]], "float32"), overwrite=False)
    assert lib.numpy(stored).tolist() == [[False, True], [False, True]]
    assert table.get([1, 2, 3])[0].tolist() == [10, 20, 30]


def test_of_two_workers_one_stores_each_key():
    table, keys, masks = hk.Table(dtype="int64"), np.arange(20000), {}

    def fill(worker):
        masks[worker] = np.concatenate(
            [table.put(part, part * 0 + worker, overwrite=False) for part in keys.reshape(40, -1)]
        )

    workers = [threading.Thread(target=fill, args=(worker,)) for worker in (0, 1)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert (masks[0] != masks[1]).all()
    np.testing.assert_array_equal(table.get(keys)[0], masks[1])


def test_add_skips_what_a_cache_lacks():
    table = hk.Table(capacity=2, evict="lru")
    table.put([1], [1])
    assert table.add([1, 2], [5, 5], return_stored=True).tolist() == [True, False]
    assert table.add([2, 2], [5, 5], insert=True) is None
    assert table.get([1, 2])[0].tolist() == [6, 10]


@settings(max_examples=60)
@given(
    st.integers(1, 6), st.lists(st.tuples(st.sampled_from(["put", "get", "contains"]), st.integers(0, 8)), max_size=40)
)
def test_a_small_cache_is_an_ordered_dict(capacity, calls):
    table, model = hk.Table(dtype="int64", capacity=capacity, evict="lru"), collections.OrderedDict()
    for step, (call, key) in enumerate(calls):
        if call == "put":
            model[key] = step
            model.move_to_end(key)
            keys, rows = table.put([key], [step], return_evicted=True)
            assert list(zip(keys, rows, strict=True)) == ([model.popitem(last=False)] if len(model) > capacity else [])
        elif call == "get":
            assert table.get([key], default=-1)[0][0] == model.get(key, -1)
            if key in model:
                model.move_to_end(key)
        else:
            assert (key in table) == (key in model)


@pytest.mark.parametrize("gpu_bytes", [None, 0, 64])
def test_copies_and_snapshots_keep_the_bounds(gpu_bytes, tmp_path):
    table = filled(capacity=10, evict="lfu", gpu_bytes=gpu_bytes)
    table.save(tmp_path / "cache.hk")
    for other in (table, copy.deepcopy(table), hk.load(tmp_path / "cache.hk")):
        assert (other.capacity, other.evict, other.gpu_bytes) == (10, "lfu", gpu_bytes)
        assert (other.stats()["host_bytes"] > 0) == (gpu_bytes is not None and other.device != "cpu")
        np.testing.assert_array_equal(other.pool(np.arange(10) * 1000), ROWS.sum(0))
