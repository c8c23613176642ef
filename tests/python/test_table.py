"""A table's options, single keys, strings, text entities and snapshots."""

import datetime as dt
import math

import numpy as np
import pandas as pd
import pytest

import hotkeel as hk
from libraries import ON_GPU

DEVICE = "cuda:0" if ON_GPU else "cpu"
XXH3_OF_EMPTY = 0x2D06800538D394C2
HOUR = dt.datetime(2013, 7, 4, 12)


def weather():
    return hk.Table(key="pair", columns=["temp", "wind"], key_columns={"origin": "text", "hour": "time"})


def options(table):
    return table.dim, table.dtype, table.key, table.index, table.device, table.columns, table.key_columns


def test_options_are_readable_back():
    assert options(hk.Table()) == (None, "float32", "int64", "hash", DEVICE, None, None)
    assert options(hk.Table(1, np.uint8, np.dtype("uint64"), dense=True))[:3] == (1, "uint8", "uint64")
    assert options(hk.Table(dtype=bytes, key=bytes))[:3] == (None, "bytes", "bytes")
    assert options(weather()) == (
        2,
        "float32",
        "pair",
        "hash",
        DEVICE,
        ["temp", "wind"],
        {"origin": "text", "hour": "time"},
    )


def test_torch_dtypes_and_devices():
    torch = pytest.importorskip("torch")
    table = hk.Table(dtype=torch.bfloat16, device=torch.device("cpu"))
    assert (table.dtype, table.device) == ("bfloat16", "cpu")


def test_printing():
    with hk.Table(dim=3, device="cpu") as table:
        table.put(np.arange(1000), np.zeros((1000, 3)))
        assert repr(table) == "<hotkeel.Table int64 -> float32[3], hash on cpu, 1,000 keys>"
    assert repr(table) == "<hotkeel.Table int64 -> float32[3], hash on cpu, closed>"
    assert "pair (origin, hour) -> float32[2] (temp, wind)" in repr(weather())


@pytest.mark.parametrize(
    ("key_type", "key", "other"),
    [
        ("int64", -(2**63), 0),
        ("uint64", 2**64 - 1, 0),
        ("float64", -0.0, 0.5),
        ("pair", (1, 2), (2, 1)),
        ("bytes", "é", b""),
    ],
)
def test_single_keys(key_type, key, other):
    table = hk.Table(dim=2, key=key_type)
    table[key] = [1, 2]
    assert key in table
    assert other not in table
    assert table[key].tolist() == [1, 2]
    with pytest.raises(KeyError):
        table[other]
    with pytest.raises(ValueError, match="expected one key"):
        table[[key, other]]
    del table[key]
    with pytest.raises(KeyError):
        del table[key]
    assert len(table) == 0


@pytest.mark.parametrize("key", ["int64", "pair", "bytes"])
@pytest.mark.parametrize(("dim", "dtype"), [(None, "int32"), (3, "float32"), (None, "bytes")])
def test_empty_batches(key, dim, dtype):
    table = hk.Table(dim, dtype, key)
    for nothing in ([], np.array([])):
        table.put(nothing, nothing)
        rows, found = table.get(nothing)
        assert len(rows) == len(found) == len(table.delete(nothing)) == 0
    assert [len(column) for column in table.items()] == [0, 0]


def test_a_get_of_bytes_is_right_whatever_the_last_one_gave():
    class Blob(bytes):
        pass

    table = hk.Table(dtype="bytes")
    rows = [b"", b"x", Blob(b"y" * 700), b"z" * 1_000_000]
    table.put(range(4), rows)
    for keys in ([3], [1] * 5000, [2] * 5000, [3, 0], [0] * 300, [], [2, 3, 1]):
        assert table.get(keys)[0] == [rows[key] for key in keys]
    table.put(range(5000), [b"%d" % key for key in range(5000)])
    assert table.get([0, 4999])[0] == [b"0", b"4999"]


