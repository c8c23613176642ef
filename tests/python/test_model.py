"""A table behaves as a dict does, over random sequences of calls."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import hotkeel as hk
from libraries import NumPy

int64s = st.integers(-4, 4) | st.sampled_from([-(2**63), 2**63 - 1, 2**32, 2**62])
KEYS = {
    "int64": int64s,
    "uint64": st.integers(0, 6) | st.sampled_from([2**63, 2**64 - 1]),
    "float64": st.sampled_from([0.0, -0.0, 0.5, -1.0, 5e-324, np.inf, -np.inf]),
    "pair": st.tuples(st.integers(-1, 1), int64s),
    "bytes": st.binary(max_size=1) | st.sampled_from([b"a" * 40, b"a" * 41]),
}


def run_model(lib, key, dim, dtype):
    keys_of = st.lists(KEYS[key], max_size=12)
    numbers = st.integers(0, 100)
    rows_of = st.binary(max_size=70) if dtype == "bytes" else st.tuples(*[numbers] * dim) if dim else numbers
    batches = st.lists(st.tuples(KEYS[key], rows_of), max_size=12)
    zero = b"" if dtype == "bytes" else (0,) * dim if dim else 0

    def given(values, dtype):
        return values if dtype == "bytes" else lib.array(values, "int64" if dtype == "pair" else dtype)

    def plain(values, reader=lib):
        listed = values if isinstance(values, list) else reader.numpy(values).tolist()
        return [tuple(value) if isinstance(value, list) else value for value in listed]

    class Model(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.table, self.expected = hk.Table(dim, dtype, key), {}

        def teardown(self):
            self.table.close()

        def write(self, call, batch):
            call(given([k for k, _ in batch], key), given([row for _, row in batch], dtype))

        @rule(batch=batches)
        def put(self, batch):
            self.write(self.table.put, batch)
            self.expected.update(batch)

        @precondition(lambda self: dtype != "bytes")
        @rule(batch=batches)
        def add(self, batch):
            self.write(self.table.add, batch)
            for k, row in batch:
                total = np.add(self.expected.get(k, zero), row).tolist()
                self.expected[k] = tuple(total) if dim else total

        @rule(keys=keys_of)
        def delete(self, keys):
            assert plain(self.table.delete(given(keys, key))) == [self.expected.pop(k, None) is not None for k in keys]

        @rule(keys=keys_of)
        def get(self, keys):
            rows, found = self.table.get(given(keys, key))
            assert plain(rows) == [self.expected.get(k, zero) for k in keys]
            assert plain(found) == plain(self.table.contains(given(keys, key))) == [k in self.expected for k in keys]

        @rule(n=st.integers(0, 3000))
        def reserve(self, n):
            self.table.reserve(n)

        @rule()
        def save_and_load(self):
            with tempfile.TemporaryDirectory() as folder, self.table as old:
                old.save(Path(folder, "table.hk"))
                self.table = hk.load(Path(folder, "table.hk"))

        @invariant()
        def holds_the_same_items(self):
            keys, rows = (plain(column, NumPy()) for column in self.table.items())
            assert len(self.table) == len(keys) == len(self.expected)
            assert dict(zip(keys, rows, strict=True)) == self.expected

    run_state_machine_as_test(Model, settings=settings(max_examples=8, stateful_step_count=25))


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize(("dim", "dtype"), [(None, "int64"), (5, "float32"), (None, "bytes")])
def test_each_layout(key, dim, dtype):
    run_model(NumPy(), key, dim, dtype)


def test_each_library(mutable_lib):
    run_model(mutable_lib, "int64", 2, "float64")
