"""hk.connect, and the HK.* commands by hand. `pytest --door` also runs the table suites on a server."""

import copy
import gc
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import redis

import hotkeel as hk
from serving import Server


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running


@pytest.fixture
def db(server):
    with hk.connect(server.tcp) as connection:
        yield connection
        with hk.connect(server.socket) as cleaner:
            for name in cleaner.tables():
                cleaner.drop(name)


@pytest.fixture
def by_hand(server, db):
    with redis.Redis("127.0.0.1", server.port) as client:
        yield client


def test_tables_go_by_name(db):
    made = db.create("wetter ☂", columns=["temp", "wind"], key="pair", key_columns={"origin": "text", "hour": "time"})
    made.put(hk.pairs(["JFK"], [5]), [[1, 2]])
    opened = db.table("wetter ☂")
    assert (opened.name, opened.dim, opened.columns) == ("wetter ☂", 2, ["temp", "wind"])
    assert opened.key_columns == {"origin": "text", "hour": "time"}
    assert opened.entity_names(opened.items()[0][:, 0]) == ["JFK"]
    assert isinstance(opened, hk.Table) and "wetter ☂" in repr(opened)
    names = [f"{i:03}" for i in range(70)]
    for name in names:
        db.create(name, exist_ok=True)
    assert db.tables() == [*names, "wetter ☂"] and "001" in db and "x" not in db
    assert len(db.create("001", exist_ok=True)) == 0
    for call, words in [
        (lambda: db.create("001"), "exists"),
        (lambda: db.create("001", dim=3, exist_ok=True), "dim is 0, not 3"),
        (lambda: db.table("x"), "no table"),
        (lambda: db.drop("x"), "no table"),
        (lambda: db.create("a\0b"), "NUL"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    db.drop("x", missing_ok=True)


def test_handles_and_their_lives(server, db):
    table = db.create("t")
    table[1] = 2
    table.close()
    orphan = hk.connect(server.socket).table("t")
    gc.collect()
    assert orphan[1] == 2
    for thing in orphan, db:
        for duplicate in pickle.dumps, copy.copy:
            with pytest.raises(TypeError, match="connect"):
                duplicate(thing)
    table = db.table("t")
    db.close()
    for call in lambda: table[1], db.tables:
        with pytest.raises(hk.Error, match="closed"):
            call()


def test_wrong_arguments(server):
    for wrong in 0, -1, float("nan"):
        with pytest.raises(ValueError, match="timeout"):
            hk.connect(server.tcp, timeout=wrong)
    for options in {"timeout": "1"}, {"password": 5}:
        with pytest.raises(TypeError):
            hk.connect(server.tcp, **options)
    with pytest.raises(FileNotFoundError):
        hk.connect(server.socket.with_name("none"))


def test_arrays_of_each_library(db, lib):
    table = db.create("t", dim=2)
    table.put(lib.array([1, 2], "int32"), lib.array([[1, 2], [3, 4]], "float32"))
    rows, found = table.get(lib.array([2, 3], "int32"), default=-1)
    assert lib.numpy(rows).tolist() == [[3, 4], [-1, -1]] and lib.numpy(found).tolist() == [True, False]


def test_capturing_is_an_error_that_spares_the_graph(db, stream_lib):
    table, keys = db.create("t"), stream_lib.array([1, 2])

    def work():
        with pytest.raises(ValueError, match="captur"):
            table.get(keys)
        return hk.scan(keys)

    sums, replay = stream_lib.capture(work)
    replay()
    assert stream_lib.numpy(sums).tolist() == [1, 3]


def test_host_arrays_never_start_cuda(server, db, tmp_path):
    program = f"""import hotkeel as hk
table = hk.connect({str(server.socket)!r}).create("t", index="ordered")
table.put([1], [2]), table.get([1]), table.range([0], [5]), table.items(), table.save({str(tmp_path / "t.hk")!r})
assert "libcuda" not in open("/proc/self/maps").read()"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_large_table_of_strings_is_saved_on_the_client(db, tmp_path):
    table = db.create("t", key="bytes", dtype="bytes")
    expected = {b"%d" % i: bytes([i % 256]) * (10 * i) for i in range(2000)}
    table.put(list(expected), list(expected.values()))
    assert table.get(list(expected))[0] == list(expected.values())
    table.save(tmp_path / "t.hk")
    assert dict(zip(*hk.load(tmp_path / "t.hk").items(), strict=True)) == expected


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_a_forked_child(db):
    table = db.create("t", dtype="int64")

    def count_up(key):
        for i in range(1, 21):
            table.add([0, key], [1, key])
            assert table[key] == i * key

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count_up, range(1, 5)))
    if not (child := os.fork()):
        try:
            count_up(5)
        finally:
            os._exit(0)
    count_up(6)
    os.waitpid(child, 0)
    assert table[0] == 120


def test_a_stalled_then_dead_then_restarted_server(server, db):
    db.create("t").put([1], [2])
    table = hk.connect(server.tcp, timeout=0.3).table("t")
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)
    with pytest.raises(hk.Error, match=r"timed out.*outcome of the write is unknown"):
        table.put([3], [4])
    server.kill()
    with pytest.raises(ConnectionError):
        table.get([1])
    server.start()
    assert db.table("t")[1] == 2


def test_commands_by_hand(db, by_hand):
    call = by_hand.execute_command
    keys, rows = np.int64([7, 9]).tobytes(), np.float32([[1, 2], [3, 4]]).tobytes()
    pipeline = by_hand.pipeline(transaction=False)
    pipeline.execute_command("HK.CREATE", "t", "DIM", 2, "index", "ORDERED").execute_command("HK.PUT", "t", keys, rows)
    pipeline.execute_command("HK.GET", "t", keys)
    assert pipeline.execute()[2] == [rows, b"\1\1"]
    assert by_hand.pipeline().execute_command("HK.CONTAINS", "t", keys).execute() == [[b"\1\1"]]
    assert call("HK.LIST") == [b"t"] and db.table("t")[9].tolist() == [3, 4]
    assert call("HK.ITEMS", "t", "WITHOUT", "rows") == [keys, b"", np.int64(2).tobytes()]
    assert call("HK.AGGREGATE", "t", keys[:8], keys[8:], "OP", "max") == [rows[8:]]
    for arguments, words in [
        (("HK.GET", "t", "7"), "keys has 1 bytes"),
        (("HK.PUT", "t", keys, rows[1:]), "rows has 15 bytes; expected 16"),
        (("HK.GET", "t", keys, "LIMIT", 1), "no option"),
        (("HK.ITEMS", "t", "ROOM", "total", 1), "SPACE 0 0 2 "),
        (("HK.HOLD", "t", "PUT", keys, rows), "read"),
        (("HK.FETCH", 0, 0, 1), "no results"),
        (("HK.CREATE", "u", "DTYPE", "text"), "float32"),
    ]:
        with pytest.raises(redis.ResponseError, match=words):
            call(*arguments)


def test_held_results_are_of_one_moment(db, by_hand):
    table, keys = db.create("t", dim=1024, dtype="uint8"), np.arange(10000)
    table.put(keys, np.ones((len(keys), 1024), np.uint8))
    assert by_hand.execute_command("HK.HOLD", "t", "ITEMS") == [80000, 10240000, 8]
    db.drop("t")
    assert by_hand.execute_command("HK.FETCH", 1, 10239998, 100) == b"\1\1"
    with pytest.raises(redis.ResponseError, match="no such part"):
        by_hand.execute_command("HK.FETCH", 1, 10240001, 1)
    by_hand.execute_command("HK.RELEASE")
    with pytest.raises(redis.ResponseError, match="no results"):
        by_hand.execute_command("HK.FETCH", 0, 0, 1)


def test_held_results_share_a_budget():
    with Server("--no-persist", "--buffer-mb", "16") as small, redis.Redis("127.0.0.1", small.port) as idler:
        table = hk.connect(small.tcp, timeout=1).create("t", dim=256)
        for first in range(0, 10000, 1000):
            table.put(np.arange(first, first + 1000), np.ones((1000, 256), np.float32))
        idler.execute_command("HK.HOLD", "t", "ITEMS")
        with pytest.raises(hk.Error, match="holding large results"):
            table.items()
        assert table.get(np.arange(10000))[1].all()
        idler.connection_pool.disconnect()
        assert table.items()[1].sum() == 10000 * 256
        with pytest.raises(hk.Error, match="one call's may take"):
            table.pool(np.int64([]), offsets=np.zeros(10**5, np.int64))


def test_a_call_too_large_for_the_server_says_so():
    with Server("--no-persist", "--buffer-mb", "8") as small:
        for address in (small.tcp, small.socket):
            with hk.connect(address) as db:
                t = db.create("t", dtype="int64", exist_ok=True)
                for n, words in [(2 << 20, "--buffer-mb"), (64 << 20, "split the batch")]:
                    with pytest.raises(hk.Error, match=words):
                        t.put(np.zeros(n, np.int64), np.zeros(n, np.int64))
                assert len(t) == 0


def test_every_write_survives_a_kill(server, db):
    def write(table):
        table.put(hk.pairs(["a", "b", "c"], [1, 2, 3]), [1, 2, 3])
        table.add(hk.pairs(["a", "d"], [1, 4]), [10, 4])
        table.put(hk.pairs(["b", "e"], [2, 5]), [0, 5], overwrite=False, return_evicted=True)
        table.delete(hk.pairs(["c"], [3]))
        with pytest.raises(hk.Error):
            table.put(hk.pairs(["f"] * 9, range(9)), range(9))
        return table

    options = {"key": "pair", "index": "ordered", "key_columns": {"who": "text", "when": "plain"}, "capacity": 8}
    db.create("gone")
    table, expected = write(db.create("t", **options)), write(hk.Table(**options))
    db.drop("gone")
    server.kill()
    server.start()
    assert db.tables() == ["t"]
    for got, due in zip(table.items(), expected.items(), strict=True):
        assert got.tolist() == due.tolist()
    assert sorted(table.entity_names(table.items()[0][:, 0])) == ["a", "b", "d", "e"]


def test_a_recovered_cache_has_no_stale_row(server, db):
    cache, latest, random = db.create("t", dtype="int64", capacity=3000, evict="lru"), {}, np.random.default_rng(0)
    for step in range(1, 30):
        keys = random.choice(6000, 500, replace=False)
        cache.get(random.choice(6000, 1000))  # Uses, which the log does not see.
        cache.put(keys, np.full(500, step), overwrite=step % 2 == 0)
        latest.update(zip(keys.tolist(), cache.get(keys)[0].tolist(), strict=True))
    server.kill()
    server.start()
    keys, rows = cache.items()
    assert len(keys) > 1000 and rows.tolist() == [latest[key] for key in keys.tolist()]
