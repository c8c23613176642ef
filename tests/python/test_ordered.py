"""The queries of ordered tables take and give every kind of array, agree with pandas, and refuse clearly."""

import copy
import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import hotkeel as hk

BASE = 2**40  # Past 32 bits, which JAX would cut to.
KEYS = BASE + 10 * np.arange(10_000)


def tens(**options):
    """Row i is i."""
    table = hk.Table(index="ordered", **{"dtype": "int64"} | options)
    table.put(KEYS, np.arange(KEYS.size))
    return table


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("call", "direction"), [("floor", "backward"), ("ceil", "forward")])
def test_as_of_equals_merge_asof(call, direction, strict):
    random = np.random.default_rng(6)

    def events(n, sites):
        times = pd.to_datetime(random.integers(-40_000, 40_000, n), unit="m").as_unit("ns")
        return pd.DataFrame({"site": random.choice(sites, n), "at": times})

    readings = events(30_000, ["JFK", "LGA", "Zürich"]).assign(temp=random.normal(size=30_000))
    queries = events(20_000, ["JFK", "LGA", "Zürich", "nowhere"])
    table = hk.Table(None, "float64", "pair", "ordered", key_columns={"site": "text", "at": "time"})
    for start in range(0, len(readings), 7000):
        table.put(readings[["site", "at"]][start : start + 7000], readings["temp"][start : start + 7000])
    keys, rows, found = getattr(table, call)(queries, default=np.nan, strict=strict)

    latest = readings.drop_duplicates(["site", "at"], keep="last").sort_values("at")
    joined = pd.merge_asof(
        queries.reset_index().sort_values("at"),
        latest.assign(matched=latest["at"]),
        on="at",
        by="site",
        direction=direction,
        allow_exact_matches=not strict,
    ).sort_values("index")
    assert_array_equal(rows, joined["temp"])
    assert_array_equal(found, joined["matched"].notna())
    assert_array_equal(keys, hk.pairs(joined["site"], joined["matched"].fillna(joined["at"])))


def test_results_are_of_the_inputs_kind(lib):
    table, lo, hi = tens(), lib.array(BASE + np.array([-5, 15])), lib.array(BASE + np.array([20, 14]))

    def listed(*arrays):
        return [lib.numpy(array).tolist() for array in arrays]

    assert listed(*table.floor(lo, default=-1)) == [[BASE - 5, BASE + 10], [-1, 1], [False, True]]
    assert listed(*table.ceil(hi, strict=True)) == [[BASE + 30, BASE + 20], [3, 2], [True, True]]
    assert listed(table.rank(hi), table.count(lo, hi), table.aggregate(lo, hi)) == [[2, 2], [3, 0], [3, 0]]
    assert listed(*table.range(lo, hi, limit=2)) == [[BASE, BASE + 10], [0, 1], [0, 2, 2]]
    assert listed(*table.running(lo, hi, "mean")) == [KEYS[:3].tolist(), [0, 0.5, 1], [0, 3, 3]]
    assert sorted(*listed(table.regroup(lo).order)) == [0, 1]
    assert table.topk(2, lo=lib.array(BASE + 5), hi=BASE + 45)[1].tolist() == [4, 3]


def test_ends_broadcast_and_follow_the_array_among_them(lib):
    table, keys = tens(), lib.array(KEYS[:3])
    assert lib.numpy(table.count(BASE + 10, keys)).tolist() == [0, 1, 2]
    assert lib.numpy(table.count(keys, KEYS[2:5].tolist())).tolist() == [3, 3, 3]
    assert lib.numpy(table.aggregate(KEYS[:2, None], keys)).tolist() == [[0, 1, 3], [0, 1, 3]]


def test_shapes():
    table = hk.Table(3, key="pair", index="ordered")
    table.put([(1, 5), (1, 6)], np.ones((2, 3)))
    for batch in ((), (0,), (4,), (2, 5)):
        lo, hi = hk.pairs(np.ones(batch, int), 0), hk.pairs(np.ones(batch, int), 9)
        n = int(np.prod(batch))
        assert [part.shape for part in table.floor(hi)] == [(*batch, 2), (*batch, 3), batch]
        assert table.rank(lo).shape == table.count(lo, hi).shape == table.count((1, 0), hi).shape == batch
        assert table.aggregate(lo, hi).shape == (*batch, 3)
        assert [part.shape for part in table.running(lo, hi)] == [(2 * n, 2), (2 * n, 3), (n + 1,)]
        assert table.regroup(lo).order.shape == (n,)
    assert [part.shape for part in table.floor([])] == [(0, 2), (0, 3), (0,)]
    assert [part.shape for part in table.range([], (1, 9))] == [(0, 2), (0, 3), (1,)]


