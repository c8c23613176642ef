"""cluster.Table: the collective calls, snapshots and shared errors. Every PE runs every test."""

import gc
import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest

import hotkeel as hk
from hotkeel import cluster

try:
    hk.Table().close()
except hk.Error:
    os._exit(77)  # A skip. While it collects, pytest takes its own exit for an error.

RANK, SIZE = cluster.rank(), cluster.size()
LAST = SIZE - 1
ON_GPU = os.environ.get("HOTKEEL_DEVICE") == "cuda"


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as own:
        name = cluster.broadcast(np.frombuffer(own.encode().ljust(256), np.uint8))
        yield Path(name.tobytes().decode().rstrip(), "table.hk")
        cluster.barrier()


@pytest.mark.parametrize("owners", [None, [LAST], range(0, SIZE, 2)])
def test_every_pe_sees_every_put(owners):
    with cluster.Table(dim=3, owners=owners) as table:
        assert table.owners == list(range(SIZE) if owners is None else owners)
        keys = np.arange(100 * SIZE)
        rows = np.outer(keys, [1, 2, 3])
        table.put(keys[RANK::SIZE], rows[RANK::SIZE])
        cluster.barrier()
        got, found = table.get(keys)
        assert found.all()
        assert np.array_equal(got, rows)
        assert len(table) == len(keys)
        assert "shards" in repr(table)


def test_requests_finish_in_order():
    table = cluster.Table(dtype="int64")
    keys = np.arange(12).reshape(3, 4)
    before = table.iget_all(keys, default=-1)
    put = table.iput_all(keys[: RANK + 1], keys[: RANK + 1] + 100 * RANK)
    out = np.empty((3, 4), np.int64)
    after = table.iget_all(keys, out=out)
    table.iput_all([], [])
    del table
    gc.collect()
    rows, found = after.wait()
    assert rows is out
    assert np.array_equal(rows[:SIZE], keys[:SIZE] + 100 * LAST)
    assert found[:SIZE].all()
    assert put.test()
    assert put.wait() is None
    assert (before.wait()[0] == -1).all()
    cluster.barrier()


def test_long_strings_in_requests():
    with cluster.Table(key="bytes", dtype="bytes") as table:
        table.iput_all([f"of {RANK}"], [bytes([RANK]) * 300_000 * RANK])
        rows, found = table.iget_all([f"of {pe}" for pe in range(SIZE + 1)], default=None).wait()
        assert rows == [bytes([pe]) * 300_000 * pe for pe in range(SIZE)] + [None]
        assert found.tolist() == [True] * SIZE + [False]


@pytest.mark.skipif(not ON_GPU, reason="needs HOTKEEL_DEVICE=cuda")
def test_requests_on_gpu_arrays():
    cupy = pytest.importorskip("cupy")
    with cluster.Table(dim=8, owners=[0]) as table, cupy.cuda.Stream(non_blocking=True):
        host = np.arange(5000)[RANK::SIZE]
        keys = cupy.asarray(host)
        table.iput_all(keys, cupy.asarray(np.repeat(host[:, None], 8, 1), np.float32))
        for rows, found in table.iget_all(keys).wait(), table.get(keys):
            assert found.get().all()
            assert np.array_equal(rows.get()[:, 7], host)


def test_topk_is_that_of_one_table():
    keys = [f"key {i} " * (i % 40) + str(i) for i in range(500)]
    rows = np.random.default_rng(0).integers(0, 20, (500, 2))
    options = {"key": "bytes", "dtype": "int32", "columns": ["a", "b"]}
    with cluster.Table(**options) as table, hk.Table(device="cpu", **options) as single:
        single.put(keys, rows)
        table.put(keys[RANK::SIZE], rows[RANK::SIZE])
        for k, largest in (0, True), (70, True), (70, False), (10**12, True):
            got, expected = table.topk(k, "b", largest), single.topk(k, "b", largest)
            assert got[0] == expected[0]
            assert np.array_equal(got[1], expected[1])


def test_snapshots(path):
    options = {"key": "pair", "index": "ordered", "columns": ["temp"], "key_columns": {"site": "text", "hour": "time"}}
    with cluster.Table(**options) as table:
        table.iput_all([(f"site {RANK}", hour) for hour in range(5)], np.arange(5) + RANK)
        table.save(path)
        keys, rows = table.items()
    for loaded in cluster.load(path), cluster.load(path, owners=[LAST]), hk.load(path):
        with loaded:
            assert loaded.key_columns == options["key_columns"]
            assert np.array_equal(loaded.items()[0], keys)
            assert np.array_equal(loaded.items()[1], rows)
            assert set(loaded.entity_names(keys[:, 0])) == {f"site {pe}" for pe in range(SIZE)}
            assert loaded.floor([(f"site {LAST}", 99)])[1].tolist() == [4 + LAST]


def test_a_bounded_table_keeps_the_names_of_every_owners_keys():
    with cluster.Table(key_columns={"user": "text"}, capacity=1000, evict="lru") as table:
        if RANK == LAST:
            regulars = [f"regular {i}" for i in range(20)]
            table.put(regulars, np.zeros(20))
            for batch in range(3):  # An add skips keys that a cache lacks, but names them.
                table.add([f"user {batch} {i}" for i in range(17_000)], np.zeros(17_000))
            assert sorted(table.entity_names(table.items()[0])) == sorted(regulars)
        cluster.barrier()


def test_one_pes_error_reaches_all(path):
    def odd(wrong, right):
        return wrong if RANK == LAST else right

    with pytest.raises(ValueError, match="float128"):
        cluster.Table(dtype=odd("float128", "float32"))
    with pytest.raises(odd(TypeError, ValueError), match="owners"):
        cluster.Table(owners=odd(3, None))
    with pytest.raises(ValueError, match="owners is empty"):
        cluster.Table(owners=[])
    with pytest.raises(FileNotFoundError):
        cluster.load(path)
    with cluster.Table(dim=2) as table:
        request = table.iput_all([RANK], odd([[1, 2, 3]], [[1, 2]]))
        with pytest.raises(ValueError, match="rows"):
            request.wait()
        assert len(table) == 0
        with pytest.raises((TypeError, ValueError), match="keys"):
            table.iget_all(odd(["one"], [1])).wait()
        with pytest.raises(ValueError, match="k is"):
            table.topk(odd(-1, 1))
        with pytest.raises(odd(TypeError, ValueError), match="NoneType"):
            table.save(odd(None, path))
        with pytest.raises(TypeError, match="pickled"):
            pickle.dumps(table)
        table.iput_all([RANK], [[1, 2]]).wait()
        assert len(table) == SIZE
