"""Copied and pickled tables and keys lose nothing, the text behind their entities included."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import hotkeel as hk

TEXT_PAIRS = {"key": "pair", "key_columns": {"name": "text", "time": "time"}}


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def names_in(table):
    return sorted(table.entity_names(table.items()[0][:, 0]))


@pytest.mark.parametrize("duplicate", [pickled, copy.copy, copy.deepcopy])
@pytest.mark.parametrize(
    ("options", "keys", "rows"),
    [
        ({"dtype": "bfloat16", "columns": ["a", "b"], "dense": True}, [-1, 7], [[1, 2], [3, 0.5]]),
        ({"key": "bytes", "dtype": "bytes"}, [b"", b"a\0"], [b"x\0", b""]),
        ({"key_columns": {"name": "text"}}, ["a"], [1]),
        (TEXT_PAIRS, [("a", 1)], [1]),
        (TEXT_PAIRS, [], []),
    ],
)
def test_a_copy_is_a_table_of_its_own(duplicate, options, keys, rows):
    with hk.Table(**options) as table:
        table.put(keys, rows)
        other, description = duplicate(table), repr(table)
        table.delete(keys)
    assert repr(other) == description
    assert len(other) == len(keys)
    assert np.array(other.get(keys)[0], object).tolist() == rows


def test_a_copy_keeps_names_and_attributes():
    table = hk.Table(**TEXT_PAIRS)
    table.put([("a", 1), ("a", 2), ("b", 1)], [1, 2, 3])
    table.note = "mine"
    other = pickled(table)
    assert (names_in(other), other.note) == (["a", "a", "b"], "mine")


@pytest.mark.parametrize(
    "change",
    [
        pickled,
        copy.deepcopy,
        list,
        lambda keys: keys[::-1] + np.array([0, 60]),
        lambda keys: np.unique(keys, axis=0),
        lambda keys: np.concatenate([hk.pairs("b", [5]), keys[:1]]),
        lambda keys: np.vstack([hk.pairs("b", 5), keys[0]]),
        lambda keys: np.stack([hk.pairs("b", 5), keys[0]]),
        lambda keys: pd.MultiIndex.from_arrays([["a", "b"], [1, 2]]),
    ],
)
def test_pairs_keep_their_text(change):
    table = hk.Table(**TEXT_PAIRS)
    table.put(change(hk.pairs(["a", "b"], [1, 2])), [1, 2])
    assert names_in(table) == ["a", "b"]


def test_one_pair_keeps_its_text():
    table = hk.Table(**TEXT_PAIRS)
    table[hk.pairs("a", 1)] = 5
    assert names_in(table) == ["a"]


def test_pairs_reduce_to_plain_numbers():
    latest = hk.pairs("a", [1, 2])[:, 1].max()
    assert (type(latest), latest) == (np.int64, 2)