@pytest.mark.parametrize(
    ("dtype", "total"), [("uint8", "uint64"), ("int32", "int64"), ("float16", "float64"), ("bfloat16", "float64")]
)
def test_dtypes_of_aggregates(dtype, total):
    table = hk.Table(dtype=dtype, index="ordered")
    table.put([1, 2], [200, 100])
    own = "float32" if dtype == "bfloat16" else dtype
    expected = {"sum": (total, 300), "min": (own, 100), "mean": ("float64", 150), "count": ("int64", 2)}
    for op, (result_dtype, value) in expected.items():
        for result in (table.aggregate([0], [9], op), table.running(0, 9, op)[1]):
            assert (result.dtype, result[-1]) == (result_dtype, value)


def test_results_of_any_size_follow_each_other(mutable_lib):
    """Each call guesses its size from the one before."""
    lib, table = mutable_lib, tens()
    for n, length in ((1, 10_000), (3000, 2), (3000, 3), (3000, 40), (3000, 0), (20, 9000), (1, 1)):
        starts = np.arange(n) % (KEYS.size - length + 1)
        _, rows, offsets = table.range(lib.array(KEYS[starts]), lib.array(KEYS[starts] + 10 * length - 1))
        assert_array_equal(lib.numpy(rows), (starts[:, None] + np.arange(length)).ravel())
        assert_array_equal(lib.numpy(offsets), length * np.arange(n + 1))


def test_a_small_result_keeps_no_large_buffer():
    keys, rows, _ = tens().range(BASE, BASE + 10)
    assert keys.base is None
    assert rows.base is None


def test_bytes_rows():
    table, rows = hk.Table(dtype="bytes", index="ordered"), [b"x" * (i % 300) for i in range(KEYS.size)]
    rows[1] = b"long" * 300_000
    table.put(KEYS, rows)
    assert table.floor([0, BASE + 15], default=None)[1] == [None, rows[1]]
    assert table.range(BASE, BASE + 20)[1] == rows[:3]
    assert table.range(0, 2**62)[1] == rows


def test_text_and_times_as_ends():
    table = hk.Table(key="pair", index="ordered", key_columns={"origin": "text", "hour": "time"})
    hours = np.arange("2013-07-04T00", "2013-07-05T00", dtype="datetime64[h]")
    table.put(hk.pairs([["JFK"], ["LGA"]], hours), np.arange(48).reshape(2, 24))
    noon, evening = datetime.datetime(2013, 7, 4, 12, 30), hours[18]
    assert table.floor([("LGA", noon), ("EWR", noon)], default=-1)[1].tolist() == [36, -1]
    assert table.count(("JFK", noon), ("JFK", evening)) == 6
    assert table.topk(1, lo=("JFK", noon), hi=("JFK", evening))[1].tolist() == [18]


def test_regroup_gives_an_order_that_reads_less():
    queries = np.random.default_rng(1).choice(KEYS, 5000)
    table = tens()
    plan = table.regroup(queries)
    assert_array_equal(np.sort(plan.order), np.arange(queries.size))
    assert 0 < plan.lower_bound <= plan.accesses_after < plan.accesses_before
    assert table.regroup(queries[plan.order]).accesses_before == plan.accesses_after


def test_copies_keep_the_index_and_the_setting(tmp_path):
    table = tens()
    assert (table.index, table.regrouping) == ("ordered", "auto")
    table.regrouping = "off"
    table.save(tmp_path / "t.hk")
    for other, setting in ((copy.copy(table), "off"), (hk.load(tmp_path / "t.hk"), "auto")):
        assert (other.index, other.regrouping, other.rank(BASE + 55)) == ("ordered", setting, 6)
        assert "ordered on" in repr(other)


