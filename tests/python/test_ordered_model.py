"""An ordered table answers as a sorted list does, over random sequences of calls."""

import math
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from numpy.testing import assert_array_equal

import hotkeel as hk
from libraries import NumPy

int64s = st.integers(-8, 8) | st.sampled_from([-(2**63), 2**63 - 1, 2**32, 2**62])
KEYS = {
    "int64": int64s,
    "uint64": st.integers(0, 12) | st.sampled_from([2**63 - 1, 2**63, 2**64 - 1]),
    "float64": st.sampled_from([0.0, -0.0, 0.5, -1.0, 3.0, 5e-324, -5e-324, np.inf, -np.inf]),
    "pair": st.tuples(st.integers(-1, 1), int64s),
}
OPS = st.sampled_from(["sum", "min", "max", "mean", "count"])


def combine(numbers, op, dtype):
    present = [number for number in numbers if not math.isnan(number)]
    lowest, highest = (-(2**63), 2**63 - 1) if dtype == "int64" else (-math.inf, math.inf)
    return {
        "sum": sum(present),
        "min": min(present, default=highest),
        "max": max(present, default=lowest),
        "mean": sum(present) / len(present) if present else math.nan,
        "count": len(present),
    }[op]


def run_model(lib, key, dim, dtype):
    keys_of, ranges_of = st.lists(KEYS[key], max_size=8), st.lists(st.tuples(KEYS[key], KEYS[key]), max_size=5)
    numbers = st.integers(-50, 50) | (st.nothing() if dtype == "int64" else st.just(math.nan))
    any_row = st.binary(max_size=70) if dtype == "bytes" else st.tuples(*[numbers] * dim) if dim else numbers
    zero = b"" if dtype == "bytes" else (0,) * dim if dim else 0
    with_numbers = precondition(lambda self: dtype != "bytes")

    def given(keys):
        return lib.array(keys, "int64" if key == "pair" else key)

    def ends(ranges):
        return given([lo for lo, _ in ranges]), given([hi for _, hi in ranges])

    def plain(keys, reader=lib):
        return [tuple(k) if key == "pair" else k for k in reader.numpy(keys).tolist()]

    def assert_rows(actual, expected, reader=lib):
        if dtype == "bytes":
            assert actual == expected
        else:
            assert_array_equal(reader.numpy(actual), np.reshape(expected, (-1, dim) if dim else -1))

    def aggregate(rows, op):
        return [combine([row[i] for row in rows], op, dtype) for i in range(dim)] if dim else combine(rows, op, dtype)

    class Model(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.table, self.rows = hk.Table(dim, dtype, key, "ordered"), {}

        def teardown(self):
            self.table.close()

        def between(self, lo, hi):
            return [k for k in sorted(self.rows) if lo <= k <= hi]

        def rows_of(self, keys):
            return [self.rows[k] for k in keys]

        def assert_runs(self, keys, offsets, runs):
            assert plain(keys) == [k for run in runs for k in run]
            assert lib.numpy(offsets).tolist() == [0, *np.cumsum([len(run) for run in runs])]

        @rule(batch=st.lists(st.tuples(KEYS[key], any_row), min_size=4, max_size=16))
        def put(self, batch):
            rows = [row for _, row in batch]
            self.table.put(given([k for k, _ in batch]), rows if dtype == "bytes" else lib.array(rows, dtype))
            self.rows.update(batch)

        @rule(keys=keys_of)
        def delete(self, keys):
            removed = lib.numpy(self.table.delete(given(keys)))
            assert removed.tolist() == [self.rows.pop(k, None) is not None for k in keys]

        @rule(queries=keys_of, strict=st.booleans(), regrouping=st.sampled_from(["auto", "on", "off"]))
        def floor_and_ceil(self, queries, strict, regrouping):
            self.table.regrouping = regrouping
            for call, best, is_beyond in ((self.table.floor, max, np.less), (self.table.ceil, min, np.greater)):
                hits = []
                for query in queries:
                    near = [k for k in self.rows if key != "pair" or k[0] == query[0]]
                    sides = [(k, (k > query) - (k < query)) for k in near]
                    hits += [best((k for k, s in sides if is_beyond(s, 0) or not (s or strict)), default=None)]
                keys, rows, found = call(given(queries), strict=strict)
                assert plain(keys) == [query if k is None else k for k, query in zip(hits, queries, strict=True)]
                assert_rows(rows, [self.rows.get(k, zero) for k in hits])
                assert lib.numpy(found).tolist() == [k is not None for k in hits]

        @rule(queries=keys_of, ranges=ranges_of)
        def rank_and_count(self, queries, ranges):
            ranks, counts = self.table.rank(given(queries)), self.table.count(*ends(ranges))
            assert lib.numpy(ranks).tolist() == [sum(k < query for k in self.rows) for query in queries]
            assert lib.numpy(counts).tolist() == [len(self.between(*bounds)) for bounds in ranges]

        @rule(ranges=ranges_of, limit=st.none() | st.integers(0, 3))
        def list_ranges(self, ranges, limit):
            runs = [self.between(*bounds)[:limit] for bounds in ranges]
            keys, rows, offsets = self.table.range(*ends(ranges), limit)
            self.assert_runs(keys, offsets, runs)
            assert_rows(rows, [row for run in runs for row in self.rows_of(run)])

        @with_numbers
        @rule(ranges=ranges_of, op=OPS)
        def aggregate_and_running(self, ranges, op):
            runs = [self.between(*bounds) for bounds in ranges]
            assert_rows(self.table.aggregate(*ends(ranges), op), [aggregate(self.rows_of(run), op) for run in runs])
            keys, values, offsets = self.table.running(*ends(ranges), op)
            self.assert_runs(keys, offsets, runs)
            assert_rows(values, [aggregate(self.rows_of(run[: i + 1]), op) for run in runs for i in range(len(run))])

        @with_numbers
        @rule(k=st.integers(0, 5), lo=st.none() | KEYS[key], hi=st.none() | KEYS[key])
        def topk(self, k, lo, hi):
            inside = [each for each in self.rows if (lo is None or lo <= each) and (hi is None or each <= hi)]
            scores = {each: self.rows[each][0] if dim else self.rows[each] for each in inside}
            best = sorted((-score, each) for each, score in scores.items() if not math.isnan(score))[:k]
            assert plain(self.table.topk(k, lo=lo, hi=hi)[0], NumPy()) == [each for _, each in best]

        @rule()
        def save_and_load(self):
            with tempfile.TemporaryDirectory() as folder, self.table as old:
                old.save(Path(folder, "table.hk"))
                self.table = hk.load(Path(folder, "table.hk"))

        @invariant()
        def holds_the_items_in_order(self):
            keys, rows = self.table.items()
            assert plain(keys, NumPy()) == sorted(self.rows)
            assert_rows(rows, self.rows_of(sorted(self.rows)), NumPy())

    run_state_machine_as_test(Model, settings=settings(max_examples=5, stateful_step_count=30))


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize(("dim", "dtype"), [(None, "int64"), (3, "float32"), (None, "bytes")])
def test_each_layout(key, dim, dtype):
    run_model(NumPy(), key, dim, dtype)


def test_each_library(mutable_lib):
    run_model(mutable_lib, "pair", 2, "float64")