def test_bytes_keys_and_rows():
    table = hk.Table(key="bytes", dtype="bytes")
    long = bytes(range(256)) * 4000
    table.put(["é", b"", bytearray(b"a\0b")], [long, "text", b""])
    rows, found = table.get([["é".encode(), "nope"], ["", "a\0b"]])
    assert rows == [[long, b""], [b"text", b""]]
    assert found.tolist() == [[True, False], [True, True]]
    assert table.get(["a\0b", "nope"], default=None)[0] == [b"", None]
    assert table.get(["nope"], default="?")[0] == [b"?"]
    assert dict(zip(*table.items(), strict=True)) == {"é".encode(): long, b"": b"text", b"a\0b": b""}


@pytest.mark.parametrize(
    "make",
    [
        np.array,
        lambda keys: np.array(keys, "S"),
        lambda keys: np.array(keys, "T"),
        pd.Series,
        pd.Categorical,
        lambda keys: pytest.importorskip("polars").Series(keys),
    ],
)
def test_columns_of_strings(make):
    table = hk.Table(key="bytes")
    table.put(make(["a", "bc"]), [1, 2])
    assert table.get(["bc", "a"])[0].tolist() == [2, 1]


def test_bytes_rows_by_array_keys(lib):
    table = hk.Table(dtype="bytes")
    table.put(lib.array([1, 2]), ["one", "two" * 100])
    rows, found = table.get(lib.array([2, 3]))
    assert rows == [b"two" * 100, b""]
    assert lib.numpy(found).tolist() == [True, False]


def test_pairs_are_of_the_callers_kind(lib):
    keys = hk.pairs(lib.array([1, 2], "int32"), [2**40, 4])
    assert lib.numpy(keys).tolist() == [[1, 2**40], [2, 4]]
    assert lib.numpy(hk.pairs("", lib.array([7]))).tolist() == [[XXH3_OF_EMPTY, 7]]
    table = hk.Table(key="pair")
    table.put(keys, [1, 2])
    assert lib.numpy(table.get(keys)[0]).tolist() == [1, 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda: hk.pairs(["JFK", "Zürich"], [HOUR, HOUR]),
        lambda: hk.pairs(pd.Series(["x", "JFK", "Zürich"]), HOUR)[1:],
        lambda: [("JFK", HOUR), ("Zürich", np.datetime64(HOUR))],
        lambda: pd.DataFrame({"hour": [HOUR, HOUR], "origin": ["JFK", "Zürich"]}),
        lambda: pytest.importorskip("polars").DataFrame({"origin": ["JFK", "Zürich"], "hour": [HOUR, HOUR]}),
    ],
)
def test_text_entities_in_pairs_are_kept(make):
    table = weather()
    table.put(make(), [[1, 2], [3, 4]])
    assert table["Zürich", HOUR].tolist() == [3, 4]
    assert table.contains(make()).all()
    assert set(table.entity_names([*table.items()[0][:, 0], hk.pairs("x", 0)[0]])) == {"JFK", "Zürich", None}


def test_text_entities_as_int64_keys():
    table = hk.Table(dtype="int64", key_columns={"word": "text"})
    table.add(["", "b" * 500, ""], [1, 1, 1])
    assert table[""] == table[XXH3_OF_EMPTY] == 2
    assert sorted(table.entity_names(table.items()[0])) == ["", "b" * 500]
    assert table.delete(np.array(["", "c"])).tolist() == [True, False]


def test_reserve_and_stats():
    table = hk.Table()
    table.reserve(50_000)
    before = table.stats()
    table.put(np.arange(50_000), np.zeros(50_000))
    table.sync()
    assert before["capacity"] >= 50_000
    assert (table.stats()["keys"], table.stats()["rebuilds"]) == (50_000, before["rebuilds"])


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_a_snapshot_keeps_names_and_texts(tmp_path, device):
    table = weather()
    table.put([("JFK", HOUR)], [[30.5, math.inf]])
    table.save(tmp_path / "wëather.hk")
    loaded = hk.load(tmp_path / "wëather.hk", device=device)
    assert loaded.device == ("cpu" if device == "cpu" else DEVICE)
    assert (loaded.columns, loaded.key_columns) == (table.columns, table.key_columns)
    assert loaded["JFK", HOUR].tolist() == [30.5, math.inf]
    assert loaded.entity_names(loaded.items()[0][:, 0]) == ["JFK"]