def test_an_integer_sum_never_wraps():
    table = hk.Table(dtype="int64", index="ordered")
    table.put([1, 2], [2**63 - 1, 1])
    for call in (table.aggregate, table.running):
        with pytest.raises(hk.Error, match="sum"):
            call(1, 2)
    assert table.aggregate(1, 1) == 2**63 - 1


@pytest.mark.slow
def test_a_result_too_large_for_memory_is_an_error():
    table = tens()
    lo = np.zeros(10_000_000, int)
    with pytest.raises(MemoryError):
        table.range(lo, lo + 2**62)
    assert table.range(BASE, BASE)[1].tolist() == [0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.count([1, 2], [1, 2, 3]), ValueError, r"hi has shape \(3,\); expected \(2,\), as lo has"),
        (lambda t: t.range(np.array([0.5]), [1]), TypeError, "lo has dtype float64"),
        (lambda t: t.range(0, None), TypeError, "hi is None"),
        (lambda t: t.range(0, 1, limit=-1), ValueError, "limit is -1"),
        (lambda t: t.aggregate(0, 1, "prod"), ValueError, "op is 'prod'; expected one of sum, min, max, mean, count"),
        (lambda t: t.floor([1], default=0.5), ValueError, "default"),
        (lambda t: t.topk(1, lo=[1, 2]), ValueError, "lo has shape"),
        (lambda t: setattr(t, "regrouping", True), TypeError, "regrouping is True; expected one of auto, on, off"),
        (lambda t: (t.close(), t.count(0, 1)), hk.Error, "closed"),
        (lambda _: hk.Table(key="pair", index="ordered").count(0, [(1, 2)]), ValueError, r"lo has shape \(\)"),
        (lambda _: hk.Table(key="float64", index="ordered").count(0, np.nan), ValueError, "NaN"),
        (lambda _: hk.Table(dtype="bytes", index="ordered").running(0, 1), ValueError, "numbers"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(tens())


@pytest.mark.parametrize(("key", "keys"), [("int64", [1]), ("bytes", ["a"])])
def test_a_hash_table_says_that_it_has_no_order(key, keys):
    table = hk.Table(key=key)
    for call in (table.floor, table.ceil, table.rank, table.regroup):
        with pytest.raises(ValueError, match="ordered"):
            call(keys)
    for call in (table.count, table.range, table.aggregate, table.running):
        with pytest.raises(ValueError, match="ordered"):
            call(keys, keys)
    with pytest.raises(ValueError, match="ordered"):
        table.regrouping = "on"
    assert table.regrouping == "auto"


def test_queries_follow_a_busy_side_stream(stream_lib):
    lib, table = stream_lib, tens()
    source, keys, places = lib.array(KEYS), lib.array(KEYS), np.arange(KEYS.size)
    queued = [lambda: table.floor(keys)[1], lambda: table.ceil(keys)[1], lambda: table.rank(keys)]
    waiting = [lambda: table.range(keys, keys)[1], lambda: table.aggregate(keys, keys)]
    with lib.side_stream() as is_idle:
        for call in queued + waiting:
            call()  # The first call loads kernels and fills the allocator, which may wait.
            keys[...] = 0
            lib.keep_busy()
            keys[...] = source  # Still being produced when the call is made.
            result = call()
            assert call in waiting or not is_idle()
            assert_array_equal(lib.numpy(result), places)


def test_a_captured_floor_survives_growth_and_other_queries_refuse_capture(stream_lib):
    lib, table = stream_lib, tens()
    keys = lib.array(KEYS + 5)
    table.floor(keys)

    def work():
        for call in (table.count, table.range, table.aggregate, table.running):
            with pytest.raises(ValueError, match="captur"):
                call(keys, keys)
        return table.floor(keys, default=-1)

    (nearest, rows, found), replay = lib.capture(work)
    more = BASE + 13 + 10 * np.arange(1_000_000)
    table.put(more, more)
    table.delete([BASE])
    replay()
    assert_array_equal(lib.numpy(nearest), np.where(KEYS > BASE, KEYS + 3, BASE + 5))
    assert_array_equal(lib.numpy(rows), np.where(KEYS > BASE, KEYS + 3, -1))
    assert_array_equal(lib.numpy(found), KEYS > BASE)
